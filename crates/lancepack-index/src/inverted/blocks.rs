//! The blocks of a posting list: document numbers and frequencies, bit-packed but for the last few.

use std::sync::Arc;

use arrow::array::{ArrayRef, LargeBinaryArray, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;
use lance_bitpacking::{BitPacker, BitPacker4x, BitPacker8x};
use lancepack_fragment::FileReader;

use crate::Result;
use crate::files::metadata_value;

pub(super) const LARGEST_BLOCK: usize = 256;
const MOST_EXCEPTIONS: u32 = 31;

pub(super) fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(super) fn varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut value = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = *bytes.split_off_first()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn fixed(bytes: &mut &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?))
}

fn payload<'a, P: BitPacker>(bytes: &mut &'a [u8], bits: u8) -> Option<&'a [u8]> {
    bytes.split_off(..P::BLOCK_LEN / 8 * usize::from(bits)).filter(|_| bits <= 32)
}

fn put_payload<P: BitPacker>(out: &mut Vec<u8>, bits: u8, fill: impl FnOnce(&mut [u8]) -> usize) {
    let start = out.len();
    out.resize(start + P::BLOCK_LEN / 8 * usize::from(bits), 0);
    fill(&mut out[start..]);
}

/// Reads a bit width, and then a block of values of that width.
pub(super) fn unpack(bytes: &mut &[u8], values: &mut [u32]) -> Option<()> {
    let bits = *bytes.split_off_first()?;
    BitPacker4x::new().decompress(payload::<BitPacker4x>(bytes, bits)?, values, bits);
    Some(())
}

pub(super) fn pack(out: &mut Vec<u8>, values: &[u32]) {
    let packer = BitPacker4x::new();
    let bits = packer.num_bits(values);
    out.push(bits);
    put_payload::<BitPacker4x>(out, bits, |into| packer.compress(values, into, bits));
}

/// Reads the first value, a bit width, and then the differences between neighbouring values.
pub(super) fn unpack_ascending<P: BitPacker>(bytes: &mut &[u8], values: &mut [u32]) -> Option<()> {
    let first = fixed(bytes)?;
    let bits = *bytes.split_off_first()?;
    P::new().decompress_sorted(first, payload::<P>(bytes, bits)?, values, bits);
    Some(())
}

pub(super) fn pack_ascending<P: BitPacker>(out: &mut Vec<u8>, values: &[u32]) {
    let packer = P::new();
    let bits = packer.num_bits_sorted(values[0], values);
    out.extend(values[0].to_le_bytes());
    out.push(bits);
    put_payload::<P>(out, bits, |into| packer.compress_sorted(values[0], values, into, bits));
}

/// Reads a patched block, whose few large values are exceptions. It has a bit width, the number of exceptions, the
/// low bits of all values, and then the position and the high bits of each exception.
fn unpack_patched(bytes: &mut &[u8], values: &mut [u32]) -> Option<()> {
    let bits = *bytes.split_off_first()?;
    let exceptions = *bytes.split_off_first()?;
    BitPacker8x::new().decompress(payload::<BitPacker8x>(bytes, bits)?, values, bits);
    for _ in 0..exceptions {
        let position = usize::from(*bytes.split_off_first()?);
        values[position] |= varint(bytes)?.checked_shl(bits.into())?;
    }
    Some(())
}

fn pack_patched(out: &mut Vec<u8>, values: &[u32]) {
    let mut of_width = [0u32; 33];
    values.iter().for_each(|value| of_width[32 - value.leading_zeros() as usize] += 1);
    let exceptions = |bits: &u8| of_width[usize::from(*bits) + 1..].iter().sum::<u32>();
    let affordable = (0..=32).filter(|bits| exceptions(bits) <= MOST_EXCEPTIONS);
    let bits = affordable.min_by_key(|bits| 32 * u32::from(*bits) + 2 * exceptions(bits)).unwrap_or(32);
    let low: [u32; LARGEST_BLOCK] = std::array::from_fn(|row| (u64::from(values[row]) & ((1 << bits) - 1)) as u32);
    out.extend([bits, exceptions(&bits) as u8]);
    put_payload::<BitPacker8x>(out, bits, |into| BitPacker8x::new().compress(&low, into, bits));
    for (position, high) in
        values.iter().map(|&value| u64::from(value) >> bits).enumerate().filter(|(_, high)| *high > 0)
    {
        out.push(position as u8);
        put_varint(out, high);
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct BlockFormat {
    pub block_len: usize,
    /// Whether the last block has variable-length differences, and not plain numbers.
    varint_tail: bool,
}

impl BlockFormat {
    pub(super) const ALL: [Self; 3] = [
        Self { block_len: 128, varint_tail: false },
        Self { block_len: 128, varint_tail: true },
        Self { block_len: 256, varint_tail: true },
    ];

    pub(super) fn of(file: &FileReader) -> Result<Self> {
        let block_len = metadata_value(file, "posting_block_size")?.unwrap_or(128);
        let tail = file.schema().metadata("posting_tail_codec").unwrap_or("fixed32_v1");
        let name = |format: &Self| if format.varint_tail { "varint_delta_v1" } else { "fixed32_v1" };
        let feature = || lancepack_core::Error::UnsupportedFile {
            file: file.name(),
            feature: format!("blocks of {block_len} and {tail}"),
        };
        let is_named = |format: &Self| format.block_len == block_len && name(format) == tail;
        Ok(Self::ALL.into_iter().find(is_named).ok_or_else(feature)?)
    }

    /// Decodes a block of `count` postings.
    pub(super) fn decode(
        self,
        mut bytes: &[u8],
        count: usize,
        documents: &mut [u32],
        frequencies: &mut [u32],
    ) -> Option<()> {
        let bytes = &mut bytes;
        let documents = &mut documents[..count];
        let frequencies = &mut frequencies[..count];
        if self.block_len < LARGEST_BLOCK {
            let _best_score = fixed(bytes)?;
        }
        match count {
            LARGEST_BLOCK => {
                unpack_ascending::<BitPacker8x>(bytes, documents).and_then(|()| unpack_patched(bytes, frequencies))
            }
            _ if count == self.block_len => {
                unpack_ascending::<BitPacker4x>(bytes, documents).and_then(|()| unpack(bytes, frequencies))
            }
            _ => {
                let read = if self.varint_tail { varint } else { fixed };
                let mut last = 0u32;
                for document in documents {
                    *document = last.checked_add(read(bytes)?)?;
                    last = if self.varint_tail { *document } else { 0 };
                }
                frequencies.iter_mut().try_for_each(|frequency| read(bytes).map(|value| *frequency = value))
            }
        }
    }

    pub(super) fn encode(self, out: &mut Vec<u8>, best_score: f32, documents: &[u32], frequencies: &[u32]) {
        if self.block_len < LARGEST_BLOCK {
            out.extend(best_score.to_le_bytes());
        }
        if documents.len() == LARGEST_BLOCK {
            pack_ascending::<BitPacker8x>(out, documents);
            pack_patched(out, frequencies);
        } else if documents.len() == self.block_len {
            pack_ascending::<BitPacker4x>(out, documents);
            pack(out, frequencies);
        } else if self.varint_tail {
            let gaps = documents
                .iter()
                .scan(0, |last, &document| Some(document.wrapping_sub(std::mem::replace(last, document))));
            gaps.chain(frequencies.iter().copied()).for_each(|value| put_varint(out, value.into()));
        } else {
            out.extend(documents.iter().chain(frequencies).flat_map(|value| value.to_le_bytes()));
        }
    }
}

/// A column of lists of byte strings, being written.
pub(super) struct ByteListBuilder {
    pub bytes: Vec<u8>,
    item_ends: Vec<i64>,
    list_ends: Vec<i32>,
}

impl Default for ByteListBuilder {
    fn default() -> Self {
        Self { bytes: Vec::new(), item_ends: vec![0], list_ends: vec![0] }
    }
}

impl ByteListBuilder {
    pub(super) fn end_item(&mut self) {
        self.item_ends.push(self.bytes.len() as i64);
    }

    pub(super) fn end_list(&mut self) {
        self.list_ends.push(self.item_ends.len() as i32 - 1);
    }

    pub(super) fn list_offsets(&self) -> OffsetBuffer<i32> {
        OffsetBuffer::new(self.list_ends.clone().into())
    }

    pub(super) fn items(&mut self) -> ArrayRef {
        let ends = OffsetBuffer::new(std::mem::take(&mut self.item_ends).into());
        Arc::new(LargeBinaryArray::new(ends, std::mem::take(&mut self.bytes).into(), None))
    }

    pub(super) fn finish(mut self) -> ArrayRef {
        let items = self.items();
        list(OffsetBuffer::new(self.list_ends.into()), items)
    }
}

pub(super) fn list(offsets: OffsetBuffer<i32>, items: ArrayRef) -> ArrayRef {
    Arc::new(ListArray::new(Arc::new(Field::new_list_field(items.data_type().clone(), true)), offsets, items, None))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn blocks_round_trip(postings in prop::collection::vec((1..5000u32, prop_oneof![20 => 1..4u32, 1 => any::<u32>()]), 1..400)) {
            for format in BlockFormat::ALL {
                let postings = &postings[..postings.len().min(format.block_len)];
                let documents: Vec<u32> = postings.iter().scan(0, |last, (gap, _)| { *last += gap; Some(*last) }).collect();
                let frequencies: Vec<u32> = postings.iter().map(|(_, frequency)| *frequency).collect();
                let mut bytes = Vec::new();
                let mut decoded = (vec![0; postings.len()], vec![0; postings.len()]);
                format.encode(&mut bytes, 1.0, &documents, &frequencies);
                format.decode(&bytes, postings.len(), &mut decoded.0, &mut decoded.1).unwrap();
                prop_assert_eq!(decoded, (documents, frequencies));
            }
        }

        #[test]
        fn no_bytes_make_a_parser_panic(bytes in prop::collection::vec(prop_oneof![0..34u8, any::<u8>()], 0..1500)) {
            crate::fuzzing::parse_everything(&bytes);
        }
    }
}
