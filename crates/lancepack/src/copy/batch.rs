//! Publishes one batch of versions in a copy, while the next batch is read and its files are copied.

use bytes::Bytes;
use lancepack_core::Error as FileError;
use lancepack_store::{Delivery, Store, Workers};
use lancepack_table::{ManifestDirectory, Table};

use super::lineage::Note;
use crate::{Error, Result};

/// What remains to be written once the files of some versions have been copied.
pub(super) struct Batch {
    /// The files, which may not have their names yet.
    pub files: Delivery,
    pub copy: Table,
    pub note: Note,
    /// The manifests of new versions, by their paths from `destination`.
    pub new: Vec<(String, Bytes)>,
    /// The manifests that take the place of stale ones.
    pub replacing: Vec<(String, Bytes)>,
    pub destination: Store,
    pub workers: Workers,
    pub at_once: usize,
}

impl Batch {
    pub(super) async fn publish(self) -> Result<()> {
        let Self { files, copy, note, new, replacing, destination, workers, at_once } = self;
        files.finish()?;
        if new.is_empty() && replacing.is_empty() {
            return Ok(());
        }
        note.write(&copy).await?;
        // From an old hint Lance looks for later versions only as far as the first gap in their numbers.
        copy.store().delete(&[ManifestDirectory::hint_path()]).await?;

        let manifests = Delivery::to(&destination, &workers);
        let shared = manifests.clone();
        let create = async move |(path, bytes): (String, Bytes)| shared.create(&path, bytes).await;
        match workers.map(at_once, new, create).await.and_then(|_| manifests.finish()) {
            Err(FileError::AlreadyExists { file }) => {
                let reason = format!("another program has just written {file}");
                return Err(Error::BadDestination { destination: destination.uri(), reason });
            }
            outcome => outcome?,
        }
        for (path, bytes) in replacing {
            destination.put(&path, bytes).await?;
        }
        Ok(())
    }
}
