//! Appends rows, and deletes rows.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use lancepack_fragment::FileWriter;
use lancepack_rows::{FragmentId, RowAddress};
use lancepack_store::{Store, Workers};
use roaring::RoaringBitmap;

use crate::manifest::{DraftManifest, proto};
use crate::row_ids::{RowIds, encode_versions};
use crate::transaction::{Evidence, Operation, Precondition, Transaction};
use crate::{Error, Fragment, Result, Snapshot};

impl Snapshot {
    /// A path for a new data file, from the directory of data files.
    pub fn new_data_path(&self) -> String {
        format!("{}.lance", self.table().randomness().uuid().simple())
    }

    /// Appends `batches`, whose columns are the table's in order, as one fragment. Returns the new version.
    pub async fn append(&self, batches: &[RecordBatch]) -> Result<Snapshot> {
        self.check_writable()?;
        if self.is_balanced().await? {
            return Err(Error::Balanced { operation: "append", instead: "migrate it first" });
        }
        if batches.iter().all(|batch| batch.num_rows() == 0) {
            return Ok(self.clone());
        }
        let transaction = Transaction::new(self.table(), vec![Precondition::ContentContinuesFrom(self.version())]);
        match self.write_fragment(batches, transaction.store()).await {
            Ok(fragment) => transaction.commit(self, &mut Append(fragment)).await,
            Err(error) => transaction.end(Err(error)).await,
        }
    }

    async fn write_fragment(&self, batches: &[RecordBatch], files: &Store) -> Result<Fragment> {
        let path = self.new_data_path();
        let directory = files.child("data")?;
        let mut writer =
            FileWriter::create(&directory, &path, self.schema().clone(), self.file_version(), &Workers::default())?;
        writer.set_legacy_batch_rows(FileWriter::LEGACY_BATCH_ROWS);
        for batch in batches {
            writer.write(batch).await?;
        }
        let file = writer.finish().await?;
        let too_many = |_| Error::UnsupportedFeature { file: path, feature: "2^32 rows in one fragment".into() };
        let rows = file.rows.try_into().map_err(too_many)?;
        Ok(Fragment::of_new_files(&[file.into()], rows))
    }
}

/// A fragment that gets its id, and its rows theirs, from the version that it lands on.
struct Append(Fragment);

impl Operation for Append {
    async fn apply(&mut self, base: &Snapshot, _: &Store) -> Result<(DraftManifest, proto::Operation)> {
        let mut draft = base.draft();
        let mut fragment = self.0.clone();
        let record = fragment.edit();
        let id = base.max_fragment_id().map_or(Some(0), |last| last.checked_add(1)).ok_or(Error::IdsExhausted)?;
        record.id = id.into();
        if base.has_stable_row_ids() {
            let rows = record.physical_rows;
            let first = draft.record.next_row_id;
            draft.record.next_row_id += rows;
            record.row_ids = Some(RowIds::encode(&Vec::from_iter(first..first + rows)));
            record.created_at = Some(encode_versions(&vec![base.version().next().0; rows as usize]));
            record.updated_at = record.created_at.clone();
        }
        draft.fragments.push(fragment);
        Ok((draft, proto::Operation::Append(proto::Append { fragments: vec![self.0.record()] })))
    }
}

impl Evidence for Append {
    async fn is_visible_in(&self, later: &Snapshot, _: bool) -> Result<bool> {
        Ok(later.fragments().iter().any(|fragment| fragment.shares_a_file_with(&self.0)))
    }
}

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
