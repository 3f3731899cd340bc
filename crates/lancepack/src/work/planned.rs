//! Finds the version that a task was planned on.

use lancepack_core::ErrorKind;
use lancepack_table::{Conflict, Error as TableError, Snapshot, Table, Version};

use crate::{Error, Result};

/// The version of `table` that a task was planned on, as the task names it. It shares what it can with `similar`.
pub(crate) async fn planned_snapshot(
    table: &Table,
    (uri, version, fingerprint): (&str, Version, &str),
    similar: Option<&Snapshot>,
) -> Result<Snapshot> {
    let other_table = || Error::OtherTable { table: table.store().uri(), planned_on: uri.to_owned(), version };
    match table.at_like(version, similar).await {
        Ok(snapshot) if u64::from_str_radix(fingerprint, 16) == Ok(snapshot.fingerprint()) => Ok(snapshot),
        // The table was created again, or a slow writer took the version's number after a cleanup had freed it.
        Ok(_) if uri == table.store().uri() => Err(Error::conflict(version, Conflict::PlannedVersionReplaced)),
        Ok(_) => Err(other_table()),
        Err(TableError::NoSuchVersion { .. }) => match version < table.latest_version().await? {
            true => Err(Error::conflict(version, Conflict::PlannedVersionCleanedUp)),
            false => Err(other_table()),
        },
        Err(error) => Err(error.into()),
    }
}

/// A file that is missing because its version was cleaned up, or its table dropped, is a conflict and not damage.
pub(crate) async fn explain_missing_files<T>(outcome: Result<T>, planned: &Snapshot) -> Result<T> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Damaged && !planned.is_stored().await? => {
            Err(Error::conflict(planned.version(), Conflict::PlannedVersionGone))
        }
        outcome => outcome,
    }
}
