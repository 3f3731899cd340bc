//! The options of a purge, and its report.

use lancepack_table::Version;
use serde::Serialize;

use crate::CleanupReport;

/// What a purge may do.
#[derive(Debug, Clone, Default, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PurgeOptions {
    /// Only reports what would be done.
    pub dry_run: bool,
    /// As for a [cleanup](crate::CleanupOptions::delete_unverified).
    pub delete_unverified: bool,
    /// As for a [cleanup](crate::CleanupOptions::assume_no_clones).
    pub assume_no_clones: bool,
    /// Rewrites every fragment, and not only those that may have traces of deleted rows.
    pub force_rewrite: bool,
}

/// What a purge did, or would do.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct PurgeReport {
    /// The table's path or URI.
    pub table: String,
    /// Whether this was a dry run, which changes nothing.
    pub dry_run: bool,
    /// How many deleted rows the latest version's files still had.
    pub deleted_rows: u64,
    /// How many fragments were rewritten.
    pub fragments_rewritten: u64,
    /// The names of the indices, which were all built again.
    pub indices_rebuilt: Vec<String>,
    /// The versions that were committed.
    pub commits: Vec<Version>,
    /// The removal of the older versions. A dry run counts only what exists already and is not needed now.
    pub cleanup: CleanupReport,
    /// What may still hold deleted rows, each with what to do about it. The purge is complete only if this is empty.
    pub kept_by: Vec<String>,
    /// Whether `kept_by` lists recent files that no version names. [`PurgeOptions::delete_unverified`] removes them.
    #[serde(skip)]
    pub has_unverified_files: bool,
}
