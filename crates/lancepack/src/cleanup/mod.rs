//! Removes expired versions, and the files that only they need: surveys the table, plans, and carries the plan out.

mod claims;
mod copies;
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

use self::plan::{CleanupPlan, plan_cleanup};
pub use self::report::{CleanupOptions, CleanupReport};
pub(crate) use self::survey::{check_stands_alone, is_catalogue};
use crate::database::CloneSearch;
use crate::engine::ROUNDS;
use crate::files::{list_table, read_unless_removed};
use crate::{Engine, Result};

#[derive(Debug)]
pub(crate) struct Cleaned {
    pub report: CleanupReport,
    /// The options, as the table's config completed them.
    pub settings: AutoCleanup,
    /// When the oldest version was replaced that stays only because it is recent.
    pub next_to_expire: Option<SystemTime>,
    /// The files that no version names, and that stay because they are recent.
    pub in_flight: Vec<Entry>,
}

impl Engine {
    /// Removes expired versions and what only they need. It keeps what the shallow clones in the table's directory need,
    /// and those in the directories below that.
    pub async fn cleanup(&self, table: &Table, options: &CleanupOptions) -> Result<CleanupReport> {
        Ok(self.cleanup_beside(table, options, &mut CloneSearch::default()).await?.report)
    }

    /// Cleans a table up, and keeps the files of the clones that `clones` finds.
    pub(crate) async fn cleanup_beside(
        &self,
        table: &Table,
        options: &CleanupOptions,
        clones: &mut CloneSearch,
    ) -> Result<Cleaned> {
        let mut cleaned = self.cleanup_one_branch(table, options, clones).await?;
        let mut parents = Vec::from_iter(cleaned.settings.cleans_branches.then(|| table.clone()));
        let mut seen = HashSet::new();
        while let Some(parent) = parents.pop() {
            for pin in parent.pins().await? {
                if pin.kind != PinKind::Branch || !seen.insert(pin.name.clone()) {
                    continue;
                }
                let branch = parent.branch(&pin.name).await?;
                if AutoCleanup::is_enabled(branch.latest().await?.config()) {
                    let report = self.cleanup_one_branch(&branch, options, clones).await?.report;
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
        clones: &mut CloneSearch,
    ) -> Result<Cleaned> {
        let mut clones = Some(clones).filter(|_| !options.assume_no_clones);
        for _ in 0..ROUNDS {
            self.start_stage("reading versions", 0)?;
            // Files are listed before versions are read, so a file that is written from here on cannot be removed.
            let listing = list_table(table.store()).await?;
            let versions = table.versions_among(&listing.manifests);
            let latest = versions.iter().rfind(|version| !version.is_detached());
            let latest = *latest.ok_or_else(|| TableError::NotATable { uri: table.store().uri() })?;
            let Some(latest) = read_unless_removed(table, latest).await? else { continue };
            let settings = options.settings(&latest)?;
            let planned = async {
                let survey = self.survey_for_cleanup(&latest, listing, &versions, options, &settings.retention).await?;
                let mut plan = plan_cleanup(survey, options.dry_run);
                self.spare_clones(table, &mut plan, clones.as_deref_mut()).await?;
                if !options.dry_run {
                    self.check_copies_decode(&latest, std::mem::take(&mut plan.copies)).await?;
                }
                Ok::<_, crate::Error>(plan)
            };
            let plan = match planned.await {
                Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                plan => plan,
            };
            // If another cleanup has removed that version, or the table has been created again, then neither the
            // plan nor the damage that was found can be trusted.
            if !latest.is_stored().await? {
                continue;
            }
            let mut plan = plan?;
            if options.dry_run || self.execute_cleanup(&latest, &mut plan, &settings, clones.as_deref_mut()).await? {
                return Ok(Cleaned {
                    report: plan.report(),
                    settings,
                    next_to_expire: plan.next_to_expire,
                    in_flight: plan.in_flight,
                });
            }
        }
        Err(TableError::Contended { attempts: ROUNDS }.into())
    }

    /// Takes the files that clones need out of a plan. It looks for clones only if the plan removes a file that one could need.
    async fn spare_clones(
        &self,
        table: &Table,
        plan: &mut CleanupPlan,
        search: Option<&mut CloneSearch>,
    ) -> Result<()> {
        if let Some(search) = search.filter(|_| plan.may_concern_clones()) {
            for clone in search.clones_of(self, table, &plan.nested_tables).await? {
                plan.keep_files_of(&clone);
            }
        }
        Ok(())
    }
}
