//! Removes what a cleanup has planned to.

use lancepack_table::Table;

use super::CleanupReport;
use super::plan::CleanupPlan;
use crate::files::FileSet;
use crate::{Engine, Result};

const DELETES_AT_ONCE: usize = 1000;

impl Engine {
    /// Removes manifests before files, so that an interruption leaves no version that has lost a file.
    pub(super) async fn execute_cleanup(&self, table: &Table, plan: CleanupPlan) -> Result<CleanupReport> {
        let CleanupPlan { expired, garbage, mut seen, mut report, .. } = plan;
        let store = table.store();
        self.start_stage("removing versions", 0)?;
        // Lance's hint at the latest version may be stale, and must not name one that is about to go.
        if !expired.is_empty() {
            table.refresh_hint_to_latest().await?;
        }
        // They go oldest first, so that an interruption leaves the newer part of the history.
        for versions in expired.chunks(DELETES_AT_ONCE) {
            self.workers.check()?;
            store.delete(&Vec::from_iter(versions.iter().map(|&version| table.manifest_path(version)))).await?;
        }
        // A restore that was committed since the plan needs old files again.
        let mut needed = FileSet::default();
        self.add_needed_files(&mut needed, table, &mut seen, |_| true).await?;
        let (restored, garbage): (Vec<_>, Vec<_>) =
            garbage.into_iter().partition(|file| needed.may_contain(&file.path));
        report.files_removed -= restored.len() as u64;
        report.bytes_freed -= restored.iter().map(|file| file.size_bytes).sum::<u64>();
        self.start_stage("removing files", 0)?;
        let batches = garbage.chunks(DELETES_AT_ONCE).map(|files| files.iter().map(|file| file.path.clone()).collect());
        let root = store.clone();
        let delete = move |paths: Vec<String>| {
            let root = root.clone();
            async move { root.delete(&paths).await }
        };
        self.workers.map(self.threads(), batches.collect(), delete).await?;
        Ok(report)
    }
}
