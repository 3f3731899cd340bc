//! Waits for a copy inside Azure, which may accept the request at once and copy later.
//!
//! Azure gives the state of the copy in a header that object_store does not pass on. It does pass a blob's metadata on,
//! so the HTTP client repeats that header as metadata.

use std::time::Duration;

use async_trait::async_trait;
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService};
use object_store::path::Path;
use object_store::{Attribute, ClientOptions, GetOptions, ObjectStore};

use crate::StoreOptions;

const STATUS_HEADER: &str = "x-ms-copy-status";
const STATUS_AS_METADATA: &str = "x-ms-meta-lancepack_copy_status";
const STATUS_KEY: &str = "lancepack_copy_status";
/// The pauses between questions double up to the longest, and add up to about ten minutes.
const QUESTIONS: u32 = 128;
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Wraps a connector, or the client that a connector has made.
#[derive(Debug)]
pub(super) struct WithCopyStatus<T>(pub T);

impl<T: HttpConnector> HttpConnector for WithCopyStatus<T> {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(WithCopyStatus(self.0.connect(options)?)))
    }
}

#[async_trait]
impl HttpService for WithCopyStatus<HttpClient> {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let mut response = self.0.execute(request).await?;
        if let Some(status) = response.headers().get(STATUS_HEADER).cloned() {
            response.headers_mut().insert(STATUS_AS_METADATA, status);
        }
        Ok(response)
    }
}

/// Returns the status that the copy to `path` has ended with, if that is no success. Only Azure needs to be asked.
pub(crate) async fn wait_for_copy(
    objects: &dyn ObjectStore,
    path: &Path,
    options: &StoreOptions,
) -> object_store::Result<Option<String>> {
    let mut pause = FIRST_PAUSE;
    for _ in 0..QUESTIONS {
        let attributes = objects.get_opts(path, GetOptions { head: true, ..Default::default() }).await?.attributes;
        match attributes.get(&Attribute::Metadata(STATUS_KEY.into())).map(AsRef::as_ref) {
            None | Some("success") => return Ok(None),
            Some("pending") => options.environment.pause(pause).await,
            Some(status) => return Ok(Some(status.to_owned())),
        }
        pause = LONGEST_PAUSE.min(2 * pause);
    }
    Ok(Some("pending".to_owned()))
}
