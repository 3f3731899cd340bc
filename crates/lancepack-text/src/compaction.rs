//! Describes plans, task results and compactions.

use std::time::Duration;

use lancepack::{IndexAction, IndexReport, Plan, Report, Stats, Task, TaskResult};
use lancepack_fragment::PathBytes;
use lancepack_plan::{HeldBack, Pinned};

use crate::format::{command, count, plural, printable, size, table};

const LISTED_TASKS: usize = 20;

/// What a compaction, a migration or a commit did in the time `elapsed`.
pub fn report(report: &Report, elapsed: Duration) -> String {
    let mut lines = Vec::new();
    if report.commits.is_empty() {
        lines.push(format!("Nothing to do: {} stays at version {}.", report.table, report.before.version));
    } else {
        let old = plural(report.fragments_removed, "fragment");
        let new = count(report.fragments_added);
        lines.push(before_and_after(report));
        let work = match report.fragments_removed == 0 && report.files_folded > 0 {
            true => "Moved no row, and finished".to_owned(),
            false => format!("Rewrote {old} as {new}"),
        };
        lines.push(format!("{work} in {:.2} s. {}", elapsed.as_secs_f64(), paths(report.paths)));
    }
    lines.extend(remarks(report));
    if !report.commits.is_empty() {
        lines.push(next_cleanup(&report.table));
    }
    if let Some(sibling) = &report.sibling {
        lines.push(format!("\nThe sibling dataset:\n{}", self::report(sibling, elapsed)));
    }
    lines.join("\n")
}

pub(crate) fn next_cleanup(table: &str) -> String {
    format!("Next, to free the old files once their versions have expired: {}", command("cleanup", table))
}

fn postponed(fragments: u64) -> Option<String> {
    let more = plural(fragments, "more fragment");
    (fragments > 0).then(|| format!("A limit on the sources leaves {more} for the next run."))
}

/// What became of indices, and whatever else a user should know about a compaction.
pub(crate) fn remarks(report: &Report) -> Vec<String> {
    let mut lines = Vec::from_iter(report.indices.iter().map(|found| index(found, report.sorted_rows > 0)));
    if report.files_folded > 0 {
        let (files, into) = (plural(report.files_folded, "column file"), count(report.fragments_folded));
        lines.push(format!("Folded {files} into {into}."));
    }
    lines.extend(report.held_back.iter().map(held_back).chain(report.pinned.iter().map(pinned)));
    lines.extend(postponed(report.postponed_fragments));
    if report.already_committed > 0 {
        lines.push(format!("{} had been committed before.", plural(report.already_committed, "result")));
    }
    if report.replanned > 0 {
        lines.push(format!("Other writers overtook {}, planned again.", plural(report.replanned, "task")));
    }
    if let Some(keys) = report.order_keys.as_ref().filter(|_| report.sorted_rows > 0) {
        lines.push(format!("Ordered {} by {}.", plural(report.sorted_rows, "row"), printable(keys.trim())));
    }
    if report.order_changed && report.order_keys.is_none() {
        lines.push("The rewritten rows now come last in scan order. --preserve-order avoids that.".to_owned());
    }
    lines
}

/// What a plan would do.
pub fn plan(plan: &Plan) -> String {
    let tasks = plural(plan.tasks.len() as u64, "task");
    let mut lines = vec![format!("{tasks} for version {} of {}.", plan.version, plan.table)];
    if !plan.tasks.is_empty() {
        let header = ["task", "fragments", "into", "rows", "size", "why"].map(String::from);
        let rows = plan.tasks.iter().take(LISTED_TASKS).enumerate().map(|(number, task)| task_row(number, task));
        lines.push(table([header].into_iter().chain(rows), 0..5));
    }
    if plan.tasks.len() > LISTED_TASKS {
        lines.push(format!("… and {} more.", plan.tasks.len() - LISTED_TASKS));
    }
    if let Some(version) = plan.migration {
        lines.push(format!("This migrates the table to {version}, so its results are committed together."));
    }
    if !plan.folds.is_empty() {
        let files = plural(plan.folds.iter().map(|fold| fold.files.len() as u64).sum(), "column file");
        let bytes = size(plan.folds.iter().map(|fold| fold.source_bytes).fold(0, u64::saturating_add));
        let into = count(plan.folds.len() as u64);
        lines.push(format!("`compact` and `optimize` also fold {files} ({bytes}) into {into}."));
    }
    lines.extend(disk_use(plan.bytes_to_write, plan.bytes_to_free));
    lines.extend(plan.manifest_bytes.map(|bytes| {
        format!(
            "Row ids will grow the manifest to about {}, which every later commit writes again. With {} = true in the \
             table's config they go to data files, and older releases of Lance cannot open the table.",
            size(bytes),
            lancepack::table::Metadata::SPILL_KEY
        )
    }));
    lines.extend(plan.held_back.iter().map(held_back).chain(plan.pinned.iter().map(pinned)));
    lines.extend(postponed(plan.postponed_fragments));
    if let Some(keys) = plan.tasks.first().and_then(|task| task.options.order_keys()) {
        lines.push(format!("The new fragments will be ordered by {}.", printable(keys.trim())));
    } else if plan.changes_order {
        lines.push("The rewritten rows will come last in scan order. --preserve-order avoids that.".to_owned());
    }
    lines.join("\n")
}

/// What planned work does to the disk, if there is any work.
pub(crate) fn disk_use(bytes_to_write: u64, bytes_to_free: u64) -> Option<String> {
    let (written, freed) = (size(bytes_to_write), size(bytes_to_free));
    let line =
        format!("This writes about {written}. Once the old versions have expired, a cleanup frees about {freed}.");
    (bytes_to_write.max(bytes_to_free) > 0).then_some(line)
}

/// What a task wrote.
pub fn result(result: &TaskResult) -> String {
    let old = plural(result.task.fragments.len() as u64, "fragment");
    format!("Rewrote {old} as {}, not yet committed. {}", result.outputs.len(), paths(result.paths))
}

pub(crate) fn before_and_after(report: &Report) -> String {
    let row = |name: &str, value: fn(&Stats) -> String| [name.to_owned(), value(&report.before), value(&report.after)];
    let version =
        |stats: &Stats| if stats.version.is_detached() { "detached".into() } else { stats.version.to_string() };
    let rows = [
        ["", "before", "after"].map(String::from),
        row("fragments", |stats| count(stats.fragments)),
        row("data files", |stats| count(stats.data_files)),
        row("rows", |stats| count(stats.rows)),
        row("deleted rows", |stats| count(stats.deleted_rows)),
        row("data", |stats| size(stats.data_bytes)),
        row("file version", |stats| stats.file_version.to_string()),
        row("table version", version),
    ];
    table(rows, 1..3)
}

fn task_row(number: usize, task: &Task) -> [String; 6] {
    [
        number.to_string(),
        count(task.fragments.len() as u64),
        count(task.output_rows.len() as u64),
        count(task.output_rows.iter().copied().map(u64::from).sum()),
        size(task.source_bytes),
        Vec::from_iter(task.reasons.iter().map(ToString::to_string)).join(", "),
    ]
}

fn paths(paths: PathBytes) -> String {
    format!("Spliced {}, repacked {}, re-encoded {}.", size(paths.splice), size(paths.repack), size(paths.reencode))
}

fn index(index: &IndexReport, was_sorted: bool) -> String {
    let action = match index.action {
        IndexAction::Remapped => "remapped",
        IndexAction::RemappedNotDeferred if was_sorted => {
            "remapped now, since Lance cannot defer the remap of sorted rows"
        }
        IndexAction::RemappedNotDeferred => "remapped now, since not every index could be deferred",
        IndexAction::Extended => "remapped and extended in one write",
        IndexAction::Deferred => "remap deferred",
        IndexAction::Kept => "its row ids hold, so only its coverage changed",
        IndexAction::CoverageDropped => "no longer covers the rewritten rows; rebuild it",
    };
    format!("Index {:?} ({}): {action}.", index.name, index.kind)
}

fn pinned(Pinned { reference, fragments, dead_bytes, .. }: &Pinned) -> String {
    let (fragments, dead) = (plural(*fragments, "fragment"), size(*dead_bytes));
    format!(
        "The {reference} keeps the files of {fragments} with {dead} of dead bytes, so a rewrite would only add a copy."
    )
}

fn held_back(HeldBack { index, fragments, .. }: &HeldBack) -> String {
    let fragments = plural(*fragments as u64, "fragment");
    format!(
        "Index {index:?} cannot be remapped, so its {fragments} stay as they are. --drop-index-coverage compacts them too."
    )
}
