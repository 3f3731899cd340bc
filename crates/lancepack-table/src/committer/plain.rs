//! Commits to a plain directory: the writer who creates a version's manifest has committed that version.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use lancepack_core::Error as FileError;

use super::{Committer, ManifestDirectory, Publication, VersionListing};
use crate::{Error, Result, Version};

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
                // Our manifest may have been there first, until a cleanup freed its number for a slow writer. That cannot
                // have happened to the latest version, which no cleanup removes.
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
