//! Connects to S3, Google Cloud Storage or Azure.

mod aws;
mod aws_service;
mod azure_copy;
mod builders;
mod deferred;
mod renewing;
mod settings;

use object_store::ObjectStore;

pub use self::aws_service::AwsService;
pub(crate) use self::azure_copy::wait_for_copy;
use self::builders::{azure_builder, gcs_builder, s3_builder};
use crate::location::{is_azure, unsupported_scheme};
use crate::{Error, Result, StoreOptions};

pub(crate) fn connect(origin: &str, options: &StoreOptions) -> Result<Box<dyn ObjectStore>> {
    let built = match origin.split("://").next().unwrap_or_default() {
        "s3" | "s3a" => aws::build(s3_builder(origin, options)?, origin, options),
        "gs" => gcs_builder(origin, options)?.build().map(|store| Box::new(store) as _),
        _ if is_azure(origin) => azure_builder(origin, options)?.build().map(|store| Box::new(store) as _),
        other => return Err(unsupported_scheme(other, origin.to_owned())),
    };
    built.map_err(|error| Error::BadLocation { uri: origin.to_owned(), problem: options.redact(&error.to_string()) })
}
