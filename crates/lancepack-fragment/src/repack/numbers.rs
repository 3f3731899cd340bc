//! Packs numbers: flat, bit-packed, run-length encoded or through a dictionary, whichever is smallest.

use arrow::array::{ArrayData, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, ToByteSlice};
use lance_encoding::format::pb21::compressive_encoding::Compression;
use lance_encoding::format::pb21::{self, CompressiveEncoding};

use super::bit_packing::{BLOCK, Word, pack_block};
use super::chunks::{ChunkWriter, Packed};
use super::decode::{Chunk, DecodedPage, Values};
use super::distinct::{MOST_DICTIONARY_ENTRIES, estimate_distinct};
use crate::file::page::{encoding, flat};

const FLAT_CHUNK_BYTES: usize = 4096;
const RUN_CHUNK_ROWS: usize = 2048;

#[derive(Default)]
pub(super) struct Numbers<T>(Vec<T>);

impl<T: Word> Numbers<T> {
    pub(super) fn size_bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }

    pub(super) fn reserve(&mut self, rows: usize) {
        self.0.reserve(rows);
    }

    pub(super) fn push_array(&mut self, array: &ArrayData) {
        self.0.extend_from_slice(&array.buffer::<T>(0)[..array.len()]);
    }

    pub(super) fn push_chunk(&mut self, chunk: &Chunk, page: &mut DecodedPage) -> Result<(), String> {
        match (&page.dictionary, &chunk.values) {
            (Some(Values::Numbers(entries)), Values::Numbers(indices)) => {
                let entries = entries.typed_data::<T>();
                let indices = indices.typed_data::<u32>();
                // Checking the largest index once, in a loop that vectorises, saves a check for each row.
                if (indices.iter().fold(0, |most, &index| index.max(most)) as usize) < entries.len() {
                    for range in chunk.rows {
                        self.0.extend(indices[range.clone()].iter().map(|&index| entries[index as usize]));
                    }
                    return Ok(());
                }
                chunk.each_index(entries.len(), |index| self.0.push(entries[index]))
            }
            (None, Values::Numbers(values)) => {
                let values = values.typed_data::<T>();
                chunk.rows.iter().for_each(|range| self.0.extend_from_slice(&values[range.clone()]));
                Ok(())
            }
            _ => Err("a page of numbers holds strings".into()),
        }
    }

    pub(super) fn finish(mut self, mut writer: ChunkWriter, data_type: &DataType) -> Result<Packed, String> {
        if let Some(nulls) = &writer.nulls {
            // The value under a null is arbitrary. Repeating the one before it keeps runs long and bit widths small.
            let mut previous = T::default();
            for (value, valid) in self.0.iter_mut().zip(nulls) {
                previous = if valid { *value } else { previous };
                *value = previous;
            }
        }
        let values = &self.0[..];
        let is_constant = writer.is_2_2 && writer.nulls.is_none() && values.iter().all(|value| *value == values[0]);
        if is_constant || writer.is_all_null() {
            let data = ArrayData::builder(data_type.clone()).len(values.len()).nulls(writer.nulls);
            let data = data.add_buffer(Buffer::from_vec(self.0)).build().map_err(|error| error.to_string())?;
            return Ok(Packed::ForCodec(make_array(data)));
        }
        let choice = Choice::of(values);
        let dictionary = (writer.is_2_2 && size_of::<T>() == 8).then(|| dictionary(values, choice.bytes)).flatten();
        let Some((entries, indices)) = dictionary else {
            let encoding = choice.write(values, &mut writer);
            return Ok(writer.finish(encoding));
        };
        writer.set_dictionary(flat(8 * size_of::<T>()), entries.len(), entries.to_byte_slice().to_vec());
        Ok(pack_indices(&indices, writer))
    }
}

pub(super) fn pack_indices(indices: &[u32], mut writer: ChunkWriter) -> Packed {
    let encoding = Choice::of(indices).write(indices, &mut writer);
    writer.finish(encoding)
}

/// The distinct values and each value's index among them, if that is clearly smaller than `bytes`.
fn dictionary<T: Word>(values: &[T], bytes: usize) -> Option<(Vec<T>, Vec<u32>)> {
    let is_worthwhile = |distinct: usize| {
        let index_bits = distinct.next_power_of_two().ilog2() as usize;
        distinct <= MOST_DICTIONARY_ENTRIES
            && values.len() * index_bits / 8 + distinct * size_of::<T>() < bytes / 10 * 9
    };
    is_worthwhile(estimate_distinct(values.len(), |at| values[at])).then_some(())?;
    let mut index_of = foldhash::HashMap::default();
    let mut entries = Vec::new();
    let mut indices = Vec::with_capacity(values.len());
    for block in values.chunks(BLOCK) {
        indices.extend(block.iter().map(|&value| {
            *index_of.entry(value).or_insert_with(|| {
                entries.push(value);
                entries.len() as u32 - 1
            })
        }));
        is_worthwhile(entries.len()).then_some(())?;
    }
    Some((entries, indices))
}

enum Method {
    Flat,
    /// With the bits that each block needs.
    BitPacked(Vec<usize>),
    Runs,
}

/// The method that packs some values best, and about how many bytes it takes.
struct Choice {
    method: Method,
    bytes: usize,
}

/// The bitwise OR of all values. It is computed in 16 independent lanes, so that the loop vectorises.
fn any_bits<T: Word>(block: &[T]) -> T {
    let (rows, rest) = block.as_chunks::<16>();
    let lanes = rows.iter().fold([T::default(); 16], |lanes, row| std::array::from_fn(|lane| lanes[lane] | row[lane]));
    lanes.iter().chain(rest).fold(T::default(), |all, &value| all | value)
}

impl Choice {
    fn of<T: Word>(values: &[T]) -> Self {
        let mut widths = Vec::with_capacity(values.len().div_ceil(BLOCK));
        let mut runs = 0;
        for (index, block) in values.chunks(BLOCK).enumerate() {
            let all: u64 = any_bits(block).into();
            widths.push((u64::BITS - all.leading_zeros()) as usize);
            // A sample of the blocks is enough to tell whether there are runs.
            if index % 8 == 0 {
                runs += 8.min(values.len().div_ceil(BLOCK) - index)
                    * (1 + block.iter().zip(&block[1..]).filter(|(a, b)| a != b).count());
            }
        }
        let packed_bytes = widths.iter().map(|bits| BLOCK * bits / 8 + 16).sum::<usize>();
        let run_bytes = (runs + values.len() / 255) * (size_of::<T>() + 1);
        // Flat reads fastest, so the others must save something.
        let flat_bytes = size_of_val(values);
        match packed_bytes.min(run_bytes) {
            bytes if bytes + flat_bytes / 128 >= flat_bytes => Self { method: Method::Flat, bytes: flat_bytes },
            bytes if bytes == packed_bytes => Self { method: Method::BitPacked(widths), bytes },
            bytes => Self { method: Method::Runs, bytes },
        }
    }

    fn write<T: Word>(self, values: &[T], writer: &mut ChunkWriter) -> CompressiveEncoding {
        writer.reserve(self.bytes);
        let bits = 8 * size_of::<T>();
        let chunks = |rows: usize| {
            values.chunks(rows).enumerate().map(move |(at, chunk)| (chunk, (at + 1) * rows >= values.len()))
        };
        let mut words: Vec<T> = Vec::new();
        match self.method {
            Method::Flat => {
                let rows = (FLAT_CHUNK_BYTES / size_of::<T>()).max(BLOCK);
                chunks(rows).for_each(|(chunk, last)| writer.push(chunk.len(), last, &[chunk.to_byte_slice()]));
                flat(bits)
            }
            Method::BitPacked(widths) => {
                for ((chunk, last), width) in chunks(BLOCK).zip(widths) {
                    words.clear();
                    words.push(T::usize_as(width));
                    match chunk.try_into() {
                        Ok(block) => pack_block(width, block, &mut words),
                        Err(_) => {
                            let padded = std::array::from_fn(|at| chunk.get(at).copied().unwrap_or_default());
                            pack_block(width, &padded, &mut words);
                        }
                    }
                    writer.push(chunk.len(), last, &[words.to_byte_slice()]);
                }
                let packed = pb21::InlineBitpacking { uncompressed_bits_per_value: bits as u64, values: None };
                encoding(Compression::InlineBitpacking(packed))
            }
            Method::Runs => {
                for (chunk, last) in chunks(RUN_CHUNK_ROWS) {
                    let runs = chunk.chunk_by(|a, b| a == b).flat_map(|run| run.chunks(255));
                    let (heads, lengths): (Vec<T>, Vec<u8>) = runs.map(|run| (run[0], run.len() as u8)).unzip();
                    writer.push(chunk.len(), last, &[heads.to_byte_slice(), &lengths]);
                }
                let runs = pb21::Rle { values: Some(Box::new(flat(bits))), run_lengths: Some(Box::new(flat(8))) };
                encoding(Compression::Rle(Box::new(runs)))
            }
        }
    }
}
