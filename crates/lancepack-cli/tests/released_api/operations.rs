//! Uses all that `lancepack` has released. `tests/released/rust_api.py` wrote this; never edit it.

mod names {
    use lancepack::{
        Ambient, CleanupOptions, CleanupReport, Engine, EngineOptions, Error, ErrorKind, FileVersion, FragmentId,
        Health, HeldBack, IndexAction, IndexHealth, IndexReport, Keys, Maintenance, PathBytes, Plan, PlanOptions,
        Progress, Reason, Report, Result, RowAddress, RowId, SizeBucket, Snapshot, Stats, Storage, Store, StoreOptions,
        Table, TableOutcome, Task, TaskResult, VerifyOptions, VerifyReport, Version, arrow, object_store, table,
    };
}

fn CleanupOptions(value: lancepack::CleanupOptions)
where
    lancepack::CleanupOptions: Send + Sync + Unpin + std::fmt::Debug + Clone + Default,
{
    let lancepack::CleanupOptions { older_than, retain_versions, dry_run, .. } = value;
    let _: Option<std::time::Duration> = older_than;
    let _: Option<u64> = retain_versions;
    let _: bool = dry_run;
}

fn CleanupReport(value: lancepack::CleanupReport)
where
    lancepack::CleanupReport: Send + Sync + Unpin + std::fmt::Debug + Clone + Default + serde::Serialize,
{
    let lancepack::CleanupReport {
        table,
        dry_run,
        versions_removed,
        versions_kept,
        kept_for_references,
        kept_for_sibling,
        files_removed,
        bytes_freed,
        bytes_in_flight,
        ..
    } = value;
    let _: String = table;
    let _: bool = dry_run;
    let _: u64 = versions_removed;
    let _: u64 = versions_kept;
    let _: Vec<lancepack_table::Version> = kept_for_references;
    let _: Vec<lancepack_table::Version> = kept_for_sibling;
    let _: u64 = files_removed;
    let _: u64 = bytes_freed;
    let _: u64 = bytes_in_flight;
}

fn Engine(value: lancepack::Engine)
where
    lancepack::Engine: Send + Sync + Unpin + std::fmt::Debug + Clone,
{
    let lancepack::Engine { .. } = value;
}

fn Engine_cleanup(
    p0: &lancepack::Engine,
    p1: &lancepack_table::Table,
    p2: &lancepack::CleanupOptions,
) -> impl Future + Send {
    async move {
        let _: lancepack::Result<lancepack::CleanupReport> = lancepack::Engine::cleanup(p0, p1, p2).await;
    }
}

fn Engine_commit(
    p0: &lancepack::Engine,
    p1: &lancepack_table::Table,
    p2: &[lancepack_plan::TaskResult],
) -> impl Future + Send {
    async move {
        let _: lancepack::Result<lancepack::Report> = lancepack::Engine::commit(p0, p1, p2).await;
    }
}

fn Engine_commit_what_holds(
    p0: &lancepack::Engine,
    p1: &lancepack_table::Table,
    p2: &[lancepack_plan::TaskResult],
) -> impl Future + Send {
    async move {
        let _: lancepack::Result<lancepack::Report> = lancepack::Engine::commit_what_holds(p0, p1, p2).await;
    }
}

fn Engine_compact(
    p0: &lancepack::Engine,
    p1: &lancepack_table::Table,
    p2: &lancepack_plan::PlanOptions,
) -> impl Future + Send {
    async move {
        let _: lancepack::Result<lancepack::Report> = lancepack::Engine::compact(p0, p1, p2).await;
    }
}

fn Engine_new(p0: &lancepack::EngineOptions) {
    let _: lancepack::Result<lancepack::Engine> = lancepack::Engine::new(p0);
}

fn Engine_threads(p0: &lancepack::Engine) {
    let _: usize = lancepack::Engine::threads(p0);
}

fn Engine_open(p0: &lancepack::Engine, p1: &str) -> impl Future + Send {
    async move {
        let _: lancepack::Result<lancepack_table::Table> = lancepack::Engine::open(p0, p1).await;
    }
}

fn Engine_cancel(p0: &lancepack::Engine) {
    let _: () = lancepack::Engine::cancel(p0);
}

fn Engine_progress(p0: &lancepack::Engine) {
    let _: lancepack::Progress = lancepack::Engine::progress(p0);
}

fn Engine_inspect(p0: &lancepack::Engine, p1: &lancepack_table::Table) -> impl Future + Send {
    async move {
        let _: lancepack::Result<lancepack::Health> = lancepack::Engine::inspect(p0, p1).await;
    }
}

fn Engine_maintenance(
    p0: &lancepack::Engine,
    p1: &str,
    p2: lancepack_plan::PlanOptions,
    p3: Option<lancepack::CleanupOptions>,
) {
    let _: lancepack::Result<lancepack::Maintenance> = lancepack::Engine::maintenance(p0, p1, p2, p3);
}

fn Engine_maintenance_of(
    p0: &lancepack::Engine,
    p1: lancepack_fragment::Store,
    p2: lancepack_plan::PlanOptions,
    p3: Option<lancepack::CleanupOptions>,
) {
    let _: lancepack::Maintenance = lancepack::Engine::maintenance_of(p0, p1, p2, p3);
}

fn Engine_migrate(
    p0: &lancepack::Engine,
    p1: &lancepack_table::Table,
    p2: lancepack_fragment::FileVersion,
    p3: &lancepack_plan::PlanOptions,
) -> impl Future + Send {
    async move {
        let _: lancepack::Result<lancepack::Report> = lancepack::Engine::migrate(p0, p1, p2, p3).await;
    }
}

fn Engine_run(p0: &lancepack::Engine, p1: &lancepack_table::Table, p2: &lancepack_plan::Task) -> impl Future + Send {
    async move {
        let _: lancepack::Result<lancepack_plan::TaskResult> = lancepack::Engine::run(p0, p1, p2).await;
    }
}

fn Engine_plan(
    p0: &lancepack::Engine,
    p1: &lancepack_table::Table,
    p2: &lancepack_plan::PlanOptions,
) -> impl Future + Send {
    async move {
        let _: lancepack::Result<lancepack_plan::Plan> = lancepack::Engine::plan(p0, p1, p2).await;
    }
}

fn Engine_verify(
    p0: &lancepack::Engine,
    p1: &lancepack_table::Table,
    p2: &lancepack::VerifyOptions,
) -> impl Future + Send {
    async move {
        let _: lancepack::Result<lancepack::VerifyReport> = lancepack::Engine::verify(p0, p1, p2).await;
    }
}

fn EngineOptions(value: lancepack::EngineOptions)
where
    lancepack::EngineOptions: Send + Sync + Unpin + std::fmt::Debug + Clone + Default,
{
    let lancepack::EngineOptions { memory_limit_bytes, threads, store, .. } = value;
    let _: Option<u64> = memory_limit_bytes;
    let _: Option<usize> = threads;
    let _: lancepack_fragment::StoreOptions = store;
}

fn Progress(value: lancepack::Progress)
where
    lancepack::Progress: Send + Sync + Unpin + std::fmt::Debug + Clone + Copy + Default + PartialEq + Eq,
{
    let lancepack::Progress { stage, done_bytes, total_bytes, .. } = value;
    let _: &'static str = stage;
    let _: u64 = done_bytes;
    let _: u64 = total_bytes;
}

fn Error(value: lancepack::Error)
where
    lancepack::Error: Send
        + Sync
        + Unpin
        + std::fmt::Debug
        + From<lancepack_fragment::Error>
        + From<lancepack_table::Error>
        + From<lancepack_plan::Error>
        + From<lancepack_remap::Error>
        + std::fmt::Display
        + std::error::Error,
{
    match value {
        lancepack::Error::File { source } => {
            let _: lancepack_fragment::Error = source;
        }
        lancepack::Error::Table { source } => {
            let _: lancepack_table::Error = source;
        }
        lancepack::Error::Plan { source } => {
            let _: lancepack_plan::Error = source;
        }
        lancepack::Error::Index { source } => {
            let _: lancepack_remap::Error = source;
        }
        lancepack::Error::OtherTable { table, planned_on, version } => {
            let _: String = table;
            let _: String = planned_on;
            let _: lancepack_table::Version = version;
        }
        lancepack::Error::BadTask { version, problem } => {
            let _: lancepack_table::Version = version;
            let _: &'static str = problem;
        }
        lancepack::Error::RivalResults { fragment } => {
            let _: lancepack_fragment::FragmentId = fragment;
        }
        lancepack::Error::MixedResults {} => {}
        lancepack::Error::PartialMigration { fragments, first } => {
            let _: usize = fragments;
            let _: lancepack_fragment::FragmentId = first;
        }
        lancepack::Error::MigrationOutrun { rounds } => {
            let _: u32 = rounds;
        }
        lancepack::Error::NoSibling { table } => {
            let _: String = table;
        }
        lancepack::Error::PartOfAnother { table, part } => {
            let _: String = table;
            let _: &'static str = part;
        }
        lancepack::Error::NoTables { uri } => {
            let _: String = uri;
        }
        _ => {}
    }
}

fn Error_kind(p0: &lancepack::Error) {
    let _: lancepack_fragment::ErrorKind = lancepack::Error::kind(p0);
}

fn Error_may_have_committed(p0: &lancepack::Error) {
    let _: bool = lancepack::Error::may_have_committed(p0);
}

fn Health(value: lancepack::Health)
where
    lancepack::Health: Send + Sync + Unpin + std::fmt::Debug + Clone + serde::Serialize,
{
    let lancepack::Health {
        table,
        stats,
        versions,
        stable_row_ids,
        balanced,
        fragment_sizes,
        deleted_bytes,
        dropped_column_bytes,
        reclaimable_bytes,
        file_versions,
        indices,
        compaction_tasks,
        refusal,
        next_command,
        ..
    } = value;
    let _: String = table;
    let _: lancepack::Stats = stats;
    let _: u64 = versions;
    let _: bool = stable_row_ids;
    let _: bool = balanced;
    let _: Vec<lancepack::SizeBucket> = fragment_sizes;
    let _: u64 = deleted_bytes;
    let _: u64 = dropped_column_bytes;
    let _: u64 = reclaimable_bytes;
    let _: std::collections::BTreeMap<lancepack_fragment::FileVersion, u64> = file_versions;
    let _: Vec<lancepack::IndexHealth> = indices;
    let _: u64 = compaction_tasks;
    let _: Option<String> = refusal;
    let _: Option<String> = next_command;
}

fn IndexHealth(value: lancepack::IndexHealth)
where
    lancepack::IndexHealth: Send + Sync + Unpin + std::fmt::Debug + Clone + serde::Serialize,
{
    let lancepack::IndexHealth { name, kind, segments, unindexed_rows, remappable, .. } = value;
    let _: String = name;
    let _: String = kind;
    let _: u64 = segments;
    let _: u64 = unindexed_rows;
    let _: bool = remappable;
}

fn SizeBucket(value: lancepack::SizeBucket)
where
    lancepack::SizeBucket: Send + Sync + Unpin + std::fmt::Debug + Clone + serde::Serialize,
{
    let lancepack::SizeBucket { below_bytes, fragments, .. } = value;
    let _: u64 = below_bytes;
    let _: u64 = fragments;
}

fn Maintenance(value: lancepack::Maintenance)
where
    lancepack::Maintenance: Send + Sync + Unpin + std::fmt::Debug,
{
    let lancepack::Maintenance { .. } = value;
}

fn Maintenance_pass(p0: &mut lancepack::Maintenance) -> impl Future + Send {
    async move {
        let _: lancepack::Result<Vec<lancepack::TableOutcome>> = lancepack::Maintenance::pass(p0).await;
    }
}

fn TableOutcome(value: lancepack::TableOutcome)
where
    lancepack::TableOutcome: Send + Sync + Unpin + std::fmt::Debug + Clone + Default + serde::Serialize,
{
    let lancepack::TableOutcome { table, compaction, cleanup, errors, .. } = value;
    let _: String = table;
    let _: Option<lancepack::Report> = compaction;
    let _: Option<lancepack::CleanupReport> = cleanup;
    let _: Vec<String> = errors;
}

fn IndexAction(value: lancepack::IndexAction)
where
    lancepack::IndexAction: Send
        + Sync
        + Unpin
        + std::fmt::Debug
        + Clone
        + Copy
        + PartialEq
        + Eq
        + serde::Serialize
        + serde::de::DeserializeOwned,
{
    match value {
        lancepack::IndexAction::Remapped {} => {}
        lancepack::IndexAction::RemappedNotDeferred {} => {}
        lancepack::IndexAction::Deferred {} => {}
        lancepack::IndexAction::Kept {} => {}
        lancepack::IndexAction::CoverageDropped {} => {}
        _ => {}
    }
}

fn IndexReport(value: lancepack::IndexReport)
where
    lancepack::IndexReport:
        Send + Sync + Unpin + std::fmt::Debug + Clone + PartialEq + serde::Serialize + serde::de::DeserializeOwned,
{
    let lancepack::IndexReport { name, kind, action, .. } = value;
    let _: String = name;
    let _: String = kind;
    let _: lancepack::IndexAction = action;
}

fn Report(value: lancepack::Report)
where
    lancepack::Report: Send + Sync + Unpin + std::fmt::Debug + Clone + serde::Serialize + serde::de::DeserializeOwned,
{
    let lancepack::Report {
        table,
        before,
        after,
        commits,
        tasks,
        already_committed,
        replanned,
        fragments_removed,
        fragments_added,
        paths,
        indices,
        held_back,
        order_changed,
        sibling,
        ..
    } = value;
    let _: String = table;
    let _: lancepack::Stats = before;
    let _: lancepack::Stats = after;
    let _: Vec<lancepack_table::Version> = commits;
    let _: u64 = tasks;
    let _: u64 = already_committed;
    let _: u64 = replanned;
    let _: u64 = fragments_removed;
    let _: u64 = fragments_added;
    let _: lancepack_fragment::PathBytes = paths;
    let _: Vec<lancepack::IndexReport> = indices;
    let _: Vec<lancepack_plan::HeldBack> = held_back;
    let _: bool = order_changed;
    let _: Option<Box<lancepack::Report>> = sibling;
}

fn Report_followed_by(p0: lancepack::Report, p1: lancepack::Report) {
    let _: lancepack::Report = lancepack::Report::followed_by(p0, p1);
}

fn Stats(value: lancepack::Stats)
where
    lancepack::Stats:
        Send + Sync + Unpin + std::fmt::Debug + Clone + PartialEq + serde::Serialize + serde::de::DeserializeOwned,
{
    let lancepack::Stats { version, file_version, fragments, data_files, rows, deleted_rows, data_bytes, .. } = value;
    let _: lancepack_table::Version = version;
    let _: lancepack_fragment::FileVersion = file_version;
    let _: u64 = fragments;
    let _: u64 = data_files;
    let _: u64 = rows;
    let _: u64 = deleted_rows;
    let _: u64 = data_bytes;
}

fn VerifyOptions(value: lancepack::VerifyOptions)
where
    lancepack::VerifyOptions: Send + Sync + Unpin + std::fmt::Debug + Clone + Default,
{
    let lancepack::VerifyOptions { deep, .. } = value;
    let _: bool = deep;
}

fn VerifyReport(value: lancepack::VerifyReport)
where
    lancepack::VerifyReport: Send + Sync + Unpin + std::fmt::Debug + Clone + serde::Serialize,
{
    let lancepack::VerifyReport { table, version, deep, fragments, index_segments, problems, .. } = value;
    let _: String = table;
    let _: lancepack_table::Version = version;
    let _: bool = deep;
    let _: u64 = fragments;
    let _: u64 = index_segments;
    let _: Vec<String> = problems;
}
