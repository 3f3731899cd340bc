//! A task that has run, and whose result waits for its commit.

use lancepack_fragment::{Permutation, UndoLog};
use lancepack_plan::TaskResult;
use lancepack_table::{Group, Snapshot};

use crate::Result;

pub(crate) struct FinishedTask {
    pub result: TaskResult,
    /// The result as a transaction takes it, rebased onto the latest version that has been seen.
    pub group: Group,
    /// The data files, if this process wrote them and so may remove them.
    ///
    /// They belong to the task and not to a transaction, since a transaction that loses is tried again with them.
    pub files: Option<UndoLog>,
}

impl FinishedTask {
    /// A task that ran here gives its `permutation` apart from its result, which would hold all of it in memory.
    pub(crate) fn new(
        planned: &Snapshot,
        result: TaskResult,
        permutation: Option<Permutation>,
        files: Option<UndoLog>,
    ) -> Result<Self> {
        let permutation = if permutation.is_some() { permutation } else { result.permutation()? };
        let new: Vec<_> = result.outputs.iter().map(|output| (output.rows, output.files.clone())).collect();
        Ok(Self { group: Group::reordered(planned, result.dropped_rows()?, &new, permutation)?, result, files })
    }

    pub(crate) fn undo_logs(tasks: &[Self]) -> Vec<UndoLog> {
        tasks.iter().filter_map(|task| task.files.clone()).collect()
    }

    pub(crate) async fn discard(self) {
        if let Some(files) = self.files {
            files.roll_back().await;
        }
    }
}

/// Passes `outcome` on. If it is a failure, the logged files are removed, unless a manifest might name them.
pub(crate) async fn roll_back_on_failure<T>(outcome: Result<T>, logs: Vec<UndoLog>) -> Result<T> {
    if outcome.as_ref().is_err_and(|error| !error.may_have_committed()) {
        for log in logs {
            log.roll_back().await;
        }
    }
    outcome
}
