//! Where work runs.

use std::fmt::Debug;

use async_trait::async_trait;
use lancepack_plan::{Work, WorkResult};

use crate::Result;

/// Runs the units of an operation's work. An engine uses its own threads unless it is
/// [given another executor](crate::Engine::with_executor), such as a cluster.
///
/// The driver keeps many units in flight and takes each result as it arrives, so workers go on while it commits.
///
/// ```
/// use lancepack::{Engine, Executor, Result, Work, WorkResult};
///
/// /// Stands for another machine, which gets the work as text.
/// #[derive(Debug)]
/// struct Worker(Engine);
///
/// #[async_trait::async_trait]
/// impl Executor for Worker {
///     async fn run(&self, work: Work) -> Result<WorkResult> {
///         let work = Work::from_json(&work.to_json())?;
///         let table = self.0.open(work.planned_on().0).await?;
///         let reply = self.0.run_work(&table, work).await?.to_json();
///         Ok(WorkResult::from_json(&reply)?)
///     }
///
///     fn parallelism(&self) -> usize {
///         1
///     }
/// }
/// ```
#[async_trait]
pub trait Executor: Debug + Send + Sync {
    /// Has [`Engine::run_work`](crate::Engine::run_work) run one unit, and returns what that returned. A failure of the
    /// executor itself is [`Error::ExecutorFailed`](crate::Error::ExecutorFailed).
    ///
    /// The future is dropped if the result is no longer wanted.
    async fn run(&self, work: Work) -> Result<WorkResult>;

    /// About how many units can run at once. The driver asks before each batch, and sizes the batch by this.
    fn parallelism(&self) -> usize;

    /// How many units may be handed over before any result is back. An executor with a queue of its own can take more
    /// than it runs.
    fn capacity(&self) -> usize {
        self.parallelism()
    }

    /// How many source bytes are worth a commit. The default is the planner's figure, times the parallelism.
    fn batch_bytes(&self) -> Option<u64> {
        None
    }
}
