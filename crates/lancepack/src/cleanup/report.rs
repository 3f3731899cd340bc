//! The options of a cleanup, and its report.

use std::time::Duration;

use lancepack_table::Version;
use serde::Serialize;

/// Which versions to remove. With both limits, a version must be past both; with neither, older than seven days.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct CleanupOptions {
    /// Keeps the versions that were committed within this time.
    pub older_than: Option<Duration>,
    /// Keeps this many of the latest versions.
    pub retain_versions: Option<u64>,
    /// Only reports what would be removed.
    pub dry_run: bool,
    /// Also removes the files that no version names and that are less than seven days old.
    ///
    /// A write in flight has such files, and commits a damaged version if they go. So stop all writers first.
    pub delete_unverified: bool,
}

/// What a cleanup removed, or would remove.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct CleanupReport {
    /// The table's path or URI.
    pub table: String,
    /// Whether nothing was removed in fact.
    pub dry_run: bool,
    /// How many versions were removed.
    pub versions_removed: u64,
    /// How many stay.
    pub versions_kept: u64,
    /// The expired versions that stay for a tag or a branch.
    pub kept_for_references: Vec<Version>,
    /// The expired versions that stay because a migration needs them to find a balanced table's blobs.
    pub kept_for_sibling: Vec<Version>,
    /// How many files were removed, manifests included.
    pub files_removed: u64,
    /// Their size.
    pub bytes_freed: u64,
    /// The size of the files that no version names, and that are so recent that a write in flight may yet name them.
    pub bytes_in_flight: u64,
}
