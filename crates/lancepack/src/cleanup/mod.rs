//! Removes expired versions, and the files that only they need: surveys the table, plans, and carries the plan out.

mod execute;
mod expired;
mod latest;
mod plan;
mod removal;
mod report;
mod survey;

use std::collections::HashSet;
use std::time::SystemTime;

use lancepack_fragment::{Entry, ErrorKind};
use lancepack_plan::AutoCleanup;
use lancepack_table::{Error as TableError, PinKind, Table};

use self::plan::plan_cleanup;
pub use self::report::{CleanupOptions, CleanupReport};
pub(crate) use self::survey::check_stands_alone;
use crate::engine::ROUNDS;
use crate::files::{FileSet, list_table, read_unless_removed};
use crate::{Engine, Result};

#[derive(Debug)]
pub(crate) struct Cleaned {
    pub report: CleanupReport,
    /// The options, as the table's config completed them.
    pub settings: AutoCleanup,
    /// When the oldest version was committed that stays only because it is recent.
    pub next_to_expire: Option<SystemTime>,
    /// The files that no version names, and that stay because they are recent.
    pub in_flight: Vec<Entry>,
}

impl Engine {
    /// Removes expired versions and what only they need. It cannot see shallow clones of the table elsewhere.
    pub async fn cleanup(&self, table: &Table, options: &CleanupOptions) -> Result<CleanupReport> {
        Ok(self.cleanup_keeping(table, options, &FileSet::default()).await?.report)
    }

    /// The same, but it also keeps the files that other tables need.
    pub(crate) async fn cleanup_keeping(
        &self,
        table: &Table,
        options: &CleanupOptions,
        needed_by_others: &FileSet,
    ) -> Result<Cleaned> {
        let mut cleaned = self.cleanup_one_branch(table, options, needed_by_others).await?;
        let mut parents = Vec::from_iter(cleaned.settings.cleans_branches.then(|| table.clone()));
        let mut seen = HashSet::new();
        while let Some(parent) = parents.pop() {
            for pin in parent.pins().await? {
                if pin.kind != PinKind::Branch || !seen.insert(pin.name.clone()) {
                    continue;
                }
                let branch = parent.branch(&pin.name).await?;
                if AutoCleanup::is_enabled(branch.latest().await?.config()) {
                    let report = self.cleanup_one_branch(&branch, options, needed_by_others).await?.report;
                    cleaned.report.versions_removed += report.versions_removed;
                    cleaned.report.files_removed += report.files_removed;
                    cleaned.report.bytes_freed += report.bytes_freed;
                }
                parents.push(branch);
            }
        }
        Ok(cleaned)
    }

    async fn cleanup_one_branch(
        &self,
        table: &Table,
        options: &CleanupOptions,
        needed_by_others: &FileSet,
    ) -> Result<Cleaned> {
        for _ in 0..ROUNDS {
            self.start_stage("reading versions", 0)?;
            // Files are listed before versions are read, so a file that is written from here on cannot be removed.
            let listing = list_table(table.store()).await?;
            let versions = table.versions_among(&listing.manifests);
            let latest = versions.iter().rfind(|version| !version.is_detached());
            let latest = *latest.ok_or_else(|| TableError::NotATable { uri: table.store().uri() })?;
            let Some(latest) = read_unless_removed(table, latest).await? else { continue };
            let settings = options.settings(&latest)?;
            let survey = match self.survey_for_cleanup(&latest, listing, &versions, options, &settings.retention).await
            {
                Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                survey => survey,
            };
            // If another cleanup has removed that version, or the table has been created again, then neither the
            // survey nor the damage that it found can be trusted.
            if latest.is_stored().await? {
                let survey = survey?;
                let next_to_expire = survey.next_to_expire;
                let mut plan = plan_cleanup(survey, needed_by_others, options.dry_run);
                let in_flight = std::mem::take(&mut plan.in_flight);
                let report =
                    if options.dry_run { plan.report } else { self.execute_cleanup(table, plan, &settings).await? };
                return Ok(Cleaned { report, settings, next_to_expire, in_flight });
            }
        }
        Err(TableError::Contended { attempts: ROUNDS }.into())
    }
}
