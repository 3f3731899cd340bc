//! Describes a copy.

use lancepack::CopyReport;

use crate::format::{plural, section, size};

/// What a copy did, or would do, and what it left out.
pub fn copy(report: &CopyReport) -> String {
    let CopyReport { source, destination, versions_copied, references_copied, .. } = report;
    let (versions, files) = (plural(*versions_copied, "version"), plural(report.files_copied, "file"));
    let tables = if report.tables == 1 { String::new() } else { format!(" of {}", plural(report.tables, "table")) };
    let what = format!("{versions}{tables}, {} and {files}", plural(*references_copied, "reference"));
    let summary = match (versions_copied + references_copied, report.dry_run) {
        (0, _) if report.problems.is_empty() => format!("{destination} is up to date with {source}."),
        (_, true) => format!("Would copy {what} ({}) from {source} to {destination}.", size(report.bytes_copied)),
        (_, false) => format!("Copied {what} ({}) from {source} to {destination}.", size(report.bytes_copied)),
    };
    Vec::from_iter([summary].into_iter().chain(section("The copy is not complete", &report.problems))).join("\n\n")
}
