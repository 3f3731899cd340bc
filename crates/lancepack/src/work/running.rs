//! Keeps an executor busy, and streams its results.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use lancepack_core::{Error as FileError, ErrorKind};
use lancepack_plan::{Outcome, Work, WorkResult};
use lancepack_store::{Run, UndoLog, spawn};
use lancepack_table::{MovedRows, Snapshot};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tracing::Instrument;

use super::remote::Remote;
use super::segment::template_bytes;
use super::threads::Threads;
use crate::context::Context;
use crate::{Error, Executor, Result};

/// A unit of work that has run, and waits for its commit.
pub(crate) struct Finished {
    pub work: Work,
    pub outcome: Outcome,
    /// The new files, which go if the work is not committed.
    pub files: UndoLog,
}

/// Work that is under way. It must be [stopped](Self::stop), so that no file stays whose result was not taken.
#[must_use]
pub(crate) struct Running {
    planned: Snapshot,
    /// The units whose results have not been taken, in the order of the plan.
    waiting: VecDeque<(Work, oneshot::Receiver<Result<WorkResult>>)>,
    taken: usize,
    /// The units before this position may start.
    released: watch::Sender<usize>,
    run: Run,
    /// The task that hands units to the executor.
    feeder: Option<JoinHandle<()>>,
}

impl Running {
    /// Prepares `work`, which is all of one kind. Index segments follow `moves`, the rewrite of the same commit.
    pub(crate) async fn start(
        context: &Context,
        planned: &Snapshot,
        work: Vec<Work>,
        moves: Vec<MovedRows>,
    ) -> Result<Self> {
        let run = context.workers.run().child();
        let mut context = context.clone();
        context.workers = context.workers.working_for(run.clone());
        let workers = context.workers.clone();
        let executor: Arc<dyn Executor> = match context.executor.clone() {
            Some(executor) => Arc::new(Remote { executor, planned: planned.clone(), moves, workers: workers.clone() }),
            None => Arc::new(Threads::new(context, planned, &work, moves).await?),
        };
        let (senders, receivers): (Vec<_>, Vec<_>) = work.iter().map(|_| oneshot::channel()).unzip();
        let mut queue = Vec::from_iter(work.iter().cloned().zip(senders).enumerate());
        // The largest index segment starts first, so that no worker is left alone with it at the end.
        queue.sort_by_cached_key(|(_, (work, _))| Reverse(template_bytes(planned, work)));

        let (released, release) = watch::channel(0);
        let (capacity, feeder_run) = (executor.capacity(), run.clone());
        let run_one = move |(position, (work, result)): (usize, (Work, oneshot::Sender<_>))| {
            let (executor, run, mut release) = (executor.clone(), feeder_run.clone(), release.clone());
            async move {
                let is_released = async { release.wait_for(|released| position < *released).await.is_ok() };
                if run.until_cancelled(is_released).await != Some(true) {
                    return Err(FileError::Cancelled);
                }
                let outcome = executor.run(work).instrument(tracing::debug_span!("work", position)).await;
                let has_failed = outcome.is_err();
                let _ = result.send(outcome);
                // The failure has gone to the driver. This error only keeps further units from starting.
                if has_failed { Err(FileError::Cancelled) } else { Ok(()) }
            }
        };
        let feeder = Some(spawn(async move { drop(workers.map(capacity, queue, run_one).await) }));
        let waiting = work.into_iter().zip(receivers).collect();
        Ok(Self { planned: planned.clone(), waiting, taken: 0, released, run, feeder })
    }

    /// Whether no result is left to take.
    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Lets the next `count` units run.
    pub(crate) fn release(&self, count: usize) {
        self.released.send_replace(self.taken + count);
    }

    /// Waits for the next `count` results, and lets the `ahead` units after those run too.
    ///
    /// If one of the `count` fails, all work stops, and only the files of results that were taken before stay.
    pub(crate) async fn take(&mut self, count: usize, ahead: usize) -> Result<Vec<Finished>> {
        self.release(count + ahead);
        self.taken += count;
        let mut batch: Vec<Finished> = Vec::new();
        while batch.len() < count {
            let failure = match self.next().await {
                Some(Ok(finished)) => {
                    batch.push(finished);
                    continue;
                }
                failure => failure.and_then(Result::err),
            };
            // A unit that never started was held back by the failure of another unit, or by a cancellation.
            let error = failure.or(self.stop().await).unwrap_or(FileError::Cancelled.into());
            return roll_back_on_failure(Err(error), batch.into_iter().map(|each| each.files).collect()).await;
        }
        Ok(batch)
    }

    /// The next result, or `None` if its unit never started.
    async fn next(&mut self) -> Option<Result<Finished>> {
        let (work, result) = self.waiting.pop_front()?;
        Some(result.await.ok()?.and_then(|WorkResult { outcome, files: paths }| {
            let files = UndoLog::new(self.planned.table().store());
            paths.iter().try_for_each(|path| files.add(path))?;
            Ok(Finished { work, outcome, files })
        }))
    }

    /// Stops the work whose results have not been taken, and removes its files. Returns its first failure, if any.
    pub(crate) async fn stop(&mut self) -> Option<Error> {
        self.run.cancel();
        let _ = self.feeder.take()?.await;
        let mut failure = None;
        while !self.is_empty() {
            match self.next().await {
                Some(Ok(unwanted)) => unwanted.files.roll_back().await,
                Some(Err(error)) if error.kind() != ErrorKind::Cancelled => _ = failure.get_or_insert(error),
                _ => {}
            }
        }
        failure
    }
}

/// Runs the work that a commit itself needs, and returns all of its results. If one unit fails, no file stays.
pub(crate) async fn run_all(
    context: &Context,
    stage: &'static str,
    planned: &Snapshot,
    work: Vec<Work>,
    moves: Vec<MovedRows>,
) -> Result<Vec<Finished>> {
    let count = work.len();
    if count == 0 {
        return Ok(Vec::new());
    }
    context.workers.start_stage(stage, work.iter().map(Work::progress_bytes).fold(0, u64::saturating_add))?;
    let mut running = Running::start(context, planned, work, moves).await?;
    let finished = running.take(count, 0).await;
    running.stop().await;
    finished
}

/// Passes `outcome` on. If it is a failure, the logged files are removed, unless a manifest might name them.
pub(crate) async fn roll_back_on_failure<T>(outcome: Result<T>, logs: Vec<UndoLog>) -> Result<T> {
    if outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::CommitUnknown) {
        for log in logs {
            log.roll_back().await;
        }
    }
    outcome
}
