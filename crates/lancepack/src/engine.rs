//! The threads, memory and storage settings that operations share.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use lancepack_fragment::{SpillDirectory, Store, StoreOptions, Traffic, Workers};
use lancepack_table::Table;

use crate::{Executor, Result};

/// The default memory limit is never below this, which is enough for one thread on a remote store.
const SMALLEST_DEFAULT_BYTES: u64 = 128 << 20;

/// How often an operation starts over because other writers have changed what it was planned on.
pub(crate) const ROUNDS: u32 = 8;

/// The codec recurses once or more for each level of a nested column.
const STACK_BYTES: usize = 8 << 20;

/// The resources of an [`Engine`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct EngineOptions {
    /// Bounds the resident size of the process. The default is half of the machine's or the container's memory.
    pub memory_limit_bytes: Option<u64>,
    /// How many jobs run at once. The default is one for each core.
    pub threads: Option<usize>,
    /// The directory for what a sort cannot hold in memory. The default is the system's for temporary files.
    pub spill_directory: Option<PathBuf>,
    /// How to reach tables.
    pub store: StoreOptions,
}

/// How far the current operation is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What it is doing, for a person to read.
    pub stage: &'static str,
    /// The bytes of data that it has worked through.
    pub done_bytes: u64,
    /// About how many there are.
    pub total_bytes: u64,
}

/// Runs operations on tables, inside a Tokio runtime. Clones share its resources, progress and cancellation.
#[derive(Debug, Clone)]
pub struct Engine {
    pub(crate) workers: Workers,
    pub(crate) store_options: StoreOptions,
    /// Where tasks run, if not here.
    pub(crate) executor: Option<Arc<dyn Executor>>,
    progress: Arc<Mutex<Progress>>,
}

fn default_memory_bytes() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let container = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    (system.total_memory().min(container) / 2).max(SMALLEST_DEFAULT_BYTES)
}

impl Engine {
    /// Fails if the memory limit is too small for any work, or if the spill directory cannot be written to.
    pub fn new(options: &EngineOptions) -> Result<Self> {
        let threads = options.threads.unwrap_or_else(|| Workers::default().threads());
        let workers = Workers::new(threads, options.memory_limit_bytes.unwrap_or_else(default_memory_bytes))?;
        let spill_directory = options.spill_directory.as_deref().map(SpillDirectory::at).transpose()?;
        let workers = workers.spilling_to(spill_directory.unwrap_or_default());
        Ok(Self { workers, store_options: options.store.clone(), executor: None, progress: Arc::default() })
    }

    /// An engine that plans and commits here, and leaves every task to `executor`.
    #[must_use]
    pub fn with_executor(self, executor: Arc<dyn Executor>) -> Self {
        Self { executor: Some(executor), ..self }
    }

    /// How many threads the runtime should have.
    pub fn threads(&self) -> usize {
        self.workers.threads()
    }

    /// A Tokio runtime for this engine's operations, with its number of threads and with stacks that are deep enough.
    pub fn runtime(&self) -> std::io::Result<tokio::runtime::Runtime> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(self.threads()).thread_stack_size(STACK_BYTES).enable_all().build()
    }

    /// Opens the table at a path or URI.
    pub async fn open(&self, uri: &str) -> Result<Table> {
        Ok(Table::open(uri, &self.store_options).await?)
    }

    /// Makes every operation, now and later, stop soon and remove what it has not committed. Keep awaiting them.
    pub fn cancel(&self) {
        self.workers.cancel();
    }

    /// How far the work is.
    pub fn progress(&self) -> Progress {
        let progress = *self.progress.lock().expect("nothing panics under the lock");
        Progress { done_bytes: self.workers.done_bytes().min(progress.total_bytes), ..progress }
    }

    /// The traffic of the object stores that this engine has opened, since the last call.
    pub fn take_traffic(&self) -> Traffic {
        self.store_options.take_traffic()
    }

    /// The warnings about storage options that were ignored, since the last call.
    pub fn take_warnings(&self) -> Vec<String> {
        self.store_options.take_warnings()
    }

    /// Names the current stage, and adds `more_bytes` to the total work. It fails once the engine has been cancelled.
    pub(crate) fn start_stage(&self, stage: &'static str, more_bytes: u64) -> Result<()> {
        tracing::debug!(stage, more_bytes);
        let mut progress = self.progress.lock().expect("nothing panics under the lock");
        progress.stage = stage;
        progress.total_bytes = progress.total_bytes.saturating_add(more_bytes);
        Ok(self.workers.check()?)
    }

    /// The resources for writing to `store` while `held_bytes` of memory are taken.
    pub(crate) fn workers_for(&self, store: &Store, held_bytes: u64, job: &str) -> Result<Workers> {
        Ok(self.workers.remaining_after(held_bytes, !store.is_local(), job)?)
    }

    /// Runs a small read for each item, as many at once as the store is good for.
    pub(crate) async fn for_each<T, R, F>(
        &self,
        store: &Store,
        items: Vec<T>,
        job: impl Fn(T) -> F + Send + Sync + 'static,
    ) -> Result<Vec<R>>
    where
        T: Send + 'static,
        R: Send + 'static,
        F: Future<Output = Result<R>> + Send + 'static,
    {
        self.workers.map(store.concurrency(self.threads()), items, job).await
    }
}

/// Stops the process from printing panics, unless `RUST_BACKTRACE` asks for them.
///
/// The codec panics on some damaged files. Each such panic is caught and reported as that file's damage, so printing it
/// would only alarm the user. This replaces the process's panic hook, and is for applications to call.
pub fn silence_panics() {
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|value| value == "0") {
        std::panic::set_hook(Box::new(|_| {}));
    }
}

/// About how much memory a snapshot takes, together with the copies that a commit makes.
pub(crate) fn snapshot_memory_bytes(snapshot: &lancepack_table::Snapshot) -> u64 {
    let of_fragment = |fragment: &lancepack_table::Fragment| 2048 + 48 * fragment.field_ids().count() as u64;
    snapshot.fragments().iter().map(of_fragment).sum()
}
