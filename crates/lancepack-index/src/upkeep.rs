//! What an index needs when its table has grown, and what a build adds to a segment.

use lancepack_rows::RowMap;
use lancepack_table::Fragment;

use crate::Training;

/// What becomes of the centroids and the quantizer of a vector index. Other indices have no such model.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ModelChange {
    /// The centroids and the quantizer stay.
    #[default]
    Keep,
    /// The model is trained afresh if the sizes of the partitions call for it.
    Rebalance,
    /// The centroids and the quantizer are trained afresh.
    Retrain,
}

/// What a build does besides carrying a segment's entries over. The default is nothing.
#[derive(Debug, Clone)]
pub struct Additions {
    /// The fragments whose live rows are read and indexed.
    pub fragments: Vec<Fragment>,
    /// Whether the segment's own rows stay. If not, the segment only lends its settings to a segment of the added rows.
    pub keeps_entries: bool,
    /// Where a rewrite in the same commit moves rows.
    pub moves: RowMap,
    /// Lance cannot merge segments whose models differ, so only a build of a whole index should change it.
    pub model: ModelChange,
    /// How to train a vector index that has no model yet.
    pub training: Training,
    /// Whether the caller has made sure that no other segment of the index has stale entries beside the new one.
    /// The new segment then [says so](lancepack_table::IndexSegment::rules_out_stale_entries).
    pub rules_out_stale_entries: bool,
}

impl Default for Additions {
    fn default() -> Self {
        Self {
            fragments: Vec::new(),
            keeps_entries: true,
            moves: RowMap::default(),
            model: ModelChange::Keep,
            training: Training::default(),
            rules_out_stale_entries: false,
        }
    }
}

/// What the files of an index say about adding rows to it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Assessment {
    /// What the index's model needs. Any change to the model takes a build of the whole index.
    pub model: ModelChange,
    /// How many rows training needs, or zero if the index has no model.
    pub least_rows: u64,
    /// The most rows that a segment may have, for its graphs to fit in memory.
    pub max_rows: Option<u64>,
}
