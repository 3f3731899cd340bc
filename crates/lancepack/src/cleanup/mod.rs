//! Removes expired versions, and the files that only they need: surveys the table, plans, and carries the plan out.

mod checks;
mod claims;
mod execute;
mod expired;
mod plan;
mod reclaim;
mod report;
mod survey;

use std::collections::HashSet;
use std::time::SystemTime;

use lancepack_core::ErrorKind;
use lancepack_plan::AutoCleanup;
use lancepack_store::Entry;
use lancepack_table::{Error as TableError, PinKind, Table};

use self::checks::check_copies_decode;
use self::execute::{execute_cleanup, spare_clones};
use self::plan::CleanupPlan;
pub(crate) use self::reclaim::Reclaimer;
pub use self::report::{CleanupOptions, CleanupReport};
use self::survey::plan_cleanup;
pub(crate) use self::survey::{check_stands_alone, is_catalogue};
use crate::Result;
use crate::context::{Context, ROUNDS};
use crate::database::CloneSearch;
use crate::files::{FileSet, list_table, read_unless_removed};
use crate::memory::workers_for_reading;
use crate::protocol::check_protocol;

#[derive(Debug)]
pub(crate) struct Cleaned {
    pub report: CleanupReport,
    /// The options, as the table's config completed them.
    pub settings: AutoCleanup,
    /// When the oldest version was replaced that stays only because it is recent.
    pub next_to_expire: Option<SystemTime>,
    /// The recent files that no version names. They stay, since a write in flight may be about to commit them.
    pub in_flight: Vec<Entry>,
    /// The absolute names of the files outside the table's directory that any of its versions named.
    pub outside: Vec<String>,
}

pub(crate) struct Cleanup<'a> {
    context: &'a Context,
    options: &'a CleanupOptions,
    /// What is known of the tables nearby. A caller that cleans up several tables keeps one search for all of them.
    pub clones: CloneSearch,
    /// The files of the versions that an erasure removes. They are no part of a write in flight, and a branch does not
    /// keep the version that it started from.
    pub erased: Option<&'a FileSet>,
}

impl<'a> Cleanup<'a> {
    pub(crate) fn new(context: &'a Context, options: &'a CleanupOptions) -> Self {
        Self { context, options, clones: CloneSearch::new(&context.catalog), erased: None }
    }

    /// Cleans a table up, and its branches too if its config asks for that.
    pub(crate) async fn run(&mut self, table: &Table) -> Result<Cleaned> {
        let mut cleaned = self.clean_one_branch(table).await?;
        let mut parents = Vec::from_iter(cleaned.settings.cleans_branches.then(|| table.clone()));
        let mut seen = HashSet::new();
        while let Some(parent) = parents.pop() {
            for pin in parent.pins().await? {
                if pin.kind != PinKind::Branch || !seen.insert(pin.name.clone()) {
                    continue;
                }
                let branch = parent.branch(&pin.name).await?;
                if AutoCleanup::is_enabled(branch.latest().await?.config()) {
                    cleaned.report.add_removals(&self.clean_one_branch(&branch).await?.report);
                }
                parents.push(branch);
            }
        }
        Ok(cleaned)
    }

    async fn clean_one_branch(&mut self, table: &Table) -> Result<Cleaned> {
        // What decides a removal must come from the store, and not from what was fetched for earlier work.
        table.store().stop_sharing();
        let Self { context, options, erased, .. } = *self;
        let workers = &context.workers;
        let mut clones = Some(&mut self.clones).filter(|_| !options.assume_no_clones);
        for _ in 0..ROUNDS {
            workers.start_stage("reading versions", 0)?;
            // Files are listed before versions are read, so a file that is written from here on cannot be removed.
            let listing = list_table(table).await?;
            let latest = listing.versions.iter().rfind(|version| !version.is_detached());
            let latest = *latest.ok_or_else(|| TableError::NotATable { uri: table.store().uri() })?;
            let Some(latest) = read_unless_removed(table, latest).await? else { continue };
            let workers = &workers_for_reading(workers, &latest, listing.files.len() + listing.manifests.len())?;
            let settings = options.settings(&latest)?;
            if !options.dry_run {
                check_protocol(context, &latest).await?;
            }
            let planned = async {
                let mut plan = plan_cleanup(workers, &latest, listing, options, &settings.retention, erased).await?;
                spare_clones(workers, table, &mut plan, clones.as_deref_mut()).await?;
                if !options.dry_run {
                    check_copies_decode(workers, &latest, std::mem::take(&mut plan.copies)).await?;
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
            if options.dry_run || execute_cleanup(workers, &latest, &mut plan, &settings, clones.as_deref_mut()).await?
            {
                let report = plan.report();
                tracing::info!(report.versions_removed, report.bytes_freed, report.dry_run, "cleaned up");
                let CleanupPlan { outside, next_to_expire, in_flight, .. } = plan;
                return Ok(Cleaned { report, outside, settings, next_to_expire, in_flight });
            }
        }
        Err(TableError::Contended { attempts: ROUNDS }.into())
    }
}
