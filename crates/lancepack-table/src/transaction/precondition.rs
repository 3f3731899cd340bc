//! What must be true of a version for a transaction to land on it.

use lancepack_rows::FragmentId;
use roaring::RoaringBitmap;

use super::IdCheck;
use crate::{Conflict, Error, Result, Snapshot, Version};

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
