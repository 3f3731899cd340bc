//! Places the chunks of an input page among its rows, and finds the levels and values of a chunk's kept rows.

use std::ops::Range;

use super::nesting::{Nesting, RowLevels};
use super::slices::append_positions;

/// What to keep of one chunk. Everything is counted from the chunk's start, and the buffers are used again.
#[derive(Default)]
pub(super) struct Selection {
    /// The kept rows. The first and the last may continue in the neighbouring chunks.
    pub rows: Vec<Range<usize>>,
    levels: Vec<Range<usize>>,
    values: Vec<Range<usize>>,
    row_edges: Vec<usize>,
    values_before: Vec<u16>,
}

/// The ranges of a chunk's levels and values that are kept.
pub(super) struct Kept<'a> {
    pub levels: &'a [Range<usize>],
    pub values: &'a [Range<usize>],
}

impl Selection {
    /// Returns `None` unless `levels` describe as many rows and values as the chunk should have.
    pub(super) fn locate(&mut self, levels: &RowLevels, nesting: &Nesting, place: &ChunkPlace) -> Option<Kept<'_>> {
        let rows = place.rows.len();
        let values = place.values;
        if !nesting.has_lists() {
            return (levels.count == rows && rows == values).then_some(Kept { levels: &self.rows, values: &self.rows });
        }
        self.row_edges.clear();
        ((*levels.repetition.first()? != nesting.row_start()) == place.continues).then_some(())?;
        self.row_edges.extend(place.continues.then_some(0));
        append_positions(&mut self.row_edges, &levels.repetition, nesting.row_start(), rows);
        (self.row_edges.len() == rows && levels.slots_in(0..levels.count, nesting) == values).then_some(())?;
        self.row_edges.push(levels.count);
        self.levels.clear();
        self.levels.extend(self.rows.iter().map(|rows| self.row_edges[rows.start]..self.row_edges[rows.end]));
        if values == levels.count {
            return Some(Kept { levels: &self.levels, values: &self.levels });
        }
        // A chunk has fewer than 2^16 levels.
        let highest = nesting.leaf().highest_with_element;
        let mut seen = 0;
        self.values_before.clear();
        self.values_before.push(0);
        self.values_before.extend(levels.definition.iter().map(|&level| {
            seen += u16::from(level <= highest);
            seen
        }));
        let before = |level: usize| usize::from(self.values_before[level]);
        self.values.clear();
        self.values.extend(self.levels.iter().map(|levels| before(levels.start)..before(levels.end)));
        Some(Kept { levels: &self.levels, values: &self.values })
    }
}

#[derive(Debug, Clone)]
pub(super) struct ChunkPlace {
    /// The rows that have a level in the chunk. A list can be cut, so neighbouring chunks may share a row.
    pub rows: Range<u32>,
    /// Whether the first row began in an earlier chunk.
    pub continues: bool,
    pub values: usize,
    /// The chunk's bytes in a mini-block page, or its levels in a constant page.
    pub span: Range<u64>,
}

/// Places chunks one after another.
#[derive(Default)]
pub(super) struct Placer {
    places: Vec<ChunkPlace>,
    ended_rows: u32,
    is_inside_row: bool,
}

impl Placer {
    /// Adds a chunk in which `ended_rows` rows end, and which `is_cut` if it stops inside another.
    pub(super) fn push(&mut self, ended_rows: u64, is_cut: bool, values: usize, span: Range<u64>) -> Option<()> {
        let first = self.ended_rows;
        self.ended_rows = first.checked_add(ended_rows.try_into().ok()?)?;
        let rows = first..self.ended_rows.checked_add(is_cut.into())?;
        (!rows.is_empty()).then_some(())?;
        self.places.push(ChunkPlace { rows, continues: self.is_inside_row, values, span });
        self.is_inside_row = is_cut;
        Some(())
    }

    /// The chunks, if they make exactly `rows` whole rows.
    pub(super) fn finish(self, rows: u64) -> Option<Vec<ChunkPlace>> {
        (u64::from(self.ended_rows) == rows && !self.is_inside_row).then_some(self.places)
    }
}
