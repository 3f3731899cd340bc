//! Describes an erasure.

use lancepack::{EraseReport, ErasedReference};

use crate::format::{count, plural, printable, section, size, table};

/// What an erasure did, or would do, and what is out of its reach.
pub fn erasure(report: &EraseReport) -> String {
    let EraseReport { table: name, time, dry_run, .. } = report;
    let (key, values) = (printable(&report.key), plural(report.values_found, "value"));
    let mut sections = vec![match (report.values_found, dry_run) {
        (0, _) => format!("No row of {name} has one of these values of {key}, as of {time}."),
        (_, true) => format!("Would erase the rows of {values} of {key} from {name}."),
        (_, false) => format!("Erased the rows of {values} of {key} from {name}, at {time}."),
    }];
    if !report.references.is_empty() {
        let header = ["", "rows", "version"].map(String::from);
        sections.push(table([header].into_iter().chain(report.references.iter().map(row)), 1..2));
    }
    if report.values_found > 0 || report.bytes_freed > 0 {
        let (files, versions) =
            (plural(report.files_rewritten, "data file"), plural(report.versions_removed, "version"));
        let indices = Vec::from_iter(report.indices_rebuilt.iter().map(|name| printable(name))).join(", ");
        let indices = if indices.is_empty() { indices } else { format!(" and the indices {indices}") };
        let (written, freed) = (size(report.bytes_written), size(report.bytes_freed));
        sections.push(match dry_run {
            true => format!("That writes {files}{indices} again, about {written}, and removes {versions}."),
            false => format!("Wrote {files}{indices} again ({written}), and removed {versions} ({freed})."),
        });
        let unseen =
            "what a bucket keeps out of sight: older versions of objects, soft-deleted objects and unfinished uploads";
        sections.push(format!("Out of reach: backups, and {unseen}."));
    }
    sections
        .extend(section("No row has", &Vec::from_iter(report.values_not_found.iter().map(|value| printable(value)))));
    sections.extend(section("The rows may still be here", &report.kept_by));
    if report.has_unverified_files {
        sections.push("Next, once all writers have stopped: the same command with --delete-unverified".to_owned());
    }
    sections.join("\n\n")
}

fn row(reference: &ErasedReference) -> [String; 3] {
    let moved = reference.new_version.map(|new| format!(" is now {new}")).unwrap_or_default();
    let name = format!("{} {}", reference.kind, printable(&reference.name));
    [name, count(reference.rows), format!("{}{moved}", reference.old_version)]
}
