//! Carries an index over rewrites of a table in memory, and compares its entries with a scan.

use std::sync::Arc;

use lancepack_remap::fragment::arrow::array::{ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch};
use lancepack_remap::fragment::arrow::datatypes::Int64Type;
use lancepack_remap::fragment::object_store::memory::InMemory;
use lancepack_remap::fragment::roaring::RoaringTreemap;
use lancepack_remap::fragment::{FileReader, FileWriter, RewriteOptions, rewrite};
use lancepack_remap::table::*;
use lancepack_remap::{Remapper, Workers};

const FILE: &str = "ngram_postings.lance";
const ROWS_PER_FRAGMENT: i64 = 20;

/// The addresses of the live rows whose `id` is `wanted`.
async fn addresses(snapshot: &Snapshot, wanted: impl Fn(i64) -> bool) -> Vec<RowAddress> {
    let mut scan = snapshot.scan(None).await.unwrap();
    let mut found = Vec::new();
    while let Some(batch) = scan.next_batch().await.unwrap() {
        let rows = batch.column(0).as_primitive::<Int64Type>().values().iter().zip(scan.addresses());
        found.extend(rows.filter(|(id, _)| wanted(**id)).map(|(_, address)| *address));
    }
    found
}

/// What the index should hold: the row ids of the live rows with an even `id`.
async fn even_rows(snapshot: &Snapshot) -> RoaringTreemap {
    let mut even = RoaringTreemap::new();
    for row in addresses(snapshot, |id| id % 2 == 0).await {
        let ids = snapshot.row_ids(snapshot.fragment(row.fragment()).unwrap()).await.unwrap();
        even.extend(ids.iter().nth(row.offset() as usize).map(|id| id.0));
    }
    even
}

/// What the index's file holds.
async fn entries(snapshot: &Snapshot) -> RoaringTreemap {
    let file = FileReader::open(&snapshot.directory_of(&snapshot.segments()[0]).unwrap(), FILE).await.unwrap();
    RoaringTreemap::deserialize_from(file.read(0..1).await.unwrap().column(0).as_binary::<i32>().value(0)).unwrap()
}

/// Three fragments under an NGRAM index, whose first posting list has the even rows and whose second the others.
async fn indexed_table(stable_row_ids: bool) -> Snapshot {
    let store = Store::new(Arc::new(InMemory::new()), "memory://", &Default::default());
    let batch = |fragment: i64| {
        let ids = Int64Array::from_iter_values(fragment * ROWS_PER_FRAGMENT..(fragment + 1) * ROWS_PER_FRAGMENT);
        RecordBatch::try_from_iter([("id", Arc::new(ids) as ArrayRef)]).unwrap()
    };
    let mut options = CreateOptions::default();
    options.stable_row_ids = stable_row_ids;
    let mut snapshot = Table::create(store.clone(), &batch(0).schema(), &options).await.unwrap();
    for fragment in 0..3 {
        snapshot = snapshot.append(&[batch(fragment)]).await.unwrap();
    }
    let even = even_rows(&snapshot).await;
    let odd = even.iter().map(|id| id + 1).collect();
    let lists = BinaryArray::from_iter_values([even, odd].map(|rows| {
        let mut bytes = Vec::new();
        rows.serialize_into(&mut bytes).unwrap();
        bytes
    }));
    let lists = RecordBatch::try_from_iter([("posting_list", Arc::new(lists) as ArrayRef)]).unwrap();
    let uuid = snapshot.table().randomness().uuid();
    let directory = store.child(&format!("_indices/{uuid}")).unwrap();
    let schema = Schema::from_arrow(&lists.schema()).unwrap();
    let mut writer = FileWriter::create(&directory, FILE, schema, FileVersion::STABLE, &Workers::default()).unwrap();
    writer.write(&lists).await.unwrap();
    writer.finish().await.unwrap();
    snapshot.add_index("grams", 0, "/lance.table.NGramIndexDetails", &IndexFiles::new(uuid, Vec::new())).await.unwrap()
}

async fn delete(snapshot: &Snapshot, wanted: impl Fn(i64) -> bool) -> Snapshot {
    snapshot.delete(&addresses(snapshot, wanted).await).await.unwrap()
}

/// Merges the first two fragments. The index is remapped, unless the caller gives another `change`.
async fn merge_first_two(snapshot: &Snapshot, change: Option<IndexChange>) -> Snapshot {
    let workers = Workers::default();
    let mut old = Vec::new();
    let mut slices = Vec::new();
    for fragment in &snapshot.fragments()[..2] {
        old.push((fragment.id(), snapshot.deletions(fragment).await.unwrap()));
        slices.push(snapshot.live_slice(fragment).await.unwrap());
    }
    let data = snapshot.table().store().child("data").unwrap();
    let path = snapshot.new_data_path();
    let options = RewriteOptions::new(snapshot.file_version());
    let (file, _) = rewrite(&data, &path, snapshot.schema(), &slices, &options, &workers).await.unwrap();
    let mut group = Group::new(snapshot, old, &[(file.rows as u32, vec![file.into()])]).unwrap();
    group.assign_ids(&mut snapshot.reserve(|_| 1).await.unwrap());

    let mut transaction = Rewrite::new(snapshot, vec![group]);
    let remapper = Remapper::new(snapshot, transaction.groups()).unwrap();
    let segment = &snapshot.segments()[0];
    assert!(remapper.touches(segment));
    let change = match change {
        Some(change) => change,
        None => remapper.remap(segment, transaction.store(), &workers).await.unwrap(),
    };
    transaction.change_index(segment.uuid(), change);
    let after = transaction.commit().await.unwrap();
    assert_eq!(after.live_rows_under(&after.segments()[0]), after.live_rows());
    after
}

#[tokio::test]
async fn entries_follow_their_rows_and_those_of_deleted_rows_go_even_where_nothing_moved() {
    let before = delete(&indexed_table(false).await, |id| id % 7 == 0).await;
    let after = merge_first_two(&before, None).await;
    assert_eq!(entries(&after).await, even_rows(&after).await);
}

#[tokio::test]
async fn a_remap_catches_up_with_the_rewrites_that_were_deferred() {
    let start = delete(&indexed_table(false).await, |id| id % 7 == 0).await;
    let deferred = merge_first_two(&start, Some(IndexChange::Defer)).await;
    assert_eq!(entries(&deferred).await, entries(&start).await);
    assert_eq!(deferred.deferred_rewrites(&deferred.segments()[0]).unwrap().len(), 1);

    let after = merge_first_two(&delete(&deferred, |id| id % 5 == 0).await, None).await;
    assert_eq!(entries(&after).await, even_rows(&after).await);
    assert!(after.deferred_rewrites(&after.segments()[0]).unwrap().is_empty());
}

#[tokio::test]
async fn with_stable_row_ids_the_files_are_written_again_only_above_a_tenth_of_dead_entries() {
    for (deleted_rows, is_rewritten) in [(6, false), (7, true)] {
        let before = delete(&indexed_table(true).await, |id| id < deleted_rows).await;
        let after = merge_first_two(&before, None).await;
        assert_eq!(after.segments()[0].uuid() != before.segments()[0].uuid(), is_rewritten);
        let expected = if is_rewritten { even_rows(&after).await } else { entries(&before).await };
        assert_eq!(entries(&after).await, expected);
    }
}
