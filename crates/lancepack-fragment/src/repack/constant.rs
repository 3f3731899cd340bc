//! Reads a page in which every value is null or the same. Such a page has no chunks, so we cut its levels into chunks
//! of our own.

use arrow::array::{ArrayRef, UInt8Array, new_null_array};
use arrow::compute::take;
use bytes::Bytes;
use lance_arrow::scalar::{decode_scalar_from_inline_value, decode_scalar_from_value_buffer};
use lance_encoding::format::pb21::{CompressiveEncoding, ConstantLayout};
use lancepack_core::catch_panics;
use lancepack_store::Source;

use super::decode::Problem;
use super::level_decoder::LevelDecoder;
use super::nesting::RowLevels;
use super::select::{ChunkPlace, Placer};
use super::shape::{LEVELS, LONG_VALUE_BYTES, Shape};
use super::slices::count_where;
use crate::Result;
use crate::file::page::Page;

const CHUNK_LEVELS: usize = 4096;

pub(super) struct ConstantPage {
    /// The value, as many times as any chunk has it.
    pub repeated: ArrayRef,
    /// The page's levels. If the page stores none, all rows have one definition level, and this holds one chunk of
    /// them.
    levels: RowLevels,
    is_stored: bool,
}

impl ConstantPage {
    /// Returns `None` if the page is framed in a way that we do not know, or would need more than `most_bytes`.
    pub(super) async fn open(
        source: &Source,
        page: &Page,
        layout: &ConstantLayout,
        shape: &Shape,
        most_bytes: u64,
    ) -> Result<Option<(Self, Vec<ChunkPlace>)>> {
        // A row without levels takes no bytes in the file, but the list of chunks takes memory for it.
        let decoded_bytes = layout.num_rep_values.max(layout.num_def_values).saturating_mul(2).max(page.rows / 64);
        if page.size_bytes().max(decoded_bytes) > most_bytes {
            return Ok(None);
        }
        let buffers = source.read_ranges(&page.buffers).await?;
        Ok(catch_panics(|| Self::decode(&buffers, layout, shape, page.rows)).ok())
    }

    fn decode(
        buffers: &[Bytes],
        layout: &ConstantLayout,
        shape: &Shape,
        rows: u64,
    ) -> Result<(Self, Vec<ChunkPlace>), Problem> {
        let nesting = &shape.nesting;
        let data_type = &nesting.leaf().data_type;
        // A value that is not in the layout comes first, and then either both buffers of levels or neither.
        let (value, stored_levels) = match (&layout.inline_value, buffers.split_at(buffers.len() % 2)) {
            (Some(bytes), ([], levels)) => (Some(decode_scalar_from_inline_value(data_type, bytes)?), levels),
            (None, ([bytes], levels)) if bytes.len() < LONG_VALUE_BYTES => {
                (Some(decode_scalar_from_value_buffer(data_type, bytes)?), levels)
            }
            (None, ([], levels)) => (None, levels),
            _ => return Err("unknown framing".into()),
        };
        let mut levels = RowLevels::default();
        match stored_levels {
            [repetition, definition] => decode_levels(repetition, definition, layout, shape, &mut levels)?,
            [] if !nesting.has_lists() && (value.is_some() || nesting.layers.len() == 1) => {
                levels.count = CHUNK_LEVELS.min(rows as usize);
                levels.definition.resize(if value.is_some() { 0 } else { levels.count }, nesting.leaf().null);
            }
            _ => return Err("unknown framing".into()),
        }
        if value.is_none() && (levels.definition.is_empty() || levels.definition.contains(&0)) {
            return Err("a page without a value has a valid one".into());
        }
        let copies = CHUNK_LEVELS.min(levels.count);
        let repeated = match value {
            Some(value) => take(&value, &UInt8Array::from_value(0, copies), None)?,
            None => new_null_array(data_type, copies),
        };
        let page = Self { repeated, levels, is_stored: !stored_levels.is_empty() };
        let places = page.places(shape, rows).ok_or("the levels do not make the page's rows")?;
        Ok((page, places))
    }

    fn places(&self, shape: &Shape, rows: u64) -> Option<Vec<ChunkPlace>> {
        let row_start = shape.nesting.row_start();
        let count = if self.is_stored { self.levels.count } else { rows as usize };
        let mut placer = Placer::default();
        for start in (0..count).step_by(CHUNK_LEVELS) {
            let end = count.min(start + CHUNK_LEVELS);
            let span = if self.is_stored { start..end } else { 0..end - start };
            let is_cut = self.levels.repetition.get(end).is_some_and(|&level| level != row_start);
            let started = match shape.nesting.has_lists() {
                true => count_where(self.levels.repetition.get(start + 1..end)?, |level| level == row_start),
                false => span.len() - 1,
            };
            let values = self.levels.slots_in(span.clone(), &shape.nesting);
            placer.push(started as u64 + u64::from(!is_cut), is_cut, values, span.start as u64..span.end as u64)?;
        }
        placer.finish(rows)
    }

    /// Replaces `levels` with those of a chunk.
    pub(super) fn levels_of(&self, place: &ChunkPlace, levels: &mut RowLevels) {
        levels.truncate(0);
        levels.append(&self.levels, &[place.span.start as usize..place.span.end as usize; 1]);
    }
}

/// An empty buffer means that there are no levels of its kind, and a buffer without an encoding has 16 bits for each
/// level.
fn decode_levels(
    repetition: &Bytes,
    definition: &Bytes,
    layout: &ConstantLayout,
    shape: &Shape,
    levels: &mut RowLevels,
) -> Result<(), Problem> {
    let describe = |bytes: &Bytes, encoding: &Option<CompressiveEncoding>, count: u64| match encoding {
        _ if bytes.is_empty() => None,
        Some(encoding) => Some((encoding.clone(), count as usize)),
        None => Some((LEVELS.plain(false), bytes.len() / 2)),
    };
    let (rep_encoding, rep_count) = describe(repetition, &layout.rep_compression, layout.num_rep_values).unzip();
    let (def_encoding, def_count) = describe(definition, &layout.def_compression, layout.num_def_values).unzip();
    let count = rep_count.or(def_count).filter(|&count| def_count.is_none_or(|other| other == count));
    let decoder = LevelDecoder::new(&shape.nesting, &layout.layers, rep_encoding.as_ref(), def_encoding.as_ref())?;
    let count = count.ok_or("unknown framing")?;
    decoder.decode(Some(repetition.clone().into()), Some(definition.clone().into()), count, levels)
}
