//! What a rewrite is given, and what it reports back.

use std::ops::{AddAssign, Range};
use std::sync::Arc;

use lancepack_core::FileVersion;
use serde::{Deserialize, Serialize};

use crate::FragmentFiles;
use crate::ranges::row_count;

/// Some rows of one fragment.
#[derive(Debug, Clone)]
pub struct Slice {
    /// The fragment's files.
    pub fragment: Arc<FragmentFiles>,
    /// Ascending ranges of physical rows that do not overlap.
    pub rows: Vec<Range<u32>>,
}

impl Slice {
    /// The given rows of a fragment.
    pub fn new(fragment: impl Into<Arc<FragmentFiles>>, rows: Vec<Range<u32>>) -> Self {
        Self { fragment: fragment.into(), rows }
    }

    /// How many rows the slice has.
    pub fn row_count(&self) -> u64 {
        row_count(&self.rows)
    }

    /// The rows before and after the middle of their span. Each half has a row if the slice has two.
    pub(super) fn halves(&self) -> [Self; 2] {
        let rows: Vec<_> = self.rows.iter().filter(|range| !range.is_empty()).collect();
        let middle = rows.first().zip(rows.last()).map_or(0, |(first, last)| first.start.midpoint(last.end));
        [0..middle, middle..u32::MAX].map(|half| {
            let parts = rows.iter().map(|range| range.start.max(half.start)..range.end.min(half.end));
            Self::new(self.fragment.clone(), parts.filter(|range| !range.is_empty()).collect())
        })
    }

    pub(crate) fn file_bytes(&self) -> u64 {
        self.fragment.files.iter().filter_map(|file| file.size_bytes).sum()
    }

    /// The share of the fragment's bytes that the slice's rows take.
    pub(crate) fn share_bytes(&self) -> u64 {
        (u128::from(self.file_bytes()) * u128::from(self.row_count()) / u128::from(self.fragment.physical_rows.max(1)))
            as u64
    }
}

/// How to write the new file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RewriteOptions {
    /// The new file's version.
    pub version: FileVersion,
    /// Sends everything through the reference codec. The fast paths are tested against this.
    pub reencode_only: bool,
    /// Decodes every value and encodes it again. Otherwise only pages that were written under other `lance-encoding:*`
    /// settings than their column has now are sure to be.
    pub recompresses: bool,
    /// Leaves no trace of rows that are not written: no value in a dictionary or a symbol table, no reference to a
    /// shared file of blobs, and no value beneath a null. Scrubbing is slower, since every page is decoded.
    pub scrubs: bool,
    /// Copies managed blobs out of the files that they share. Otherwise the new file refers to those.
    pub copies_managed_blobs: bool,
}

impl RewriteOptions {
    /// Writes `version`, by the fastest path for each column.
    pub fn new(version: FileVersion) -> Self {
        Self { version, reencode_only: false, recompresses: false, scrubs: false, copies_managed_blobs: false }
    }
}

/// How many input bytes took each path.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PathBytes {
    /// Copied as they were, blobs included.
    pub splice: u64,
    /// Filtered and chunked again by our own kernels.
    pub repack: u64,
    /// Decoded to Arrow and encoded again.
    pub reencode: u64,
}

impl AddAssign for PathBytes {
    fn add_assign(&mut self, other: Self) {
        self.splice += other.splice;
        self.repack += other.repack;
        self.reencode += other.reencode;
    }
}
