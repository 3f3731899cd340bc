//! Packs booleans, a bit each.

use std::ops::Range;

use arrow::array::{ArrayData, ArrayDataBuilder};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::{DataType, ToByteSlice};
use lance_encoding::format::pb21::CompressiveEncoding;

use super::chunks::ChunkWriter;
use super::decode::{Decoded, PageDictionary};
use super::level_chunks::MOST_CHUNK_VALUES;
use super::shape::ValueKind;
use super::values::{Form, Values};
use crate::FileVersion;
use crate::wire::little_endian;

/// This many bits lie within eight bytes, wherever in a byte they start.
const STEP_BITS: usize = 56;

/// A bitmap whose unused bits are 0. Arrow's own builder takes several times as long to append a short range.
#[derive(Default)]
pub(super) struct Bits {
    words: Vec<u64>,
    len: usize,
}

impl Bits {
    /// Appends the `count` lowest bits of `word`, which are at most [`STEP_BITS`].
    fn push(&mut self, word: u64, count: usize) {
        let bits = u128::from(word & ((1 << count) - 1)) << (self.len % 64);
        let index = self.len / 64;
        if self.words.len() < index + 2 {
            self.words.resize(index + 64, 0);
        }
        self.words[index] |= bits as u64;
        self.words[index + 1] = (bits >> 64) as u64;
        self.len += count;
    }

    pub(super) fn push_range(&mut self, bitmap: &[u8], range: Range<usize>) {
        for start in range.clone().step_by(STEP_BITS) {
            let bytes = &bitmap[start / 8..];
            let word = bytes.first_chunk().map_or_else(|| little_endian(bytes), |word| u64::from_le_bytes(*word));
            self.push(word >> (start % 8), STEP_BITS.min(range.end - start));
        }
    }

    /// Appends set bits until there are `len` bits.
    pub(super) fn fill_to(&mut self, len: usize) {
        while self.len < len {
            self.push(u64::MAX, STEP_BITS.min(len - self.len));
        }
    }

    /// The bytes that hold `range`, which starts at a multiple of 8.
    pub(super) fn bytes(&self, range: Range<usize>) -> &[u8] {
        &self.words.to_byte_slice()[range.start / 8..range.end.div_ceil(8)]
    }

    pub(super) fn count_set(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub(super) fn into_buffer(self) -> BooleanBuffer {
        BooleanBuffer::new(Buffer::from_vec(self.words), 0, self.len)
    }
}

impl Values for Bits {
    fn len(&self) -> usize {
        self.len
    }

    fn size_bytes(&self) -> usize {
        self.len.div_ceil(8)
    }

    fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
        self.words.truncate(self.len / 64 + 1);
        if let Some(last) = self.words.last_mut() {
            *last &= (1 << (self.len % 64)) - 1;
        }
    }

    fn push_array(&mut self, array: &ArrayData) {
        self.push_range(&array.buffers()[0], array.offset()..array.offset() + array.len());
    }

    fn push_ranges(&mut self, chunk: &Decoded, ranges: &[Range<usize>]) -> Result<(), String> {
        ranges.iter().for_each(|range| self.push_range(&chunk.bytes, range.clone()));
        Ok(())
    }

    fn push_entries(&mut self, dictionary: &mut PageDictionary, indices: &[u32]) {
        for &index in indices {
            self.push_range(&dictionary.entries.bytes, index as usize..index as usize + 1);
        }
    }

    fn is_constant(&self) -> bool {
        [0, self.len].contains(&self.count_set())
    }

    fn choose_form(&mut self, _: Option<&[u8]>, _: FileVersion) -> Result<Form, String> {
        Ok(Form::Chunks)
    }

    fn write(&self, writer: &mut ChunkWriter) -> Result<CompressiveEncoding, String> {
        writer.reserve(self.size_bytes());
        writer.even_chunks(MOST_CHUNK_VALUES).for_each(|chunk| writer.push(chunk.len(), &[self.bytes(chunk)]));
        Ok(ValueKind::Booleans.plain(false))
    }

    fn into_array(self: Box<Self>, data_type: &DataType) -> Result<ArrayDataBuilder, String> {
        Ok(ArrayData::builder(data_type.clone()).len(self.len).add_buffer(self.into_buffer().into_inner()))
    }
}
