//! The options of all of a table's upkeep together, its plan and its report.

use lancepack_plan::{IndexOptions, Plan, PlanOptions};
use serde::Serialize;

use crate::{CleanupOptions, CleanupReport, IndexPlan, IndexingReport, Report};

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
    /// The table's path or URI.
    pub table: String,
    /// The compaction. Its figures afterwards are those of the last version that the run committed.
    pub compaction: Report,
    /// The indexing, with what was done in a compaction's commit.
    pub indexing: IndexingReport,
    /// The cleanup, unless none was due.
    pub cleanup: Option<CleanupReport>,
}
