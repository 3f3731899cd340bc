//! Connects to S3, Google Cloud Storage or Azure.

mod aws;
mod azure_copy;
mod deferred;
mod settings;

use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;

use self::azure_copy::WithCopyStatus;
pub(crate) use self::azure_copy::wait_for_copy;
use self::settings::Settings;
use crate::location::{is_azure, unsupported_scheme};
use crate::options::environment;
use crate::traffic::Meter;
use crate::{Error, Result, StoreOptions};

pub(crate) fn connect(origin: &str, options: &StoreOptions) -> Result<Box<dyn ObjectStore>> {
    macro_rules! configure {
        ($builder:ty, $connector:expr) => {{
            let settings = Settings::read(origin, environment().collect(), options)?;
            let builder = <$builder>::new()
                .with_url(origin)
                .with_client_options(settings.client)
                .with_retry(settings.retry)
                .with_http_connector($connector);
            settings.config.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value))
        }};
    }
    let built = match origin.split("://").next().unwrap_or_default() {
        "s3" | "s3a" => aws::build(configure!(AmazonS3Builder, Meter), origin, options),
        "gs" => configure!(GoogleCloudStorageBuilder, Meter).build().map(|store| Box::new(store) as _),
        _ if is_azure(origin) => {
            configure!(MicrosoftAzureBuilder, WithCopyStatus(Meter)).build().map(|store| Box::new(store) as _)
        }
        other => return Err(unsupported_scheme(other, origin.to_owned())),
    };
    built.map_err(|error| Error::BadLocation { uri: origin.to_owned(), problem: options.redact(error.to_string()) })
}
