//! The progress, the traffic and the cancellation of one run of an operation.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::instrument::{Instrument, WithSubscriber};

tokio::task_local! {
    static CURRENT: Run;
}

/// After a cancellation, requests may take this long to finish a commit and to remove what was not committed.
const GRACE: Duration = Duration::from_secs(3);
/// Any later request gets this long, which is enough for a store that works.
const LATE_REQUEST: Duration = Duration::from_secs(1);

/// A handle with which to follow some work and to stop it. Clones stand for the same run.
///
/// Work belongs to a run while it is [watched](Self::watch). Other work on the same engine or store is not affected.
#[derive(Debug, Clone, Default)]
pub struct Run {
    pub(crate) cancellation: CancellationToken,
    /// Set by the first request that notices the cancellation.
    grace_ends: Arc<OnceLock<Instant>>,
    figures: Arc<Mutex<(Progress, Traffic)>>,
}

/// How far a run is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The current stage, for a person to read.
    pub stage: &'static str,
    /// The bytes of data that the run has worked through.
    pub done_bytes: u64,
    /// About how many bytes the stages so far have to work through.
    pub total_bytes: u64,
}

/// The HTTP requests that were sent to object stores. Each retry counts, and so does each page of a listing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Traffic {
    /// The sum of the six kinds of requests.
    pub requests: u64,
    /// Pages of listings.
    pub list: u64,
    /// Reads of a file, or of a range of a file.
    pub get: u64,
    /// Questions about a file's size or existence.
    pub head: u64,
    /// Writes of a file, or of a part of a file.
    pub put: u64,
    /// Starts and ends of multipart uploads, and deletions of many files at once.
    pub post: u64,
    /// Deletions of one file, and aborted uploads.
    pub delete: u64,
    /// The bytes in the requests' bodies.
    pub bytes_sent: u64,
    /// The bytes in the bodies of the replies that state their length.
    pub bytes_received: u64,
    /// The bytes that the store copied from file to file, without sending them.
    pub bytes_copied: u64,
}

impl Run {
    /// The run that watches the calling task, or a new run if nobody is watching.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// Makes `work` a part of this run.
    pub fn watch<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), work)
    }

    /// Makes the run's work stop soon and remove what it has not committed. Keep awaiting the work until it has.
    pub fn cancel(&self) {
        self.cancellation.cancel();
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.cancellation.is_cancelled()
    }

    /// Awaits `work`, or drops it and returns `None` as soon as the run is cancelled.
    pub async fn until_cancelled<F: Future>(&self, work: F) -> Option<F::Output> {
        self.cancellation.run_until_cancelled(work).await
    }

    /// Ends when a request that starts now is to be given up, which is a few seconds after the run has been cancelled.
    pub fn abandons_request(&self) -> impl Future<Output = ()> + Send + use<> {
        let (run, started) = (self.clone(), Instant::now());
        async move {
            run.cancellation.cancelled().await;
            sleep_until(run.end_of_grace().max(started + LATE_REQUEST)).await;
        }
    }

    /// Whether the run was cancelled so long ago that no failed request is to be sent again.
    pub fn is_out_of_patience(&self) -> bool {
        self.is_cancelled() && self.end_of_grace() <= Instant::now()
    }

    fn end_of_grace(&self) -> Instant {
        *self.grace_ends.get_or_init(|| Instant::now() + GRACE)
    }

    /// A part of this run that can also be cancelled by itself.
    #[must_use]
    pub fn child(&self) -> Self {
        Self {
            cancellation: self.cancellation.child_token(),
            grace_ends: Arc::default(),
            figures: self.figures.clone(),
        }
    }

    /// How far the run is.
    pub fn progress(&self) -> Progress {
        let progress = self.figures().0;
        Progress { done_bytes: progress.done_bytes.min(progress.total_bytes), ..progress }
    }

    /// The run's requests to object stores since the last call.
    pub fn take_traffic(&self) -> Traffic {
        std::mem::take(&mut self.figures().1)
    }

    pub(crate) fn start_stage(&self, stage: &'static str, more_bytes: u64) {
        let progress = &mut self.figures().0;
        progress.stage = stage;
        progress.total_bytes = progress.total_bytes.saturating_add(more_bytes);
    }

    pub(crate) fn advance(&self, bytes: u64) {
        let progress = &mut self.figures().0;
        progress.done_bytes = progress.done_bytes.saturating_add(bytes);
    }

    pub(crate) fn count_traffic(&self, count: impl FnOnce(&mut Traffic)) {
        count(&mut self.figures().1);
    }

    fn figures(&self) -> MutexGuard<'_, (Progress, Traffic)> {
        self.figures.lock().expect("nothing panics under the lock")
    }
}

/// Starts a Tokio task that stays in the caller's run and in the caller's tracing span.
pub fn spawn<F: Future<Output: Send> + Send + 'static>(work: F) -> tokio::task::JoinHandle<F::Output> {
    tokio::spawn(in_current_run(work))
}

/// Lets an idle thread take the task that this thread has last started or woken. Call it before long work that never waits.
///
/// Tokio keeps that task for this thread, however long this stays busy, unless a newer one takes its place.
pub fn share_last_task() {
    drop(tokio::spawn(async {}));
}

pub(crate) fn in_current_run<F: Future>(work: F) -> impl Future<Output = F::Output> {
    Run::current().watch(work.in_current_span().with_current_subscriber())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn a_shared_task_runs_while_the_thread_that_started_it_stays_busy() {
        let busy = spawn(async {
            let (sender, receiver) = std::sync::mpsc::channel();
            spawn(async move { sender.send(()) });
            share_last_task();
            receiver.recv_timeout(std::time::Duration::from_secs(60))
        });
        assert_eq!(busy.await.unwrap(), Ok(()));
    }

    #[tokio::test]
    async fn spawned_work_stays_in_its_run_and_other_runs_see_nothing_of_it() {
        let (run, other) = (Run::default(), Run::default());
        let count = async { Run::current().count_traffic(|traffic| traffic.requests += 1) };
        run.watch(async { spawn(count).await.unwrap() }).await;
        assert_eq!((run.take_traffic().requests, other.take_traffic().requests), (1, 0));

        let (first, second) = (run.child(), run.child());
        first.cancel();
        assert!(!run.is_cancelled() && !second.is_cancelled());
        run.cancel();
        assert!(second.is_cancelled() && !other.is_cancelled());
    }
}
