//! What to copy, and what a copy did.

use lancepack_table::Version;
use serde::Serialize;

/// What a copy is of.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct CopyOptions {
    /// Copies this version alone, with its tags.
    pub version: Option<Version>,
    /// Only reports what would be copied.
    pub dry_run: bool,
}

/// What a copy did, or would do.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct CopyReport {
    /// The table or the database.
    pub source: String,
    /// The path or the URI of the copy.
    pub destination: String,
    /// Whether this was a dry run, which changes nothing.
    pub dry_run: bool,
    /// How many tables were looked at.
    pub tables: u64,
    /// How many versions were new, on all branches.
    pub versions_copied: u64,
    /// How many tags and branches were new, or had moved.
    pub references_copied: u64,
    /// How many files were copied, other than manifests.
    pub files_copied: u64,
    /// The size of those files and of the manifests.
    pub bytes_copied: u64,
    /// What was left out, and why. The copy is complete only if this is empty.
    pub problems: Vec<String>,
}
