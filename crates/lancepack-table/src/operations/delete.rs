//! Deletes rows.

use std::collections::BTreeMap;

use lancepack_rows::{FragmentId, RowAddress};
use lancepack_store::Store;
use roaring::RoaringBitmap;

use crate::manifest::{DraftManifest, proto};
use crate::transaction::{Evidence, Operation, Precondition, Transaction};
use crate::{Error, Result, Snapshot};

impl Snapshot {
    /// Deletes rows by their addresses in this version. Fails with a conflict if a row has moved since.
    pub async fn delete(&self, rows: &[RowAddress]) -> Result<Snapshot> {
        let mut offsets: BTreeMap<FragmentId, RoaringBitmap> = BTreeMap::new();
        for row in rows {
            if row.offset() >= self.existing(row.fragment())?.physical_rows() {
                return Err(Error::NoSuchRow { kind: "address", key: row.0, reason: "its fragment is shorter".into() });
            }
            offsets.entry(row.fragment()).or_default().insert(row.offset());
        }
        let preconditions = vec![
            Precondition::ContentContinuesFrom(self.version()),
            Precondition::FragmentsRemain(offsets.keys().map(|id| id.0).collect()),
        ];
        Transaction::new(self.table(), preconditions).commit(self, &mut Delete { offsets }).await
    }
}

struct Delete {
    offsets: BTreeMap<FragmentId, RoaringBitmap>,
}

impl Operation for Delete {
    async fn apply(&mut self, base: &Snapshot, files: &Store) -> Result<(DraftManifest, proto::Operation)> {
        let mut draft = base.draft();
        let mut described = proto::Delete::default();
        draft.fragments.retain(|fragment| !self.offsets.contains_key(&fragment.id()));
        for (&id, offsets) in &self.offsets {
            let mut fragment = base.existing(id)?.clone();
            let deleted = base.deletions(&fragment).await?.offsets() | offsets;
            if deleted.len() == fragment.0.physical_rows {
                described.removed_ids.push(id.0.into());
                continue;
            }
            fragment.store_deletions(files, base.version(), &deleted.into()).await?;
            described.updated.push(fragment.record());
            draft.fragments.push(fragment);
        }
        Ok((draft, proto::Operation::Delete(described)))
    }
}

impl Evidence for Delete {
    async fn is_visible_in(&self, later: &Snapshot, is_successor: bool) -> Result<bool> {
        for (&id, offsets) in &self.offsets {
            let is_deleted = match later.fragment(id) {
                Some(fragment) => offsets.is_subset(later.deletions(fragment).await?.offsets()),
                // A rewrite does not say which rows of the fragment it kept, so it proves nothing.
                None => !later.table().summary(later.version()).await?.change.rewrote(id),
            };
            if !is_deleted {
                return Ok(false);
            }
        }
        Ok(is_successor)
    }
}
