//! Shares the levels of a page out among its chunks, compresses them, and indexes the rows.

use std::borrow::Cow;
use std::ops::Range;

use arrow::datatypes::ToByteSlice;
use bytes::Bytes;
use lance_encoding::format::pb21;
use lance_encoding::format::pb21::compressive_encoding::Compression;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lance_encoding::format::pb21::{CompressiveEncoding, MiniBlockLayout};
use lancepack_core::FileVersion;
use memchr::{memchr_iter, memrchr};

use super::nesting::{Nesting, RowLevels};
use super::slices::{BLOCK, count_runs, leading_run, pack_block};
use crate::file::page::{Layout, encoding, flat};

/// The most values that Lance puts in a chunk.
pub(super) const MOST_CHUNK_VALUES: usize = 4096;
/// With at least this many values in a chunk, a chunk of booleans starts at a whole byte.
const FEWEST_CHUNK_VALUES: usize = 8;
/// A chunk of version 2.1 has 32 KiB. This leaves room for the largest buffers of values that we write.
const CHUNK_LEVEL_BITS: usize = (12 << 10) * 8;
pub(super) const LONGEST_RUN: usize = 255;
/// A run is a level of two bytes and a length of one.
const RUN_BYTES: usize = 3;

/// The encoding of runs of `bits`-bit values.
pub(super) fn run_lengths(bits: usize) -> CompressiveEncoding {
    let runs = pb21::Rle { values: Some(Box::new(flat(bits))), run_lengths: Some(Box::new(flat(8))) };
    encoding(Compression::Rle(Box::new(runs)))
}

/// The repetition or the definition levels of a page, in the page's own numbering.
struct Stream<'a> {
    levels: Cow<'a, [u8]>,
    bits: usize,
    as_runs: bool,
    /// The current chunk's levels, compressed.
    chunk: Vec<u8>,
    words: Vec<u16>,
    lengths: Vec<u8>,
}

impl<'a> Stream<'a> {
    fn new(levels: Cow<'a, [u8]>, highest: u8) -> Self {
        Self {
            levels,
            bits: highest.ilog2() as usize + 1,
            as_runs: false,
            chunk: Vec::new(),
            words: Vec::new(),
            lengths: Vec::new(),
        }
    }

    /// Whether runs are smaller than bits, and fit the 16-bit size of a buffer in any chunk of two `stretch`es.
    fn is_better_as_runs(&self, stretch: usize) -> bool {
        let mut spare_bytes = self.levels.len() * self.bits / 8;
        self.levels.chunks(stretch).all(|levels| {
            let bytes =
                RUN_BYTES * (count_runs(levels) + levels.len() / LONGEST_RUN) + 16 * levels.len().div_ceil(BLOCK);
            spare_bytes = spare_bytes.saturating_sub(bytes);
            spare_bytes > 0 && 3 * bytes < u16::MAX.into()
        })
    }

    fn compress(&mut self, range: Range<usize>) {
        self.chunk.clear();
        self.words.clear();
        let mut levels = &self.levels[range];
        if self.as_runs {
            self.lengths.clear();
            while !levels.is_empty() {
                let length = leading_run(&levels[..levels.len().min(LONGEST_RUN)]);
                self.words.push(levels[0].into());
                self.lengths.push(length as u8);
                levels = &levels[length..];
            }
            self.chunk.extend((2 * self.words.len() as u64).to_le_bytes());
            self.chunk.extend_from_slice(self.words.to_byte_slice());
            return self.chunk.extend_from_slice(&self.lengths);
        }
        for levels in levels.chunks(BLOCK) {
            // A last block of few levels is smaller at 16 bits each. A reader tells the two forms apart by their size.
            if 16 * levels.len() <= BLOCK * self.bits {
                self.words.extend(levels.iter().copied().map(u16::from));
            } else {
                let mut block = [0u16; BLOCK];
                block.iter_mut().zip(levels).for_each(|(word, &level)| *word = level.into());
                pack_block(self.bits, &block, &mut self.words);
            }
        }
        self.chunk.extend_from_slice(self.words.to_byte_slice());
    }

    fn encoding(&self) -> CompressiveEncoding {
        if self.as_runs {
            return run_lengths(16);
        }
        let values = Some(Box::new(flat(self.bits)));
        let packed = pb21::OutOfLineBitpacking { uncompressed_bits_per_value: 16, values };
        encoding(Compression::OutOfLineBitpacking(Box::new(packed)))
    }
}

/// Definition levels in a page's own numbering, and the highest that it has a meaning for.
type OwnLevels<'a> = (Cow<'a, [u8]>, u8);

/// The layers that a page of `levels` records, and its definition levels if it needs any.
pub(super) fn definition_levels<'a>(levels: &'a RowLevels, nesting: &Nesting) -> (Vec<i32>, Option<OwnLevels<'a>>) {
    let numbering = nesting.shortest_numbering(|level| memchr::memchr(level, &levels.definition).is_some());
    let renumbered = || {
        if numbering.highest_level() == 1 {
            return levels.definition.iter().map(|&full| u8::from(full > 0)).collect();
        }
        let mut of_full = [0; 256];
        numbering.full_levels.iter().zip(0..).for_each(|(&full, own)| of_full[usize::from(full)] = own);
        levels.definition.iter().map(|&full| of_full[usize::from(full)]).collect()
    };
    let definition = (numbering.highest_level() > 0).then(|| {
        let own = if numbering.is_full() { levels.definition[..].into() } else { renumbered() };
        (own, numbering.highest_level())
    });
    (numbering.layers, definition)
}

/// The layers that a page of `levels` records, and the streams of levels that it needs, ready to be compressed.
fn streams<'a>(levels: &'a RowLevels, nesting: &Nesting) -> (Vec<i32>, [Option<Stream<'a>>; 2]) {
    let (layers, definition) = definition_levels(levels, nesting);
    let repetition = nesting.has_lists().then(|| Stream::new(levels.repetition[..].into(), nesting.row_start()));
    (layers, [repetition, definition.map(|(levels, highest)| Stream::new(levels, highest))])
}

/// The page of lists that are all null or empty. It has no chunks, but a buffer for each kind of level.
pub(super) fn page_without_values(levels: &RowLevels, nesting: &Nesting, version: FileVersion) -> (Layout, Vec<Bytes>) {
    let (layers, streams) = streams(levels, nesting);
    let is_compressed = version >= FileVersion::V2_2;
    let [(repetition, rep_compression), (definition, def_compression)] = streams.map(|stream| {
        let mut stream = stream.expect("a list without items has both kinds");
        if !is_compressed {
            return (stream.levels.iter().flat_map(|&level| [level, 0]).collect(), None);
        }
        stream.as_runs = stream.is_better_as_runs(MOST_CHUNK_VALUES);
        stream.compress(0..levels.count);
        let encoding = stream.encoding();
        (stream.chunk, Some(encoding))
    });
    let count = if is_compressed { levels.count as u64 } else { 0 };
    let layout = pb21::ConstantLayout {
        layers,
        inline_value: None,
        rep_compression,
        def_compression,
        num_rep_values: count,
        num_def_values: count,
    };
    (Layout::Structural(Structure::ConstantLayout(layout)), vec![repetition.into(), definition.into()])
}

/// The levels of a page that is being written, and how far its chunks have taken them.
pub(super) struct LevelChunks<'a> {
    /// A chunk of more values might have more levels than the format allows.
    pub most_values: usize,
    levels: &'a RowLevels,
    nesting: &'a Nesting,
    layers: Vec<i32>,
    repetition: Option<Stream<'a>>,
    definition: Option<Stream<'a>>,
    taken: usize,
    /// For each chunk: how many rows end in the chunk, and how many levels its unfinished last row has.
    row_index: Vec<u64>,
}

impl<'a> LevelChunks<'a> {
    /// Returns `None` if there are so many null or empty lists in a row that no chunk could span them.
    pub(super) fn new(levels: &'a RowLevels, nesting: &'a Nesting, version: FileVersion) -> Option<Self> {
        let (layers, [mut repetition, mut definition]) = streams(levels, nesting);
        let bits: usize = repetition.iter().chain(&definition).map(|stream| stream.bits).sum();
        let stretch = (CHUNK_LEVEL_BITS / bits.max(1)).min(u16::MAX.into()) / 2;
        // A chunk with fewer values than any stretch of levels cannot cover a whole stretch, so it spans two at most.
        let stretches = (0..levels.count / stretch).map(|index| index * stretch..(index + 1) * stretch);
        let fewest = stretches.map(|range| levels.slots_in(range, nesting)).min().unwrap_or(usize::MAX);
        (fewest > FEWEST_CHUNK_VALUES).then_some(())?;
        for stream in repetition.iter_mut().chain(&mut definition) {
            stream.as_runs = version >= FileVersion::V2_2 && stream.is_better_as_runs(stretch);
        }
        Some(Self {
            most_values: MOST_CHUNK_VALUES.min(1 << (fewest - 1).ilog2()),
            levels,
            nesting,
            layers,
            repetition,
            definition,
            taken: 0,
            row_index: Vec::new(),
        })
    }

    /// Moves to the levels of the next `values` values, and returns how many the chunk's header should record.
    ///
    /// The null and empty lists after a chunk's last value go to the next chunk, unless it `is_last`.
    pub(super) fn advance(&mut self, values: usize, is_last: bool) -> u16 {
        let mut end = if is_last { self.levels.count } else { self.taken };
        let mut missing = if is_last { 0 } else { values };
        while missing > 0 {
            let next = end..end + missing;
            end = next.end;
            missing -= self.levels.slots_in(next, self.nesting);
        }
        let range = self.taken..end;
        self.taken = end;
        if self.nesting.has_lists() {
            self.index_rows(range.clone());
        }
        self.repetition.iter_mut().chain(&mut self.definition).for_each(|stream| stream.compress(range.clone()));
        self.buffers().next().map_or(0, |_| range.len().try_into().expect("the chunk is within `most_values`"))
    }

    fn index_rows(&mut self, range: Range<usize>) {
        let row_start = self.nesting.row_start();
        let levels = &self.levels.repetition[range.clone()];
        let ends_with_row = self.levels.repetition.get(range.end).is_none_or(|&level| level == row_start);
        let ended = memchr_iter(row_start, &levels[1..]).count() + usize::from(ends_with_row);
        let last_start = || memrchr(row_start, levels).unwrap_or(0);
        let left_over = if ends_with_row { 0 } else { levels.len() - last_start() };
        self.row_index.extend([ended as u64, left_over as u64]);
    }

    /// The current chunk's buffers of levels.
    pub(super) fn buffers(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.repetition.iter().chain(&self.definition).map(|stream| &stream.chunk[..])
    }

    /// About how many bytes all chunks' levels take at most.
    pub(super) fn size_bytes(&self) -> usize {
        self.repetition.iter().chain(&self.definition).map(|stream| stream.levels.len() * stream.bits / 4).sum()
    }

    /// The part of the page's layout that concerns levels, and the buffer that indexes its rows if it needs one.
    pub(super) fn finish(self) -> (MiniBlockLayout, Option<Vec<u8>>) {
        let layout = MiniBlockLayout {
            rep_compression: self.repetition.as_ref().map(Stream::encoding),
            def_compression: self.definition.as_ref().map(Stream::encoding),
            repetition_index_depth: self.nesting.has_lists().into(),
            layers: self.layers,
            ..Default::default()
        };
        (layout, self.nesting.has_lists().then(|| self.row_index.to_byte_slice().to_vec()))
    }
}
