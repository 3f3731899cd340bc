//! Describes the work on indices, by itself or as a part of `optimize`.

use std::time::Duration;

use lancepack::{DropIndexReport, IndexPlan, IndexUpdate, IndexingReport, OptimizePlan, OptimizeReport, SkippedIndex};
use lancepack_plan::{ModelWork, SegmentTask};

use crate::format::{count, plural, printable, size, table};
use crate::{compaction, upkeep};

/// What bringing indices up to date did in the time `elapsed`.
pub fn indexing(report: &IndexingReport, elapsed: Duration) -> String {
    let mut lines = index_lines(report);
    lines.push(match report.commits.last() {
        Some(version) => format!("Committed version {version} in {:.2} s.", elapsed.as_secs_f64()),
        None if report.skipped.is_empty() => format!("Nothing to do: the indices of {} are up to date.", report.table),
        None => "Nothing was committed.".to_owned(),
    });
    if report.indices.iter().any(|index| index.segments_replaced > 0) {
        lines.push(compaction::next_cleanup(&report.table));
    }
    lines.join("\n")
}

/// What dropping an index did.
pub fn dropped_index(report: &DropIndexReport) -> String {
    let DropIndexReport { name, version, .. } = report;
    let (segments, bytes) = (plural(report.segments, "segment"), size(report.bytes_to_free));
    let next = compaction::next_cleanup(&report.table);
    format!("Dropped the index {name:?} ({segments}, {bytes}) in version {version}.\n{next}")
}

/// What a plan for indices would do.
pub fn index_plan(plan: &IndexPlan) -> String {
    let segments = plural(plan.tasks.len() as u64, "index segment");
    let mut lines = vec![format!("{segments} to write for version {} of {}.", plan.version, plan.table)];
    if !plan.tasks.is_empty() {
        let header = ["index", "new rows", "rows", "replaces", ""].map(String::from);
        lines.push(table([header].into_iter().chain(plan.tasks.iter().map(task_row)), 1..4));
    }
    lines.extend(compaction::disk_use(plan.bytes_to_write, plan.bytes_to_free));
    lines.extend(plan.skipped.iter().map(skipped));
    lines.join("\n")
}

/// What `optimize` did in the time `elapsed`.
pub fn optimization(report: &OptimizeReport, elapsed: Duration) -> String {
    let compacted = !report.compaction.commits.is_empty();
    let cleanup = report.cleanup.as_ref().filter(|cleanup| cleanup.files_removed > 0);
    let mut lines = Vec::from_iter(compacted.then(|| compaction::before_and_after(&report.compaction)));
    lines.extend(compaction::remarks(&report.compaction));
    lines.extend(index_lines(&report.indexing));
    lines.extend(cleanup.map(upkeep::cleanup));
    let version = report.compaction.after.version;
    if compacted && cleanup.is_none() {
        lines.push("No version is old enough to be removed, so a later run frees the old files.".to_owned());
    }
    lines.push(match compacted || !report.indexing.commits.is_empty() || cleanup.is_some() {
        true => format!("Optimized {} in {:.2} s. It is at version {version}.", report.table, elapsed.as_secs_f64()),
        false => format!("Nothing to do: {} stays at version {version}.", report.table),
    });
    lines.join("\n")
}

/// What `optimize` would do.
pub fn optimize_plan(plan: &OptimizePlan) -> String {
    let cleanup = plan.cleanup.as_ref().map_or("No version is old enough to be removed.".to_owned(), upkeep::cleanup);
    [compaction::plan(&plan.compaction), index_plan(&plan.indexing), cleanup].join("\n\n")
}

fn index_lines(report: &IndexingReport) -> Vec<String> {
    let mut lines: Vec<_> = report.indices.iter().map(update).chain(report.skipped.iter().map(skipped)).collect();
    if report.replanned > 0 {
        lines.push(format!("Other writers overtook {}, planned again.", plural(report.replanned, "index segment")));
    }
    lines
}

fn update(index: &IndexUpdate) -> String {
    let trained = if index.trained { "trained, " } else { "" };
    let rows = plural(index.rows_added, "row");
    let segments = plural(index.segments_written, "segment");
    let replaced =
        if index.segments_replaced > 0 { format!(" in place of {}", index.segments_replaced) } else { String::new() };
    let (name, kind, bytes) = (&index.name, &index.kind, size(index.bytes_written));
    format!("Index {name:?} ({kind}): {trained}{rows} added; wrote {segments} ({bytes}){replaced}.")
}

fn skipped(index: &SkippedIndex) -> String {
    let rows = plural(index.unindexed_rows, "row");
    let instead = index.instead.as_ref().map_or(String::new(), |call| format!(" In pylance, run {call}"));
    let (name, kind, reason) = (&index.name, printable(&index.kind), printable(&index.reason));
    format!("Index {name:?} ({kind}) still lacks {rows}: {reason}.{instead}")
}

fn task_row(task: &SegmentTask) -> [String; 5] {
    let remark = if task.model == ModelWork::Retrain { "trained afresh" } else { "" };
    [
        printable(&task.index),
        count(task.new_rows),
        count(task.rows),
        plural(task.replaces.len() as u64, "segment"),
        remark.to_owned(),
    ]
}
