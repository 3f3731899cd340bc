//! Counts the requests to object stores, which charge for each.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use serde::Serialize;

/// The HTTP requests that were sent to object stores. Each retry counts, and so does each page of a listing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Traffic {
    /// The sum of the six kinds.
    pub requests: u64,
    /// Pages of listings.
    pub list: u64,
    /// Reads of a file or of a range of one.
    pub get: u64,
    /// Questions about a file's size or existence.
    pub head: u64,
    /// Writes of a file or of a part of one.
    pub put: u64,
    /// Starts and ends of uploads in parts, and deletions of many files at once.
    pub post: u64,
    /// Deletions of one file, and aborted uploads.
    pub delete: u64,
    /// The bytes in the requests' bodies.
    pub bytes_sent: u64,
    /// The bytes in the bodies of the replies that state their length.
    pub bytes_received: u64,
}

/// Adds up the traffic of all stores that were opened with the same options, or with clones of them.
#[derive(Debug, Clone, Default)]
pub(crate) struct Meter(Arc<Mutex<Traffic>>);

impl Meter {
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Traffic) -> T) -> T {
        change(&mut self.0.lock().expect("nothing panics under the lock"))
    }
}

impl HttpConnector for Meter {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(MeteredClient {
            client: ReqwestConnector::default().connect(options)?,
            meter: self.clone(),
        }))
    }
}

#[derive(Debug)]
struct MeteredClient {
    client: HttpClient,
    meter: Meter,
}

#[async_trait]
impl HttpService for MeteredClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let method = request.method().clone();
        // S3 and Google Cloud Storage mark a listing in the first way, and Azure in the second.
        let is_listing =
            request.uri().query().unwrap_or("").split('&').any(|pair| ["list-type=2", "comp=list"].contains(&pair));
        self.meter.update(|traffic| {
            *match method.as_str() {
                "GET" if is_listing => &mut traffic.list,
                "GET" => &mut traffic.get,
                "HEAD" => &mut traffic.head,
                "PUT" => &mut traffic.put,
                "DELETE" => &mut traffic.delete,
                _ => &mut traffic.post,
            } += 1;
            traffic.requests += 1;
            traffic.bytes_sent += request.body().content_length() as u64;
        });
        let response = self.client.execute(request).await?;
        // The reply to a HEAD request states the length of a body that it does not have.
        let length = response.headers().get("content-length").filter(|_| method != "HEAD");
        let length: u64 = length.and_then(|length| length.to_str().ok()?.parse().ok()).unwrap_or(0);
        self.meter.update(|traffic| traffic.bytes_received = traffic.bytes_received.saturating_add(length));
        Ok(response)
    }
}
