//! What becomes of each entry of one segment.

use std::collections::BTreeMap;
use std::hint::select_unpredictable;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::buffer::BooleanBuffer;
use foldhash::{HashMap, HashSet};
use lancepack_rows::{DeletionVector, FragmentId, RowAddress, RowMap, Survivors, bitmaps_by_fragment};
use lancepack_table::Fragment;
use roaring::{RoaringBitmap, RoaringTreemap};

/// Gives each entry of a segment the id that its row has now, or says that the row is dead.
#[derive(Debug)]
pub struct Translation(Ids);

#[derive(Debug)]
enum Ids {
    Addresses {
        /// The rewrites before those of `map`, and the fragments in which an entry must be after them.
        earlier: Option<(RowMap, HashSet<u32>)>,
        map: RowMap,
        covered: HashMap<u32, CoveredFragment>,
    },
    /// Stable row ids do not change. The set has the live ids.
    Stable(RoaringTreemap),
    /// Every row counts as dead, and the ids that are asked about are collected here.
    Noted(Arc<Mutex<RoaringTreemap>>),
}

#[derive(Debug)]
struct CoveredFragment {
    physical_rows: u32,
    /// `None` if no row is deleted, which saves a lookup for each entry.
    survivors: Option<Survivors>,
    deleted: RoaringBitmap,
}

impl Translation {
    /// The translation for a segment that stores addresses. A row is dead unless `map` leads to a live row of a
    /// `covered` fragment.
    pub fn of_addresses(map: RowMap, covered: &[(Fragment, DeletionVector)]) -> Self {
        let describe = |(fragment, deleted): &(Fragment, DeletionVector)| {
            let survivors = (deleted.count() > 0).then(|| Survivors::without(deleted.offsets()));
            let (physical_rows, deleted) = (fragment.physical_rows(), deleted.offsets().clone());
            (fragment.id().0, CoveredFragment { physical_rows, survivors, deleted })
        };
        Self(Ids::Addresses { earlier: None, map, covered: covered.iter().map(describe).collect() })
    }

    /// Makes addresses go through `map` first, and counts an address as dead unless it then lies in one of `fragments`.
    ///
    /// A segment keeps the entries of a fragment that it no longer covers, such as one whose column was rewritten. Such
    /// entries must not come back to life when that fragment is indexed again.
    #[must_use]
    pub fn after(mut self, map: RowMap, fragments: &RoaringBitmap) -> Self {
        if let Ids::Addresses { earlier, .. } = &mut self.0 {
            *earlier = Some((map, fragments.iter().collect()));
        }
        self
    }

    /// The translation for a segment that stores stable row ids. A row is dead unless its id is in `live`.
    pub fn of_row_ids(live: RoaringTreemap) -> Self {
        Self(Ids::Stable(live))
    }

    pub(crate) fn noting_in(ids: Arc<Mutex<RoaringTreemap>>) -> Self {
        Self(Ids::Noted(ids))
    }

    /// The new id of an entry, unless its row is dead.
    #[inline]
    pub fn get(&self, id: u64) -> Option<u64> {
        match &self.0 {
            Ids::Stable(live) => live.contains(id).then_some(id),
            Ids::Noted(ids) => {
                ids.lock().expect("inserting cannot panic").insert(id);
                None
            }
            Ids::Addresses { earlier, map, covered } => {
                let mut address = RowAddress(id);
                if let Some((map, fragments)) = earlier {
                    address = map.get(address).filter(|address| fragments.contains(&address.fragment().0))?;
                }
                let address = map.get(address)?;
                let survivors = covered.get(&address.fragment().0)?.survivors.as_ref();
                survivors.is_none_or(|survivors| survivors.position(address.offset()).is_some()).then_some(address.0)
            }
        }
    }

    /// Does what [`get`](Self::get) does to many ids, and makes those of dead rows [`RowMap::DELETED`].
    fn get_all(&self, ids: &mut [u64]) {
        if let Ids::Noted(noted) = &self.0 {
            noted.lock().expect("inserting cannot panic").extend(ids.iter().copied());
            return ids.fill(RowMap::DELETED);
        }
        let Ids::Addresses { earlier, map, covered } = &self.0 else {
            return ids.iter_mut().for_each(|id| *id = self.get(*id).unwrap_or(RowMap::DELETED));
        };
        if let Some((map, fragments)) = earlier {
            map.map_all(ids);
            drop_dead(ids, |fragment| fragments.contains(&fragment).then_some(None));
        }
        map.map_all(ids);
        drop_dead(ids, |fragment| Some(covered.get(&fragment)?.survivors.as_ref()));
    }

    /// The new ids of the entries that stay, and a mask of those entries.
    pub(crate) fn apply(&self, ids: &[u64]) -> (ArrayRef, BooleanArray) {
        let mut ids = ids.to_vec();
        self.get_all(&mut ids);
        let is_live = BooleanBuffer::collect_bool(ids.len(), |row| ids[row] != RowMap::DELETED);
        (Arc::new(UInt64Array::from(without_deleted(ids))), is_live.into())
    }

    /// Translates a set of ids, which is given as the lower 32 bits of its members for each value of the upper 32.
    /// `None` stands for every row of a fragment.
    pub(crate) fn apply_to_set(
        &self,
        set: impl Iterator<Item = (u32, Option<RoaringBitmap>)>,
    ) -> BTreeMap<u32, RoaringBitmap> {
        let mut unmoved = Vec::new();
        let ids = set.flat_map(|(upper, lower)| {
            let mut offsets = lower.unwrap_or_else(|| self.all_of(upper));
            if self.drop_dead_in_place(upper, &mut offsets) {
                unmoved.push((upper, std::mem::take(&mut offsets)));
            }
            offsets.into_iter().map(move |offset| RowAddress::new(FragmentId(upper), offset).0)
        });
        let mut set = bitmaps_by_fragment(ids, |batch| {
            self.get_all(batch);
            *batch = without_deleted(std::mem::take(batch));
        });
        unite(&mut set, unmoved.into_iter().filter(|(_, offsets)| !offsets.is_empty()));
        set
    }

    /// Takes the dead rows out of a set whose ids do not change. Returns false, and does nothing, for any other set.
    fn drop_dead_in_place(&self, upper: u32, offsets: &mut RoaringBitmap) -> bool {
        /// Fewer ids are faster to look up one by one than to compare with another bitmap.
        const FEWEST_COMPARED: u64 = 256;
        let is_large = offsets.len() >= FEWEST_COMPARED;
        match &self.0 {
            Ids::Stable(live) if is_large => match live.bitmaps().find(|(key, _)| *key == upper) {
                Some((_, live)) => *offsets &= live,
                None => offsets.clear(),
            },
            Ids::Addresses { earlier, map, covered } => {
                let stays = |map: &RowMap| map.rows_of(FragmentId(upper)).is_none();
                let was_there =
                    earlier.as_ref().is_none_or(|(map, fragments)| stays(map) && fragments.contains(&upper));
                match covered.get(&upper).filter(|_| was_there && stays(map)) {
                    Some(fragment) if is_large || fragment.deleted.is_empty() => *offsets -= &fragment.deleted,
                    _ => return false,
                }
            }
            _ => return false,
        }
        // Some readers of these sets do not know Roaring's run containers.
        offsets.remove_run_compression();
        true
    }

    fn all_of(&self, upper: u32) -> RoaringBitmap {
        match &self.0 {
            Ids::Stable(live) => {
                live.bitmaps().find(|(key, _)| *key == upper).map(|(_, ids)| ids.clone()).unwrap_or_default()
            }
            // Only the table knows how many rows the fragment has, so its first row stands for all of its rows.
            Ids::Noted(_) => RoaringBitmap::from([0]),
            Ids::Addresses { earlier, map, covered } => {
                let moved_earlier = earlier.as_ref().and_then(|(map, _)| map.rows_of(FragmentId(upper)));
                let unmoved = covered.get(&upper).map(|fragment| fragment.physical_rows);
                (0..moved_earlier.or(map.rows_of(FragmentId(upper))).or(unmoved).unwrap_or(0)).collect()
            }
        }
    }
}

/// Adds the rows of `more` to `set`.
pub(crate) fn unite(set: &mut BTreeMap<u32, RoaringBitmap>, more: impl IntoIterator<Item = (u32, RoaringBitmap)>) {
    more.into_iter().for_each(|(upper, lower)| *set.entry(upper).or_default() |= lower);
}

/// Sets dead addresses to [`RowMap::DELETED`]. An address is dead if `live_rows_of` does not know its fragment, or
/// gives survivors that do not include its row.
fn drop_dead<'a>(addresses: &mut [u64], live_rows_of: impl Fn(u32) -> Option<Option<&'a Survivors>>) {
    let mut fragment = RowAddress(RowMap::DELETED).fragment();
    let mut live_rows = None;
    for address in addresses {
        // Dead entries are scattered among the others, and must not cost a lookup or a branch.
        let next = select_unpredictable(*address == RowMap::DELETED, fragment, RowAddress(*address).fragment());
        if next != fragment {
            fragment = next;
            live_rows = live_rows_of(fragment.0);
        }
        let is_live = |survivors: &Survivors| survivors.position(RowAddress(*address).offset()).is_some();
        *address =
            if live_rows.is_some_and(|survivors| survivors.is_none_or(is_live)) { *address } else { RowMap::DELETED };
    }
}

/// `retain` would branch on each id, in a way that cannot be predicted.
fn without_deleted(mut ids: Vec<u64>) -> Vec<u64> {
    let mut count = 0;
    for position in 0..ids.len() {
        ids[count] = ids[position];
        count += usize::from(ids[position] != RowMap::DELETED);
    }
    ids.truncate(count);
    ids
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stable_ids_stay_as_they_are_and_dead_ones_go_from_lists_and_sets() {
        let translation = Translation::of_row_ids([1, 3, 1 << 32].into_iter().collect());
        let (ids, is_live) = translation.apply(&[3, 2, 1]);
        assert_eq!(ids.as_ref(), &UInt64Array::from(vec![3, 1]));
        assert_eq!(is_live, BooleanArray::from(vec![true, false, true]));
        let set = translation.apply_to_set([(0, Some([2, 3].into())), (1, None), (2, None)].into_iter());
        assert_eq!(set, BTreeMap::from([(0, [3].into()), (1, [0].into())]));
    }

    #[test]
    fn a_set_that_is_translated_in_parts_comes_out_whole() {
        let live = RoaringBitmap::from_iter((0..600_000).filter(|id| id % 7 != 0));
        let translation = Translation::of_row_ids(RoaringTreemap::from_bitmaps([(0, live.clone())]));
        let set = translation.apply_to_set([(0, Some((0..600_000).collect()))].into_iter());
        assert_eq!(set, BTreeMap::from([(0, live)]));
    }
}
