//! An S3 bucket, with the requests that object_store lacks: UploadPartCopy, and CopyObject from another bucket.
//!
//! They are UploadPart and PutObject with more headers and no body, and their answers have the ETag in the body. So a
//! store that sends those headers with every request, and whose client moves the ETag, makes them. object_store then
//! signs them and tries them again like any other.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use http::{HeaderValue, StatusCode};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService};
use object_store::path::Path;
use object_store::{ClientOptions, Error, ObjectStoreExt, PutPayload, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::retrying::COPY_SOURCE;
use crate::traffic::Meter;

const COPY_RANGE: &str = "x-amz-copy-source-range";
const ESCAPED_IN_KEYS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(crate) struct Bucket {
    pub store: AmazonS3,
    /// Builds a store like `store`, with the same credentials and connections.
    builder: AmazonS3Builder,
    client_options: ClientOptions,
}

impl Bucket {
    pub(super) fn build(builder: AmazonS3Builder, meter: Meter) -> Result<Self> {
        let last = Arc::default();
        let store = builder.clone().with_http_connector(Remembering { meter, last: Arc::clone(&last) }).build()?;
        let (client_options, client) =
            last.lock().expect("assigning cannot panic").take().expect("a store has a client");
        let builder = builder.with_credentials(store.credentials().clone()).with_http_connector(CopyClient(client));
        Ok(Self { store, builder, client_options })
    }

    /// Has the store copy a whole file of another bucket to `path`.
    pub(crate) async fn copy(&self, from: (&str, &Path), path: &Path) -> Result<()> {
        self.copying(from, None)?.put(path, PutPayload::new()).await.map(drop)
    }

    /// A store whose `put` copies the file `from` of `bucket`, or whose `put_part` copies a `range` of that file. It
    /// is good for nothing else.
    pub(crate) fn copying(&self, (bucket, from): (&str, &Path), range: Option<Range<u64>>) -> Result<AmazonS3> {
        let mut headers = self.client_options.get_default_headers().cloned().unwrap_or_default();
        let source = format!("{bucket}/{}", utf8_percent_encode(from.as_ref(), ESCAPED_IN_KEYS));
        let range = range.map(|range| (COPY_RANGE, format!("bytes={}-{}", range.start, range.end - 1)));
        for (name, value) in [(COPY_SOURCE, source)].into_iter().chain(range) {
            let value = value.try_into().map_err(|error| Error::Generic { store: "S3", source: Box::new(error) })?;
            headers.insert(name, value);
        }
        self.builder.clone().with_client_options(self.client_options.clone().with_default_headers(headers)).build()
    }
}

/// Remembers the last client that a builder asks for, which is the store's own. Earlier clients fetch credentials.
#[derive(Debug)]
struct Remembering {
    meter: Meter,
    last: Arc<Mutex<Option<(ClientOptions, HttpClient)>>>,
}

impl HttpConnector for Remembering {
    fn connect(&self, options: &ClientOptions) -> Result<HttpClient> {
        let client = self.meter.connect(options)?;
        *self.last.lock().expect("assigning cannot panic") = Some((options.clone(), client.clone()));
        Ok(client)
    }
}

/// Makes the answer to a copy look like an answer to an upload.
#[derive(Debug, Clone)]
struct CopyClient(HttpClient);

#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
struct CopyAnswer {
    e_tag: Option<String>,
    /// The code of an error. S3 sends its status before it copies, so a failure can come with a 200.
    code: Option<String>,
}

impl HttpConnector for CopyClient {
    fn connect(&self, _: &ClientOptions) -> Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for CopyClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (mut head, body) = self.0.execute(request).await?.into_parts();
        let body = body.bytes().await?;
        if head.status.is_success() {
            let CopyAnswer { e_tag, code } =
                quick_xml::de::from_reader(&body[..]).unwrap_or(CopyAnswer { e_tag: None, code: None });
            match (e_tag.and_then(|e_tag| HeaderValue::try_from(e_tag).ok()), code.as_deref()) {
                (Some(e_tag), None) => _ = head.headers.insert(http::header::ETAG, e_tag),
                (_, Some("InternalError" | "SlowDown")) => head.status = StatusCode::SERVICE_UNAVAILABLE,
                // A store that does not know the request may take it for the upload of an empty part.
                _ => head.status = StatusCode::BAD_REQUEST,
            }
        }
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}
