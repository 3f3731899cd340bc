//! Finds which files each tag and each branch keeps.

use std::collections::{BTreeMap, HashSet};

use lancepack_core::ErrorKind;
use lancepack_store::{Entry, Workers};
use lancepack_table::{PinKind, Table, Version};

use super::report::DiskUse;
use crate::files::FileSet;
use crate::{Error, Result};

/// A tag or a branch.
pub(super) struct Holder {
    pub kind: DiskUse,
    pub name: String,
    /// The files that the tag or the branch keeps, as positions in the list given to `find_holders`.
    pub files: Vec<usize>,
}

/// Damage is for `verify` to report. An inspection only leaves the files of an unreadable version unexplained.
fn unless_unreadable<T: Default>(outcome: Result<T, impl Into<Error>>) -> Result<T> {
    match outcome.map_err(Into::into) {
        Err(error) if [ErrorKind::Damaged, ErrorKind::Unsupported, ErrorKind::Usage].contains(&error.kind()) => {
            Ok(T::default())
        }
        outcome => outcome,
    }
}

/// Says which of `files` each tag and branch keeps. Removes every kept path from `unpinned`.
pub(super) async fn find_holders(
    workers: &Workers,
    table: &Table,
    files: &[Entry],
    unpinned: &mut HashSet<String>,
) -> Result<Vec<Holder>> {
    let mut references = BTreeMap::<_, (Option<Version>, Option<Table>)>::new();
    for pin in unless_unreadable(table.pins().await)? {
        let kind = if pin.kind == PinKind::Tag { DiskUse::Tag } else { DiskUse::Branch };
        references.entry((kind, pin.name)).or_default().0 = Some(pin.version);
    }
    let mut directories = Vec::new();
    for branch in unless_unreadable(table.other_branches().await)? {
        let name = branch.main_directory().await?.1.unwrap_or("main".to_owned());
        let directory = branch.store().name_of("").strip_prefix(&table.store().name_of("")).map(str::to_owned);
        directories.extend(directory.map(|directory| (directory, name.clone())));
        references.entry((DiskUse::Branch, name)).or_default().1 = Some(branch);
    }
    // The directory of the branch `a/b` is inside that of `a`.
    directories.sort_by_key(|(directory, _)| std::cmp::Reverse(directory.len()));
    let branch_of = |file: &Entry| directories.iter().find(|(directory, _)| file.path.starts_with(directory));
    let branches_of_files = Vec::from_iter(files.iter().map(branch_of));

    let mut holders = Vec::new();
    for ((kind, name), (version, branch)) in references {
        let mut needed = FileSet::default();
        add_readable_versions(workers, &mut needed, table, Vec::from_iter(version)).await?;
        if let Some(branch) = branch {
            add_readable_versions(workers, &mut needed, &branch, branch.versions().await?).await?;
        }
        unpinned.retain(|path| !needed.may_contain(path));
        let manifest = version.map(|version| table.manifest_path(version));
        let keeps = |position: &usize| match branches_of_files[*position] {
            Some((_, owner)) => kind == DiskUse::Branch && *owner == name,
            None => needed.may_contain(&files[*position].path) || Some(&files[*position].path) == manifest.as_ref(),
        };
        let kept = Vec::from_iter((0..files.len()).filter(keeps));
        if version.is_some() || !kept.is_empty() {
            holders.push(Holder { kind, name, files: kept });
        }
    }
    Ok(holders)
}

/// Adds the files of each readable version among `versions`.
pub(super) async fn add_readable_versions(
    workers: &Workers,
    files: &mut FileSet,
    table: &Table,
    versions: Vec<Version>,
) -> Result<()> {
    let mut reader = table.read_versions(versions);
    while let Some((_, outcome)) = reader.next().await {
        workers.check()?;
        if let Some(snapshot) = unless_unreadable(outcome.map(Some))? {
            unless_unreadable(files.add(&snapshot).await)?;
        }
    }
    Ok(())
}
