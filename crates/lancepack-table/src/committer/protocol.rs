//! The three questions that every way of committing answers.

use std::fmt::Debug;

use async_trait::async_trait;
use bytes::Bytes;
use lancepack_store::ETag;

use super::{ManifestDirectory, VersionListing};
use crate::{Result, Version};

/// Decides a table's commits. [`PlainCommitter`](crate::PlainCommitter) goes by the files alone. A catalogue instead keeps a
/// record of the versions, and may hold a committed manifest under a staged name for a while.
///
/// Each method is told the directory of the table, so one committer serves all branches.
#[async_trait]
pub trait Committer: Debug + Send + Sync {
    /// The latest version, with any older versions that the same request shows.
    ///
    /// Afterwards each version up to the latest must have its usual name, since the history is read from a listing.
    async fn latest(&self, manifests: &ManifestDirectory) -> Result<VersionListing>;

    /// The path of a version's manifest, from the table's directory. The file may be gone, or may never have existed.
    async fn locate(&self, manifests: &ManifestDirectory, version: Version) -> Result<String>;

    /// Makes `manifest` the table's `version`, unless another writer has taken that number.
    ///
    /// If the commit may have landed, the error must be [`Error::CommitUnknown`](crate::Error::CommitUnknown). After any
    /// other error the caller removes the files that the manifest names.
    async fn publish(&self, manifests: &ManifestDirectory, version: Version, manifest: Bytes) -> Result<Publication>;

    /// Gives every committed manifest its usual name, so that a listing of the directory misses no version.
    async fn finish_staged(&self, manifests: &ManifestDirectory) -> Result<()> {
        self.latest(manifests).await.map(drop)
    }
}

/// How the race for a version number ended.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub enum Publication {
    /// The version is ours. The ETag of the manifest, if known, saves reading it back later.
    Won(Option<ETag>),
    /// Another writer has the version, and our manifest was never visible.
    Lost,
}
