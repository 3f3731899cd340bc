//! Finds what keeps deleted rows out of a purge's reach: tags, branches, clones, other writers and other base paths.

use std::collections::BTreeSet;

use lancepack_store::Entry;
use lancepack_table::Table;

use crate::database::TableClone;
use crate::files::{FileSet, list_table, read_unless_removed};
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
        if keeps_any(&needed) || table.transaction_may_hold_values(version).await? {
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
    if !table.store().names("_mem_wal").await?.is_empty() {
        blockers.push("The write-ahead log in _mem_wal has copies of rows, and only Lance can trim it.".to_owned());
    }
    Ok(blockers)
}

/// Names the directories of the files `outside` the table, other than the files that `is_clean` accepts.
pub(super) fn other_locations(outside: &[String], is_clean: impl Fn(&str) -> bool) -> Vec<String> {
    let foreign = outside.iter().filter(|name| !is_clean(name));
    let directories: BTreeSet<_> = foreign.filter_map(|name| Some(name.rsplit_once('/')?.0)).collect();
    let describe = |directory| {
        format!(
            "Old files in {directory} are outside this table, and the table or branch that owns them may be reading them. \
             Delete the rows there too, and purge it."
        )
    };
    directories.into_iter().map(describe).collect()
}

/// Names what others did during the purge to keep old files: a new clone, a write in flight, or a commit such as a restore.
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
