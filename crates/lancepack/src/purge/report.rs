//! What a purge may do, and what it did.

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
    /// As for a [compaction](crate::PlanOptions::preserve_order).
    pub preserve_order: bool,
}

/// What a purge did, or would do.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct PurgeReport {
    /// The table's name in its catalogue, or else its path or URI.
    pub table: String,
    /// Whether this was a dry run, which changes nothing.
    pub dry_run: bool,
    /// How many deleted rows the latest version's files still had.
    pub deleted_rows: u64,
    /// How many fragments were rewritten.
    pub fragments_rewritten: u64,
    /// The names of the indices, which were all built again.
    pub indices_rebuilt: Vec<String>,
    /// The size of the new files. A dry run estimates it.
    pub bytes_written: u64,
    /// By how many bytes the table has grown on disk, which is mostly below zero. A dry run estimates it.
    pub disk_change_bytes: i64,
    /// Whether nothing was changed, or would be, since `kept_by` has something that would defeat the purge.
    pub was_blocked: bool,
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
