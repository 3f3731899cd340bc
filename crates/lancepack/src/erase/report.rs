//! What to erase, and what an erasure did.

use lancepack_table::Version;
use serde::Serialize;

/// What an erasure may do.
#[derive(Debug, Clone, Default, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct EraseOptions {
    /// Only reports what would be done.
    pub dry_run: bool,
    /// As for a [cleanup](crate::CleanupOptions::delete_unverified).
    pub delete_unverified: bool,
    /// As for a [cleanup](crate::CleanupOptions::assume_no_clones).
    pub assume_no_clones: bool,
}

/// What an erasure did, or would do. It has none of the values that some row had.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct EraseReport {
    /// The table's name in its catalogue, or else its path or URI.
    pub table: String,
    /// Whether this was a dry run, which changes nothing.
    pub dry_run: bool,
    /// When the run ended, as in `2027-01-31T12:00:00Z`.
    pub time: String,
    /// The key column.
    pub key: String,
    /// How many of the values some row had, or the stored condition of a delete.
    pub values_found: u64,
    /// The values that no row has in any version.
    pub values_not_found: Vec<String>,
    /// The tags and the branches that have a new version.
    pub references: Vec<ErasedReference>,
    /// How many data files were written again. A file that several references share counts once.
    pub files_rewritten: u64,
    /// The names of the indices that were built again.
    pub indices_rebuilt: Vec<String>,
    /// The size of the new data files and indices. A dry run estimates it.
    pub bytes_written: u64,
    /// How many versions were removed, on all branches.
    pub versions_removed: u64,
    /// The size of the removed files. A dry run counts only those that are written again.
    pub bytes_freed: u64,
    /// What may still hold the rows, each with what to do about it. The erasure is complete only if this is empty.
    pub kept_by: Vec<String>,
    /// Whether `kept_by` lists recent files that no version names. [`EraseOptions::delete_unverified`] removes them.
    #[serde(skip)]
    pub has_unverified_files: bool,
}

/// A tag or a branch that had the rows, or traces of them.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ErasedReference {
    /// `tag` or `branch`.
    pub kind: &'static str,
    /// The name. That of the main branch is `main`.
    pub name: String,
    /// How many rows a scan no longer returns. Rows that were deleted already do not count.
    pub rows: u64,
    /// The version before.
    pub old_version: Version,
    /// The version now, unless this was a dry run.
    pub new_version: Option<Version>,
}
