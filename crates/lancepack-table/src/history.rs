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
use crate::{Error, Result, Table, Version};

/// Every group of a commit walks the same steps, and one takes about a hundred bytes.
const CACHED_STEPS: usize = 1 << 17;
const STEPS_AT_ONCE: usize = 8;

/// One version, as far as conflicts and reservations care.
#[derive(Debug)]
pub(crate) struct Step {
    pub version: Version,
    pub fragment_ids: RoaringBitmap,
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
    pub(crate) fn decode(transaction: &[u8]) -> Result<Self, prost::DecodeError> {
        let ids = |ids: &[u64]| ids.iter().map(|&id| id as u32).collect();
        Ok(match proto::Transaction::decode(transaction)?.operation {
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
        })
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

/// The steps that were read last. A version never changes, so they stay true.
#[derive(Debug, Default)]
pub(crate) struct Steps(Mutex<BTreeMap<Version, Arc<Step>>>);

impl Table {
    /// Reads the outline of a version. One that is gone is a conflict, since nobody can say what it did.
    pub(crate) async fn step(&self, version: Version) -> Result<Arc<Step>> {
        if let Some(step) = self.steps.0.lock().expect("nothing panics under the lock").get(&version) {
            return Ok(step.clone());
        }
        match self.manifest_bytes(version).await {
            Err(Error::NoSuchVersion { .. }) => {
                Err(Error::Conflict { version, reason: "it was cleaned up, so what it changed is unknown".into() })
            }
            bytes => self.note_step(version, &bytes?).await,
        }
    }

    pub(crate) async fn note_step(&self, version: Version, manifest: &[u8]) -> Result<Arc<Step>> {
        let file = self.store().name_of(&self.manifest_path(version));
        let outline: proto::ManifestOutline = section(manifest, footer_position(manifest), &file)?;
        let change = match outline.transaction_position.or(outline.old_transaction_position) {
            Some(position) => {
                let bytes = framed(manifest, position).ok_or_else(|| Error::damaged(&file, "it is truncated"))?;
                Change::decode(bytes).map_err(|error| Error::damaged(&file, error))?
            }
            None if outline.transaction_file.is_empty() => Change::Unknown,
            None => {
                let path = format!("_transactions/{}", outline.transaction_file);
                match self.store().read(&path).await {
                    Err(FileError::Missing { .. }) => Change::Unknown,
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
        let step = Arc::new(Step { version, fragment_ids, max_fragment_id, sibling_version, change });
        let mut steps = self.steps.0.lock().expect("nothing panics under the lock");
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
        self.step(version).await.map(drop)
    }
}
