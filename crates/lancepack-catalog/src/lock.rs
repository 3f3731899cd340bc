//! Commits under a lock that the user supplies, as Lance's `CommitLock` does.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use lancepack_core::Cause;
use lancepack_table::{
    Committer, Error as TableError, ManifestDirectory, PlainCommitter, Protocol, Publication, Result, Version,
};

use crate::Error;

/// A lock that every writer of a table holds while it stores a manifest.
#[async_trait]
pub trait CommitLock: Debug + Send + Sync {
    /// Waits for the lock, in order to commit `version`. Returns `None` if that version is known to be taken.
    async fn acquire(&self, version: Version) -> Result<Option<Box<dyn HeldLock>>, Cause>;
}

/// A [`CommitLock`] that is held. Dropping it must release the lock too.
#[async_trait]
pub trait HeldLock: Send {
    /// Releases the lock, and tells it whether the version was committed.
    async fn release(self: Box<Self>, has_committed: bool) -> Result<(), Cause>;
}

/// The committer of a table whose writers share a [`CommitLock`]. Its store need not have conditional puts.
#[derive(Debug)]
pub struct LockCommitter(pub Arc<dyn CommitLock>);

#[async_trait]
impl Committer for LockCommitter {
    fn protocol(&self) -> Protocol {
        Protocol::Lock
    }

    async fn publish(&self, manifests: &ManifestDirectory, version: Version, manifest: Bytes) -> Result<Publication> {
        // A conditional put also keeps out a writer that has no lock. Some stores answer one with an error.
        let is_conditional = manifests.honours_conditional_puts().await.is_ok_and(|honours| honours);
        let Some(held) = self.0.acquire(version).await.map_err(|source| Error::Lock { source })? else {
            return Ok(Publication::Lost);
        };
        let outcome = match is_conditional {
            true => PlainCommitter.publish(manifests, version, manifest).await,
            false => put_unless_there(manifests, version, manifest).await,
        };
        match (held.release(matches!(outcome, Ok(Publication::Won(_)))).await, outcome) {
            // The lock may have been lost while it was held, and the manifest be overwritten.
            (Err(source), Ok(Publication::Won(_))) => Err(TableError::commit_unknown(version, Error::Lock { source })),
            (Err(source), Ok(Publication::Lost)) => Err(Error::Lock { source }.into()),
            (_, outcome) => outcome,
        }
    }
}

async fn put_unless_there(manifests: &ManifestDirectory, version: Version, manifest: Bytes) -> Result<Publication> {
    let (store, path) = (manifests.store(), manifests.path_of(version));
    if store.exists(&path).await? {
        return Ok(Publication::Lost);
    }
    match store.put(&path, manifest.clone()).await {
        Err(failure) if !store.read(&path).await.is_ok_and(|found| found == manifest) => {
            Err(TableError::commit_unknown(version, failure))
        }
        _ => Ok(Publication::Won(None)),
    }
}
