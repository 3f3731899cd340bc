//! Packs booleans, a bit each.

use std::ops::Range;

use arrow::array::{ArrayData, ArrayDataBuilder};
use arrow::datatypes::DataType;
use lance_encoding::format::pb21::CompressiveEncoding;
use lancepack_core::FileVersion;

use super::chunks::ChunkWriter;
use super::decode::{Decoded, PageDictionary};
use super::level_chunks::MOST_CHUNK_VALUES;
use super::shape::ValueKind;
use super::values::{Form, Values};
use crate::bits::Bits;

#[derive(Default)]
pub(super) struct Booleans(Bits);

impl Values for Booleans {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn size_bytes(&self) -> usize {
        self.0.size_bytes()
    }

    fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    fn push_array(&mut self, array: &ArrayData) {
        self.0.push_range(&array.buffers()[0], array.offset()..array.offset() + array.len());
    }

    fn push_ranges(&mut self, chunk: &Decoded, ranges: &[Range<usize>]) -> Result<(), String> {
        ranges.iter().for_each(|range| self.0.push_range(&chunk.bytes, range.clone()));
        Ok(())
    }

    fn push_entries(&mut self, _: &mut PageDictionary, _: &[u32]) {
        unreachable!("no page of booleans with a dictionary is accepted");
    }

    fn is_constant(&self) -> bool {
        [0, self.len()].contains(&self.0.count_set())
    }

    fn choose_form(&mut self, _: Option<&[u8]>, _: FileVersion) -> Result<Form, String> {
        Ok(Form::Chunks)
    }

    fn write(&self, writer: &mut ChunkWriter) -> Result<CompressiveEncoding, String> {
        writer.reserve(self.size_bytes());
        writer.even_chunks(MOST_CHUNK_VALUES).for_each(|chunk| writer.push(chunk.len(), &[self.0.bytes(chunk)]));
        Ok(ValueKind::Booleans.plain(false))
    }

    fn into_array(self: Box<Self>, data_type: &DataType) -> Result<ArrayDataBuilder, String> {
        Ok(ArrayData::builder(data_type.clone()).len(self.len()).add_buffer(self.0.into_buffer().into_inner()))
    }
}
