//! Sends work to a caller's executor, and brings back the failures that the driver can work around.

use std::sync::Arc;

use async_trait::async_trait;
use lancepack_core::Error as FileError;
use lancepack_plan::{Outcome, SegmentResult, Work, WorkResult};
use lancepack_store::Workers;
use lancepack_table::{Conflict, MovedRows, Snapshot};

use crate::{Error, Executor, Result};

/// Makes a caller's executor behave as this process's threads do.
#[derive(Debug)]
pub(super) struct Remote {
    pub executor: Arc<dyn Executor>,
    pub planned: Snapshot,
    pub moves: Vec<MovedRows>,
    pub workers: Workers,
}

#[async_trait]
impl Executor for Remote {
    async fn run(&self, mut work: Work) -> Result<WorkResult> {
        if let Work::Segment(task) = &mut work {
            let coverage = task.coverage(&self.planned);
            // A group whose fragments were all emptied since still tells a segment that their rows are gone.
            let concerns = |group: &&MovedRows| group.moves.old.iter().any(|(id, ..)| coverage.contains(id.0));
            task.set_moves(self.moves.iter().filter(concerns))?;
        }
        let bytes = work.progress_bytes();
        let result =
            self.workers.run().until_cancelled(self.executor.run(work)).await.ok_or(FileError::Cancelled)??;
        self.workers.advance(bytes);
        match result.outcome {
            Outcome::Damaged { file, problem: Some(problem) } => Err(FileError::damaged(file, problem).into()),
            Outcome::Damaged { file, problem: None } => Err(FileError::Missing { file }.into()),
            Outcome::VersionGone => Err(Error::conflict(self.planned.version(), Conflict::PlannedVersionGone)),
            // The commit opens each new data file, but no index file.
            Outcome::Segment(SegmentResult::Written(ref segment)) => {
                let directory = self.planned.table().store().child(&format!("_indices/{}", segment.uuid))?;
                for (name, size_bytes) in &segment.files {
                    if directory.size(name).await? != *size_bytes {
                        let problem = "it is not as long as its worker wrote it";
                        return Err(FileError::damaged(directory.name_of(name), problem).into());
                    }
                }
                Ok(result)
            }
            _ => Ok(result),
        }
    }

    fn parallelism(&self) -> usize {
        self.executor.capacity()
    }
}

/// Runs on the worker, and turns the failures that the driver can work around into values.
pub(crate) fn as_reply(result: Result<WorkResult>) -> Result<WorkResult> {
    let Err(error) = result else { return result };
    let outcome = match error.file_error() {
        Some(FileError::Missing { file }) => Outcome::Damaged { file: file.clone(), problem: None },
        Some(FileError::Damaged { file, source }) => {
            Outcome::Damaged { file: file.clone(), problem: Some(source.to_string()) }
        }
        _ if error.is_overtaken() => Outcome::VersionGone,
        _ => return Err(error),
    };
    Ok(WorkResult { outcome, files: Vec::new() })
}
