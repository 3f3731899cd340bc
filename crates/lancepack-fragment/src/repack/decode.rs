//! Checks what the codec's decompressors make of a buffer, and gives it the form that the kernels work on.

use arrow::buffer::Buffer;
use bytes::Bytes;
use lance_encoding::compression::{BlockDecompressor, DecompressionStrategy, DefaultDecompressionStrategy};
use lance_encoding::data::DataBlock;
use lance_encoding::format::pb21::CompressiveEncoding;

use super::shape::ValueKind;

pub(super) type Problem = Box<dyn std::error::Error>;

/// The values of a chunk or a dictionary. Their count has been checked, and numbers are aligned.
#[derive(Default)]
pub(super) struct Decoded {
    pub bytes: Buffer,
    /// Where each string starts in `bytes`, and where the last ends.
    pub offsets: Vec<usize>,
    /// The FSST table that the strings are still compressed with.
    pub symbols: Option<Bytes>,
    /// A bit for each item of the vectors, if some may be null.
    pub item_validity: Option<Buffer>,
}

impl Decoded {
    pub(super) fn checked(block: DataBlock, kind: ValueKind, count: usize) -> Result<Self, Problem> {
        match (block, kind) {
            (DataBlock::FixedWidth(block), ValueKind::Booleans) if block.data.len() >= count.div_ceil(8) => {
                Ok(Self { bytes: block.data.into_buffer(), ..Default::default() })
            }
            (DataBlock::FixedWidth(block), ValueKind::Numbers(width) | ValueKind::Members(width))
                if block.data.len() >= count * width =>
            {
                let bytes = block.data.into_buffer().slice_with_length(0, count * width);
                Ok(Self { bytes: aligned(bytes, width), ..Default::default() })
            }
            (DataBlock::FixedSizeList(vectors), ValueKind::Vectors { items, item_bytes }) => {
                let (values, item_validity) = match *vectors.child {
                    DataBlock::Nullable(nullable) => {
                        let validity = nullable.nulls.into_buffer();
                        let validity = Some(validity).filter(|bits| 8 * bits.len() >= count * items);
                        (*nullable.data, Some(validity.ok_or("a chunk has too few bits")?))
                    }
                    values => (values, None),
                };
                Ok(Self { item_validity, ..Self::checked(values, ValueKind::Numbers(item_bytes), count * items)? })
            }
            (DataBlock::VariableWidth(block), ValueKind::Strings(width)) => {
                let offsets: Vec<_> = match width {
                    4 => first_of(&block.offsets, count + 1, |offset| u32::from_le_bytes(offset) as usize),
                    _ => first_of(&block.offsets, count + 1, |offset| u64::from_le_bytes(offset) as usize),
                };
                if offsets.len() <= count || !offsets.is_sorted() || offsets[count] > block.data.len() {
                    return Err("a chunk's offsets are wrong".into());
                }
                Ok(Self { bytes: block.data.into_buffer(), offsets, ..Default::default() })
            }
            _ => Err("a chunk has too few values".into()),
        }
    }

    pub(super) fn string(&self, index: usize) -> &[u8] {
        &self.bytes[self.offsets[index]..self.offsets[index + 1]]
    }
}

/// Moves `bytes`, if necessary, to an address where they can be read as numbers of `width` bytes.
pub(super) fn aligned(bytes: Buffer, width: usize) -> Buffer {
    match bytes.as_ptr().align_offset(width.next_power_of_two().min(8)) {
        0 => bytes,
        _ => Buffer::from_slice_ref(&*bytes),
    }
}

fn first_of<const WIDTH: usize>(bytes: &[u8], count: usize, parse: impl Fn([u8; WIDTH]) -> usize) -> Vec<usize> {
    bytes.as_chunks().0.iter().take(count).copied().map(parse).collect()
}

/// The dictionary of an input page.
pub(super) struct PageDictionary {
    pub entries: Decoded,
    pub count: usize,
    /// The index that each entry has in the page being built, once that is known.
    pub interned: Vec<u32>,
}

pub(super) fn block_decompressor(encoding: &CompressiveEncoding) -> Result<Box<dyn BlockDecompressor>, Problem> {
    Ok(DefaultDecompressionStrategy::default().create_block_decompressor(&encoding.clone().into())?)
}
