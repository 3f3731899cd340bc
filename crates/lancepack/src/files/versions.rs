//! Reads all versions of a table while other cleanups may be removing them.

use std::collections::BTreeSet;

use lancepack_core::ErrorKind;
use lancepack_store::Workers;
use lancepack_table::{Snapshot, Table, Version};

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
