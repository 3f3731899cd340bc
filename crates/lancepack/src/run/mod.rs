//! Runs tasks. A task writes the live rows of its fragments to new data files, or one index segment, and commits nothing.

mod finished;
mod planned;
mod segment;
mod task;
mod writer;

use std::sync::Arc;

use lancepack_fragment::UndoLog;
use lancepack_plan::{SegmentResult, SegmentTask, Task, TaskResult};
use lancepack_table::{Snapshot, Table};

pub(crate) use self::finished::{FinishedTask, roll_back_on_failure};
pub(crate) use self::planned::{explain_missing_files, planned_snapshot};
use self::task::{Written, run_task};
use self::writer::TaskWriter;
pub(crate) use self::writer::locate;
use crate::engine::snapshot_memory_bytes;
use crate::executor::run_elsewhere;
use crate::{Damage, Engine, Error, Result};

impl Engine {
    /// Runs a task of `table`. It writes data files, and commits nothing. If it fails, it removes them.
    pub async fn run(&self, table: &Table, task: &Task) -> Result<TaskResult> {
        let snapshot = planned_snapshot(table, &task.table, task.version, &task.fingerprint, None).await?;
        snapshot.check_writable()?;
        self.start_stage("rewriting", task.live_bytes)?;
        let (Written { result, permutation }, files) =
            self.write_data_files(&snapshot, vec![task.clone()]).await?.remove(0);
        let Some(permutation) = permutation else { return Ok(result) };
        roll_back_on_failure(result.with_permutation(&permutation).map_err(Error::from), vec![files]).await
    }

    /// Runs a task of any kind, given as the content of its file, and returns the content of its result's file.
    pub async fn run_json(&self, task: &str) -> Result<String> {
        match SegmentTask::from_json(task.as_bytes(), "the task") {
            Ok(task) => {
                let outcome = self.run_segment(&self.open(&task.table).await?, &task).await;
                // The driver needs to know the file, to go on with the other indices.
                let result = match outcome.as_ref().err().and_then(Damage::of) {
                    Some(Damage::Missing { file }) => SegmentResult::Damaged { file, problem: "it is missing".into() },
                    Some(Damage::Corrupt { file, problem }) => SegmentResult::Damaged { file, problem },
                    _ => outcome?,
                };
                Ok(result.to_json())
            }
            Err(_) => {
                let task = Task::from_json(task.as_bytes(), "the task")?;
                Ok(self.run(&self.open(&task.table).await?, &task).await?.to_json())
            }
        }
    }

    /// Runs tasks that were planned on `planned`, for a commit in this process. If one fails, no file stays.
    pub(crate) async fn run_for_commit(&self, planned: &Snapshot, mut tasks: Vec<Task>) -> Result<Vec<FinishedTask>> {
        tasks.retain(|task| !task.fragments.is_empty());
        let results = match &self.executor {
            Some(executor) if !tasks.is_empty() => {
                let results =
                    run_elsewhere(&**executor, tasks.iter().map(Task::to_json).collect(), TaskResult::from_json)
                        .await?;
                self.workers.advance(tasks.iter().map(|task| task.live_bytes).sum());
                results.into_iter().map(|result| adopt_files(planned, result)).collect::<Result<_>>()?
            }
            _ => self.write_data_files(planned, tasks).await?,
        };
        let logs: Vec<_> = results.iter().map(|(_, files)| files.clone()).collect();
        let finish = |(written, files): (Written, _)| {
            FinishedTask::new(planned, written.result, written.permutation, Some(files))
        };
        let finished = results.into_iter().map(finish);
        roll_back_on_failure(finished.collect(), logs).await
    }

    /// Runs tasks side by side, and returns each result with the log of its files. If one fails, no file stays.
    async fn write_data_files(&self, snapshot: &Snapshot, tasks: Vec<Task>) -> Result<Vec<(Written, UndoLog)>> {
        let data = snapshot.table().store().child("data")?;
        let workers = self.workers_for(&data, snapshot_memory_bytes(snapshot), "rewriting this table")?;
        let is_migration = tasks.iter().any(|task| task.migration.is_some());
        let sibling = if is_migration { snapshot.sibling().await? } else { None };
        let writer = Arc::new(TaskWriter { snapshot: snapshot.clone(), sibling, workers: workers.clone() });
        let run = move |(task, files): (Task, UndoLog)| {
            let writer = writer.clone();
            async move { Ok::<_, Error>((run_task(&writer, task, &files).await?, files)) }
        };
        let logs: Vec<_> = tasks.iter().map(|_| UndoLog::new(&data)).collect();
        // A sort takes every thread, and all of the memory.
        let at_once = if tasks.iter().any(|task| task.sorts) { 1 } else { workers.threads() };
        let outcome = workers.map(at_once, tasks.into_iter().zip(logs.clone()).collect(), run).await;
        explain_missing_files(roll_back_on_failure(outcome, logs).await, snapshot).await
    }
}

/// Logs the data files that another machine wrote.
fn adopt_files(planned: &Snapshot, result: TaskResult) -> Result<(Written, UndoLog)> {
    let files = UndoLog::new(&planned.table().store().child("data")?);
    result.outputs.iter().flat_map(|output| &output.files).try_for_each(|file| files.add(&file.path))?;
    Ok((Written { result, permutation: None }, files))
}
