//! Frames chunks into a mini-block page.

use std::ops::Range;

use bytes::Bytes;
use lance_encoding::format::pb21::compressive_encoding::Compression;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lance_encoding::format::pb21::{self, CompressiveEncoding};
use lancepack_core::FileVersion;

use super::level_chunks::LevelChunks;
use crate::file::page::{Layout, encoding};

/// The distinct values of a page, whose chunks then hold indices into them.
pub(super) struct Entries {
    pub count: usize,
    pub encoding: CompressiveEncoding,
    pub bytes: Vec<u8>,
}

impl Entries {
    fn compressed(self) -> Self {
        let compressed = lz4::block::compress(&self.bytes, None, true).ok();
        let Some(bytes) = compressed.filter(|bytes| bytes.len() < self.bytes.len()) else { return self };
        let scheme = pb21::CompressionScheme::CompressionAlgorithmLz4.into();
        let compression = Some(pb21::BufferCompression { scheme, level: None });
        let general = pb21::General { compression, values: Some(Box::new(self.encoding)) };
        Self { count: self.count, encoding: encoding(Compression::General(Box::new(general))), bytes }
    }
}

pub(super) struct ChunkWriter<'a> {
    /// From 2.2 on, sizes have 32 bits, and a dictionary may be compressed.
    pub is_2_2: bool,
    levels: LevelChunks<'a>,
    values: usize,
    written_values: usize,
    value_buffers: usize,
    table: Vec<u8>,
    data: Vec<u8>,
}

impl<'a> ChunkWriter<'a> {
    /// Starts a page of `values` values.
    pub(super) fn new(version: FileVersion, levels: LevelChunks<'a>, values: usize) -> Self {
        let is_2_2 = version >= FileVersion::V2_2;
        Self { is_2_2, levels, values, written_values: 0, value_buffers: 1, table: Vec::new(), data: Vec::new() }
    }

    /// The most values that a chunk of this page may have. The number is a power of two, and at least 8.
    pub(super) fn most_chunk_values(&self) -> usize {
        self.levels.most_values
    }

    /// How many buffers of levels each chunk has.
    pub(super) fn level_buffers(&self) -> usize {
        self.levels.buffers().count()
    }

    /// The values of each chunk, if chunks have `wanted` values where they may. That must be a power of two.
    pub(super) fn even_chunks(&self, wanted: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let step = wanted.min(self.most_chunk_values());
        let values = self.values;
        (0..values).step_by(step).map(move |start| start..values.min(start + step))
    }

    /// Makes room for `bytes` of values, their levels and their framing.
    pub(super) fn reserve(&mut self, bytes: usize) {
        self.data.reserve(bytes + bytes / 32 + 4096 + self.levels.size_bytes());
    }

    /// Adds a chunk of `values` values: a power of two, unless it is the last.
    pub(super) fn push(&mut self, values: usize, buffers: &[&[u8]]) {
        self.written_values += values;
        self.value_buffers = buffers.len();
        let is_last = self.written_values == self.values;
        let start = self.data.len();
        let width = if self.is_2_2 { 4 } else { 2 };
        self.data.extend(self.levels.advance(values, is_last).to_le_bytes());
        for levels in self.levels.buffers() {
            self.data.extend(u16::try_from(levels.len()).expect("levels must fit the format").to_le_bytes());
        }
        buffers.iter().for_each(|buffer| self.data.extend(&buffer.len().to_le_bytes()[..width]));
        for buffer in [&[][..]].into_iter().chain(self.levels.buffers()).chain(buffers.iter().copied()) {
            self.data.extend_from_slice(buffer);
            self.data.resize(self.data.len().next_multiple_of(8), 0);
        }
        let words = (self.data.len() - start) / 8;
        let fits = (self.is_2_2 || words <= 4096) && (is_last || (values > 1 && values.is_power_of_two()));
        assert!(fits, "a chunk must fit the format");
        let word = (words - 1) << 4 | if is_last { 0 } else { values.ilog2() as usize };
        self.table.extend(&word.to_le_bytes()[..width]);
    }

    /// The layout and the buffers of the page, whose chunks hold values in the encoding `values`.
    pub(super) fn finish(self, values: CompressiveEncoding, dictionary: Option<Entries>) -> (Layout, Vec<Bytes>) {
        assert_eq!(self.written_values, self.values, "every value must be in a chunk");
        let (mut layout, row_index) = self.levels.finish();
        layout.value_compression = Some(values);
        layout.num_buffers = self.value_buffers as u64;
        layout.num_items = self.values as u64;
        layout.has_large_chunk = self.is_2_2;
        let mut buffers = vec![self.table.into(), self.data.into()];
        if let Some(entries) = dictionary {
            let entries = if self.is_2_2 { entries.compressed() } else { entries };
            layout.dictionary = Some(entries.encoding);
            layout.num_dictionary_items = entries.count as u64;
            buffers.push(entries.bytes.into());
        }
        buffers.extend(row_index.map(Bytes::from));
        (Layout::Structural(Structure::MiniBlockLayout(layout)), buffers)
    }
}
