//! Rebuilds a manifest that is empty, cut off or missing.
//!
//! A writer stores its transaction in a file of its own before it commits. The manifest named that file, so we have to find
//! it among those that no other manifest names, and writers that failed leave such files too.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use lancepack_fragment::wire::{framed, short_footer};
use lancepack_store::{Entry, Error as FileError};
use prost::Message;

use super::replay::replay;
use super::transactions::{Operation, Transaction};
use crate::manifest::{FOOTER_MINOR_VERSION, proto};
use crate::table::StoredManifest;
use crate::{Conflict, Error, ErrorKind, Result, Snapshot, Table, Version};

/// A writer that loses races keeps trying with one transaction file, but not for this long.
const LONGEST_COMMIT: Duration = Duration::from_secs(600);
/// Files that were written in order may seem to be out of order by this much.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// A version whose manifest cannot be read.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LostManifest {
    /// The version.
    pub version: Version,
    /// What is left of the file.
    pub remnant: Bytes,
    /// When the file was last written, if it is there.
    pub modified: Option<SystemTime>,
    /// How many lost versions follow it directly.
    pub followers: usize,
}

/// A manifest that has been worked out, and not stored yet.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RebuiltManifest {
    /// The version as it will be.
    pub snapshot: Snapshot,
    /// Whether it, or a lost version before it, was a compaction that is left undone.
    pub undoes_rewrite: bool,
    /// Whether it is a table's first, made from a transaction. That does not say whether row ids were to be stable.
    pub may_lack_row_ids: bool,
    bytes: Bytes,
}

impl LostManifest {
    /// Reads what is left of a version's manifest. `modified` is as a listing gave it.
    pub async fn read(table: &Table, version: Version, modified: Option<SystemTime>, followers: usize) -> Result<Self> {
        let remnant = table.stored_manifest(version).await?.map(|stored| stored.bytes).unwrap_or_default();
        Ok(Self { version, remnant, modified, followers })
    }

    /// Works the manifest out, or says why that cannot be done. It writes nothing.
    ///
    /// `previous` is the version just before, and `after_undone_rewrite` as its own rebuild said. `named` are the transaction
    /// files that other versions name.
    pub async fn rebuild(
        &self,
        table: &Table,
        previous: Option<&Snapshot>,
        after_undone_rewrite: bool,
        named: &HashSet<String>,
    ) -> Result<Result<RebuiltManifest, String>> {
        if let Some(bytes) = self.with_its_footer() {
            return self.decode(table, bytes, false).await;
        }
        let file = match self.transaction_file(table.store().list("_transactions").await?, previous, named) {
            Ok(file) => file,
            Err(reason) => return Ok(Err(reason)),
        };
        let mut stored = table.store().read(&file.path).await?;
        let Some(operation) = Transaction::decode(stored.clone()).ok().and_then(|transaction| transaction.operation)
        else {
            return Ok(Err(format!(
                "its transaction {} is damaged too, or of a kind that cannot be applied again",
                file.path
            )));
        };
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
        let draft = match replay(previous, self.version, operation, restored.as_ref()) {
            Ok(draft) => draft,
            Err(reason) => return Ok(Err(reason)),
        };
        if is_rewrite {
            let operation = Some(proto::Operation::Reserve(proto::Reserve { count: 0 }));
            stored = proto::Transaction { operation, ..proto::Transaction::decode(stored).unwrap_or_default() }
                .encode_to_vec()
                .into();
        }
        // The bytes depend on the files alone, so two repairs that race write the same.
        let time = previous.and_then(Snapshot::committed_at).map_or(file.modified, |before| before.max(file.modified));
        match draft.finish_with(self.version, time, name_of(&file).to_owned(), &stored) {
            Ok(bytes) => {
                let rebuilt = self.decode(table, bytes.into(), is_rewrite || after_undone_rewrite).await?;
                Ok(rebuilt.map(|rebuilt| RebuiltManifest { may_lack_row_ids: previous.is_none(), ..rebuilt }))
            }
            Err(error) => Ok(Err(error.to_string())),
        }
    }

    /// Puts `rebuilt` in the place of what is left, in one step, or without one removes that. It fails with a conflict if
    /// another writer has been there first.
    pub async fn replace(&self, table: &Table, rebuilt: Option<&RebuiltManifest>) -> Result<()> {
        let (store, path) = (table.store(), table.manifest_path(self.version));
        let overtaken = || Err(Error::conflict(self.version, Conflict::ChangedDuringRepair));
        if table.stored_manifest(self.version).await?.is_some_and(|stored| stored.bytes != self.remnant) {
            return overtaken();
        }
        let outcome = match (rebuilt, self.modified) {
            (Some(rebuilt), Some(_)) => store.put(&path, rebuilt.bytes.clone()).await,
            // A missing manifest stops no writer, so one may take its number at any moment.
            (Some(rebuilt), None) => store.put_if_absent(&path, rebuilt.bytes.clone()).await,
            (None, Some(_)) => store.delete(&[path]).await,
            (None, None) => Ok(()),
        };
        match outcome {
            Err(FileError::AlreadyExists { .. }) => overtaken(),
            outcome => Ok(outcome?),
        }
    }

    async fn decode(
        &self,
        table: &Table,
        bytes: Bytes,
        undoes_rewrite: bool,
    ) -> Result<Result<RebuiltManifest, String>> {
        let stored = StoredManifest { bytes: bytes.clone(), etag: None };
        let snapshot = unless_lost(Snapshot::decode(&table.without_history(), self.version, &stored, None).await)?;
        Ok(snapshot.map(|snapshot| RebuiltManifest { snapshot, undoes_rewrite, may_lack_row_ids: false, bytes }))
    }

    /// The whole file, if only its footer was cut. It is up to three messages, each after its length, and then that footer.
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

    fn transaction_file(
        &self,
        mut files: Vec<Entry>,
        previous: Option<&Snapshot>,
        named: &HashSet<String>,
    ) -> Result<Entry, String> {
        let parts = |file: &Entry| {
            let (read_version, uuid) = name_of(file).strip_suffix(".txn")?.split_once('-')?;
            Some((read_version.parse::<u64>().ok()?, uuid.to_owned()))
        };
        files.retain(|file| {
            !named.contains(name_of(file)) && parts(file).is_some_and(|(read, _)| read < self.version.0)
        });
        // A manifest repeats its transaction near its start.
        let is_in_remnant =
            |uuid: String| self.remnant.windows(uuid.len().max(1)).any(|bytes| bytes == uuid.as_bytes());
        if let Some(file) = files.iter().find(|file| parts(file).is_some_and(|(_, uuid)| is_in_remnant(uuid))) {
            return Ok(file.clone());
        }
        let earliest = previous.and_then(Snapshot::committed_at);
        files.retain(|file| earliest.is_none_or(|earliest| file.modified + LONGEST_COMMIT >= earliest));
        if files.len() > 1 {
            files.retain(|file| self.modified.is_none_or(|latest| file.modified <= latest + CLOCK_SLACK));
        }
        files.sort_by_key(|file| file.modified);
        match &files[..] {
            [] => Err("its transaction file is gone too".into()),
            [only] => Ok(only.clone()),
            // Each of them is that of one of the lost versions, and they were written in turn.
            [first, second, ..] if files.len() == 1 + self.followers && first.modified < second.modified => {
                Ok(first.clone())
            }
            _ => Err(format!(
                "any of the transactions {:?} may be its own; if you know which, move the others out of _transactions",
                Vec::from_iter(files.iter().map(name_of))
            )),
        }
    }
}

fn name_of(file: &Entry) -> &str {
    file.path.trim_start_matches("_transactions/")
}

/// Damage and absence become a reason, and any other failure stays one.
fn unless_lost<T>(outcome: Result<T>) -> Result<Result<T, String>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Damaged || matches!(error, Error::NoSuchVersion { .. }) => {
            Ok(Err(error.to_string()))
        }
        outcome => outcome.map(Ok),
    }
}
