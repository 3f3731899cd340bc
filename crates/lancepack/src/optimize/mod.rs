//! All of a table's upkeep in one run: compacts, indexes and cleans up, in the order that writes least.
//!
//! Fragments merge only if they will be in the same segment of each index, so the segments are planned first. A segment
//! that the compaction has to remap anyway takes in the new rows of its groups in the same commit. The other new rows
//! are indexed afterwards, from the compacted fragments.

mod report;

use lancepack_plan::{Retention, SegmentTask};
use lancepack_table::{Error as TableError, Snapshot, Table};

pub use self::report::{OptimizeOptions, OptimizePlan, OptimizeReport};
use crate::cleanup::is_catalogue;
use crate::commit::can_build_in_rewrite;
use crate::index::{Indexer, check_options, is_named};
use crate::index_kinds::IndexKinds;
use crate::plan::Goal;
use crate::{CleanupOptions, CleanupReport, Engine, IndexPlan, IndexingReport, Result};

impl Engine {
    /// Compacts a table, brings its indices up to date and cleans it up, while others go on writing to it.
    ///
    /// Fragments and segments merge in tiers of size, so the cost follows the rows that are new since the last run.
    pub async fn optimize(&self, table: &Table, options: &OptimizeOptions) -> Result<OptimizeReport> {
        let kinds = IndexKinds::default();
        let first = self.latest_corrected(table).await?;
        // Wrong options are better refused before the work than after it.
        let retention = retention_of(options, &first)?;
        let work = |latest| self.compact_and_index(latest, options, &kinds);
        let mut report = kinds.passing_over_damage(first, work).await?;
        report.cleanup = self.cleanup_if_due(table, options.cleanup.clone().zip(retention)).await?;
        Ok(report)
    }

    /// The plan that [`optimize`](Self::optimize) starts from. It writes nothing.
    pub async fn plan_optimize(&self, table: &Table, options: &OptimizeOptions) -> Result<OptimizePlan> {
        let kinds = IndexKinds::default();
        let latest = table.latest().await?;
        let index_options = options.index.clone().unwrap_or_default();
        check_options(&latest, &index_options)?;
        let mut indexing = self.plan_indices_on(&latest, &index_options, |_| options.index.is_some(), &kinds).await?;
        let mut survey = self.survey(&latest).await?;
        survey.planned_segments = indexing.tasks.clone();
        let compaction = self.plan_on(&latest, &mut survey, &options.plan, Goal::Tiers, &kinds).await?;
        let is_wanted = |name: &str| options.index.as_ref().is_some_and(|options| is_named(options, name));
        self.add_tasks_for_stale_entries(&latest, &mut indexing.tasks, is_wanted, &kinds).await?;
        let dry_run = options.cleanup.clone().map(|options| CleanupOptions { dry_run: true, ..options });
        let cleanup = self.cleanup_if_due(table, dry_run.zip(retention_of(options, &latest)?)).await?;
        Ok(OptimizePlan { compaction, indexing, cleanup })
    }

    async fn compact_and_index(
        &self,
        first: Snapshot,
        options: &OptimizeOptions,
        kinds: &IndexKinds,
    ) -> Result<OptimizeReport> {
        let Some(index_options) = &options.index else {
            let (compaction, _) = self.compact_from(first, &options.plan, Goal::Tiers, kinds, None).await?;
            let indexing = IndexingReport { table: compaction.table.clone(), ..Default::default() };
            return Ok(OptimizeReport { table: compaction.table.clone(), compaction, indexing, cleanup: None });
        };
        check_options(&first, index_options)?;
        options.plan.check(&first)?;
        let mut indexer = Indexer::new(self, &first, index_options, kinds);
        let early = work_before_compaction(&first, indexer.plan(&first).await?, kinds).await?;
        let latest = indexer.execute(&first, early).await?;
        let (mut compaction, latest) =
            self.compact_from(latest, &options.plan, Goal::Tiers, kinds, Some(&mut indexer)).await?;
        let latest = indexer.update(&latest).await?;
        compaction.before.version = first.version();
        compaction.after.version = latest.version();
        Ok(OptimizeReport { table: compaction.table.clone(), compaction, indexing: indexer.report, cleanup: None })
    }

    /// A cleanup lists the whole table and reads every version, so it waits until the oldest is past the limit on age.
    async fn cleanup_if_due(
        &self,
        table: &Table,
        cleanup: Option<(CleanupOptions, Retention)>,
    ) -> Result<Option<CleanupReport>> {
        let Some((options, retention)) = cleanup.filter(|_| !is_catalogue(table)) else { return Ok(None) };
        let may_wait = retention.has_age_limit() && retention.keep_one.is_empty() && !options.delete_unverified;
        if may_wait && let Some(&oldest) = table.versions().await?.first() {
            match table.at(oldest).await {
                // A version without a time says nothing about the later ones.
                Ok(oldest)
                    if oldest.committed_at().is_some()
                        && !retention.is_old_enough(oldest.committed_at(), table.clock().now()) =>
                {
                    return Ok(None);
                }
                Ok(_) | Err(TableError::NoSuchVersion { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.cleanup(table, &options).await.map(Some)
    }
}

fn retention_of(options: &OptimizeOptions, latest: &Snapshot) -> Result<Option<Retention>> {
    options.cleanup.as_ref().map(|cleanup| Ok(cleanup.settings(latest)?.retention)).transpose()
}

/// The part of a plan that cannot wait: indices whose segments must merge, and cannot do so in a compaction's commit.
async fn work_before_compaction(snapshot: &Snapshot, mut plan: IndexPlan, kinds: &IndexKinds) -> Result<IndexPlan> {
    let mut urgent = Vec::new();
    for task in &plan.tasks {
        if task.rows > task.new_rows && !can_build_in_rewrite(snapshot, task, kinds).await? {
            urgent.push(task.index.clone());
        }
    }
    plan.tasks.retain(|task: &SegmentTask| urgent.contains(&task.index));
    Ok(plan)
}
