//! Cuts rows into batches that fit in memory.

use std::ops::Range;

use super::row_sizes::{RowSizes, total_bytes};
use crate::ranges::ranges_within;

/// Rows that are decoded together.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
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
