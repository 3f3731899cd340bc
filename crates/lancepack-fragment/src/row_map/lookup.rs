//! Looks up the new address of a row, from deletion bitmaps and prefix sums.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::UInt64Array;
use foldhash::HashMap;
use roaring::{RoaringBitmap, RoaringTreemap};

use super::{RowMoves, Survivors};
use crate::{FragmentId, RowAddress};

/// The rows of a group of moves do not add up, or a fragment is moved twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct InconsistentMoves {
    /// An old fragment of that group.
    pub fragment: FragmentId,
}

impl fmt::Display for InconsistentMoves {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the rows of fragment {} and its group do not add up, or it is moved twice", self.fragment)
    }
}

impl std::error::Error for InconsistentMoves {}

#[derive(Debug)]
struct OldFragment {
    rows: u32,
    survivors: Survivors,
    /// The position of its first survivor among all the rows that the commit writes.
    first_position: u64,
    /// The index of the new fragment that has that position.
    first_new_fragment: usize,
}

/// The moves of one commit.
#[derive(Debug, Default)]
struct Commit {
    old: HashMap<u32, OldFragment>,
    /// Each new fragment, with the positions of its rows among all those that the commit writes.
    new: Vec<(Range<u64>, FragmentId)>,
}

impl Commit {
    #[inline]
    fn get(&self, address: RowAddress) -> Option<RowAddress> {
        let Some(old) = self.old.get(&address.fragment().0) else { return Some(address) };
        let offset = Some(address.offset()).filter(|&offset| offset < old.rows)?;
        let position = old.first_position + u64::from(old.survivors.position(offset)?);
        let (positions, id) = self.new[old.first_new_fragment..].iter().find(|(rows, _)| position < rows.end)?;
        Some(RowAddress::new(*id, (position - positions.start) as u32))
    }
}

/// Maps old row addresses to new ones. Rows of fragments that it does not know stay where they are.
///
/// It takes at most 1.5 bits for each old row, and next to nothing where few are deleted. Clones share that.
#[derive(Debug, Clone, Default)]
pub struct RowMap {
    commits: Vec<Arc<Commit>>,
}

impl RowMap {
    /// The map of one commit's groups.
    pub fn new(groups: impl IntoIterator<Item = RowMoves>) -> Result<Self, InconsistentMoves> {
        let mut commit = Commit::default();
        let mut read = 0;
        let mut written = 0;
        for group in groups {
            let mut first_new_fragment = commit.new.len();
            for &(id, rows) in &group.new {
                commit.new.push((written..written + u64::from(rows), id));
                written += u64::from(rows);
            }
            for (id, rows, dropped) in &group.old {
                first_new_fragment +=
                    commit.new[first_new_fragment..].iter().take_while(|(rows, _)| rows.end <= read).count();
                let survivors = Survivors::without(dropped.offsets());
                let old = OldFragment { rows: *rows, survivors, first_position: read, first_new_fragment };
                if commit.old.insert(id.0, old).is_some() || dropped.offsets().max() >= Some(*rows) {
                    return Err(InconsistentMoves { fragment: *id });
                }
                read += u64::from(*rows) - dropped.count();
            }
            if read != written {
                return Err(InconsistentMoves { fragment: group.old.first().map_or(FragmentId(0), |old| old.0) });
            }
        }
        Ok(Self { commits: vec![Arc::new(commit)] })
    }

    /// This map followed by `later`.
    #[must_use]
    pub fn then(mut self, later: &Self) -> Self {
        self.commits.extend(later.commits.iter().cloned());
        self
    }

    /// Where a row is now, unless it was deleted.
    #[inline]
    pub fn get(&self, address: RowAddress) -> Option<RowAddress> {
        self.commits.iter().try_fold(address, |address, commit| commit.get(address))
    }

    /// Maps an array of addresses. A deleted row becomes null.
    pub fn map_array(&self, addresses: &UInt64Array) -> UInt64Array {
        addresses.unary_opt(|address| Some(self.get(RowAddress(address))?.0))
    }

    /// Maps a set of addresses, leaving out deleted rows.
    pub fn map_bitmap(&self, addresses: &RoaringTreemap) -> RoaringTreemap {
        let moved = addresses.iter().filter_map(|address| self.get(RowAddress(address)));
        RoaringTreemap::from_bitmaps(bitmaps_by_fragment(moved))
    }

    /// The addresses that a rewrite left out, as ascending ranges. The cost follows the runs, not the rows.
    ///
    /// In a composed map each is the address that the row had just before the rewrite that dropped it.
    pub fn missing(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        let fragments: BTreeMap<_, _> = self.commits.iter().flat_map(|commit| &commit.old).collect();
        fragments.into_iter().flat_map(|(&id, old)| {
            let base = RowAddress::new(FragmentId(id), 0).0;
            old.survivors.dropped_runs().map(move |run| base + run.start..base + run.end)
        })
    }

    /// The memory that the map takes.
    pub fn size_bytes(&self) -> u64 {
        let fragments = self.commits.iter().flat_map(|commit| commit.old.values());
        fragments.map(|old| old.survivors.size_bytes() + 2 * size_of::<OldFragment>() as u64).sum()
    }

    /// How many physical rows a fragment had, if the map moves it.
    pub fn rows_of(&self, fragment: FragmentId) -> Option<u32> {
        self.commits.iter().find_map(|commit| Some(commit.old.get(&fragment.0)?.rows))
    }
}

/// Gathers addresses into a bitmap of offsets for each fragment id. It is fastest where they ascend in long stretches.
pub fn bitmaps_by_fragment(addresses: impl Iterator<Item = RowAddress>) -> BTreeMap<u32, RoaringBitmap> {
    const LONGEST_STRETCH: usize = 1 << 20;
    let mut bitmaps = BTreeMap::<u32, RoaringBitmap>::new();
    let mut stretch = Vec::new();
    let mut last = RowAddress(0);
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
        let mut model = Model::new();
        let mut kept = 0;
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
        fn listing_and_looking_up_rows_agree_with_a_hash_map(
            sizes in prop::collection::vec(0..2000u32, 1..5),
            shares in [prop::sample::select(vec![0u64, 2, 150, 990, 1000]), prop::sample::select(vec![0u64, 300])],
            cut in 50..3000usize,
        ) {
            let old: Vec<_> = (0..).map(FragmentId).zip(sizes).collect();
            let (first, model) = rewrite(&old, shares[0], cut, 100);
            let (second, later) = rewrite(&first.new[first.new.len() / 2..], shares[1], 700, 1000);
            for (shares, (new_id, _)) in first.shares().zip(&first.new) {
                let old = shares.into_iter().flat_map(|share| {
                    let id = first.old[share.source].0;
                    share.rows.into_iter().flatten().map(move |row| RowAddress::new(id, row).0)
                });
                for (row, old) in (0..).zip(old) {
                    prop_assert_eq!(model[&old], Some(RowAddress::new(*new_id, row).0));
                }
            }
            let listed = first.shares().flatten().flat_map(|share| share.rows).flatten().count();
            prop_assert_eq!(listed, model.values().flatten().count());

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
        assert!(matches!(RowMap::new([moves]), Err(InconsistentMoves { fragment: FragmentId(4) })));
    }
}
