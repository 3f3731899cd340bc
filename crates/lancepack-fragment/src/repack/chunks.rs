//! Frames chunks into a mini-block page.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use arrow::datatypes::ToByteSlice;
use bytes::Bytes;
use lance_encoding::format::pb21::compressive_encoding::Compression;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lance_encoding::format::pb21::{self, CompressiveEncoding, MiniBlockLayout};

use super::bit_packing::{BLOCK, pack_block};
use super::decode::ValueKind;
use crate::FileVersion;
use crate::file::page::{ALL_VALID, Layout, NULLABLE, encoding, flat};

/// The result of packing: a finished page, or values that are left to the codec.
#[expect(clippy::large_enum_variant, reason = "it is returned once for each page, and never stored")]
pub(crate) enum Packed {
    Page(Layout, Vec<Bytes>),
    /// Values that the codec has a better layout for.
    ForCodec(ArrayRef),
}

pub(super) struct ChunkWriter {
    pub nulls: Option<NullBuffer>,
    pub kind: ValueKind,
    /// From 2.2 on, sizes have 32 bits, and a dictionary may hold numbers and be compressed.
    pub is_2_2: bool,
    table: Vec<u8>,
    data: Vec<u8>,
    rows: usize,
    buffers: usize,
    levels: Vec<u16>,
    dictionary: Option<(CompressiveEncoding, usize, Vec<u8>)>,
}

impl ChunkWriter {
    pub(super) fn new(version: FileVersion, nulls: Option<NullBuffer>, kind: ValueKind) -> Self {
        let is_2_2 = version >= FileVersion::V2_2;
        Self {
            nulls,
            kind,
            is_2_2,
            table: Vec::new(),
            data: Vec::new(),
            rows: 0,
            buffers: 1,
            levels: Vec::new(),
            dictionary: None,
        }
    }

    pub(super) fn is_all_null(&self) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.null_count() == nulls.len())
    }

    /// Makes room for `bytes` of values and their framing.
    pub(super) fn reserve(&mut self, bytes: usize) {
        self.data.reserve(bytes + bytes / 32 + 4096 + self.nulls.as_ref().map_or(0, |nulls| nulls.len() / 4));
    }

    /// Packs the definition levels of `rows` into one bit each, in blocks of 1,024. A last block of few rows is
    /// smaller as plain 16-bit levels.
    fn pack_levels(&mut self, rows: Range<usize>) {
        self.levels.clear();
        let Some(nulls) = &self.nulls else { return };
        for start in rows.clone().step_by(BLOCK) {
            let mut block = [0u16; BLOCK];
            let count = BLOCK.min(rows.end - start);
            block.iter_mut().zip(&nulls.slice(start, count)).for_each(|(level, valid)| *level = u16::from(!valid));
            if count > BLOCK / 16 {
                pack_block(1, &block, &mut self.levels)
            } else {
                self.levels.extend(&block[..count])
            }
        }
    }

    /// Adds a chunk of `rows` rows: a power of two, unless it is the `last`.
    pub(super) fn push(&mut self, rows: usize, last: bool, buffers: &[&[u8]]) {
        self.pack_levels(self.rows..self.rows + rows);
        self.rows += rows;
        self.buffers = buffers.len();
        let start = self.data.len();
        let width = if self.is_2_2 { 4 } else { 2 };
        let levels = self.nulls.as_ref().map(|_| self.levels.to_byte_slice());
        self.data.extend(levels.map_or(0, |_| rows as u16).to_le_bytes());
        self.data.extend(levels.into_iter().flat_map(|levels| (levels.len() as u16).to_le_bytes()));
        buffers.iter().for_each(|buffer| self.data.extend(&buffer.len().to_le_bytes()[..width]));
        for buffer in [&[][..]].into_iter().chain(levels).chain(buffers.iter().copied()) {
            self.data.extend_from_slice(buffer);
            self.data.resize(self.data.len().next_multiple_of(8), 0);
        }
        let words = (self.data.len() - start) / 8;
        assert!(words <= 4096 && (last || (rows > 1 && rows.is_power_of_two())), "a chunk must fit the format");
        let word = (words - 1) << 4 | if last { 0 } else { rows.ilog2() as usize };
        self.table.extend(&word.to_le_bytes()[..width]);
    }

    /// Makes the page's values indices into `entries` values, which `bytes` hold in `encoding`.
    pub(super) fn set_dictionary(&mut self, values: CompressiveEncoding, entries: usize, bytes: Vec<u8>) {
        let compressed = self.is_2_2.then(|| lz4::block::compress(&bytes, None, true).ok()).flatten();
        self.dictionary = Some(match compressed.filter(|compressed| compressed.len() < bytes.len()) {
            Some(compressed) => {
                let scheme = pb21::CompressionScheme::CompressionAlgorithmLz4.into();
                let compression = Some(pb21::BufferCompression { scheme, level: None });
                let general = pb21::General { compression, values: Some(Box::new(values)) };
                (encoding(Compression::General(Box::new(general))), entries, compressed)
            }
            None => (values, entries, bytes),
        });
    }

    pub(super) fn finish(self, values: CompressiveEncoding) -> Packed {
        let levels = pb21::OutOfLineBitpacking { uncompressed_bits_per_value: 16, values: Some(Box::new(flat(1))) };
        let mut layout = MiniBlockLayout {
            def_compression: self.nulls.as_ref().map(|_| encoding(Compression::OutOfLineBitpacking(Box::new(levels)))),
            value_compression: Some(values),
            layers: vec![if self.nulls.is_some() { NULLABLE } else { ALL_VALID }],
            num_buffers: self.buffers as u64,
            num_items: self.rows as u64,
            has_large_chunk: self.is_2_2,
            ..Default::default()
        };
        let mut buffers = vec![self.table.into(), self.data.into()];
        if let Some((values, entries, bytes)) = self.dictionary {
            layout.dictionary = Some(values);
            layout.num_dictionary_items = entries as u64;
            buffers.push(bytes.into());
        }
        Packed::Page(Layout::Structural(Structure::MiniBlockLayout(layout)), buffers)
    }
}
