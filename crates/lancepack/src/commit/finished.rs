//! A rewrite that has run, and whose result waits for its commit.

use lancepack_plan::{Outcome, TaskResult};
use lancepack_store::UndoLog;
use lancepack_table::{Group, Snapshot};

use crate::work::Finished;
use crate::{Error, Result};

pub(crate) struct FinishedTask {
    pub result: TaskResult,
    /// The result as a transaction takes it, rebased onto the latest version that has been seen.
    pub group: Group,
    /// The data files that go if the task is not committed. The log is empty for a result that the user handed in.
    ///
    /// The task owns the files, since a transaction that loses a race is tried again with the same files.
    pub files: UndoLog,
}

impl FinishedTask {
    pub(super) fn new(planned: &Snapshot, result: TaskResult, files: UndoLog) -> Result<Self> {
        let new: Vec<_> = result.outputs.iter().map(|output| (output.rows, output.files.clone())).collect();
        let group = Group::reordered(planned, result.dropped_rows()?, &new, result.permutation()?)?;
        Ok(Self { result, group, files })
    }

    /// The rewrites in `batch`. The task of a migration that has no fragment to rewrite is left out.
    pub(crate) fn all_of(planned: &Snapshot, batch: Vec<Finished>) -> Result<Vec<Self>> {
        let mut tasks = Vec::new();
        for Finished { outcome, files, .. } in batch {
            let Outcome::Rewritten(result) = outcome else { return Err(Error::wrong_result(planned)) };
            if !result.task.fragments.is_empty() {
                tasks.push(Self::new(planned, *result, files)?);
            }
        }
        Ok(tasks)
    }
}
