//! Removes what a cleanup has planned to.

use lancepack_plan::AutoCleanup;
use lancepack_table::Table;

use super::CleanupReport;
use super::plan::CleanupPlan;
use super::removal::DELETES_AT_ONCE;
use crate::files::FileSet;
use crate::{Engine, Result};

impl Engine {
    /// Removes manifests before files, so that an interruption leaves no version that has lost a file.
    pub(super) async fn execute_cleanup(
        &self,
        table: &Table,
        plan: CleanupPlan,
        settings: &AutoCleanup,
    ) -> Result<CleanupReport> {
        let CleanupPlan { expired, garbage, mut seen, mut report, .. } = plan;
        self.start_stage("removing versions", 0)?;
        // Lance's hint at the latest version may be stale, and must not name one that is about to go.
        if !expired.is_empty() {
            table.refresh_hint_to_latest().await?;
        }
        // They go oldest first, so that an interruption leaves the newer part of the history.
        for versions in expired.chunks(DELETES_AT_ONCE) {
            self.remove(table, &Vec::from_iter(versions.iter().map(|&version| table.manifest_path(version))), settings)
                .await?;
        }
        // A restore that was committed since the plan needs old files again.
        let mut needed = FileSet::default();
        self.add_needed_files(&mut needed, table, &mut seen, |_| true).await?;
        let (restored, garbage): (Vec<_>, Vec<_>) =
            garbage.into_iter().partition(|file| needed.may_contain(&file.path));
        report.files_removed -= restored.len() as u64;
        report.bytes_freed -= restored.iter().map(|file| file.size_bytes).sum::<u64>();
        self.start_stage("removing files", 0)?;
        self.remove(table, &Vec::from_iter(garbage.into_iter().map(|file| file.path)), settings).await?;
        Ok(report)
    }
}
