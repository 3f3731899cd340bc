//! Sorts storage options into those for object_store, those that Lance adds, and those that mean nothing here.
//!
//! One setting has several names, and may come from an option or from the environment. Where those disagree we choose
//! as Lance does, since the same URI and options must lead us to the store that they lead pylance to.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;
use std::time::Duration;

use object_store::{BackoffConfig, ClientOptions, HeaderMap, RetryConfig};

use crate::location::is_azure;
use crate::options::{LOCAL_FSYNC, is_for_dynamodb, secrets_in, split_base_option};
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

/// The environment variables that override an option. If several override one option, the last listed here wins.
const OVERRIDING_VARIABLES: [(&str, &str); 5] = [
    ("AZURE_STORAGE_ALLOW_HTTP", "allow_http"),
    ("AZURE_STORAGE_USE_HTTP", "allow_http"),
    ("AWS_ALLOW_HTTP", "allow_http"),
    ("OBJECT_STORE_CLIENT_MAX_RETRIES", "client_max_retries"),
    ("OBJECT_STORE_CLIENT_RETRY_TIMEOUT", "client_retry_timeout"),
];

/// How to configure the store whose own keys are `K`.
pub(super) struct Settings<K> {
    /// The settings for object_store, with each key once.
    pub config: Vec<(K, String)>,
    pub client: ClientOptions,
    pub retry: RetryConfig,
}

impl<K: FromStr + AsRef<str>> Settings<K> {
    /// `variables` are those of the environment, in its order.
    pub(super) fn read(origin: &str, mut variables: Vec<(String, String)>, options: &StoreOptions) -> Result<Self> {
        let bad = |problem| Error::BadLocation { uri: origin.to_owned(), problem };
        let mut given = options.storage_options.clone();
        given.extend(options.base_options.clone());
        for (variable, key) in OVERRIDING_VARIABLES {
            let value = variables.iter().find(|(name, _)| name == variable);
            given.extend(value.map(|(_, value)| (key.to_owned(), value.clone())));
        }
        // The candidates for the store's keys. The first for each key counts.
        let mut candidates: Vec<(K, &String, &String)> = Vec::new();
        // Only the time limits the retries. A pause cannot be interrupted, so each is short.
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..Default::default() };
        let mut retry = RetryConfig { backoff, max_retries: 1000, retry_timeout: Duration::from_secs(120) };
        let mut headers = HashMap::new();
        for (key, value) in &given {
            let number = || value.trim().parse::<u32>().map_err(|_| bad(format!("{key} must be a whole number")));
            let name = key.to_lowercase();
            if let Ok(known) = current_name(&name).parse() {
                candidates.push((known, key, value));
            } else if let Some(header) = name.strip_prefix("headers.") {
                headers.insert(header.to_owned(), value.clone());
            } else if name == "client_max_retries" {
                retry.max_retries = number()? as usize;
            } else if name == "client_retry_timeout" {
                retry.retry_timeout = Duration::from_secs(number()?.into());
            } else if is_for_dynamodb(&name) {
                continue;
            } else if TUNING.iter().any(|start| name.starts_with(start)) {
                options.warn(format!("the storage option {key:?} is ignored, since it only tunes Lance itself"));
            } else if ![PROVIDER_SCHEME, LOCAL_FSYNC].contains(&&*name) && split_base_option(&name).is_none() {
                // pylance passes over these too, so one set of options can serve several kinds of store.
                options.warn(format!("the storage option {key:?} is ignored, since it is unknown for {origin}"));
            }
        }
        // Precedence for one key: its canonical name, then that name in another letter case, then its aliases.
        candidates.sort_by_key(|(key, name, _)| (!name.eq_ignore_ascii_case(key.as_ref()), *name != key.as_ref()));
        // Any variable named like a key counts, whatever its prefix. Of several, Azure takes the last, and others the
        // first.
        if is_azure(origin) {
            variables.reverse();
        }
        for (name, value) in variables.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("request_timeout")) {
            candidates.extend(current_name(&name.to_lowercase()).parse().ok().map(|key| (key, name, value)));
        }
        let mut config = BTreeMap::new();
        for (key, _, value) in candidates {
            options.note_secrets(secrets_in(key.as_ref(), value).into_iter());
            config.entry(key.as_ref().to_owned()).or_insert((key, value.clone()));
        }
        let config = config.into_values().collect();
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
    use object_store::aws::AmazonS3ConfigKey;
    use object_store::azure::AzureConfigKey;
    use object_store::gcp::GoogleConfigKey;

    use super::*;

    fn read(pairs: &[(&str, &str)]) -> (Result<Settings<GoogleConfigKey>>, Vec<String>) {
        let storage_options = pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let options = StoreOptions { storage_options, ..Default::default() };
        (Settings::read("gs://bucket", Vec::new(), &options), options.take_warnings())
    }

    /// The setting that comes out of these options and variables, each of which has its own name as its value.
    fn chosen<K: FromStr + AsRef<str>>(origin: &str, keys: &[&str], variables: &[&str]) -> String {
        let named = |names: &[&str]| Vec::from_iter(names.iter().map(|&name| (name.to_owned(), name.to_owned())));
        let options = StoreOptions { storage_options: named(keys).into_iter().collect(), ..Default::default() };
        let config = Settings::<K>::read(origin, named(variables), &options).unwrap().config;
        let [(_, value)] = &config[..] else { panic!("{keys:?} and {variables:?} are not one setting") };
        value.clone()
    }

    #[test]
    fn of_several_names_for_one_setting_the_one_that_lance_takes_counts() {
        let s3 = |keys, variables| chosen::<AmazonS3ConfigKey>("s3://bucket", keys, variables);
        assert_eq!(s3(&["endpoint", "aws_endpoint", "AWS_ENDPOINT"], &[]), "aws_endpoint");
        assert_eq!(s3(&["ENDPOINT", "Aws_Endpoint"], &[]), "Aws_Endpoint");
        assert_eq!(s3(&["endpoint_url", "endpoint"], &["AWS_ENDPOINT"]), "endpoint");
        assert_eq!(s3(&[], &["ENDPOINT_URL", "AWS_ENDPOINT"]), "ENDPOINT_URL");
        assert_eq!(s3(&["allow_http"], &["AWS_ALLOW_HTTP"]), "AWS_ALLOW_HTTP");
        let accounts = ["AZURE_STORAGE_ACCOUNT_NAME", "ACCOUNT_NAME"];
        assert_eq!(chosen::<AzureConfigKey>("az://box", &[], &accounts), "ACCOUNT_NAME");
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
    fn an_option_without_use_is_a_warning_and_a_bad_value_an_error() {
        let (settings, warnings) = read(&[("block_size", "1"), ("aws_region", "x"), ("base_1.timeout", "1s")]);
        assert!(settings.is_ok() && warnings.len() == 2, "{warnings:?}");
        assert!(read(&[("dynamodb_endpoint", "x")]).1.is_empty());
        assert!(matches!(read(&[("client_max_retries", "many")]).0, Err(Error::BadLocation { .. })));
    }
}
