//! Where the strings or lists of a version 2.0 page end. A null is marked by adding a number that no end reaches.

use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use bytes::Bytes;
use lance_encoding::buffer::LanceBuffer;

use crate::nested;

/// The ends of an input page.
pub(crate) struct StoredEnds<'a> {
    words: &'a [[u8; 8]],
    null_adjustment: u64,
}

impl<'a> StoredEnds<'a> {
    /// Returns `None` unless there is an end for each of `rows`, and they ascend up to `limit` at most.
    pub(crate) fn checked(bytes: &'a [u8], null_adjustment: u64, rows: u64, limit: u64) -> Option<Self> {
        let ends = Self { words: bytes.as_chunks().0, null_adjustment };
        let following = ends.words.get(1..).filter(|_| ends.words.len() as u64 == rows)?;
        // Without an early exit, the loop needs no branch.
        let pairs = ends.words.iter().zip(following);
        let ascend = pairs.fold(true, |ascend, (a, b)| ascend & (ends.parse(a).0 <= ends.parse(b).0));
        (ascend && ends.last() <= limit && ends.last() < null_adjustment).then_some(ends)
    }

    /// An end, and whether its row is null.
    fn parse(&self, word: &[u8; 8]) -> (u64, bool) {
        let word = u64::from_le_bytes(*word);
        let is_null = word >= self.null_adjustment;
        (word - self.null_adjustment * u64::from(is_null), is_null)
    }

    fn start(&self, row: usize) -> u64 {
        row.checked_sub(1).map_or(0, |before| self.parse(&self.words[before]).0)
    }

    pub(crate) fn last(&self) -> u64 {
        self.start(self.words.len())
    }

    pub(super) fn is_null(&self, row: u32) -> bool {
        self.parse(&self.words[row as usize]).1
    }

    /// The bytes or items that `rows` have.
    pub(crate) fn span(&self, rows: &Range<u32>) -> Range<u64> {
        self.start(rows.start as usize)..self.start(rows.end as usize)
    }
}

/// The adjustment is known only when the page is full. Until then, this bit marks a null.
const NULL: u64 = 1 << 63;

/// The ends of a new page.
#[derive(Default)]
pub(super) struct Ends {
    words: Vec<u64>,
    last: u64,
}

impl Ends {
    pub(super) fn size_bytes(&self) -> u64 {
        size_of_val(&self.words[..]) as u64
    }

    pub(super) fn push(&mut self, length: u64, is_null: bool) {
        self.last += length;
        self.words.push(self.last | (NULL * u64::from(is_null)));
    }

    /// Adds `rows` of an input page, and returns their span in it.
    pub(super) fn push_stored(&mut self, stored: &StoredEnds, rows: &Range<u32>) -> Range<u64> {
        let span = stored.span(rows);
        let words = stored.words[rows.start as usize..rows.end as usize].iter().map(|word| stored.parse(word));
        self.words.extend(words.map(|(end, is_null)| (end - span.start + self.last) | (NULL * u64::from(is_null))));
        self.last += span.end - span.start;
        span
    }

    /// A null list gets no items.
    pub(super) fn push_lists(&mut self, lists: &ArrayRef) {
        for (row, pair) in nested::list_offsets(lists).windows(2).enumerate() {
            let is_null = lists.is_null(row);
            self.push(if is_null { 0 } else { (pair[1] - pair[0]) as u64 }, is_null);
        }
    }

    /// The buffer and the last end. The null adjustment is one more than that.
    pub(super) fn finish(mut self) -> (Bytes, u64) {
        self.words.iter_mut().for_each(|word| *word = (*word & !NULL) + (*word >> 63) * (self.last + 1));
        (Bytes::from_owner(LanceBuffer::reinterpret_vec(self.words)), self.last)
    }
}
