//! Checks that the ids of new fragments have been reserved, and that no version has used them.

use lancepack_rows::FragmentId;
use roaring::RoaringBitmap;

use crate::history::Change;
use crate::{Error, Result, Snapshot, Version};

/// The ids of a commit's new fragments. The check remembers its progress, so that a retry reads only new versions.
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
        // The first check walks back until it has seen a reservation for every id. Later ones only look for uses.
        let mut unproven = if self.valid_at.is_some() { RoaringBitmap::new() } else { self.ids.clone() };
        for version in (self.valid_at.map_or(1, |checked| checked.0 + 1)..=base.version().0).rev().map(Version) {
            if self.valid_at.is_none() && unproven.is_empty() {
                break;
            }
            let summary = base.table().summary(version).await?;
            if let Some(id) = (&summary.fragment_ids & &self.ids).min() {
                return Err(Error::IdSpent { id: FragmentId(id), version });
            }
            if self.valid_at.is_none() && unproven.max() > summary.max_fragment_id {
                break;
            }
            if let (Change::Reserved(count @ 1..), Some(last)) = (&summary.change, summary.max_fragment_id) {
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
