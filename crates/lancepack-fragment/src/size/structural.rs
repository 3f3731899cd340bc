//! Measures the pages of file versions 2.1 and later.
//!
//! The rows of a page that makes no sense here are taken to be of equal size. The codec later reports what is wrong.

use std::ops::Range;

use bytes::Bytes;
use lance_encoding::buffer::LanceBuffer;
use lance_encoding::compression::{DecompressionStrategy, DefaultDecompressionStrategy};
use lance_encoding::data::DataBlock;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lance_encoding::format::pb21::{CompressiveEncoding, ConstantLayout, FullZipLayout, MiniBlockLayout};
use lancepack_core::catch_panics;
use lancepack_core::wire::little_endian;
use lancepack_store::Source;

use super::row_sizes::{RowSizes, has_variable_width, slot_bytes};
use crate::file::compression::{
    IMPOSSIBLE_SIZE, chunk_bytes, decompressed_bytes, expansion, is_block_compressed, value_bytes,
};
use crate::file::full_zip;
use crate::file::levels::Levels;
use crate::file::mini_block::{ChunkBuffers, chunk_table};
use crate::file::page::{Layout, Page};
use crate::{Field, Result};

/// Where no dictionary value is longer than this, each key is simply charged for the longest.
const SHORT_ENTRY_BYTES: u64 = 128;
/// Each list around a value has an offset, and levels while it is decoded.
const LIST_BYTES: u64 = 12;

type Problem = Box<dyn std::error::Error>;

struct Measurement<'a> {
    source: &'a Source,
    page: &'a Page,
    slot_bytes: u64,
    has_variable_width: bool,
    sizes: &'a mut RowSizes,
}

pub(super) async fn measure(source: &Source, page: &Page, leaf: &Field, sizes: &mut RowSizes) -> Result<()> {
    let slot_bytes = slot_bytes(&leaf.data_type);
    let has_variable_width = has_variable_width(&leaf.data_type);
    let mut measurement = Measurement { source, page, slot_bytes, has_variable_width, sizes };
    match &page.layout {
        Layout::Structural(Structure::MiniBlockLayout(layout)) => measurement.mini_block(layout).await,
        Layout::Structural(Structure::FullZipLayout(layout)) => measurement.full_zip(layout).await,
        Layout::Structural(Structure::ConstantLayout(layout)) => measurement.constant(layout).await,
        _ => measurement.push_equal_rows(page.rows.saturating_mul(slot_bytes)),
    }
}

impl Measurement<'_> {
    fn push_equal_rows(&mut self, bytes: u64) -> Result<()> {
        self.sizes.push(self.page.rows, bytes);
        Ok(())
    }

    /// The bytes of `rows` rows that hold `values` values, apart from the content of strings.
    fn structure_bytes(&self, levels: Levels, rows: u64, values: u64) -> u64 {
        values
            .saturating_mul(self.slot_bytes)
            .saturating_add(rows.saturating_mul(LIST_BYTES * u64::from(levels.row_start)))
    }

    fn impossible(&self) -> crate::Error {
        self.source.damaged(IMPOSSIBLE_SIZE)
    }

    async fn mini_block(&mut self, layout: &MiniBlockLayout) -> Result<()> {
        let page = self.page;
        let levels = Levels::of(&layout.layers);
        let structure_bytes = self.structure_bytes(levels, page.rows, layout.num_items);
        let [table, data, rest @ ..] = &page.buffers[..] else { return self.push_equal_rows(structure_bytes) };
        let entries = match rest.first().filter(|_| layout.dictionary.is_some() && !self.sizes.is_stored) {
            Some(buffer) => self.dictionary(layout, buffer.clone()).await?,
            None => Vec::new(),
        };
        let longest_entry = entries.iter().copied().max().unwrap_or(0);
        let encoding = layout.value_compression.as_ref().filter(|_| !self.sizes.is_stored);
        let has_strings = self.has_variable_width && layout.dictionary.is_none();
        let content_bytes = |values: u64, stored_bytes: u64| match has_strings {
            true => stored_bytes.saturating_mul(expansion(encoding)),
            false => values.saturating_mul(longest_entry),
        };
        let must_read_sizes = has_strings && is_block_compressed(encoding);
        let total = structure_bytes.saturating_add(content_bytes(layout.num_items, data.end - data.start));
        let has_equal_rows = levels.row_start == 0 && !has_strings && longest_entry <= SHORT_ENTRY_BYTES;
        if has_equal_rows || (!must_read_sizes && self.sizes.is_small(total)) {
            return self.push_equal_rows(total);
        }
        let Some(chunks) = chunk_table(&self.source.read(table.clone()).await?, layout, data.end - data.start) else {
            return self.push_equal_rows(total);
        };
        if longest_entry > SHORT_ENTRY_BYTES {
            return self.each_key(layout, &chunks, &entries).await;
        }
        let mut stored_bytes: Vec<_> = chunks.iter().map(|(_, bytes)| bytes.end - bytes.start).collect();
        if must_read_sizes {
            stored_bytes = self.claimed_sizes(layout, &chunks).await?;
        }
        // For each chunk, the repetition index starts with the number of rows that end in it.
        let index = match rest.last().filter(|_| layout.repetition_index_depth > 0) {
            Some(buffer) => Some(self.source.read(buffer.clone()).await?),
            None => None,
        };
        let stride = 8 * (layout.repetition_index_depth as usize + 1);
        let mut rows_left = page.rows;
        for (position, ((values, _), stored_bytes)) in chunks.iter().zip(stored_bytes).enumerate() {
            let values = values.len() as u64;
            let ended = |index: &Bytes| index.get(position * stride..position * stride + 8).map_or(0, little_endian);
            let rows = index.as_ref().map_or(values, ended).min(rows_left);
            let bytes = self.structure_bytes(levels, rows, values).saturating_add(content_bytes(values, stored_bytes));
            // What earlier chunks hold belongs to the first row that ends here.
            let first = u64::from(self.sizes.open_bytes > 0).min(rows);
            self.sizes.push(first, if first == rows { bytes } else { 0 });
            self.sizes.push(rows - first, if first == rows { 0 } else { bytes });
            rows_left -= rows;
        }
        Ok(())
    }

    /// Reads a run of chunks, and returns each.
    async fn read_chunks(&self, chunks: &[(Range<u32>, Range<u64>)]) -> Result<Vec<Bytes>> {
        let base = self.page.buffers[1].start;
        let ranges: Vec<_> = chunks.iter().map(|(_, bytes)| base + bytes.start..base + bytes.end).collect();
        self.source.read_ranges(&ranges).await
    }

    async fn claimed_sizes(&self, layout: &MiniBlockLayout, chunks: &[(Range<u32>, Range<u64>)]) -> Result<Vec<u64>> {
        let mut claimed_sizes = Vec::with_capacity(chunks.len());
        for run in runs_to_read(&Vec::from_iter(chunks.iter().map(|(_, bytes)| bytes.end))) {
            for chunk in self.read_chunks(&chunks[run]).await? {
                let claim = ChunkBuffers::parse(&chunk, layout).map(|buffers| chunk_bytes(&chunk, &buffers, layout));
                claimed_sizes.push(claim.unwrap_or(Some(0)).ok_or_else(|| self.impossible())?);
            }
        }
        Ok(claimed_sizes)
    }

    /// The length of each of the page's dictionary values, if they are strings.
    async fn dictionary(&mut self, layout: &MiniBlockLayout, buffer: Range<u64>) -> Result<Vec<u64>> {
        /// A dictionary this large is not decoded before its memory has been reserved.
        const LARGEST_DECODED_BYTES: u64 = 8 << 20;
        let stored = self.source.read(buffer).await?;
        let count = layout.num_dictionary_items;
        let bytes = decompressed_bytes(&stored, layout.dictionary.as_ref()).ok_or_else(|| self.impossible())?;
        // The codec decompresses the dictionary, and copies it for each batch.
        self.sizes.note_overhead(2 * bytes);
        if !self.has_variable_width || count > bytes {
            return Ok(Vec::new());
        }
        if bytes > LARGEST_DECODED_BYTES {
            return Ok(vec![bytes / count.max(1); count as usize]);
        }
        let Ok(DataBlock::VariableWidth(block)) =
            catch_panics(|| decode_block(stored, layout.dictionary.as_ref(), count))
        else {
            return Ok(Vec::new());
        };
        let width = usize::from(block.bits_per_offset / 8).max(1);
        let offsets: Vec<_> = block.offsets.chunks_exact(width).map(little_endian).collect();
        Ok(offsets.windows(2).map(|pair| pair[1].saturating_sub(pair[0]).min(bytes)).collect())
    }

    /// One chunk of keys can stand for gigabytes, so each row is charged for the entry that its key names.
    async fn each_key(
        &mut self,
        layout: &MiniBlockLayout,
        chunks: &[(Range<u32>, Range<u64>)],
        entries: &[u64],
    ) -> Result<()> {
        let levels = Levels::of(&layout.layers);
        let mut rows = RowCounter::new(self.page.rows);
        for run in runs_to_read(&Vec::from_iter(chunks.iter().map(|(_, bytes)| bytes.end))) {
            for ((values, _), chunk) in chunks[run.clone()].iter().zip(self.read_chunks(&chunks[run]).await?) {
                let Ok(decoded) = catch_panics(|| DecodedKeys::of(&chunk, layout, values.len() as u64)) else {
                    return Ok(());
                };
                let mut keys = decoded.keys.iter();
                for level in 0..decoded.repetition.len().max(decoded.keys.len()) {
                    let has_slot = decoded.definition.get(level).is_none_or(|&d| d <= levels.highest_with_slot.into());
                    let entry = if has_slot { keys.next().and_then(|&key| entries.get(key as usize)) } else { None };
                    let starts_row = decoded.repetition.get(level).is_none_or(|&r| r == u64::from(levels.row_start));
                    rows.add(self.sizes, starts_row, self.slot_bytes + entry.unwrap_or(&0));
                }
            }
        }
        Ok(())
    }

    async fn full_zip(&mut self, layout: &FullZipLayout) -> Result<()> {
        let page = self.page;
        let levels = Levels::of(&layout.layers);
        let encoding = layout.value_compression.as_ref().filter(|_| !self.sizes.is_stored);
        let row_bytes = self.structure_bytes(levels, 1, 1);
        let total =
            page.size_bytes().saturating_mul(expansion(encoding)).saturating_add(page.rows.saturating_mul(row_bytes));
        if !is_block_compressed(encoding) && self.sizes.is_small(total) {
            return self.push_equal_rows(total);
        }
        let Some(starts) = full_zip::row_starts(self.source, page, 0..page.rows).await? else {
            return self.push_equal_rows(total);
        };
        if !is_block_compressed(encoding) {
            for row in starts.windows(2) {
                self.sizes.push(1, row_bytes.saturating_add((row[1] - row[0]) * expansion(encoding)));
            }
            return Ok(());
        }
        let base = page.buffers[0].start;
        for run in runs_to_read(&starts[1..]) {
            let first = starts[run.start];
            let bytes = self.source.read(base + first..base + starts[run.end]).await?;
            for row in starts[run.start..=run.end].windows(2) {
                let values = full_zip::values(&bytes[(row[0] - first) as usize..(row[1] - first) as usize], layout);
                let claimed: Option<u64> = values.map(|value| value_bytes(value, encoding)).sum();
                let claimed = claimed.ok_or_else(|| self.impossible())?;
                self.sizes.push(1, row_bytes.saturating_add(claimed * expansion(encoding)));
            }
        }
        Ok(())
    }

    /// One value, or a null, stands for all of the page's. The levels are the last two buffers, if there are any.
    async fn constant(&mut self, layout: &ConstantLayout) -> Result<()> {
        /// Runs are the densest encoding of levels, and this is far beyond them.
        const MOST_LEVELS_PER_BYTE: u64 = 1 << 16;
        let page = self.page;
        let levels = Levels::of(&layout.layers);
        let length = |buffer: &Range<u64>| buffer.end - buffer.start;
        let value_bytes = match &page.buffers[..] {
            [value] | [value, _, _] if self.has_variable_width => length(value),
            _ => layout.inline_value.as_ref().map_or(0, |value| value.len() as u64),
        };
        let level_bytes = self.slot_bytes.saturating_add(value_bytes);
        let ([.., repetition, _], 1..) = (&page.buffers[..], levels.row_start) else {
            return self.push_equal_rows(page.rows.saturating_mul(level_bytes));
        };
        let encoding = layout.rep_compression.as_ref();
        let count = if encoding.is_some() { layout.num_rep_values } else { length(repetition) / 2 };
        if count > length(repetition).saturating_mul(MOST_LEVELS_PER_BYTE) {
            return Err(self.impossible());
        }
        self.sizes.note_overhead(4 * count);
        let total = count.saturating_mul(level_bytes);
        if self.sizes.is_small(total) {
            return self.push_equal_rows(total);
        }
        let mut stored = self.source.read(repetition.clone()).await?;
        if encoding.is_some() {
            let Ok(DataBlock::FixedWidth(block)) = catch_panics(|| decode_block(stored, encoding, count)) else {
                return self.push_equal_rows(total);
            };
            stored = Bytes::from_owner(block.data);
        }
        let mut rows = RowCounter::new(page.rows);
        for level in stored.chunks_exact(2) {
            rows.add(self.sizes, little_endian(level) == u64::from(levels.row_start), level_bytes);
        }
        Ok(())
    }
}

/// Ends a row whenever the next one starts. The end of the page ends the last.
struct RowCounter {
    started: u64,
    page_rows: u64,
}

impl RowCounter {
    fn new(page_rows: u64) -> Self {
        Self { started: 0, page_rows }
    }

    fn add(&mut self, sizes: &mut RowSizes, starts_row: bool, bytes: u64) {
        if starts_row && self.started < self.page_rows {
            sizes.push(self.started.min(1), 0);
            self.started += 1;
        }
        sizes.push(0, bytes);
    }
}

/// One chunk of a page that has a dictionary.
struct DecodedKeys {
    repetition: Vec<u64>,
    definition: Vec<u64>,
    keys: Vec<u64>,
}

impl DecodedKeys {
    fn of(chunk: &Bytes, layout: &MiniBlockLayout, count: u64) -> Result<Self, Problem> {
        let buffers = ChunkBuffers::parse(chunk, layout).ok_or("a chunk is cut short")?;
        chunk_bytes(chunk, &buffers, layout).ok_or(IMPOSSIBLE_SIZE)?;
        let levels = |buffer: &Option<Range<usize>>, encoding: &Option<CompressiveEncoding>| match buffer {
            Some(buffer) => numbers(decode_block(chunk.slice(buffer.clone()), encoding.as_ref(), buffers.levels)?),
            None => Ok(Vec::new()),
        };
        let codec = DefaultDecompressionStrategy::default();
        let encoding = layout.value_compression.clone().ok_or("no encoding")?.into();
        let keys = buffers.values.iter().map(|buffer| LanceBuffer::from_bytes(chunk.slice(buffer.clone()), 8));
        Ok(Self {
            repetition: levels(&buffers.repetition, &layout.rep_compression)?,
            definition: levels(&buffers.definition, &layout.def_compression)?,
            keys: numbers(codec.create_miniblock_decompressor(&encoding, &codec)?.decompress(keys.collect(), count)?)?,
        })
    }
}

fn decode_block(stored: Bytes, encoding: Option<&CompressiveEncoding>, count: u64) -> Result<DataBlock, Problem> {
    decompressed_bytes(&stored, encoding).ok_or(IMPOSSIBLE_SIZE)?;
    let encoding = encoding.ok_or("no encoding")?.clone().into();
    let decompressor = DefaultDecompressionStrategy::default().create_block_decompressor(&encoding)?;
    Ok(decompressor.decompress(Some(LanceBuffer::from_bytes(stored, 8)), count)?)
}

fn numbers(block: DataBlock) -> Result<Vec<u64>, Problem> {
    let DataBlock::FixedWidth(block) = block else { return Err("not numbers".into()) };
    let values = block.data.chunks_exact((block.bits_per_value / 8).clamp(1, 8) as usize);
    Ok(values.take(block.num_values as usize).map(little_endian).collect())
}

/// Splits pieces that end at ascending `ends` into runs that are worth one read.
fn runs_to_read(ends: &[u64]) -> impl Iterator<Item = Range<usize>> + '_ {
    const READ_BYTES: u64 = 1 << 20;
    let mut start = 0;
    std::iter::from_fn(move || {
        let limit = ends.get(start)?.saturating_add(READ_BYTES);
        let run = start..start + ends[start..].partition_point(|&end| end <= limit);
        start = run.end;
        Some(run)
    })
}
