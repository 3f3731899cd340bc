//! Applies a stored transaction to the version before it, as its writer did.
//!
//! Rows, row ids and lineage come out the same. An index may cover fewer fragments, which queries then scan.

use std::collections::BTreeMap;

use lancepack_core::FileVersion;
use lancepack_core::wire::{FieldRecord, SchemaRecord, WithUnknownFields};
use lancepack_fragment::{Field, Schema};
use roaring::RoaringBitmap;

use super::replay_rows::{Replay, Replayed, misfit};
use super::transactions::{NewContent, Operation, Overwrite, UpdateConfig};
use crate::manifest::{DraftManifest, flags, proto};
use crate::{Fragment, IndexSegment, Snapshot, Version};

/// The manifest of `version`, which `operation` made from `previous`. `restored` is the version that a restore names.
///
/// A rewrite changes no row, and its transaction lacks what it did to indices and to deletions. So it is left undone.
///
/// `has_new_blob_files` says whether the table has files of managed blobs that no other version names.
pub(super) async fn replay(
    previous: Option<&Snapshot>,
    version: Version,
    operation: Operation,
    restored: Option<&Snapshot>,
    has_new_blob_files: bool,
) -> Replayed<DraftManifest> {
    let draft = match (previous, &operation) {
        (Some(previous), _) => previous.check_writable().map(|()| previous.draft()).map_err(misfit)?,
        (None, Operation::Overwrite(_)) if version == Version(1) => DraftManifest::blank(FileVersion::STABLE, 0),
        (None, _) => return Err("the version before it is gone".into()),
    };
    let mut replay = Replay { previous, version, draft };
    match operation {
        Operation::Append(append) => replay.add_fragments(append.fragments).await?,
        Operation::Delete(delete) => {
            replay.change_fragments(&delete.removed_ids, delete.updated, |old, new| {
                old.edit().deletions = new.0.deletions.clone()
            })?;
        }
        Operation::Update(update) => replay.update(update).await?,
        Operation::Overwrite(overwrite) => replay.overwrite(overwrite).await?,
        Operation::Merge(merge) => replay.merge(merge).await?,
        Operation::UpdateMemWal(update) => replay.record_merged(update.merged_generations)?,
        Operation::Project(project) => replay.set_schema(project.fields, replay.draft.schema.to_record().metadata)?,
        Operation::CreateIndex(index) => replay.create_index(index)?,
        Operation::UpdateConfig(change) => replay.update_config(change)?,
        Operation::Reserve(reserve) => drop(replay.take_ids(reserve.count)?),
        Operation::Rewrite(_)
        | Operation::DataReplacement(proto::DataReplacement { changes_values: Some(false), .. }) => {}
        Operation::DataReplacement(_) => {
            return Err("its transaction replaces a column, and cannot be applied again".into());
        }
        Operation::Restore(_) => {
            let (restored, previous) = restored.zip(previous).ok_or("the version that it restored is gone")?;
            return restored.check_writable().map(|()| restored.draft_to_restore_on(previous)).map_err(misfit);
        }
    }
    replay.drop_what_is_stale();
    replay.derive_flags(has_new_blob_files);
    if let Some(previous) = previous {
        replay.draft.withdraw_catch_up(previous.segments(), previous.fragments()).map_err(misfit)?;
    }
    Ok(replay.draft)
}

impl Replay<'_> {
    fn set_schema(
        &mut self,
        fields: Vec<WithUnknownFields<FieldRecord>>,
        metadata: BTreeMap<String, Vec<u8>>,
    ) -> Replayed {
        if self.draft.file_version == FileVersion::Legacy && fields.iter().any(|field| field.dictionary.is_some()) {
            return Err("only its manifest had the values of its dictionary columns".into());
        }
        self.draft.schema =
            Schema::from_record(SchemaRecord { fields, metadata }, "the transaction").map_err(misfit)?;
        Ok(())
    }

    async fn overwrite(&mut self, overwrite: WithUnknownFields<Overwrite>) -> Replayed {
        if overwrite.has_unknown_fields() {
            return Err("its transaction has more than rows, columns and config".into());
        }
        let Overwrite { mut fragments, fields, schema_metadata, config } = (*overwrite).clone();
        fragments.iter_mut().for_each(|fragment| fragment.id = 0);
        self.draft.fragments.clear();
        self.draft.segments.clear();
        self.add_fragments(fragments).await?;
        let newest = self.draft.fragments.iter().flat_map(Fragment::versions).max();
        self.draft.file_version = newest
            .ok_or("it overwrote the table with no rows, and only its manifest said which file version that got")?;
        self.draft.record.config.extend(config);
        self.set_schema(fields, schema_metadata)
    }

    /// The transaction lists every fragment, with the files of the new columns.
    async fn merge(&mut self, merge: NewContent) -> Replayed {
        if !merge.fragments.iter().map(|new| new.id).eq(self.draft.fragments.iter().map(|old| old.0.id)) {
            return Err(misfit("it lists other fragments"));
        }
        let before = self.draft.fragments.clone();
        self.change_fragments(&[], merge.fragments, |old, new| *old = new)?;
        for (position, old) in before.iter().enumerate() {
            if old.0.files != self.draft.fragments[position].0.files {
                self.mark_updated(old.0.id, &RoaringBitmap::from_iter(0..old.physical_rows())).await?;
            }
        }
        // Lance keeps the schema's metadata when it adds columns, and leaves that out of the transaction.
        let mut metadata = self.draft.schema.to_record().metadata;
        metadata.extend(merge.schema_metadata);
        self.set_schema(merge.fields, metadata)
    }

    fn create_index(&mut self, index: proto::CreateIndex) -> Replayed {
        let decode = |records: Vec<_>| {
            let segments = records.into_iter().map(|record| IndexSegment::decode(record, "the transaction"));
            segments.collect::<Result<Vec<_>, _>>().map_err(misfit)
        };
        let (added, removed) = (decode(index.segments)?, decode(index.removed)?);
        self.draft.segments.retain(|old| added.iter().chain(&removed).all(|named| named.uuid() != old.uuid()));
        self.draft.segments.extend(added);
        Ok(())
    }

    fn update_config(&mut self, change: WithUnknownFields<UpdateConfig>) -> Replayed {
        if change.has_unknown_fields() {
            return Err("its transaction changes the metadata of columns, and no row".into());
        }
        let UpdateConfig { upserted, removed, config, table_metadata, schema_metadata } = (*change).clone();
        let record = &mut *self.draft.record;
        record.config.retain(|key, _| !removed.contains(key));
        record.config.extend(upserted);
        config.unwrap_or_default().apply(&mut record.config);
        table_metadata.unwrap_or_default().apply(&mut record.table_metadata);
        let mut schema = self.draft.schema.to_record();
        schema_metadata.unwrap_or_default().apply(&mut schema.metadata);
        self.draft.schema = self.draft.schema.with_metadata(schema.metadata);
        Ok(())
    }

    /// Sets the feature flags that follow from the config, the schema and the indices, as Lance does.
    ///
    /// A transaction lacks the schema's metadata, which turns managed blobs on. Without their flag, Lance's cleanup
    /// removes their files.
    fn derive_flags(&mut self, has_new_blob_files: bool) {
        self.draft.derive_index_flags();
        let DraftManifest { record, schema, .. } = &mut self.draft;
        let record = &mut **record;
        let has_managed_blobs = schema.metadata("lance.blob.managed") == Some("true")
            || (has_new_blob_files && schema.all_fields().any(Field::is_blob));
        flags::set(&mut record.writer_flags, flags::CONFIG, !record.config.is_empty());
        let has_zone_seeds = record.config.get("lance.zone_write_seeds.version").is_some_and(|version| version == "1");
        for word in [&mut record.reader_flags, &mut record.writer_flags] {
            *word |= if has_zone_seeds { flags::ZONE_SEEDS } else { 0 };
            *word |= if has_managed_blobs { flags::MANAGED_BLOBS } else { 0 };
        }
    }

    /// Removes the files and the indices of dropped columns, and the coverage of columns that were written again.
    fn drop_what_is_stale(&mut self) {
        let DraftManifest { schema, fragments, segments, .. } = &mut self.draft;
        let is_live = |id: &i32| schema.all_fields().any(|field| field.id() == *id);
        fragments.iter_mut().for_each(|fragment| fragment.drop_unused_files(is_live));
        segments.retain(|segment| segment.field_ids().iter().all(is_live));
        let Some(previous) = self.previous else { return };
        for segment in segments.iter_mut().filter(|segment| !segment.is_system()) {
            let fields = segment.fields_read_in(schema);
            let was_written = |new: &&Fragment| {
                previous
                    .fragment(new.id())
                    .is_some_and(|old| old.files_of_fields(&fields) != new.files_of_fields(&fields))
            };
            fragments.iter().filter(was_written).for_each(|fragment| _ = segment.coverage.remove(fragment.id().0));
        }
    }
}
