//! Keeps one table, or every table of a database, healthy.

mod idle;
mod report;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use lancepack_core::ErrorKind;
use lancepack_plan::AutoCleanup;
use lancepack_store::{Run, Store};
use lancepack_table::Table;
use tracing::Instrument;

use self::idle::IdleTable;
pub use self::report::{MaintainOptions, TableOutcome, TableState};
use crate::cleanup::{Cleanup, Reclaimer, is_catalogue};
use crate::context::Context;
use crate::database::{CloneSearch, Database, Member};
use crate::inspect::measure_disk;
use crate::optimize::Optimization;
use crate::repair::latest_corrected;
use crate::{CleanupOptions, CleanupReport, Error, OptimizeOptions, OptimizeReport, Result};

/// The upkeep of the tables at one location, pass after pass.
#[derive(Debug)]
pub struct Maintenance {
    context: Context,
    database: Database,
    options: MaintainOptions,
    /// Whether a pass has found a table for each name to exclude. Those tables may be dropped later.
    has_checked_exclusions: bool,
    /// The tables with other tables nested in them. Every pass lists these directories, even if they are idle.
    outer_tables: HashSet<String>,
    /// The tables in which the last pass found nothing to compact or index, by the location of their main branch.
    idle: HashMap<String, IdleTable>,
}

/// A table that a pass has looked at, and that may wait for its cleanup and for the measuring of its disk.
struct Visit {
    /// The location of the table's main branch.
    location: String,
    table: Table,
    /// The position of the table's outcome in the pass.
    position: usize,
}

impl Maintenance {
    pub(crate) fn new(context: Context, database: Database, options: MaintainOptions) -> Self {
        let (outer_tables, idle) = Default::default();
        Self { context, database, options, has_checked_exclusions: false, outer_tables, idle }
    }

    /// The path or URI of the database, or words that name its namespace.
    pub fn database(&self) -> String {
        self.database.name()
    }

    /// Compacts and indexes where that pays, and then cleans up. One table's failure stops no other table.
    ///
    /// It fails with `Usage` if no table is chosen. A cancelled pass ends with the outcomes that it has so far.
    #[tracing::instrument(name = "maintain", skip_all, fields(database = self.database.name()))]
    pub async fn pass(&mut self) -> Result<Vec<TableOutcome>> {
        self.context.workers = self.context.workers.working_for(Run::current());
        let mut still_idle = HashMap::new();
        for (uri, idle) in &self.idle {
            let started = Instant::now();
            // A failure here recurs when the table is looked at in full, and is reported there.
            if self.context.workers.check().is_ok() && idle.still_holds().await.unwrap_or(false) {
                still_idle.insert(uri.clone(), TableOutcome { duration: started.elapsed(), ..idle.outcome() });
            }
        }
        let is_known =
            |store: &Store| still_idle.contains_key(&store.uri()) && !self.outer_tables.contains(&store.uri());
        let members = self.database.members(&self.context.workers, is_known).await?;
        self.outer_tables =
            members.iter().filter_map(Member::store).flat_map(Store::ancestors).map(|each| each.uri()).collect();
        let patterns = self.options.selection.patterns(self.database.directory())?;
        if !self.has_checked_exclusions {
            patterns.check_exclusions(&self.database.name(), &members)?;
            self.has_checked_exclusions = true;
        }
        let mut known = std::mem::take(&mut self.idle);
        let mut outcomes = Vec::new();
        let mut visits = Vec::new();
        for member in members.iter().filter(|member| patterns.choose(member)) {
            let location = member.store().map(Store::uri).unwrap_or_default();
            // A table that has been renamed is reported under its new name.
            let known = known.remove(&location).filter(|idle| idle.name == member.name && member.failure.is_none());
            if let Some(outcome) = still_idle.remove(&location).filter(|_| known.is_some()) {
                self.idle.extend(known.map(|idle| (location, idle)));
                outcomes.push(outcome);
                continue;
            }
            let started = Instant::now();
            let Some(found) = member.open(self.options.selection.branch.as_deref()).await else { continue };
            let mut outcome = TableOutcome { table: found.reported_name, ..Default::default() };
            match found.table {
                Ok(table) => {
                    match self.optimize(&table, (&member.name, &members), known, &mut outcome).await {
                        Ok(idle) => self.idle.extend(idle.map(|idle| (location.clone(), idle))),
                        Err(error) if error.kind() == ErrorKind::Cancelled => return Ok(outcomes),
                        Err(_) if outcome.state.is_some() && is_dropped(table.store()).await => continue,
                        Err(error) => outcome.add_failure("compaction", Arc::new(error)),
                    }
                    visits.push(Visit { location, table, position: outcomes.len() });
                }
                // A table that only a catalogue names may never have been seen, and then its files are lost.
                Err(_)
                    if !member.paths.is_empty()
                        && let Some(store) = member.store()
                        && is_dropped(store).await =>
                {
                    continue;
                }
                Err(error) => outcome.add_failure("compaction", error),
            }
            outcomes.push(TableOutcome { duration: started.elapsed(), ..outcome });
        }
        self.clean(&members, &visits, &mut outcomes).await;
        if self.options.measures_disk {
            self.measure(&visits, &mut outcomes).await;
        }
        if outcomes.is_empty() { Err(Error::NothingSelected { uri: self.database.name() }) } else { Ok(outcomes) }
    }

    /// Compacts and indexes a table. Returns its state if it needed no work. `known` is the last such state.
    #[tracing::instrument(name = "optimize", skip_all, fields(table = outcome.table))]
    async fn optimize(
        &self,
        table: &Table,
        (name, members): (&str, &[Member]),
        known: Option<IdleTable>,
        outcome: &mut TableOutcome,
    ) -> Result<Option<IdleTable>> {
        let cleanup = self.options.optimize.cleanup.as_ref().filter(|_| !is_catalogue(table));
        outcome.is_cleaned = cleanup.is_some_and(|cleanup| self.options.cleans_all || cleanup.has_retention());
        self.context.workers.check()?;
        let table = table.clone().skip_first_refresh();
        let latest = table.latest().await?;
        outcome.is_cleaned |= AutoCleanup::is_enabled(latest.config()) && cleanup.is_some();
        outcome.state = Some(TableState::of(&latest));
        let mut idle = IdleTable::at(&latest, name, outcome.is_cleaned);
        drop(latest);
        // The cleanups wait for the end of the pass, and share one search for clones.
        let options = &OptimizeOptions { cleanup: None, ..self.options.optimize.clone() };
        let context = &self.context.renewed();
        let optimization = Optimization { context, table: &table, options };
        if self.options.dry_run {
            outcome.plan = Some(optimization.dry_run().await?);
            return Ok(None);
        }
        if known.is_some_and(|known| known.has_same_plan(&idle)) {
            return Ok(Some(idle));
        }
        let clones = || CloneSearch::within(&context.catalog, self.database.directory(), members);
        let reclaimer =
            cleanup.filter(|_| outcome.is_cleaned).and_then(|cleanup| Reclaimer::new(&table, cleanup, &clones));
        let report =
            optimization.run_without_cleanup(latest_corrected(context, &table).await?, reclaimer.as_ref()).await;
        outcome.cleanup = reclaimer.and_then(Reclaimer::into_report);
        let OptimizeReport { compaction, indexing, .. } = report?;
        let is_idle = compaction.commits.is_empty() && indexing.commits.is_empty();
        if !compaction.pinned.is_empty() {
            idle.note_pinned().await?;
        }
        let has_remarks =
            !compaction.held_back.is_empty() || !compaction.pinned.is_empty() || compaction.postponed_fragments > 0;
        outcome.compaction = Some(compaction).filter(|report| !report.commits.is_empty() || has_remarks);
        outcome.indexing = Some(indexing).filter(|report| !report.commits.is_empty() || !report.skipped.is_empty());
        if !is_idle {
            outcome.state = Some(TableState::of(&table.latest().await?));
        }
        Ok(is_idle.then_some(idle))
    }

    async fn clean(&mut self, members: &[Member], visits: &[Visit], outcomes: &mut [TableOutcome]) {
        let visits = Vec::from_iter(visits.iter().filter(|visit| outcomes[visit.position].is_cleaned));
        if visits.is_empty() {
            return;
        }
        let given = self.options.optimize.cleanup.clone().unwrap_or_default();
        let options = CleanupOptions { dry_run: given.dry_run || self.options.dry_run, ..given };
        let mut cleanup = Cleanup::new(&self.context, &options);
        cleanup.clones = CloneSearch::within(&self.context.catalog, self.database.directory(), members);
        for &Visit { ref location, ref table, position } in visits {
            let started = Instant::now();
            match cleanup.run(table).instrument(tracing::info_span!("cleanup", table = table.name())).await {
                Ok(cleaned) => {
                    let earlier = outcomes[position].cleanup.take();
                    outcomes[position].cleanup = CleanupReport::joined(earlier, Some(cleaned.report.clone()));
                    if let Some(idle) = self.idle.get_mut(location).filter(|_| !options.dry_run) {
                        // If this fails, the table is only looked at again sooner.
                        let _ = idle.note_cleanup(cleaned).await;
                    }
                }
                Err(error) if error.kind() == ErrorKind::Cancelled => break,
                Err(_) if outcomes[position].state.is_some() && is_dropped(table.store()).await => {}
                Err(error) => outcomes[position].add_failure("cleanup", error.into()),
            }
            outcomes[position].duration += started.elapsed();
        }
    }

    /// A table whose disk cannot be measured has been maintained all the same, so that is no failure.
    async fn measure(&mut self, visits: &[Visit], outcomes: &mut [TableOutcome]) {
        for Visit { location, table, position } in visits {
            let (started, outcome) = (Instant::now(), &mut outcomes[*position]);
            match measure_disk(&self.context.workers, table).await {
                Ok(disk) => outcome.disk = Some(disk),
                Err(error) if error.kind() == ErrorKind::Cancelled => break,
                Err(error) => tracing::warn!(%error, table = outcome.table, "cannot measure the disk"),
            }
            if let Some((idle, disk)) = self.idle.get_mut(location).zip(outcome.disk)
                && idle.note_disk(disk).await.is_err()
            {
                self.idle.remove(location);
            }
            outcome.duration += started.elapsed();
        }
    }
}

/// Whether nothing is left of a table that the pass has seen. Such a table has been dropped, and has not failed.
async fn is_dropped(directory: &Store) -> bool {
    directory.names("").await.is_ok_and(|names| names.is_empty())
}
