//! What each command calls, and what it prints.

use std::path::{Path, PathBuf};
use std::time::Instant;

use arrow::array::{ArrayRef, RecordBatch};
use clap::CommandFactory;
use lancepack::{
    CopyOptions, Engine, InspectOptions, PurgeOptions, RepairOptions, Run, Selection, Table, Task, TaskResult,
    VerifyOptions,
};
use lancepack_store::OutputFile;
use lancepack_text::{self as text, Bar, Interface, MetricsFile};
use serde_json::json;

use crate::args::{Cli, Command};
use crate::database;
use crate::error::{Error, FAILURE, Result};
use crate::files::{read, write_tasks};
use crate::options::Rewrite;
use crate::output::{self, Output, print_rows};

pub(crate) async fn execute(cli: Cli, engine: Engine, run: Run, bar: Bar) -> Result<u8> {
    let output = Output {
        json: cli.global.json,
        bar,
        started: Instant::now(),
        engine: engine.clone(),
        run,
        is_remote: false.into(),
    };
    match dispatch(cli.command, cli.global.branch.as_deref(), &output).await {
        Err(Error::Operation { ref source }) if let Some(location) = source.location_without_table() => {
            Err(Error::NoTable {
                message: Interface::Command.error_with_suggestions(source, &engine.tables_near(location).await),
            })
        }
        outcome => outcome,
    }
}

async fn dispatch(command: Command, branch: Option<&str>, output: &Output) -> Result<u8> {
    let engine = &output.engine;
    let open = |location| open(engine, location, branch);
    Ok(match command {
        Command::Inspect { tables, at, recall, .. } => {
            let mut options = InspectOptions::default();
            options.recall = recall;
            let selection = tables.selection(branch);
            let Some(opened) = open_unless_database(engine, tables.location(), &selection).await? else {
                at.check_is_latest()?;
                return database::inspect(output, tables.location(), &selection, &options).await;
            };
            let table;
            (table, options.version) = at.find_in(&opened).await?;
            let is_typed = branch.is_none() && table.name() == opened.name();
            let typed = if is_typed { tables.location().to_owned() } else { table.name() };
            output.show(&engine.inspect_with(&table, &options).await?, |health| text::health(health, &typed))
        }
        Command::Optimize(args) => {
            let selection = args.tables.selection(branch);
            let options = args.options();
            match open_unless_database(engine, args.tables.location(), &selection).await? {
                Some(table) if args.dry_run => {
                    output.show(&engine.plan_optimize(&table, &options).await?, text::optimize_plan)
                }
                Some(table) => output.timed(&engine.optimize(&table, &options).await?, text::optimization),
                None => {
                    let maintenance = engine.maintenance(args.tables.location(), args.for_database(branch))?;
                    database::maintain(output, maintenance, None, None).await?
                }
            }
        }
        Command::Index { table, index, dry_run } => {
            let table = open(table).await?;
            match dry_run {
                true => output.show(&engine.plan_index(&table, &index.options()).await?, text::index_plan),
                false => output.timed(&engine.index(&table, &index.options()).await?, text::indexing),
            }
        }
        Command::CreateIndex(args) => {
            let table = open(args.table.clone()).await?;
            output.timed(&engine.create_index(&table, &args.column, &args.kind, &args.options()).await?, text::indexing)
        }
        Command::DropIndex { table, name } => {
            output.show(&engine.drop_index(&open(table).await?, &name).await?, text::dropped_index)
        }
        Command::Compact(args) => rewrite(open(args.table.clone()).await?, args, false, output).await?,
        Command::Migrate(args) => rewrite(open(args.table.clone()).await?, args, true, output).await?,
        Command::Plan { table, out, plan } => {
            let plan = engine.plan(&open(table).await?, &plan.options()).await?;
            let files = write_tasks(&plan, &out)?;
            let mut value = json!(plan);
            value["task_files"] = json!(files.iter().map(|file| file.to_string_lossy()).collect::<Vec<_>>());
            output.show(&value, |_| {
                let next = files.first().map(|file| {
                    format!("\nNext, for each of them: {} --out RESULT", text::command("run", &file.to_string_lossy()))
                });
                let (count, next) = (files.len(), next.unwrap_or_default());
                format!("{}\nWrote {count} task files to {}.{next}", text::plan(&plan), out.display())
            })
        }
        Command::Run { task, out } => {
            let task = Task::from_json(&read(engine, &task, &mut 0)?, &task.to_string_lossy())
                .map_err(lancepack::Error::from)?;
            // The result file is staged first, so that a path that cannot be written fails before the work is done.
            let staged = OutputFile::start(&out)?;
            let result = engine.run(&engine.open_for_work(&task.table, task.name.as_deref()).await?, &task).await?;
            staged.finish(result.to_json().as_bytes())?;
            let summary =
                json!({ "result_file": out.to_string_lossy(), "outputs": result.outputs, "paths": result.paths });
            let next = text::command("commit", task.name.as_ref().unwrap_or(&task.table));
            output.show(&summary, |_| {
                format!("{}\nWrote {}.\nNext: {next} RESULT...", text::result(&result), out.display())
            })
        }
        Command::Commit { table, results } => {
            let mut total_bytes = 0;
            let parse = |file: &PathBuf| {
                Ok(TaskResult::from_json(&read(engine, file, &mut total_bytes)?, &file.to_string_lossy())
                    .map_err(lancepack::Error::from)?)
            };
            let results = results.iter().map(parse).collect::<Result<Vec<_>>>()?;
            output.report(&engine.commit(&open(table).await?, &results).await?)
        }
        Command::Take { table, at, keys, columns, out } => {
            let (table, version) = at.find_in(&open(table).await?).await?;
            let snapshot = table.at_or_latest(version).await.map_err(lancepack::Error::from)?;
            let exact_or_trimmed = |name| if snapshot.schema().field(name).is_some() { name } else { str::trim(name) };
            let columns: Option<Vec<&str>> =
                columns.as_ref().map(|names| names.iter().map(|name| exact_or_trimmed(name.as_str())).collect());
            let rows = snapshot.take(&keys.keys(), columns.as_deref()).await.map_err(lancepack::Error::from)?;
            // A number of four bytes becomes ten letters of JSON, and a value of its own while that is put together.
            let copies = if output.json && out.is_none() { 24 } else { 4 };
            let own_bytes = |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or(0) as u64;
            engine.check_room(copies * rows.columns().iter().map(own_bytes).sum::<u64>(), "showing these rows")?;
            show_rows(&rows, out.as_deref(), output)?
        }
        Command::Verify { tables, at, deep, .. } => {
            let mut options = VerifyOptions::default();
            options.deep = deep;
            let selection = tables.selection(branch);
            let Some(mut table) = open_unless_database(engine, tables.location(), &selection).await? else {
                at.check_is_latest()?;
                return database::verify(output, tables.location(), &selection, &options).await;
            };
            (table, options.version) = at.find_in(&table).await?;
            let report = engine.verify(&table, &options).await?;
            output.show(&report, text::verification);
            if report.problems.is_empty() { 0 } else { FAILURE }
        }
        Command::Repair { table, accept_data_loss, quick, dry_run } => {
            let mut options = RepairOptions::default();
            (options.accept_data_loss, options.quick, options.dry_run) = (accept_data_loss, quick, dry_run);
            let report = engine.repair(&open(table).await?, &options).await?;
            output.show(&report, text::repair);
            if report.remaining.is_empty() { 0 } else { FAILURE }
        }
        Command::Purge { table, delete_unverified, clones, force_rewrite, preserve_order, dry_run } => {
            let mut options = PurgeOptions::default();
            options.preserve_order = preserve_order;
            options.assume_no_clones = clones.assume_no_clones;
            (options.delete_unverified, options.force_rewrite, options.dry_run) =
                (delete_unverified, force_rewrite, dry_run);
            let report = engine.purge(&open(table).await?, &options).await?;
            output.show(&report, text::purge);
            if report.kept_by.is_empty() { 0 } else { FAILURE }
        }
        Command::Erase(args) => {
            let values = args.values(engine)?;
            let report = engine.erase(&open(args.table.clone()).await?, &args.key, &values, &args.options()).await?;
            output.show(&report, text::erasure);
            if report.kept_by.is_empty() { 0 } else { FAILURE }
        }
        Command::Copy { source, destination, patterns, at, destination_storage_option: settings, dry_run } => {
            let to =
                engine.destination(&destination, (!settings.is_empty()).then(|| settings.into_iter().collect()))?;
            let (selection, mut options) = (patterns.selection(branch), CopyOptions::default());
            options.dry_run = dry_run;
            let report = if let Some(mut table) = open_unless_database(engine, &source, &selection).await? {
                (table, options.version) = at.find_in(&table).await?;
                engine.copy(&table, &to, &options).await?
            } else {
                at.check_is_latest()?;
                engine.copy_all(&source, &selection, &to, &options).await?
            };
            output.show(&report, text::copy);
            if report.problems.is_empty() { 0 } else { FAILURE }
        }
        Command::Cleanup(args) => {
            output.show(&engine.cleanup(&open(args.table.clone()).await?, &args.options()).await?, text::cleanup)
        }
        Command::Maintain(args) => {
            output.bar.clear();
            let maintenance = engine.maintenance(args.tables.location(), args.options(branch))?;
            let metrics = args.metrics_file.map(|path| MetricsFile::open(&path, maintenance.database())).transpose()?;
            database::maintain(output, maintenance, args.every, metrics).await?
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "lancepack", &mut script);
            let script = String::from_utf8_lossy(&script);
            output.show(&json!({ "script": script }), |_| script.to_string())
        }
    })
}

async fn open(engine: &Engine, location: String, branch: Option<&str>) -> Result<Table> {
    let table = engine.open(&location).await?;
    let table = match branch {
        Some(name) => table.branch(name).await.map_err(lancepack::Error::from)?,
        None => table,
    };
    Ok(table.skip_first_refresh())
}

/// Opens the table at `location`, unless that is a database or patterns are given to choose among its tables.
async fn open_unless_database(engine: &Engine, location: &str, selection: &Selection) -> Result<Option<Table>> {
    if location.is_empty() || selection.has_patterns() {
        return Ok(None);
    }
    match open(engine, location.to_owned(), selection.branch.as_deref()).await {
        Err(Error::Operation { source }) if source.location_without_table().is_some() => Ok(None),
        outcome => outcome.map(Some),
    }
}

async fn rewrite(table: Table, args: Rewrite, only_migration: bool, output: &Output) -> Result<u8> {
    let engine = &output.engine;
    let options = args.plan.options();
    let migration = options.data_storage_version.filter(|_| only_migration);
    Ok(match (migration, args.dry_run) {
        (Some(version), true) => output.show(&engine.plan_migration(&table, version, &options).await?, text::plan),
        (Some(version), false) => output.report(&engine.migrate(&table, version, &options).await?),
        (None, true) => output.show(&engine.plan_compaction(&table, &options).await?, text::plan),
        (None, false) => output.report(&engine.compact(&table, &options).await?),
    })
}

fn show_rows(rows: &RecordBatch, out: Option<&Path>, output: &Output) -> Result<u8> {
    let Some(out) = out else {
        output.bar.clear();
        print_rows(&if output.json { output::rows_as_json(rows)?.to_string() } else { output::rows_as_text(rows)? });
        return Ok(0);
    };
    let mut writer = arrow::ipc::writer::FileWriter::try_new(Vec::new(), &rows.schema())?;
    writer.write(rows)?;
    OutputFile::start(out)?.finish(&writer.into_inner()?)?;
    let summary = json!({ "rows": rows.num_rows(), "file": out.to_string_lossy() });
    Ok(output.show(&summary, |_| format!("Wrote {} rows to {}.", rows.num_rows(), out.display())))
}
