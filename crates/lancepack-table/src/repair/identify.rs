//! Finds the transaction of a lost manifest.
//!
//! The remnant of the manifest may name the transaction. Otherwise the transaction is among the files that no other
//! manifest names, as are those of writers that died or lost. A candidate is taken only if all evidence points to it.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use lancepack_core::ErrorKind;
use lancepack_core::wire::framed;
use lancepack_store::Entry;
use prost::Message;

use super::lost_manifest::{LostManifest, Surroundings};
use crate::history::Change;
use crate::manifest::{parse_transaction_name, proto, transaction_file_name};
use crate::{ManifestDirectory, Result, Table, Version};

/// A writer puts its manifest right after its transaction file. A transaction file that is this much older than the
/// commit belongs to a writer that died.
const LONGEST_COMMIT: Duration = Duration::from_secs(60);
/// Files that were written in order may seem to be out of order by this much.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// A transaction, with the name and the time of its file.
pub(super) struct StoredTransaction {
    pub name: String,
    pub bytes: Bytes,
    pub written: SystemTime,
    read: Version,
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len().max(1)).any(|window| window == part)
}

impl LostManifest {
    /// The manifest's transaction, or why it is not known.
    pub(super) async fn identify_transaction(
        &self,
        table: &Table,
        around: &Surroundings<'_>,
    ) -> Result<Result<StoredTransaction, String>> {
        let mut unnamed = Vec::new();
        for file in around.unnamed {
            let Some(name) = file.path.strip_prefix("_transactions/") else { continue };
            let Some((read, _)) = parse_transaction_name(name) else { continue };
            let bytes = table.store().read(&file.path).await?;
            unnamed.push(StoredTransaction { name: name.to_owned(), bytes, written: file.modified, read });
        }
        unnamed.sort_by_key(|each| each.written);
        let is_named = |each: &StoredTransaction| {
            parse_transaction_name(&each.name).is_some_and(|(_, id)| contains(&self.remnant, id.as_bytes()))
        };
        match (unnamed.iter().position(is_named), self.whole_inline_transaction()) {
            (Some(file), Some(inline)) if unnamed[file].bytes.len() < inline.bytes.len() => return Ok(Ok(inline)),
            (Some(file), _) => return Ok(Ok(unnamed.swap_remove(file))),
            (None, Some(inline)) => return Ok(Ok(inline)),
            (None, None) => {}
        }
        let mut candidates = Vec::new();
        for (position, each) in unnamed.iter().enumerate() {
            if each.read < self.version && self.remnant_allows(each) && self.could_follow(table, each, around).await? {
                candidates.push(position);
            }
        }
        let committed = self.commit_time(table, around).await?;
        if candidates.len() > 1 {
            candidates.retain(|&each| committed.is_none_or(|time| unnamed[each].written <= time + CLOCK_SLACK));
        }
        let chosen = match candidates[..] {
            [] => return Ok(Err("its transaction file is gone too".into())),
            [only] => only,
            // Each candidate belongs to one of the consecutive lost versions, and the oldest belongs to this version.
            [first, second, ..]
                if candidates.len() == 1 + self.followers && unnamed[first].written < unnamed[second].written =>
            {
                first
            }
            _ => {
                return Ok(Err(format!(
                    "any of the transactions {:?} may be its own; if you know which, move the others out of _transactions",
                    Vec::from_iter(candidates.iter().map(|&each| &unnamed[each].name))
                )));
            }
        };
        let StoredTransaction { name, written, .. } = &unnamed[chosen];
        let doubt = format!("the transaction {name} may be that of a writer that died, and its own may be gone");
        if committed.is_some_and(|time| *written + LONGEST_COMMIT < time) {
            return Ok(Err(format!("{doubt}: that file is much older than the commit")));
        }
        // A writer finishes its files before its transaction, so a later file is another writer's.
        let is_unexplained = |file: &&Entry| {
            file.modified > *written
                && committed.is_none_or(|time| file.modified <= time)
                && reference_to(&file.path).is_some_and(|id| !unnamed.iter().any(|each| contains(&each.bytes, &id)))
        };
        Ok(match around.unnamed.iter().find(is_unexplained) {
            Some(file) => Err(format!(
                "{doubt}: {} was written after it; if you know that no commit had that file, move it out of the table",
                file.path
            )),
            None => Ok(unnamed.swap_remove(chosen)),
        })
    }

    /// The position of the length of the transaction that the manifest repeats, first or after its indices.
    fn inline_position(&self) -> Option<usize> {
        let after_indices = framed(&self.remnant, 0).map(|indices| size_of::<u32>() + indices.len());
        // A transaction starts with the tag of its read version or of its id. Indices and manifests start with neither.
        let is_transaction = |start: &usize| matches!(self.remnant.get(start + size_of::<u32>()), Some(0x08 | 0x12));
        [Some(0), after_indices].into_iter().flatten().find(is_transaction)
    }

    fn whole_inline_transaction(&self) -> Option<StoredTransaction> {
        let bytes = self.remnant.slice_ref(framed(&self.remnant, self.inline_position()? as u64)?);
        // A power cut can leave a file at its full length, with zeros for its last blocks. Those may still parse.
        let is_followed =
            self.remnant[self.inline_position()? + size_of::<u32>() + bytes.len()..].iter().any(|&byte| byte != 0);
        let transaction =
            proto::Transaction::decode(bytes.clone()).ok().filter(|each| is_followed && each.operation.is_some())?;
        let (name, read) = (transaction_file_name(&transaction), Version(transaction.read_version));
        Some(StoredTransaction { name, bytes, written: self.modified?, read })
    }

    /// Whether the remnant, which does not have the transaction's id, can be that of its manifest.
    fn remnant_allows(&self, transaction: &StoredTransaction) -> bool {
        let stored = [&(transaction.bytes.len() as u32).to_le_bytes()[..], &transaction.bytes].concat();
        let agrees =
            |start: usize| self.remnant[start..].iter().zip(&stored).all(|(&left, &byte)| left == byte || left == 0);
        !contains(&self.remnant, b".txn") && self.inline_position().is_none_or(agrees)
    }

    /// Whether a transaction can have been committed on top of the version before, which its writer may not have read.
    async fn could_follow(
        &self,
        table: &Table,
        transaction: &StoredTransaction,
        around: &Surroundings<'_>,
    ) -> Result<bool> {
        let Some(previous) = around.previous.filter(|previous| transaction.read < previous.version()) else {
            return Ok(true);
        };
        // A writer that loses writes its transaction file again, so an older one was given up.
        if around.modified(&table.manifest_path(previous.version())).is_none_or(|time| transaction.written <= time) {
            return Ok(false);
        }
        let replaces_content = |change: &Change| matches!(change, Change::Restored(_) | Change::Overwrote);
        if Change::decode(&transaction.bytes).is_ok_and(|(change, _)| replaces_content(&change)) {
            return Ok(true);
        }
        match table.summaries_between(transaction.read, previous.version()).await {
            Err(error) if [ErrorKind::Conflict, ErrorKind::Damaged].contains(&error.kind()) => Ok(false),
            summaries => Ok(!summaries?.iter().any(|summary| replaces_content(&summary.change))),
        }
    }

    /// When the version was committed, or a time after that. The manifest's own time may be that of its damage.
    async fn commit_time(&self, table: &Table, around: &Surroundings<'_>) -> Result<Option<SystemTime>> {
        let is_hinted = table.hinted_version().await? == Some(self.version);
        let of_hint = around.modified(&ManifestDirectory::hint_path()).filter(|_| is_hinted);
        let of_next = around.modified(&table.manifest_path(self.version.next())).filter(|_| self.modified.is_some());
        Ok([self.modified, of_hint, of_next].into_iter().flatten().min())
    }
}

/// The bytes by which a transaction names the data, deletion or index file at `path`.
fn reference_to(path: &str) -> Option<Vec<u8>> {
    match path.split_once('/')? {
        ("data", name) if name.ends_with(".lance") => Some(name.into()),
        ("_indices", name) => Some(uuid::Uuid::try_parse(name.split_once('/')?.0).ok()?.into_bytes().into()),
        ("_deletions", name) => {
            let numbers: Result<Vec<u64>, _> = name.rsplit_once('.')?.0.split('-').map(str::parse).collect();
            // A file whose writer chose its name is named by that.
            let Ok([_, _, number]) = numbers.as_deref() else { return Some(path.into()) };
            let mut id = Vec::new();
            prost::encoding::encode_varint(*number, &mut id);
            Some(id)
        }
        _ => None,
    }
}
