//! Rebuilds a manifest that is empty, cut off or missing.
//!
//! A writer stores its transaction in a file of its own before it commits. Applying that transaction to the version
//! before gives the manifest again.

use std::time::SystemTime;

use bytes::Bytes;
use lancepack_core::wire::{footer_position, framed, put_framed, short_footer};
use lancepack_core::{ErrorKind, FileVersion};
use lancepack_store::Entry;
use prost::Message;

use super::replay::replay;
use super::transactions::{Operation, Transaction};
use crate::manifest::{FOOTER_MINOR_VERSION, proto};
use crate::table::StoredManifest;
use crate::transaction::is_own_transaction;
use crate::{Conflict, Error, Protocol, Publication, Result, Snapshot, Table, Version};

/// A version whose manifest cannot be read.
#[derive(Debug, Clone)]
pub struct LostManifest {
    /// The version.
    pub version: Version,
    /// What is left of the file.
    pub remnant: Bytes,
    /// When the file was last written, if it is there.
    pub modified: Option<SystemTime>,
    /// How many lost versions directly follow this version.
    pub followers: usize,
}

/// What else the table has, from which a lost manifest is worked out.
#[derive(Debug, Clone, Copy)]
pub struct Surroundings<'a> {
    /// The version just before.
    pub previous: Option<&'a Snapshot>,
    /// Whether that version was rebuilt too, and [undoes a rewrite](RebuiltManifest::undoes_rewrite).
    pub after_undone_rewrite: bool,
    /// The files under `_versions`.
    pub manifests: &'a [Entry],
    /// The transaction, data, deletion and index files that no other version names.
    pub unnamed: &'a [Entry],
}

impl Surroundings<'_> {
    pub(super) fn modified(&self, path: &str) -> Option<SystemTime> {
        self.manifests.iter().find(|file| file.path == path).map(|file| file.modified)
    }
}

/// A manifest that has been worked out, and not stored yet.
#[derive(Debug, Clone)]
pub struct RebuiltManifest {
    /// The version as it will be.
    pub snapshot: Snapshot,
    /// Whether this version, or a lost version before it, was a compaction that is left undone.
    pub undoes_rewrite: bool,
    /// Whether a table's first version was rebuilt from its transaction, which does not say if row ids are stable.
    pub may_lack_row_ids: bool,
    /// Whether an overwrite was rebuilt from its transaction, from which Lance omits the schema's metadata.
    pub may_lack_metadata: bool,
    /// Whether the rebuilt manifest has the version's rows but not its indices.
    pub lacks_indices: bool,
    bytes: Bytes,
}

impl LostManifest {
    /// Reads what is left of a version's manifest. `modified` is as a listing gave it.
    pub async fn read(table: &Table, version: Version, modified: Option<SystemTime>, followers: usize) -> Result<Self> {
        let remnant = table.stored_manifest(version).await?.map(|stored| stored.bytes).unwrap_or_default();
        Ok(Self { version, remnant, modified, followers })
    }

    /// Works the manifest out, or says why that cannot be done. It writes nothing.
    pub async fn rebuild(&self, table: &Table, around: &Surroundings<'_>) -> Result<Result<RebuiltManifest, String>> {
        if let Some(bytes) = self.with_its_footer()
            && let Ok(rebuilt) = self.decode(table, bytes, false).await?
        {
            return Ok(Ok(rebuilt));
        }
        let replayed = self.replay_transaction(table, around).await?;
        if replayed.is_err()
            && let Some(bytes) = self.without_its_indices()
            && let Ok(rebuilt) = self.decode(table, bytes, false).await?
            // A legacy manifest starts with the values of its dictionaries, so those are damaged too.
            && (rebuilt.snapshot.file_version() != FileVersion::Legacy
                || rebuilt.snapshot.schema().to_record().fields.iter().all(|field| field.dictionary.is_none()))
        {
            return Ok(Ok(RebuiltManifest { lacks_indices: true, ..rebuilt }));
        }
        Ok(replayed)
    }

    async fn replay_transaction(
        &self,
        table: &Table,
        around: &Surroundings<'_>,
    ) -> Result<Result<RebuiltManifest, String>> {
        let Surroundings { previous, after_undone_rewrite, .. } = *around;
        let file = match self.identify_transaction(table, around).await? {
            Ok(file) => file,
            Err(reason) => return Ok(Err(reason)),
        };
        let mut stored = file.bytes;
        let Ok(Transaction { read_version, uuid, operation: Some(operation) }) = Transaction::decode(stored.clone())
        else {
            return Ok(Err(format!(
                "its transaction _transactions/{} is damaged too, or of a kind that cannot be applied again",
                file.name
            )));
        };
        // An erasure stores a tag's rows under such a transaction, or just before one.
        if matches!(&operation, Operation::UpdateConfig(change) if change.encoded_len() == 0)
            && is_own_transaction(&uuid)
        {
            return Ok(Err("its transaction does not say which rows it had".into()));
        }
        let is_rewrite = operation.keeps_values();
        let names_no_fragment =
            matches!(operation, Operation::Append(_) | Operation::Reserve(_) | Operation::UpdateConfig(_));
        if after_undone_rewrite && !is_rewrite && !names_no_fragment {
            return Ok(Err("it builds on a compaction whose manifest is lost too".into()));
        }
        let restored = match &operation {
            Operation::Restore(restore) => unless_lost(table.at(Version(restore.version)).await)?.ok(),
            _ => None,
        };
        let may_lack_metadata = matches!(&operation, Operation::Overwrite(new) if new.schema_metadata.is_empty());
        let has_new_blob_files =
            around.unnamed.iter().any(|file| file.path.ends_with(".blob") && !file.path.starts_with("data/"));
        let draft = match replay(previous, self.version, operation, restored.as_ref(), has_new_blob_files).await {
            Ok(draft) => draft,
            Err(reason) => return Ok(Err(reason)),
        };
        if is_rewrite {
            stored = changing_nothing(read_version, uuid).encode_to_vec().into();
        }
        // The bytes depend on the files alone, so two repairs that race write the same.
        let time =
            previous.and_then(|before| before.committed_at()).map_or(file.written, |before| before.max(file.written));
        match draft.finish_with(self.version, time, file.name, &stored) {
            Ok(bytes) => {
                let rebuilt = self.decode(table, bytes.into(), is_rewrite || after_undone_rewrite).await?;
                Ok(rebuilt.map(|rebuilt| RebuiltManifest {
                    may_lack_row_ids: previous.is_none(),
                    may_lack_metadata,
                    ..rebuilt
                }))
            }
            Err(error) => Ok(Err(error.to_string())),
        }
    }

    /// Atomically replaces the remnant with `rebuilt`, or removes the remnant if `rebuilt` is `None`. It fails with a
    /// conflict if another writer has been there first.
    pub async fn replace(&self, table: &Table, rebuilt: Option<&RebuiltManifest>) -> Result<()> {
        let (store, path) = (table.store(), table.manifest_path(self.version));
        let overtaken = || Err(Error::conflict(self.version, Conflict::ChangedDuringRepair));
        if table.stored_manifest(self.version).await?.is_some_and(|stored| stored.bytes != self.remnant) {
            return overtaken();
        }
        // The record goes first, since a repair that ends in between then finds the damage again.
        if let Some(rebuilt) = rebuilt {
            table.committer.amend(&table.manifests, self.version, &rebuilt.bytes).await?;
        }
        let is_ours = match (rebuilt, self.modified) {
            (Some(rebuilt), Some(_)) => store.put(&path, rebuilt.bytes.clone()).await.map(|()| true)?,
            // A missing manifest stops no writer, so one may take its number at any moment.
            (Some(rebuilt), None) if table.protocol() == Protocol::Lock => {
                let published = table.committer.publish(&table.manifests, self.version, rebuilt.bytes.clone()).await?;
                published != Publication::Lost
            }
            (Some(rebuilt), None) => store.ensure(&path, rebuilt.bytes.clone()).await?,
            (None, Some(_)) => store.delete(&[path]).await.map(|()| true)?,
            (None, None) => true,
        };
        if is_ours { Ok(()) } else { overtaken() }
    }

    async fn decode(
        &self,
        table: &Table,
        bytes: Bytes,
        undoes_rewrite: bool,
    ) -> Result<Result<RebuiltManifest, String>> {
        let stored = StoredManifest { bytes: bytes.clone(), etag: None };
        let snapshot = unless_lost(Snapshot::decode(&table.without_history(), self.version, &stored, None).await)?;
        Ok(snapshot.map(|snapshot| RebuiltManifest {
            snapshot,
            undoes_rewrite,
            may_lack_row_ids: false,
            may_lack_metadata: false,
            lacks_indices: false,
            bytes,
        }))
    }

    /// The whole file, if only its footer was cut. A manifest file is up to three length-prefixed messages, and then
    /// the footer.
    fn with_its_footer(&self) -> Option<Bytes> {
        let mut start = 0;
        for _ in 0..3 {
            let message = framed(&self.remnant, start as u64)?;
            let end = start + size_of::<u32>() + message.len();
            let footer = short_footer(start as u64, FOOTER_MINOR_VERSION);
            let is_last = self.remnant.len() < end + footer.len();
            let is_manifest =
                proto::ManifestIdentity::decode(message).is_ok_and(|found| found.version == self.version.0);
            if is_last && is_manifest {
                return Some([&self.remnant[..end], &footer].concat().into());
            }
            start = end;
        }
        None
    }

    /// A file with the same fragments and no indices, if only the sections before the manifest itself are damaged.
    fn without_its_indices(&self) -> Option<Bytes> {
        let message = framed(&self.remnant, footer_position(&self.remnant)?)?;
        let mut bytes = Vec::new();
        put_framed(&mut bytes, &proto::Indices::default());
        let transaction_position = Some(bytes.len() as u64);
        put_framed(&mut bytes, &changing_nothing(self.version.0.saturating_sub(1), uuid::Uuid::nil().to_string()));
        // Of two values for one field of a message, the later counts.
        let positions = proto::Manifest { indices_position: Some(0), transaction_position, ..Default::default() };
        let message = [message, &positions.encode_to_vec()].concat();
        let footer = short_footer(bytes.len() as u64, FOOTER_MINOR_VERSION);
        Some([&bytes[..], &(message.len() as u32).to_le_bytes(), &message, &footer].concat().into())
    }
}

fn changing_nothing(read_version: u64, uuid: String) -> proto::Transaction {
    proto::Transaction { read_version, uuid, operation: Some(proto::Operation::Reserve(proto::Reserve { count: 0 })) }
}

/// Turns damage or a missing version into a reason for the report. Any other error is passed on.
fn unless_lost<T>(outcome: Result<T>) -> Result<Result<T, String>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Damaged || matches!(error, Error::NoSuchVersion { .. }) => {
            Ok(Err(error.to_string()))
        }
        outcome => outcome.map(Ok),
    }
}
