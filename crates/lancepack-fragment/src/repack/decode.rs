//! Opens a mini-block page and decodes it a chunk at a time.

use std::ops::Range;

use arrow::buffer::{Buffer, ScalarBuffer};
use bytes::Bytes;
use lance_encoding::buffer::LanceBuffer;
use lance_encoding::compression::{
    BlockDecompressor, DecompressionStrategy, DefaultDecompressionStrategy, MiniBlockDecompressor,
};
use lance_encoding::data::DataBlock;
use lance_encoding::format::pb21::compressive_encoding::Compression;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lance_encoding::format::pb21::{CompressionScheme, CompressiveEncoding, MiniBlockLayout};

use crate::Result;
use crate::file::compression::decompressed_bytes;
use crate::file::mini_block::{ChunkBuffers, chunk_table};
use crate::file::page::{ALL_VALID, Layout, NULLABLE, Page, flat};
use crate::wire::little_endian;
use lancepack_core::catch_panics;
use lancepack_store::Source;

pub(super) const MOST_CHUNK_ROWS: u64 = 1 << 15;

type Problem = Box<dyn std::error::Error>;

/// What a column holds, with the bytes of a number or of a string's offset.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ValueKind {
    Numbers(usize),
    Strings(usize),
}

/// Decoded values. Their count has been checked, and numbers are aligned.
pub(super) enum Values {
    Numbers(Buffer),
    Strings { offsets: Vec<usize>, bytes: Buffer },
}

/// Whether `encoding` is exactly one of those that we decode for values of this kind.
fn is_known_encoding(encoding: Option<&CompressiveEncoding>, kind: ValueKind) -> bool {
    match (encoding.and_then(|encoding| encoding.compression.as_ref()), kind) {
        (Some(Compression::Flat(_)), ValueKind::Numbers(width)) => encoding == Some(&flat(8 * width)),
        (Some(Compression::InlineBitpacking(packed)), ValueKind::Numbers(width)) => {
            packed.uncompressed_bits_per_value == 8 * width as u64 && packed.values.is_none()
        }
        (Some(Compression::OutOfLineBitpacking(packed)), ValueKind::Numbers(width)) => {
            packed.uncompressed_bits_per_value == 8 * width as u64
        }
        (Some(Compression::Rle(runs)), ValueKind::Numbers(_)) => {
            is_known_encoding(runs.values.as_deref(), kind) && runs.run_lengths.as_deref() == Some(&flat(8))
        }
        (Some(Compression::Variable(strings)), ValueKind::Strings(width)) => {
            strings.values.is_none() && strings.offsets.as_deref() == Some(&flat(8 * width))
        }
        _ => false,
    }
}

/// The encoding inside FSST, and its symbol table.
fn under_fsst(encoding: Option<&CompressiveEncoding>) -> (Option<&CompressiveEncoding>, Option<Bytes>) {
    match encoding.and_then(|encoding| encoding.compression.as_ref()) {
        Some(Compression::Fsst(fsst)) => (fsst.values.as_deref(), Some(fsst.symbol_table.clone())),
        _ => (encoding, None),
    }
}

/// The encoding inside LZ4, and whether there is any.
fn under_lz4(encoding: &CompressiveEncoding) -> (Option<&CompressiveEncoding>, bool) {
    match &encoding.compression {
        Some(Compression::General(general))
            if general.compression.is_some_and(|with| with.scheme() == CompressionScheme::CompressionAlgorithmLz4) =>
        {
            (general.values.as_deref(), true)
        }
        _ => (Some(encoding), false),
    }
}

/// Whether the repack path knows every encoding of `page`.
pub(super) fn recognises(page: &Page, kind: ValueKind) -> bool {
    let Layout::Structural(Structure::MiniBlockLayout(layout)) = &page.layout else { return false };
    let levels = match layout.layers[..] {
        [ALL_VALID] => layout.def_compression.is_none(),
        [NULLABLE] => is_known_encoding(layout.def_compression.as_ref(), ValueKind::Numbers(2)),
        _ => false,
    };
    let values = match &layout.dictionary {
        Some(dictionary) => {
            is_known_encoding(layout.value_compression.as_ref(), ValueKind::Numbers(4))
                && is_known_encoding(under_lz4(dictionary).0, kind)
                && layout.num_dictionary_items <= layout.num_items + 1
        }
        None if matches!(kind, ValueKind::Strings(_)) => {
            is_known_encoding(under_fsst(layout.value_compression.as_ref()).0, kind)
        }
        None => is_known_encoding(layout.value_compression.as_ref(), kind),
    };
    levels
        && values
        && (layout.rep_compression.is_none() && layout.num_items == page.rows && layout.num_buffers <= 2)
        && page.buffers.len() == 2 + usize::from(layout.dictionary.is_some())
}

/// A mini-block page in memory, and how far it has been decoded.
pub(crate) struct DecodedPage {
    pub(super) source: Source,
    pub(super) symbols: Option<Bytes>,
    pub(super) dictionary: Option<Values>,
    /// The id that each dictionary value has in the page being built, once that is known.
    pub(super) interned: Vec<u32>,
    layout: MiniBlockLayout,
    packed_dictionary: Option<Bytes>,
    data: Buffer,
    chunks: Vec<(Range<u32>, Range<u64>)>,
    next: usize,
    /// Whether the current chunk could not be decoded, which leaves it and the rest to the codec.
    declined: bool,
    values: Box<dyn MiniBlockDecompressor>,
    levels: Option<Box<dyn BlockDecompressor>>,
}

impl DecodedPage {
    /// Reads a page that a packer [accepts](super::Packer::accepts), unless it turns out to be one for the codec:
    /// framed in a way that we do not know, or with a dictionary of more than `most_dictionary_bytes`.
    pub(crate) async fn read(source: &Source, page: &Page, most_dictionary_bytes: u64) -> Result<Option<Self>> {
        let Layout::Structural(Structure::MiniBlockLayout(layout)) = &page.layout else { unreachable!("accepted") };
        let mut buffers = source.read_ranges(&page.buffers).await?;
        let chunks = chunk_table(&buffers[0], layout, buffers[1].len() as u64);
        let chunks = chunks.filter(|chunks| chunks.iter().all(|(rows, _)| rows.len() as u64 <= MOST_CHUNK_ROWS));
        let dictionary_bytes =
            buffers.get(2).map_or(Some(0), |bytes| decompressed_bytes(bytes, layout.dictionary.as_ref()));
        let fits = dictionary_bytes.is_some_and(|bytes| bytes <= most_dictionary_bytes);
        let Some(chunks) = chunks.filter(|_| fits) else { return Ok(None) };
        let (values, symbols) = under_fsst(layout.value_compression.as_ref());
        let codec = DefaultDecompressionStrategy::default();
        let decompressors = catch_panics(|| -> Result<_, Problem> {
            let values = codec.create_miniblock_decompressor(&values.ok_or("no encoding")?.clone().into(), &codec)?;
            let levels = layout.def_compression.clone().map(|levels| codec.create_block_decompressor(&levels.into()));
            Ok((values, levels.transpose()?))
        });
        let Ok((values, levels)) = decompressors else { return Ok(None) };
        Ok(Some(Self {
            source: source.clone(),
            symbols,
            dictionary: None,
            interned: Vec::new(),
            layout: layout.clone(),
            packed_dictionary: buffers.get(2).cloned(),
            data: buffers.swap_remove(1).into(),
            chunks,
            next: 0,
            declined: false,
            values,
            levels,
        }))
    }

    /// The share of the page's stored bytes that `rows` take.
    pub(super) fn share_bytes(&self, rows: &[Range<u32>]) -> u64 {
        self.data.len() as u64 * rows.iter().map(|range| range.len() as u64).sum::<u64>() / self.layout.num_items.max(1)
    }

    /// Moves to the next chunk, and returns its rows.
    pub(super) fn next_span(&mut self) -> Option<Range<u32>> {
        self.next += 1;
        self.chunks.get(self.next - 1).map(|(rows, _)| rows.clone())
    }

    /// The first row that is left to the codec, if any is.
    pub(crate) fn declined_from(&self) -> Option<u32> {
        self.declined.then(|| self.chunks[self.next - 1].0.start)
    }

    /// The definition levels and the values of the current chunk. Whether a failure is damage is for the codec to say.
    pub(super) fn decode_chunk(&mut self, kind: ValueKind) -> Option<(Option<ScalarBuffer<u16>>, Values)> {
        let decode = || {
            if let Some(packed) = self.packed_dictionary.take() {
                self.dictionary = Some(self.decode_dictionary(packed, kind)?);
            }
            self.decode(if self.dictionary.is_some() { ValueKind::Numbers(4) } else { kind })
        };
        let decoded = catch_panics(decode).ok();
        self.declined = decoded.is_none();
        decoded
    }

    fn decode(&self, kind: ValueKind) -> Result<(Option<ScalarBuffer<u16>>, Values), Problem> {
        let (rows, bytes) = &self.chunks[self.next - 1];
        let chunk = self.data.slice_with_length(bytes.start as usize, (bytes.end - bytes.start) as usize);
        let places = ChunkBuffers::parse(&chunk, &self.layout).ok_or("a chunk is cut short")?;
        let buffer = |place: Range<usize>| LanceBuffer::from(chunk.slice_with_length(place.start, place.len()));
        let levels = match self.levels.as_ref().zip(places.definition) {
            Some((levels, place)) => {
                match checked_values(
                    levels.decompress(Some(buffer(place)), rows.len() as u64)?,
                    ValueKind::Numbers(2),
                    rows.len(),
                )? {
                    Values::Numbers(levels) => Some(levels.into()),
                    Values::Strings { .. } => unreachable!("numbers were asked for"),
                }
            }
            None => None,
        };
        let buffers = places.values.into_iter().map(buffer).collect();
        Ok((levels, checked_values(self.values.decompress(buffers, rows.len() as u64)?, kind, rows.len())?))
    }

    fn decode_dictionary(&self, mut packed: Bytes, kind: ValueKind) -> Result<Values, Problem> {
        let (encoding, lz4) = under_lz4(self.layout.dictionary.as_ref().ok_or("no dictionary")?);
        if lz4 {
            packed = lz4::block::decompress(&packed, None)?.into();
        }
        let codec = DefaultDecompressionStrategy::default();
        let decompressor = codec.create_block_decompressor(&encoding.ok_or("no encoding")?.clone().into())?;
        let count = self.layout.num_dictionary_items;
        checked_values(decompressor.decompress(Some(LanceBuffer::from_bytes(packed, 8)), count)?, kind, count as usize)
    }
}

fn checked_values(block: DataBlock, kind: ValueKind, count: usize) -> Result<Values, Problem> {
    match (block, kind) {
        (DataBlock::FixedWidth(block), ValueKind::Numbers(width)) if block.data.len() >= count * width => {
            let buffer = block.data.into_buffer().slice_with_length(0, count * width);
            let aligned = buffer.as_ptr().align_offset(width) == 0;
            Ok(Values::Numbers(if aligned { buffer } else { Buffer::from_slice_ref(&*buffer) }))
        }
        (DataBlock::VariableWidth(block), ValueKind::Strings(width)) => {
            let offsets = block.offsets.chunks_exact(width).take(count + 1);
            let offsets: Vec<_> = offsets.map(|offset| little_endian(offset) as usize).collect();
            if offsets.len() <= count || !offsets.is_sorted() || offsets[count] > block.data.len() {
                return Err("a chunk's offsets are wrong".into());
            }
            Ok(Values::Strings { offsets, bytes: block.data.into_buffer() })
        }
        _ => Err("a chunk has too few values".into()),
    }
}

/// One decoded chunk, and the rows of it to keep.
pub(super) struct Chunk<'a> {
    /// The values, or their indices if the page has a dictionary.
    pub values: Values,
    /// Zero for a valid row.
    pub levels: Option<&'a [u16]>,
    pub rows: &'a [Range<usize>],
}

impl Chunk<'_> {
    /// Passes the dictionary index of each kept row to `push`. The index of a null means nothing, so it is 0.
    pub(super) fn each_index(&self, entries: usize, mut push: impl FnMut(usize)) -> Result<(), String> {
        let Values::Numbers(indices) = &self.values else { return Err("a dictionary's indices are strings".into()) };
        let indices = indices.typed_data::<u32>();
        for row in self.rows.iter().flat_map(Range::clone) {
            match indices[row] as usize {
                index if index < entries => push(index),
                _ if entries > 0 && self.levels.is_some_and(|levels| levels[row] != 0) => push(0),
                index => return Err(format!("a dictionary of {entries} values has no value {index}")),
            }
        }
        Ok(())
    }
}
