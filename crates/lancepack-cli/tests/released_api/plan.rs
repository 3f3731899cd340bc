//! Uses all that `lancepack_plan` has released. `tests/released/rust_api.py` wrote this; never edit it.

mod names {
    use lancepack_plan::{
        Error, HeldBack, Measured, Output, Plan, PlanOptions, Reason, Result, Storage, Survey, Task, TaskResult,
        fragment, plan, table,
    };
}

fn Error(value: lancepack_plan::Error)
where
    lancepack_plan::Error: Send + Sync + Unpin + std::fmt::Debug + std::fmt::Display + std::error::Error,
{
    match value {
        lancepack_plan::Error::BadOption { option, value, expected } => {
            let _: String = option;
            let _: String = value;
            let _: &'static str = expected;
        }
        lancepack_plan::Error::ToLegacy { from } => {
            let _: lancepack_fragment::FileVersion = from;
        }
        lancepack_plan::Error::LeftBehind { fragment, cause } => {
            let _: lancepack_fragment::FragmentId = fragment;
            let _: &'static str = cause;
        }
        lancepack_plan::Error::IndexInTheWay { index } => {
            let _: String = index;
        }
        lancepack_plan::Error::BadFile { file, kind, problem } => {
            let _: String = file;
            let _: &'static str = kind;
            let _: String = problem;
        }
        lancepack_plan::Error::NewerFormat { file, found } => {
            let _: String = file;
            let _: u64 = found;
        }
        _ => {}
    }
}

fn Error_kind(p0: &lancepack_plan::Error) {
    let _: lancepack_fragment::ErrorKind = lancepack_plan::Error::kind(p0);
}

fn PlanOptions(value: lancepack_plan::PlanOptions)
where
    lancepack_plan::PlanOptions: Send
        + Sync
        + Unpin
        + std::fmt::Debug
        + Clone
        + Default
        + PartialEq
        + serde::Serialize
        + serde::de::DeserializeOwned,
{
    let lancepack_plan::PlanOptions {
        target_rows_per_fragment,
        max_bytes_per_file,
        materialize_deletions,
        materialize_deletions_threshold,
        max_source_fragments,
        max_source_rows,
        max_source_bytes,
        excluded_fragment_ids,
        force_rewrite,
        data_storage_version,
        preserve_order,
        drop_index_coverage,
        defer_index_remap,
        verify,
        storage,
        ..
    } = value;
    let _: Option<u64> = target_rows_per_fragment;
    let _: Option<u64> = max_bytes_per_file;
    let _: Option<bool> = materialize_deletions;
    let _: Option<f64> = materialize_deletions_threshold;
    let _: Option<u64> = max_source_fragments;
    let _: Option<u64> = max_source_rows;
    let _: Option<u64> = max_source_bytes;
    let _: Vec<lancepack_fragment::FragmentId> = excluded_fragment_ids;
    let _: bool = force_rewrite;
    let _: Option<lancepack_fragment::FileVersion> = data_storage_version;
    let _: bool = preserve_order;
    let _: bool = drop_index_coverage;
    let _: Option<bool> = defer_index_remap;
    let _: bool = verify;
    let _: lancepack_plan::Storage = storage;
}

fn PlanOptions_threshold(p0: &lancepack_plan::PlanOptions) {
    let _: f64 = lancepack_plan::PlanOptions::threshold(p0);
}

fn Storage(value: lancepack_plan::Storage)
where
    lancepack_plan::Storage: Send
        + Sync
        + Unpin
        + std::fmt::Debug
        + Clone
        + Copy
        + Default
        + PartialEq
        + Eq
        + serde::Serialize
        + serde::de::DeserializeOwned
        + std::str::FromStr,
{
    match value {
        lancepack_plan::Storage::Default {} => {}
        lancepack_plan::Storage::Sibling {} => {}
        lancepack_plan::Storage::All {} => {}
        _ => {}
    }
}

fn HeldBack(value: lancepack_plan::HeldBack)
where
    lancepack_plan::HeldBack:
        Send + Sync + Unpin + std::fmt::Debug + Clone + PartialEq + serde::Serialize + serde::de::DeserializeOwned,
{
    let lancepack_plan::HeldBack { index, fragments, .. } = value;
    let _: String = index;
    let _: usize = fragments;
}

fn Measured(value: lancepack_plan::Measured)
where
    lancepack_plan::Measured: Send + Sync + Unpin + std::fmt::Debug + Clone + Copy + Default,
{
    let lancepack_plan::Measured { size_bytes, unused_bytes, .. } = value;
    let _: u64 = size_bytes;
    let _: u64 = unused_bytes;
}

fn Plan(value: lancepack_plan::Plan)
where
    lancepack_plan::Plan: Send + Sync + Unpin + std::fmt::Debug + Clone + serde::Serialize,
{
    let lancepack_plan::Plan { table, version, migration, tasks, held_back, changes_order, batch_bytes, .. } = value;
    let _: String = table;
    let _: lancepack_table::Version = version;
    let _: Option<lancepack_fragment::FileVersion> = migration;
    let _: Vec<lancepack_plan::Task> = tasks;
    let _: Vec<lancepack_plan::HeldBack> = held_back;
    let _: bool = changes_order;
    let _: u64 = batch_bytes;
}

fn Survey(value: lancepack_plan::Survey)
where
    lancepack_plan::Survey: Send + Sync + Unpin + std::fmt::Debug + Clone + Default,
{
    let lancepack_plan::Survey { measured, unremappable, balanced, done, .. } = value;
    let _: std::collections::HashMap<lancepack_fragment::FragmentId, lancepack_plan::Measured> = measured;
    let _: std::collections::HashSet<uuid::Uuid> = unremappable;
    let _: bool = balanced;
    let _: std::collections::HashSet<lancepack_fragment::FragmentId> = done;
}

fn Survey_size_of(p0: &lancepack_plan::Survey, p1: &lancepack_table::Fragment) {
    let _: lancepack_plan::Measured = lancepack_plan::Survey::size_of(p0, p1);
}

fn Survey_live_bytes(p0: &lancepack_plan::Survey, p1: &lancepack_table::Fragment) {
    let _: u64 = lancepack_plan::Survey::live_bytes(p0, p1);
}

fn plan(p0: &lancepack_table::Snapshot, p1: &lancepack_plan::Survey, p2: &lancepack_plan::PlanOptions) {
    let _: lancepack_plan::Result<lancepack_plan::Plan> = lancepack_plan::plan(p0, p1, p2);
}

fn Output(value: lancepack_plan::Output)
where
    lancepack_plan::Output:
        Send + Sync + Unpin + std::fmt::Debug + Clone + PartialEq + serde::Serialize + serde::de::DeserializeOwned,
{
    let lancepack_plan::Output { rows, files, .. } = value;
    let _: u32 = rows;
    let _: Vec<lancepack_table::DataFile> = files;
}

fn Output_new(p0: u32, p1: Vec<lancepack_table::DataFile>) {
    let _: lancepack_plan::Output = lancepack_plan::Output::new(p0, p1);
}

fn Reason(value: lancepack_plan::Reason)
where
    lancepack_plan::Reason: Send
        + Sync
        + Unpin
        + std::fmt::Debug
        + Clone
        + Copy
        + PartialEq
        + Eq
        + PartialOrd
        + Ord
        + serde::Serialize
        + serde::de::DeserializeOwned
        + std::fmt::Display,
{
    match value {
        lancepack_plan::Reason::SmallFragments {} => {}
        lancepack_plan::Reason::Deletions {} => {}
        lancepack_plan::Reason::DroppedColumns {} => {}
        lancepack_plan::Reason::Migration {} => {}
        lancepack_plan::Reason::Forced {} => {}
        _ => {}
    }
}

fn Task(value: lancepack_plan::Task)
where
    lancepack_plan::Task:
        Send + Sync + Unpin + std::fmt::Debug + Clone + PartialEq + serde::Serialize + serde::de::DeserializeOwned,
{
    let lancepack_plan::Task {
        table,
        version,
        fingerprint,
        options,
        migration,
        fragments,
        output_rows,
        reasons,
        source_bytes,
        live_bytes,
        ..
    } = value;
    let _: String = table;
    let _: lancepack_table::Version = version;
    let _: String = fingerprint;
    let _: lancepack_plan::PlanOptions = options;
    let _: Option<lancepack_fragment::FileVersion> = migration;
    let _: Vec<lancepack_fragment::FragmentId> = fragments;
    let _: Vec<u32> = output_rows;
    let _: Vec<lancepack_plan::Reason> = reasons;
    let _: u64 = source_bytes;
    let _: u64 = live_bytes;
}

fn Task_reads(p0: &lancepack_plan::Task, p1: &lancepack_table::Snapshot) {
    let _: bool = lancepack_plan::Task::reads(p0, p1);
}

fn Task_to_json(p0: &lancepack_plan::Task) {
    let _: String = lancepack_plan::Task::to_json(p0);
}

fn Task_from_json(p0: &[u8], p1: &str) {
    let _: lancepack_plan::Result<lancepack_plan::Task> = lancepack_plan::Task::from_json(p0, p1);
}

fn TaskResult(value: lancepack_plan::TaskResult)
where
    lancepack_plan::TaskResult:
        Send + Sync + Unpin + std::fmt::Debug + Clone + PartialEq + serde::Serialize + serde::de::DeserializeOwned,
{
    let lancepack_plan::TaskResult { task, outputs, paths, .. } = value;
    let _: lancepack_plan::Task = task;
    let _: Vec<lancepack_plan::Output> = outputs;
    let _: lancepack_fragment::PathBytes = paths;
}

fn TaskResult_new(
    p0: lancepack_plan::Task,
    p1: &[lancepack_fragment::DeletionVector],
    p2: Vec<lancepack_plan::Output>,
    p3: lancepack_fragment::PathBytes,
) {
    let _: lancepack_plan::TaskResult = lancepack_plan::TaskResult::new(p0, p1, p2, p3);
}

fn TaskResult_dropped_rows(p0: &lancepack_plan::TaskResult) {
    let _: lancepack_plan::Result<Vec<(lancepack_fragment::FragmentId, lancepack_fragment::DeletionVector)>> =
        lancepack_plan::TaskResult::dropped_rows(p0);
}

fn TaskResult_to_json(p0: &lancepack_plan::TaskResult) {
    let _: String = lancepack_plan::TaskResult::to_json(p0);
}

fn TaskResult_from_json(p0: &[u8], p1: &str) {
    let _: lancepack_plan::Result<lancepack_plan::TaskResult> = lancepack_plan::TaskResult::from_json(p0, p1);
}
