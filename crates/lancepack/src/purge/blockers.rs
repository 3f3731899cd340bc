//! Finds what keeps deleted rows out of a purge's reach: tags, branches, clones, other writers and stray files.

use std::collections::BTreeSet;
use std::time::Duration;

use lancepack_store::{Entry, Workers};
use lancepack_table::{ManifestDirectory, Sibling, Table};

use crate::database::TableClone;
use crate::files::{FileSet, add_needed_files, is_known, list_table, read_unless_removed};
use crate::repair::EVIDENCE_DIRECTORY;
use crate::{CleanupReport, Result};

/// Describes each tag, branch or clone that needs a file which `is_clean` does not accept.
pub(super) async fn find_blockers(
    table: &Table,
    clones: &[TableClone],
    is_clean: impl Fn(&str) -> bool,
) -> Result<Vec<String>> {
    let files = list_table(table).await?.files;
    let doubtful: Vec<_> =
        files.iter().filter(|file| !is_clean(&file.path) && !file.path.starts_with("_transactions/")).collect();
    let keeps_any = |needed: &FileSet| doubtful.iter().any(|file| needed.may_contain(&file.path));
    let mut blockers = Vec::new();
    let mut pins: Vec<_> = table.pins().await?.into_iter().map(|pin| (format!("The {pin}"), pin.version)).collect();
    let detached = table.versions().await?.into_iter().filter(|version| version.is_detached());
    pins.extend(detached.map(|version| ("A detached commit".to_owned(), version)));
    for (name, version) in pins {
        let Some(snapshot) = read_unless_removed(table, version).await? else { continue };
        let mut needed = FileSet::default();
        needed.add(&snapshot).await?;
        if keeps_any(&needed) || table.delete_condition(version).await?.is_some() {
            blockers.push(format!("{name} keeps version {version}. If nobody needs that, delete it, and purge again."));
        }
    }
    // A branch that is purged covers its own files. `other_locations` reports the files of its parents.
    let is_main = table.main_directory().await?.1.is_none();
    for branch in table.other_branches().await?.iter().filter(|_| is_main) {
        blockers.push(format!(
            "The branch at {} has a history of its own. If nobody needs its rows, delete it, and purge again.",
            branch.store().uri()
        ));
    }
    for clone in clones.iter().filter(|clone| keeps_any(&clone.needed)) {
        blockers.push(format!(
            "The clone {} needs old files of this table. Delete the rows there and purge it, and then purge again.",
            clone.uri
        ));
    }
    blockers.extend(find_write_ahead_log(table).await?);
    Ok(blockers)
}

pub(crate) async fn find_write_ahead_log(table: &Table) -> Result<Option<String>> {
    let has_log = !table.store().names("_mem_wal").await?.is_empty();
    Ok(has_log.then(|| "The write-ahead log in _mem_wal has copies of rows, and only Lance can trim it.".to_owned()))
}

/// Names the directories of the files `outside` the table, other than the files that `is_clean` accepts.
pub(crate) fn other_locations(outside: &[String], is_clean: impl Fn(&str) -> bool) -> Vec<String> {
    let foreign = outside.iter().filter(|name| !is_clean(name));
    let directories: BTreeSet<_> = foreign.filter_map(|name| Some(name.rsplit_once('/')?.0)).collect();
    let describe = |directory| {
        format!(
            "Old files in {directory} are outside this table, and the table or branch that owns them may be reading them. \
             Remove the rows there too."
        )
    };
    directories.into_iter().map(describe).collect()
}

/// Names what came to keep old files during the purge: a clone, a write in flight, or a commit such as a restore.
///
/// `clones` and `old_files` are as they were when the purge began.
pub(super) async fn find_latecomers(
    table: &Table,
    cleanup: &CleanupReport,
    clones: &[TableClone],
    old_files: &[Entry],
    is_clean: impl Fn(&str) -> bool,
) -> Result<Vec<String>> {
    let new_clones = cleanup.kept_for_clones.iter().filter(|uri| clones.iter().all(|clone| clone.uri != **uri));
    let mut blockers =
        Vec::from_iter(new_clones.map(|uri| format!("The clone {uri} was made during the purge. Purge again.")));
    if let Some(version) = cleanup.kept_for_writes.first() {
        blockers.push(format!("A write in flight keeps version {version}. Purge again once it has ended."));
    }
    let mut needed = FileSet::default();
    needed.add_files(&table.latest().await?)?;
    let is_old_data = |path: &str| path.starts_with("data/") && path.ends_with(".lance") && !is_clean(path);
    if !cleanup.dry_run && old_files.iter().any(|file| is_old_data(&file.path) && needed.may_contain(&file.path)) {
        blockers.push("A commit during the purge, such as a restore, needs older files. Purge again.".to_owned());
    }
    Ok(blockers)
}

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

pub(crate) async fn remove_side_copies(table: &Table, with_sibling: bool) -> Result<()> {
    let paths = table.store().list("").await?.into_iter().map(|file| file.path);
    let copies = paths.filter(|path| is_side_copy(path) || (with_sibling && is_of_sibling(path)));
    Ok(table.store().delete(&Vec::from_iter(copies)).await?)
}

/// Describes the `unnamed` files that are still there after a short wait, and that still no version names.
pub(crate) async fn find_orphans(workers: &Workers, table: &Table, mut unnamed: Vec<Entry>) -> Result<Option<String>> {
    if !unnamed.is_empty() {
        table.clock().pause(COMMIT_WAIT).await;
        let mut named = FileSet::default();
        add_needed_files(workers, &mut named, table, &mut BTreeSet::new(), |_| true).await?;
        let left: BTreeSet<_> = list_table(table).await?.files.into_iter().map(|file| file.path).collect();
        unnamed.retain(|file| left.contains(&file.path) && !named.may_contain(&file.path));
    }
    Ok(unnamed.first().map(|file| {
        format!(
            "No version names {} ({} in all), as after a write that failed. Stop all writers, and run this again with the option to delete unverified files.",
            file.path,
            unnamed.len()
        )
    }))
}

/// Describes the files that are not Lance's. With `with_sibling`, a former sibling dataset's files count too.
pub(crate) async fn find_foreign_files(table: &Table, with_sibling: bool) -> Result<Option<String>> {
    let mut files = table.store().list("").await?;
    // This listing comes second, so that a file which a writer adds in between is not taken for a foreign one.
    let listing = list_table(table).await?;
    let staged = listing.manifests.into_iter().filter(|file| ManifestDirectory::unstaged(&file.path).is_some());
    let own: BTreeSet<_> = listing.files.into_iter().chain(staged).map(|file| file.path).collect();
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
             directory, and run this again.",
            foreign.len()
        )
    }))
}
