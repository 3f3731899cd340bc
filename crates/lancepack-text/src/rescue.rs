//! Describes repairs and purges.

use lancepack::{PurgeReport, RepairReport};

use crate::format::{command, plural, section, size};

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
    let indices = format!(
        "{} {}",
        report.indices_rebuilt.len(),
        if report.indices_rebuilt.len() == 1 { "index" } else { "indices" }
    );
    let work = match report.dry_run {
        true => {
            format!("Would rewrite {fragments} with {rows}, build {indices} again, and remove every older version.")
        }
        false => {
            let (versions, bytes) =
                (plural(report.cleanup.versions_removed, "version"), size(report.cleanup.bytes_freed));
            format!("Rewrote {fragments} with {rows}, built {indices} again, and removed {versions}, freeing {bytes}.")
        }
    };
    let limits = "This ends time travel: no older version can be read or restored.\n\
        Out of reach: backups, and what a bucket keeps out of sight: older versions of objects, soft-deleted objects and \
        unfinished uploads.";
    let next = report.has_unverified_files.then(|| {
        format!("Next, once all writers have stopped: {}", command("purge --delete-unverified", &report.table))
    });
    let sections =
        [Some(work), Some(limits.to_owned()), section("Deleted rows may still be here", &report.kept_by), next];
    Vec::from_iter(sections.into_iter().flatten()).join("\n\n")
}
