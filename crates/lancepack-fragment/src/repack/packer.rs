//! Collects the levels and values of the next page of one column, and makes the page.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, make_array, new_null_array};
use arrow::datatypes::DataType;
use bytes::Bytes;
use lancepack_core::FileVersion;

use super::booleans::Booleans;
use super::chunks::ChunkWriter;
use super::input::{ChunkValues, InputPage};
use super::level_chunks::{LevelChunks, MOST_CHUNK_VALUES, page_without_values};
use super::nesting::RowLevels;
use super::numbers::Numbers;
use super::select::Selection;
use super::shape::{Shape, ValueKind};
use super::slices::append_ranges;
use super::text::Text;
use super::values::{Form, Values};
use super::wide::Wide;
use super::{arrays, hinted};
use crate::Result;
use crate::file::page::{Layout, packed_structs};
use crate::ranges::ranges_within;

/// The result of packing: a finished page, or rows that are left to the codec.
#[expect(clippy::large_enum_variant, reason = "it is returned once for each page, and never stored")]
pub(crate) enum Packed {
    Page(Layout, Vec<Bytes>),
    /// Rows that the codec has a better layout for.
    ForCodec(ArrayRef),
}

/// Why a packer stopped taking a page's rows. The packer holds every wanted row before the named row, and none of that
/// row.
pub(crate) enum Stop {
    End,
    Full(u32),
    /// The row cannot be decoded here, or would fill a page by itself. This row and the later rows are left to the
    /// codec.
    Declined(u32),
}

pub(crate) struct Packer {
    shape: Arc<Shape>,
    page_bytes: usize,
    /// How many rows are likely to come, so that the buffers need not grow by copying.
    expected_rows: u64,
    rows: u64,
    levels: RowLevels,
    values: Box<dyn Values>,
}

impl Packer {
    /// An empty packer. With `symbols`, it takes only strings compressed with that FSST table, and keeps them
    /// compressed.
    pub(crate) fn new(shape: Arc<Shape>, page_bytes: u64, expected_rows: u64, symbols: Option<Bytes>) -> Self {
        let values: Box<dyn Values> = match shape.kind {
            ValueKind::Booleans => Box::new(Booleans::default()),
            ValueKind::Numbers(1) => Box::new(Numbers::<u8>::default()),
            ValueKind::Numbers(2) => Box::new(Numbers::<u16>::default()),
            ValueKind::Numbers(4) => Box::new(Numbers::<u32>::default()),
            ValueKind::Numbers(8) => Box::new(Numbers::<u64>::default()),
            ValueKind::Strings(_) => Box::new(Text::new(&shape, symbols)),
            kind => Box::new(Wide::new(kind)),
        };
        Self { shape, page_bytes: page_bytes as usize, expected_rows, rows: 0, levels: RowLevels::default(), values }
    }

    pub(crate) fn rows(&self) -> u64 {
        self.rows
    }

    pub(crate) fn size_bytes(&self) -> u64 {
        (self.levels.size_bytes() + self.values.size_bytes()) as u64
    }

    /// Makes room for the expected rows or for a page, if the first `rows` that come have `values` values.
    fn reserve(&mut self, rows: u64, values: usize) {
        if self.levels.count == 0 {
            let expected = self.expected_rows.saturating_mul((values as u64).div_ceil(rows.max(1)));
            let most = self.page_bytes / self.shape.kind.value_bytes() + 2 * MOST_CHUNK_VALUES;
            let values = expected.min(most as u64) as usize;
            self.values.reserve(values);
            self.levels.repetition.reserve(if self.shape.nesting.has_lists() { values } else { 0 });
        }
    }

    pub(crate) fn push_array(&mut self, array: &ArrayRef) {
        self.reserve(1, 1);
        for slots in arrays::flatten(array, &self.shape.nesting, &mut self.levels) {
            self.values.push_array(&slots.to_data());
        }
        self.rows += array.len() as u64;
    }

    /// Takes a page's `rows`, starting at row `first`.
    pub(crate) async fn push_page(&mut self, page: &mut InputPage, rows: &[Range<u32>], first: u32) -> Result<Stop> {
        self.reserve(page.rows, page.places.iter().map(|place| place.values).sum());
        page.forget_interned();
        let source = page.source.clone();
        let mut selection = Selection::default();
        let mut levels = RowLevels::default();
        let mut indices = Vec::new();
        for index in page.places.partition_point(|place| place.rows.end <= first)..page.places.len() {
            let place = page.places[index].clone();
            let skipped = first.saturating_sub(place.rows.start);
            let wanted =
                ranges_within(rows, place.rows.start + skipped..place.rows.end).filter(|rows| !rows.is_empty());
            selection.rows.clear();
            selection.rows.extend(wanted.map(|rows| (skipped + rows.start) as usize..(skipped + rows.end) as usize));
            let Some(next_row) = selection.rows.first().map(|rows| place.rows.start + rows.start as u32) else {
                continue;
            };
            let is_inside_row = place.continues && next_row == place.rows.start;
            if self.size_bytes() >= self.page_bytes as u64 {
                let next_row = self.stop_before(next_row, is_inside_row);
                return Ok(if self.rows > 0 { Stop::Full(next_row) } else { Stop::Declined(next_row) });
            }
            let new_rows = selection.rows.iter().map(Range::len).sum::<usize>() - usize::from(is_inside_row);
            let values = page.decode(&place, &mut levels).await?;
            let located =
                values.and_then(|values| Some((values, selection.locate(&levels, &self.shape.nesting, &place)?)));
            let Some((values, kept)) = located else {
                return Ok(Stop::Declined(self.stop_before(next_row, is_inside_row)));
            };
            match values {
                ChunkValues::Plain(chunk) => {
                    self.values.push_ranges(&chunk, kept.values).map_err(|problem| source.damaged(problem))?;
                }
                ChunkValues::Indices(chunk, dictionary) => {
                    indices.clear();
                    append_ranges(&mut indices, chunk.bytes.typed_data(), kept.values);
                    self.values.push_entries(dictionary, &indices);
                }
                ChunkValues::Repeated(array) => {
                    self.values.push_array(&array.to_data().slice(0, kept.values.iter().map(Range::len).sum()));
                }
            }
            self.levels.append(&levels, kept.levels);
            self.rows += new_rows as u64;
        }
        Ok(Stop::End)
    }

    /// Drops what a page cannot end with: the first part of `next_row`, and an incomplete set of repeats. Returns the
    /// row to go on from.
    fn stop_before(&mut self, next_row: u32, is_inside_row: bool) -> u32 {
        let Shape { nesting, repeats, .. } = &*self.shape;
        let odd_rows = (self.rows - u64::from(is_inside_row)) % repeats;
        for _ in 0..odd_rows + u64::from(is_inside_row) {
            let start = self.levels.repetition.iter().rposition(|&level| level == nesting.row_start());
            let start = start.unwrap_or(self.levels.count - 1);
            self.values.truncate(self.values.len() - self.levels.slots_in(start..self.levels.count, nesting));
            self.levels.truncate(start);
            self.rows -= 1;
        }
        next_row - odd_rows as u32
    }

    pub(crate) fn finish(self) -> Result<Packed, String> {
        let Self { shape, levels, mut values, .. } = self;
        let Shape { nesting, version, .. } = &*shape;
        let leaf_type = &nesting.leaf().data_type;
        let for_codec =
            |leaf| arrays::assemble(leaf, nesting, &levels).map(Packed::ForCodec).map_err(|error| error.to_string());
        let count = values.len();
        if count == 0 {
            let (layout, buffers) = page_without_values(&levels, nesting, *version);
            return Ok(Packed::Page(layout, buffers));
        }
        let nulls = levels.of_null_values(nesting);
        if nulls.as_ref().is_some_and(|nulls| !nulls.contains(&0)) {
            return for_codec(new_null_array(leaf_type, count).to_data().into_builder());
        }
        // With levels, the codec's constant page would store each level in two bytes.
        let is_constant =
            *version >= FileVersion::V2_2 && !nesting.has_lists() && nulls.is_none() && values.is_constant();
        let chunks = LevelChunks::new(&levels, nesting, *version);
        let chunks = chunks.filter(|chunks| shape.hinted.is_none() || chunks.most_values >= hinted::chunk_values());
        let Some(chunks) = chunks.filter(|_| !is_constant) else { return for_codec(values.into_array(leaf_type)?) };
        let (values, value_type, entries) = match values.choose_form(nulls.as_deref(), *version)? {
            Form::Chunks => (values, leaf_type, None),
            Form::Dictionary(entries, indices) => (Box::new(Numbers(indices)) as _, &DataType::UInt32, Some(entries)),
            Form::Zipped(strings) => {
                let (layout, buffers) = strings.into_page(&levels, nesting);
                return Ok(Packed::Page(layout, buffers));
            }
            Form::ForCodec => return for_codec(values.into_array(leaf_type)?),
        };
        let mut writer = ChunkWriter::new(*version, chunks, count);
        let encoding = match &shape.hinted {
            Some(leaf) => {
                let array = values.into_array(value_type)?.align_buffers(true).build();
                hinted::write(make_array(array.map_err(|error| error.to_string())?), leaf, &mut writer)?
            }
            None => values.write(&mut writer)?,
        };
        let encoding = packed_structs(leaf_type).unwrap_or(encoding);
        let (layout, buffers) = writer.finish(encoding, entries);
        Ok(Packed::Page(layout, buffers))
    }
}
