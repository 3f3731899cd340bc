//! Tells with two or three requests that a table which needed nothing still needs nothing.
//!
//! Work that this check overlooks is only postponed: an idle table is left alone, never changed.

use std::time::{Duration, SystemTime};

use lancepack_store::Entry;
use lancepack_table::{Snapshot, Table};

use super::report::{TableOutcome, TableState};
use crate::cleanup::Cleaned;
use crate::{CleanupReport, DiskUsage, Result};

/// Some garbage arises without a commit, such as the files of a writer that crashed, so every table is examined at
/// least this often.
const LONGEST_REST: Duration = Duration::from_secs(24 * 3600);

/// A version that needs no compaction or indexing, and the cleanup that was done after it.
#[derive(Debug)]
pub(super) struct IdleTable {
    table: Table,
    /// The table's name in its database.
    pub name: String,
    state: TableState,
    fingerprint: u64,
    since: SystemTime,
    is_pinned: bool,
    needs_cleanup: bool,
    cleaned: Option<Cleaned>,
    disk: Option<DiskUsage>,
    /// The files of the tags and branches, if any of them keeps an expired version or measured disk, or holds a
    /// rewrite back.
    references: Option<Vec<Entry>>,
}

impl IdleTable {
    pub(super) fn at(latest: &Snapshot, name: &str, needs_cleanup: bool) -> Self {
        Self {
            table: latest.table().clone(),
            name: name.to_owned(),
            state: TableState::of(latest),
            fingerprint: latest.fingerprint(),
            since: latest.table().clock().now(),
            is_pinned: false,
            needs_cleanup,
            cleaned: None,
            disk: None,
            references: None,
        }
    }

    /// Whether what was planned for this version holds for `other` too.
    pub(super) fn has_same_plan(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint && !self.is_pinned
    }

    /// Notes that a tag or a branch holds a rewrite back, so that any change to those ends the rest.
    pub(super) async fn note_pinned(&mut self) -> Result<()> {
        self.is_pinned = true;
        self.references = Some(self.table.reference_files().await?);
        Ok(())
    }

    pub(super) async fn note_cleanup(&mut self, cleaned: Cleaned) -> Result<()> {
        if !cleaned.report.kept_for_references.is_empty() {
            self.references = Some(self.table.reference_files().await?);
        }
        // A write in flight ends without a commit if its writer has died.
        self.needs_cleanup = !cleaned.report.kept_for_writes.is_empty();
        self.cleaned = Some(Cleaned { in_flight: Vec::new(), outside: Vec::new(), ..cleaned });
        Ok(())
    }

    pub(super) async fn note_disk(&mut self, disk: DiskUsage) -> Result<()> {
        self.disk = Some(disk);
        if disk.pinned_bytes > 0 && self.references.is_none() {
            self.references = Some(self.table.reference_files().await?);
        }
        Ok(())
    }

    pub(super) async fn still_holds(&self) -> Result<bool> {
        let now = self.table.clock().now();
        let is_due = |Cleaned { settings, next_to_expire, .. }: &Cleaned| {
            settings.retention.has_age_limit() && settings.retention.is_old_enough(*next_to_expire, now)
        };
        if self.needs_cleanup
            || self.cleaned.as_ref().is_some_and(is_due)
            || !now.duration_since(self.since).is_ok_and(|rest| rest < LONGEST_REST)
        {
            return Ok(false);
        }
        // Only a listing is sure to show a later version, since a cleanup may have removed the very next one.
        let version = self.state.version;
        Ok(self.table.latest_version().await? == version
            && self.table.stored_fingerprint(version).await? == Some(self.fingerprint)
            && (self.references.is_none() || self.references == Some(self.table.reference_files().await?)))
    }

    /// What another pass would report.
    pub(super) fn outcome(&self) -> TableOutcome {
        let again = |cleaned: &Cleaned| CleanupReport {
            versions_removed: 0,
            files_removed: 0,
            bytes_freed: 0,
            ..cleaned.report.clone()
        };
        TableOutcome {
            table: self.table.name(),
            state: Some(self.state),
            cleanup: self.cleaned.as_ref().map(again),
            disk: self.disk,
            ..Default::default()
        }
    }
}
