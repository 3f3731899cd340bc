//! What each version must hold, given what its writer meant to do.

use std::collections::{BTreeMap, BTreeSet};

use lancepack::arrow::array::AsArray;
use lancepack::arrow::datatypes::Int64Type;
use lancepack_table::{RowAddress, Snapshot, Table, Version};

use super::index;
use super::store::{Event, deletion_times};

/// The order that compactors sort by, and how the names of its files say so.
pub(super) const SORT_BY: &str = "id DESC";
const SORTED_PATH: &str = "-s0d-";

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) enum Intent {
    /// Maintenance, which changes no row.
    #[default]
    Nothing,
    /// Maintenance that must not change scan order either.
    KeepOrder,
    Append(Vec<i64>),
    Delete(Vec<i64>),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Row {
    pub id: i64,
    pub address: RowAddress,
    pub row_id: u64,
}

pub(super) async fn scan(snapshot: &Snapshot) -> lancepack::Result<Vec<Row>> {
    let mut scan = snapshot.scan(None).await?;
    let mut rows = Vec::new();
    while let Some(batch) = scan.next_batch().await? {
        let row_ids =
            Vec::from_iter(snapshot.row_ids(snapshot.fragment(scan.addresses()[0].fragment()).unwrap()).await?.iter());
        let values =
            batch.column(0).as_primitive::<Int64Type>().values().iter().zip(batch.column(1).as_string::<i32>());
        for ((&id, text), &address) in values.zip(scan.addresses()) {
            assert_eq!(text, Some(&*format!("row {id}")));
            rows.push(Row { id, address, row_id: row_ids[address.offset() as usize].0 });
        }
    }
    Ok(rows)
}

pub(super) fn referenced_files(snapshot: &Snapshot) -> Vec<String> {
    let root = snapshot.table().store().name_of("");
    let data =
        snapshot.fragments().iter().flat_map(|fragment| fragment.files()).map(|file| format!("data/{}", file.path));
    let indices = snapshot
        .segments()
        .iter()
        .flat_map(|segment| segment.files().map(|(name, _)| format!("_indices/{}/{name}", segment.uuid())));
    let others = snapshot
        .bookkeeping_files_of(&Vec::from_iter(snapshot.fragments()))
        .unwrap()
        .into_iter()
        .map(|name| name.strip_prefix(&root).unwrap().to_owned());
    data.chain(indices).chain(others).collect()
}

/// The rows of each sorted run are in order, across all of its fragments.
fn check_runs(snapshot: &Snapshot, rows: &[Row]) {
    let mut runs = BTreeMap::<u64, BTreeMap<u64, Vec<i64>>>::new();
    for row in rows {
        let file = snapshot.fragment(row.address.fragment()).unwrap().files().next().unwrap();
        if let Some((_, place)) = file.path.trim_end_matches(".lance").split_once(SORTED_PATH) {
            let (run, rank) = place.split_once('-').unwrap();
            runs.entry(run.parse().unwrap()).or_default().entry(rank.parse().unwrap()).or_default().push(row.id);
        }
    }
    for fragments in runs.values() {
        assert!(
            fragments.values().flatten().rev().is_sorted(),
            "version {} has the run {fragments:?}",
            snapshot.version()
        );
    }
}

/// Replays history from the archive, which has every file that was ever written.
pub(super) async fn check(archive: &Table, events: &[Event]) {
    let commits = events
        .iter()
        .filter_map(|event| if let Event::Committed(path, intent) = event { Some((path, intent)) } else { None });
    let deleted_at = deletion_times(events);
    let mut order = Vec::<i64>::new();
    let mut row_ids = BTreeMap::new();
    let mut fragments = BTreeMap::new();
    for (version, (manifest, intent)) in (1..).map(Version).zip(commits) {
        assert_eq!(*manifest, archive.manifest_path(version), "history has a gap");
        let snapshot = archive.at(version).await.unwrap();
        let rows = scan(&snapshot).await.unwrap();
        let mut expected = std::mem::replace(&mut order, rows.iter().map(|row| row.id).collect());
        match intent {
            Intent::Append(ids) => expected.extend(ids),
            Intent::Delete(ids) => expected.retain(|id| !ids.contains(id)),
            Intent::Nothing | Intent::KeepOrder => {}
        }
        let mut found = order.clone();
        if *intent == Intent::Nothing {
            found.sort_unstable();
            expected.sort_unstable();
        }
        assert_eq!(found, expected, "version {version} lost, duplicated, resurrected or moved a row");
        check_runs(&snapshot, &rows);
        for row in rows.iter().filter(|_| snapshot.has_stable_row_ids()) {
            assert_eq!(*row_ids.entry(row.id).or_insert(row.row_id), row.row_id, "version {version} changed a row id");
        }
        for fragment in snapshot.fragments() {
            // A fragment may lose rows and change its files, but each row keeps its offset while the id is in use.
            let own = rows.iter().filter(|row| row.address.fragment() == fragment.id());
            let own: BTreeSet<_> = own.map(|row| (row.address.offset(), row.id)).collect();
            let before = fragments.insert(fragment.id(), (own.clone(), fragment.physical_rows(), version.0));
            assert!(
                before.is_none_or(|(rows, physical_rows, seen)| {
                    own.is_subset(&rows) && (physical_rows, seen) == (fragment.physical_rows(), version.0 - 1)
                }),
                "version {version} reused fragment id {}",
                fragment.id()
            );
        }
        for fragment in snapshot.fragments() {
            let covering =
                snapshot.segments().iter().filter(|segment| !segment.is_system() && segment.covers(fragment.id()));
            assert!(covering.count() <= 1, "version {version} indexes fragment {} twice", fragment.id());
        }
        for segment in snapshot.segments() {
            index::check(&snapshot, segment, &rows).await;
        }
        let expired_at = deleted_at.get(&**manifest).copied().unwrap_or(usize::MAX);
        for file in referenced_files(&snapshot) {
            assert!(
                deleted_at.get(&*file).is_none_or(|&time| time > expired_at),
                "{file} was deleted while version {version} needed it"
            );
        }
    }
}
