//! The options of maintenance, and what a pass reports for each table.

use std::sync::Arc;
use std::time::Duration;

use lancepack_table::{Snapshot, Version};
use serde::{Deserialize, Serialize};

use crate::{CleanupReport, DiskUsage, Error, IndexingReport, OptimizeOptions, OptimizePlan, Report, Selection};

/// What to do to the tables of a database. The default compacts and indexes every table.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MaintainOptions {
    /// The tables to act on. Files that excluded clones need still stay.
    pub selection: Selection,
    /// How to compact, index and clean up each table.
    pub optimize: OptimizeOptions,
    /// Also cleans up the tables for which neither those options nor the config `lance.auto_cleanup` give a retention.
    /// Such tables keep seven days of versions.
    pub cleans_all: bool,
    /// Only plans, and writes nothing.
    pub dry_run: bool,
    /// Gives each outcome its [`disk`](TableOutcome::disk), which takes one more listing of each table that is not idle.
    pub measures_disk: bool,
}

/// What one pass did to one table.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct TableOutcome {
    /// The table's name in its catalogue, or else its path or URI.
    pub table: String,
    /// The table after the pass, unless it could not be read.
    pub state: Option<TableState>,
    /// In a dry run, what would be compacted and indexed.
    pub plan: Option<OptimizePlan>,
    /// The compaction, unless there was nothing to compact.
    pub compaction: Option<Report>,
    /// The indexing, unless every index was up to date.
    pub indexing: Option<IndexingReport>,
    /// The cleanup, if there was one.
    pub cleanup: Option<CleanupReport>,
    /// The message of each failure.
    pub errors: Vec<String>,
    /// The failure behind each of `errors`, as values to match on.
    #[serde(skip)]
    pub failures: Vec<Arc<Error>>,
    /// The table's disk after the pass, if that was asked for and could be measured.
    #[serde(skip)]
    pub disk: Option<DiskUsage>,
    /// How long the pass spent on the table.
    #[serde(skip)]
    pub duration: Duration,
    /// Whether the options or the table's config ask for a cleanup.
    #[serde(skip)]
    pub(super) is_cleaned: bool,
}

/// The figures of a table that show whether its upkeep keeps up.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TableState {
    /// The latest version.
    pub version: Version,
    /// How many fragments the table has.
    pub fragments: u64,
    /// The most rows that any index of the table lacks.
    pub unindexed_rows: u64,
    /// The deleted rows that the table's files still hold, and scans pass over.
    pub deleted_rows: u64,
    /// How many segments the table's indices have in all.
    pub index_segments: u64,
}

impl TableState {
    pub(super) fn of(latest: &Snapshot) -> Self {
        let unindexed_rows = latest.indices().values().map(|segments| latest.unindexed_rows(segments)).max();
        Self {
            version: latest.version(),
            fragments: latest.fragments().len() as u64,
            unindexed_rows: unindexed_rows.unwrap_or(0),
            deleted_rows: latest.fragments().iter().map(|fragment| u64::from(fragment.deleted_rows())).sum(),
            index_segments: latest.segments().iter().filter(|segment| !segment.is_system()).count() as u64,
        }
    }
}

impl TableOutcome {
    /// The size of the data files and the index files that were committed.
    pub fn bytes_written(&self) -> u64 {
        let indices = self.indexing.iter().flat_map(|report| &report.indices).map(|index| index.bytes_written);
        indices.chain(self.compaction.as_ref().map(|report| report.bytes_written)).sum()
    }

    /// Puts the worst first: the tables that failed, and then those that needed the most work. Ties keep their order.
    pub fn sort_worst_first(outcomes: &mut [Self]) {
        // Work is counted and not weighed in bytes. Strings are compressed with a dictionary from a random sample, so
        // the same rows come out at a slightly different size each time.
        outcomes.sort_by_cached_key(|outcome| {
            let tasks = outcome.plan.iter().flat_map(|plan| &plan.compaction.tasks);
            let planned_fragments: u64 = tasks.map(|task| task.fragments.len() as u64).sum();
            let fragments = outcome.compaction.as_ref().map_or(planned_fragments, |report| report.fragments_removed);
            let indices = outcome.indexing.iter().flat_map(|report| &report.indices);
            let indexed_rows = indices.map(|index| index.rows_added).max().unwrap_or(0);
            let rows = indexed_rows + outcome.state.map_or(0, |state| state.unindexed_rows);
            let has_written = outcome.bytes_written() > 0;
            let files_removed = outcome.cleanup.as_ref().map_or(0, |report| report.files_removed);
            std::cmp::Reverse((!outcome.errors.is_empty(), fragments, rows, has_written, files_removed))
        });
    }

    pub(super) fn add_failure(&mut self, step: &str, error: Arc<Error>) {
        self.errors.push(format!("{step} failed: {error}"));
        self.failures.push(error);
    }
}
