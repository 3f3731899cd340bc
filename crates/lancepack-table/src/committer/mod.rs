//! The committer: whoever decides which manifest is which version of a table.

mod directory;

use std::fmt::Debug;
use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use lancepack_core::Error as FileError;
use lancepack_store::{ETag, Run};

pub use self::directory::{ManifestDirectory, VersionListing};
use crate::{Error, Protocol, Result, Version};

/// Decides a table's commits. [`PlainCommitter`](crate::PlainCommitter) goes by the files alone. A catalogue instead
/// keeps a record of the versions, and may hold a committed manifest under a staged name for a while. Only a committer
/// with such a record needs more than [`publish`](Self::publish).
///
/// Each method is told the directory of the table, so one committer serves all branches.
#[async_trait]
pub trait Committer: Debug + Send + Sync {
    /// Which of Lance's ways to commit this is.
    fn protocol(&self) -> Protocol {
        Protocol::Plain
    }

    /// Makes `manifest` the table's `version`, unless another writer has taken that number.
    ///
    /// If the commit may have landed, the error must be [`Error::CommitUnknown`](crate::Error::CommitUnknown). After
    /// any other error the caller removes the files that the manifest names.
    async fn publish(&self, manifests: &ManifestDirectory, version: Version, manifest: Bytes) -> Result<Publication>;

    /// Corrects a listing that has just been made, so that it ends with the latest version. That version has its usual
    /// name afterwards.
    async fn latest(&self, _manifests: &ManifestDirectory, listing: VersionListing) -> Result<VersionListing> {
        Ok(listing)
    }

    /// The path at which the record has a version that was not found under its usual name. The file may be gone.
    async fn locate(&self, _manifests: &ManifestDirectory, _version: Version) -> Result<Option<String>> {
        Ok(None)
    }

    /// Fails if old versions must not be removed now. A cleanup asks this before it removes any.
    async fn allow_removal(&self, _manifests: &ManifestDirectory) -> Result<()> {
        Ok(())
    }

    /// Takes versions whose manifests have been removed out of the record, if the record allows that.
    async fn forget(&self, _manifests: &ManifestDirectory, _versions: &[Range<Version>]) -> Result<()> {
        Ok(())
    }

    /// Makes the record fit `manifest`, which a repair is about to store under the usual name of `version`.
    async fn amend(&self, _manifests: &ManifestDirectory, _version: Version, _manifest: &Bytes) -> Result<()> {
        Ok(())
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
/// A store's own retries last about this long, and another attempt is not worth as long again.
const PATIENCE: Duration = Duration::from_secs(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// The committer of a table that no catalogue manages. It creates each manifest with a conditional put.
#[derive(Debug, Clone, Copy, Default)]
pub struct PlainCommitter;

#[async_trait]
impl Committer for PlainCommitter {
    async fn publish(&self, manifests: &ManifestDirectory, version: Version, manifest: Bytes) -> Result<Publication> {
        let (store, path) = (manifests.store(), manifests.path_of(version));
        let (clock, mut unresolved) = (&store.options().environment, None);
        let deadline = clock.now() + PATIENCE;
        let mut failures = 0;
        while failures < PUT_ATTEMPTS {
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
                    let listing = VersionListing::newest(store).await;
                    let is_latest = listing.is_ok_and(|listing| listing.latest() == Some(version));
                    return if is_latest {
                        Ok(Publication::Lost)
                    } else {
                        Err(Error::commit_unknown(version, failure))
                    };
                }
                // Unlike a request, a system call that failed cannot take effect later.
                Err(FileError::Missing { .. }) if store.is_local() && !was_taken => return Err(failure.into()),
                // Some stores say "it exists" while another write to the name is under way, and write nothing.
                Err(FileError::Missing { .. }) if was_taken && !store.is_local() => unresolved = Some(failure),
                Err(_) => (unresolved, failures) = (Some(failure), failures + 1),
            }
            if clock.now() > deadline || Run::current().is_out_of_patience() {
                break;
            }
            clock.back_off(LONGEST_PAUSE).await;
        }
        Err(Error::commit_unknown(version, unresolved.expect("every attempt failed")))
    }
}
