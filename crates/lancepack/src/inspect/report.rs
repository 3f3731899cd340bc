//! A table's health, as `inspect` reports it.

use std::collections::BTreeMap;

use lancepack_core::FileVersion;
use lancepack_index::Recall;
use lancepack_plan::Clustering;
use lancepack_table::Version;
use serde::Serialize;

use crate::Stats;

/// What to inspect.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct InspectOptions {
    /// Describes this version in the place of the latest. The disk and the upkeep are still those of the whole table.
    pub version: Option<Version>,
    /// Measures the [recall](Recall) of each vector index, which reads a sample of its column and trains a model.
    pub recall: bool,
}

/// The state of a table's latest version, or of the one that was asked for.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// The table's name in its catalogue, or else its path or URI.
    pub table: String,
    /// The version in figures.
    #[serde(flatten)]
    pub stats: Stats,
    /// The table's latest version.
    pub latest_version: Version,
    /// The most data files that any fragment has. A read opens them all.
    pub most_data_files: u64,
    /// How many versions the table keeps.
    pub versions: u64,
    /// Whether rows keep their ids when they move.
    pub stable_row_ids: bool,
    /// Whether the table is a balanced table, whose blobs are in a sibling dataset.
    pub balanced: bool,
    /// The fragments by their size, from the smallest fragment's bucket to the largest's.
    pub fragment_sizes: Vec<SizeBucket>,
    /// About how many bytes deleted rows take.
    pub deleted_bytes: u64,
    /// The bytes of dropped columns.
    pub dropped_column_bytes: u64,
    /// The bytes of files that the latest version does not need: the most that a cleanup could free.
    pub reclaimable_bytes: u64,
    /// What every byte under the table is for.
    pub disk: Vec<DiskPart>,
    /// What `optimize` with its defaults would free.
    pub optimize_would_free: WouldFree,
    /// What each column takes in the latest version's data files. With over 256 fragments, that is an estimate.
    pub columns: Vec<ColumnSize>,
    /// How many data files have each version.
    pub file_versions: BTreeMap<FileVersion, u64>,
    /// The indices.
    pub indices: Vec<IndexHealth>,
    /// The vector columns that have no index, and are so large that one is worth having.
    pub unindexed_vector_columns: Vec<String>,
    /// How well the rows are in order, if the table's config names an order or some rows were put in one.
    pub clustering: Option<Clustering>,
    /// How many tasks a compaction with the default options has.
    pub compaction_tasks: u64,
    /// Why lancepack would refuse to change the table, if it would.
    pub refusal: Option<String>,
    /// The command that is worth running next, such as `compact`, without the table's name.
    pub next_command: Option<String>,
}

impl Health {
    /// The most rows that any index lacks.
    pub fn unindexed_rows(&self) -> u64 {
        self.indices.iter().map(|index| index.unindexed_rows).max().unwrap_or(0)
    }

    /// Ranks tables by how much they need attention.
    pub(crate) fn need(&self) -> (bool, bool, u64, u64, u64) {
        let fragments = if self.compaction_tasks > 0 { self.stats.fragments } else { 0 };
        let has_work = self.next_command.is_some();
        (self.refusal.is_some(), has_work, fragments, self.unindexed_rows(), self.reclaimable_bytes)
    }
}

/// The bytes of one top-level column, those of deleted rows included.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ColumnSize {
    /// The column's name.
    pub name: String,
    /// The column's size.
    pub bytes: u64,
    /// The bytes that were written under other `lance-encoding:*` settings than the column has now.
    pub outdated_bytes: u64,
}

impl ColumnSize {
    pub(super) fn empty(name: &str) -> Self {
        Self { name: name.to_owned(), bytes: 0, outdated_bytes: 0 }
    }
}

/// What some of a table's bytes are for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DiskUse {
    /// The rows that a scan of the latest version returns.
    LiveRows,
    /// The latest version's deleted rows, estimated by their share of each file's rows, and its deletion files.
    DeletedRows,
    /// The dropped columns in the latest version's data files.
    DroppedColumns,
    /// One index of the latest version.
    Index,
    /// The latest manifest and its transaction, and the records of tags and branches.
    Metadata,
    /// The dataset that holds a balanced table's blobs.
    Sibling,
    /// Old files that one tag alone keeps.
    Tag,
    /// A branch's own files, and the old files that only this branch keeps.
    Branch,
    /// Old files that several tags or branches keep.
    SharedByReferences,
    /// The manifests of older versions, and the files that only those versions need.
    OldVersions,
    /// Files that no version names: those of writes that failed, or are in flight.
    Orphans,
    /// Files that a cleanup leaves alone, such as a user's own.
    Other,
}

impl DiskUse {
    /// Whether only tags or branches keep these bytes, so that no cleanup can free them.
    pub fn is_pinned(self) -> bool {
        matches!(self, Self::Tag | Self::Branch | Self::SharedByReferences)
    }
}

/// The totals of a table's disk.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct DiskUsage {
    /// The size of all files under the table.
    pub bytes: u64,
    /// What cleanups free once all older versions have expired.
    pub expiring_bytes: u64,
    /// What only tags and branches keep.
    pub pinned_bytes: u64,
    /// How many versions the table keeps.
    pub versions: u64,
}

/// The bytes under a table that have one use.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DiskPart {
    /// What the bytes are for.
    pub kind: DiskUse,
    /// The name of the index, the tag or the branch, or the directory of other files.
    pub name: Option<String>,
    /// The part's size. The sizes of all parts add up to the size of the table's directory.
    pub bytes: u64,
    /// The bytes that this tag or branch keeps together with others. They count in the shared part's `bytes`.
    pub shared_bytes: u64,
}

/// The disk that upkeep would give back.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct WouldFree {
    /// The bytes that a cleanup would remove now.
    pub now_bytes: u64,
    /// About how much less the table would take besides, once today's versions have expired.
    pub later_bytes: u64,
}

/// The fragments of one range of sizes.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct SizeBucket {
    /// The fragments are smaller than this, and too large for the bucket before.
    pub below_bytes: u64,
    /// How many fragments are in the range.
    pub fragments: u64,
}

/// One index, over all of its segments.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct IndexHealth {
    /// The index's name.
    pub name: String,
    /// The index's type, such as `IVF_PQ`.
    pub kind: String,
    /// How many segments the index has.
    pub segments: u64,
    /// The rows that the index does not cover.
    pub unindexed_rows: u64,
    /// Whether a compaction can remap the index.
    pub remappable: bool,
    /// How much a vector index finds, if that was asked for and can be measured.
    pub recall: Option<Recall>,
}
