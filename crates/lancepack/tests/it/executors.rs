//! What the driver does with an executor of the caller's own.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use lancepack::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use lancepack::object_store::memory::InMemory;
use lancepack::*;
use lancepack_table::Version;

/// Runs one unit at a time, has each committed by itself, and fails from its unit `fails_from` on.
#[derive(Debug)]
struct OneAtATime {
    table: Table,
    fails_from: usize,
    /// The table's latest version when each unit began.
    began_at: Mutex<Vec<Version>>,
}

#[async_trait]
impl Executor for OneAtATime {
    async fn run(&self, work: Work) -> Result<WorkResult> {
        let latest = self.table.latest_version().await?;
        self.began_at.lock().unwrap().push(latest);
        if self.began_at.lock().unwrap().len() > self.fails_from {
            return Err(Error::ExecutorFailed { source: "the cluster is gone".into() });
        }
        Engine::new(&Default::default())?.run_work(&self.table, work).await
    }

    fn parallelism(&self) -> usize {
        1
    }

    fn batch_bytes(&self) -> Option<u64> {
        Some(1)
    }
}

/// Compacts version 7 of a table, which has six fragments, in three tasks.
async fn compact(fails_from: usize) -> (Result<Report>, Arc<OneAtATime>) {
    let store = Store::new(Arc::new(InMemory::new()), "memory://", &Default::default());
    let batch =
        RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from_iter_values(0..10)) as ArrayRef)]).unwrap();
    let mut snapshot = Table::create(store, &batch.schema(), &Default::default()).await.unwrap();
    for _ in 0..6 {
        snapshot = snapshot.append(std::slice::from_ref(&batch)).await.unwrap();
    }
    let executor = Arc::new(OneAtATime { table: snapshot.table().clone(), fails_from, began_at: Mutex::default() });
    let mut options = PlanOptions::default();
    options.target_rows_per_fragment = Some(20);
    let engine = Engine::new(&Default::default()).unwrap().with_executor(executor.clone());
    (engine.compact(snapshot.table(), &options).await, executor)
}

#[tokio::test]
async fn the_next_batch_runs_before_the_last_is_committed_and_no_further_one_does() {
    let (report, executor) = compact(usize::MAX).await;
    let commits = report.unwrap().commits;
    let began_at = executor.began_at.lock().unwrap();
    assert_eq!((commits.len(), began_at.len()), (3, 3));
    assert!(began_at[1] < commits[0] && began_at[2] >= commits[0], "{began_at:?} and {commits:?}");
}

#[tokio::test]
async fn the_batches_before_a_failure_are_committed_and_no_work_starts_after_it() {
    let (report, executor) = compact(1).await;
    assert!(matches!(report, Err(Error::ExecutorFailed { .. })));
    let latest = executor.table.latest().await.unwrap();
    assert_eq!((latest.fragments().len(), latest.live_rows(), executor.began_at.lock().unwrap().len()), (5, 60, 2));
    assert_eq!(executor.table.store().names("data").await.unwrap().len(), 7);
}
