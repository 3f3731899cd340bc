//! Cleans a table up in the middle of other work, to make room for that work on a full disk.

use std::sync::Mutex;

use lancepack_table::{Snapshot, Table, Version};

use super::{Cleanup, CleanupOptions, CleanupReport, is_catalogue};
use crate::Result;
use crate::context::Context;
use crate::database::CloneSearch;

/// The cleanup that an operation would end with anyway, and may run earlier.
pub(crate) struct Reclaimer<'a> {
    options: &'a CleanupOptions,
    /// Starts the same search for clones that the operation's last cleanup makes.
    clones: &'a (dyn Fn() -> CloneSearch + Sync),
    removed: Mutex<Option<CleanupReport>>,
}

impl<'a> Reclaimer<'a> {
    /// Returns `None` if a cleanup of `table` with these options removes nothing.
    pub(crate) fn new(
        table: &Table,
        options: &'a CleanupOptions,
        clones: &'a (dyn Fn() -> CloneSearch + Sync),
    ) -> Option<Self> {
        (!options.dry_run && !is_catalogue(table)).then(|| Self { options, clones, removed: Mutex::default() })
    }

    /// Cleans up, and returns how many bytes that freed.
    pub(crate) async fn reclaim(&self, context: &Context, table: &Table) -> Result<u64> {
        let report =
            Cleanup { context, options: self.options, clones: (self.clones)(), erased: None }.run(table).await?.report;
        let (freed_bytes, mut removed) = (report.bytes_freed, self.removed.lock().expect("adding cannot panic"));
        *removed = CleanupReport::joined(removed.take(), Some(report));
        Ok(freed_bytes)
    }

    /// Whether a version expires as soon as the next one is committed.
    pub(crate) fn frees_at_once(&self, latest: &Snapshot) -> Result<bool> {
        let retention = self.options.settings(latest)?.retention;
        let (old, new) = (latest.version(), Version(latest.version().0 + 1));
        Ok(!retention.has_age_limit() && retention.candidates(&[old, new], new).contains(&old))
    }

    /// What the cleanups have removed, unless none has run.
    pub(crate) fn into_report(self) -> Option<CleanupReport> {
        self.removed.into_inner().expect("adding cannot panic")
    }
}
