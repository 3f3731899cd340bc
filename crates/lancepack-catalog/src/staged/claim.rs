//! Claims a version in a record, and finds out whose it is if the claim fails.

use bytes::Bytes;
use lancepack_core::{Error as FileError, ErrorKind};
use lancepack_store::Store;
use lancepack_table::{Error as TableError, ManifestDirectory, Result};

use crate::retry::Retries;
use crate::{FailureKind, Record, Recorded};

/// Whom the record shows to have the version that we claimed.
enum Holder {
    Us(Recorded),
    Another,
    /// The manifest is gone, so its content cannot tell.
    Unknown,
    Nobody,
}

/// Claims the version for the manifest that is staged as `ours`. Returns `None` if another writer has it.
pub(super) async fn claim(
    record: &impl Record,
    manifests: &ManifestDirectory,
    ours: &Recorded,
    manifest: &Bytes,
) -> Result<Option<Recorded>> {
    let table = manifests.store();
    let mut retries = Retries::new(table.options());
    let mut may_have_landed = false;
    loop {
        let failure = match record.claim(manifests, ours).await {
            Ok(recorded) => return Ok(Some(recorded)),
            Err(failure) => failure,
        };
        may_have_landed |= failure.kind == FailureKind::Unavailable;
        // Even a refusal can be the answer to a proxy's repetition of a claim that has landed.
        let is_refused = match (holder(record, table, ours, manifest).await, failure.kind) {
            (Ok(Holder::Us(recorded)), _) => return Ok(Some(recorded)),
            (Ok(Holder::Another | Holder::Unknown), _) | (Ok(Holder::Nobody), FailureKind::Taken)
                if !may_have_landed =>
            {
                return Ok(None);
            }
            (Ok(Holder::Another), _) if was_never_ours(record, table, ours).await => return Ok(None),
            (Ok(Holder::Another | Holder::Unknown), _) => {
                return Err(TableError::commit_unknown(ours.version, failure));
            }
            (Ok(Holder::Nobody), _) | (_, FailureKind::Denied | FailureKind::Throttled) => !may_have_landed,
            (Err(error), FailureKind::Taken | FailureKind::Invalid) if error.kind() == ErrorKind::Conflict => {
                !may_have_landed
            }
            (Err(_), _) => false,
        };
        if (is_refused && !failure.kind.may_pass()) || !retries.wait().await {
            return Err(if is_refused { failure.into() } else { TableError::commit_unknown(ours.version, failure) });
        }
        tracing::info!(%failure, "claiming the version again");
    }
}

async fn holder(record: &impl Record, table: &Store, ours: &Recorded, manifest: &Bytes) -> Result<Holder> {
    let Some(recorded) = record.get(table, ours.version).await? else { return Ok(Holder::Nobody) };
    if ManifestDirectory::unstaged(&recorded.path).is_some() {
        return Ok(if recorded.path == ours.path { Holder::Us(recorded) } else { Holder::Another });
    }
    Ok(match read_if_there(table, &recorded.path).await? {
        Some(found) if found == manifest => Holder::Us(recorded),
        Some(_) => Holder::Another,
        None => Holder::Unknown,
    })
}

/// Whether a version that is another writer's cannot have been ours before a cleanup freed its number. Such a
/// cleanup would have taken our staged file, and would have left a later version.
async fn was_never_ours(record: &impl Record, table: &Store, ours: &Recorded) -> bool {
    let is_latest = |latest: Option<Recorded>| latest.is_some_and(|latest| latest.version == ours.version);
    table.exists(&ours.path).await.is_ok_and(|exists| exists) || record.latest(table).await.is_ok_and(is_latest)
}

pub(super) async fn read_if_there(table: &Store, path: &str) -> Result<Option<Bytes>> {
    match table.read(path).await {
        Err(FileError::Missing { .. }) => Ok(None),
        bytes => Ok(Some(bytes?)),
    }
}
