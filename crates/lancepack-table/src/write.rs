//! Creating a table, appending to it, deleting from it and restoring it.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use arrow::array::RecordBatch;
use lancepack_fragment::{FileVersion, FileWriter, FragmentId, RowAddress, Schema, Store, Workers};
use roaring::RoaringBitmap;

use crate::commit::{Draft, Journal, Operation};
use crate::sequence::{RowIds, encode_versions};
use crate::{Error, Fragment, IndexFiles, IndexSegment, Result, Snapshot, Table, Version, flags, proto};

/// The length of Lance's own batches in a legacy file.
const LEGACY_BATCH_ROWS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// How to create a table.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CreateOptions {
    /// The version of its data files.
    pub file_version: FileVersion,
    /// Whether rows keep their ids when they move.
    pub stable_row_ids: bool,
}

impl Default for CreateOptions {
    fn default() -> Self {
        Self { file_version: FileVersion::STABLE, stable_row_ids: false }
    }
}

impl Table {
    /// Creates an empty table at the root of `store`, and returns its first version.
    pub async fn create(store: Store, schema: &arrow::datatypes::Schema, options: &CreateOptions) -> Result<Snapshot> {
        let (table, schema) = (Self::unborn(store), Schema::from_arrow(schema)?);
        let exists = || Error::TableExists { uri: table.store().uri() };
        FileWriter::check(&schema, options.file_version)?;
        if !table.versions().await?.is_empty() {
            return Err(exists());
        }
        table.check_store().await?;
        let flags = if options.stable_row_ids { flags::STABLE_ROW_IDS } else { 0 };
        let record = proto::Manifest { reader_flags: flags, writer_flags: flags, ..Default::default() }.into();
        let draft = Draft { record, schema, file_version: options.file_version, fragments: vec![], segments: vec![] };
        let (mut create, mut journal) = (Create(draft), Journal::default());
        let (transaction, _) = journal.record(table.store(), Version(0), create.describe()).await?;
        let bytes = table.publish(create.0.clone(), transaction, Version(1)).await?.ok_or_else(exists)?;
        table.committed(None, Version(1), &bytes, &mut create).await
    }
}

struct Create(Draft);

impl Create {
    fn describe(&self) -> proto::Operation {
        let stored = self.0.schema.to_record();
        proto::Operation::Overwrite(proto::Overwrite { fields: stored.fields, schema_metadata: stored.metadata })
    }
}

impl Operation for Create {
    async fn apply(&mut self, base: &Snapshot, _: &Store) -> Result<(Draft, proto::Operation)> {
        Err(Error::TableExists { uri: base.table().store().uri() })
    }

    async fn is_shown_by(&self, later: &Snapshot, follows: bool) -> Result<bool> {
        Ok(follows && later.schema().to_arrow() == self.0.schema.to_arrow())
    }
}

impl Snapshot {
    /// A path for a new data file, from the directory of data files.
    pub fn new_data_path(&self) -> String {
        format!("{}.lance", self.table().store().new_uuid().simple())
    }

    /// Appends `batches`, whose columns are the table's in order, as one fragment. Returns the new version.
    pub async fn append(&self, batches: &[RecordBatch]) -> Result<Snapshot> {
        self.check_writable()?;
        if self.is_balanced().await? {
            return Err(Error::Balanced { operation: "append", instead: "run `lancepack migrate` on it first" });
        }
        if batches.iter().all(|batch| batch.num_rows() == 0) {
            return Ok(self.clone());
        }
        let directory = self.table().store().child("data")?.tracked();
        let outcome = async {
            let (path, schema) = (self.new_data_path(), self.schema().clone());
            let mut writer = FileWriter::create(&directory, &path, schema, self.file_version(), &Workers::default())?;
            writer.set_legacy_batch_rows(LEGACY_BATCH_ROWS);
            for batch in batches {
                writer.write(batch).await?;
            }
            let file = writer.finish().await?;
            let too_many = |_| Error::UnsupportedFeature { file: path, feature: "2^32 rows in one fragment".into() };
            let fragment = Fragment::of_new_files(&[file.clone().into()], file.rows.try_into().map_err(too_many)?);
            self.table().commit(self, &mut Append { read: self, fragment }).await
        };
        let outcome = outcome.await;
        if outcome.as_ref().is_err_and(|error| !error.may_have_committed()) {
            directory.discard_written().await;
        }
        outcome
    }

    /// Deletes rows by their addresses in this version. It is a conflict if one has moved since.
    pub async fn delete(&self, rows: &[RowAddress]) -> Result<Snapshot> {
        let mut offsets: BTreeMap<FragmentId, RoaringBitmap> = BTreeMap::new();
        for row in rows {
            if row.offset() >= self.existing(row.fragment())?.physical_rows() {
                return Err(Error::NoSuchRow { kind: "address", key: row.0, reason: "its fragment is shorter".into() });
            }
            offsets.entry(row.fragment()).or_default().insert(row.offset());
        }
        self.table().commit(self, &mut Delete { read: self, offsets }).await
    }

    /// Makes this version's content the latest again, as a new version.
    pub async fn restore(&self) -> Result<Snapshot> {
        self.check_writable()?;
        self.table().manifest_bytes(self.version()).await?;
        self.table().commit(self, &mut Restore(self)).await
    }

    /// Commits a segment that covers every fragment of this version, in place of any index of its name.
    #[doc(hidden)]
    pub async fn add_index(&self, name: &str, field_id: i32, type_url: &str, files: &IndexFiles) -> Result<Snapshot> {
        let details = proto::Any { type_url: type_url.to_owned(), value: Default::default() };
        let mut segment = IndexSegment::new(name, details, self.version(), files);
        segment.record.field_ids = vec![field_id];
        segment.coverage = self.fragment_ids();
        self.table().commit(self, &mut AddIndex { read: self, segment }).await
    }

    /// Fails if a commit between this version and `base` replaced the table's content or columns.
    async fn check_continues(&self, base: &Snapshot) -> Result<()> {
        for step in self.table().steps_between(self.version(), base.version()).await? {
            if let Some(reason) = step.change.voids_everything() {
                return Err(Error::Conflict { version: step.version, reason: reason.into() });
            }
        }
        Ok(())
    }
}

struct Append<'a> {
    read: &'a Snapshot,
    fragment: Fragment,
}

impl Operation for Append<'_> {
    async fn apply(&mut self, base: &Snapshot, _: &Store) -> Result<(Draft, proto::Operation)> {
        self.read.check_continues(base).await?;
        let (mut draft, mut fragment) = (Draft::of(base), self.fragment.clone());
        let id = base.max_fragment_id().map_or(Some(0), |last| last.checked_add(1)).ok_or(Error::IdsExhausted)?;
        let (rows, record) = (self.fragment.0.physical_rows, fragment.edit());
        record.id = id.into();
        if base.has_stable_row_ids() {
            let first = draft.record.next_row_id;
            draft.record.next_row_id += rows;
            record.row_ids = Some(RowIds::encode(&Vec::from_iter(first..first + rows)));
            record.created_at = Some(encode_versions(&vec![base.version().next().0; rows as usize]));
            record.updated_at = record.created_at.clone();
        }
        draft.fragments.push(fragment);
        Ok((draft, proto::Operation::Append(proto::Append { fragments: vec![(*self.fragment.0).clone()] })))
    }

    async fn is_shown_by(&self, later: &Snapshot, _: bool) -> Result<bool> {
        let is_ours = |path: &String| self.fragment.files().any(|file| file.path == *path);
        Ok(later.fragments().iter().flat_map(Fragment::files).any(|file| is_ours(&file.path)))
    }
}

struct Delete<'a> {
    read: &'a Snapshot,
    offsets: BTreeMap<FragmentId, RoaringBitmap>,
}

impl Operation for Delete<'_> {
    async fn apply(&mut self, base: &Snapshot, scratch: &Store) -> Result<(Draft, proto::Operation)> {
        self.read.check_continues(base).await?;
        let (mut draft, mut described) = (Draft::of(base), proto::Delete::default());
        draft.fragments.retain(|fragment| !self.offsets.contains_key(&fragment.id()));
        for (&id, offsets) in &self.offsets {
            let gone = || Error::Conflict { version: base.version(), reason: format!("fragment {id} is gone") };
            let mut fragment = base.fragment(id).ok_or_else(gone)?.clone();
            let deleted = base.deletions(&fragment).await?.offsets() | offsets;
            if deleted.len() == fragment.0.physical_rows {
                described.removed_ids.push(id.0.into());
                continue;
            }
            fragment.store_deletions(scratch, base.version(), &deleted.into()).await?;
            described.updated.push((*fragment.0).clone());
            draft.fragments.push(fragment);
        }
        Ok((draft, proto::Operation::Delete(described)))
    }

    async fn is_shown_by(&self, later: &Snapshot, follows: bool) -> Result<bool> {
        for (&id, offsets) in &self.offsets {
            let is_deleted = match later.fragment(id) {
                Some(fragment) => offsets.is_subset(later.deletions(fragment).await?.offsets()),
                // A rewrite of the fragment does not say which rows it kept.
                None => !later.table().step(later.version()).await?.change.rewrote(id),
            };
            if !is_deleted {
                return Ok(false);
            }
        }
        Ok(follows)
    }
}

struct Restore<'a>(&'a Snapshot);

impl Operation for Restore<'_> {
    async fn apply(&mut self, base: &Snapshot, _: &Store) -> Result<(Draft, proto::Operation)> {
        // Its files may be gone with it.
        self.0.table().manifest_bytes(self.0.version()).await?;
        let (mut draft, latest) = (Draft::of(self.0), &base.0.record);
        draft.record.max_fragment_id = draft.record.max_fragment_id.max(base.max_fragment_id());
        draft.record.next_row_id = draft.record.next_row_id.max(latest.next_row_id);
        draft.record.reader_flags |= latest.reader_flags & flags::STICKY;
        draft.record.writer_flags |= latest.writer_flags & flags::STICKY;
        draft.record.max_field_id = draft.record.max_field_id.map(|mark| mark.max(latest.max_field_id.unwrap_or(mark)));
        Ok((draft, proto::Operation::Restore(proto::Restore { version: self.0.version().0 })))
    }

    async fn is_shown_by(&self, _: &Snapshot, follows: bool) -> Result<bool> {
        Ok(follows)
    }
}

struct AddIndex<'a> {
    read: &'a Snapshot,
    segment: IndexSegment,
}

impl Operation for AddIndex<'_> {
    async fn apply(&mut self, base: &Snapshot, _: &Store) -> Result<(Draft, proto::Operation)> {
        self.read.check_continues(base).await?;
        if let Some(id) = self.segment.coverage().iter().find(|&id| base.fragment(FragmentId(id)).is_none()) {
            return Err(Error::Conflict { version: base.version(), reason: format!("fragment {id} is gone") });
        }
        let mut draft = Draft::of(base);
        draft.segments.retain(|segment| segment.name() != self.segment.name());
        draft.segments.push(self.segment.clone());
        Ok((draft, proto::Operation::CreateIndex(proto::CreateIndex { segments: vec![self.segment.encode()] })))
    }

    async fn is_shown_by(&self, later: &Snapshot, _: bool) -> Result<bool> {
        Ok(later.segments().iter().any(|segment| segment.uuid() == self.segment.uuid()))
    }
}
