//! What becomes of each entry of one segment.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::buffer::BooleanBuffer;
use foldhash::HashMap;
use lancepack_fragment::{FragmentId, RowAddress};
use roaring::{RoaringBitmap, RoaringTreemap};

use crate::RowMap;
use crate::row_map::{Ranked, collect};

/// Gives the new id of an entry, unless its row is dead: in no fragment that the segment will cover, or deleted there.
pub(crate) enum Translation {
    /// `covered` has the rows and the deleted rows of each such fragment.
    Addresses { map: RowMap, covered: HashMap<u32, (u32, Option<Ranked>)> },
    /// Stable row ids do not change. These are the live ones.
    RowIds(RoaringTreemap),
}

impl Translation {
    #[inline]
    pub(crate) fn get(&self, id: u64) -> Option<u64> {
        match self {
            Self::RowIds(live) => live.contains(id).then_some(id),
            Self::Addresses { map, covered } => {
                let address = map.get(RowAddress(id))?;
                let (_, deleted) = covered.get(&address.fragment().0)?;
                deleted.as_ref().is_none_or(|deleted| deleted.below(address.offset()).is_some()).then_some(address.0)
            }
        }
    }

    /// The new ids of the entries that stay, and which those are.
    pub(crate) fn apply(&self, ids: &[u64]) -> (ArrayRef, BooleanArray) {
        let (mut kept, mut count) = (vec![0; ids.len() + 1], 0);
        let stays = BooleanBuffer::collect_bool(ids.len(), |row| {
            let new = self.get(ids[row]);
            kept[count] = new.unwrap_or(0);
            count += usize::from(new.is_some());
            new.is_some()
        });
        kept.truncate(count);
        (Arc::new(UInt64Array::from(kept)), stays.into())
    }

    /// Translates a set, given as the lower halves of its ids for each upper half. `None` stands for all of them.
    pub(crate) fn apply_to_set(
        &self,
        set: impl Iterator<Item = (u32, Option<RoaringBitmap>)>,
    ) -> BTreeMap<u32, RoaringBitmap> {
        let ids = set.flat_map(|(upper, lower)| {
            let lower = lower.unwrap_or_else(|| self.all_of(upper));
            lower.into_iter().map(move |lower| RowAddress::new(FragmentId(upper), lower).0)
        });
        collect(ids.filter_map(|id| self.get(id)).map(RowAddress))
    }

    fn all_of(&self, upper: u32) -> RoaringBitmap {
        match self {
            Self::RowIds(live) => {
                live.bitmaps().find(|(key, _)| *key == upper).map(|(_, ids)| ids.clone()).unwrap_or_default()
            }
            Self::Addresses { map, covered } => {
                (0..map.rows_of(upper).or(covered.get(&upper).map(|(rows, _)| *rows)).unwrap_or(0)).collect()
            }
        }
    }
}
