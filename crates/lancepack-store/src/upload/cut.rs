//! Cuts the bytes of a new file into the parts of a multipart upload. Does no I/O.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use crate::{Part, Source};

/// S3's limits for a part. The last part may be smaller.
pub(crate) const SMALLEST_COPIED_BYTES: u64 = 5 << 20;
const LARGEST_PART_BYTES: u64 = 5 << 30;
/// S3 allows 10,000 parts. A file of the expected size takes this many at most.
const PLANNED_PARTS: u64 = 5_000;
/// Some stores want parts of one size, so parts grow only after this many, when a file is clearly larger than expected.
const EQUAL_PARTS: u64 = 6_000;
const PARTS_PER_DOUBLING: u64 = 400;

/// One part of an upload.
pub(super) enum Cut {
    /// Bytes that pass through this process.
    Sent(Vec<Part>),
    /// A range of another file, which the store copies by itself.
    Copied(Source, Range<u64>),
}

pub(super) struct Cutter {
    first_part_bytes: u64,
    /// The parts that are complete, and have not been taken.
    pub ready: VecDeque<Cut>,
    count: u64,
    open: Vec<Part>,
    open_bytes: u64,
    /// The last range, which follows the open part and may yet grow long enough to be copied.
    run: Option<(Source, Range<u64>)>,
}

impl Cutter {
    pub(super) fn new(smallest_part_bytes: u64, expected_bytes: u64) -> Self {
        let first_part_bytes = smallest_part_bytes.max(expected_bytes / PLANNED_PARTS);
        Self { first_part_bytes, ready: VecDeque::new(), count: 0, open: Vec::new(), open_bytes: 0, run: None }
    }

    /// The size of the next part, unless a copy ends that early.
    pub(super) fn part_bytes(&self) -> u64 {
        let doublings = self.count.checked_sub(EQUAL_PARTS).map_or(0, |beyond| 1 + beyond / PARTS_PER_DOUBLING);
        self.first_part_bytes.saturating_mul(1 << doublings.min(32)).min(LARGEST_PART_BYTES)
    }

    pub(super) fn push_bytes(&mut self, mut bytes: Bytes) {
        while !bytes.is_empty() {
            self.place_run();
            let length = self.take_room(bytes.len() as u64);
            self.open.push(Part::Bytes(bytes.split_to(length as usize)));
        }
    }

    /// Adds a range of a file that the store `may_copy` from.
    pub(super) fn push_range(&mut self, source: &Source, range: Range<u64>, may_copy: bool) {
        match &mut self.run {
            _ if range.is_empty() => {}
            Some((last, run)) if last.is_same(source) && run.end == range.start => run.end = range.end,
            _ => {
                self.place_run();
                if may_copy { self.run = Some((source.clone(), range)) } else { self.add_to_open(source, range) }
            }
        }
    }

    /// Completes the last part. An empty file has one too.
    pub(super) fn finish(&mut self) {
        self.place_run();
        if self.open_bytes > 0 || self.count == 0 {
            self.close_open();
        }
    }

    fn place_run(&mut self) {
        let Some((source, mut run)) = self.run.take() else { return };
        let smallest_bytes = SMALLEST_COPIED_BYTES.max(self.part_bytes() * 5 / 8);
        // The part before a copy must not be too small either, so it is filled up from the start of the run.
        let lacking_bytes = if self.open_bytes == 0 { 0 } else { smallest_bytes.saturating_sub(self.open_bytes) };
        if run.end - run.start < lacking_bytes + smallest_bytes || self.part_bytes() < SMALLEST_COPIED_BYTES {
            return self.add_to_open(&source, run);
        }
        self.add_to_open(&source, run.start..run.start + lacking_bytes);
        run.start += lacking_bytes;
        if self.open_bytes > 0 {
            self.close_open();
        }
        // The store copies each part at the speed of one connection, so a long run goes as several.
        while !run.is_empty() {
            let length = run.end - run.start;
            let end = run.start + length / length.div_ceil((2 * self.part_bytes()).min(LARGEST_PART_BYTES));
            self.complete(Cut::Copied(source.clone(), std::mem::replace(&mut run.start, end)..end));
        }
    }

    fn add_to_open(&mut self, source: &Source, mut range: Range<u64>) {
        while !range.is_empty() {
            let end = range.start + self.take_room(range.end - range.start);
            Part::push_range(&mut self.open, source, std::mem::replace(&mut range.start, end)..end);
        }
    }

    /// Claims up to `bytes` of the open part, or of a new part if that is full, and returns how many it got.
    fn take_room(&mut self, bytes: u64) -> u64 {
        if self.open_bytes >= self.part_bytes() {
            self.close_open();
        }
        let taken = bytes.min(self.part_bytes() - self.open_bytes);
        self.open_bytes += taken;
        taken
    }

    fn close_open(&mut self) {
        self.open_bytes = 0;
        let parts = std::mem::take(&mut self.open);
        self.complete(Cut::Sent(parts));
    }

    fn complete(&mut self, cut: Cut) {
        self.count += 1;
        self.ready.push_back(cut);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures::FutureExt;
    use object_store::memory::InMemory;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Store;

    const MIB: u64 = 1 << 20;

    /// Cuts `ranges` of a file, and returns whether each part is copied, and its ranges.
    fn cut(ranges: &[Range<u64>], may_copy: bool) -> Vec<(bool, Vec<Range<u64>>)> {
        let store = Store::new(Arc::new(InMemory::new()), "memory://", &Default::default());
        let source = Source::open(&store, "file", Some(1 << 60), 0).now_or_never().unwrap().unwrap();
        let mut cutter = Cutter::new(8 * MIB, 0);
        ranges.iter().for_each(|range| cutter.push_range(&source, range.clone(), may_copy));
        cutter.finish();
        let ranges_of = |part| if let Part::Copy(_, ranges) = part { ranges } else { unreachable!() };
        let describe = |cut| match cut {
            Cut::Sent(parts) => (false, parts.into_iter().flat_map(ranges_of).collect()),
            Cut::Copied(_, range) => (true, vec![range]),
        };
        cutter.ready.into_iter().map(describe).collect()
    }

    fn length(ranges: &[Range<u64>]) -> u64 {
        ranges.iter().map(|range| range.end - range.start).sum()
    }

    fn joined(ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
        ranges.fold(Vec::new(), |mut all: Vec<Range<u64>>, range| {
            let start = all.pop_if(|last| last.end == range.start).map_or(range.start, |last| last.start);
            all.push(start..range.end);
            all
        })
    }

    #[test]
    fn a_file_of_unknown_size_can_reach_terabytes_in_the_parts_that_s3_allows() {
        for may_copy in [false, true] {
            let parts = cut(&[0..4 << 40; 1], may_copy);
            assert!(parts.len() <= 10_000 && parts.iter().all(|(_, ranges)| length(ranges) <= LARGEST_PART_BYTES));
        }
        let shortest_runs = Vec::from_iter((0..200_000).map(|run| run * 6 * MIB..(run * 6 + 5) * MIB));
        assert!(cut(&shortest_runs, true).len() <= 10_000);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn parts_keep_every_byte_in_order_and_only_the_last_is_small(
            steps in prop::collection::vec((0..2u64, prop_oneof![1..MIB, 4 * MIB..11 * MIB, 1..90 * MIB]), 1..30),
            may_copy: bool,
        ) {
            let mut end = 0;
            let ranges = Vec::from_iter(steps.iter().map(|(gap, length)| {
                end += gap + length;
                end - length..end
            }));
            let parts = cut(&ranges, may_copy);
            let runs = joined(ranges.into_iter());
            prop_assert_eq!(&joined(parts.iter().flat_map(|(_, ranges)| ranges.clone())), &runs);
            for (is_copied, ranges) in &parts[..parts.len() - 1] {
                let is_equal = !is_copied && length(ranges) == 8 * MIB;
                prop_assert!(is_equal || (may_copy && length(ranges) >= SMALLEST_COPIED_BYTES));
            }
            let sent: u64 = parts.iter().filter(|(is_copied, _)| !is_copied).map(|(_, ranges)| length(ranges)).sum();
            prop_assert!(!may_copy || sent <= 10 * MIB * runs.len() as u64);
        }
    }
}
