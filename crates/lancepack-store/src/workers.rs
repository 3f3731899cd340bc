//! The threads and the memory that work may use.

use std::fmt::Display;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use lancepack_core::panic_message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Error, Result, Run, Sorter, SpillDirectory, Store, spawn};

const MIB: u64 = 1 << 20;
/// What the process takes before it does any work: code, stacks and the allocator's own share.
const BASE_BYTES: u64 = 48 * MIB;
/// The share of `BASE_BYTES` that is free for a small manifest or row map.
const SPARE_BYTES: u64 = 2 * MIB;
/// The parts of an upload and the ranged reads that feed it, for each file being written.
const UPLOAD_BYTES: u64 = 40 * MIB;
/// Each thread gets memory for this many pages: half for the column that it works on, and half for a task's inputs.
const PAGES_PER_THREAD: u64 = 16;
/// How many of a thread's pages are for its sorter.
const SORTER_PAGES: u64 = 4;
const PAGE_BYTES: std::ops::RangeInclusive<u64> = MIB..=8 * MIB;

/// Threads, a memory budget, and the [`Run`] that they work for. Clones share all three.
#[derive(Debug, Clone)]
pub struct Workers {
    threads: usize,
    page_bytes: u64,
    limit_bytes: u64,
    /// The part of the limit that is taken whatever the jobs do.
    fixed_bytes: u64,
    pool_kib: u32,
    pool: Arc<Semaphore>,
    run: Run,
    spill_directory: SpillDirectory,
}

/// Memory that one job may use until it drops this.
#[derive(Debug)]
#[must_use]
pub struct Reserved(#[allow(dead_code)] OwnedSemaphorePermit);

impl Default for Workers {
    /// Every core, and no memory limit beyond what the fixed buffer sizes give.
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self::new(threads, u64::MAX).expect("no limit is too small")
    }
}

impl Workers {
    /// Uses up to `threads` threads, and fewer or smaller buffers where `memory_limit_bytes` demands it.
    pub fn new(threads: usize, memory_limit_bytes: u64) -> Result<Self> {
        let whole = Self {
            threads: threads.max(1),
            page_bytes: 0,
            limit_bytes: memory_limit_bytes,
            fixed_bytes: BASE_BYTES,
            pool_kib: 0,
            pool: Arc::new(Semaphore::new(0)),
            run: Run::current(),
            spill_directory: SpillDirectory::default(),
        };
        let workers = whole.remaining_after(0, false, "any work")?;
        // glibc returns freed memory to the system, only to fault it in again for the next page, until it has once
        // freed a larger block. So free one now. Its pages are never touched, and cost no memory.
        drop(std::hint::black_box(Vec::<u8>::with_capacity(workers.page_bytes as usize)));
        Ok(workers)
    }

    /// These resources, with spill files in `spill_directory`.
    #[must_use]
    pub fn spilling_to(self, spill_directory: SpillDirectory) -> Self {
        Self { spill_directory, ..self }
    }

    /// These resources, reporting progress to `run` and stopping when `run` is cancelled.
    #[must_use]
    pub fn working_for(&self, run: Run) -> Self {
        Self { run, ..self.clone() }
    }

    /// The run that the work belongs to.
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// Where spill files go.
    pub fn spill_directory(&self) -> &SpillDirectory {
        &self.spill_directory
    }

    /// How much a [sorter](Self::sorter) holds.
    pub fn sorter_bytes(&self) -> u64 {
        SORTER_PAGES * self.page_bytes
    }

    /// An external sort that fits in one thread's share of memory.
    pub fn sorter(&self) -> Sorter {
        Sorter::new(self.sorter_bytes(), &self.spill_directory)
    }

    /// The resources that remain once `held_bytes` of long-lived memory are taken and, if `remote`, upload buffers.
    ///
    /// The result has a memory pool of its own, so `self` must not be in use at the same time.
    pub fn remaining_after(&self, held_bytes: u64, remote: bool, job: impl Display) -> Result<Self> {
        let fixed_bytes = self.fixed_bytes.saturating_add(held_bytes.saturating_sub(SPARE_BYTES));
        let upload_bytes = if remote { UPLOAD_BYTES } else { 0 };
        let least_per_thread = PAGES_PER_THREAD * PAGE_BYTES.start() + upload_bytes;
        self.ensure_fits(fixed_bytes.saturating_add(least_per_thread), job)?;
        let free_bytes = self.limit_bytes - fixed_bytes;
        let threads = (self.threads as u64).min(free_bytes / least_per_thread);
        let per_thread = free_bytes / threads - upload_bytes;
        let pool_kib = (per_thread / 2 / 1024).saturating_mul(threads).min(u64::from(u32::MAX >> 3)) as u32;
        Ok(Self {
            threads: threads as usize,
            page_bytes: (per_thread / PAGES_PER_THREAD).min(*PAGE_BYTES.end()),
            fixed_bytes,
            pool_kib,
            pool: Arc::new(Semaphore::new(pool_kib as usize)),
            ..self.clone()
        })
    }

    fn ensure_fits(&self, needed_bytes: u64, job: impl Display) -> Result<()> {
        match needed_bytes <= self.limit_bytes {
            true => Ok(()),
            false => Err(Error::MemoryLimit { job: job.to_string(), needed_bytes, limit_bytes: self.limit_bytes }),
        }
    }

    /// How many jobs run at once.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// How much a job should decode or encode at a time.
    pub fn page_bytes(&self) -> u64 {
        self.page_bytes
    }

    /// The memory that jobs share by [reserving](Self::reserve) it.
    pub fn pool_bytes(&self) -> u64 {
        u64::from(self.pool_kib) * 1024
    }

    /// Waits until `bytes` are free. A job must not reserve twice at once, nor wait for one that reserves.
    pub async fn reserve(&self, bytes: u64, job: impl Display) -> Result<Reserved> {
        self.ensure_fits(self.fixed_bytes.saturating_add(bytes), job)?;
        let kib = bytes.div_ceil(1024).min(u64::from(self.pool_kib)) as u32;
        let permit = self.pool.clone().acquire_many_owned(kib).await.expect("the pool is never closed");
        self.check()?;
        Ok(Reserved(permit))
    }

    /// Fails once the run has been cancelled. Work calls this for each page.
    pub fn check(&self) -> Result<()> {
        if self.run.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Names the run's current stage, and adds `more_bytes` to its total work. Fails once the run has been cancelled.
    pub fn start_stage(&self, stage: &'static str, more_bytes: u64) -> Result<()> {
        tracing::debug!(more_bytes, "{stage}");
        self.run.start_stage(stage, more_bytes);
        self.check()
    }

    /// Adds input bytes that have been worked through to the run's progress.
    pub fn advance(&self, bytes: u64) {
        self.run.advance(bytes);
    }

    /// [Maps](Self::map) a job that makes small reads, with as many jobs at once as `store` is good for.
    pub async fn map_reads<T, R, E, F>(
        &self,
        store: &Store,
        items: Vec<T>,
        job: impl FnOnce(T) -> F + Clone + Send + Sync + 'static,
    ) -> Result<Vec<R>, E>
    where
        T: Send + 'static,
        R: Send + 'static,
        E: From<Error> + Send + 'static,
        F: Future<Output = Result<R, E>> + Send + 'static,
    {
        self.map(store.concurrency(self.threads), items, job).await
    }

    /// Runs a clone of `job` on each item, `at_once` at a time, and returns the results in order.
    ///
    /// After a failure no further job starts, and those running are awaited: when this returns, nothing is
    /// writing any more, so the caller can remove what was written.
    pub async fn map<T, R, E, F>(
        &self,
        at_once: usize,
        items: Vec<T>,
        job: impl FnOnce(T) -> F + Clone + Send + Sync + 'static,
    ) -> Result<Vec<R>, E>
    where
        T: Send + 'static,
        R: Send + 'static,
        E: From<Error> + Send + 'static,
        F: Future<Output = Result<R, E>> + Send + 'static,
    {
        let lanes = at_once.max(1).min(items.len());
        let shared = Arc::new((Mutex::new(items.into_iter().enumerate()), AtomicBool::new(false), job));
        let spawn_lane = |_| {
            let shared = shared.clone();
            let workers = self.clone();
            spawn(async move {
                let (queue, failed, job) = &*shared;
                let next = || queue.lock().ok()?.next().filter(|_| !failed.load(Relaxed));
                let mut results = Vec::new();
                while let Some((index, item)) = next() {
                    workers.check()?;
                    results.push((index, job.clone()(item).await.inspect_err(|_| failed.store(true, Relaxed))?));
                }
                Ok::<_, E>(results)
            })
        };
        let mut results = Vec::new();
        for lane in futures::future::join_all((0..lanes).map(spawn_lane)).await {
            let lane = lane.map_err(|error| match error.try_into_panic() {
                Ok(payload) => Error::WorkerFailed { message: panic_message(payload) },
                Err(_) => Error::Cancelled,
            });
            results.extend(lane??);
        }
        results.sort_unstable_by_key(|(index, _)| *index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_tight_limit_takes_threads_away_and_one_too_tight_names_a_limit_that_works() {
        assert_eq!(Workers::new(8, 100 * MIB).unwrap().threads(), 3);
        let Err(Error::MemoryLimit { needed_bytes, .. }) = Workers::new(8, MIB) else { panic!("it must be refused") };
        assert_eq!(Workers::new(8, needed_bytes).unwrap().threads(), 1);
    }

    #[tokio::test]
    async fn a_reservation_waits_until_the_memory_is_free() {
        let workers = Workers::new(1, 80 * MIB).unwrap();
        let first = workers.reserve(10 * MIB, "the first").await.unwrap();
        assert!(workers.reserve(10 * MIB, "the second").now_or_never().is_none());
        drop(first);
        assert!(workers.reserve(10 * MIB, "the second").await.is_ok());
        assert!(matches!(workers.reserve(40 * MIB, "too much").await, Err(Error::MemoryLimit { .. })));
    }

    #[tokio::test]
    async fn results_keep_their_order_and_no_job_starts_after_a_failure() {
        let workers = Workers::default();
        let doubled = workers.map(3, (0..50).collect(), |n: u64| async move { Ok::<_, Error>(2 * n) }).await;
        assert_eq!(doubled.unwrap(), Vec::from_iter((0..100).step_by(2)));

        let counter = workers.clone();
        workers.start_stage("counting", 50).unwrap();
        let fail_at_five = move |n| {
            counter.advance(1);
            async move { if n == 5 { Err(Error::damaged("file", "bad")) } else { Ok(()) } }
        };
        assert!(workers.map(1, (0..50).collect(), fail_at_five).await.is_err());
        assert_eq!(workers.run().progress().done_bytes, 6);
    }
}
