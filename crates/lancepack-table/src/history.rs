//! What each commit did, in outline.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures::{StreamExt, TryStreamExt, stream};
use lancepack_fragment::Error as FileError;
use lancepack_fragment::wire::{Kept, footer_position, framed};
use prost::Message;
use roaring::RoaringBitmap;

use crate::manifest::section;
use crate::proto::{self, Operation};
use crate::{Error, FragmentId, Result, Table, Version};

/// Every group of a commit walks the same steps, and one takes about a hundred bytes.
const CACHED_STEPS: usize = 1 << 17;
const STEPS_AT_ONCE: usize = 8;

/// One version, as far as conflicts and reservations care.
#[derive(Debug)]
pub(crate) struct Step {
    pub version: Version,
    pub fingerprint: u64,
    pub fragment_ids: RoaringBitmap,
    /// How many of those its transaction added.
    pub added_fragments: u64,
    pub max_fragment_id: Option<u32>,
    pub sibling_version: Option<Version>,
    pub change: Change,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Change {
    /// Whatever it did to a fragment shows in that fragment's files and deletions.
    Visible,
    /// It reserved this many ids.
    Reserved(u32),
    /// It may have deleted every row of these fragments.
    Emptied(RoaringBitmap),
    /// It retired these fragments. Those that it only renumbered have their new id.
    Rewrote(BTreeMap<u32, Option<u32>>),
    Restored(Version),
    Overwrote,
    AddedColumns,
    Unknown,
}

impl Change {
    /// What a transaction did, and how many fragments it added.
    pub(crate) fn decode(transaction: &[u8]) -> Result<(Self, u64), prost::DecodeError> {
        let operation = proto::Transaction::decode(transaction)?.operation;
        let added_fragments = match &operation {
            Some(Operation::Append(append)) => append.fragments.len(),
            Some(Operation::Update(update)) => update.new_fragments.len(),
            Some(Operation::Rewrite(rewrite)) => rewrite.groups.iter().map(|group| group.new.len()).sum(),
            _ => 0,
        };
        Ok((Self::of(operation), added_fragments as u64))
    }

    fn of(operation: Option<Operation>) -> Self {
        let ids = |ids: &[u64]| ids.iter().map(|&id| id as u32).collect();
        match operation {
            None => Self::Unknown,
            Some(Operation::Overwrite(_)) => Self::Overwrote,
            Some(Operation::Merge(_)) => Self::AddedColumns,
            Some(Operation::Restore(restore)) => Self::Restored(Version(restore.version)),
            Some(Operation::Reserve(reserve)) => Self::Reserved(reserve.count),
            Some(Operation::Delete(delete)) => Self::Emptied(ids(&delete.removed_ids)),
            Some(Operation::Update(update)) => Self::Emptied(ids(&update.removed_ids)),
            Some(Operation::Rewrite(rewrite)) => {
                let mut retired: BTreeMap<_, _> =
                    rewrite.ungrouped_old.iter().map(|old| (old.id as u32, None)).collect();
                for group in &rewrite.groups {
                    let moved_to = match (&group.old[..], &group.new[..]) {
                        ([old], [new]) if same_files(old, new) => Some(new.id as u32),
                        _ => None,
                    };
                    retired.extend(group.old.iter().map(|old| (old.id as u32, moved_to)));
                }
                Self::Rewrote(retired)
            }
            Some(_) => Self::Visible,
        }
    }

    pub(crate) fn rewrote(&self, fragment: FragmentId) -> bool {
        matches!(self, Self::Rewrote(retired) if retired.contains_key(&fragment.0))
    }

    /// Why no work that was planned before this change can follow it.
    pub(crate) fn voids_everything(&self) -> Option<&'static str> {
        match self {
            Self::Restored(_) => Some("it restored an earlier version"),
            Self::Overwrote => Some("it overwrote the table"),
            Self::AddedColumns => Some("it added or rewrote a column"),
            Self::Unknown => Some("its transaction is missing or of an unknown kind"),
            _ => None,
        }
    }
}

fn same_files(a: &Kept<proto::Fragment>, b: &Kept<proto::Fragment>) -> bool {
    a.files.iter().map(|file| &file.path).eq(b.files.iter().map(|file| &file.path))
}

/// What has been read of the history around one snapshot.
///
/// A version's number can come to mean another version, so this is shared only with the snapshots committed from it.
#[derive(Debug, Default)]
pub(crate) struct Steps {
    outlines: Mutex<BTreeMap<Version, Arc<Step>>>,
    fingerprints: Mutex<BTreeMap<Version, Option<u64>>>,
}

impl Table {
    /// Reads the outline of a version. One that is gone is a conflict, since nobody can say what it did.
    pub(crate) async fn step(&self, version: Version) -> Result<Arc<Step>> {
        if let Some(step) = self.steps.outlines.lock().expect("nothing panics under the lock").get(&version) {
            return Ok(step.clone());
        }
        match self.manifest_bytes(version).await {
            Err(Error::NoSuchVersion { .. }) => {
                Err(Error::Conflict { version, reason: "it was cleaned up, so what it changed is unknown".into() })
            }
            bytes => self.note_step(version, &bytes?).await,
        }
    }

    /// The fingerprint of a version, unless it is gone. Every group of a commit asks for the same one.
    pub(crate) async fn cached_fingerprint(&self, version: Version) -> Result<Option<u64>> {
        let known = || self.steps.fingerprints.lock().expect("nothing panics under the lock");
        if let Some(fingerprint) = known().get(&version) {
            return Ok(*fingerprint);
        }
        let fingerprint = self.stored_fingerprint(version).await?;
        known().insert(version, fingerprint);
        Ok(fingerprint)
    }

    pub(crate) async fn note_step(&self, version: Version, manifest: &[u8]) -> Result<Arc<Step>> {
        let file = self.store().name_of(&self.manifest_path(version));
        let outline: proto::ManifestOutline = section(manifest, footer_position(manifest), &file)?;
        let (change, added_fragments) = match outline.transaction_position.or(outline.old_transaction_position) {
            Some(position) => {
                let bytes = framed(manifest, position).ok_or_else(|| Error::damaged(&file, "it is truncated"))?;
                Change::decode(bytes).map_err(|error| Error::damaged(&file, error))?
            }
            None if outline.transaction_file.is_empty() => (Change::Unknown, 0),
            None => {
                let path = format!("_transactions/{}", outline.transaction_file);
                match self.store().read(&path).await {
                    Err(FileError::Missing { .. }) => (Change::Unknown, 0),
                    bytes => {
                        Change::decode(&bytes?).map_err(|error| Error::damaged(self.store().name_of(&path), error))?
                    }
                }
            }
        };
        let mut fragment_ids: RoaringBitmap = outline.fragments.iter().map(|fragment| fragment.id as u32).collect();
        fragment_ids.optimize();
        let max_fragment_id = outline.max_fragment_id.max(fragment_ids.max());
        let sibling_version = Some(Version(outline.sibling_version)).filter(|version| version.0 > 0);
        let fingerprint = crate::confirm::fingerprint(manifest);
        let step = Arc::new(Step {
            version,
            fingerprint,
            fragment_ids,
            added_fragments,
            max_fragment_id,
            sibling_version,
            change,
        });
        let mut steps = self.steps.outlines.lock().expect("nothing panics under the lock");
        if steps.len() == CACHED_STEPS {
            steps.pop_first();
        }
        steps.insert(version, step.clone());
        Ok(step)
    }

    /// The steps that lead from version `after` to version `to`.
    pub(crate) async fn steps_between(&self, after: Version, to: Version) -> Result<Vec<Arc<Step>>> {
        stream::iter(after.0..to.0)
            .map(|before| self.step(Version(before + 1)))
            .buffered(STEPS_AT_ONCE)
            .try_collect()
            .await
    }

    /// Fails if a version's transaction cannot be parsed.
    #[doc(hidden)]
    pub async fn check_transaction(&self, version: Version) -> Result<()> {
        self.without_history().step(version).await.map(drop)
    }
}
