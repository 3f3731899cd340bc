//! The entry points: one method for each operation.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use lancepack_catalog::{Catalog, CatalogOptions};
use lancepack_core::FileVersion;
use lancepack_index::CreateIndexOptions;
use lancepack_plan::{IndexOptions, Outcome, Plan, PlanOptions, Task, TaskResult, Work, WorkResult};
use lancepack_store::{Run, SpillDirectory, Store, StoreOptions, Workers};
use lancepack_table::Table;
use tracing::instrument;

use crate::cleanup::{Cleanup, CleanupOptions, CleanupReport};
use crate::commit::commit_result_files;
use crate::compact::Compaction;
use crate::context::Context;
use crate::copy::{CopyOptions, CopyReport, copy_database, copy_table};
use crate::create_index::{IndexCreation, drop_index};
use crate::database::{self, Database, FoundTable, Selection, TableReport};
use crate::driver::Driver;
use crate::erase::{EraseOptions, EraseReport, erase};
use crate::index::Indexing;
use crate::inspect::{Health, InspectOptions, inspect};
use crate::maintain::{MaintainOptions, Maintenance};
use crate::optimize::{Optimization, OptimizeOptions, OptimizePlan, OptimizeReport};
use crate::planning::{Goal, migrating_to};
use crate::purge::{Purge, PurgeOptions, PurgeReport};
use crate::repair::{Repair, RepairOptions, RepairReport, latest_corrected};
use crate::verify::{VerifyOptions, VerifyReport, verify};
use crate::work::{as_reply, run_alone};
use crate::{DropIndexReport, Executor, IndexPlan, IndexingReport, Report, Result};

/// The default memory limit is never below this, which is enough for one thread on a remote store.
const SMALLEST_DEFAULT_BYTES: u64 = 128 << 20;

/// The codec recurses once or more for each level of a nested column.
const STACK_BYTES: usize = 8 << 20;

/// The resources of an [`Engine`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct EngineOptions {
    /// Bounds the resident size of the process. The default is half of the machine's memory, or of its cgroup's.
    pub memory_limit_bytes: Option<u64>,
    /// How many jobs run at once. The default is one for each core.
    pub threads: Option<usize>,
    /// The directory for what a sort cannot hold in memory. The default is the system's for temporary files.
    pub spill_directory: Option<PathBuf>,
    /// How to reach tables.
    pub store: StoreOptions,
    /// The namespace in which tables go by their names, and the lock that their commits hold.
    pub catalog: CatalogOptions,
}

/// Runs operations on tables, inside a Tokio runtime. To follow an operation or to cancel it, let a [`Run`] watch it.
///
/// # Errors
///
/// [`Error::kind`](crate::Error::kind) says what to do about a failure. Any operation may fail with `Storage`,
/// `Damaged`, `Unsupported`, `Memory` or `Cancelled`, and with `Usage` for a wrong option. An operation that commits
/// may also fail with `Conflict`, after it has planned again eight times, or with `CommitUnknown`. The table is whole
/// after every failure, and the new files that no version can name have been removed.
#[derive(Debug, Clone)]
pub struct Engine {
    workers: Workers,
    store_options: StoreOptions,
    catalog: Catalog,
    executor: Option<Arc<dyn Executor>>,
}

/// Finding this takes longer than a small operation, and a program may make an engine for each.
static DEFAULT_MEMORY_BYTES: LazyLock<u64> =
    LazyLock::new(|| (lancepack_store::memory_bytes() / 2).max(SMALLEST_DEFAULT_BYTES));

impl Engine {
    /// Fails if the memory limit is too small for any work, if the spill directory cannot be written to, or if a
    /// property of the namespace is wrong.
    pub fn new(options: &EngineOptions) -> Result<Self> {
        let threads = options.threads.unwrap_or_else(|| Workers::default().threads());
        let workers = Workers::new(threads, options.memory_limit_bytes.unwrap_or_else(|| *DEFAULT_MEMORY_BYTES))?;
        let spill_directory = options.spill_directory.as_deref().map(SpillDirectory::at).transpose()?;
        let workers = workers.spilling_to(spill_directory.unwrap_or_default());
        let mut store_options = options.store.clone();
        store_options.budget = workers.budget();
        let catalog = Catalog::new(&options.catalog, &store_options)?;
        Ok(Self { workers, store_options, catalog, executor: None })
    }

    /// An engine that plans and commits in this process, and leaves the work to `executor`.
    #[must_use]
    pub fn with_executor(self, executor: Arc<dyn Executor>) -> Self {
        Self { executor: Some(executor), ..self }
    }

    /// A Tokio runtime for this engine's operations, with its number of threads and with stacks that are deep enough.
    pub fn runtime(&self) -> std::io::Result<tokio::runtime::Runtime> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(self.workers.threads()).thread_stack_size(STACK_BYTES).enable_all().build()
    }

    /// Fails with `Memory` unless the memory limit has room for `bytes` that the caller is about to hold for `job`.
    pub fn check_room(&self, bytes: u64, job: impl std::fmt::Display) -> Result<()> {
        Ok(self.workers.budget().check(bytes, job)?)
    }

    /// The warnings about storage options and namespace properties that were ignored, since the last call.
    pub fn take_warnings(&self) -> Vec<String> {
        self.store_options.take_warnings()
    }

    /// Opens the table at a path or URI, or the table of that name if the engine has a namespace. Fails with `Usage` if
    /// there is no table.
    pub async fn open(&self, name: &str) -> Result<Table> {
        Ok(self.catalog.open(name).await?)
    }

    /// Opens the table at `uri` to run work on it, which commits nothing. If the engine has a namespace, that gives the
    /// credentials for the table `name`.
    pub async fn open_for_work(&self, uri: &str, name: Option<&str>) -> Result<Table> {
        let store = match name.filter(|_| self.catalog.has_namespace()) {
            Some(name) => self.catalog.locate(name).await?.0.store().open_other(uri)?,
            None => Store::open(uri, &self.store_options)?,
        };
        Ok(Table::open_store(store).await?)
    }

    /// Opens the chosen tables at or under `uri`, in the order of their names. If the engine has a namespace, `uri` is
    /// a name there, or empty for all its tables.
    ///
    /// A table that cannot be opened has its error in the list. The call fails with `Usage` if no table is chosen.
    pub async fn open_all(&self, uri: &str, selection: &Selection) -> Result<Vec<FoundTable>> {
        Database::new(&self.catalog, uri)?.open_all(&self.context().workers, selection).await
    }

    /// The paths or URIs of a few tables inside or beside a location that is no table, the likeliest first.
    pub async fn tables_near(&self, uri: &str) -> Vec<String> {
        let Ok(Database::Directory(location)) = Database::new(&self.catalog, uri) else { return Vec::new() };
        database::tables_near(location.store().clone()).await.iter().map(|uri| location.protocol().spell(uri)).collect()
    }

    /// Compacts a table, brings its indices up to date and cleans it up, while others go on writing to it. Fragments
    /// and segments merge in size tiers, so the cost follows the rows that are new since the last run.
    ///
    /// Fails as [`compact`](Self::compact), [`index`](Self::index) and [`cleanup`](Self::cleanup) do.
    ///
    /// ```no_run
    /// # async fn example(engine: lancepack::Engine, table: lancepack::Table) -> lancepack::Result<()> {
    /// let report = engine.optimize(&table, &Default::default()).await?;
    /// println!("{} fragments are left", report.compaction.after.fragments);
    /// # Ok(()) }
    /// ```
    #[instrument(name = "optimize", skip_all, fields(table = table.name()))]
    pub async fn optimize(&self, table: &Table, options: &OptimizeOptions) -> Result<OptimizeReport> {
        Optimization { context: &self.context(), table, options }.run().await
    }

    /// The plan that [`optimize`](Self::optimize) starts from. Writes nothing.
    #[instrument(name = "plan", skip_all, fields(table = table.name()))]
    pub async fn plan_optimize(&self, table: &Table, options: &OptimizeOptions) -> Result<OptimizePlan> {
        Optimization { context: &self.context(), table, options }.dry_run().await
    }

    /// Merges small fragments, drops deleted rows, sorts and folds as the options say, and remaps the indices. A large
    /// compaction is committed in several batches, and those that were committed before a failure stay.
    ///
    /// ```no_run
    /// # async fn example(engine: lancepack::Engine, table: lancepack::Table) -> lancepack::Result<()> {
    /// let mut options = lancepack::PlanOptions::default();
    /// options.sort_by = Some("tenant, time DESC".into());
    /// engine.compact(&table, &options).await?;
    /// # Ok(()) }
    /// ```
    #[instrument(name = "compact", skip_all, fields(table = table.name()))]
    pub async fn compact(&self, table: &Table, options: &PlanOptions) -> Result<Report> {
        self.run_compaction(table, Compaction::new(options, Goal::Compaction, None)).await
    }

    /// The plan that [`compact`](Self::compact) starts from. Writes nothing.
    #[instrument(name = "plan", skip_all, fields(table = table.name()))]
    pub async fn plan_compaction(&self, table: &Table, options: &PlanOptions) -> Result<Plan> {
        Compaction::new(options, Goal::Compaction, None).dry_run(&self.context(), table, self.executor.is_some()).await
    }

    /// Moves the whole table to a file version, in one commit. A table that is at `version` already is left alone.
    ///
    /// Fails with `Unsupported` if `version` cannot hold a column or an index cannot be remapped, and with `Conflict`
    /// if writers keep appending files of the old version.
    ///
    /// ```no_run
    /// # async fn example(engine: lancepack::Engine, table: lancepack::Table) -> lancepack::Result<()> {
    /// engine.migrate(&table, lancepack::FileVersion::STABLE, &Default::default()).await?;
    /// # Ok(()) }
    /// ```
    #[instrument(name = "migrate", skip_all, fields(table = table.name()))]
    pub async fn migrate(&self, table: &Table, version: FileVersion, options: &PlanOptions) -> Result<Report> {
        self.run_compaction(table, Compaction::new(&migrating_to(version, options), Goal::Migration, None)).await
    }

    /// The plan that [`migrate`](Self::migrate) starts from. Writes nothing.
    #[instrument(name = "plan", skip_all, fields(table = table.name()))]
    pub async fn plan_migration(&self, table: &Table, version: FileVersion, options: &PlanOptions) -> Result<Plan> {
        let options = &migrating_to(version, options);
        Compaction::new(options, Goal::Migration, None).dry_run(&self.context(), table, self.executor.is_some()).await
    }

    /// Adds a table's new rows to its indices, and merges their segments.
    ///
    /// An index that we cannot extend stays as it is, and is named in the report. A damaged index fails the call with
    /// `Damaged`, once the other indices are up to date.
    ///
    /// ```no_run
    /// # async fn example(engine: lancepack::Engine, table: lancepack::Table) -> lancepack::Result<()> {
    /// for skipped in engine.index(&table, &Default::default()).await?.skipped {
    ///     println!("{} still lacks rows: {}", skipped.name, skipped.reason);
    /// }
    /// # Ok(()) }
    /// ```
    #[instrument(name = "index", skip_all, fields(table = table.name()))]
    pub async fn index(&self, table: &Table, options: &IndexOptions) -> Result<IndexingReport> {
        let context = &self.context();
        Indexing::new(options).run(context, latest_corrected(context, table).await?).await
    }

    /// The plan that [`index`](Self::index) starts from. Writes nothing.
    #[instrument(name = "plan", skip_all, fields(table = table.name()))]
    pub async fn plan_index(&self, table: &Table, options: &IndexOptions) -> Result<IndexPlan> {
        Indexing::new(options).dry_run(&self.context(), &table.latest().await?).await
    }

    /// Builds an index of the type `kind`, such as `IVF_PQ` or `INVERTED`, on `column`, and commits it as one version.
    ///
    /// Fails with `Usage`, and writes nothing, if the column, the type, a parameter or the name is wrong.
    ///
    /// ```no_run
    /// # async fn example(engine: lancepack::Engine, table: lancepack::Table) -> lancepack::Result<()> {
    /// let mut options = lancepack::CreateIndexOptions::default();
    /// options.params.insert("metric".into(), "cosine".into());
    /// engine.create_index(&table, "vector", "IVF_PQ", &options).await?;
    /// # Ok(()) }
    /// ```
    #[instrument(name = "create_index", skip_all, fields(table = table.name()))]
    pub async fn create_index(
        &self,
        table: &Table,
        column: &str,
        kind: &str,
        options: &CreateIndexOptions,
    ) -> Result<IndexingReport> {
        let context = &self.context();
        IndexCreation::new(column, kind, options).run(context, latest_corrected(context, table).await?).await
    }

    /// Commits a version without the index `name`, of whatever type. Fails with `Usage` if there is no such index.
    #[instrument(name = "drop_index", skip_all, fields(table = table.name()))]
    pub async fn drop_index(&self, table: &Table, name: &str) -> Result<DropIndexReport> {
        drop_index(latest_corrected(&self.context(), table).await?, name).await
    }

    /// Plans a compaction or a migration as tasks to [run](Self::run) anywhere and to [commit](Self::commit) later.
    /// Writes nothing. The order of sorted rows travels in the results, so a sort may get smaller tasks.
    ///
    /// ```no_run
    /// # async fn example(engine: lancepack::Engine, table: lancepack::Table) -> lancepack::Result<()> {
    /// let mut results = Vec::new();
    /// for task in engine.plan(&table, &Default::default()).await?.tasks {
    ///     results.push(engine.run(&table, &task).await?);
    /// }
    /// engine.commit(&table, &results).await?;
    /// # Ok(()) }
    /// ```
    #[instrument(name = "plan", skip_all, fields(table = table.name()))]
    pub async fn plan(&self, table: &Table, options: &PlanOptions) -> Result<Plan> {
        Compaction::new(options, Goal::Compaction, None).dry_run(&self.context(), table, true).await
    }

    /// Runs a task of a [plan](Self::plan). Writes data files, and commits nothing. Fails with `Conflict` if the
    /// version that the task was planned on is gone, and with `Usage` if the task is for another table.
    #[instrument(name = "run", skip_all, fields(table = table.name()))]
    pub async fn run(&self, table: &Table, task: &Task) -> Result<TaskResult> {
        match run_alone(&self.context(), table, task.clone().into()).await?.outcome {
            Outcome::Rewritten(result) => Ok(*result),
            _ => unreachable!("a rewrite has the result of a rewrite"),
        }
    }

    /// Commits the results of a [plan](Self::plan)'s tasks, in any order, as one version, and remaps the indices. A
    /// result that is in the table already is skipped.
    ///
    /// Fails with `Conflict` if another writer has overtaken any result. The results' files stay after a failure.
    #[instrument(name = "commit", skip_all, fields(table = table.name()))]
    pub async fn commit(&self, table: &Table, results: &[TaskResult]) -> Result<Report> {
        commit_result_files(&self.context(), table, results).await
    }

    /// Runs one unit of work of `table` on behalf of an [`Executor`], which has an example. Damage and conflicts are in
    /// the result, since the driver can work around them.
    #[instrument(name = "run", skip_all, fields(table = table.name()))]
    pub async fn run_work(&self, table: &Table, work: Work) -> Result<WorkResult> {
        as_reply(run_alone(&self.context(), table, work).await)
    }

    /// Removes expired versions and the files that only they need. What tags, branches, writes in flight and nearby
    /// shallow clones need stays.
    ///
    /// Fails with `Damaged`, and removes nothing, if an expired version may have the only whole copy of some rows.
    ///
    /// ```no_run
    /// # async fn example(engine: lancepack::Engine, table: lancepack::Table) -> lancepack::Result<()> {
    /// let mut options = lancepack::CleanupOptions::default();
    /// options.retain_versions = Some(10);
    /// println!("freed {} bytes", engine.cleanup(&table, &options).await?.bytes_freed);
    /// # Ok(()) }
    /// ```
    #[instrument(name = "cleanup", skip_all, fields(table = table.name()))]
    pub async fn cleanup(&self, table: &Table, options: &CleanupOptions) -> Result<CleanupReport> {
        Ok(Cleanup::new(&self.context(), options).run(table).await?.report)
    }

    /// Erases the rows and values that were deleted or overwritten before the call. Only the latest version stays.
    ///
    /// The purge is complete only if the report's [`kept_by`](PurgeReport::kept_by) is empty. If a tag, a branch, a
    /// clone or a stray file would defeat it, nothing is changed. It cannot reach backups,
    /// or what a bucket keeps out of sight. Fails with `Unsupported` if the table has an index that we cannot build.
    ///
    /// ```no_run
    /// # async fn example(engine: lancepack::Engine, table: lancepack::Table) -> lancepack::Result<()> {
    /// let report = engine.purge(&table, &Default::default()).await?;
    /// assert!(report.kept_by.is_empty(), "deleted rows may still be here: {:?}", report.kept_by);
    /// # Ok(()) }
    /// ```
    #[instrument(name = "purge", skip_all, fields(table = table.name()))]
    pub async fn purge(&self, table: &Table, options: &PurgeOptions) -> Result<PurgeReport> {
        Purge { context: &self.context(), table, options }.run().await
    }

    /// Erases the rows whose column `key` has one of `values`, deleted rows too, from every version of every branch. Each
    /// tag and branch then reads as before, less those rows, and the other versions that had them are gone.
    ///
    /// The erasure is complete only if the report's [`kept_by`](EraseReport::kept_by) is empty. After a failure every tag
    /// and branch is whole, and the next call finishes the job. Fails with `Usage` if a value does not fit the key.
    ///
    /// ```no_run
    /// # async fn example(engine: lancepack::Engine, table: lancepack::Table) -> lancepack::Result<()> {
    /// let report = engine.erase(&table, "user", &["ada".into()], &Default::default()).await?;
    /// assert!(report.kept_by.is_empty(), "the rows may still be here: {:?}", report.kept_by);
    /// # Ok(()) }
    /// ```
    #[instrument(name = "erase", skip_all, fields(table = table.name()))]
    pub async fn erase(
        &self,
        table: &Table,
        key: &str,
        values: &[String],
        options: &EraseOptions,
    ) -> Result<EraseReport> {
        erase(&self.context(), table, (key, values), options).await
    }

    /// Opens a path or a URI to [copy](Self::copy) to. `storage_options` take the place of the engine's there.
    pub fn destination(&self, uri: &str, storage_options: Option<BTreeMap<String, String>>) -> Result<Store> {
        let mut options = self.store_options.clone();
        options.storage_options = storage_options.unwrap_or(options.storage_options);
        Ok(Store::open(uri, &options)?)
    }

    /// Copies the versions, tags and branches that `destination` does not have yet. The copy opens without its source, at
    /// any moment. A branch becomes a table of its own.
    ///
    /// Fails with `Usage` if the destination has a history of its own. A damaged version is left out, and is in the report.
    ///
    /// ```no_run
    /// # async fn example(engine: lancepack::Engine, table: lancepack::Table) -> lancepack::Result<()> {
    /// let backup = engine.destination("s3://backups/docs.lance", None)?;
    /// assert!(engine.copy(&table, &backup, &Default::default()).await?.problems.is_empty());
    /// # Ok(()) }
    /// ```
    #[instrument(name = "copy", skip_all, fields(table = table.name()))]
    pub async fn copy(&self, table: &Table, destination: &Store, options: &CopyOptions) -> Result<CopyReport> {
        copy_table(&self.context().workers, table, destination, options).await
    }

    /// [Copies](Self::copy) each chosen table of a database. One table's failure is in the report, and stops no other.
    #[instrument(name = "copy", skip_all)]
    pub async fn copy_all(
        &self,
        uri: &str,
        selection: &Selection,
        destination: &Store,
        options: &CopyOptions,
    ) -> Result<CopyReport> {
        let database = Database::new(&self.catalog, uri)?;
        copy_database(&self.context().workers, (&database, selection), destination, options).await
    }

    /// Checks the latest version, and what tags and branches need. Damage is in the report. An error means that the
    /// check itself failed.
    ///
    /// ```no_run
    /// # async fn example(engine: lancepack::Engine, table: lancepack::Table) -> lancepack::Result<()> {
    /// for problem in engine.verify(&table, &Default::default()).await?.problems {
    ///     println!("{problem}");
    /// }
    /// # Ok(()) }
    /// ```
    #[instrument(name = "verify", skip_all, fields(table = table.name()))]
    pub async fn verify(&self, table: &Table, options: &VerifyOptions) -> Result<VerifyReport> {
        verify(&self.context().workers, table, options).await
    }

    /// Finds a table's damage and mends it. A whole table is left untouched. Damage that cannot be mended is in the
    /// report's [`remaining`](RepairReport::remaining).
    ///
    /// Fails with [`Error::DataLoss`](crate::Error::DataLoss), and changes nothing, if rows would be lost or come back
    /// and the options do not accept that.
    ///
    /// ```no_run
    /// # async fn example(engine: lancepack::Engine, table: lancepack::Table) -> lancepack::Result<()> {
    /// let mut options = lancepack::RepairOptions::default();
    /// options.dry_run = true;
    /// println!("{:#?}", engine.repair(&table, &options).await?.actions);
    /// # Ok(()) }
    /// ```
    #[instrument(name = "repair", skip_all, fields(table = table.name()))]
    pub async fn repair(&self, table: &Table, options: &RepairOptions) -> Result<RepairReport> {
        Repair { context: &self.context(), options }.run(table).await
    }

    /// Describes a table's health. Writes nothing. An unsupported feature is in the report, and is no failure.
    ///
    /// ```no_run
    /// # async fn example(engine: lancepack::Engine, table: lancepack::Table) -> lancepack::Result<()> {
    /// println!("{} bytes could be freed", engine.inspect(&table).await?.reclaimable_bytes);
    /// # Ok(()) }
    /// ```
    pub async fn inspect(&self, table: &Table) -> Result<Health> {
        self.inspect_with(table, &InspectOptions::default()).await
    }

    /// Does what [`inspect`](Self::inspect) does, for another version or with the recall of vector indices.
    #[instrument(name = "inspect", skip_all, fields(table = table.name()))]
    pub async fn inspect_with(&self, table: &Table, options: &InspectOptions) -> Result<Health> {
        inspect(&self.context(), table, options).await
    }

    /// [Inspects](Self::inspect_with) each table that [`open_all`](Self::open_all) finds, and puts the worst first.
    pub async fn inspect_all(
        &self,
        uri: &str,
        selection: &Selection,
        options: &InspectOptions,
    ) -> Result<Vec<TableReport<Health>>> {
        let inspect = |table| async move { self.inspect_with(&table, options).await };
        database::report_on_each(self.open_all(uri, selection).await?, inspect, Health::need).await
    }

    /// [Verifies](Self::verify) each table that [`open_all`](Self::open_all) finds, and puts the worst first.
    pub async fn verify_all(
        &self,
        uri: &str,
        selection: &Selection,
        options: &VerifyOptions,
    ) -> Result<Vec<TableReport<VerifyReport>>> {
        let verify = |table| async move { self.verify(&table, options).await };
        database::report_on_each(self.open_all(uri, selection).await?, verify, |report| report.problems.len()).await
    }

    /// Prepares to maintain the tables that [`open_all`](Self::open_all) finds. Fails with `Usage` if `uri` is
    /// no location.
    ///
    /// ```no_run
    /// # async fn example(engine: lancepack::Engine, table: lancepack::Table) -> lancepack::Result<()> {
    /// let mut maintenance = engine.maintenance("s3://bucket/lancedb", Default::default())?;
    /// for outcome in maintenance.pass().await? {
    ///     println!("{}: {:?}", outcome.table, outcome.errors);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn maintenance(&self, uri: &str, options: MaintainOptions) -> Result<Maintenance> {
        Ok(Maintenance::new(self.context(), Database::new(&self.catalog, uri)?, options))
    }

    /// The resources of one operation, which belongs to the run that watches the caller.
    fn context(&self) -> Context {
        Context::new(self.workers.working_for(Run::current()), self.executor.clone(), self.catalog.clone())
    }

    async fn run_compaction(&self, table: &Table, compaction: Compaction<'_>) -> Result<Report> {
        let context = &self.context();
        let mut driver = Driver::new(context, latest_corrected(context, table).await?);
        compaction.run(&mut driver).await.map(|()| driver.tally.compaction)
    }
}

/// Stops the process from printing panics, unless `RUST_BACKTRACE` asks for them.
///
/// The codec panics on some damaged files. Each such panic is caught and reported as that file's damage, so printing it
/// would only alarm the user. This replaces the process's panic hook, and is for applications to call.
pub fn silence_panics() {
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|value| value == "0") {
        std::panic::set_hook(Box::new(|_| {}));
    }
}
