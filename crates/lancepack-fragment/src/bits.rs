//! A bitmap that is quick to append short ranges to. Arrow's own builder takes several times as long.

use std::ops::Range;

use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::ToByteSlice;
use lancepack_core::wire::little_endian;

/// This many bits lie within eight bytes, wherever in a byte they start.
const STEP_BITS: usize = 56;

/// A growing bitmap, whose unused bits are 0.
#[derive(Default)]
pub(crate) struct Bits {
    words: Vec<u64>,
    len: usize,
}

impl Bits {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.len.div_ceil(8)
    }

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

    pub(crate) fn push_range(&mut self, bitmap: &[u8], range: Range<usize>) {
        for start in range.clone().step_by(STEP_BITS) {
            let bytes = &bitmap[start / 8..];
            let word = bytes.first_chunk().map_or_else(|| little_endian(bytes), |word| u64::from_le_bytes(*word));
            self.push(word >> (start % 8), STEP_BITS.min(range.end - start));
        }
    }

    /// Appends `bit` until there are `len` bits.
    pub(crate) fn fill_to(&mut self, len: usize, bit: bool) {
        while self.len < len {
            self.push(if bit { u64::MAX } else { 0 }, STEP_BITS.min(len - self.len));
        }
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
        self.words.truncate(self.len / 64 + 1);
        if let Some(last) = self.words.last_mut() {
            *last &= (1 << (self.len % 64)) - 1;
        }
    }

    /// The bytes that hold `range`, which starts at a multiple of 8.
    pub(crate) fn bytes(&self, range: Range<usize>) -> &[u8] {
        &self.words.to_byte_slice()[range.start / 8..range.end.div_ceil(8)]
    }

    pub(crate) fn count_set(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub(crate) fn into_buffer(self) -> BooleanBuffer {
        BooleanBuffer::new(Buffer::from_vec(self.words), 0, self.len)
    }
}
