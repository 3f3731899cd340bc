//! Codes that are not stored row by row within their partition.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, FixedSizeListArray, RecordBatch, UInt8Array};
use arrow::datatypes::{DataType, UInt8Type};
use lancepack_fragment::FileReader;
use serde_json::Value;

use crate::Result;
use crate::files::{column, metadata_value};

const BLOCK_ROWS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum CodeLayout {
    /// PQ: the first byte of every row, then the second of every row, and so on.
    Transposed,
    /// RQ: blocks of 32 rows with their nibbles interleaved, then the remaining rows transposed.
    Packed,
}

impl CodeLayout {
    pub(super) fn of(file: &FileReader) -> Result<Option<Self>> {
        let list = metadata_value::<Value>(file, "storage_metadata")?.unwrap_or_default();
        let about: Value =
            serde_json::from_str(list[0].as_str().unwrap_or("{}")).map_err(|error| file.damaged(error))?;
        Ok([("transposed", Self::Transposed), ("packed", Self::Packed)]
            .into_iter()
            .find(|(key, _)| about[key] == true)
            .map(|(_, codes)| codes))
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
        let mut new = vec![0; kept.len() * width];
        for (new_row, &old_row) in kept.iter().enumerate() {
            for nibble in 0..2 * width {
                let (from, from_shift) = place(old_row, nibble, rows, width);
                let (to, to_shift) = place(new_row, nibble, kept.len(), width);
                new[to] |= (old[from] >> from_shift & 0xf) << to_shift;
            }
        }
        new
    }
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
