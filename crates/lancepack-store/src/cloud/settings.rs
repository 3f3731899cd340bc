//! Sorts storage options into those for object_store, those that Lance adds, and those that mean nothing here.

use std::collections::HashMap;
use std::str::FromStr;
use std::time::Duration;

use object_store::{ClientOptions, HeaderMap, RetryConfig};

use crate::options::{LOCAL_FSYNC, split_base_option};
use crate::{Error, Result, StoreOptions};

/// Says where AWS credentials come from.
pub(super) const PROVIDER_SCHEME: &str = "aws_provider_scheme";

/// The options that start like this tune how Lance reads and writes, or what LanceDB creates.
const TUNING: [&str; 7] = [
    "block_size",
    "download_retry_count",
    "use_opendal",
    "lance_aimd_",
    "expires_at_millis",
    "refresh_offset_millis",
    "new_table_",
];

/// How to configure the store whose own keys are `K`.
pub(super) struct Settings<K> {
    /// Later ones override earlier ones.
    pub config: Vec<(K, String)>,
    pub client: ClientOptions,
    pub retry: RetryConfig,
}

impl<K: FromStr> Settings<K> {
    /// `variables` is how the names of the store's environment variables start.
    pub(super) fn read(origin: &str, variables: &str, options: &StoreOptions) -> Result<Self> {
        let bad = |problem| Error::BadLocation { uri: origin.to_owned(), problem };
        // Headers can be given only by replacing all of the client's options, so those of the environment are set again.
        let mut config: Vec<_> = crate::options::environment()
            .filter(|(name, _)| name.starts_with(variables))
            .filter_map(|(name, value)| Some((name.to_lowercase().parse().ok()?, value)))
            .collect();
        let mut retry = RetryConfig { max_retries: 8, retry_timeout: Duration::from_secs(120), ..Default::default() };
        let mut headers = HashMap::new();
        for (key, value) in options.storage_options.iter().chain(&options.base_options) {
            let number = || value.trim().parse::<u32>().map_err(|_| bad(format!("{key} must be a whole number")));
            let name = key.to_lowercase();
            if let Ok(key) = current_name(&name).parse() {
                config.push((key, value.clone()));
            } else if let Some(header) = name.strip_prefix("headers.") {
                headers.insert(header.to_owned(), value.clone());
            } else if name == "client_max_retries" {
                retry.max_retries = number()? as usize;
            } else if name == "client_retry_timeout" {
                retry.retry_timeout = Duration::from_secs(number()?.into());
            } else if name.starts_with("dynamodb_") || name == "ddbtablename" {
                let reason = "its options say that its commits go through DynamoDB, and ours would race with them";
                return Err(Error::UnsupportedStore { uri: origin.to_owned(), reason });
            } else if TUNING.iter().any(|start| name.starts_with(start)) {
                options.warn(format!("the storage option {key:?} is ignored, since it only tunes Lance itself"));
            } else if ![PROVIDER_SCHEME, LOCAL_FSYNC].contains(&&*name) && split_base_option(&name).is_none() {
                // pylance passes over these too, so one set of options can serve several kinds of store.
                options.warn(format!("the storage option {key:?} is ignored, since it is unknown for {origin}"));
            }
        }
        let headers = HeaderMap::try_from(&headers).map_err(|error| bad(format!("a headers.* option: {error}")))?;
        let client = ClientOptions::new();
        Ok(Self {
            config,
            retry,
            client: if headers.is_empty() { client } else { client.with_default_headers(headers) },
        })
    }
}

/// What object_store calls an option that Lance's manual names differently.
fn current_name(name: &str) -> &str {
    match name {
        "request_timeout" => "timeout",
        "google_storage_token" => "google_bearer_token",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use object_store::gcp::GoogleConfigKey;

    use super::*;

    fn read(pairs: &[(&str, &str)]) -> (Result<Settings<GoogleConfigKey>>, Vec<String>) {
        let storage_options = pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let options = StoreOptions { storage_options, ..Default::default() };
        (Settings::read("gs://bucket", "NO_SUCH_VARIABLES_", &options), options.take_warnings())
    }

    #[test]
    fn the_options_that_lance_adds_are_honoured() {
        let pairs = [("CLIENT_MAX_RETRIES", "2"), ("client_retry_timeout", " 5"), ("google_storage_token", "t")];
        let (settings, warnings) = read(&pairs);
        let Settings { config, retry, .. } = settings.unwrap();
        assert_eq!((retry.max_retries, retry.retry_timeout.as_secs()), (2, 5));
        assert_eq!((config, warnings), (vec![(GoogleConfigKey::BearerToken, "t".to_owned())], Vec::new()));
    }

    #[test]
    fn a_harmless_option_is_a_warning_and_another_commit_protocol_an_error() {
        let (settings, warnings) = read(&[("block_size", "1"), ("aws_region", "x"), ("base_1.timeout", "1s")]);
        assert!(settings.is_ok() && warnings.len() == 2, "{warnings:?}");
        assert!(matches!(read(&[("dynamodb_endpoint", "x")]).0, Err(Error::UnsupportedStore { .. })));
        assert!(matches!(read(&[("client_max_retries", "many")]).0, Err(Error::BadLocation { .. })));
    }
}
