//! Reserves fragment ids before the commit that uses them, so that indices can be remapped to the new addresses.

use std::ops::Range;

use lancepack_rows::FragmentId;
use lancepack_store::Store;

use crate::manifest::{DraftManifest, proto};
use crate::transaction::{Evidence, Operation, Transaction};
use crate::{Error, Result, Snapshot};

/// Fragment ids that no other writer will use. Iterating gives each id once, in ascending order.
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
    async fn apply(&mut self, base: &Snapshot, _: &Store) -> Result<(DraftManifest, proto::Operation)> {
        let mut draft = base.draft();
        let count = (self.count)(base);
        // Lance takes id 0 on a new fragment to mean that it has no id yet, so 0 is never reserved.
        let before = base.max_fragment_id().unwrap_or(0);
        let last = before.checked_add(count).filter(|&last| last < u32::MAX).ok_or(Error::IdsExhausted)?;
        draft.record.max_fragment_id = Some(last);
        self.ids = u64::from(before) + 1..u64::from(last) + 1;
        Ok((draft, proto::Operation::Reserve(proto::Reserve { count })))
    }
}

impl<F> Evidence for Reserve<F> {
    fn is_visible_in(&self, later: &Snapshot, is_successor: bool) -> impl Future<Output = Result<bool>> + Send {
        let is_taken = |id: u64| later.fragment(FragmentId(id as u32)).is_some();
        std::future::ready(Ok(is_successor && !self.ids.clone().any(is_taken)))
    }
}

impl Snapshot {
    /// Commits a reservation of fragment ids. `count` says how many, given the version that it lands on.
    pub async fn reserve(&self, count: impl Fn(&Snapshot) -> u32 + Send) -> Result<Reservation> {
        let mut operation = Reserve { count, ids: 0..0 };
        let snapshot = Transaction::new(self.table(), Vec::new()).commit(self, &mut operation).await?;
        Ok(Reservation { ids: operation.ids, snapshot })
    }
}
