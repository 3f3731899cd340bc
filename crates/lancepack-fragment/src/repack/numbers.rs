//! Packs numbers: flat, bit-packed, run-length encoded or through a dictionary, whichever is smallest.

use std::ops::Range;

use arrow::array::{ArrayData, ArrayDataBuilder};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, ToByteSlice};
use lance_encoding::format::pb21;
use lance_encoding::format::pb21::CompressiveEncoding;
use lance_encoding::format::pb21::compressive_encoding::Compression;
use lancepack_core::FileVersion;

use super::chunks::{ChunkWriter, Entries};
use super::decode::{Decoded, PageDictionary, aligned};
use super::distinct::{dictionary, repeat_over_nulls};
use super::level_chunks::{LONGEST_RUN, run_lengths};
use super::slices::{BLOCK, Word, any_bits, append_ranges, count_runs, pack_block};
use super::values::{Form, Values};
use crate::file::page::{encoding, flat};

const FLAT_CHUNK_BYTES: usize = 4096;
const RUN_CHUNK_VALUES: usize = 2048;

#[derive(Default)]
pub(super) struct Numbers<T>(pub Vec<T>);

impl<T: Word> Values for Numbers<T> {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn size_bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }

    fn reserve(&mut self, values: usize) {
        self.0.reserve(values);
    }

    fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    fn push_array(&mut self, array: &ArrayData) {
        // The bytes of a fixed-size binary array need not be aligned.
        let width = size_of::<T>();
        let bytes = array.buffers()[0].slice_with_length(array.offset() * width, array.len() * width);
        self.0.extend_from_slice(aligned(bytes, width).typed_data());
    }

    fn push_ranges(&mut self, chunk: &Decoded, ranges: &[Range<usize>]) -> Result<(), String> {
        append_ranges(&mut self.0, chunk.bytes.typed_data(), ranges);
        Ok(())
    }

    fn push_entries(&mut self, dictionary: &mut PageDictionary, indices: &[u32]) {
        let entries = dictionary.entries.bytes.typed_data::<T>();
        self.0.extend(indices.iter().map(|&index| entries[index as usize]));
    }

    fn is_constant(&self) -> bool {
        self.0.iter().all(|value| *value == self.0[0])
    }

    fn choose_form(&mut self, nulls: Option<&[u8]>, version: FileVersion) -> Result<Form, String> {
        nulls.inspect(|nulls| repeat_over_nulls(&mut self.0, nulls));
        // Lance uses a dictionary only for numbers of this width or more, and only from version 2.2 on.
        let may_index = version >= FileVersion::V2_2 && size_of::<T>() == 8;
        let indexed = may_index.then(|| dictionary(&self.0, || Choice::of(&self.0, true).bytes)).flatten();
        Ok(indexed.map_or(Form::Chunks, |(entries, indices)| {
            let bytes = entries.to_byte_slice().to_vec();
            Form::Dictionary(Entries { count: entries.len(), encoding: flat(8 * size_of::<T>()), bytes }, indices)
        }))
    }

    fn write(&self, writer: &mut ChunkWriter) -> Result<CompressiveEncoding, String> {
        let choice = Choice::of(&self.0, writer.most_chunk_values() >= BLOCK);
        writer.reserve(choice.bytes);
        Ok(match choice.method {
            Method::Flat => write_flat(&self.0, writer),
            Method::BitPacked(widths) => write_bit_packed(&self.0, &widths, writer),
            Method::Runs => write_runs(&self.0, writer),
        })
    }

    fn into_array(self: Box<Self>, data_type: &DataType) -> Result<ArrayDataBuilder, String> {
        Ok(ArrayData::builder(data_type.clone()).len(self.len()).add_buffer(Buffer::from_vec(self.0)))
    }
}

enum Method {
    Flat,
    /// Bit-packing, with the width that each block needs.
    BitPacked(Vec<usize>),
    Runs,
}

/// The method that packs some values best, and about how many bytes it takes.
struct Choice {
    method: Method,
    bytes: usize,
}

impl Choice {
    /// Bit-packing takes a whole block for each chunk, so it needs chunks that `fit_blocks`.
    fn of<T: Word>(values: &[T], fit_blocks: bool) -> Self {
        let blocks = values.len().div_ceil(BLOCK);
        let mut widths = Vec::with_capacity(blocks);
        let mut runs = 0;
        for (index, block) in values.chunks(BLOCK).enumerate() {
            let all: u64 = any_bits(block).into();
            widths.push((u64::BITS - all.leading_zeros()) as usize);
            // A sample of the blocks is enough to tell whether there are runs.
            if index % 8 == 0 {
                runs += 8.min(blocks - index) * count_runs(block);
            }
        }
        let packed_bytes = if fit_blocks { widths.iter().map(|bits| BLOCK * bits / 8 + 16).sum() } else { usize::MAX };
        let run_bytes = (runs + values.len() / LONGEST_RUN) * (size_of::<T>() + 1);
        // Flat reads fastest, so another method must be clearly smaller to win.
        let flat_bytes = size_of_val(values);
        match packed_bytes.min(run_bytes) {
            bytes if bytes + flat_bytes / 128 >= flat_bytes => Self { method: Method::Flat, bytes: flat_bytes },
            bytes if bytes == packed_bytes => Self { method: Method::BitPacked(widths), bytes },
            bytes => Self { method: Method::Runs, bytes },
        }
    }
}

fn write_flat<T: Word>(values: &[T], writer: &mut ChunkWriter) -> CompressiveEncoding {
    for chunk in writer.even_chunks((FLAT_CHUNK_BYTES / size_of::<T>()).max(BLOCK)) {
        writer.push(chunk.len(), &[values[chunk].to_byte_slice()]);
    }
    flat(8 * size_of::<T>())
}

/// A chunk is the width of its values, and then a block of them.
fn write_bit_packed<T: Word>(values: &[T], widths: &[usize], writer: &mut ChunkWriter) -> CompressiveEncoding {
    let mut words = Vec::new();
    for (chunk, &width) in values.chunks(BLOCK).zip(widths) {
        words.clear();
        words.push(T::usize_as(width));
        match chunk.try_into() {
            Ok(block) => pack_block(width, block, &mut words),
            Err(_) => {
                pack_block(width, &std::array::from_fn(|at| chunk.get(at).copied().unwrap_or_default()), &mut words)
            }
        }
        writer.push(chunk.len(), &[words.to_byte_slice()]);
    }
    let packed = pb21::InlineBitpacking { uncompressed_bits_per_value: 8 * size_of::<T>() as u64, values: None };
    encoding(Compression::InlineBitpacking(packed))
}

/// A chunk is a buffer with the value of each run, and one with its length.
fn write_runs<T: Word>(values: &[T], writer: &mut ChunkWriter) -> CompressiveEncoding {
    let mut heads = Vec::new();
    let mut lengths = Vec::new();
    for chunk in writer.even_chunks(RUN_CHUNK_VALUES) {
        heads.clear();
        lengths.clear();
        let mut rest = &values[chunk.clone()];
        while !rest.is_empty() {
            // No run in a block is too long, and the starts of its runs are found without a branch for each value.
            let block = &rest[..rest.len().min(LONGEST_RUN)];
            let mut starts = [0u8; 256];
            let mut runs = 1u8;
            for (position, pair) in (1..=u8::MAX).zip(block.windows(2)) {
                starts[usize::from(runs)] = position;
                runs += u8::from(pair[0] != pair[1]);
            }
            starts[usize::from(runs)] = block.len() as u8;
            // The last run may go on beyond the block, so the next block begins with it.
            let runs = usize::from(runs) - usize::from(runs > 1 && block.len() < rest.len());
            heads.extend(starts[..runs].iter().map(|&start| block[usize::from(start)]));
            lengths.extend(starts[..=runs].windows(2).map(|pair| pair[1] - pair[0]));
            rest = &rest[starts[runs].into()..];
        }
        writer.push(chunk.len(), &[heads.to_byte_slice(), &lengths]);
    }
    run_lengths(8 * size_of::<T>())
}
