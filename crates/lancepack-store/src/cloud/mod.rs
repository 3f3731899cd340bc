//! Connects to S3, Google Cloud Storage or Azure.

mod aws;
mod aws_credentials;
mod deferred;
mod settings;

use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;

use self::settings::Settings;
use crate::location::unsupported_scheme;
use crate::{Error, Result, StoreOptions};

pub(crate) fn connect(origin: &str, options: &StoreOptions) -> Result<Box<dyn ObjectStore>> {
    macro_rules! configure {
        ($builder:ty, $variables:literal) => {{
            let settings = Settings::read(origin, $variables, options)?;
            let builder = <$builder>::from_env()
                .with_url(origin)
                .with_client_options(settings.client)
                .with_retry(settings.retry)
                .with_http_connector(options.meter.clone());
            settings.config.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value))
        }};
    }
    let built = match origin.split("://").next().unwrap_or_default() {
        "s3" | "s3a" => aws::build(configure!(AmazonS3Builder, "AWS_"), origin, options),
        "gs" => configure!(GoogleCloudStorageBuilder, "GOOGLE_").build().map(|store| Box::new(store) as _),
        "az" | "abfs" | "abfss" => {
            configure!(MicrosoftAzureBuilder, "AZURE_").build().map(|store| Box::new(store) as _)
        }
        other => return Err(unsupported_scheme(other, origin.to_owned())),
    };
    built.map_err(|error| Error::BadLocation { uri: origin.to_owned(), problem: options.redact(error.to_string()) })
}
