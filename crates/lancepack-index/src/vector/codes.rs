//! Codes that are not stored row by row within their partition.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, FixedSizeListArray, RecordBatch, UInt8Array};
use arrow::datatypes::{DataType, UInt8Type};
use lancepack_fragment::FileReader;
use serde_json::Value;

use crate::Result;
use crate::files::column;

const BLOCK_ROWS: usize = 32;
/// The extra bits of RQ are stored in blocks of this many dimensions.
pub(super) const BLOCKED_DIMENSIONS: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum CodeLayout {
    /// PQ: the first byte of every row, then the second of every row, and so on.
    Transposed,
    /// RQ: blocks of 32 rows with their nibbles interleaved, then the remaining rows transposed.
    Packed,
}

impl CodeLayout {
    /// The layout that the description of a quantizer names, unless its codes are stored row by row.
    pub(super) fn named_in(description: &Value) -> Option<Self> {
        let layouts = [("transposed", Self::Transposed), ("packed", Self::Packed)];
        layouts.into_iter().find(|(key, _)| description[key] == true).map(|(_, layout)| layout)
    }

    /// The codes of one whole partition, each of `width` bytes, row by row.
    pub(super) fn to_rows(self, stored: &[u8], width: usize) -> Vec<u8> {
        let rows = stored.len() / width;
        match self {
            Self::Transposed => transpose(stored, rows),
            Self::Packed => {
                move_nibbles(rows, width, stored, |row, nibble| place(row, nibble, rows, width), in_rows(width))
            }
        }
    }

    /// The inverse of [`to_rows`](Self::to_rows).
    pub(super) fn arrange(self, codes: &[u8], width: usize) -> Vec<u8> {
        let rows = codes.len() / width;
        match self {
            Self::Transposed => transpose(codes, width),
            Self::Packed => {
                move_nibbles(rows, width, codes, in_rows(width), |row, nibble| place(row, nibble, rows, width))
            }
        }
    }

    /// Keeps the codes of the live rows of one whole partition. It returns the column's name and its new array.
    pub(super) fn filter(
        self,
        file: &FileReader,
        batch: &RecordBatch,
        is_live: &BooleanArray,
    ) -> Result<(&'static str, ArrayRef)> {
        let name = if self == Self::Packed { "_rabit_codes" } else { "__pq_code" };
        let array = column(file, batch, name)?;
        let (DataType::FixedSizeList(item, width @ 1..), Some(lists)) =
            (array.data_type(), array.as_fixed_size_list_opt())
        else {
            return Err(file.damaged("its codes have no fixed size").into());
        };
        let old =
            lists.values().as_primitive_opt::<UInt8Type>().ok_or_else(|| file.damaged("its codes are not bytes"))?;
        let kept: Vec<usize> = is_live.values().set_indices().collect();
        let new = self.select(old.values(), *width as usize, &kept);
        Ok((name, Arc::new(FixedSizeListArray::new(item.clone(), *width, Arc::new(UInt8Array::from(new)), None))))
    }

    fn select(self, old: &[u8], width: usize, kept: &[usize]) -> Vec<u8> {
        let rows = old.len() / width;
        if self == Self::Transposed {
            let mut new = Vec::with_capacity(kept.len() * width);
            old.chunks(rows.max(1)).for_each(|bytes| new.extend(kept.iter().map(|&row| bytes[row])));
            return new;
        }
        let from = |row: usize, nibble| place(kept[row], nibble, rows, width);
        move_nibbles(kept.len(), width, old, from, |row, nibble| place(row, nibble, kept.len(), width))
    }
}

fn transpose(matrix: &[u8], columns: usize) -> Vec<u8> {
    let mut transposed = vec![0; matrix.len()];
    let rows = matrix.len() / columns.max(1);
    for (row, values) in matrix.chunks(columns.max(1)).enumerate() {
        values.iter().enumerate().for_each(|(column, &value)| transposed[column * rows + row] = value);
    }
    transposed
}

/// Copies each nibble of each row. `from` and `to` give its byte and its shift.
fn move_nibbles(
    rows: usize,
    width: usize,
    old: &[u8],
    from: impl Fn(usize, usize) -> (usize, usize),
    to: impl Fn(usize, usize) -> (usize, usize),
) -> Vec<u8> {
    let mut new = vec![0; rows * width];
    for row in 0..rows {
        for nibble in 0..2 * width {
            let (from, from_shift) = from(row, nibble);
            let (to, to_shift) = to(row, nibble);
            new[to] |= (old[from] >> from_shift & 0xf) << to_shift;
        }
    }
    new
}

fn in_rows(width: usize) -> impl Fn(usize, usize) -> (usize, usize) {
    move |row, nibble| (row * width + nibble / 2, nibble % 2 * 4)
}

/// The byte and the shift at which a packed partition of `rows` keeps one nibble of a row's code.
#[inline]
fn place(row: usize, nibble: usize, rows: usize, width: usize) -> (usize, usize) {
    let packed_rows = rows / BLOCK_ROWS * BLOCK_ROWS;
    if row >= packed_rows {
        return (packed_rows * width + nibble / 2 * (rows - packed_rows) + row - packed_rows, nibble % 2 * 4);
    }
    // A block has 16 bytes for each nibble of the code. Their low halves hold rows 0, 8, 1, 9 and so on up to 15, and
    // their high halves rows 16 to 31 in the same order.
    let slot = row % 8 * 2 + row % 16 / 8;
    (row / BLOCK_ROWS * BLOCK_ROWS * width + nibble * 16 + slot, row % BLOCK_ROWS / 16 * 4)
}

/// Appends the extra bits of one RQ code, laid out so that a search unpacks sixteen dimensions with a few shifts.
pub(super) fn put_blocked(out: &mut Vec<u8>, values: &[u8], bits: u8) {
    let (whole, rest) = values.as_chunks::<BLOCKED_DIMENSIONS>();
    let padded = (!rest.is_empty()).then(|| std::array::from_fn(|place| rest.get(place).copied().unwrap_or(0)));
    for values in whole.iter().chain(&padded) {
        // Four extra bits are the default, so they are put sixteen dimensions at a time.
        if bits == 4 {
            for [low, high] in values.as_chunks::<8>().0.as_chunks().0 {
                out.extend((u64::from_le_bytes(*low) | u64::from_le_bytes(*high) << 4).to_le_bytes());
            }
            continue;
        }
        let start = out.len();
        out.resize(start + 8 * usize::from(bits), 0);
        let block = &mut out[start..];
        for (dimension, &value) in values.iter().enumerate() {
            let (run, lane) = (dimension / 16, dimension % 16);
            match bits {
                1 => block[dimension / 8] |= value << (dimension % 8),
                2 | 3 => block[lane] |= (value & 3) << (2 * run),
                5 => block[run / 2 * 16 + lane] |= (value & 0xf) << (run % 2 * 4),
                6 | 7 if run < 3 => block[dimension] |= value & 0x3f,
                // The last run is spread over the two spare bits of the other three.
                6 | 7 => (0..3).for_each(|part| block[16 * part + lane] |= value >> (2 * part) << 6),
                _ => block[dimension] = value,
            }
            // Where the width is odd, the highest bits of all dimensions follow in eight bytes of their own.
            if matches!(bits, 3 | 5 | 7) {
                block[8 * usize::from(bits - 1) + lane % 8] |= value >> (bits - 1) << (2 * run + lane / 8);
            }
        }
    }
}

/// The inverse of [`put_blocked`], with zeros for the dimensions that fill the last block.
pub(super) fn read_blocked(bytes: &[u8], bits: u8) -> Vec<u8> {
    let value = |block: &[u8], dimension: usize| {
        let (run, lane) = (dimension / 16, dimension % 16);
        let low = match bits {
            1 => block[dimension / 8] >> (dimension % 8) & 1,
            2 | 3 => block[lane] >> (2 * run) & 3,
            4 => block[8 * run + lane % 8] >> (lane / 8 * 4) & 0xf,
            5 => block[run / 2 * 16 + lane] >> (run % 2 * 4) & 0xf,
            6 | 7 if run < 3 => block[dimension] & 0x3f,
            6 | 7 => (0..3).map(|part| block[16 * part + lane] >> 6 << (2 * part)).sum(),
            _ => block[dimension],
        };
        let highest = || block[8 * usize::from(bits - 1) + lane % 8] >> (2 * run + lane / 8) & 1;
        if matches!(bits, 3 | 5 | 7) { low | highest() << (bits - 1) } else { low }
    };
    let blocks = bytes.chunks(8 * usize::from(bits));
    blocks.flat_map(|block| (0..BLOCKED_DIMENSIONS).map(move |dimension| value(block, dimension))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extra_bits_come_back_at_every_width() {
        for bits in 1..=8 {
            let values = Vec::from_iter((0..150u32).map(|n| (n.wrapping_mul(2_654_435_761) >> (32 - bits)) as u8));
            let mut stored = Vec::new();
            put_blocked(&mut stored, &values, bits);
            assert_eq!(read_blocked(&stored, bits), [values, vec![0; 42]].concat());
        }
    }

    #[test]
    fn codes_come_back_from_either_layout_at_any_number_of_rows() {
        for layout in [CodeLayout::Transposed, CodeLayout::Packed] {
            for rows in [0, 1, 31, 32, 70] {
                let codes: Vec<u8> = (0..3 * rows).map(|byte| (byte * 37) as u8).collect();
                let stored = layout.arrange(&codes, 3);
                assert_eq!(layout.to_rows(&stored, 3), codes);
                let kept: Vec<usize> = (rows / 2..rows).collect();
                assert_eq!(layout.to_rows(&layout.select(&stored, 3, &kept), 3), codes[rows / 2 * 3..]);
            }
        }
    }
}
