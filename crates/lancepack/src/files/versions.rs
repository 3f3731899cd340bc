//! Reads all versions of a table while other cleanups may be removing them.

use std::collections::BTreeSet;

use lancepack_core::ErrorKind;
use lancepack_store::Workers;
use lancepack_table::{Pin, PinKind, Snapshot, Table, Version};

use super::FileSet;
use crate::{Error, Result};

/// How often a listing may end in a version that is gone before we have read it.
const LISTING_ATTEMPTS: u32 = 16;

/// The versions that have a manifest, and the newer versions whose manifests are lost. Only Lance's hint at the latest
/// version reveals the lost versions.
pub(crate) async fn listed_and_missing_versions(table: &Table) -> Result<(Vec<Version>, Vec<Version>)> {
    let missing = table.lost_newest_versions().await?;
    Ok((table.versions().await?, missing))
}

/// Reads a version that a listing named, unless another cleanup has removed it since.
pub(crate) async fn read_unless_removed(table: &Table, version: Version) -> Result<Option<Snapshot>> {
    unless_removed(table, version, table.at(version).await).await
}

/// A file that is missing is no damage if the version that names it has gone too.
pub(crate) async fn unless_removed<T>(
    table: &Table,
    version: Version,
    read: Result<T, impl Into<Error>>,
) -> Result<Option<T>> {
    match read.map_err(Into::into) {
        Err(Error::Table { source: lancepack_table::Error::NoSuchVersion { .. } }) => Ok(None),
        Err(error) if error.kind() == ErrorKind::Damaged && !table.has_version(version).await? => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// For a read that only informs an estimate. Damage is for `verify` to report, and what cannot be read is left out.
pub(crate) fn unless_unreadable<T: Default>(outcome: Result<T, impl Into<Error>>) -> Result<T> {
    match outcome.map_err(Into::into) {
        Err(error) if [ErrorKind::Damaged, ErrorKind::Unsupported, ErrorKind::Usage].contains(&error.kind()) => {
            Ok(T::default())
        }
        outcome => outcome,
    }
}

/// Whether a version may need files outside its directory. Any branch may, since older releases allow the name
/// `a/data`, which puts its files among those of `a`.
fn has_base_paths(snapshot: &Snapshot) -> bool {
    snapshot.base_paths().next().is_some() || snapshot.branch().is_some()
}

/// Adds the files of the versions that may need some outside their own directory, in every branch of `table`.
pub(crate) async fn add_files_of_clone(workers: &Workers, files: &mut FileSet, table: &Table) -> Result<()> {
    add_files_with_base_paths(workers, files, table).await?;
    add_files_of_other_branches(workers, files, table).await
}

/// Adds the files that the other branches of `table` may need outside their own directories.
pub(crate) async fn add_files_of_other_branches(workers: &Workers, files: &mut FileSet, table: &Table) -> Result<()> {
    for branch in table.other_branches().await? {
        add_files_with_base_paths(workers, files, &branch).await?;
    }
    Ok(())
}

/// The branches among `pins` that no longer keep the version which they started from, since no branch needs a file of it.
///
/// Until then that version stays whole. Without its manifest, older releases of Lance take the files for orphans.
pub(crate) async fn released_pins(workers: &Workers, table: &Table, pins: &[Pin]) -> Result<Vec<Pin>> {
    let branches = Vec::from_iter(pins.iter().filter(|pin| pin.kind == PinKind::Branch));
    let (mut of_branches, mut released) = (FileSet::default(), Vec::new());
    if !branches.is_empty() {
        add_files_of_other_branches(workers, &mut of_branches, table).await?;
    }
    for pin in branches {
        let mut of_start = FileSet::default();
        let Some(start) = read_unless_removed(table, pin.version).await? else { continue };
        let is_read = unless_unreadable(of_start.add(&start).await.map(|()| true))?;
        // A branch without a manifest may be in the making.
        let exists = unless_unreadable(table.branch(&pin.name).await.map(|_| true))?;
        released.extend((is_read && exists && !of_start.overlaps(&of_branches)).then(|| pin.clone()));
    }
    Ok(released)
}

/// Adds the files of this branch's versions that have base paths.
pub(crate) async fn add_files_with_base_paths(workers: &Workers, files: &mut FileSet, table: &Table) -> Result<()> {
    add_needed_files(workers, files, table, &mut BTreeSet::new(), has_base_paths).await
}

/// Adds the files of each version of `table` that is `wanted` and not yet `seen`, and adds the versions to `seen`.
pub(crate) async fn add_needed_files(
    workers: &Workers,
    files: &mut FileSet,
    table: &Table,
    seen: &mut BTreeSet<Version>,
    wanted: fn(&Snapshot) -> bool,
) -> Result<()> {
    for _ in 0..LISTING_ATTEMPTS {
        let versions = table.versions().await?;
        let latest = versions.iter().copied().rfind(|version| !version.is_detached());
        let mut reader = table.read_versions(versions.into_iter().filter(|version| !seen.contains(version)).collect());
        while let Some((version, outcome)) = reader.next().await {
            workers.check()?;
            if let Some(snapshot) = unless_removed(table, version, outcome).await?
                && (!wanted(&snapshot) || unless_removed(table, version, files.add(&snapshot).await).await?.is_some())
            {
                seen.insert(version);
            }
        }
        // If the latest was removed, the listing missed later versions, which need its files.
        if latest.is_some_and(|latest| seen.contains(&latest)) {
            return Ok(());
        }
    }
    Err(lancepack_table::Error::Contended { attempts: LISTING_ATTEMPTS }.into())
}
