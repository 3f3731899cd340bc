//! A table's health, as `inspect` reports it.

use std::collections::BTreeMap;

use lancepack_fragment::FileVersion;
use serde::Serialize;

use crate::{Clustering, Stats};

/// The state of a table's latest version.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// The table's path or URI.
    pub table: String,
    /// Its size.
    #[serde(flatten)]
    pub stats: Stats,
    /// How many versions it keeps.
    pub versions: u64,
    /// Whether rows keep their ids when they move.
    pub stable_row_ids: bool,
    /// Whether its blobs are in a sibling dataset.
    pub balanced: bool,
    /// The fragments by their size, from the first bucket that has any to the last.
    pub fragment_sizes: Vec<SizeBucket>,
    /// About how many bytes deleted rows take.
    pub deleted_bytes: u64,
    /// The bytes of dropped columns.
    pub dropped_column_bytes: u64,
    /// The bytes of files that the latest version does not need: the most that a cleanup could free.
    pub reclaimable_bytes: u64,
    /// How many data files have each version.
    pub file_versions: BTreeMap<FileVersion, u64>,
    /// The indices.
    pub indices: Vec<IndexHealth>,
    /// How well the rows are in order, if the table's config names an order or some rows were put in one.
    pub clustering: Option<Clustering>,
    /// How many tasks a compaction with the default options has.
    pub compaction_tasks: u64,
    /// Why lancepack would refuse to change the table, if it would.
    pub refusal: Option<String>,
    /// The command that is worth running next, such as `compact`, without the table's name.
    pub next_command: Option<String>,
}

/// The fragments of one range of sizes.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct SizeBucket {
    /// They are smaller than this, and not in the bucket before.
    pub below_bytes: u64,
    /// How many there are.
    pub fragments: u64,
}

/// One index, over all of its segments.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct IndexHealth {
    /// Its name.
    pub name: String,
    /// Its type, such as `IVF_PQ`.
    pub kind: String,
    /// How many segments it has.
    pub segments: u64,
    /// The rows that it does not cover.
    pub unindexed_rows: u64,
    /// Whether compaction can carry it along.
    pub remappable: bool,
}
