//! Counts and logs each request to an object store, in the run that makes it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use tracing::Instrument;

use crate::retrying::RetryAdvice;
use crate::{Budget, Run};

/// Vended options may differ in their headers for every table, so only this many clients are shared.
const MOST_SHARED_CLIENTS: usize = 64;

/// Connects object stores through a client that counts requests.
///
/// Each table with vended credentials is a store of its own. An HTTP client holds every root certificate and a pool of
/// connections, so the stores that connect through clones of one meter share their clients.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("Meter")]
pub(crate) struct Meter {
    clients: Arc<Mutex<HashMap<String, HttpClient>>>,
    budget: Budget,
}

impl Meter {
    /// This meter, whose new clients have no more requests under way than `budget` has room for.
    pub(crate) fn within(self, budget: Budget) -> Self {
        Self { budget, ..self }
    }
}

impl HttpConnector for Meter {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let (mut clients, key) = (self.clients.lock().expect("nothing panics under the lock"), format!("{options:?}"));
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let metered = HttpClient::new(MeteredClient(ReqwestConnector::default().connect(options)?));
        let client = HttpClient::new(RetryAdvice::new(metered, self.budget));
        if clients.len() < MOST_SHARED_CLIENTS {
            clients.insert(key, client.clone());
        }
        Ok(client)
    }
}

#[derive(Debug)]
struct MeteredClient(HttpClient);

#[async_trait]
impl HttpService for MeteredClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let method = request.method().clone();
        // S3 and Google Cloud Storage mark a listing in the first way, and Azure in the second.
        let is_listing =
            request.uri().query().unwrap_or("").split('&').any(|pair| ["list-type=2", "comp=list"].contains(&pair));
        let run = Run::current();
        run.count_traffic(|traffic| {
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
        // The query is left out of the log, since it may hold a signature.
        let span = tracing::debug_span!("request", %method, path = request.uri().path(), is_listing);
        let started = std::time::Instant::now();
        let response = self.0.execute(request).instrument(span.clone()).await;
        let status = response.as_ref().map(|response| response.status().as_u16()).map_err(HttpError::kind);
        span.in_scope(|| tracing::debug!(?status, elapsed = ?started.elapsed()));
        let response = response?;
        // The reply to a HEAD request states the length of a body that it does not have.
        let length = response.headers().get("content-length").filter(|_| method != "HEAD");
        let length: u64 = length.and_then(|length| length.to_str().ok()?.parse().ok()).unwrap_or(0);
        run.count_traffic(|traffic| traffic.bytes_received = traffic.bytes_received.saturating_add(length));
        Ok(response)
    }
}
