//! What the repack path asks of the buffer that collects a page's values.

use std::ops::Range;

use arrow::array::{ArrayData, ArrayDataBuilder};
use arrow::datatypes::DataType;
use bytes::Bytes;
use lance_encoding::format::pb21::full_zip_layout::Details;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lance_encoding::format::pb21::{CompressiveEncoding, FullZipLayout};
use lancepack_core::FileVersion;

use super::chunks::{ChunkWriter, Entries};
use super::decode::{Decoded, PageDictionary};
use super::level_chunks::definition_levels;
use super::nesting::{Nesting, RowLevels};
use super::strings::Strings;
use crate::file::full_zip::encode_row_ends;
use crate::file::page::Layout;

/// How a page's values are best stored.
pub(super) enum Form {
    /// As they are, by [`Values::write`].
    Chunks,
    /// As indices into their distinct values. The buffer is of no further use.
    Dictionary(Entries, Vec<u32>),
    /// One after another, without chunks. The buffer is of no further use.
    Zipped(LongStrings),
    /// In a layout that only the codec writes.
    ForCodec,
}

/// A leaf's values. A null has a slot too, whose content means nothing.
pub(super) trait Values: Send + Sync {
    fn len(&self) -> usize;

    fn size_bytes(&self) -> usize;

    /// Makes room for `values` more values, if their size is known in advance.
    fn reserve(&mut self, _values: usize) {}

    fn truncate(&mut self, len: usize);

    fn push_array(&mut self, array: &ArrayData);

    fn push_ranges(&mut self, chunk: &Decoded, ranges: &[Range<usize>]) -> Result<(), String>;

    /// Adds the entry of `dictionary` for each of `indices`.
    fn push_entries(&mut self, dictionary: &mut PageDictionary, indices: &[u32]);

    /// Whether all values are equal, and of a kind that the codec can store just once.
    fn is_constant(&self) -> bool {
        false
    }

    /// `nulls` has a definition level for each value, which is 0 where it is valid.
    fn choose_form(&mut self, nulls: Option<&[u8]>, version: FileVersion) -> Result<Form, String>;

    /// Adds all values to `writer`, and returns the encoding that they have there.
    fn write(&self, writer: &mut ChunkWriter) -> Result<CompressiveEncoding, String>;

    /// The values as an Arrow array that still lacks its nulls.
    fn into_array(self: Box<Self>, data_type: &DataType) -> Result<ArrayDataBuilder, String>;
}

/// Long strings outside any list, to be stored as a full-zip page. The codec could write the same page, but uses only
/// one thread for that on a machine with up to three cores.
pub(super) struct LongStrings {
    pub stored: Strings,
    pub encoding: CompressiveEncoding,
    /// The bytes of a length.
    pub width: usize,
}

impl LongStrings {
    /// Each row is its definition level if the page has any, and then, unless it is null, its length and its bytes.
    pub(super) fn into_page(self, levels: &RowLevels, nesting: &Nesting) -> (Layout, Vec<Bytes>) {
        let Self { stored, encoding, width } = self;
        let (layers, definition) = definition_levels(levels, nesting);
        let mut bytes = Vec::with_capacity(stored.bytes.len() + (1 + width) * stored.len());
        let mut row_ends = Vec::with_capacity(stored.len());
        for row in 0..stored.len() {
            let level = definition.as_ref().map(|(levels, _)| levels[row]);
            bytes.extend(level);
            if level.unwrap_or(0) == 0 {
                bytes.extend_from_slice(&(stored.get(row).len() as u64).to_le_bytes()[..width]);
                bytes.extend_from_slice(stored.get(row));
            }
            row_ends.push(bytes.len() as u64);
        }
        let layout = FullZipLayout {
            bits_def: definition.map_or(0, |(_, highest)| highest.ilog2() + 1),
            details: Some(Details::BitsPerOffset(8 * width as u32)),
            num_items: stored.len() as u32,
            num_visible_items: stored.len() as u32,
            value_compression: Some(encoding),
            layers,
            ..Default::default()
        };
        (Layout::Structural(Structure::FullZipLayout(layout)), vec![bytes.into(), encode_row_ends(&row_ends)])
    }
}
