//! All of a table's upkeep in one run: compacts, indexes and cleans up, in the order that writes least.
//!
//! Fragments merge only if they will be in the same segment of each index, so the segments are planned first. A segment
//! that the compaction has to remap anyway takes in the new rows of its groups in the same commit. The other new rows
//! are indexed afterwards, from the compacted fragments.

use std::collections::HashSet;

use lancepack_plan::{IndexOptions, Plan, PlanOptions, Retention};
use lancepack_table::{Error as TableError, Snapshot, Table};
use serde::Serialize;

use crate::cleanup::{Cleanup, Reclaimer, is_catalogue};
use crate::compact::Compaction;
use crate::context::Context;
use crate::database::CloneSearch;
use crate::driver::Driver;
use crate::index::{Indexing, passing_over_damage};
use crate::planning::{Goal, add_tasks_for_stale_entries, check_index_options, plan_compaction, plan_indices, survey};
use crate::repair::latest_corrected;
use crate::report::Tally;
use crate::{CleanupOptions, CleanupReport, IndexPlan, IndexingReport, Report, Result};

pub(crate) struct Optimization<'a> {
    pub context: &'a Context,
    pub table: &'a Table,
    pub options: &'a OptimizeOptions,
}

impl Optimization<'_> {
    pub(crate) async fn run(&self) -> Result<OptimizeReport> {
        let first = latest_corrected(self.context, self.table).await?;
        // Wrong options are better refused before the work than after it.
        let retention = self.retention(&first)?;
        let clones = || CloneSearch::new(&self.context.catalog);
        let reclaimer = self.options.cleanup.as_ref().and_then(|options| Reclaimer::new(self.table, options, &clones));
        let report = self.run_without_cleanup(first, reclaimer.as_ref()).await?;
        let last = self.clean_up_if_due(retention, false).await?;
        Ok(OptimizeReport {
            cleanup: CleanupReport::joined(reclaimer.and_then(Reclaimer::into_report), last),
            ..report
        })
    }

    /// Compacts and indexes from the version `first` on. Only a lack of room has `reclaimer` clean up.
    pub(crate) async fn run_without_cleanup(
        &self,
        first: Snapshot,
        reclaimer: Option<&Reclaimer<'_>>,
    ) -> Result<OptimizeReport> {
        let work = |latest| self.compact_and_index(latest, reclaimer);
        let Tally { compaction, indexing, .. } = passing_over_damage(self.context, first, work).await?;
        Ok(OptimizeReport { table: compaction.table.clone(), compaction, indexing, cleanup: None })
    }

    pub(crate) async fn dry_run(&self) -> Result<OptimizePlan> {
        let Self { context, table, options } = *self;
        let latest = table.latest().await?;
        let mut index_options = options.index.clone().unwrap_or_default();
        if options.index.is_none() {
            index_options.names = Some(Vec::new());
        }
        check_index_options(&latest, &index_options)?;
        let mut indexing = plan_indices(context, &latest, &index_options, &HashSet::new()).await?;
        let mut survey = survey(context, &latest).await?;
        survey.planned_segments = indexing.tasks.clone();
        let compaction = plan_compaction(context, &latest, &mut survey, &options.plan, Goal::Tiers).await?;
        add_tasks_for_stale_entries(context, &latest, &mut indexing.tasks, |name| index_options.includes(name)).await?;
        let cleanup = self.clean_up_if_due(self.retention(&latest)?, true).await?;
        Ok(OptimizePlan { compaction, indexing: indexing.weighed(&latest), cleanup })
    }

    async fn compact_and_index(&self, first: Snapshot, reclaimer: Option<&Reclaimer<'_>>) -> Result<Tally> {
        let OptimizeOptions { plan, index, .. } = self.options;
        let first_version = first.version();
        let mut driver = Driver { reclaimer, ..Driver::new(self.context, first) };
        if let Some(index) = index {
            check_index_options(&driver.latest, index)?;
            plan.check(&driver.latest)?;
            driver.drive(&mut Indexing::new(index).before_compaction()).await?;
        }
        Compaction::new(plan, Goal::Tiers, index.as_ref()).run(&mut driver).await?;
        if let Some(index) = index {
            driver.drive(&mut Indexing::new(index)).await?;
            driver.tally.compaction.before.version = first_version;
            driver.tally.compaction.after.version = driver.latest.version();
        }
        Ok(driver.tally)
    }

    fn retention(&self, latest: &Snapshot) -> Result<Option<Retention>> {
        self.options.cleanup.as_ref().map(|cleanup| Ok(cleanup.settings(latest)?.retention)).transpose()
    }

    /// A cleanup lists the whole table and reads every version, so it waits until the oldest one has expired.
    async fn clean_up_if_due(&self, retention: Option<Retention>, dry_run: bool) -> Result<Option<CleanupReport>> {
        let table = self.table;
        let Some((options, retention)) = self.options.cleanup.as_ref().zip(retention).filter(|_| !is_catalogue(table))
        else {
            return Ok(None);
        };
        let may_wait = retention.has_age_limit() && retention.keep_one.is_empty() && !options.delete_unverified;
        if may_wait && let Some(&oldest) = table.versions().await?.first() {
            match table.at(oldest).await {
                // A version without a time says nothing about the later versions.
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
        let options = CleanupOptions { dry_run: dry_run || options.dry_run, ..options.clone() };
        Ok(Some(Cleanup::new(self.context, &options).run(table).await?.report))
    }
}

/// How to compact, index and clean up. The default does all three, and keeps seven days of versions.
#[derive(Debug, Clone, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct OptimizeOptions {
    /// How to compact.
    pub plan: PlanOptions,
    /// How to index. With `None`, new rows stay unindexed.
    pub index: Option<IndexOptions>,
    /// What to clean up. With `None`, nothing is.
    pub cleanup: Option<CleanupOptions>,
}

impl Default for OptimizeOptions {
    fn default() -> Self {
        Self {
            plan: PlanOptions::default(),
            index: Some(IndexOptions::default()),
            cleanup: Some(CleanupOptions::default()),
        }
    }
}

/// The work that one version of a table needs.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct OptimizePlan {
    /// The fragments to rewrite.
    pub compaction: Plan,
    /// The segments to write. Their tasks name the fragments as they are before the compaction.
    pub indexing: IndexPlan,
    /// What a cleanup would remove now, unless none is due.
    pub cleanup: Option<CleanupReport>,
}

/// The outcome of compacting, indexing and cleaning up.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct OptimizeReport {
    /// The table's name in its catalogue, or else its path or URI.
    pub table: String,
    /// The compaction. Its figures afterwards are those of the last version that the run committed.
    pub compaction: Report,
    /// The indexing, with what was done in a compaction's commit.
    pub indexing: IndexingReport,
    /// The cleanup, unless none was due.
    pub cleanup: Option<CleanupReport>,
}
