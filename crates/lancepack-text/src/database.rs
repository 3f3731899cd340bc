//! Describes many tables at once, in one line each.

use lancepack::{Health, OptimizePlan, Selection, TableOutcome, TableReport, VerifyReport};

use crate::errors::Interface;
use crate::format::{command, count, plural, printable, quoted, size, table};
use crate::upkeep::{advice, pinned, recall};

/// The health of each table of the database that the user `typed`.
pub fn health_of_all(
    tables: &[TableReport<Health>],
    interface: Interface,
    typed: &str,
    selection: &Selection,
) -> String {
    let mut rows = vec![["table", "rows", "fragments", "unindexed", "on disk", "can free", "next"].map(String::from)];
    let (mut has_work, mut remarks) = (false, Vec::new());
    for TableReport { name, uri, outcome, .. } in tables {
        let mut row: [String; 7] = Default::default();
        row[0] = printable(name);
        row[6] = match outcome {
            Ok(health) => {
                let freed = health.optimize_would_free;
                row[1] = count(health.stats.rows);
                row[2] = count(health.stats.fragments);
                row[3] = count(health.unindexed_rows());
                row[4] = size(health.disk.iter().map(|part| part.bytes).sum());
                row[5] = size(freed.now_bytes + freed.later_bytes);
                let findings = recall(&health.indices).into_iter().chain(pinned(health));
                remarks.extend(findings.map(|finding| format!("{}: {finding}", printable(name))));
                remarks.extend(advice(health, uri));
                match &health.next_command {
                    // `optimize` does what each of the other commands would, but migrates no table.
                    Some(next) if next.starts_with("migrate") => remarks.push(format!("Next: {}", command(next, uri))),
                    next => has_work |= next.is_some(),
                }
                let refusal =
                    health.refusal.as_ref().map(|refusal| format!("cannot be changed: {}", printable(refusal)));
                refusal.or(health.next_command.clone()).unwrap_or_default()
            }
            Err(error) => format!("failed: {}", printable(&interface.error(error))),
        };
        rows.push(row);
    }
    let flags =
        [("include", &selection.include[..]), ("exclude", &selection.exclude), ("branch", selection.branch.as_slice())];
    let flags =
        flags.iter().flat_map(|(flag, values)| values.iter().map(move |value| format!(" --{flag} {}", quoted(value))));
    remarks.extend(has_work.then(|| format!("Next: {}{}", command("optimize", typed), String::from_iter(flags))));
    remarks.insert(0, table(rows, 1..6));
    remarks.join("\n\n")
}

/// What the verification of each table of a database found.
pub fn verification_of_all(tables: &[TableReport<VerifyReport>], interface: Interface) -> String {
    let row = |TableReport { name, uri, outcome, .. }: &TableReport<VerifyReport>| {
        let verdict = match outcome {
            Ok(report) if report.problems.is_empty() => format!("no damage in version {}", report.version),
            Ok(VerifyReport { problems, .. }) => {
                let count = plural(problems.len() as u64, "problem");
                format!("{count}, such as: {}. Next: {} --dry-run", problems[0], command("repair", uri))
            }
            Err(error) => format!("failed: {}", interface.error(error)),
        };
        [printable(name), printable(&verdict)]
    };
    table(tables.iter().map(row), 0..0)
}

/// One table's part in a pass of `maintain`, as `key=value` pairs.
pub fn outcome(outcome: &TableOutcome) -> String {
    let compaction = outcome.compaction.as_ref().filter(|report| !report.commits.is_empty());
    let cleanup = outcome.cleanup.as_ref().filter(|report| report.files_removed > 0);
    let indexing = outcome.indexing.as_ref().filter(|report| !report.commits.is_empty());
    let plan = outcome.plan.as_ref().filter(|plan| !plan.compaction.is_empty() || !plan.indexing.tasks.is_empty());
    let status = match cleanup {
        _ if !outcome.errors.is_empty() => "failed",
        Some(report) if report.dry_run && compaction.is_none() && indexing.is_none() => "would_change",
        _ if plan.is_some() => "would_change",
        _ if compaction.is_some() || indexing.is_some() || cleanup.is_some() => "changed",
        _ => "idle",
    };
    let mut pairs = vec![format!("table={:?} status={status}", outcome.table)];
    pairs.extend(plan.map(planned));
    if let Some(report) = compaction {
        pairs.push(format!("fragments_before={} fragments_after={}", report.before.fragments, report.after.fragments));
        pairs.extend((report.files_folded > 0).then(|| format!("files_folded={}", report.files_folded)));
    }
    if let Some(report) = indexing {
        let rows = report.indices.iter().map(|index| index.rows_added).max().unwrap_or(0);
        pairs.push(format!("indices_updated={} rows_indexed={rows}", report.indices.len()));
    }
    pairs.extend(cleanup.map(|report| match report.dry_run {
        true => format!("versions_to_remove={} bytes_to_free={}", report.versions_removed, report.bytes_freed),
        false => format!("versions_removed={} bytes_freed={}", report.versions_removed, report.bytes_freed),
    }));
    pairs.extend(left_undone(outcome));
    if !outcome.errors.is_empty() {
        pairs.push(format!("error={:?}", outcome.errors.join("; ")));
    }
    pairs.join(" ")
}

fn planned(OptimizePlan { compaction, indexing, .. }: &OptimizePlan) -> String {
    let fragments: usize = compaction.tasks.iter().map(|task| task.fragments.len()).sum();
    let (folds, segments) = (compaction.folds.len(), indexing.tasks.len());
    let written = compaction.bytes_to_write.saturating_add(indexing.bytes_to_write);
    let freed = compaction.bytes_to_free.saturating_add(indexing.bytes_to_free);
    format!(
        "fragments_to_rewrite={fragments} fragments_to_fold={folds} index_segments_to_write={segments} \
         bytes_to_write={written} bytes_to_free_later={freed}"
    )
}

fn left_undone(outcome: &TableOutcome) -> Vec<String> {
    let plan = outcome.plan.as_ref();
    let done = outcome.compaction.iter().map(|report| (&report.held_back, &report.pinned, report.postponed_fragments));
    let mut pairs = Vec::new();
    let planned =
        plan.map(|plan| &plan.compaction).map(|plan| (&plan.held_back, &plan.pinned, plan.postponed_fragments));
    for (held_back, pinned, postponed) in done.chain(planned) {
        pairs.extend(pinned.iter().map(|pinned| format!("pinned_by={:?}", pinned.reference.replace('"', ""))));
        pairs.extend(held_back.iter().map(|held_back| format!("held_back_by={:?}", held_back.index)));
        pairs.extend((postponed > 0).then(|| format!("fragments_postponed={postponed}")));
    }
    let skipped = outcome.indexing.iter().map(|report| &report.skipped).chain(plan.map(|plan| &plan.indexing.skipped));
    pairs.extend(skipped.flatten().map(|skipped| format!("not_indexed={:?}", skipped.name)));
    pairs
}
