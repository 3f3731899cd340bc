//! The operations on a table in memory, with no other writer.

use std::sync::Arc;

use lancepack::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use lancepack::object_store::memory::InMemory;
use lancepack::*;
use lancepack_table::{Conflict, FragmentId, Keys, RowAddress, Snapshot};

fn engine() -> Engine {
    Engine::new(&EngineOptions::default()).unwrap()
}

/// Version 5 of a table: three fragments of ten rows, with a row deleted from the last.
async fn table() -> Snapshot {
    let store = Store::new(Arc::new(InMemory::new()), "memory://", &Default::default());
    let batch =
        RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from_iter_values(0..10)) as ArrayRef)]).unwrap();
    let mut snapshot = Table::create(store, &batch.schema(), &Default::default()).await.unwrap();
    for _ in 0..3 {
        snapshot = snapshot.append(std::slice::from_ref(&batch)).await.unwrap();
    }
    snapshot.delete(&[RowAddress::new(FragmentId(2), 0)]).await.unwrap()
}

fn data_path(snapshot: &Snapshot, position: usize) -> String {
    format!("data/{}", snapshot.fragments()[position].files().next().unwrap().path)
}

/// How many files the table has, and their total size.
async fn disk_usage(table: &Table) -> (u64, u64) {
    let entries = table.store().list("").await.unwrap();
    (entries.len() as u64, entries.iter().map(|entry| entry.size_bytes).sum())
}

fn keeping_one_version(dry_run: bool) -> CleanupOptions {
    let mut options = CleanupOptions::default();
    options.retain_versions = Some(1);
    options.dry_run = dry_run;
    options
}

#[tokio::test]
async fn verify_says_which_part_has_which_damage() {
    let snapshot = table().await;
    let store = snapshot.table().store();
    let missing = data_path(&snapshot, 0);
    store.delete(std::slice::from_ref(&missing)).await.unwrap();
    store.put(&store.list("_deletions").await.unwrap()[0].path, "garbage").await.unwrap();

    let report = engine().verify(snapshot.table(), &VerifyOptions::default()).await.unwrap();
    let [deletions, data] = &report.findings[..] else { panic!("{:?}", report.findings) };
    assert_eq!(deletions.part, TablePart::Deletions(FragmentId(2)));
    assert!(matches!(deletions.damage, Damage::Corrupt { .. }));
    assert_eq!(data.part, TablePart::DataFile(FragmentId(0)));
    assert_eq!(data.damage, Damage::Missing { file: store.name_of(&missing) });
    assert_eq!(report.problems, [deletions.to_string(), data.to_string()]);
}

#[tokio::test]
async fn a_cleanup_removes_exactly_what_its_dry_run_reports() {
    let table = table().await.table().clone();
    engine().compact(&table, &PlanOptions::default()).await.unwrap();
    let (files, bytes) = disk_usage(&table).await;
    let planned = engine().cleanup(&table, &keeping_one_version(true)).await.unwrap();
    assert_eq!(disk_usage(&table).await, (files, bytes));

    engine().cleanup(&table, &keeping_one_version(false)).await.unwrap();
    assert_eq!(disk_usage(&table).await, (files - planned.files_removed, bytes - planned.bytes_freed));
    assert_eq!(table.store().names("data").await.unwrap().len(), 1);
    assert_eq!(table.versions().await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_cleanup_keeps_a_tagged_version_whole() {
    let tagged = table().await;
    let table = tagged.table();
    table.store().put("_refs/tags/kept.json", r#"{"version": 5}"#).await.unwrap();
    engine().compact(table, &PlanOptions::default()).await.unwrap();
    let report = engine().cleanup(table, &keeping_one_version(false)).await.unwrap();
    assert_eq!(report.kept_for_references, [tagged.version()]);
    let every_row = Keys::Offsets(Vec::from_iter(0..29));
    assert_eq!(table.at(tagged.version()).await.unwrap().take(&every_row, None).await.unwrap().num_rows(), 29);
}

#[tokio::test]
async fn a_cleanup_removes_nothing_while_an_old_version_has_the_only_copy_of_rows() {
    let table = table().await.table().clone();
    engine().compact(&table, &PlanOptions::default()).await.unwrap();
    table.store().delete(&[data_path(&table.latest().await.unwrap(), 0)]).await.unwrap();
    let before = disk_usage(&table).await;
    let outcome = engine().cleanup(&table, &keeping_one_version(false)).await;
    assert!(matches!(outcome, Err(Error::LatestDamaged { .. })));
    assert_eq!(disk_usage(&table).await, before);
}

#[tokio::test]
async fn a_result_that_another_compaction_has_overtaken_names_its_conflict() {
    let table = table().await.table().clone();
    let plan = engine().plan(&table, &PlanOptions::default()).await.unwrap();
    let results = [engine().run(&table, &plan.tasks[0]).await.unwrap()];
    engine().compact(&table, &PlanOptions::default()).await.unwrap();
    let error = engine().commit(&table, &results).await.unwrap_err();
    assert_eq!(error.conflict_reason(), Some(&Conflict::FragmentCompacted { fragment: FragmentId(0) }));
}

#[tokio::test]
async fn cancelling_one_run_leaves_the_engine_and_its_other_runs_alone() {
    let (engine, options) = (engine(), PlanOptions::default());
    let (first, second) = (table().await, table().await);
    let (cancelled, other) = (Run::default(), Run::default());
    cancelled.cancel();
    let stopped = cancelled.watch(engine.compact(first.table(), &options)).await;
    assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(other.watch(engine.compact(second.table(), &options)).await.unwrap().after.fragments, 1);
    assert!(other.progress().total_bytes > 0 && cancelled.progress().total_bytes == 0);
    assert_eq!(engine.compact(first.table(), &options).await.unwrap().after.fragments, 1);
}

#[tokio::test]
async fn an_error_keeps_its_cause_as_a_source() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(directory.path().join("_versions/1.manifest")).unwrap();
    let table = engine().open(directory.path().to_str().unwrap()).await.unwrap();
    let error = engine().inspect(&table).await.unwrap_err();
    let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
    assert_eq!(cause.map(std::io::Error::kind), Some(std::io::ErrorKind::IsADirectory));
}
