//! Decides when a request to a bucket starts, which failures object_store tries again, and when a cancelled run stops
//! waiting.
//!
//! object_store goes by an answer's status and an error's kind. So the HTTP client changes those where it knows better.

use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::{Method, StatusCode};
use http_body::{Body, Frame, SizeHint};
use object_store::client::{
    HttpClient, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
};
use tokio::sync::OwnedSemaphorePermit;

use crate::throttle::{Throttle, most_requests};
use crate::{Budget, Run};

/// The header that makes a request to S3 a copy.
pub(crate) const COPY_SOURCE: &str = "x-amz-copy-source";
/// With each of these codes S3 says that it has written nothing, and that the request may be sent again.
const PASSING_CODES: [&str; 3] = ["RequestTimeout", "ConditionalRequestConflict", "OperationAborted"];
/// An endpoint that has never taken a connection is likelier mistyped than down.
const PATIENCE_AT_FIRST: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(crate) struct RetryAdvice {
    client: HttpClient,
    first_request: OnceLock<Instant>,
    has_answered: AtomicBool,
    throttle: Throttle,
}

impl RetryAdvice {
    pub(crate) fn new(client: HttpClient, budget: Budget) -> Self {
        Self {
            client,
            first_request: OnceLock::new(),
            has_answered: false.into(),
            throttle: Throttle::new(most_requests(budget)),
        }
    }

    /// Returns the answer, and the request's turn, which lasts until the body has been read.
    async fn exchange(&self, request: HttpRequest) -> Result<(HttpResponse, Option<OwnedSemaphorePermit>), HttpError> {
        let turn = self.throttle.turn().await;
        let is_bulk_delete = request.method() == Method::POST && request.uri().query() == Some("delete");
        let is_copy = request.headers().contains_key(COPY_SOURCE);
        let first_request = *self.first_request.get_or_init(Instant::now);
        let mut answer = self.client.execute(request).await.map_err(|error| match error.kind() {
            // Deleting twice does no harm, though object_store repeats no POST that may have arrived.
            HttpErrorKind::Timeout | HttpErrorKind::Interrupted if is_bulk_delete => {
                HttpError::new(HttpErrorKind::Request, error)
            }
            // A copy that took too long would take as long again. The caller can copy the bytes itself.
            HttpErrorKind::Timeout if is_copy => last(error),
            HttpErrorKind::Connect
                if !self.has_answered.load(Relaxed) && first_request.elapsed() > PATIENCE_AT_FIRST =>
            {
                last(error)
            }
            _ => error,
        })?;
        self.has_answered.store(true, Relaxed);
        let is_slow_down = [StatusCode::SERVICE_UNAVAILABLE, StatusCode::TOO_MANY_REQUESTS].contains(&answer.status());
        let turn = self.throttle.note(turn, is_slow_down);
        // object_store keeps an answer that is a failure while it pauses and tries again.
        let turn = turn.filter(|_| answer.status().is_success());
        match answer.status() {
            // What is not implemented will not be so in two minutes.
            StatusCode::NOT_IMPLEMENTED => *answer.status_mut() = StatusCode::METHOD_NOT_ALLOWED,
            StatusCode::BAD_REQUEST | StatusCode::CONFLICT => {
                let (mut head, body) = answer.into_parts();
                let body = body.bytes().await?;
                let text = String::from_utf8_lossy(&body);
                if PASSING_CODES.iter().any(|code| text.contains(&format!("<Code>{code}</Code>"))) {
                    head.status = StatusCode::SERVICE_UNAVAILABLE;
                }
                answer = HttpResponse::from_parts(head, body.into());
            }
            _ => {}
        }
        Ok((answer, turn))
    }
}

/// An error after which object_store does not try again.
fn last(error: impl std::error::Error + Send + Sync + 'static) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, error)
}

fn interrupted() -> HttpError {
    last(crate::Error::Cancelled)
}

#[async_trait]
impl HttpService for RetryAdvice {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let run = Run::current();
        let mut abandoned = run.abandons_request().boxed();
        let answer = tokio::select! {
            biased;
            answer = self.exchange(request) => answer,
            () = &mut abandoned => return Err(interrupted()),
        };
        let may_pass = |status: StatusCode| status.is_server_error() || [408, 429].contains(&status.as_u16());
        if run.is_out_of_patience() && answer.as_ref().map_or(true, |(answer, _)| may_pass(answer.status())) {
            return Err(interrupted());
        }
        let (answer, turn) = answer?;
        Ok(answer.map(|body| HttpResponseBody::new(AbandonableBody { body, abandoned: Some(abandoned).into(), turn })))
    }
}

/// The body of an answer, which may stall too.
struct AbandonableBody {
    body: HttpResponseBody,
    /// `None` once the request has been abandoned. The lock only makes the body `Sync`.
    abandoned: Mutex<Option<BoxFuture<'static, ()>>>,
    turn: Option<OwnedSemaphorePermit>,
}

impl Body for AbandonableBody {
    type Data = Bytes;
    type Error = HttpError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, HttpError>>> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) {
            // A body that has failed is kept while the rest of it is asked for again.
            self.turn.take_if(|_| !matches!(frame, Some(Ok(_))));
            return Poll::Ready(frame);
        }
        let abandoned = self.abandoned.get_mut().expect("nothing locks it");
        abandoned.take_if(|abandoned| abandoned.poll_unpin(context).is_ready());
        if abandoned.is_none() { Poll::Ready(Some(Err(interrupted()))) } else { Poll::Pending }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
