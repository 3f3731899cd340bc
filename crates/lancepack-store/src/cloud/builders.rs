//! Hands storage options to object_store's builder for each kind of store.

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;

use super::azure_copy::WithCopyStatus;
use super::renewing::RenewingCredentials;
use super::settings::Settings;
use crate::options::environment;
use crate::{Result, StoreOptions};

/// The builders have the same methods, but no trait in common.
macro_rules! builder {
    ($name:ident, $builder:ty, $connector:expr) => {
        pub(super) fn $name(origin: &str, options: &StoreOptions) -> Result<$builder> {
            let owned = origin.to_owned();
            let configure = move |options: &StoreOptions| -> Result<$builder> {
                let settings = Settings::read(&owned, environment().collect(), options)?;
                let builder = <$builder>::new()
                    .with_url(&owned)
                    .with_client_options(settings.client)
                    .with_retry(settings.retry)
                    .with_http_connector($connector(options.meter()));
                Ok(settings.config.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value)))
            };
            let builder = configure(options)?;
            let renewing =
                RenewingCredentials::of(options, move |options| Ok(configure(options)?.build()?.credentials().clone()));
            Ok(renewing.into_iter().fold(builder, |builder, credentials| builder.with_credentials(credentials)))
        }
    };
}

builder!(s3_builder, AmazonS3Builder, std::convert::identity);
builder!(gcs_builder, GoogleCloudStorageBuilder, std::convert::identity);
builder!(azure_builder, MicrosoftAzureBuilder, WithCopyStatus);
