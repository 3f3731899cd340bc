//! Reports as text for people. The Python package shares this.

use std::time::Duration;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};
use lancepack::{
    CleanupReport, Health, HeldBack, IndexAction, PathBytes, Plan, Report, Stats, TableOutcome, TaskResult,
    VerifyReport,
};
use serde_json::Value;

const LISTED_TASKS: usize = 20;
const BAR_WIDTH: u64 = 30;
const LONGEST_CELL: usize = 60;

/// A table without lines, whose columns of `numbers` are aligned to the right.
fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>, numbers: std::ops::Range<usize>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).add_rows(rows);
    table
        .column_iter_mut()
        .take(numbers.end)
        .skip(numbers.start)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}

fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

fn plural(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

fn paths(paths: PathBytes) -> String {
    format!("Spliced {}, repacked {}, re-encoded {}.", size(paths.splice), size(paths.repack), size(paths.reencode))
}

fn held_back(indices: &[HeldBack]) -> impl Iterator<Item = String> {
    indices.iter().map(|HeldBack { index, fragments, .. }| {
        format!(
            "Index {index:?} cannot be remapped, so its {} stay as they are. --drop-index-coverage compacts them too.",
            plural(*fragments as u64, "fragment")
        )
    })
}

/// What a compaction, a migration or a commit did.
pub fn report(report: &Report, elapsed: Duration) -> String {
    let mut lines = Vec::new();
    if report.commits.is_empty() {
        lines.push(format!("Nothing to do: {} stays at version {}.", report.table, report.before.version));
    } else {
        let row =
            |name: &str, value: fn(&Stats) -> String| [name.to_owned(), value(&report.before), value(&report.after)];
        let rows = [
            ["", "before", "after"].map(String::from),
            row("fragments", |stats| count(stats.fragments)),
            row("rows", |stats| count(stats.rows)),
            row("deleted rows", |stats| count(stats.deleted_rows)),
            row("data", |stats| size(stats.data_bytes)),
            row("file version", |stats| stats.file_version.to_string()),
            row("table version", |stats| {
                if stats.version.is_detached() { "detached".into() } else { stats.version.to_string() }
            }),
        ];
        lines.push(table(rows, 1..3));
        let (old, new) = (plural(report.fragments_removed, "fragment"), count(report.fragments_added));
        lines.push(format!("Rewrote {old} as {new} in {:.2} s. {}", elapsed.as_secs_f64(), paths(report.paths)));
    }
    for index in &report.indices {
        let action = match index.action {
            IndexAction::RemappedNotDeferred => "remapped now, since not every index could be deferred",
            IndexAction::Deferred => "remap deferred",
            IndexAction::Kept => "its row ids hold, so only its coverage changed",
            IndexAction::CoverageDropped => "no longer covers the rewritten rows; rebuild it",
            _ => "remapped",
        };
        lines.push(format!("Index {:?} ({}): {action}.", index.name, index.kind));
    }
    lines.extend(held_back(&report.held_back));
    lines.extend(
        (report.already_committed > 0)
            .then(|| format!("{} had been committed before.", plural(report.already_committed, "result"))),
    );
    lines.extend(
        (report.replanned > 0)
            .then(|| format!("Other writers overtook {}, planned again.", plural(report.replanned, "task"))),
    );
    lines.extend(
        report
            .order_changed
            .then(|| "The rewritten rows now come last in scan order. --preserve-order avoids that.".to_owned()),
    );
    lines.extend(
        report.sibling.iter().map(|sibling| format!("\nThe sibling dataset:\n{}", self::report(sibling, elapsed))),
    );
    lines.join("\n")
}

/// What a plan would do.
pub fn plan(plan: &Plan) -> String {
    let mut lines =
        vec![format!("{} for version {} of {}.", plural(plan.tasks.len() as u64, "task"), plan.version, plan.table)];
    let header = ["task", "fragments", "into", "rows", "size", "why"].map(String::from);
    let rows = plan.tasks.iter().take(LISTED_TASKS).enumerate().map(|(number, task)| {
        let (rows, reasons) = (
            task.output_rows.iter().copied().map(u64::from).sum(),
            Vec::from_iter(task.reasons.iter().map(ToString::to_string)),
        );
        let (old, new) = (count(task.fragments.len() as u64), count(task.output_rows.len() as u64));
        [number.to_string(), old, new, count(rows), size(task.source_bytes), reasons.join(", ")]
    });
    lines.extend((!plan.tasks.is_empty()).then(|| table([header].into_iter().chain(rows), 0..5)));
    lines.extend((plan.tasks.len() > LISTED_TASKS).then(|| format!("… and {} more.", plan.tasks.len() - LISTED_TASKS)));
    lines.extend(
        plan.migration
            .map(|version| format!("This migrates the table to {version}, so its results are committed together.")),
    );
    lines.extend(held_back(&plan.held_back));
    lines.extend(
        plan.changes_order
            .then(|| "The rewritten rows will come last in scan order. --preserve-order avoids that.".to_owned()),
    );
    lines.join("\n")
}

/// What a task wrote.
pub fn result(result: &TaskResult) -> String {
    let old = plural(result.task.fragments.len() as u64, "fragment");
    format!("Rewrote {old} as {}, not yet committed. {}", result.outputs.len(), paths(result.paths))
}

/// A table's health. `typed` is how the user named the table.
pub fn health(health: &Health, typed: &str) -> String {
    let stats = &health.stats;
    let versions = Vec::from_iter(
        health.file_versions.iter().map(|(version, files)| format!("{} of {version}", plural(*files, "file"))),
    );
    let rows = [
        ("version", format!("{} ({} kept)", stats.version, count(health.versions))),
        ("rows", format!("{}{}", count(stats.rows), if health.stable_row_ids { ", with stable ids" } else { "" })),
        ("data", format!("{} in {}", size(stats.data_bytes), plural(stats.fragments, "fragment"))),
        ("deleted", format!("{}, about {}", plural(stats.deleted_rows, "row"), size(health.deleted_bytes))),
        ("dropped columns", size(health.dropped_column_bytes)),
        ("reclaimable", format!("{} that the latest version does not need", size(health.reclaimable_bytes))),
        (
            "file version",
            format!(
                "{} ({})",
                stats.file_version,
                if versions.is_empty() { "no files".into() } else { versions.join(", ") }
            ),
        ),
    ];
    let mut sections =
        vec![format!("{}\n{}", health.table, table(rows.map(|(name, value)| [name.to_owned(), value]), 0..0))];
    if let Some(most) = health.fragment_sizes.iter().map(|bucket| bucket.fragments).max() {
        let bar = |fragments: u64| "█".repeat((fragments * BAR_WIDTH).div_ceil(most) as usize);
        let rows = health
            .fragment_sizes
            .iter()
            .map(|bucket| [format!("< {}", size(bucket.below_bytes)), count(bucket.fragments), bar(bucket.fragments)]);
        sections.push(format!("Fragment sizes\n{}", table(rows, 0..2)));
    }
    if !health.indices.is_empty() {
        let rows = health.indices.iter().map(|index| {
            let note = if index.remappable { "" } else { "cannot be remapped" }.to_owned();
            [
                printable(&index.name),
                index.kind.clone(),
                plural(index.segments, "segment"),
                plural(index.unindexed_rows, "unindexed row"),
                note,
            ]
        });
        sections.push(format!("Indices\n{}", table(rows, 2..4)));
    }
    sections.extend(
        health.balanced.then(|| "Its blobs are in a sibling dataset, which current Lance reads as null.".to_owned()),
    );
    sections.push(match (&health.refusal, &health.next_command) {
        (Some(refusal), _) => format!("lancepack cannot change this table: {refusal}"),
        (_, Some(command)) => format!("Next: lancepack {command} {}", shlex::try_quote(typed).unwrap_or(typed.into())),
        _ => "Nothing to do.".to_owned(),
    });
    sections.join("\n\n")
}

/// What a verification found.
pub fn verification(report: &VerifyReport) -> String {
    let checked =
        format!("{} and {}", plural(report.fragments, "fragment"), plural(report.index_segments, "index segment"));
    let verdict = if report.problems.is_empty() {
        "no damage".to_owned()
    } else {
        plural(report.problems.len() as u64, "problem")
    };
    let summary = format!(
        "{} {checked} of version {}: {verdict}.",
        if report.deep { "Decoded" } else { "Checked" },
        report.version
    );
    report.problems.iter().cloned().chain([summary]).collect::<Vec<_>>().join("\n")
}

/// What a cleanup removed.
pub fn cleanup(report: &CleanupReport) -> String {
    let (versions, files) = (plural(report.versions_removed, "version"), plural(report.files_removed, "file"));
    let verb = if report.dry_run { "Would remove" } else { "Removed" };
    let mut lines = vec![format!(
        "{verb} {versions} and {files}, freeing {}. Kept: {}.",
        size(report.bytes_freed),
        plural(report.versions_kept, "version")
    )];
    for (kept, why) in [
        (&report.kept_for_references, "for a tag or a branch"),
        (
            &report.kept_for_sibling,
            "because `lancepack migrate` needs that history to restore the blobs of the sibling dataset",
        ),
    ] {
        lines.extend(
            (!kept.is_empty()).then(|| format!("Kept {} {why}.", plural(kept.len() as u64, "expired version"))),
        );
    }
    let young = || {
        format!(
            "Kept {} that no version names: a write in flight may, so it waits seven days.",
            size(report.bytes_in_flight)
        )
    };
    lines.extend((report.bytes_in_flight > 0).then(young));
    lines.join("\n")
}

/// One table's part in a pass of `maintain`, as `key=value` pairs.
pub fn outcome(outcome: &TableOutcome) -> String {
    let compaction = outcome.compaction.as_ref().filter(|report| !report.commits.is_empty());
    let cleanup = outcome.cleanup.as_ref().filter(|report| report.files_removed > 0);
    let status = match (outcome.errors.is_empty(), compaction.is_some() || cleanup.is_some()) {
        (false, _) => "failed",
        (true, true) => "changed",
        (true, false) => "idle",
    };
    let mut pairs = vec![format!("table={:?} status={status}", outcome.table)];
    pairs.extend(compaction.map(|report| {
        format!("fragments_before={} fragments_after={}", report.before.fragments, report.after.fragments)
    }));
    pairs.extend(
        cleanup
            .map(|report| format!("versions_removed={} bytes_freed={}", report.versions_removed, report.bytes_freed)),
    );
    pairs.extend(
        outcome
            .compaction
            .iter()
            .flat_map(|report| &report.held_back)
            .map(|held| format!("held_back_by={:?}", held.index)),
    );
    pairs.extend((!outcome.errors.is_empty()).then(|| format!("error={:?}", outcome.errors.join("; "))));
    pairs.join(" ")
}

/// Text from a table must not steer the terminal.
fn printable(text: &str) -> String {
    text.chars().flat_map(|c| if c.is_control() { c.escape_debug().collect() } else { vec![c] }).collect()
}

pub(crate) fn rows(batch: &RecordBatch) -> Result<String, ArrowError> {
    let options = FormatOptions::new().with_null("null");
    let columns = batch
        .columns()
        .iter()
        .map(|column| ArrayFormatter::try_new(column, &options))
        .collect::<Result<Vec<_>, _>>()?;
    let cell = |column: usize, row: usize| {
        let array = batch.column(column);
        let text = match array.data_type() {
            DataType::LargeBinary
                if array.is_valid(row) && array.as_binary::<i64>().value(row).len() > LONGEST_CELL =>
            {
                format!("<{}>", size(array.as_binary::<i64>().value(row).len() as u64))
            }
            _ => columns[column].value(row).to_string(),
        };
        printable(&text.char_indices().nth(LONGEST_CELL).map_or(text.clone(), |(end, _)| format!("{}…", &text[..end])))
    };
    let mut table = Table::new();
    table
        .load_preset(presets::UTF8_FULL_CONDENSED)
        .set_header(batch.schema().fields().iter().map(|field| printable(field.name())));
    table.add_rows((0..batch.num_rows()).map(|row| Vec::from_iter((0..columns.len()).map(|column| cell(column, row)))));
    Ok(table.to_string())
}

/// An object for each row.
pub(crate) fn rows_as_json(batch: &RecordBatch) -> Result<Value, ArrowError> {
    let mut writer = arrow_json::WriterBuilder::new()
        .with_explicit_nulls(true)
        .build::<_, arrow_json::writer::JsonArray>(Vec::new());
    writer.write(batch)?;
    writer.finish()?;
    serde_json::from_slice(&writer.into_inner()).map_err(|error| ArrowError::JsonError(error.to_string()))
}
