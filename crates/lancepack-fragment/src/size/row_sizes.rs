//! The decoded sizes of the rows of one column.

use std::ops::Range;

use arrow::datatypes::DataType;

use crate::Field;
use crate::data_types::fixed_width;
use crate::file::dictionary::has_narrow_keys;

/// The decoded bytes of one column's rows, as a running total that is kept at the end of each block of rows.
///
/// A block's rows are of one size, or are small together, so sizes within it can be interpolated.
#[derive(Debug)]
pub(crate) struct RowSizes {
    /// Pairs of a row and the total bytes of all rows before it.
    totals: Vec<(u64, u64)>,
    /// Neighbouring blocks are merged up to this size.
    block_bytes: u64,
    /// The bytes of a row that has not ended yet.
    pub(super) open_bytes: u64,
    pub(super) overhead_bytes: u64,
    /// How many of the column's rows make one row of the table: several under a fixed-size list of structs.
    pub(super) rows_per_row: u64,
    /// The rows that no batch may run across.
    pub(super) breaks: Vec<u64>,
}

impl RowSizes {
    pub(crate) fn new(target_bytes: u64) -> Self {
        let block_bytes = target_bytes / 4;
        Self {
            totals: vec![(0, 0)],
            block_bytes,
            open_bytes: 0,
            overhead_bytes: 0,
            rows_per_row: 1,
            breaks: Vec::new(),
        }
    }

    pub(crate) fn uniform(rows: u64, row_bytes: u64) -> Self {
        let mut sizes = Self::new(0);
        sizes.push(rows, rows.saturating_mul(row_bytes));
        sizes
    }

    /// Whether rows of this total size need not be told apart.
    pub(crate) fn is_small(&self, bytes: u64) -> bool {
        bytes <= self.block_bytes
    }

    pub(super) fn rows(&self) -> u64 {
        self.totals[self.totals.len() - 1].0
    }

    /// Adds `bytes`, and then ends `rows` rows. If `rows` is 0, the bytes count for the next row that ends.
    pub(crate) fn push(&mut self, rows: u64, bytes: u64) {
        self.open_bytes = self.open_bytes.saturating_add(bytes);
        if rows == 0 {
            return;
        }
        let (row, total) = self.totals[self.totals.len() - 1];
        let end = (row.saturating_add(rows), total.saturating_add(std::mem::take(&mut self.open_bytes)));
        match &mut self.totals[..] {
            [.., (_, before), last] if end.1 - *before <= self.block_bytes => *last = end,
            _ => self.totals.push(end),
        }
    }

    pub(super) fn note_overhead(&mut self, bytes: u64) {
        self.overhead_bytes = self.overhead_bytes.max(bytes);
    }

    fn before(&self, row: u64) -> u64 {
        let row = row.saturating_mul(self.rows_per_row);
        let next = self.totals.partition_point(|&(end, _)| end <= row);
        let (start, before) = self.totals[next - 1];
        let Some(&(end, after)) = self.totals.get(next) else { return before };
        before + (u128::from(after - before) * u128::from(row - start) / u128::from(end - start)) as u64
    }
}

/// The bytes of `rows` in all of `columns`.
pub(crate) fn total_bytes(columns: &[RowSizes], rows: Range<u64>) -> u64 {
    let of_column = |column: &RowSizes| column.before(rows.end).saturating_sub(column.before(rows.start));
    columns.iter().map(of_column).fold(0, u64::saturating_add)
}

/// What every value of a type takes, null or not, with its levels.
pub(crate) fn slot_bytes(data_type: &DataType) -> u64 {
    const LEVEL_BYTES: u64 = 4;
    LEVEL_BYTES.saturating_add(value_bytes(data_type))
}

fn value_bytes(data_type: &DataType) -> u64 {
    match data_type {
        DataType::FixedSizeList(item, count) => value_bytes(item.data_type()).saturating_mul(*count as u64),
        DataType::Struct(members) => {
            members.iter().map(|member| value_bytes(member.data_type())).fold(0, u64::saturating_add)
        }
        DataType::Dictionary(keys, values) => value_bytes(keys).saturating_add(value_bytes(values)),
        DataType::Null | DataType::Boolean => 1,
        // Strings and lists have an offset.
        other => fixed_width(other).unwrap_or(8) as u64,
    }
}

/// Whether values have bytes of their own, beyond their slots.
pub(super) fn has_variable_width(data_type: &DataType) -> bool {
    match data_type {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary | DataType::LargeBinary => true,
        DataType::Struct(members) => members.iter().any(|member| has_variable_width(member.data_type())),
        DataType::Dictionary(_, values) => has_variable_width(values),
        _ => false,
    }
}

/// Makes up for any rows that the page's measurement did not account for.
pub(super) fn end_page(sizes: &mut RowSizes, leaf: &Field, end: u64) {
    sizes.push(end.saturating_sub(sizes.rows()), 0);
    // Two pages may have more dictionary values between them than one array's keys can number.
    if has_narrow_keys(leaf) {
        sizes.breaks.push(end / sizes.rows_per_row);
    }
}
