//! The input of a rewrite.

use std::ops::Range;
use std::sync::Arc;

use crate::FragmentFiles;
use crate::ranges::row_count;

/// Some rows of one fragment.
#[derive(Debug, Clone)]
#[non_exhaustive]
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
