//! Reads a mini-block page a piece at a time, and decodes its chunks.

use std::ops::Range;

use arrow::buffer::Buffer;
use bytes::Bytes;
use lance_encoding::buffer::LanceBuffer;
use lance_encoding::compression::{DecompressionStrategy, DefaultDecompressionStrategy, MiniBlockDecompressor};
use lance_encoding::format::pb21::MiniBlockLayout;
use lancepack_core::catch_panics;
use lancepack_core::wire::little_endian;
use lancepack_store::Source;

use super::decode::{Decoded, PageDictionary, Problem, block_decompressor};
use super::level_decoder::LevelDecoder;
use super::nesting::RowLevels;
use super::select::{ChunkPlace, Placer};
use super::shape::{INDICES, Shape, ValueKind, under_fsst, under_scheme};
use crate::Result;
use crate::file::compression::{chunk_bytes, decompressed_bytes, is_block_compressed};
use crate::file::mini_block::{ChunkBuffers, chunk_table};
use crate::file::page::Page;

/// The most values that the format allows in a chunk.
const MOST_CHUNK_VALUES: usize = 1 << 15;
/// A piece of this size is still in the processor's cache when it is decoded.
const LOCAL_PIECE_BYTES: u64 = 256 << 10;
/// A page of lists may have to be given to the codec with its dictionary expanded, so its entries must be short enough
/// to bound that size.
const LONGEST_LISTED_ENTRY_BYTES: usize = 1 << 10;

pub(super) struct MiniBlockPage {
    pub dictionary: Option<PageDictionary>,
    pub symbols: Option<Bytes>,
    source: Source,
    layout: MiniBlockLayout,
    /// The kind of the values in a chunk, which may be dictionary indices.
    kind: ValueKind,
    values: Box<dyn MiniBlockDecompressor>,
    levels: LevelDecoder,
    /// Where the chunks are in the file.
    data: Range<u64>,
    /// Some of the chunks' bytes, and their offset in `data`.
    piece: (u64, Buffer),
    piece_bytes: u64,
    most_bytes: u64,
}

impl MiniBlockPage {
    /// Returns `None` if the page is framed in a way that we do not know, or would need more than `most_bytes` at once.
    pub(super) async fn open(
        source: &Source,
        page: &Page,
        layout: &MiniBlockLayout,
        shape: &Shape,
        most_bytes: u64,
    ) -> Result<Option<(Self, Vec<ChunkPlace>)>> {
        let data = page.buffers[1].clone();
        let data_bytes = data.end - data.start;
        let table_bytes = page.buffers[0].end - page.buffers[0].start;
        if page.size_bytes() - data_bytes + table_bytes * size_of::<ChunkPlace>() as u64 > most_bytes {
            return Ok(None);
        }
        let piece_bytes = if source.is_remote() { most_bytes } else { LOCAL_PIECE_BYTES };
        let mut ranges = page.buffers.clone();
        ranges[1].end = data.start + data_bytes.min(piece_bytes);
        let buffers = source.read_ranges(&ranges).await?;
        let open = || -> Result<_, Problem> {
            let row_index = buffers.last().filter(|_| shape.nesting.has_lists());
            let places = places(&buffers[0], row_index, layout, data_bytes, page.rows).ok_or("unknown framing")?;
            let dictionary =
                layout.dictionary.as_ref().map(|_| decode_dictionary(&buffers[2], layout, shape, most_bytes));
            let (values, symbols) = under_fsst(layout.value_compression.as_ref());
            // The members of a packed struct stay together, so they are read as one value.
            let members = matches!(shape.kind, ValueKind::Members(_)).then(|| shape.kind.plain(false));
            let values = members.as_ref().or(values);
            let codec = DefaultDecompressionStrategy::default();
            let (repetition, definition) = (layout.rep_compression.as_ref(), layout.def_compression.as_ref());
            let page = Self {
                kind: if dictionary.is_some() { INDICES } else { shape.kind },
                dictionary: dictionary.transpose()?,
                symbols: symbols.cloned(),
                source: source.clone(),
                layout: layout.clone(),
                values: codec.create_miniblock_decompressor(&values.ok_or("no encoding")?.clone().into(), &codec)?,
                levels: LevelDecoder::new(&shape.nesting, &layout.layers, repetition, definition)?,
                data,
                piece: (0, buffers[1].clone().into()),
                piece_bytes,
                most_bytes,
            };
            Ok((page, places))
        };
        Ok(catch_panics(open).ok())
    }

    /// Puts the chunk's levels in `levels`, and returns its values. Only the codec may call a failure damage.
    pub(super) async fn decode(&mut self, place: &ChunkPlace, levels: &mut RowLevels) -> Result<Option<Decoded>> {
        let Range { start, end } = place.span;
        if end - start > self.most_bytes {
            return Ok(None);
        }
        if start < self.piece.0 || end > self.piece.0 + self.piece.1.len() as u64 {
            let piece_end = self.data.end.min(self.data.start + end.max(start + self.piece_bytes));
            // The old piece goes first, so that only one is held.
            self.piece.1 = Buffer::default();
            self.piece = (start, self.source.read(self.data.start + start..piece_end).await?.into());
        }
        let chunk = self.piece.1.slice_with_length((start - self.piece.0) as usize, (end - start) as usize);
        Ok(catch_panics(|| self.decode_chunk(&chunk, place.values, levels)).ok())
    }

    fn decode_chunk(&self, chunk: &Buffer, values: usize, levels: &mut RowLevels) -> Result<Decoded, Problem> {
        let places = ChunkBuffers::parse(chunk, &self.layout).ok_or("a chunk is cut short")?;
        if is_block_compressed(self.layout.value_compression.as_ref()) {
            chunk_bytes(chunk, &places, &self.layout).filter(|&bytes| bytes <= self.most_bytes).ok_or("too large")?;
        }
        let buffer = |place: Range<usize>| chunk.slice_with_length(place.start, place.len());
        let count = if places.repetition.is_some() { places.levels as usize } else { values };
        self.levels.decode(places.repetition.map(buffer), places.definition.map(buffer), count, levels)?;
        let buffers = places.values.into_iter().map(|place| LanceBuffer::from(buffer(place))).collect();
        let decoded = Decoded::checked(self.values.decompress(buffers, values as u64)?, self.kind, values)?;
        if let Some(dictionary) = &self.dictionary {
            // One check for the chunk, in a loop that vectorises, saves one for each row.
            let count = u32::try_from(dictionary.count)?;
            if decoded.bytes.typed_data::<u32>().iter().fold(false, |any, &index| any | (index >= count)) {
                return Err("an index is not in the dictionary".into());
            }
        }
        Ok(Decoded { symbols: self.symbols.clone(), ..decoded })
    }
}

/// A page of lists has two numbers for each chunk: how many rows end in the chunk, and how many levels its unfinished
/// last row has.
fn places(
    table: &[u8],
    row_index: Option<&Bytes>,
    layout: &MiniBlockLayout,
    data_bytes: u64,
    rows: u64,
) -> Option<Vec<ChunkPlace>> {
    let mut placer = Placer::default();
    for (index, (values, bytes)) in chunk_table(table, layout, data_bytes)?.into_iter().enumerate() {
        (values.len() <= MOST_CHUNK_VALUES).then_some(())?;
        let (ended_rows, left_over) = match row_index {
            Some(entries) => {
                let (ended_rows, left_over) = entries.get(16 * index..16 * (index + 1))?.split_at(8);
                (little_endian(ended_rows), little_endian(left_over))
            }
            None => (values.len() as u64, 0),
        };
        placer.push(ended_rows, left_over > 0, values.len(), bytes)?;
    }
    placer.finish(rows)
}

fn decode_dictionary(
    stored: &Bytes,
    layout: &MiniBlockLayout,
    shape: &Shape,
    most_bytes: u64,
) -> Result<PageDictionary, Problem> {
    let count = usize::try_from(layout.num_dictionary_items)?;
    let claimed_bytes = decompressed_bytes(stored, layout.dictionary.as_ref()).ok_or("impossible size")?;
    if claimed_bytes.max(count.saturating_mul(shape.kind.value_bytes()) as u64) > most_bytes {
        return Err("too large".into());
    }
    let (encoding, lz4) = under_scheme(layout.dictionary.as_ref());
    let bytes = if lz4.is_some() { lz4::block::decompress(stored, None)?.into() } else { stored.clone() };
    let decompressor = block_decompressor(encoding.ok_or("no encoding")?)?;
    let block = decompressor.decompress(Some(LanceBuffer::from_bytes(bytes, 8)), count as u64)?;
    let entries = Decoded::checked(block, shape.kind, count)?;
    if shape.nesting.has_lists()
        && entries.offsets.windows(2).any(|pair| pair[1] - pair[0] > LONGEST_LISTED_ENTRY_BYTES)
    {
        return Err("too large".into());
    }
    Ok(PageDictionary { entries, count, interned: Vec::new() })
}
