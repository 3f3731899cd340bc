//! The numbers that name fragments and rows.

use serde::{Deserialize, Serialize};

/// A fragment's id: the upper half of its rows' addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display)]
pub struct FragmentId(pub u32);

/// Where a row is stored. Compaction changes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RowAddress(pub u64);

/// A row's identity. In a table without stable row ids it equals the row's address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RowId(pub u64);

impl RowAddress {
    /// The address of physical row `offset` of a fragment.
    #[inline]
    pub fn new(fragment: FragmentId, offset: u32) -> Self {
        Self(u64::from(fragment.0) << 32 | u64::from(offset))
    }

    /// The fragment that holds the row.
    #[inline]
    pub fn fragment(self) -> FragmentId {
        FragmentId((self.0 >> 32) as u32)
    }

    /// The row's position in its fragment, deleted rows counted.
    #[inline]
    pub fn offset(self) -> u32 {
        self.0 as u32
    }
}
