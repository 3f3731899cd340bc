//! Tests of the public API, on tables in memory.

mod conflicts;
mod folds;
mod reservations;
mod take;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use lancepack_fragment::object_store::memory::InMemory;
use lancepack_fragment::{RewriteOptions, Slice, rewrite};
use lancepack_rows::RowId;
use lancepack_store::Workers;
use lancepack_table::*;
use proptest::prelude::ProptestConfig;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

fn batch(ids: std::ops::Range<i64>) -> RecordBatch {
    let text: ArrayRef = Arc::new(StringArray::from_iter_values(ids.clone().map(|id| format!("row {id}"))));
    RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from_iter_values(ids)) as ArrayRef), ("text", text)])
        .unwrap()
}

/// A table with a fragment of each size, whose ids count from 0.
async fn table(sizes: &[i64], file_version: FileVersion, stable_row_ids: bool) -> Snapshot {
    let store = Store::new(Arc::new(InMemory::new()), "memory://", &Default::default());
    let mut options = CreateOptions::default();
    options.file_version = file_version;
    options.stable_row_ids = stable_row_ids;
    let mut snapshot = Table::create(store, &batch(0..0).schema(), &options).await.unwrap();
    for size in sizes {
        let first = snapshot.live_rows() as i64;
        snapshot = snapshot.append(&[batch(first..first + size)]).await.unwrap();
    }
    snapshot
}

/// Each row's id and address, in scan order.
async fn rows(snapshot: &Snapshot) -> Vec<(i64, RowAddress)> {
    let mut scan = snapshot.scan(Some(&["id"])).await.unwrap();
    let mut rows = Vec::new();
    while let Some(batch) = scan.next_batch().await.unwrap() {
        rows.extend(
            batch.column(0).as_primitive::<Int64Type>().values().iter().copied().zip(scan.addresses().to_vec()),
        );
    }
    rows
}

async fn delete(snapshot: &Snapshot, wanted: impl Fn(i64) -> bool) -> Snapshot {
    let addresses: Vec<_> =
        rows(snapshot).await.into_iter().filter(|(id, _)| wanted(*id)).map(|(_, address)| address).collect();
    snapshot.delete(&addresses).await.unwrap()
}

/// Writes `fragments` as one, which has no id yet.
async fn merged(snapshot: &Snapshot, fragments: &[Fragment], version: FileVersion) -> Group {
    let mut old = Vec::new();
    let mut slices = Vec::new();
    for fragment in fragments {
        let deleted = snapshot.deletions(fragment).await.unwrap();
        slices.push(Slice::new(
            snapshot.files_of(fragment).unwrap(),
            deleted.live_ranges(fragment.physical_rows()).collect(),
        ));
        old.push((fragment.id(), deleted));
    }
    let data = snapshot.table().store().child("data").unwrap();
    let path = snapshot.new_data_path();
    let (file, _) =
        rewrite(&data, &path, snapshot.schema(), &slices, &RewriteOptions::new(version), &Workers::default())
            .await
            .unwrap();
    Group::new(snapshot, old, &[(file.rows as u32, vec![file.into()])]).unwrap()
}

/// The rewrite of a group under an id that was reserved for it.
async fn transaction(snapshot: &Snapshot, mut group: Group) -> Rewrite {
    group.assign_ids(&mut snapshot.reserve(|_| 1).await.unwrap());
    Rewrite::new(snapshot, vec![group])
}
