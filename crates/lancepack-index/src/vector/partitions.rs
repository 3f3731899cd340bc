//! Where the partitions of an IVF index are. Each holds the vectors that are nearest to one centroid.

use std::ops::Range;

use lancepack_core::messages;
use lancepack_core::wire::WithUnknownFields;
use lancepack_fragment::FileReader;
use prost::Message;

use super::tensor::Tensor;
use crate::Result;
use crate::files::required_metadata;

/// The file that every vector index has.
pub(crate) const INDEX: &str = "index.idx";

/// The key of a file's metadata that numbers the global buffer with its partitions.
pub(super) const IVF_KEY: &str = "lance:ivf";

messages! {
    pub(super) struct Partitions {
        2 => offsets: Vec<u64> = [uint64, repeated],
        3 => lengths: Vec<u32> = [uint32, repeated],
        4 => centroids: Option<Tensor> = [message, optional],
    }
}

impl Partitions {
    /// Partitions of these lengths that follow each other.
    pub(super) fn consecutive(lengths: Vec<u32>) -> Self {
        let start = |end: &mut u64, &length: &u32| Some(std::mem::replace(end, *end + u64::from(length)));
        Self { offsets: lengths.iter().scan(0, start).collect(), lengths, centroids: None }
    }
}

/// Where a file's partitions are, and the buffer that says so.
pub(super) struct Layout {
    pub buffer: usize,
    pub record: WithUnknownFields<Partitions>,
    pub rows: Vec<Range<u32>>,
}

impl Layout {
    pub(super) async fn read(file: &FileReader) -> Result<Self> {
        let buffer = required_metadata(file, IVF_KEY)?;
        let record =
            WithUnknownFields::<Partitions>::decode(file.buffer(buffer).await?).map_err(|error| file.damaged(error))?;
        let mut end = 0u32;
        let place = |(partition, &length): (usize, &u32)| {
            let start = record.offsets.get(partition).map_or(Some(end), |&offset| offset.try_into().ok())?;
            end = start.checked_add(length).filter(|&end| end <= file.rows())?;
            Some(start..end)
        };
        let rows = record.lengths.iter().enumerate().map(place).collect::<Option<_>>();
        Ok(Self { buffer, rows: rows.ok_or_else(|| file.damaged("a partition lies outside it"))?, record })
    }

    /// The index and the new bytes of the buffer, for partitions of these lengths that follow each other.
    pub(super) fn with_lengths(mut self, lengths: Vec<u32>) -> Option<(usize, Vec<u8>)> {
        *self.record = Partitions { centroids: self.record.centroids.take(), ..Partitions::consecutive(lengths) };
        Some((self.buffer, self.record.encode_to_vec()))
    }
}
