//! Describes inspections, verifications, cleanups, repairs and purges.

use lancepack::{
    CleanupReport, ColumnSize, DiskPart, DiskUse, Health, IndexHealth, PurgeReport, Recall, RepairReport, SizeBucket,
    VerifyReport,
};
use lancepack_plan::Clustering;

use crate::format::{command, count, plural, printable, quoted, section, size, table};

const BAR_WIDTH: u64 = 30;
const LISTED_COLUMNS: usize = 20;
/// With more data files than this in a fragment, a cold read of a few rows is noticeably slower.
const MANY_DATA_FILES: u64 = 8;

/// A table's health. `typed` is how the user named the table, which the suggested command repeats.
pub fn health(health: &Health, typed: &str) -> String {
    let mut sections = vec![format!("{}\n{}", health.table, figures(health)), disk(health)];
    sections.extend(pinned(health));
    sections.extend(columns(&health.columns));
    if !health.fragment_sizes.is_empty() {
        sections.push(format!("Fragment sizes\n{}", histogram(&health.fragment_sizes)));
    }
    if !health.indices.is_empty() {
        sections.push(format!("Indices\n{}", table(health.indices.iter().map(index_row), 2..4)));
    }
    sections.extend(recall(&health.indices));
    sections.extend(health.clustering.as_ref().map(clustering));
    if health.balanced {
        sections.push("Its blobs are in a sibling dataset, which current Lance reads as null.".to_owned());
    }
    let advice = advice(health, typed);
    let next = match (&health.refusal, &health.next_command) {
        (Some(refusal), _) => Some(format!("lancepack cannot change this table: {refusal}")),
        (_, Some(next)) => Some(format!("Next: {}", command(next, typed))),
        _ if health.optimize_would_free.later_bytes > health.stats.data_bytes / 10 => Some(format!(
            "Next, once today's versions have expired or with --older-than: {}",
            command("cleanup", typed)
        )),
        _ => advice.is_empty().then(|| "Nothing to do.".to_owned()),
    };
    sections.extend(advice.into_iter().chain(next));
    sections.join("\n\n")
}

/// Names the tags and branches that keep a noticeable share of the table's disk, the costliest first.
pub(crate) fn pinned(health: &Health) -> Option<String> {
    const LISTED: usize = 3;
    let parts = || health.disk.iter().filter(|part| part.kind.is_pinned());
    let bytes: u64 = parts().map(|part| part.bytes).sum();
    let mut holders = Vec::from_iter(parts().filter(|part| part.name.is_some() && part.bytes + part.shared_bytes > 0));
    holders.sort_by_key(|part| std::cmp::Reverse(part.bytes + part.shared_bytes));
    let name = |part: &&DiskPart| {
        let kind = if part.kind == DiskUse::Tag { "tag" } else { "branch" };
        let name = printable(part.name.as_deref().unwrap_or_default());
        format!("the {kind} {name} keeps {}", size(part.bytes + part.shared_bytes))
    };
    let more = (holders.len() > LISTED).then(|| format!("and {} more keep some", holders.len() - LISTED));
    let names = Vec::from_iter(holders.iter().take(LISTED).map(name).chain(more)).join(", ");
    let is_noticeable = bytes > health.disk.iter().map(|part| part.bytes).sum::<u64>() / 10;
    is_noticeable.then(|| format!("No cleanup can free {}: {names}.", size(bytes)))
}

pub(crate) fn recall(indices: &[IndexHealth]) -> Option<String> {
    let row = |index: &IndexHealth| {
        let Recall { now, retrained, .. } = index.recall?;
        Some([printable(&index.name), format!("{now:.3} now"), format!("{retrained:.3} if retrained")])
    };
    let rows = Vec::from_iter(indices.iter().filter_map(row));
    let title = format!("Recall of the {} nearest, with {} probes and no refining", Recall::NEIGHBOURS, Recall::PROBES);
    (!rows.is_empty()).then(|| format!("{title}\n{}", table(rows, 0..0)))
}

/// The largest columns, after any that were written under other settings.
fn columns(columns: &[ColumnSize]) -> Option<String> {
    let mut listed = Vec::from_iter(columns.iter().filter(|column| column.bytes > 0));
    listed.sort_by_key(|column| (column.outdated_bytes == 0, std::cmp::Reverse(column.bytes)));
    let rest = listed.split_off(listed.len().min(LISTED_COLUMNS));
    let row = |column: &&ColumnSize| {
        let outdated =
            (column.outdated_bytes > 0).then(|| format!("{} under other settings", size(column.outdated_bytes)));
        [printable(&column.name), size(column.bytes), outdated.unwrap_or_default()]
    };
    let more =
        [format!("{} more", count(rest.len() as u64)), size(rest.iter().map(|each| each.bytes).sum()), String::new()];
    let rows = listed.iter().map(row).chain((!rest.is_empty()).then_some(more));
    (!listed.is_empty()).then(|| format!("Columns\n{}", table(rows, 1..2)))
}

/// The indices that are worth creating or training again, and any columns to recompress, each with its command.
pub(crate) fn advice(health: &Health, typed: &str) -> Vec<String> {
    let create = |column: &String| {
        let (column, create) = (printable(column), command("create-index", typed));
        format!(
            "The vector column {column} has no index, so each search reads all of it. Give one the metric of your \
             searches:\n  {create} {} IVF_PQ --param metric=cosine",
            quoted(&column)
        )
    };
    let retrain = |index: &IndexHealth| {
        index.recall.filter(|recall| recall.retraining_helps)?;
        let (name, update) = (printable(&index.name), command("index", typed));
        Some(format!("The index {name} no longer fits its vectors:\n  {update} --name {} --retrain", quoted(&name)))
    };
    let advice = health.unindexed_vector_columns.iter().map(create).chain(health.indices.iter().filter_map(retrain));
    let recompress = health.columns.iter().any(|column| column.outdated_bytes > 0).then(|| {
        format!("To write all columns under their present settings:\n  {} --force-rewrite", command("compact", typed))
    });
    let fold = (health.most_data_files > MANY_DATA_FILES).then(|| {
        let (files, compact, few) = (health.most_data_files, command("compact", typed), MANY_DATA_FILES / 2);
        format!(
            "Fragments have up to {files} column files, and each read opens them all. To fold the small ones:\n  \
             {compact} --scope repack_columns --max-data-files-per-fragment {few}"
        )
    });
    let can_act = health.refusal.is_none() && health.stats.version == health.latest_version;
    advice.chain(recompress).chain(fold).filter(|_| can_act).collect()
}

fn figures(health: &Health) -> String {
    let stats = &health.stats;
    let files = health.file_versions.iter().map(|(version, files)| format!("{} of {version}", plural(*files, "file")));
    let files = if health.file_versions.is_empty() { "no files".into() } else { Vec::from_iter(files).join(", ") };
    let later = (stats.version != health.latest_version).then(|| format!(", up to {}", health.latest_version));
    let later = later.unwrap_or_default();
    let rows = [
        ("version", format!("{} ({} kept{later})", stats.version, count(health.versions))),
        ("rows", format!("{}{}", count(stats.rows), if health.stable_row_ids { ", with stable ids" } else { "" })),
        ("data", format!("{} in {}", size(stats.data_bytes), plural(stats.fragments, "fragment"))),
        ("deleted", plural(stats.deleted_rows, "row")),
        ("file version", format!("{} ({files})", stats.file_version)),
    ];
    table(rows.map(|(name, value)| [name.to_owned(), value]), 0..0)
}

fn disk(health: &Health) -> String {
    let total: u64 = health.disk.iter().map(|part| part.bytes).sum();
    let row = |part: &DiskPart| {
        let name = printable(part.name.as_deref().unwrap_or_default());
        let label = match part.kind {
            DiskUse::LiveRows => "live rows".to_owned(),
            DiskUse::DeletedRows => "deleted rows".to_owned(),
            DiskUse::DroppedColumns => "dropped columns".to_owned(),
            DiskUse::Index => format!("index {name}"),
            DiskUse::Metadata => "metadata".to_owned(),
            DiskUse::Sibling => "sibling dataset".to_owned(),
            DiskUse::Tag => format!("tag {name}"),
            DiskUse::Branch => format!("branch {name}"),
            DiskUse::SharedByReferences => "shared by tags or branches".to_owned(),
            DiskUse::OldVersions => "old versions".to_owned(),
            DiskUse::Orphans => "orphans".to_owned(),
            DiskUse::Other if name.is_empty() => "other files".to_owned(),
            DiskUse::Other => format!("other files in {name}"),
        };
        let shared = (part.shared_bytes > 0).then(|| format!("and {} with others", size(part.shared_bytes)));
        let percent = 100.0 * part.bytes as f64 / total.max(1) as f64;
        [label, size(part.bytes), format!("{percent:.0}%"), shared.unwrap_or_default()]
    };
    let parts = health.disk.iter().filter(|part| part.bytes > 0 || part.name.is_some());
    let now = size(health.optimize_would_free.now_bytes);
    let later = size(health.optimize_would_free.later_bytes);
    format!(
        "Disk: {}\n{}\n`optimize` would free {now} now, and about {later} more once today's versions have expired.",
        size(total),
        table(parts.map(row), 1..3)
    )
}

fn clustering(clustering: &Clustering) -> String {
    let Clustering { method, sorted_rows, unsorted_rows, .. } = clustering;
    let percent = (100 * sorted_rows).checked_div(sorted_rows + unsorted_rows).unwrap_or(100);
    let kept = match clustering.configured {
        true => format!("by every compaction, since the table's config has lancepack.{method}"),
        false => format!("only by compactions that name it; lancepack.{method} in the table's config makes all do so"),
    };
    let rows = [
        ("in order", format!("{percent}%: {} in {}", plural(*sorted_rows, "row"), plural(clustering.runs, "run"))),
        ("not yet", plural(*unsorted_rows, "row")),
        ("depth", format!("the rows of one key are in at most {}", plural(clustering.depth, "place"))),
        ("kept", kept),
    ];
    let verb = if *method == "cluster_by" { "Clustered" } else { "Sorted" };
    let figures = table(rows.map(|(name, value)| [name.to_owned(), value]), 0..0);
    format!("{verb} by {}\n{figures}", printable(&clustering.keys))
}

fn histogram(buckets: &[SizeBucket]) -> String {
    let most = buckets.iter().map(|bucket| bucket.fragments).max().unwrap_or(1);
    let row = |bucket: &SizeBucket| {
        let bar = "█".repeat((bucket.fragments * BAR_WIDTH).div_ceil(most) as usize);
        [format!("< {}", size(bucket.below_bytes)), count(bucket.fragments), bar]
    };
    table(buckets.iter().map(row), 0..2)
}

fn index_row(index: &IndexHealth) -> [String; 5] {
    [
        printable(&index.name),
        index.kind.clone(),
        plural(index.segments, "segment"),
        plural(index.unindexed_rows, "unindexed row"),
        if index.remappable { "" } else { "cannot be remapped" }.to_owned(),
    ]
}

/// What a verification found.
pub fn verification(report: &VerifyReport) -> String {
    let verb = if report.deep { "Decoded" } else { "Checked" };
    let fragments = plural(report.fragments, "fragment");
    let segments = plural(report.index_segments, "index segment");
    let verdict = match report.problems.len() {
        0 => "no damage".to_owned(),
        problems => plural(problems as u64, "problem"),
    };
    let mut lines = report.problems.clone();
    lines.push(format!("{verb} {fragments} and {segments} of version {}: {verdict}.", report.version));
    if !report.problems.is_empty() {
        lines.push(format!("Next: {} --dry-run", command("repair", &report.table)));
    }
    lines.join("\n")
}

/// What a cleanup removed.
pub fn cleanup(report: &CleanupReport) -> String {
    let verb = if report.dry_run { "Would remove" } else { "Removed" };
    let versions = plural(report.versions_removed, "version");
    let files = plural(report.files_removed, "file");
    let kept = plural(report.versions_kept, "version");
    let mut lines = vec![format!("{verb} {versions} and {files}, freeing {}. Kept: {kept}.", size(report.bytes_freed))];
    let for_sibling = "because `lancepack migrate` needs that history to restore the blobs of the sibling dataset";
    let for_writes = "for a write in flight, which counts as dead after an hour";
    let reasons = [
        (&report.kept_for_references, "for a tag or a branch"),
        (&report.kept_for_sibling, for_sibling),
        (&report.kept_for_writes, for_writes),
    ];
    for (kept, why) in reasons {
        if !kept.is_empty() {
            lines.push(format!("Kept {} {why}.", plural(kept.len() as u64, "expired version")));
        }
    }
    lines.extend(report.kept_for_clones.iter().map(|clone| format!("Kept the files that the clone {clone} reads.")));
    if report.bytes_in_flight > 0 {
        let bytes = size(report.bytes_in_flight);
        lines.push(format!("Kept {bytes} that no version names: a write in flight may, so it waits seven days."));
    }
    if report.dry_run && report.files_removed > 0 {
        lines.push("Next: the same command without --dry-run.".to_owned());
    } else if report.versions_kept > 1 || report.bytes_in_flight > 0 {
        lines.push(format!("Next, to see what keeps the rest: {}", command("inspect", &report.table)));
    }
    lines.join("\n")
}

/// What a repair found and did.
pub fn repair(report: &RepairReport) -> String {
    let verdict = match (report.dry_run, report.losses.is_empty()) {
        _ if report.problems.is_empty() => "The table is whole, and nothing was changed.",
        (true, true) => "Nothing was changed. No row is lost by this plan.",
        (true, false) => {
            "Nothing was changed. This plan needs --accept-data-loss; a backup of the files would avoid that."
        }
        _ if report.remaining.is_empty() => "The table is repaired.",
        _ => {
            "The table is still damaged. Restore those files from a backup, or delete the tag or branch that needs them."
        }
    };
    let next = match report.dry_run {
        _ if report.problems.is_empty() || !report.remaining.is_empty() => None,
        true if report.losses.is_empty() => Some("repair"),
        true => None,
        false => Some("verify --deep"),
    };
    let sections = [
        section("Found", &report.problems),
        section(if report.dry_run { "Plan" } else { "Plan, carried out" }, &report.actions),
        section("Losses", &report.losses),
        section("Set aside", &report.set_aside),
        section("Cannot be mended", &report.remaining),
        Some(verdict.to_owned()),
        next.map(|next| format!("Next: {}", command(next, &report.table))),
    ];
    Vec::from_iter(sections.into_iter().flatten()).join("\n\n")
}

/// What a purge did, and what is out of its reach.
pub fn purge(report: &PurgeReport) -> String {
    let fragments = plural(report.fragments_rewritten, "fragment");
    let rows = plural(report.deleted_rows, "deleted row");
    let count = report.indices_rebuilt.len();
    let indices = format!("{count} {}", if count == 1 { "index" } else { "indices" });
    let (written, change) = (size(report.bytes_written), size(report.disk_change_bytes.unsigned_abs()));
    let direction = if report.disk_change_bytes > 0 { "more" } else { "less" };
    let work = match report.dry_run {
        true => format!(
            "Would rewrite {fragments} with {rows}, build {indices} again, and remove every older version.\n\
             That writes about {written}, and leaves about {change} {direction} on disk."
        ),
        false if report.was_blocked => "The purge cannot succeed yet, so nothing was changed.".to_owned(),
        false => format!(
            "Rewrote {fragments} with {rows}, built {indices} again, and removed {}.\n\
             That wrote {written}, and leaves {change} {direction} on disk.",
            plural(report.cleanup.versions_removed, "version")
        ),
    };
    let limits = "This ends time travel: no older version can be read or restored.\n\
        Out of reach: backups, and what a bucket keeps out of sight: older versions of objects, soft-deleted objects and \
        unfinished uploads.";
    let next = report.has_unverified_files.then(|| {
        format!("Next, once all writers have stopped: {}", command("purge --delete-unverified", &report.table))
    });
    let sections = [
        Some(work),
        (!report.was_blocked).then(|| limits.to_owned()),
        section("Deleted rows may still be here", &report.kept_by),
        next,
    ];
    Vec::from_iter(sections.into_iter().flatten()).join("\n\n")
}
