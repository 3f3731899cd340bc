//! Where the chunks of an input page lie among its rows.

use std::ops::Range;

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
