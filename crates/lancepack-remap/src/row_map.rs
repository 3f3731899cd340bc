//! Where each row went, from deletion bitmaps and prefix sums.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::UInt64Array;
use foldhash::HashMap;
use lancepack_fragment::{FragmentId, RowAddress};
use lancepack_table::RowMoves;
use roaring::{RoaringBitmap, RoaringTreemap};

use crate::{Error, Result};

/// A set of offsets that answers "how many of you are below this one?" in constant time, or nearly.
#[derive(Debug)]
pub(crate) enum Ranked {
    /// The offsets, where that is smaller than a bit for each row.
    Sparse(Vec<u32>),
    /// A bit for each row, and for each word the number of bits before it.
    Dense(Vec<u64>, Vec<u32>),
}

impl Ranked {
    pub(crate) fn new(offsets: &RoaringBitmap) -> Self {
        let span = offsets.max().map_or(0, |last| last as usize + 1);
        if offsets.len() as usize * 256 <= span {
            return Self::Sparse(offsets.iter().collect());
        }
        let mut words = vec![0u64; span.div_ceil(64)];
        offsets.iter().for_each(|offset| words[offset as usize / 64] |= 1 << (offset % 64));
        let mut ranks = Vec::with_capacity(words.len() + 1);
        ranks.push(0);
        words.iter().for_each(|word| ranks.push(ranks[ranks.len() - 1] + word.count_ones()));
        Self::Dense(words, ranks)
    }

    /// How many members are below `offset`, unless it is one.
    #[inline]
    pub(crate) fn below(&self, offset: u32) -> Option<u32> {
        match self {
            Self::Sparse(offsets) => offsets.binary_search(&offset).err().map(|position| position as u32),
            Self::Dense(words, ranks) => {
                let (index, bit) = (offset as usize / 64, 1 << (offset % 64));
                let Some(word) = words.get(index) else { return ranks.last().copied() };
                (word & bit == 0).then(|| ranks[index] + (word & (bit - 1)).count_ones())
            }
        }
    }

    fn runs(&self) -> Box<dyn Iterator<Item = Range<u64>> + '_> {
        let words = match self {
            Self::Sparse(offsets) => {
                let runs = offsets.chunk_by(|a, b| a + 1 == *b);
                return Box::new(runs.map(|run| run[0].into()..u64::from(run[0]) + run.len() as u64));
            }
            Self::Dense(words, _) => words,
        };
        let find = |from: u64, flip: u64| {
            let first = (words.get(from as usize / 64)? ^ flip) & (u64::MAX << (from % 64));
            let rest = words[from as usize / 64 + 1..].iter().map(|word| word ^ flip);
            let (skipped, word) = [first].into_iter().chain(rest).enumerate().find(|(_, word)| *word != 0)?;
            Some((from / 64 + skipped as u64) * 64 + u64::from(word.trailing_zeros()))
        };
        let mut end = 0;
        Box::new(std::iter::from_fn(move || {
            let start = find(end, 0)?;
            end = find(start, u64::MAX).unwrap_or(words.len() as u64 * 64);
            Some(start..end)
        }))
    }

    fn size_bytes(&self) -> u64 {
        match self {
            Self::Sparse(offsets) => 4 * offsets.len() as u64,
            Self::Dense(words, _) => 12 * words.len() as u64,
        }
    }
}

#[derive(Debug)]
struct Source {
    rows: u32,
    dropped: Ranked,
    /// The position of its first survivor among all the rows that the stage writes.
    first: u64,
    /// The output that has that position.
    first_output: usize,
}

/// The moves of one commit.
#[derive(Debug, Default)]
struct Stage {
    sources: HashMap<u32, Source>,
    /// The positions of each new fragment's rows.
    outputs: Vec<(Range<u64>, FragmentId)>,
}

impl Stage {
    #[inline]
    fn get(&self, address: RowAddress) -> Option<RowAddress> {
        let Some(source) = self.sources.get(&address.fragment().0) else { return Some(address) };
        let offset = Some(address.offset()).filter(|&offset| offset < source.rows)?;
        let position = source.first + u64::from(offset - source.dropped.below(offset)?);
        let (positions, id) =
            self.outputs[source.first_output..].iter().find(|(positions, _)| position < positions.end)?;
        Some(RowAddress::new(*id, (position - positions.start) as u32))
    }
}

/// Maps old row addresses to new ones. Rows of fragments that it does not know stay where they are.
///
/// It takes at most 1.5 bits for each old row, and next to nothing where few are deleted. Clones share that.
#[derive(Debug, Clone, Default)]
pub struct RowMap {
    stages: Vec<Arc<Stage>>,
}

impl RowMap {
    /// The map of one commit's groups.
    pub fn new(groups: impl IntoIterator<Item = RowMoves>) -> Result<Self> {
        let (mut stage, mut read, mut written) = (Stage::default(), 0, 0);
        for group in groups {
            let mut first_output = stage.outputs.len();
            for &(id, rows) in &group.new {
                stage.outputs.push((written..written + u64::from(rows), id));
                written += u64::from(rows);
            }
            for (id, rows, dropped) in &group.old {
                first_output += stage.outputs[first_output..].iter().take_while(|(rows, _)| rows.end <= read).count();
                let source = Source { rows: *rows, dropped: Ranked::new(dropped.offsets()), first: read, first_output };
                if stage.sources.insert(id.0, source).is_some() || dropped.offsets().max() >= Some(*rows) {
                    return Err(Error::BadMoves { fragment: *id });
                }
                read += u64::from(*rows) - dropped.count();
            }
            if read != written {
                return Err(Error::BadMoves { fragment: group.old.first().map_or(FragmentId(0), |old| old.0) });
            }
        }
        Ok(Self { stages: vec![Arc::new(stage)] })
    }

    /// This map followed by `later`.
    #[must_use]
    pub fn then(mut self, later: &Self) -> Self {
        self.stages.extend(later.stages.iter().cloned());
        self
    }

    /// Where a row is now, unless it was deleted.
    #[inline]
    pub fn get(&self, address: RowAddress) -> Option<RowAddress> {
        self.stages.iter().try_fold(address, |address, stage| stage.get(address))
    }

    /// Maps an array of addresses. A deleted row becomes null.
    pub fn map_array(&self, addresses: &UInt64Array) -> UInt64Array {
        addresses.unary_opt(|address| Some(self.get(RowAddress(address))?.0))
    }

    /// Maps a set of addresses, leaving out deleted rows.
    pub fn map_bitmap(&self, addresses: &RoaringTreemap) -> RoaringTreemap {
        RoaringTreemap::from_bitmaps(collect(addresses.iter().filter_map(|address| self.get(RowAddress(address)))))
    }

    /// The addresses that a rewrite left out, as ascending ranges. The cost follows the runs, not the rows.
    ///
    /// In a composed map each is the address that the row had just before the rewrite that dropped it.
    pub fn missing(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        let sources: BTreeMap<_, _> = self.stages.iter().flat_map(|stage| &stage.sources).collect();
        sources.into_iter().flat_map(|(&id, source)| {
            let base = RowAddress::new(FragmentId(id), 0).0;
            source.dropped.runs().map(move |run| base + run.start..base + run.end)
        })
    }

    /// The memory that the map takes.
    pub fn size_bytes(&self) -> u64 {
        let sources = self.stages.iter().flat_map(|stage| stage.sources.values());
        sources.map(|source| source.dropped.size_bytes() + 2 * size_of::<Source>() as u64).sum()
    }

    /// How many rows an old fragment had.
    pub(crate) fn rows_of(&self, fragment: u32) -> Option<u32> {
        self.stages.iter().find_map(|stage| Some(stage.sources.get(&fragment)?.rows))
    }
}

/// Gathers addresses, which ascend in long stretches, into a bitmap for each fragment.
pub(crate) fn collect(addresses: impl Iterator<Item = RowAddress>) -> BTreeMap<u32, RoaringBitmap> {
    const LONGEST_STRETCH: usize = 1 << 20;
    let (mut bitmaps, mut stretch, mut last) = (BTreeMap::<u32, RoaringBitmap>::new(), Vec::new(), RowAddress(0));
    let mut add = |fragment: FragmentId, stretch: &mut Vec<u32>| {
        if !stretch.is_empty() {
            *bitmaps.entry(fragment.0).or_default() |=
                RoaringBitmap::from_sorted_iter(stretch.drain(..)).expect("they ascend");
        }
    };
    addresses.for_each(|address| {
        if address <= last || address.fragment() != last.fragment() || stretch.len() == LONGEST_STRETCH {
            add(last.fragment(), &mut stretch);
        }
        stretch.push(address.offset());
        last = address;
    });
    add(last.fragment(), &mut stretch);
    bitmaps
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Model = HashMap<u64, Option<u64>>;

    /// Rewrites fragments into ones of at most `cut` rows, dropping those rows whose hash is below `share` of 1000.
    fn rewrite(old: &[(FragmentId, u32)], share: u64, cut: usize, first_id: u32) -> (RowMoves, Model) {
        let is_dropped =
            |id, row| RowAddress::new(id, row / 3).0.wrapping_mul(0x9e37_79b9_7f4a_7c15) / 7 % 1000 < share;
        let (mut model, mut kept) = (Model::new(), 0);
        for (id, row) in old.iter().flat_map(|&(id, rows)| (0..rows).map(move |row| (id, row))) {
            let new = RowAddress::new(FragmentId(first_id + (kept / cut) as u32), (kept % cut) as u32);
            model.insert(RowAddress::new(id, row).0, (!is_dropped(id, row)).then_some(new.0));
            kept += usize::from(!is_dropped(id, row));
        }
        let old = old.iter().map(|&(id, rows)| (id, rows, (0..rows).filter(|&row| is_dropped(id, row)).collect()));
        let new = (0..kept.div_ceil(cut)).map(|n| (FragmentId(first_id + n as u32), cut.min(kept - n * cut) as u32));
        (RowMoves::new(old.collect(), new.collect()), model)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn agrees_with_a_hash_map(
            sizes in prop::collection::vec(0..2000u32, 1..5),
            shares in [prop::sample::select(vec![0u64, 2, 150, 990, 1000]), prop::sample::select(vec![0u64, 300])],
            cut in 50..3000usize,
        ) {
            let old: Vec<_> = (0..).map(FragmentId).zip(sizes).collect();
            let (first, model) = rewrite(&old, shares[0], cut, 100);
            let (second, later) = rewrite(&first.new[first.new.len() / 2..], shares[1], 700, 1000);
            let map = RowMap::new([first]).unwrap();
            let missing: RoaringTreemap = model.iter().filter(|(_, new)| new.is_none()).map(|(old, _)| *old).collect();
            prop_assert_eq!(map.missing().flatten().collect::<Vec<_>>(), missing.iter().collect::<Vec<_>>());
            prop_assert!(map.missing().collect::<Vec<_>>().is_sorted_by(|a, b| a.end < b.start));

            let both = map.then(&RowMap::new([second]).unwrap());
            let addresses = UInt64Array::from_iter_values(model.keys().copied().chain([77 << 32]));
            let step = |model: &Model, address| model.get(&address).copied().unwrap_or(Some(address));
            let expected: UInt64Array = addresses.values().iter().map(|&old| step(&later, step(&model, old)?)).collect();
            prop_assert_eq!(&both.map_array(&addresses), &expected);
            let set = addresses.values().iter().collect();
            prop_assert_eq!(both.map_bitmap(&set), expected.iter().flatten().collect::<RoaringTreemap>());
        }
    }

    #[test]
    fn a_billion_rows_with_15_percent_deleted_fit_in_256_mib() {
        let dropped = (0..1_000_000).filter(|row| row % 20 < 3).collect();
        let million = RowMoves::new(vec![(FragmentId(0), 1_000_000, dropped)], vec![(FragmentId(1), 850_000)]);
        assert!(1000 * RowMap::new([million]).unwrap().size_bytes() < 256 << 20);
    }

    #[test]
    fn rows_that_do_not_add_up_are_refused() {
        let moves = RowMoves::new(vec![(FragmentId(4), 10, Default::default())], vec![(FragmentId(5), 9)]);
        assert!(matches!(RowMap::new([moves]), Err(Error::BadMoves { fragment: FragmentId(4) })));
    }
}
