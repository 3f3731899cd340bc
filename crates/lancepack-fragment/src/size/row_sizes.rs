//! The decoded sizes of the rows of one column, and the batches that fit in memory by those sizes.

use std::ops::Range;

use arrow::datatypes::DataType;

use crate::Field;
use crate::data_types::fixed_width;
use crate::file::dictionary::has_narrow_keys;
use crate::ranges::ranges_within;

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
    /// Whether values count as they are stored, and not as they decode.
    pub(super) is_stored: bool,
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
            is_stored: false,
        }
    }

    pub(super) fn stored(block_bytes: u64) -> Self {
        Self { block_bytes, is_stored: true, ..Self::new(0) }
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

    /// Whether all rows are of one size, or are small together.
    pub(super) fn is_one_block(&self) -> bool {
        self.totals.len() <= 2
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

/// Rows that are decoded together.
#[derive(Debug, Clone, PartialEq)]
pub struct Batch {
    /// Ascending ranges of physical rows.
    pub rows: Vec<Range<u32>>,
    /// About the most memory that the rows' decoded values take.
    pub decoded_bytes: u64,
    /// The further memory that decoding any of the rows takes, such as a page's dictionary.
    pub overhead_bytes: u64,
}

impl Batch {
    /// The memory for decoding the batch and holding `copies` of its values.
    pub fn memory_bytes(&self, copies: u64) -> u64 {
        self.decoded_bytes.saturating_mul(copies).saturating_add(self.overhead_bytes)
    }
}

/// Cuts ascending `rows` into batches of about `target_bytes`. A larger row is a batch by itself.
pub(crate) fn cut_into_batches(columns: &[RowSizes], rows: &[Range<u32>], target_bytes: u64) -> Vec<Batch> {
    let overhead_bytes = columns.iter().map(|column| column.overhead_bytes).fold(0, u64::saturating_add);
    // Each batch decodes its page's overhead again, so a page with a large overhead is read in fewer, larger batches.
    let target_bytes = target_bytes.max(overhead_bytes / 16);
    let last_end = rows.last().map_or(0, |last| last.end);
    // A few bytes can claim billions of huge rows, and the list of batches must not grow with that claim.
    const MOST_BATCHES: u64 = 1 << 17;
    let target_bytes = target_bytes.max(total_bytes(columns, 0..last_end.into()) / MOST_BATCHES);
    let mut batches = Vec::new();
    let mut end = 0;
    while let Some(next) = rows[rows.partition_point(|range| range.end <= end)..].iter().find(|range| !range.is_empty())
    {
        let start = next.start.max(end);
        let breaks = columns.iter().filter_map(|column| column.breaks.iter().find(|&&row| row > start.into()));
        let mut too_far = breaks.copied().fold(u64::from(last_end), u64::min) + 1;
        let mut fits = u64::from(start) + 1;
        while fits + 1 < too_far {
            let middle = fits.midpoint(too_far);
            match total_bytes(columns, start.into()..middle) <= target_bytes {
                true => fits = middle,
                false => too_far = middle,
            }
        }
        end = fits as u32;
        let rows = ranges_within(rows, start..end).map(|range| start + range.start..start + range.end).collect();
        batches.push(Batch { rows, decoded_bytes: total_bytes(columns, start.into()..fits), overhead_bytes });
    }
    batches
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..Default::default() })]

        #[test]
        fn batches_have_every_row_once_and_stay_near_the_target(
            runs in prop::collection::vec((1..300usize, prop::sample::select(vec![0u64, 1, 40, 900, 5000])), 1..8),
            kept_of_ten in 1..=10u32,
        ) {
            const TARGET: u64 = 1000;
            let row_bytes: Vec<u64> = runs.into_iter().flat_map(|(rows, bytes)| vec![bytes; rows]).collect();
            let mut sizes = RowSizes::new(TARGET);
            row_bytes.iter().for_each(|&bytes| sizes.push(1, bytes));
            let count = row_bytes.len() as u32;
            let rows: Vec<_> = (0..count).step_by(10).map(|start| start..count.min(start + kept_of_ten)).collect();

            let mut found = Vec::new();
            for batch in cut_into_batches(&[sizes], &rows, TARGET) {
                let rows: Vec<_> = batch.rows.into_iter().flatten().collect();
                let bytes: u64 = rows.iter().map(|&row| row_bytes[row as usize]).sum();
                prop_assert!(bytes <= batch.decoded_bytes + TARGET / 2);
                prop_assert!(batch.decoded_bytes <= TARGET || rows.len() == 1);
                found.extend(rows);
            }
            prop_assert_eq!(found, rows.into_iter().flatten().collect::<Vec<_>>());
        }
    }
}
