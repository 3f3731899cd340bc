//! The threads and the memory that work may use.

use std::fmt::Display;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use lancepack_core::panic_message;
use tokio::sync::Semaphore;

use crate::allowance::{Reserved, Spare};
use crate::budget::MIB;
use crate::{Budget, Error, Result, Run, Sorter, SpillDirectory, Store, spawn};

/// Each thread gets memory for this many pages: half for the column that it works on, and half for a task's inputs.
const PAGES_PER_THREAD: u64 = 16;
/// How many of a thread's pages are for its sorter.
const SORTER_PAGES: u64 = 4;
/// A reservation has at most this many pages in it, besides what the input decides.
const MOST_RESERVED_PAGES: u64 = 12;
/// A thread's share has room for this many pages of inputs without a reservation.
const UNRESERVED_INPUT_PAGES: u64 = 3;
/// The most memory that keeps a bucket's link busy. A machine with more cores has a faster link.
const SPARE_BYTES_PER_THREAD: u64 = 104 * MIB;
const SPARE_THREADS: std::ops::RangeInclusive<u64> = 2..=8;
const PAGE_BYTES: std::ops::RangeInclusive<u64> = MIB..=8 * MIB;

/// Threads, a memory budget, and the [`Run`] that they work for. Clones share all three.
#[derive(Debug, Clone)]
pub struct Workers {
    threads: usize,
    /// How many threads there would be with enough memory.
    wanted_threads: usize,
    page_bytes: u64,
    budget: Budget,
    /// What each thread holds besides its pages.
    thread_bytes: u64,
    /// The size of each of the two pools, which are the two halves of the threads' pages.
    pool_kib: u32,
    pool: Arc<Semaphore>,
    input_pool: Arc<Semaphore>,
    spare: Spare,
    /// How much more of the memory a higher limit would make spare.
    spare_growth_bytes: u64,
    run: Run,
    spill_directory: SpillDirectory,
}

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
            wanted_threads: threads.max(1),
            page_bytes: 0,
            budget: Budget::new(memory_limit_bytes),
            thread_bytes: 0,
            pool_kib: 0,
            pool: Arc::new(Semaphore::new(0)),
            input_pool: Arc::new(Semaphore::new(0)),
            spare: Spare::new(0),
            spare_growth_bytes: 0,
            run: Run::current(),
            spill_directory: SpillDirectory::default(),
        };
        let workers = whole.remaining_after(0, 0, "any work")?;
        // glibc returns freed memory to the system, only to fault it in again for the next page, until it has once
        // freed a larger block. So free one now. Its pages are never touched, and cost no memory.
        drop(std::hint::black_box(Vec::<u8>::with_capacity(workers.page_bytes as usize)));
        Ok(workers)
    }

    /// One thread with the smallest pages, for a small file that is written beside other work.
    pub fn smallest() -> Self {
        Self { page_bytes: *PAGE_BYTES.start(), ..Self::new(1, u64::MAX).expect("no limit is too small") }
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

    /// The resources that remain once `held_bytes` of long-lived memory are taken, and `thread_bytes` for each thread.
    ///
    /// The result has memory pools of its own, so `self` must not be in use at the same time.
    pub fn remaining_after(&self, held_bytes: u64, thread_bytes: u64, job: impl Display) -> Result<Self> {
        let budget = self.budget.without(held_bytes);
        let least_per_thread = thread_bytes.saturating_add(PAGES_PER_THREAD * PAGE_BYTES.start());
        budget.check(least_per_thread, job)?;
        let threads = (self.threads as u64).min(budget.free_bytes() / least_per_thread);
        let per_thread = budget.free_bytes() / threads - thread_bytes;
        let pool_kib = (per_thread / 2 / 1024).saturating_mul(threads).min(u64::from(u32::MAX >> 3)) as u32;
        Ok(Self {
            threads: threads as usize,
            page_bytes: (per_thread / PAGES_PER_THREAD).min(*PAGE_BYTES.end()),
            budget,
            thread_bytes,
            pool_kib,
            pool: Arc::new(Semaphore::new(pool_kib as usize)),
            input_pool: Arc::new(Semaphore::new(pool_kib as usize)),
            ..self.clone()
        })
    }

    /// What [remains](Self::remaining_after) for threads that each write a file to `store`.
    ///
    /// In a bucket, half of the memory that the threads do not need keeps more requests under way.
    pub fn writing_to(&self, store: &Store, held_bytes: u64, thread_bytes: u64, job: impl Display) -> Result<Self> {
        let thread_bytes = thread_bytes.saturating_add(store.upload_bytes());
        let all = self.remaining_after(held_bytes, thread_bytes, &job)?;
        if store.is_local() {
            return Ok(all);
        }
        let threads = all.threads as u64;
        let needed_bytes = threads * (thread_bytes + PAGES_PER_THREAD * PAGE_BYTES.end());
        let most_bytes = SPARE_BYTES_PER_THREAD * threads.clamp(*SPARE_THREADS.start(), *SPARE_THREADS.end());
        let spare_bytes = most_bytes.min(all.budget.free_bytes().saturating_sub(needed_bytes) / 2);
        let rest = self.remaining_after(held_bytes + spare_bytes, thread_bytes, job)?;
        Ok(Self { spare: Spare::new(spare_bytes), spare_growth_bytes: most_bytes - spare_bytes, ..rest })
    }

    pub(crate) fn spare(&self) -> &Spare {
        &self.spare
    }

    /// The error for a job that needs `bytes`. It names a limit that is enough, although more would be spare there.
    fn refusal(&self, bytes: u64, job: impl Display) -> Error {
        let growth_bytes = self.spare_growth_bytes.min(bytes.saturating_sub(self.budget.free_bytes()));
        self.budget.refusal(bytes.saturating_add(growth_bytes), job)
    }

    /// The memory limit, less what is held for good.
    pub fn budget(&self) -> Budget {
        self.budget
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
        let needed_bytes = bytes.saturating_add(self.thread_bytes);
        if let lacking_bytes @ 1.. = needed_bytes.saturating_sub(self.budget.free_bytes()) {
            // A higher limit makes the pages in the reservation larger. The limit that we name must allow for that.
            let growth = MOST_RESERVED_PAGES * (PAGE_BYTES.end() - self.page_bytes);
            let growth = growth.min(lacking_bytes.saturating_mul(3));
            return Err(self.refusal(needed_bytes.saturating_add(growth), job));
        }
        self.take_from(&self.pool, bytes).await
    }

    /// Waits until `bytes` are free for an input of unusual size, such as one huge row. A job may do this while it
    /// holds a [reservation](Self::reserve), if no job that it runs beside does the two in the other order.
    pub async fn reserve_input(&self, bytes: u64, job: impl Display) -> Result<Reserved> {
        if bytes <= UNRESERVED_INPUT_PAGES * self.page_bytes {
            return Ok(Reserved(None));
        }
        if bytes > self.pool_bytes() {
            let of_threads = (self.thread_bytes + 2 * 1024).saturating_mul(self.wanted_threads as u64);
            return Err(self.refusal(bytes.saturating_mul(2).saturating_add(of_threads), job));
        }
        self.take_from(&self.input_pool, bytes).await
    }

    async fn take_from(&self, pool: &Arc<Semaphore>, bytes: u64) -> Result<Reserved> {
        let kib = bytes.div_ceil(1024).min(u64::from(self.pool_kib)) as u32;
        let permit = pool.clone().acquire_many_owned(kib).await.expect("the pool is never closed");
        self.check()?;
        Ok(Reserved(Some(permit)))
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
        // A small read holds far less than a thread that writes does, but may hold the footers of a wide table.
        let with_room = self.pool_bytes().checked_div(self.thread_bytes.saturating_sub(store.upload_bytes()));
        let most = with_room.map_or(usize::MAX, |jobs| self.threads + jobs as usize);
        self.map(store.concurrency(self.threads).min(most), items, job).await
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
    async fn a_refused_reservation_names_a_limit_that_works_although_pages_grow_with_the_limit() {
        async fn reserve(limit_bytes: u64, threads: usize, is_input: bool) -> Result<Reserved> {
            let workers = Workers::new(threads, limit_bytes)?.remaining_after(0, 3 * MIB, "it")?;
            match is_input {
                true => workers.reserve_input(30 * MIB, "it").await,
                false => workers.reserve(30 * MIB + 11 * workers.page_bytes(), "it").await,
            }
        }
        for (threads, is_input) in [(1, false), (8, false), (1, true), (8, true)] {
            let Err(Error::MemoryLimit { needed_bytes, .. }) = reserve(70 * MIB, threads, is_input).await else {
                panic!("it must be refused")
            };
            assert!(reserve(needed_bytes, threads, is_input).await.is_ok() && needed_bytes < 200 * MIB);
        }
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
