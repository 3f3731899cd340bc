//! What a transaction needs to know about a change: how to apply it, when it may land, and how to tell that it did.

use std::collections::HashSet;

use lancepack_rows::FragmentId;
use lancepack_store::Store;
use roaring::RoaringBitmap;

use crate::history::Change;
use crate::manifest::{DraftManifest, proto};
use crate::{Conflict, Error, Fragment, Result, Snapshot, Version};

#[derive(Debug)]
pub(crate) enum Precondition {
    /// No commit after this version has replaced the table's content or changed its columns.
    ContentContinuesFrom(Version),
    /// These fragments are still in the table.
    FragmentsRemain(RoaringBitmap),
    /// This version has not been cleaned up, which may have removed its files.
    VersionRemains(Version),
    /// These fragment ids have been reserved, and not used since.
    IdsAreReserved(IdCheck),
    /// The blobs of a balanced table are still in the version of its sibling that they were in when it was read.
    SiblingRemains { read: Version, sibling: Version },
}

impl Precondition {
    pub(super) async fn check(&mut self, base: &Snapshot) -> Result<()> {
        match self {
            Self::ContentContinuesFrom(read) => match first_break(*read, base).await? {
                Some((version, reason)) => Err(Error::conflict(version, reason)),
                None => Ok(()),
            },
            Self::FragmentsRemain(ids) => match ids.iter().find(|&id| base.fragment(FragmentId(id)).is_none()) {
                Some(id) => Err(Error::conflict(base.version(), Conflict::FragmentGone { fragment: FragmentId(id) })),
                None => Ok(()),
            },
            Self::VersionRemains(version) => base.table().required_manifest(*version).await.map(drop),
            Self::IdsAreReserved(ids) => ids.check(base).await,
            Self::SiblingRemains { read, sibling } => {
                if first_break(*read, base).await?.is_some() || base.sibling_link().await?.version != Some(*sibling) {
                    return Err(Error::conflict(base.version(), Conflict::BlobsChanged));
                }
                Ok(())
            }
        }
    }
}

/// The first version after `read`, up to `base`, that no earlier work can be committed after.
async fn first_break(read: Version, base: &Snapshot) -> Result<Option<(Version, Conflict)>> {
    let summaries = base.table().summaries_between(read, base.version()).await?;
    Ok(summaries.iter().find_map(|summary| Some((summary.version, summary.change.conflict_with_earlier_work()?))))
}

/// The ids of a commit's new fragments. The check remembers its progress, so that a retry reads only new versions.
#[derive(Debug)]
pub(crate) struct IdCheck {
    ids: RoaringBitmap,
    /// Up to this version the ids are known to be reserved and unspent.
    valid_at: Option<Version>,
}

impl IdCheck {
    pub(crate) fn new(new_ids: impl Iterator<Item = FragmentId>) -> Result<Self> {
        let mut ids = RoaringBitmap::new();
        match new_ids.into_iter().find(|id| !ids.insert(id.0)) {
            Some(id) => Err(Error::IdTwice { id }),
            None => Ok(Self { ids, valid_at: None }),
        }
    }

    pub(crate) async fn check(&mut self, base: &Snapshot) -> Result<()> {
        if let Some(id) = self.ids.iter().map(FragmentId).find(|&id| base.fragment(id).is_some()) {
            return Err(Error::IdInUse { id });
        }
        // A restore by an old release rewinds the highest id, and so voids the reservations above it.
        if let Some(id) = self.ids.max().filter(|&id| Some(id) > base.max_fragment_id()) {
            return Err(Error::IdNotReserved { id: FragmentId(id) });
        }
        // The first check walks back until it has seen a reservation for every id. Later ones only look for uses.
        let mut unproven = if self.valid_at.is_some() { RoaringBitmap::new() } else { self.ids.clone() };
        for version in (self.valid_at.map_or(1, |checked| checked.0 + 1)..=base.version().0).rev().map(Version) {
            if self.valid_at.is_none() && unproven.is_empty() {
                break;
            }
            let summary = base.table().summary(version).await?;
            if let Some(id) = (&summary.fragment_ids & &self.ids).min() {
                return Err(Error::IdSpent { id: FragmentId(id), version });
            }
            if self.valid_at.is_none() && unproven.max() > summary.max_fragment_id {
                break;
            }
            if let (Change::Reserved(count @ 1..), Some(last)) = (&summary.change, summary.max_fragment_id) {
                unproven.remove_range(last.saturating_sub(count - 1)..=last);
            }
        }
        match unproven.max() {
            Some(id) => Err(Error::IdNotReserved { id: FragmentId(id) }),
            None => {
                self.valid_at = Some(base.version());
                Ok(())
            }
        }
    }
}

/// A change that can be applied to whichever version is the latest.
pub(crate) trait Operation: Evidence {
    /// Whether it may be applied to a version that has defects or damage, since it removes them.
    const MENDS: bool = false;

    /// Builds the version after `base`, and describes the change for other writers. New files go through `files`.
    fn apply(
        &mut self,
        base: &Snapshot,
        files: &Store,
    ) -> impl Future<Output = Result<(DraftManifest, proto::Operation)>> + Send;
}

impl Snapshot {
    /// Whether this version has a data file at one of `paths`, or is the compaction that has replaced one.
    pub(crate) async fn has_or_replaced_any(&self, paths: &HashSet<String>) -> Result<bool> {
        let has_any = |fragment: &Fragment| fragment.files().any(|file| paths.contains(&file.path));
        if self.fragments().iter().any(has_any) {
            return Ok(true);
        }
        // A compaction lists the fragments that it has replaced, with their files.
        Ok(self.table().groups_of(self.version()).await?.iter().flat_map(|(old, _)| old).any(has_any))
    }
}

/// How to tell from a later version that a change became a part of the table's history.
pub(crate) trait Evidence {
    /// Whether the change can be seen in `later`, the first version after ours that still exists.
    ///
    /// `is_successor` says that `later` is the very next version, and that its fragments are ours as changed by its
    /// own transaction. That is all the evidence for a change that leaves no mark of its own.
    fn is_visible_in(&self, _later: &Snapshot, is_successor: bool) -> impl Future<Output = Result<bool>> + Send {
        std::future::ready(Ok(is_successor))
    }
}
