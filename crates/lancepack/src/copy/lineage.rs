//! Tells a destination that is an earlier copy from one with a history of its own.
//!
//! The source may have cleaned up the last version that was copied, and then nothing is left to compare. So each branch of a
//! copy has a note of the versions that were copied last. It is written before their manifests.

use std::collections::BTreeMap;

use lancepack_core::Error as FileError;
use lancepack_table::{Snapshot, Table, Version};
use serde::{Deserialize, Serialize};

use crate::files::read_unless_removed;
use crate::{Error, Result};

const NOTE: &str = ".lance-copy.json";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Note {
    /// Where the source was.
    pub source: String,
    /// The fingerprints of the copy's latest version, and of those that were on their way.
    pub versions: BTreeMap<Version, u64>,
}

impl Note {
    pub(super) async fn read(copy: &Table) -> Result<Self> {
        let store = copy.store();
        match store.read(NOTE).await {
            Err(FileError::Missing { .. }) => Ok(Self::default()),
            bytes => {
                Ok(serde_json::from_slice(&bytes?).map_err(|error| FileError::damaged(store.name_of(NOTE), error))?)
            }
        }
    }

    pub(super) async fn write(&self, copy: &Table) -> Result<()> {
        Ok(copy.store().put(NOTE, serde_json::to_vec(self).expect("it has only plain values")).await?)
    }
}

/// Fails unless the history of `source` goes on from `latest`, the copy's latest version. Returns the source's own
/// version of that number, if it still has that.
pub(super) async fn check_descent(source: &Table, latest: &Snapshot, note: &Note) -> Result<Option<Snapshot>> {
    latest.check_protocol().await?;
    let (version, name) = (latest.version(), source.name());
    let reason = match read_unless_removed(source, version).await? {
        Some(original) if original.is_same_commit(latest) => return Ok(Some(original)),
        Some(_) => format!("its version {version} is not that of {name}"),
        None if source.latest_version().await? < version => format!("it has version {version}, and {name} has not"),
        None if note.versions.get(&version) == Some(&latest.fingerprint()) && note.source == source.store().name() => {
            return Ok(None);
        }
        None => format!("its version {version} was not copied from {name}"),
    };
    let reason = format!("it has a history of its own, since {reason}. Copy to a new place");
    Err(Error::BadDestination { destination: latest.table().store().uri(), reason })
}
