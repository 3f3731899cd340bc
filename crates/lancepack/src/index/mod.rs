//! Brings a table's indices up to date: plans which segments to write, builds them, and commits them together.

mod execute;
mod plan;
mod report;
mod stale;

use lancepack_plan::IndexOptions;
use lancepack_table::Table;

pub(crate) use self::execute::Indexer;
pub(crate) use self::plan::{check_options, indices_of, is_named, unindexed_rows};
pub use self::report::{IndexPlan, IndexUpdate, IndexingReport, SkipCause, SkippedIndex};
pub(crate) use self::stale::has_entries_for;
use crate::index_kinds::IndexKinds;
use crate::{Engine, Result};

impl Engine {
    /// Adds a table's new rows to its indices and merges their segments, while others go on writing to it.
    ///
    /// An index that we cannot extend stays as it is, and is named in the report. A damaged one is the error, once the
    /// others are up to date.
    pub async fn index(&self, table: &Table, options: &IndexOptions) -> Result<IndexingReport> {
        let latest = self.latest_corrected(table).await?;
        check_options(&latest, options)?;
        let kinds = &IndexKinds::default();
        let work = |latest| async move {
            let mut indexer = Indexer::new(self, &latest, options, kinds);
            indexer.update(&latest).await.map(|_| indexer.report)
        };
        kinds.passing_over_damage(latest, work).await
    }

    /// The plan that [`index`](Self::index) carries out. It writes nothing.
    pub async fn plan_index(&self, table: &Table, options: &IndexOptions) -> Result<IndexPlan> {
        let latest = table.latest().await?;
        check_options(&latest, options)?;
        let kinds = IndexKinds::default();
        let mut plan = self.plan_indices_on(&latest, options, |_| true, &kinds).await?;
        self.add_tasks_for_stale_entries(&latest, &mut plan.tasks, |name| is_named(options, name), &kinds).await?;
        Ok(plan)
    }
}
