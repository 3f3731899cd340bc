//! Hands tasks to other machines.

use std::fmt::Debug;
use std::pin::Pin;

use crate::{Error, Result};

/// The results of an [`Executor`], or why it has none.
pub type ExecutorReply = Pin<Box<dyn Future<Output = Result<Vec<String>, String>> + Send>>;

/// Runs an engine's rewrites, segment builds and remaps somewhere else, such as on a cluster.
pub trait Executor: Debug + Send + Sync {
    /// Has each task run by [`Engine::run_json`](crate::Engine::run_json), and returns what that returned, in the same order.
    fn run(&self, tasks: Vec<String>) -> ExecutorReply;

    /// About how many tasks it runs at once.
    fn parallelism(&self) -> usize;
}

/// Runs tasks through an executor, and parses their results.
pub(crate) async fn run_elsewhere<R>(
    executor: &dyn Executor,
    tasks: Vec<String>,
    parse: fn(&[u8], &str) -> lancepack_plan::Result<R>,
) -> Result<Vec<R>> {
    let count = tasks.len();
    let results = executor.run(tasks).await.map_err(|cause| Error::ExecutorFailed { cause })?;
    if results.len() != count {
        return Err(Error::ExecutorFailed {
            cause: format!("it returned {} results for {count} tasks", results.len()),
        });
    }
    results.iter().map(|result| Ok(parse(result.as_bytes(), "a worker's result")?)).collect()
}
