//! Sets of rows that are given as ascending ranges.

use std::ops::Range;

pub(crate) fn row_count(rows: &[Range<u32>]) -> u64 {
    rows.iter().map(|range| range.len() as u64).sum()
}

/// The parts of ascending `rows` that fall in `span`, counted from its start.
pub(crate) fn ranges_within(rows: &[Range<u32>], span: Range<u32>) -> impl Iterator<Item = Range<u32>> + '_ {
    let rows = &rows[rows.partition_point(|range| range.end <= span.start)..];
    let overlapping = rows.iter().take_while(move |range| range.start < span.end);
    overlapping.map(move |range| range.start.max(span.start) - span.start..range.end.min(span.end) - span.start)
}
