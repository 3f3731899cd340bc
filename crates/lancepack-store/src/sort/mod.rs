//! The external sort: records of bytes, sorted within a budget of memory. What does not fit is spilled in sorted runs.

mod held;
mod merge;

use std::ops::RangeInclusive;

use self::held::Held;
pub use self::merge::Sorted;
use self::merge::{Level, READ_BYTES, Run};
use crate::{Result, SpillDirectory};

/// How many runs of one size are merged into one. The more, the fewer times each record is written.
const RUNS_PER_MERGE: RangeInclusive<usize> = 32..=512;

/// Gathers records, each a key and a value, to return them in the order of their keys. Equal keys keep their order.
#[derive(Debug)]
pub struct Sorter {
    budget_bytes: usize,
    directory: SpillDirectory,
    held: Held,
    longest_key_bytes: usize,
    /// The runs on disk, by how often their records have been merged.
    levels: Vec<Option<Level>>,
}

impl Sorter {
    /// A sorter that holds about `budget_bytes` at most.
    pub fn new(budget_bytes: u64, directory: &SpillDirectory) -> Self {
        let budget_bytes = budget_bytes.try_into().unwrap_or(usize::MAX);
        Self {
            budget_bytes,
            directory: directory.clone(),
            held: Held::default(),
            longest_key_bytes: 0,
            levels: Vec::new(),
        }
    }

    /// Adds a record. Its key and its value must each be under 4 GiB.
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let too_large = || self.directory.failure(std::io::Error::other("one row has 4 GiB or more"));
        self.held.push(key, value).ok_or_else(too_large)?;
        self.longest_key_bytes = self.longest_key_bytes.max(key.len());
        if self.held.size_bytes() >= self.budget_bytes { self.spill() } else { Ok(()) }
    }

    fn take_level(&mut self, merges: usize) -> Result<Level> {
        self.levels.resize_with(self.levels.len().max(merges + 1), || None);
        self.levels[merges].take().map_or_else(|| self.directory.create().map(Level::new), Ok)
    }

    /// How many runs can be merged at once, if long keys decide that. A merge holds the next key of each run twice.
    fn most_runs_of_long_keys(&self) -> Option<usize> {
        (self.longest_key_bytes > READ_BYTES).then(|| (self.budget_bytes / 2 / self.longest_key_bytes).max(2))
    }

    fn spill(&mut self) -> Result<()> {
        let mut merges = 0;
        let mut level = self.take_level(merges)?;
        self.held.sort();
        (0..).map_while(|position| self.held.get(position)).try_for_each(|record| level.push(record))?;
        level.end_run()?;
        self.held.clear(self.budget_bytes.saturating_mul(2));
        // The last merge reads all levels at once, so the buffers of each get half of the budget.
        let most_runs = (self.budget_bytes / 2 / READ_BYTES).clamp(*RUNS_PER_MERGE.start(), *RUNS_PER_MERGE.end());
        while level.run_count() >= most_runs.min(self.most_runs_of_long_keys().unwrap_or(most_runs)) {
            self.held = Held::default();
            let runs = level.into_readers().map(Run::Disk).collect();
            merges += 1;
            level = self.take_level(merges)?;
            level.push_merged(runs)?;
        }
        self.levels[merges] = Some(level);
        Ok(())
    }

    /// Sorts what was added.
    pub fn finish(self) -> Result<Sorted> {
        Self::finish_together([self])
    }

    /// Sorts what several sorters were given, such as one per thread. Of equal keys, an earlier sorter's come first.
    pub fn finish_together(sorters: impl IntoIterator<Item = Self>) -> Result<Sorted> {
        let mut runs = Vec::new();
        let mut limits = Vec::new();
        for mut sorter in sorters {
            limits.extend(sorter.most_runs_of_long_keys().map(|most_runs| (most_runs, sorter.directory.clone())));
            if sorter.levels.is_empty() {
                sorter.held.sort();
                runs.push(Run::Memory(sorter.held, 0));
            } else {
                sorter.spill()?;
                runs.extend(sorter.levels.into_iter().rev().flatten().flat_map(Level::into_readers).map(Run::Disk));
            }
        }
        if let Some((most_runs, directory)) = limits.into_iter().min_by_key(|(most_runs, _)| *most_runs) {
            while runs.len() > most_runs {
                let mut level = Level::new(directory.create()?);
                while !runs.is_empty() {
                    level.push_merged(runs.drain(..most_runs.min(runs.len())).collect())?;
                }
                runs = level.into_readers().map(Run::Disk).collect();
            }
        }
        Sorted::new(runs)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 48, ..Default::default() })]

        #[test]
        fn records_come_back_as_a_stable_sort_in_memory_gives_them(
            keys in prop::collection::vec((prop::sample::select(vec![0, 14]), prop::collection::vec(0..2u8, 0..7)), 0..2400),
            budget_bytes in prop::sample::select(vec![1u64, 900, 1 << 20]),
            rows_per_sorter in prop::sample::select(vec![500, 2400]),
        ) {
            // Some keys differ only beyond their prefix, and a few keys and values are larger than any buffer.
            let padding = |n: usize| vec![1; if n % 900 == 800 { 300_000 } else { 0 }];
            let keys = keys.into_iter().enumerate().map(|(n, (zeros, rest))| [vec![0; zeros], rest, padding(n)].concat());
            let values = (0u32..).map(|n| n.to_le_bytes().repeat(if n % 700 == 9 { 80_000 } else { n as usize % 40 }));
            let mut expected: Vec<_> = keys.zip(values).collect();
            let mut sorters = Vec::new();
            for records in expected.chunks(rows_per_sorter) {
                let mut sorter = Sorter::new(budget_bytes, &SpillDirectory::default());
                records.iter().for_each(|(key, value)| sorter.push(key, value).unwrap());
                prop_assert!(sorter.levels.iter().flatten().all(|level| level.run_count() < *RUNS_PER_MERGE.start()));
                sorters.push(sorter);
            }
            expected.sort_by(|a, b| a.0.cmp(&b.0));
            let mut sorted = Sorter::finish_together(sorters).unwrap();
            for (key, value) in &expected {
                prop_assert!(sorted.peek() == Some((&key[..], &value[..])));
                sorted.advance().unwrap();
            }
            prop_assert_eq!(sorted.peek(), None);
        }
    }
}
