//! What bringing indices up to date would do, and what it did.

use lancepack_plan::{ModelWork, SegmentTask};
use lancepack_table::{IndexFiles, Metadata, Version};
use serde::Serialize;

/// The work that the indices of one version need.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct IndexPlan {
    /// The table's name in its catalogue, or else its path or URI.
    pub table: String,
    /// The version that was planned on.
    pub version: Version,
    /// The segments to write. They may be built anywhere, in any order.
    pub tasks: Vec<SegmentTask>,
    /// The indices that have work which we cannot do.
    pub skipped: Vec<SkippedIndex>,
    /// About how many bytes the new segments take on disk.
    pub bytes_to_write: u64,
    /// The size of the segments that they replace. A cleanup frees those once no version needs them.
    pub bytes_to_free: u64,
}

impl IndexPlan {
    pub(crate) fn empty(table: &Metadata) -> Self {
        let (tasks, skipped) = Default::default();
        let name = table.name().to_owned();
        Self { table: name, version: table.version(), tasks, skipped, bytes_to_write: 0, bytes_to_free: 0 }
    }

    /// This plan of `table`, with its figures of bytes worked out from its tasks.
    pub(crate) fn weighed(self, table: &Metadata) -> Self {
        let total = |bytes: fn(&SegmentTask, &Metadata) -> u64| {
            self.tasks.iter().map(|task| bytes(task, table)).fold(0, u64::saturating_add)
        };
        let (bytes_to_write, bytes_to_free) = (total(SegmentTask::bytes_to_write), total(SegmentTask::bytes_to_free));
        Self { bytes_to_write, bytes_to_free, ..self }
    }
}

/// Why an index is left as it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SkipCause {
    /// lancepack cannot extend this type of index, or cannot index these rows.
    Unsupported,
    /// The column has too few vectors to train the index yet.
    TooFewVectors,
}

/// An index that is left as it is. Queries stay correct, since Lance scans the unindexed rows.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SkippedIndex {
    /// The index's name.
    pub name: String,
    /// The index's type, such as `RTREE`.
    pub kind: String,
    /// How many rows the index lacks.
    pub unindexed_rows: u64,
    /// Why the index was skipped, as a value to match on.
    pub cause: SkipCause,
    /// Why the index was skipped, for a person to read.
    pub reason: String,
    /// The pylance call that indexes the rows, unless waiting for more rows is the remedy.
    pub instead: Option<String>,
}

impl SkippedIndex {
    pub(crate) fn unsupported(name: &str, kind: &str, unindexed_rows: u64, reason: String) -> Self {
        let instead = Some(format!("dataset.optimize.optimize_indices(index_names=[{name:?}])"));
        Self {
            name: name.to_owned(),
            kind: kind.to_owned(),
            unindexed_rows,
            cause: SkipCause::Unsupported,
            reason,
            instead,
        }
    }

    pub(crate) fn waiting(name: &str, kind: &str, unindexed_rows: u64, needed: u64) -> Self {
        let reason = format!("training needs {needed} usable vector{}", if needed == 1 { "" } else { "s" });
        Self { cause: SkipCause::TooFewVectors, instead: None, ..Self::unsupported(name, kind, unindexed_rows, reason) }
    }
}

/// What was done to one index.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct IndexUpdate {
    /// The index's name.
    pub name: String,
    /// The index's type, such as `IVF_PQ`.
    pub kind: String,
    /// How many rows were added to the index.
    pub rows_added: u64,
    /// How many segments were written.
    pub segments_written: u64,
    /// How many old segments the new segments replaced.
    pub segments_replaced: u64,
    /// The size of the new files.
    pub bytes_written: u64,
    /// Whether the index's centroids and quantizer were trained afresh.
    pub trained: bool,
}

/// The outcome of creating an index, or of bringing indices up to date.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct IndexingReport {
    /// The table's name in its catalogue, or else its path or URI.
    pub table: String,
    /// The versions that hold our segments. The list is empty if there was nothing to do.
    pub commits: Vec<Version>,
    /// The indices that changed.
    pub indices: Vec<IndexUpdate>,
    /// The indices that have work which we cannot do.
    pub skipped: Vec<SkippedIndex>,
    /// How many tasks lost to another writer, and were planned again.
    pub replanned: u64,
}

/// The outcome of dropping an index.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct DropIndexReport {
    /// The table's name in its catalogue, or else its path or URI.
    pub table: String,
    /// The index's name.
    pub name: String,
    /// The first version without the index.
    pub version: Version,
    /// How many segments the index had.
    pub segments: u64,
    /// The size of the index's files. A cleanup frees them once no version needs them.
    pub bytes_to_free: u64,
}

impl IndexUpdate {
    pub(crate) fn of(task: &SegmentTask, kind: &str, files: &IndexFiles) -> Self {
        Self {
            name: task.index.clone(),
            kind: kind.to_owned(),
            rows_added: task.new_rows,
            segments_written: 1,
            segments_replaced: task.replaces.len() as u64,
            bytes_written: files.files.iter().map(|(_, size)| size).sum(),
            trained: task.model == ModelWork::Retrain,
        }
    }
}

impl IndexingReport {
    /// Adds the segments that `version` committed.
    pub(crate) fn add_commit(&mut self, version: Version, updates: Vec<IndexUpdate>) {
        self.commits.extend((!updates.is_empty()).then_some(version));
        for update in updates {
            let Some(index) = self.indices.iter_mut().find(|index| index.name == update.name) else {
                self.indices.push(update);
                continue;
            };
            index.rows_added += update.rows_added;
            index.segments_written += update.segments_written;
            index.segments_replaced += update.segments_replaced;
            index.bytes_written += update.bytes_written;
            index.trained |= update.trained;
        }
    }

    pub(crate) fn add_skipped(&mut self, skipped: SkippedIndex) {
        self.skipped.retain(|known| known.name != skipped.name);
        self.skipped.push(skipped);
    }
}
