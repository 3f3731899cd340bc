//! Looks up the new address of a row, from deletion bitmaps and prefix sums.

use std::collections::BTreeMap;
use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use roaring::RoaringBitmap;

use super::{Permutation, RowMoves, Survivors};
use crate::{Error, FragmentId, Result, RowAddress};

#[derive(Debug)]
struct OldFragment {
    rows: u32,
    survivors: Survivors,
    /// The position of the fragment's first survivor among all the rows that the commit writes.
    first_position: u64,
    sorted: Option<Arc<SortedGroup>>,
    /// The new address of the first survivor, if all survivors follow it in one new fragment, as is usual.
    first_address: Option<RowAddress>,
}

/// A group whose rows were sorted.
#[derive(Debug)]
struct SortedGroup {
    first_position: u64,
    /// The new position of each survivor. Both are counted from `first_position`.
    new_positions: Vec<u32>,
}

/// The moves of one commit.
#[derive(Debug, Default)]
struct Commit {
    old: HashMap<u32, OldFragment>,
    /// Each new fragment, with the positions of its rows among all those that the commit writes.
    new: Vec<(Range<u64>, FragmentId)>,
    sorted_rows: u64,
}

impl OldFragment {
    /// The position of a row among all those that the commit writes, and whether the row is dropped instead.
    #[inline]
    fn locate(&self, offset: u32) -> (u64, bool) {
        let (position, is_dropped) = self.survivors.locate(offset);
        let mut position = self.first_position + u64::from(position);
        if let Some(group) = &self.sorted {
            let new = group.new_positions.get((position - group.first_position) as usize);
            position = group.first_position + u64::from(new.copied().unwrap_or(0));
        }
        (position, is_dropped | (offset >= self.rows))
    }

    /// Maps addresses of this fragment, whose survivors follow each other from `first` on.
    #[inline]
    fn map_all_after(&self, first: RowAddress, addresses: &mut [u64]) {
        for address in addresses {
            let offset = RowAddress(*address).offset();
            let (position, is_dropped) = self.survivors.locate(offset);
            let moved = first.0.wrapping_add(position.into());
            *address = select_unpredictable(is_dropped | (offset >= self.rows), RowMap::DELETED, moved);
        }
    }
}

impl Commit {
    #[inline]
    fn new_fragment_at(&self, position: u64) -> Option<&(Range<u64>, FragmentId)> {
        self.new.get(self.new.partition_point(|(rows, _)| rows.end <= position))
    }

    #[inline]
    fn get(&self, address: RowAddress) -> Option<RowAddress> {
        let Some(old) = self.old.get(&address.fragment().0) else { return Some(address) };
        let (position, false) = old.locate(address.offset()) else { return None };
        let (positions, id) = self.new_fragment_at(position)?;
        Some(RowAddress::new(*id, (position - positions.start) as u32))
    }

    /// Neighbours in an index are mostly in one fragment, before and after, so the old and the new fragment are looked
    /// up once per stretch.
    fn map_all(&self, addresses: &mut [u64]) {
        for stretch in addresses.chunk_by_mut(|a, b| RowAddress(*a).fragment() == RowAddress(*b).fragment()) {
            let Some(old) = self.old.get(&RowAddress(stretch[0]).fragment().0) else { continue };
            if let Some(first) = old.first_address {
                old.map_all_after(first, stretch);
                continue;
            }
            let mut new = (0..0, FragmentId(0));
            for address in stretch {
                let (position, is_dropped) = old.locate(RowAddress(*address).offset());
                if !new.0.contains(&position) {
                    new = self.new_fragment_at(position).cloned().unwrap_or(new);
                }
                let moved = RowAddress::new(new.1, position.wrapping_sub(new.0.start) as u32);
                *address = select_unpredictable(is_dropped, RowMap::DELETED, moved.0);
            }
        }
    }
}

/// Maps old row addresses to new ones. Rows of fragments that it does not know stay where they are.
///
/// The map takes at most 1.5 bits for each old row, and next to nothing where few are deleted. A row that was sorted
/// takes four bytes more. Clones share the memory.
#[derive(Debug, Clone, Default)]
pub struct RowMap {
    commits: Vec<Arc<Commit>>,
}

impl RowMap {
    /// What [`map_all`](Self::map_all) puts in the place of a deleted row. Lance never gives a row this address.
    pub const DELETED: u64 = u64::MAX;

    /// The map of one commit's groups. It fails if a group's rows do not add up, or if a fragment is moved twice.
    pub fn new(groups: impl IntoIterator<Item = RowMoves>) -> Result<Self> {
        let mut commit = Commit::default();
        let mut read = 0;
        let mut written = 0;
        for group in groups {
            let inconsistent = |fragment| {
                let problem = "the rows of its group do not add up, or it is moved twice";
                Error::damaged(format!("the row map of fragment {fragment}"), problem)
            };
            let first_id = group.old.first().map_or(FragmentId(0), |old| old.0);
            let new_positions = group.permutation.as_ref().map(Permutation::inverse).transpose()?;
            let sorted =
                new_positions.map(|new_positions| Arc::new(SortedGroup { first_position: written, new_positions }));
            for &(id, rows) in &group.new {
                commit.new.push((written..written + u64::from(rows), id));
                written += u64::from(rows);
            }
            for (id, rows, dropped) in &group.old {
                if commit.old.contains_key(&id.0) || dropped.offsets().max() >= Some(*rows) {
                    return Err(inconsistent(*id));
                }
                let end = read + u64::from(*rows) - dropped.count();
                let home = commit.new_fragment_at(read).filter(|(new, _)| end <= new.end && sorted.is_none());
                let old = OldFragment {
                    rows: *rows,
                    survivors: Survivors::without(dropped.offsets()),
                    first_position: read,
                    sorted: sorted.clone(),
                    first_address: home.map(|(new, id)| RowAddress::new(*id, (read - new.start) as u32)),
                };
                commit.old.insert(id.0, old);
                read = end;
            }
            let sorted_rows = sorted.as_ref().map_or(0, |group| group.new_positions.len() as u64);
            if read != written || sorted.is_some_and(|group| group.first_position + sorted_rows != written) {
                return Err(inconsistent(first_id));
            }
            commit.sorted_rows += sorted_rows;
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

    /// Maps addresses in place, which is faster than calling [`get`](Self::get) for each.
    pub fn map_all(&self, addresses: &mut [u64]) {
        self.commits.iter().for_each(|commit| commit.map_all(addresses));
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
        let sorted_bytes = self.commits.iter().map(|commit| commit.sorted_rows * size_of::<u32>() as u64);
        fragments.map(|old| old.survivors.size_bytes() + 2 * size_of::<OldFragment>() as u64).chain(sorted_bytes).sum()
    }

    /// How many physical rows a fragment had, if the map moves it.
    pub fn rows_of(&self, fragment: FragmentId) -> Option<u32> {
        self.commits.iter().find_map(|commit| Some(commit.old.get(&fragment.0)?.rows))
    }
}

/// Gathers addresses into a bitmap of offsets for each fragment id. It is fastest where they ascend in long stretches.
///
/// The addresses are taken in batches of bounded size, and `translate` may change or shorten each batch first.
pub fn bitmaps_by_fragment(
    addresses: impl Iterator<Item = u64>,
    translate: impl Fn(&mut Vec<u64>),
) -> BTreeMap<u32, RoaringBitmap> {
    const ADDRESSES_AT_ONCE: usize = 1 << 18;
    let fragment = |address: &u64| RowAddress(*address).fragment().0;
    let mut bitmaps = BTreeMap::<u32, RoaringBitmap>::new();
    let mut add = |addresses: &mut Vec<u64>| {
        translate(addresses);
        // A stable sort takes one pass over each stretch that is in order already.
        if !addresses.is_sorted_by(|a, b| a < b) {
            addresses.sort();
            addresses.dedup();
        }
        for addresses in addresses.chunk_by(|a, b| fragment(a) == fragment(b)) {
            let offsets = addresses.iter().map(|&address| RowAddress(address).offset());
            *bitmaps.entry(fragment(&addresses[0])).or_default() |=
                RoaringBitmap::from_sorted_iter(offsets).expect("they ascend");
        }
        addresses.clear();
    };
    let mut waiting = Vec::new();
    // A bitmap lists its members faster to `for_each` than to a loop.
    addresses.for_each(|address| {
        waiting.push(address);
        if waiting.len() == ADDRESSES_AT_ONCE {
            add(&mut waiting);
        }
    });
    add(&mut waiting);
    bitmaps
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use arrow::array::UInt64Array;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use roaring::RoaringTreemap;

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
                let found = addresses.values().iter().map(|&old| Some(both.get(RowAddress(old))?.0));
    prop_assert_eq!(&UInt64Array::from_iter(found), &expected);
                let mut pairs: Vec<_> = addresses.values().iter().copied().zip(&expected).collect();
                pairs.sort_unstable();
                let (mut all, expected_of_all): (Vec<_>, Vec<_>) =
                    pairs.into_iter().map(|(old, new)| (old, new.unwrap_or(RowMap::DELETED))).unzip();
                both.map_all(&mut all);
                prop_assert_eq!(all, expected_of_all);
                let set = RoaringTreemap::from_bitmaps(bitmaps_by_fragment(expected.iter().flatten(), |_| {}));
                prop_assert_eq!(set, expected.iter().flatten().collect::<RoaringTreemap>());
            }
        }

    #[test]
    fn sorted_rows_are_found_and_carried_where_the_permutation_puts_them() {
        let address = |id, row| RowAddress::new(FragmentId(id), row);
        let before = RowMoves::new(vec![(FragmentId(0), 3, [0].into_iter().collect())], vec![(FragmentId(7), 2)]);
        let old = vec![(FragmentId(1), 3, [1].into_iter().collect()), (FragmentId(2), 3, Default::default())];
        let mut sorted = RowMoves::new(old, vec![(FragmentId(8), 2), (FragmentId(9), 3)]);
        sorted.permutation = Permutation::from_bytes([4u32, 1, 0, 3, 2].map(u32::to_le_bytes).concat());

        let mut carried = Vec::new();
        let addresses_of =
            |source: usize| Ok::<_, crate::Error>(Vec::from_iter((0..3).map(|row| address(source as u32 + 1, row).0)));
        sorted.carry_values(addresses_of, |_, old| carried.push(old.to_vec())).unwrap();
        let expected = [vec![(2, 2), (1, 2)], vec![(1, 0), (2, 1), (2, 0)]];
        assert_eq!(carried, expected.map(|rows| Vec::from_iter(rows.into_iter().map(|(id, row)| address(id, row).0))));
        assert_eq!(sorted.carry_rows([&[0].into(), &[0, 2].into()]).unwrap(), [[0].into(), [0, 2].into()]);

        let map = RowMap::new([before, sorted.clone()]).unwrap();
        for (id, old) in (8..).zip(carried) {
            (0..).zip(old).for_each(|(row, old)| assert_eq!(map.get(RowAddress(old)), Some(address(id, row))));
        }
        assert_eq!([map.get(address(1, 1)), map.get(address(0, 2))], [None, Some(address(7, 1))]);
        let mut all = [(1, 0), (1, 1), (1, 2), (1, 3), (2, 0)].map(|(id, row)| address(id, row).0);
        map.map_all(&mut all);
        assert_eq!(all, [address(9, 0).0, RowMap::DELETED, address(8, 1).0, RowMap::DELETED, address(9, 2).0]);
        sorted.permutation = Permutation::from_bytes(vec![0; 4]);
        assert!(RowMap::new([sorted]).is_err());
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
        assert!(matches!(RowMap::new([moves]), Err(Error::Damaged { file, .. }) if file.ends_with("fragment 4")));
    }
}
