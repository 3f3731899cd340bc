//! Tests of the public API, on tables in memory.

mod files;
mod planner;
mod sorting;

use std::sync::Arc;

use lancepack_plan::fragment::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use lancepack_plan::fragment::object_store::memory::InMemory;
use lancepack_plan::table::{CreateOptions, FileVersion, FragmentId, RowAddress, Snapshot, Store, Table};
use lancepack_plan::*;

fn batch(rows: i64) -> RecordBatch {
    RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from_iter_values(0..rows)) as ArrayRef)]).unwrap()
}

/// A table of file version 2.1 with a fragment of each size. Their ids count from 0.
async fn table(sizes: &[i64]) -> Snapshot {
    let store = Store::new(Arc::new(InMemory::new()), "memory://", &Default::default());
    let mut options = CreateOptions::default();
    options.file_version = FileVersion::V2_1;
    append(Table::create(store, &batch(0).schema(), &options).await.unwrap(), sizes).await
}

async fn append(mut snapshot: Snapshot, sizes: &[i64]) -> Snapshot {
    for &size in sizes {
        snapshot = snapshot.append(&[batch(size)]).await.unwrap();
    }
    snapshot
}

/// Options under which a fragment is full at 100 rows.
fn options(edit: impl FnOnce(&mut PlanOptions)) -> PlanOptions {
    let mut options = PlanOptions::default();
    options.target_rows_per_fragment = Some(100);
    edit(&mut options);
    options
}
