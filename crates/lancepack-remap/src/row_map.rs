//! The row map, under the name and with the error type that this crate released it with.

use std::ops::Range;

use arrow::array::UInt64Array;
use lancepack_fragment::{RowAddress, RowMoves};
use roaring::RoaringTreemap;

use crate::Result;

/// Maps old row addresses to new ones. It is a [`lancepack_fragment::RowMap`] whose errors are this crate's.
#[derive(Debug, Clone, Default)]
pub struct RowMap(pub(crate) lancepack_fragment::RowMap);

impl RowMap {
    /// The map of one commit's groups.
    pub fn new(groups: impl IntoIterator<Item = RowMoves>) -> Result<Self> {
        Ok(Self(lancepack_fragment::RowMap::new(groups)?))
    }

    /// This map followed by `later`.
    #[must_use]
    pub fn then(self, later: &Self) -> Self {
        Self(self.0.then(&later.0))
    }

    /// Where a row is now, unless it was deleted.
    #[inline]
    pub fn get(&self, address: RowAddress) -> Option<RowAddress> {
        self.0.get(address)
    }

    /// Maps an array of addresses. A deleted row becomes null.
    pub fn map_array(&self, addresses: &UInt64Array) -> UInt64Array {
        self.0.map_array(addresses)
    }

    /// Maps a set of addresses, leaving out deleted rows.
    pub fn map_bitmap(&self, addresses: &RoaringTreemap) -> RoaringTreemap {
        self.0.map_bitmap(addresses)
    }

    /// The addresses that a rewrite left out, as ascending ranges.
    pub fn missing(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.0.missing()
    }

    /// The memory that the map takes.
    pub fn size_bytes(&self) -> u64 {
        self.0.size_bytes()
    }
}
