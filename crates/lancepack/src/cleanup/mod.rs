//! Removes expired versions, and the files that only they need: surveys the table, plans, and carries the plan out.

mod execute;
mod latest;
mod plan;
mod report;
mod survey;

use lancepack_fragment::ErrorKind;
use lancepack_table::{Error as TableError, Table};

use self::plan::plan_cleanup;
pub use self::report::{CleanupOptions, CleanupReport};
use crate::files::{FileSet, list_table};
use crate::{Engine, Result};

/// How often a cleanup starts over because the version that it took for the latest is gone.
const ROUNDS: u32 = 8;

impl Engine {
    /// Removes expired versions and what only they need. It cannot see shallow clones of the table elsewhere.
    pub async fn cleanup(&self, table: &Table, options: &CleanupOptions) -> Result<CleanupReport> {
        self.cleanup_keeping(table, options, &FileSet::default()).await
    }

    /// The same, but it also keeps the files that other tables need.
    pub(crate) async fn cleanup_keeping(
        &self,
        table: &Table,
        options: &CleanupOptions,
        needed_by_others: &FileSet,
    ) -> Result<CleanupReport> {
        for _ in 0..ROUNDS {
            self.start_stage("reading versions", 0)?;
            // Files are listed before versions are read, so a file that is written from here on cannot be removed.
            let listing = list_table(table.store()).await?;
            let latest = table.latest().await?;
            let survey = match self.survey_for_cleanup(&latest, listing, options).await {
                Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                survey => survey,
            };
            // If another cleanup has removed that version, or the table has been created again, then neither the
            // survey nor the damage that it found can be trusted.
            if latest.is_stored().await? {
                let plan = plan_cleanup(survey?, needed_by_others, options.dry_run);
                return if options.dry_run { Ok(plan.report) } else { self.execute_cleanup(table, plan).await };
            }
        }
        Err(TableError::Contended { attempts: ROUNDS }.into())
    }
}
