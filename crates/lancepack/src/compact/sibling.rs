//! Compacts the sibling dataset that holds the blobs of a balanced table.

use lancepack_plan::PlanOptions;
use lancepack_table::Snapshot;

use super::execute::Compaction;
use crate::plan::Goal;
use crate::run::{FinishedTask, roll_back_on_failure};
use crate::{Error, Report, Result, Stats};

impl Compaction<'_> {
    /// Rewrites the sibling without the blobs of rows that the table has deleted, and links the table to the result.
    pub(super) async fn compact_sibling(&mut self, latest: Snapshot, options: &PlanOptions) -> Result<Snapshot> {
        let engine = self.engine;
        let sibling = latest.sibling().await?.ok_or_else(|| Error::NoSibling { table: self.report.table.clone() })?;
        let pruned = sibling.without_dead_rows(&latest).await?;
        let mut survey = engine.survey(&pruned).await?;
        let mut sibling_report = Report::starting(&pruned, &survey);
        // The excluded ids are those of the table's fragments, and mean nothing in the sibling.
        let mut options = options.clone();
        options.excluded_fragment_ids.clear();
        let tasks = engine.plan_on(&pruned, &mut survey, &options, Goal::Compaction, self.kinds).await?.tasks;
        engine.start_stage("rewriting the sibling", tasks.iter().map(|task| task.live_bytes).sum())?;
        let finished = engine.run_for_commit(&pruned, tasks).await?;
        let mut after = latest.clone();
        if !finished.is_empty() {
            let committed = sibling.commit(&latest, finished.iter().map(|task| task.group.clone()).collect()).await;
            after = roll_back_on_failure(committed.map_err(Error::from), FinishedTask::undo_logs(&finished)).await?;
            finished.iter().for_each(|task| sibling_report.add_result(&task.result));
            self.report.commits.push(after.version());
            if let Some(new) = after.sibling().await? {
                sibling_report.commits.push(new.snapshot().version());
                sibling_report.after = Stats::of(new.snapshot(), &engine.survey(new.snapshot()).await?);
            }
        }
        self.report.sibling = Some(Box::new(sibling_report));
        Ok(after)
    }
}
