//! The repetition and definition levels of some rows, a byte each, in the [full numbering](super::nesting).

use std::borrow::Cow;
use std::ops::Range;

use super::nesting::Nesting;
use super::slices::{append_ranges, count_where};

#[derive(Default)]
pub(super) struct RowLevels {
    /// How many levels of each kind there are, stored or not.
    pub count: usize,
    /// The repetition levels, or nothing if the leaf is in no list.
    pub repetition: Vec<u8>,
    /// The definition levels, or nothing while all would be 0, which means that no value is null and no list is empty.
    pub definition: Vec<u8>,
}

impl RowLevels {
    pub(super) fn size_bytes(&self) -> usize {
        self.repetition.len() + self.definition.len()
    }

    pub(super) fn truncate(&mut self, count: usize) {
        self.count = count;
        self.repetition.truncate(count);
        self.definition.truncate(count);
    }

    pub(super) fn append(&mut self, other: &Self, ranges: &[Range<usize>]) {
        if !other.repetition.is_empty() {
            append_ranges(&mut self.repetition, &other.repetition, ranges);
        }
        if !other.definition.is_empty() {
            self.definition.resize(self.count, 0);
            append_ranges(&mut self.definition, &other.definition, ranges);
        }
        self.count_more(ranges.iter().map(Range::len).sum());
    }

    /// Counts levels that were added. Levels that were added without a definition level get 0.
    pub(super) fn count_more(&mut self, added: usize) {
        self.count += added;
        if !self.definition.is_empty() {
            self.definition.resize(self.count, 0);
        }
    }

    /// How many of the levels in `range` have a slot among the leaf's values.
    pub(super) fn slots_in(&self, range: Range<usize>, nesting: &Nesting) -> usize {
        let highest = nesting.leaf().highest_with_element;
        match self.definition.is_empty() || !nesting.has_lists() {
            true => range.len(),
            false => count_where(&self.definition[range], |level| level <= highest),
        }
    }

    /// The definition level of each of the leaf's values, if any of them is null.
    pub(super) fn of_null_values(&self, nesting: &Nesting) -> Option<Cow<'_, [u8]>> {
        let highest = nesting.leaf().highest_with_element;
        match count_where(&self.definition, |level| (level > 0) & (level <= highest)) {
            0 => None,
            _ if !nesting.has_lists() => Some(Cow::Borrowed(&self.definition)),
            _ => Some(self.definition.iter().copied().filter(|&level| level <= highest).collect()),
        }
    }
}
