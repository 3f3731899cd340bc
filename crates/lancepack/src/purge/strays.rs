//! Deals with the files under a table that no version names. Any of them may hold copies of rows.

use std::collections::BTreeSet;
use std::time::Duration;

use lancepack_store::{Entry, Workers};
use lancepack_table::{ManifestDirectory, Sibling, Table};

use crate::Result;
use crate::files::{FileSet, add_needed_files, is_known, list_table};
use crate::repair::EVIDENCE_DIRECTORY;

/// A writer that is at work beside the purge gets this long to commit the files that it has written.
const COMMIT_WAIT: Duration = Duration::from_secs(2);

/// Whether a repair has set the file aside, or it is the copy of a manifest that old releases of Lance kept.
fn is_side_copy(path: &str) -> bool {
    match path.split_once('/') {
        None => path.starts_with("_latest.manifest") || path.starts_with(".tmp"),
        Some((directory, _)) => directory == EVIDENCE_DIRECTORY,
    }
}

/// Whether the file is a part of a former sibling dataset. Managed blobs lie directly in the same directory.
fn is_of_sibling(path: &str) -> bool {
    matches!(path.split_once('/'), Some((Sibling::DIRECTORY, rest)) if rest.contains('/') || rest == "_latest.manifest")
}

pub(super) async fn remove_side_copies(table: &Table, with_sibling: bool) -> Result<()> {
    let paths = table.store().list("").await?.into_iter().map(|file| file.path);
    let copies = paths.filter(|path| is_side_copy(path) || (with_sibling && is_of_sibling(path)));
    Ok(table.store().delete(&Vec::from_iter(copies)).await?)
}

/// Describes the `unnamed` files that are still there after a short wait, and that still no version names.
pub(super) async fn find_orphans(workers: &Workers, table: &Table, mut unnamed: Vec<Entry>) -> Result<Option<String>> {
    if !unnamed.is_empty() {
        table.environment().pause(COMMIT_WAIT).await;
        let mut named = FileSet::default();
        add_needed_files(workers, &mut named, table, &mut BTreeSet::new(), |_| true).await?;
        let left: BTreeSet<_> = list_table(table).await?.files.into_iter().map(|file| file.path).collect();
        unnamed.retain(|file| left.contains(&file.path) && !named.may_contain(&file.path));
    }
    Ok(unnamed.first().map(|file| {
        format!(
            "No version names {} ({} in all), as after a write that failed. Stop all writers, and purge again with the option to delete unverified files.",
            file.path,
            unnamed.len()
        )
    }))
}

/// Describes the files that are not Lance's. With `with_sibling`, a former sibling dataset's files count too.
pub(super) async fn find_foreign_files(table: &Table, with_sibling: bool) -> Result<Option<String>> {
    let mut files = table.store().list("").await?;
    // This listing comes second, so that a file which a writer adds in between is not taken for a foreign one.
    let own: BTreeSet<_> = list_table(table).await?.files.into_iter().map(|file| file.path).collect();
    let root = table.store().name_of("");
    let branches = Vec::from_iter(table.other_branches().await?.iter().map(|branch| branch.store().name_of("")));
    let known_starts = Vec::from_iter(branches.iter().filter_map(|branch| branch.strip_prefix(&root)).chain([
        "_refs/",
        "_mem_wal/",
        ".lance-",
    ]));
    files.retain(|file| {
        let is_accounted_for = own.contains(&file.path)
            || known_starts.iter().any(|start| file.path.starts_with(start))
            || ManifestDirectory::version_at(&file.path).is_some()
            || file.path == ManifestDirectory::hint_path()
            || is_side_copy(&file.path)
            || (!with_sibling && is_of_sibling(&file.path));
        file.size_bytes > 0 && !is_accounted_for
    });
    let mut foreign = Vec::new();
    for file in files {
        // A writer's temporary file is gone by now.
        if !is_known(&file.path) || table.store().exists(&file.path).await? {
            foreign.push(file.path);
        }
    }
    Ok(foreign.first().map(|path| {
        format!(
            "{path} ({} in all) is no file of this table, and may hold copies of rows. Move it out of the table's \
             directory, and purge again.",
            foreign.len()
        )
    }))
}
