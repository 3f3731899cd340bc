//! What the repack path asks of the buffer that collects a page's values.

use std::ops::Range;

use arrow::array::{ArrayData, ArrayDataBuilder};
use arrow::datatypes::DataType;
use lance_encoding::format::pb21::CompressiveEncoding;
use lancepack_core::FileVersion;

use super::chunks::{ChunkWriter, Entries};
use super::decode::{Decoded, PageDictionary};
use super::zipped::LongStrings;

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
