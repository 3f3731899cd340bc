//! Tells with two or three requests that a table which needed nothing still needs nothing.
//!
//! Whatever this overlooks is only done later: a settled table is left alone, never changed.

use std::time::{Duration, SystemTime};

use lancepack_plan::Retention;
use lancepack_table::{Snapshot, Table, Version};

use crate::cleanup::Cleaned;
use crate::{CleanupOptions, CleanupReport, Result};

/// Some garbage arises without a commit, such as the files of a writer that crashed, so no table rests for longer.
const LONGEST_REST: Duration = Duration::from_secs(24 * 3600);

/// A version that needs no compaction or indexing, and the cleanup that was done after it.
#[derive(Debug)]
pub(super) struct Settled {
    table: Table,
    version: Version,
    fingerprint: u64,
    since: SystemTime,
    cleaned: Option<(Retention, Cleaned)>,
    /// The files of the tags and branches, if any of them keeps an expired version.
    references: Option<Vec<(String, SystemTime)>>,
}

impl Settled {
    pub(super) fn at(latest: &Snapshot) -> Self {
        let table = latest.table().clone();
        let since = table.clock().now();
        Self {
            table,
            version: latest.version(),
            fingerprint: latest.fingerprint(),
            since,
            cleaned: None,
            references: None,
        }
    }

    pub(super) async fn after_cleanup(mut self, options: &CleanupOptions, cleaned: Cleaned) -> Result<Self> {
        if !cleaned.report.kept_for_references.is_empty() {
            self.references = Some(self.list_references().await?);
        }
        self.cleaned = Some((Retention::new(options.older_than, options.retain_versions), cleaned));
        Ok(self)
    }

    async fn list_references(&self) -> Result<Vec<(String, SystemTime)>> {
        let entries = self.table.store().list("_refs").await?;
        let mut files: Vec<_> = entries.into_iter().map(|entry| (entry.path, entry.modified)).collect();
        files.sort_unstable();
        Ok(files)
    }

    pub(super) async fn still_holds(&self) -> Result<bool> {
        let now = self.table.clock().now();
        let is_due = |(retention, cleaned): &(Retention, Cleaned)| {
            retention.has_age_limit() && retention.is_old_enough(cleaned.next_to_expire, now)
        };
        if self.cleaned.as_ref().is_some_and(is_due)
            || !now.duration_since(self.since).is_ok_and(|rest| rest < LONGEST_REST)
        {
            return Ok(false);
        }
        // A listing would take a request for every thousand versions.
        let next = self.table.manifest_path(Version(self.version.0 + 1));
        Ok(!self.table.store().exists(&next).await?
            && self.table.at(self.version).await?.fingerprint() == self.fingerprint
            && (self.references.is_none() || self.references == Some(self.list_references().await?)))
    }

    /// What another cleanup would report.
    pub(super) fn cleanup_report(&self) -> Option<CleanupReport> {
        let (_, Cleaned { report, .. }) = self.cleaned.as_ref()?;
        Some(CleanupReport { versions_removed: 0, files_removed: 0, bytes_freed: 0, ..report.clone() })
    }
}
