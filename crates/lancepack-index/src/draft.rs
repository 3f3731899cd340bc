//! The template for the segments of an index that is being created, which no version of the table has yet.

use lancepack_core::messages;
use lancepack_table::IndexSegment;
use prost::Message;

messages! {
    /// What a vector index is trained with, besides the settings that it records.
    pub struct Training {
        /// How many partitions to make. Zero leaves that to the index's target size for a partition.
        1 => partitions: u32 = [uint32],
        /// The centroids, one after another, if they are given and need no training.
        2 => centroids: Vec<f32> = [float, repeated],
        /// The codewords of PQ, if they are given and need no training.
        3 => codebook: Vec<f32> = [float, repeated],
        /// Whether to write the model without entries, so that several segments can share it.
        4 => writes_no_entries: bool = [bool],
    }
    struct Record {
        1 => segment: Vec<u8> = [bytes = "vec"],
        2 => training: Option<Training> = [message, optional],
    }
}

/// All that a worker needs to build a segment of a new index.
#[derive(Debug, Clone)]
pub struct Draft {
    /// The template. Its files are under the table, and no manifest names them.
    pub segment: IndexSegment,
    /// How to train the index, if it is a vector index without files.
    pub training: Training,
}

impl Draft {
    /// The draft as bytes, to be sent to a worker.
    pub fn to_bytes(&self) -> Vec<u8> {
        Record { segment: self.segment.to_bytes(), training: Some(self.training.clone()) }.encode_to_vec()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let Record { segment, training } = Record::decode(bytes).ok()?;
        Some(Self { segment: IndexSegment::from_bytes(&segment)?, training: training? })
    }
}

impl From<IndexSegment> for Draft {
    fn from(segment: IndexSegment) -> Self {
        Self { segment, training: Training::default() }
    }
}
