//! The options of a cleanup, and its report.

use std::num::NonZeroU64;
use std::time::Duration;

use lancepack_plan::{AutoCleanup, KeepOne, Retention};
use lancepack_table::{Snapshot, Version};
use serde::Serialize;

use crate::Result;

/// Which versions to remove. A version must be past every limit that is given.
///
/// With no limit, the table's config `lance.auto_cleanup.*` applies if it is on, and otherwise seven days.
#[derive(Debug, Clone, Default, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CleanupOptions {
    /// Keeps the versions that were the latest at some moment within this time.
    pub older_than: Option<Duration>,
    /// Keeps this many of the latest versions.
    pub retain_versions: Option<u64>,
    /// Only reports what would be removed.
    pub dry_run: bool,
    /// Also removes the files that no version names and that are less than seven days old.
    ///
    /// A write in flight has such files, and commits a damaged version if they go. So stop all writers first.
    pub delete_unverified: bool,
    /// Does not look for shallow clones, as where neighbours cannot be listed. A clone then loses its files.
    pub assume_no_clones: bool,
    /// Removes only these versions.
    pub versions: Option<Vec<Version>>,
    /// Thins out the versions that `older_than` keeps, or all if there is no such limit.
    pub keep_one: Vec<KeepOne>,
    /// Fails if a tag names an expired version, instead of keeping that version.
    pub error_if_tagged_old_versions: bool,
    /// The most files to remove in a second.
    pub delete_rate_limit: Option<NonZeroU64>,
    /// The most files to remove at once.
    pub delete_concurrency: Option<NonZeroU64>,
}

impl CleanupOptions {
    /// Whether any limit on versions is given.
    pub(crate) fn has_retention(&self) -> bool {
        self.older_than.is_some()
            || self.retain_versions.is_some()
            || self.versions.is_some()
            || !self.keep_one.is_empty()
    }

    /// These options, with what they leave open taken from the config of `latest`.
    pub(crate) fn settings(&self, latest: &Snapshot) -> Result<AutoCleanup> {
        let Self { older_than, retain_versions, versions, keep_one, .. } = self.clone();
        let given =
            Retention { older_than, retain_versions, versions: versions.map(FromIterator::from_iter), keep_one };
        let mut settings = match AutoCleanup::of(latest.config()) {
            configured if given.is_empty() => configured?,
            // Limits that are given must work also where the config is wrong.
            configured => AutoCleanup { retention: given, cleans_branches: false, ..configured.unwrap_or_default() },
        };
        settings.retention.check()?;
        settings.delete_rate_limit = self.delete_rate_limit.or(settings.delete_rate_limit);
        settings.delete_concurrency = self.delete_concurrency.or(settings.delete_concurrency);
        Ok(settings)
    }
}

/// What a cleanup removed, or would remove.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct CleanupReport {
    /// The table's name in its catalogue, or else its path or URI.
    pub table: String,
    /// Whether this was a dry run, which removes nothing.
    pub dry_run: bool,
    /// How many versions were removed.
    pub versions_removed: u64,
    /// How many versions stay.
    pub versions_kept: u64,
    /// The expired versions that stay for a tag or a branch.
    pub kept_for_references: Vec<Version>,
    /// The expired versions that stay because a migration needs them to find a balanced table's blobs.
    pub kept_for_sibling: Vec<Version>,
    /// The expired versions that stay because a write in flight relies on them.
    pub kept_for_writes: Vec<Version>,
    /// The paths or URIs of the shallow clones that need files which would otherwise have gone.
    pub kept_for_clones: Vec<String>,
    /// How many files were removed, manifests included.
    pub files_removed: u64,
    /// The size of the removed files.
    pub bytes_freed: u64,
    /// The size of the files that no version names, and that are so recent that a write in flight may yet name them.
    pub bytes_in_flight: u64,
}

impl CleanupReport {
    /// The report of the last of two cleanups of one table, with what both have removed.
    pub(crate) fn joined(earlier: Option<Self>, mut later: Option<Self>) -> Option<Self> {
        if let Some((later, earlier)) = later.as_mut().zip(earlier.as_ref()) {
            later.add_removals(earlier);
        }
        later.or(earlier)
    }

    /// Counts what another cleanup has removed as this one's too.
    pub(crate) fn add_removals(&mut self, other: &Self) {
        self.versions_removed += other.versions_removed;
        self.files_removed += other.files_removed;
        self.bytes_freed += other.bytes_freed;
    }
}
