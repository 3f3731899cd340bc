//! The operations, as methods of a call. Each returns its report as JSON and as text for people.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use lancepack::{
    CleanupOptions, CopyOptions, CreateIndexOptions, Engine, EraseOptions, FileVersion, Health, IndexOptions,
    InspectOptions, MaintainOptions, Plan, PlanOptions, PurgeOptions, RepairOptions, Run, Selection, Table,
    TableOutcome, TableReport, Task, TaskResult, VerifyOptions, Work,
};
use lancepack_core::message::sanitized;
use lancepack_table::{Keys, RowReader, Version};
use lancepack_text as text;
use lancepack_text::{Interface, MetricsFile};
use pyo3::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};

use crate::call::{Call, Resources};
use crate::convert::{Given, Rows};
use crate::executor::PythonExecutor;
use crate::target::{AtVersion, Target};

/// A report as JSON, as text for people, and its traffic as JSON if it had any.
type Reply = (String, String, Option<String>);

#[derive(serde::Deserialize)]
struct CopyRequest {
    destination: String,
    storage_options: Option<BTreeMap<String, String>>,
    at: AtVersion,
    selection: Selection,
    dry_run: bool,
}

impl Call {
    fn traffic(&self) -> Option<String> {
        Some(self.take_traffic()).filter(|traffic| traffic.requests > 0).map(|traffic| json!(traffic).to_string())
    }

    fn reply<T: Serialize>(&self, report: &T, render: impl FnOnce(&T) -> String) -> Reply {
        (json!(report).to_string(), sanitized(&render(report)), self.traffic())
    }

    /// The reply for a report that has `plan` at the JSON pointer `at`. Python's tasks hold their task files' text.
    fn reply_with_tasks<T: Serialize>(
        &self,
        report: &T,
        render: fn(&T) -> String,
        at: &str,
        plan: Option<&Plan>,
    ) -> Reply {
        let mut value = json!(report);
        if let Some((plan, Value::Object(fields))) = plan.zip(value.pointer_mut(at)) {
            fields["tasks"] = plan.tasks.iter().map(|task| json!({ "json": task.to_json() })).collect();
        }
        (value.to_string(), sanitized(&render(report)), self.traffic())
    }

    /// The reply for a database: the report of each table with its own text, and the message of each failure.
    fn reply_for_all<T: Serialize>(&self, tables: &[TableReport<T>], render: fn(&T) -> String, text: String) -> Reply {
        let (mut reports, mut errors) = (Vec::new(), BTreeMap::new());
        for TableReport { reported_name, outcome, .. } in tables {
            match outcome {
                Ok(report) => reports.push((report, sanitized(&render(report)))),
                Err(error) => _ = errors.insert(reported_name, sanitized(&Interface::Python.error(error))),
            }
        }
        self.reply(&json!({ "reports": reports, "errors": errors }), |_| text)
    }

    /// Runs `operation` on the table, at its branch and version. Returns nothing if the call is about a database.
    fn unless_database<T: Send + 'static, F: Future<Output = lancepack::Result<T>> + Send>(
        &self,
        py: Python<'_>,
        (selection, at): (&Selection, AtVersion),
        operation: impl FnOnce(Engine, Table, Option<Version>) -> F + Send + 'static,
    ) -> PyResult<Option<T>> {
        let (target, selection) = (self.target.clone(), selection.clone());
        self.run(py, async move |engine| {
            let Some(table) = target.open_unless_database(&engine, &selection, &at).await? else { return Ok(None) };
            let (table, version) = at.find_in(table).await?;
            operation(engine, table, version).await.map(Some)
        })
    }

    /// Runs an operation on the table, and describes its report with the time that the operation took.
    fn timed<T: Serialize + Send + 'static, F: Future<Output = lancepack::Result<T>> + Send>(
        &self,
        py: Python<'_>,
        render: fn(&T, Duration) -> String,
        operation: impl FnOnce(Engine, Table) -> F + Send + 'static,
    ) -> PyResult<Reply> {
        let started = Instant::now();
        Ok(self.reply(&self.on_table(py, operation)?, |report| render(report, started.elapsed())))
    }
}

#[pymethods]
impl Call {
    #[new]
    fn new(
        target: Target,
        resources: Given<Resources>,
        shows_bar: bool,
        progress: Option<Py<PyAny>>,
        executor: Option<PythonExecutor>,
    ) -> PyResult<Self> {
        Self::prepare(target, resources.0, shows_bar, progress, executor)
    }

    fn compact(&self, py: Python<'_>, options: Given<PlanOptions>) -> PyResult<Reply> {
        self.timed(py, text::report, async move |engine, table| engine.compact(&table, &options.0).await)
    }

    fn migrate(&self, py: Python<'_>, version: Given<FileVersion>, options: Given<PlanOptions>) -> PyResult<Reply> {
        self.timed(py, text::report, async move |engine, table| engine.migrate(&table, version.0, &options.0).await)
    }

    fn plan(&self, py: Python<'_>, options: Given<PlanOptions>) -> PyResult<Reply> {
        let plan = self.on_table(py, async move |engine, table| engine.plan(&table, &options.0).await)?;
        Ok(self.reply_with_tasks(&plan, text::plan, "", Some(&plan)))
    }

    /// The plan of a compaction, or of a `migration` to that version, which unlike `plan` may have folds.
    fn dry_run(
        &self,
        py: Python<'_>,
        migration: Given<Option<FileVersion>>,
        options: Given<PlanOptions>,
    ) -> PyResult<Reply> {
        let plan = self.on_table(py, async move |engine, table| match migration.0 {
            Some(version) => engine.plan_migration(&table, version, &options.0).await,
            None => engine.plan_compaction(&table, &options.0).await,
        })?;
        Ok(self.reply_with_tasks(&plan, text::plan, "", Some(&plan)))
    }

    /// Returns the content of the result's file in the place of a report.
    fn run_task(&self, py: Python<'_>, task_file: String) -> PyResult<Reply> {
        let result = self.run(py, async move |engine| {
            let task = Task::from_json(task_file.as_bytes(), "the task")?;
            engine.run(&engine.open_for_work(&task.table, task.name.as_deref()).await?, &task).await
        })?;
        Ok((result.to_json(), text::result(&result), self.traffic()))
    }

    fn run_work(&self, py: Python<'_>, work: String) -> PyResult<String> {
        let target = self.target.clone();
        self.run(py, async move |engine| {
            let work = Work::from_json(&work)?;
            let table = engine.open_for_work(work.planned_on().0, Some(&target.name)).await?;
            Ok(engine.run_work(&table, work).await?.to_json())
        })
    }

    fn commit(&self, py: Python<'_>, result_files: Vec<String>) -> PyResult<Reply> {
        self.timed(py, text::report, async move |engine, table| {
            let results = result_files.iter().map(|file| TaskResult::from_json(file.as_bytes(), "a result"));
            let results = results.collect::<Result<Vec<_>, _>>()?;
            engine.commit(&table, &results).await
        })
    }

    fn index(&self, py: Python<'_>, options: Given<IndexOptions>) -> PyResult<Reply> {
        self.timed(py, text::indexing, async move |engine, table| engine.index(&table, &options.0).await)
    }

    fn plan_index(&self, py: Python<'_>, options: Given<IndexOptions>) -> PyResult<Reply> {
        let plan = self.on_table(py, async move |engine, table| engine.plan_index(&table, &options.0).await)?;
        Ok(self.reply(&plan, text::index_plan))
    }

    fn create_index(
        &self,
        py: Python<'_>,
        column: String,
        kind: String,
        options: Given<CreateIndexOptions>,
    ) -> PyResult<Reply> {
        let create = async move |engine: Engine, table| engine.create_index(&table, &column, &kind, &options.0).await;
        self.timed(py, text::indexing, create)
    }

    fn drop_index(&self, py: Python<'_>, name: String) -> PyResult<Reply> {
        let report = self.on_table(py, async move |engine, table| engine.drop_index(&table, &name).await)?;
        Ok(self.reply(&report, text::dropped_index))
    }

    /// Returns nothing for a database, which `maintain` optimizes.
    fn optimize(&self, py: Python<'_>, options: Given<MaintainOptions>) -> PyResult<Option<Reply>> {
        let (MaintainOptions { selection, optimize: options, dry_run, .. }, started) = (options.0, Instant::now());
        let table = (&selection, AtVersion::Latest);
        if dry_run {
            let plan = self.unless_database(py, table, async move |engine, table, _| {
                engine.plan_optimize(&table, &options).await
            })?;
            return Ok(plan
                .map(|plan| self.reply_with_tasks(&plan, text::optimize_plan, "/compaction", Some(&plan.compaction))));
        }
        let report =
            self.unless_database(py, table, async move |engine, table, _| engine.optimize(&table, &options).await)?;
        Ok(report.map(|report| self.reply(&report, |report| text::optimization(report, started.elapsed()))))
    }

    fn cleanup(&self, py: Python<'_>, options: Given<CleanupOptions>) -> PyResult<Reply> {
        let report = self.on_table(py, async move |engine, table| engine.cleanup(&table, &options.0).await)?;
        Ok(self.reply(&report, text::cleanup))
    }

    fn maintain(
        &self,
        py: Python<'_>,
        options: Given<MaintainOptions>,
        metrics_file: Option<PathBuf>,
    ) -> PyResult<Vec<Reply>> {
        let uri = self.target.name.clone();
        let mut outcomes = self.run(py, async move |engine| {
            let mut maintenance = engine.maintenance(&uri, options.0)?;
            let metrics = metrics_file.map(|path| MetricsFile::open(&path, maintenance.database())).transpose()?;
            let outcomes = maintenance.pass().await;
            let metrics = metrics.filter(|_| !Run::current().is_cancelled());
            let recorded =
                metrics.map_or(Ok(()), |mut metrics| metrics.record(outcomes.as_deref().ok(), SystemTime::now()));
            outcomes.and_then(|outcomes| Ok(recorded.map(|()| outcomes)?))
        })?;
        Interface::Python.present(&mut outcomes);
        let describe = |outcome: &TableOutcome| {
            let plan = outcome.plan.as_ref().map(|plan| &plan.compaction);
            self.reply_with_tasks(outcome, text::outcome, "/plan/compaction", plan)
        };
        let mut replies = Vec::from_iter(outcomes.iter().map(describe));
        // The first outcome has the traffic of the whole pass, as the command's first line has.
        let no_more =
            replies.first().and_then(|first| first.2.as_ref()).map(|_| json!(self.take_traffic()).to_string());
        replies.iter_mut().skip(1).for_each(|reply| reply.2.clone_from(&no_more));
        Ok(replies)
    }

    fn repair(&self, py: Python<'_>, options: Given<RepairOptions>) -> PyResult<Reply> {
        let report = self.on_table(py, async move |engine, table| engine.repair(&table, &options.0).await)?;
        Ok(self.reply(&report, text::repair))
    }

    fn purge(&self, py: Python<'_>, options: Given<PurgeOptions>) -> PyResult<Reply> {
        let report = self.on_table(py, async move |engine, table| engine.purge(&table, &options.0).await)?;
        Ok(self.reply(&report, text::purge))
    }

    fn erase(&self, py: Python<'_>, key: String, values: Vec<String>, options: Given<EraseOptions>) -> PyResult<Reply> {
        let erase = async move |engine: Engine, table| engine.erase(&table, &key, &values, &options.0).await;
        Ok(self.reply(&self.on_table(py, erase)?, text::erasure))
    }

    fn copy(&self, py: Python<'_>, request: Given<CopyRequest>) -> PyResult<Reply> {
        let (target, CopyRequest { destination, storage_options, at, selection, dry_run }) =
            (self.target.clone(), request.0);
        let report = self.run(py, async move |engine| {
            let (to, mut options) = (engine.destination(&destination, storage_options)?, CopyOptions::default());
            options.dry_run = dry_run;
            match target.open_unless_database(&engine, &selection, &at).await? {
                Some(mut table) => {
                    (table, options.version) = at.find_in(table).await?;
                    engine.copy(&table, &to, &options).await
                }
                None => engine.copy_all(&target.name, &selection, &to, &options).await,
            }
        })?;
        Ok(self.reply(&report, text::copy))
    }

    fn verify(&self, py: Python<'_>, deep: bool, at: Given<AtVersion>, selection: Given<Selection>) -> PyResult<Reply> {
        let (name, selection, mut options) = (self.target.name.clone(), selection.0, VerifyOptions::default());
        options.deep = deep;
        let mut of_one = options.clone();
        let report = self.unless_database(py, (&selection, at.0), async move |engine, table, version| {
            of_one.version = version;
            engine.verify(&table, &of_one).await
        })?;
        if let Some(report) = report {
            return Ok(self.reply(&report, text::verification));
        }
        let tables = self.run(py, async move |engine| engine.verify_all(&name, &selection, &options).await)?;
        Ok(self.reply_for_all(&tables, text::verification, text::verification_of_all(&tables, Interface::Python)))
    }

    fn inspect(
        &self,
        py: Python<'_>,
        recall: bool,
        at: Given<AtVersion>,
        selection: Given<Selection>,
    ) -> PyResult<Reply> {
        let (name, selection, mut options) = (self.target.name.clone(), selection.0, InspectOptions::default());
        options.recall = recall;
        let (mut of_one, render) = (options.clone(), |health: &Health| text::health(health, &health.table));
        let health = self.unless_database(py, (&selection, at.0), async move |engine, table, version| {
            of_one.version = version;
            engine.inspect_with(&table, &of_one).await
        })?;
        if let Some(health) = health {
            return Ok(self.reply(&health, render));
        }
        let chosen = selection.clone();
        let tables = self.run(py, async move |engine| engine.inspect_all(&name, &chosen, &options).await)?;
        let text = text::health_of_all(&tables, Interface::Python, &self.target.name, &selection);
        Ok(self.reply_for_all(&tables, render, text))
    }

    /// Every call of this on one object reads the version that the first call has read.
    fn take(
        &self,
        py: Python<'_>,
        keys: Given<Keys>,
        columns: Given<Option<Vec<String>>>,
        at: Given<AtVersion>,
    ) -> PyResult<Rows> {
        let (target, rows) = (self.target.clone(), self.rows.clone());
        self.run(py, async move |engine| {
            let reader = match rows.get() {
                Some(reader) => reader,
                None => {
                    let (table, version) = at.0.find_in(target.open(&engine).await?).await?;
                    let snapshot = table.at_or_latest(version).await?;
                    rows.get_or_init(|| RowReader::new(snapshot))
                }
            };
            let columns: Option<Vec<&str>> = columns.0.as_ref().map(|names| names.iter().map(String::as_str).collect());
            Ok(Rows(reader.take(&keys.0, columns.as_deref()).await?))
        })
    }

    fn latest_version(&self, py: Python<'_>) -> PyResult<u64> {
        self.on_table(py, async |_, table| Ok(table.latest_version().await?.0))
    }

    /// Panics as a bug would, so that a test can see what is raised.
    fn _panic(&self, py: Python<'_>) -> PyResult<()> {
        self.run(py, async |_| panic!("a test asked for this"))
    }
}
