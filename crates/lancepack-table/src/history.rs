//! The versions between the one that work was planned on and the latest.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use lancepack_rows::FragmentId;
use prost::Message;
use roaring::RoaringBitmap;

use crate::manifest::proto;
use crate::manifest::proto::Operation;
use crate::{Conflict, Version};

/// One version, without the details of its fragments.
#[derive(Debug)]
pub(crate) struct VersionSummary {
    pub version: Version,
    pub fingerprint: u64,
    pub fragment_ids: RoaringBitmap,
    /// How many fragments the version's transaction added.
    pub added_fragments: u64,
    pub max_fragment_id: Option<u32>,
    pub sibling_version: Option<Version>,
    pub change: Change,
}

/// What a transaction did.
#[derive(Debug, PartialEq)]
pub(crate) enum Change {
    /// Every change to a fragment shows in that fragment's files and deletions.
    Visible,
    /// Reserved this many fragment ids.
    Reserved(u32),
    /// May have deleted every row of these fragments.
    Emptied(RoaringBitmap),
    /// Replaced these fragments. A fragment that kept its files and only got a new id maps to that id.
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
        Ok((Self::of(operation)?, added_fragments as u64))
    }

    fn of(operation: Option<Operation>) -> Result<Self, prost::DecodeError> {
        let ids = |ids: &[u64]| ids.iter().map(|&id| id as u32).collect();
        Ok(match operation {
            None => Self::Unknown,
            Some(Operation::Overwrite(_)) => Self::Overwrote,
            Some(Operation::Merge(_)) => Self::AddedColumns,
            Some(Operation::Restore(restore)) => Self::Restored(Version(restore.version)),
            Some(Operation::Reserve(reserve)) => Self::Reserved(reserve.count),
            Some(Operation::Delete(delete)) => Self::Emptied(ids(&delete.removed_ids)),
            Some(Operation::Update(update)) => Self::Emptied(ids(&update.removed_ids)),
            Some(Operation::Rewrite(rewrite)) => {
                let ungrouped = proto::RewriteGroup { old: rewrite.ungrouped_old, new: Vec::new() };
                let mut retired = BTreeMap::new();
                for group in std::iter::once(ungrouped).chain(rewrite.groups) {
                    for old in &group.old {
                        let old = proto::Fragment::decode(&old[..])?;
                        let moved_to = match &group.new[..] {
                            [new] if group.old.len() == 1 && same_files(&old, new) => Some(new.id as u32),
                            _ => None,
                        };
                        retired.insert(old.id as u32, moved_to);
                    }
                }
                Self::Rewrote(retired)
            }
            Some(_) => Self::Visible,
        })
    }

    pub(crate) fn rewrote(&self, fragment: FragmentId) -> bool {
        matches!(self, Self::Rewrote(retired) if retired.contains_key(&fragment.0))
    }

    /// Why no work that was planned before this change can be committed after it, if that is so.
    pub(crate) fn conflict_with_earlier_work(&self) -> Option<Conflict> {
        match self {
            Self::Restored(_) => Some(Conflict::Restored),
            Self::Overwrote => Some(Conflict::Overwritten),
            Self::AddedColumns => Some(Conflict::ColumnsChanged),
            Self::Unknown => Some(Conflict::UnknownChange),
            _ => None,
        }
    }
}

fn same_files(a: &proto::Fragment, b: &proto::Fragment) -> bool {
    a.files.iter().map(|file| &file.path).eq(b.files.iter().map(|file| &file.path))
}

/// A summary takes about a hundred bytes.
const MOST_SUMMARIES: usize = 1 << 17;

/// A version's number can come to mean another version, so a snapshot shares its cache only with the snapshots that
/// are committed from it.
#[derive(Debug, Default)]
pub(crate) struct HistoryCache {
    summaries: Mutex<BTreeMap<Version, Arc<VersionSummary>>>,
    /// `None` stands for a version that is gone.
    pub fingerprints: Mutex<BTreeMap<Version, Option<u64>>>,
}

impl HistoryCache {
    pub(crate) fn summary(&self, version: Version) -> Option<Arc<VersionSummary>> {
        self.summaries.lock().expect("nothing panics under the lock").get(&version).cloned()
    }

    pub(crate) fn insert(&self, summary: Arc<VersionSummary>) {
        let mut summaries = self.summaries.lock().expect("nothing panics under the lock");
        if summaries.len() == MOST_SUMMARIES {
            summaries.pop_first();
        }
        summaries.insert(summary.version, summary);
    }
}
