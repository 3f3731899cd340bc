//! Fragment ids that are set aside before the commit that uses them.

use std::ops::Range;

use lancepack_fragment::{FragmentId, Store};
use roaring::RoaringBitmap;

use crate::commit::{Draft, Operation};
use crate::history::Change;
use crate::{Error, Result, Snapshot, Version, proto};

/// Fragment ids that no other writer will use. It hands each out once, in ascending order.
#[derive(Debug)]
#[must_use]
pub struct Reservation {
    ids: Range<u64>,
    snapshot: Snapshot,
}

impl Reservation {
    /// The version that recorded the reservation. Every fragment with a lower id than ours is in it, or reserved.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }
}

impl Iterator for Reservation {
    type Item = FragmentId;

    fn next(&mut self) -> Option<FragmentId> {
        self.ids.next().map(|id| FragmentId(id as u32))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.ids.size_hint()
    }
}

impl ExactSizeIterator for Reservation {}

struct Reserve<F> {
    count: F,
    ids: Range<u64>,
}

impl<F: Fn(&Snapshot) -> u32 + Send> Operation for Reserve<F> {
    async fn apply(&mut self, base: &Snapshot, _: &Store) -> Result<(Draft, proto::Operation)> {
        let (mut draft, count) = (Draft::of(base), (self.count)(base));
        // Id 0 on a new fragment means that it has none yet.
        let before = base.max_fragment_id().unwrap_or(0);
        let last = before.checked_add(count).filter(|&last| last < u32::MAX).ok_or(Error::IdsExhausted)?;
        (draft.record.max_fragment_id, self.ids) = (Some(last), u64::from(before) + 1..u64::from(last) + 1);
        Ok((draft, proto::Operation::Reserve(proto::Reserve { count })))
    }

    fn is_shown_by(&self, later: &Snapshot, follows: bool) -> impl Future<Output = Result<bool>> + Send {
        let is_taken = |id: u64| later.fragment(FragmentId(id as u32)).is_some();
        std::future::ready(Ok(follows && !self.ids.clone().any(is_taken)))
    }
}

impl Snapshot {
    /// Commits a reservation of fragment ids. `count` says how many, given the version that it lands on.
    pub async fn reserve(&self, count: impl Fn(&Snapshot) -> u32 + Send) -> Result<Reservation> {
        let mut operation = Reserve { count, ids: 0..0 };
        let snapshot = self.table().commit(self, &mut operation).await?;
        Ok(Reservation { ids: operation.ids, snapshot })
    }
}

/// Checks the ids of a commit's new fragments against the table's history, each version once.
#[derive(Debug)]
pub(crate) struct IdCheck {
    ids: RoaringBitmap,
    /// Up to this version the ids are known to be reserved and unspent.
    valid_at: Option<Version>,
}

impl IdCheck {
    pub(crate) fn new(new_ids: impl Iterator<Item = FragmentId>) -> Result<Self> {
        let mut ids = RoaringBitmap::new();
        match new_ids.into_iter().find(|id| !ids.insert(id.0)) {
            Some(id) => Err(Error::IdTwice { id }),
            None => Ok(Self { ids, valid_at: None }),
        }
    }

    pub(crate) async fn check(&mut self, base: &Snapshot) -> Result<()> {
        if let Some(id) = self.ids.iter().map(FragmentId).find(|&id| base.fragment(id).is_some()) {
            return Err(Error::IdInUse { id });
        }
        // A restore by an old release rewinds the highest id, and so voids the reservations above it.
        if let Some(id) = self.ids.max().filter(|&id| Some(id) > base.max_fragment_id()) {
            return Err(Error::IdNotReserved { id: FragmentId(id) });
        }
        let mut unproven = if self.valid_at.is_some() { RoaringBitmap::new() } else { self.ids.clone() };
        for version in (self.valid_at.map_or(1, |checked| checked.0 + 1)..=base.version().0).rev().map(Version) {
            if self.valid_at.is_none() && unproven.is_empty() {
                break;
            }
            let step = base.table().step(version).await?;
            if let Some(id) = (&step.fragment_ids & &self.ids).min() {
                return Err(Error::IdSpent { id: FragmentId(id), version });
            }
            if self.valid_at.is_none() && unproven.max() > step.max_fragment_id {
                break;
            }
            if let (Change::Reserved(count @ 1..), Some(last)) = (&step.change, step.max_fragment_id) {
                unproven.remove_range(last.saturating_sub(count - 1)..=last);
            }
        }
        match unproven.max() {
            Some(id) => Err(Error::IdNotReserved { id: FragmentId(id) }),
            None => {
                self.valid_at = Some(base.version());
                Ok(())
            }
        }
    }
}
