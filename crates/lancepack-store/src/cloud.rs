//! Connects to S3, Google Cloud Storage or Azure.

use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{ObjectStore, RetryConfig};

use crate::location::unsupported_scheme;
use crate::{Error, Result, StoreOptions};

/// Options that tune the I/O of other programs. Users pass one set of options to all, so we accept and ignore these.
const IGNORED_OPTIONS: [&str; 4] =
    ["download_retry_count", "client_max_retries", "client_retry_timeout", "use_opendal"];

pub(crate) fn connect(origin: &str, options: &StoreOptions) -> Result<Box<dyn ObjectStore>> {
    let retry = RetryConfig { max_retries: 8, retry_timeout: Duration::from_secs(120), ..Default::default() };
    macro_rules! build {
        ($builder:ty) => {{
            let mut builder =
                <$builder>::from_env().with_url(origin).with_retry(retry).with_http_connector(options.meter.clone());
            for (key, value) in &options.storage_options {
                match key.to_lowercase().parse() {
                    Ok(key) => builder = builder.with_config(key, value),
                    Err(_) if IGNORED_OPTIONS.contains(&key.as_str()) => {}
                    Err(_) => return Err(Error::UnknownStorageOption { key: key.clone() }),
                }
            }
            builder.build().map(|store| Box::new(store) as Box<dyn ObjectStore>)
        }};
    }
    let built = match origin.split("://").next().unwrap_or_default() {
        "s3" | "s3a" => build!(AmazonS3Builder),
        "gs" => build!(GoogleCloudStorageBuilder),
        "az" | "abfs" | "abfss" => build!(MicrosoftAzureBuilder),
        other => return Err(unsupported_scheme(other, origin.to_owned())),
    };
    built.map_err(|error| Error::BadLocation { uri: origin.to_owned(), problem: options.redact(error.to_string()) })
}
