//! Connects to S3, Google Cloud Storage or Azure.

mod aws;
mod aws_service;
mod azure_copy;
mod bucket;
mod builders;
mod deferred;
mod renewing;
mod settings;

use std::sync::Arc;

use object_store::ObjectStore;

pub(crate) use self::aws::{bucket_name, is_express};
pub use self::aws_service::AwsService;
pub(crate) use self::azure_copy::wait_for_copy;
pub(crate) use self::bucket::Bucket;
use self::builders::{azure_builder, gcs_builder, s3_builder};
pub(crate) use self::deferred::DeferredStore;
use crate::location::{is_azure, unsupported_scheme};
use crate::{Error, Result, StoreOptions};

/// The store at `origin`, and the same store as S3 if it is one.
pub(crate) fn connect(origin: &str, options: &StoreOptions) -> Result<(Arc<dyn ObjectStore>, Option<DeferredStore>)> {
    let built = match origin.split("://").next().unwrap_or_default() {
        "s3" | "s3a" => {
            aws::build(s3_builder(origin, options)?, origin, options).map(|s3| (Arc::new(s3.clone()) as _, Some(s3)))
        }
        "gs" => gcs_builder(origin, options)?.build().map(|store| (Arc::new(store) as _, None)),
        _ if is_azure(origin) => azure_builder(origin, options)?.build().map(|store| (Arc::new(store) as _, None)),
        other => return Err(unsupported_scheme(other, origin.to_owned())),
    };
    built.map_err(|error| Error::BadLocation { uri: origin.to_owned(), problem: options.redact(&error.to_string()) })
}
