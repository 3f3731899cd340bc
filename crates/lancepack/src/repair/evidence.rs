//! Keeps the files that a repair finds damaged, and tells them from files that are still being written.

use std::collections::BTreeSet;
use std::time::Duration;

use lancepack_store::{Entry, Sink, Source, Store, Workers};
use lancepack_table::Table;

use crate::Result;

/// Where damaged files are backed up. No file there has a name that Lance or a cleanup would take for a part of the
/// table.
pub(crate) const EVIDENCE_DIRECTORY: &str = "_damaged";

/// A file that has not changed for this long is taken to be as complete as it will get.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// The damaged files with these absolute `names`, as far as they are inside the table's own directory.
pub(super) async fn damaged_entries(store: &Store, names: &BTreeSet<String>) -> Result<Vec<Entry>> {
    let root = store.name_of("");
    let paths = || names.iter().filter_map(|name| Some(name.strip_prefix(&root)?.trim_start_matches('/')));
    let directories: BTreeSet<_> = paths().filter_map(|path| Some(path.split_once('/')?.0)).collect();
    // The damage of an index may be in how its files fit together, and then its directory is named.
    let is_damaged = |entry: &Entry| {
        paths().any(|path| entry.path.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/')))
    };
    let mut entries = Vec::new();
    for directory in directories {
        entries.extend(store.list(directory).await?.into_iter().filter(is_damaged));
    }
    entries.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(entries)
}

/// Whether one of the damaged files still grows, as it does while a table is being copied.
pub(super) async fn are_being_written(table: &Table, names: &BTreeSet<String>, entries: &[Entry]) -> Result<bool> {
    let now = table.clock().now();
    if entries.iter().all(|entry| entry.modified + SETTLING_TIME < now) {
        return Ok(false);
    }
    table.clock().pause(SETTLING_TIME).await;
    let state = |entry: &Entry| (entry.path.clone(), entry.size_bytes, entry.modified);
    Ok(!damaged_entries(table.store(), names).await?.iter().map(state).eq(entries.iter().map(state)))
}

/// Where a damaged file is kept. The number of a manifest can be used again, so the name also has the file's time.
pub(super) fn evidence_path(entry: &Entry) -> String {
    let millis = entry.modified.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_millis();
    format!("{EVIDENCE_DIRECTORY}/{}.{millis}.damaged", entry.path)
}

/// Copies the files. The originals stay, since older versions may still be able to read parts of them.
pub(super) async fn back_up(store: &Store, entries: &[Entry], workers: &Workers) -> Result<()> {
    for entry in entries {
        let path = evidence_path(entry);
        if store.size(&path).await.is_ok_and(|size| size == entry.size_bytes) {
            continue;
        }
        store.delete(std::slice::from_ref(&path)).await?;
        Sink::copy_whole(Source::open(store, &entry.path, None, 0).await?, store, &path, workers).await?;
    }
    Ok(())
}
