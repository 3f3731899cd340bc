//! Brings a table's indices up to date: plans which segments to write, builds them, and commits them together.

mod execute;
mod plan;
mod report;

use lancepack_plan::IndexOptions;
use lancepack_table::Table;

pub(crate) use self::execute::Indexer;
pub(crate) use self::plan::{check_options, indices_of, unindexed_rows};
pub use self::report::{IndexPlan, IndexUpdate, IndexingReport, SkipCause, SkippedIndex};
use crate::index_kinds::IndexKinds;
use crate::{Engine, Result};

impl Engine {
    /// Adds a table's new rows to its indices and merges their segments, while others go on writing to it.
    ///
    /// An index that we cannot extend stays as it is, and is named in the report.
    pub async fn index(&self, table: &Table, options: &IndexOptions) -> Result<IndexingReport> {
        let latest = self.latest_corrected(table).await?;
        check_options(&latest, options)?;
        let kinds = IndexKinds::default();
        let mut indexer = Indexer::new(self, &latest, options, &kinds);
        indexer.execute(&latest, indexer.plan(&latest).await?).await?;
        Ok(indexer.report)
    }

    /// The plan that [`index`](Self::index) carries out. It writes nothing.
    pub async fn plan_index(&self, table: &Table, options: &IndexOptions) -> Result<IndexPlan> {
        let latest = table.latest().await?;
        check_options(&latest, options)?;
        self.plan_indices_on(&latest, options, |_| true, &IndexKinds::default()).await
    }
}
