//! The committer: whoever decides which manifest is which version of a table.

mod directory;

use std::fmt::Debug;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use lancepack_core::Error as FileError;
use lancepack_store::ETag;

pub use self::directory::{ManifestDirectory, VersionListing};
use crate::{Error, Result, Version};

/// Decides a table's commits. [`PlainCommitter`](crate::PlainCommitter) goes by the files alone. A catalogue instead
/// keeps a record of the versions, and may hold a committed manifest under a staged name for a while.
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
    /// If the commit may have landed, the error must be [`Error::CommitUnknown`](crate::Error::CommitUnknown). After
    /// any other error the caller removes the files that the manifest names.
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

const PUT_ATTEMPTS: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// The committer of a table that no catalogue manages. It creates each manifest with a conditional put.
#[derive(Debug, Clone, Copy, Default)]
pub struct PlainCommitter;

#[async_trait]
impl Committer for PlainCommitter {
    async fn latest(&self, manifests: &ManifestDirectory) -> Result<VersionListing> {
        VersionListing::newest(manifests.store()).await
    }

    async fn locate(&self, manifests: &ManifestDirectory, version: Version) -> Result<String> {
        Ok(manifests.path_of(version))
    }

    async fn publish(&self, manifests: &ManifestDirectory, version: Version, manifest: Bytes) -> Result<Publication> {
        let (store, path) = (manifests.store(), manifests.path_of(version));
        let mut unresolved = None;
        for _ in 0..PUT_ATTEMPTS {
            let failure = match store.put_if_absent(&path, manifest.clone()).await {
                Ok(etag) => return Ok(Publication::Won(etag)),
                Err(failure) => failure,
            };
            let was_taken = matches!(failure, FileError::AlreadyExists { .. });
            // The write may have landed all the same. Even "it exists" can be the answer to a retry of our own request.
            match store.read_with_etag(&path).await {
                Ok((found, etag)) if found == manifest => return Ok(Publication::Won(etag)),
                Ok(_) if unresolved.is_none() && was_taken => return Ok(Publication::Lost),
                // Our manifest may have been there first, until a cleanup freed its number for a slow writer. That
                // cannot have happened to the latest version, which no cleanup removes.
                Ok(_) => {
                    let is_latest = self.latest(manifests).await.is_ok_and(|listing| listing.latest() == Some(version));
                    return if is_latest {
                        Ok(Publication::Lost)
                    } else {
                        Err(Error::commit_unknown(version, failure))
                    };
                }
                // Unlike a request, a system call that failed cannot take effect later.
                Err(FileError::Missing { .. }) if store.is_local() && !was_taken => return Err(failure.into()),
                Err(_) => unresolved = Some(failure),
            }
            store.options().environment.back_off(LONGEST_PAUSE).await;
        }
        Err(Error::commit_unknown(version, unresolved.expect("every attempt failed")))
    }

    async fn finish_staged(&self, _: &ManifestDirectory) -> Result<()> {
        Ok(())
    }
}
