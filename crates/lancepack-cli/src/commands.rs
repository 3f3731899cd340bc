//! What each command calls, and what it prints.

use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use clap::CommandFactory;
use lancepack::{
    Engine, ErrorKind, Maintenance, Plan, PurgeOptions, RepairOptions, Table, Task, TaskResult, VerifyOptions, text,
};
use serde::Serialize;
use serde_json::json;
use tokio::sync::watch::Receiver;

use crate::args::{Cli, Command};
use crate::error::{Error, FAILURE};
use crate::options::Rewrite;
use crate::progress::Bar;
use crate::rows;

type Result<T> = std::result::Result<T, Error>;

const TASK_ENDING: &str = ".task.json";

/// Prints a line. A closed pipe is no failure, since the work is done by then.
pub(crate) fn print(text: impl Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

struct Output {
    json: bool,
    bar: Bar,
    started: Instant,
    engine: Engine,
}

impl Output {
    fn show<T: Serialize>(&self, value: &T, render: impl FnOnce(&T) -> String) -> u8 {
        self.bar.clear();
        print(if self.json { self.with_traffic(json!(value)).to_string() } else { render(value) });
        0
    }

    /// Adds the requests that were made since the last object was printed, if there were any.
    fn with_traffic(&self, mut value: serde_json::Value) -> serde_json::Value {
        let traffic = self.engine.take_traffic();
        if let Some(object) = value.as_object_mut().filter(|_| traffic.requests > 0) {
            object.insert("traffic".into(), json!(traffic));
        }
        value
    }

    fn timed<T: Serialize>(&self, report: &T, render: fn(&T, Duration) -> String) -> u8 {
        self.show(report, |report| render(report, self.started.elapsed()))
    }

    fn report(&self, report: &lancepack::Report) -> u8 {
        self.timed(report, text::report)
    }
}

pub(crate) async fn execute(cli: Cli, engine: Engine, stopped: Receiver<bool>, bar: Bar) -> Result<u8> {
    let output = Output { json: cli.global.json, bar, started: Instant::now(), engine: engine.clone() };
    Ok(match cli.command {
        Command::Inspect { table } => {
            output.show(&engine.inspect(&open(&engine, &table).await?).await?, |health| text::health(health, &table))
        }
        Command::Optimize(args) => {
            let table = open(&engine, &args.table).await?;
            match args.dry_run {
                true => output.show(&engine.plan_optimize(&table, &args.options()).await?, text::optimize_plan),
                false => output.timed(&engine.optimize(&table, &args.options()).await?, text::optimization),
            }
        }
        Command::Index { table, index, dry_run } => {
            let table = open(&engine, &table).await?;
            match dry_run {
                true => output.show(&engine.plan_index(&table, &index.options()).await?, text::index_plan),
                false => output.timed(&engine.index(&table, &index.options()).await?, text::indexing),
            }
        }
        Command::Compact(args) => rewrite(&engine, args, false, &output).await?,
        Command::Migrate(args) => rewrite(&engine, args, true, &output).await?,
        Command::Plan { table, out, plan } => {
            let plan = engine.plan(&open(&engine, &table).await?, &plan.options()).await?;
            let files = write_tasks(&plan, &out)?;
            let mut value = json!(plan);
            value["task_files"] = json!(files.iter().map(|file| file.to_string_lossy()).collect::<Vec<_>>());
            output.show(&value, |_| {
                format!("{}\nWrote {} task files to {}.", text::plan(&plan), files.len(), out.display())
            })
        }
        Command::Run { task, out } => {
            let task = Task::from_json(&read(&task)?, &task.to_string_lossy()).map_err(lancepack::Error::from)?;
            // The result file is staged first, so that a path that cannot be written fails before the work is done.
            let staged = stage(&out)?;
            let result = engine.run(&open(&engine, &task.table).await?, &task).await?;
            persist(staged, result.to_json().as_bytes(), &out)?;
            let summary =
                json!({ "result_file": out.to_string_lossy(), "outputs": result.outputs, "paths": result.paths });
            output.show(&summary, |_| format!("{}\nWrote {}.", text::result(&result), out.display()))
        }
        Command::Commit { table, results } => {
            let parse = |file: &PathBuf| {
                Ok(TaskResult::from_json(&read(file)?, &file.to_string_lossy()).map_err(lancepack::Error::from)?)
            };
            let results = results.iter().map(parse).collect::<Result<Vec<_>>>()?;
            output.report(&engine.commit(&open(&engine, &table).await?, &results).await?)
        }
        Command::Take { table, keys, columns, out } => {
            let snapshot = open(&engine, &table).await?.latest().await.map_err(lancepack::Error::from)?;
            let exact_or_trimmed = |name| if snapshot.schema().field(name).is_some() { name } else { str::trim(name) };
            let columns: Option<Vec<&str>> =
                columns.as_ref().map(|names| names.iter().map(|name| exact_or_trimmed(name.as_str())).collect());
            let rows = snapshot.take(&keys.keys(), columns.as_deref()).await.map_err(lancepack::Error::from)?;
            show_rows(&rows, out.as_deref(), &output)?
        }
        Command::Verify { table, deep } => {
            let mut options = VerifyOptions::default();
            options.deep = deep;
            let report = engine.verify(&open(&engine, &table).await?, &options).await?;
            output.show(&report, text::verification);
            if report.problems.is_empty() { 0 } else { FAILURE }
        }
        Command::Repair { table, accept_data_loss, quick, dry_run } => {
            let mut options = RepairOptions::default();
            (options.accept_data_loss, options.quick, options.dry_run) = (accept_data_loss, quick, dry_run);
            let report = engine.repair(&open(&engine, &table).await?, &options).await?;
            output.show(&report, text::repair);
            if report.remaining.is_empty() { 0 } else { FAILURE }
        }
        Command::Purge { table, delete_unverified, force_rewrite, dry_run } => {
            let mut options = PurgeOptions::default();
            (options.delete_unverified, options.force_rewrite, options.dry_run) =
                (delete_unverified, force_rewrite, dry_run);
            let report = engine.purge(&open(&engine, &table).await?, &options).await?;
            output.show(&report, text::purge);
            if report.kept_by.is_empty() { 0 } else { FAILURE }
        }
        Command::Cleanup { table, retention, delete_unverified, dry_run } => {
            let mut options = retention.options().unwrap_or_default();
            (options.delete_unverified, options.dry_run) = (delete_unverified, dry_run);
            output.show(&engine.cleanup(&open(&engine, &table).await?, &options).await?, text::cleanup)
        }
        Command::Maintain { location, every, no_index, retention, plan } => {
            output.bar.clear();
            let maintenance = engine.maintenance(&location, plan.options(), retention.options())?;
            maintain(if no_index { maintenance.without_indexing() } else { maintenance }, every, stopped, &output)
                .await?
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "lancepack", &mut script);
            let script = String::from_utf8_lossy(&script);
            output.show(&json!({ "script": script }), |_| script.to_string())
        }
    })
}

async fn open(engine: &Engine, table: &str) -> Result<Table> {
    Ok(engine.open(table).await?.for_immediate_use())
}

async fn rewrite(engine: &Engine, args: Rewrite, only_migration: bool, output: &Output) -> Result<u8> {
    let table = open(engine, &args.table).await?;
    let options = args.plan.options();
    let migration = options.data_storage_version.filter(|_| only_migration);
    Ok(match (migration, args.dry_run) {
        (Some(version), true) => output.show(&engine.plan_migration(&table, version, &options).await?, text::plan),
        (Some(version), false) => output.report(&engine.migrate(&table, version, &options).await?),
        (None, true) => output.show(&engine.plan(&table, &options).await?, text::plan),
        (None, false) => output.report(&engine.compact(&table, &options).await?),
    })
}

async fn maintain(
    mut maintenance: Maintenance,
    every: Option<Duration>,
    mut stopped: Receiver<bool>,
    output: &Output,
) -> Result<u8> {
    let mut first = true;
    loop {
        let mut failed = false;
        match maintenance.pass().await {
            Ok(outcomes) => {
                for outcome in outcomes {
                    failed |= !outcome.errors.is_empty();
                    let mut line = json!(outcome);
                    let time = humantime::format_rfc3339_seconds(std::time::SystemTime::now());
                    line["time"] = time.to_string().into();
                    output.show(&line, |_| format!("time={time} {}", text::outcome(&outcome)));
                }
            }
            // A location that is wrong from the start is a typing error. A store that is down may come back.
            Err(error) if every.is_none() || (first && error.kind() != ErrorKind::Storage) => return Err(error.into()),
            Err(error) => {
                _ = output.show(&json!({ "error": error.to_string() }), |_| {
                    format!("status=failed error={:?}", error.to_string())
                })
            }
        }
        let Some(pause) = every else {
            // A service is meant to be stopped, but a single pass that was stopped has not done its job.
            if *stopped.borrow() {
                return Err(lancepack::Error::from(lancepack::table::fragment::Error::Cancelled).into());
            }
            return Ok(if failed { FAILURE } else { 0 });
        };
        if tokio::time::timeout(pause.max(Duration::from_millis(10)), stopped.wait_for(|stopped| *stopped))
            .await
            .is_ok()
        {
            return Ok(0);
        }
        first = false;
    }
}

fn show_rows(rows: &RecordBatch, out: Option<&Path>, output: &Output) -> Result<u8> {
    let Some(out) = out else {
        output.bar.clear();
        print(if output.json { rows::as_json(rows)?.to_string() } else { rows::as_text(rows)? });
        return Ok(0);
    };
    let mut writer = arrow::ipc::writer::FileWriter::try_new(Vec::new(), &rows.schema())?;
    writer.write(rows)?;
    persist(stage(out)?, &writer.into_inner()?, out)?;
    let summary = json!({ "rows": rows.num_rows(), "file": out.to_string_lossy() });
    Ok(output.show(&summary, |_| format!("Wrote {} rows to {}.", rows.num_rows(), out.display())))
}

fn io(path: &Path) -> impl Fn(std::io::Error) -> Error + '_ {
    |source| Error::Io { path: path.to_owned(), source }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(io(path))
}

/// Creates a temporary file beside `path`. It is renamed once it is complete, so no reader sees half of it.
fn stage(path: &Path) -> Result<tempfile::NamedTempFile> {
    use std::os::unix::fs::PermissionsExt;
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    std::fs::create_dir_all(directory).map_err(io(directory))?;
    tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(directory).map_err(io(path))
}

fn persist(mut staged: tempfile::NamedTempFile, bytes: &[u8], path: &Path) -> Result<()> {
    staged.write_all(bytes).and_then(|()| Ok(staged.persist(path)?)).map(drop).map_err(io(path))
}

fn write_tasks(plan: &Plan, directory: &Path) -> Result<Vec<PathBuf>> {
    std::fs::create_dir_all(directory).map_err(io(directory))?;
    let mut entries = std::fs::read_dir(directory).map_err(io(directory))?.flatten();
    if entries.any(|entry| entry.file_name().to_string_lossy().ends_with(TASK_ENDING)) {
        return Err(Error::TasksExist { path: directory.to_owned() });
    }
    let write = |(number, task): (usize, &Task)| {
        let path = directory.join(format!("{number:05}{TASK_ENDING}"));
        persist(stage(&path)?, task.to_json().as_bytes(), &path).map(|()| path)
    };
    plan.tasks.iter().enumerate().map(write).collect()
}
