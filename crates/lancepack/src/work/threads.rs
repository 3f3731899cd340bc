//! The executor that runs work on this process's threads.

use std::sync::Arc;

use async_trait::async_trait;
use lancepack_core::{Error as FileError, catch_panics_async};
use lancepack_plan::{Outcome, Work, WorkResult};
use lancepack_store::UndoLog;
use lancepack_table::{MovedRows, Snapshot};
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};

use super::planned::explain_missing_files;
use super::rewrite::{run_fold, run_rewrite};
use super::segment::{SegmentBuilder, template_bytes};
use super::writer::TaskWriter;
use crate::context::Context;
use crate::memory::workers_for_rewriting;
use crate::{Executor, Result};

const SMALL_SEGMENTS_PER_THREAD: usize = 4;

/// Runs the work of one plan, within the memory that is left beside the table's metadata.
#[derive(derive_more::Debug)]
#[debug("{at_once} threads")]
pub(super) struct Threads {
    planned: Snapshot,
    writer: Writer,
    at_once: usize,
}

enum Writer {
    DataFiles { writer: TaskWriter, memory: Arc<RwLock<()>> },
    Segments { builder: Box<SegmentBuilder>, _memory: OwnedRwLockWriteGuard<()> },
}

impl Threads {
    /// Fails if the memory limit is too small for `work`.
    pub(super) async fn new(
        context: Context,
        planned: &Snapshot,
        work: &[Work],
        moves: Vec<MovedRows>,
    ) -> Result<Self> {
        let (memory, page_bytes) = (context.memory.clone(), context.workers.page_bytes());
        let is_remote = !planned.table().store().is_local();
        if matches!(work.first(), Some(Work::Segment(_))) {
            let _memory = memory.write_owned().await;
            let builder = Box::new(SegmentBuilder::new(context, planned, moves)?);
            let threads = builder.threads();
            // A segment is written sequentially and cannot keep a thread busy, so run one more remap than there are
            // threads. Adding rows needs too much memory for that.
            let only_remaps = work.iter().all(|each| matches!(each, Work::Segment(task) if task.fragments.is_empty()));
            // In a bucket a small segment takes round trips, and hardly any time or memory.
            let bytes = |each: &Work| each.progress_bytes().saturating_add(template_bytes(planned, each));
            let at_once = match is_remote && work.iter().all(|each| bytes(each) <= page_bytes) {
                true => SMALL_SEGMENTS_PER_THREAD * threads,
                false => threads + usize::from(only_remaps && threads > 1),
            };
            return Ok(Self { planned: planned.clone(), writer: Writer::Segments { builder, _memory }, at_once });
        }
        let workers = workers_for_rewriting(&context.workers, planned, work)?;
        let migrates = work.iter().any(|each| matches!(each, Work::Rewrite(task) if task.migration.is_some()));
        let sibling = if migrates { planned.sibling().await? } else { None };
        // A sort takes every thread, and all of the memory.
        let at_once = if work.iter().any(|each| each.sorted_rows() > 0) { 1 } else { workers.threads() };
        let writer = TaskWriter { snapshot: planned.clone(), sibling, workers };
        Ok(Self { planned: planned.clone(), writer: Writer::DataFiles { writer, memory }, at_once })
    }

    async fn write(&self, work: Work, files: &UndoLog) -> Result<Outcome> {
        match (&self.writer, work) {
            (Writer::DataFiles { writer, memory }, Work::Rewrite(task)) => {
                let _memory = memory.read().await;
                Ok(Outcome::Rewritten(Box::new(run_rewrite(writer, *task, files).await?)))
            }
            (Writer::DataFiles { writer, .. }, Work::Fold(fold)) => run_fold(writer, &fold, files).await,
            (Writer::Segments { builder, .. }, Work::Segment(task)) => {
                Ok(Outcome::Segment(builder.build(&task, files).await?))
            }
            _ => unreachable!("the work of one plan is all of one kind"),
        }
    }
}

#[async_trait]
impl Executor for Threads {
    async fn run(&self, work: Work) -> Result<WorkResult> {
        let files = UndoLog::new(self.planned.table().store());
        let written = catch_panics_async(self.write(work, &files)).await;
        match written.unwrap_or_else(|message| Err(FileError::WorkerFailed { message }.into())) {
            Ok(outcome) => Ok(WorkResult { outcome, files: files.into_paths() }),
            Err(error) => {
                files.roll_back().await;
                explain_missing_files(Err(error), &self.planned).await
            }
        }
    }

    fn parallelism(&self) -> usize {
        self.at_once
    }
}
