//! Runs tasks. A task reads its fragments and writes their live rows to new data files, and commits nothing.

mod finished;
mod task;

use std::sync::Arc;

use lancepack_fragment::{ErrorKind, UndoLog};
use lancepack_plan::{Task, TaskResult};
use lancepack_table::{Conflict, Error as TableError, Snapshot, Table};

pub(crate) use self::finished::{FinishedTask, roll_back_on_failure};
use self::task::TaskRunner;
use crate::engine::snapshot_memory_bytes;
use crate::{Engine, Error, Result};

impl Engine {
    /// Runs a task of `table`. It writes data files, and commits nothing. If it fails, it removes them.
    pub async fn run(&self, table: &Table, task: &Task) -> Result<TaskResult> {
        let snapshot = planned_snapshot(table, task).await?;
        snapshot.check_writable()?;
        self.start_stage("rewriting", task.live_bytes)?;
        Ok(self.write_data_files(&snapshot, vec![task.clone()]).await?.remove(0).0)
    }

    /// Runs tasks that were planned on `planned`, for a commit in this process. If one fails, no file stays.
    pub(crate) async fn run_for_commit(&self, planned: &Snapshot, mut tasks: Vec<Task>) -> Result<Vec<FinishedTask>> {
        tasks.retain(|task| !task.fragments.is_empty());
        let results = self.write_data_files(planned, tasks).await?;
        let logs: Vec<_> = results.iter().map(|(_, files)| files.clone()).collect();
        let finished = results.into_iter().map(|(result, files)| FinishedTask::new(planned, result, Some(files)));
        roll_back_on_failure(finished.collect(), logs).await
    }

    /// Runs tasks side by side, and returns each result with the log of its files. If one fails, no file stays.
    async fn write_data_files(&self, snapshot: &Snapshot, tasks: Vec<Task>) -> Result<Vec<(TaskResult, UndoLog)>> {
        let data = snapshot.table().store().child("data")?;
        let workers = self.workers_for(&data, snapshot_memory_bytes(snapshot), "rewriting this table")?;
        let is_migration = tasks.iter().any(|task| task.migration.is_some());
        let sibling = if is_migration { snapshot.sibling().await? } else { None };
        let runner = Arc::new(TaskRunner { snapshot: snapshot.clone(), sibling, workers: workers.clone() });
        let run = move |(task, files): (Task, UndoLog)| {
            let runner = runner.clone();
            async move { Ok::<_, Error>((runner.run(task, &files).await?, files)) }
        };
        let logs: Vec<_> = tasks.iter().map(|_| UndoLog::new(&data)).collect();
        let outcome = workers.map(workers.threads(), tasks.into_iter().zip(logs.clone()).collect(), run).await;
        match roll_back_on_failure(outcome, logs).await {
            // A file that is missing because its version was cleaned up, or its table dropped, is not damage.
            Err(error) if error.kind() == ErrorKind::Damaged && !snapshot.is_stored().await? => {
                Err(Error::conflict(snapshot.version(), Conflict::PlannedVersionGone))
            }
            outcome => outcome,
        }
    }
}

/// The version of `table` that a task was planned on.
pub(crate) async fn planned_snapshot(table: &Table, task: &Task) -> Result<Snapshot> {
    let other_table =
        || Error::OtherTable { table: table.store().uri(), planned_on: task.table.clone(), version: task.version };
    match table.at(task.version).await {
        Ok(snapshot) if task.reads(&snapshot) => Ok(snapshot),
        // The table was created again, or a slow writer took the version's number after a cleanup had freed it.
        Ok(_) if task.table == table.store().uri() => {
            Err(Error::conflict(task.version, Conflict::PlannedVersionReplaced))
        }
        Ok(_) => Err(other_table()),
        Err(TableError::NoSuchVersion { .. }) => match task.version < table.latest_version().await? {
            true => Err(Error::conflict(task.version, Conflict::PlannedVersionCleanedUp)),
            false => Err(other_table()),
        },
        Err(error) => Err(error.into()),
    }
}
