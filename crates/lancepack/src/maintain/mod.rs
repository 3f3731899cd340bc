//! Keeps one table, or every table of a database, healthy.

mod report;
mod settled;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use lancepack_fragment::{ErrorKind, Store};
use lancepack_plan::{AutoCleanup, IndexOptions, PlanOptions};
use lancepack_table::Table;

pub use self::report::{Failure, TableOutcome, TableState};
use self::settled::Settled;
use crate::cleanup::is_catalogue;
use crate::database::{CloneSearch, Member};
use crate::{CleanupOptions, Engine, Error, OptimizeOptions, OptimizeReport, Result, Selection};

/// The upkeep of the tables at one location, pass after pass.
#[derive(Debug)]
pub struct Maintenance {
    engine: Engine,
    root: Store,
    selection: Selection,
    /// What is done to each table before any is cleaned up.
    options: OptimizeOptions,
    retention: Option<CleanupOptions>,
    dry_run: bool,
    assumes_no_clones: bool,
    /// Whether a pass has found a table for each name to exclude. Those tables may be dropped later.
    has_checked_exclusions: bool,
    /// The tables that others lie inside, which every pass therefore lists.
    outer_tables: HashSet<String>,
    /// The tables in which the last pass found nothing to compact or index, by the location of their main branch.
    settled: HashMap<String, Settled>,
}

/// A table that a pass has looked at, and that waits for its cleanup.
struct Visit<'a> {
    member: &'a Member,
    table: Table,
    /// The position of its outcome.
    position: usize,
}

impl Engine {
    /// Prepares to maintain the table at `uri`, or every table under it.
    ///
    /// Without a retention, only the tables are cleaned up whose config turns `lance.auto_cleanup` on.
    pub fn maintenance(
        &self,
        uri: &str,
        options: PlanOptions,
        retention: Option<CleanupOptions>,
    ) -> Result<Maintenance> {
        Ok(self.maintenance_of(Store::open(uri, &self.store_options)?, options, retention))
    }

    /// The same for a store of your own.
    pub fn maintenance_of(&self, root: Store, options: PlanOptions, retention: Option<CleanupOptions>) -> Maintenance {
        Maintenance {
            engine: self.clone(),
            root,
            selection: Selection::default(),
            options: OptimizeOptions { plan: options, cleanup: None, ..Default::default() },
            retention,
            dry_run: false,
            assumes_no_clones: false,
            has_checked_exclusions: false,
            outer_tables: HashSet::new(),
            settled: HashMap::new(),
        }
    }
}

impl Maintenance {
    /// Says how to index. With `None`, new rows stay unindexed, and indices are still remapped when fragments are compacted.
    #[must_use]
    pub fn indexing(mut self, options: Option<IndexOptions>) -> Self {
        self.options.index = options;
        self
    }

    /// Acts on some of the tables only. What the others need of their files still stays.
    #[must_use]
    pub fn selecting(self, selection: Selection) -> Self {
        Self { selection, ..self }
    }

    /// Says whether cleanups [assume that there are no clones](CleanupOptions::assume_no_clones), whatever their retention.
    #[must_use]
    pub fn assume_no_clones(self, assumes_no_clones: bool) -> Self {
        Self { assumes_no_clones, ..self }
    }

    /// Says whether a pass only plans, and writes nothing.
    #[must_use]
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Compacts and indexes where that pays, and then cleans up. One table's failure is in its outcome, and stops no other.
    ///
    /// If the engine is cancelled, the pass ends with the outcomes that it has.
    pub async fn pass(&mut self) -> Result<Vec<TableOutcome>> {
        let mut resting = HashMap::new();
        for (uri, settled) in &self.settled {
            // Whatever went wrong will do so again when the table is looked at in full, and is reported there.
            if self.engine.workers.check().is_ok() && settled.still_holds().await.unwrap_or(false) {
                resting.insert(uri.clone(), settled.outcome());
            }
        }
        let is_known = |store: &Store| resting.contains_key(&store.uri()) && !self.outer_tables.contains(&store.uri());
        let members = self.engine.find_tables(&self.root, is_known).await?;
        let above = |member: &Member| std::iter::successors(member.store.parent(), |(each, _)| each.parent());
        self.outer_tables = members.iter().flat_map(above).map(|(each, _)| each.uri()).collect();
        let patterns = self.selection.patterns(&self.root)?;
        if !self.has_checked_exclusions {
            patterns.check_exclusions(&self.root, &members)?;
            self.has_checked_exclusions = true;
        }
        let mut known = std::mem::take(&mut self.settled);
        let mut outcomes = Vec::new();
        let mut visits = Vec::new();
        for member in &members {
            let known = known.remove(&member.store.uri());
            if let Some(outcome) = resting.remove(&member.store.uri()) {
                self.settled.extend(known.map(|settled| (member.store.uri(), settled)));
                outcomes.push(outcome);
                continue;
            }
            if !patterns.choose(member) {
                continue;
            }
            let Some(found) = member.open(&self.selection).await else { continue };
            let mut outcome = TableOutcome { table: found.uri, ..Default::default() };
            match found.table {
                Ok(table) => {
                    match self.optimize(&table, known, &mut outcome).await {
                        Ok(settled) => self.settled.extend(settled.map(|settled| (member.store.uri(), settled))),
                        Err(error) if error.kind() == ErrorKind::Cancelled => return Ok(outcomes),
                        Err(error) => outcome.add_failure(Failure::Compaction(Arc::new(error))),
                    }
                    visits.extend(outcome.is_cleaned.then_some(Visit { member, table, position: outcomes.len() }));
                }
                Err(error) => outcome.add_failure(Failure::Compaction(error)),
            }
            outcomes.push(outcome);
        }
        self.clean(&members, visits, &mut outcomes).await;
        if outcomes.is_empty() { Err(Error::NothingSelected { uri: self.root.uri() }) } else { Ok(outcomes) }
    }

    /// Returns the latest version if it needed no work. `known` is one that needed none before.
    async fn optimize(
        &self,
        table: &Table,
        known: Option<Settled>,
        outcome: &mut TableOutcome,
    ) -> Result<Option<Settled>> {
        outcome.is_cleaned = self.retention.is_some() && !is_catalogue(table);
        self.engine.workers.check()?;
        let table = table.clone().for_immediate_use();
        let latest = table.latest().await?;
        outcome.is_cleaned |= AutoCleanup::is_enabled(latest.config()) && !is_catalogue(&table);
        outcome.state = Some(TableState::of(&latest));
        let settled = Settled::at(&latest, outcome.is_cleaned);
        drop(latest);
        if self.dry_run {
            outcome.plan = Some(self.engine.plan_optimize(&table, &self.options).await?);
            return Ok(None);
        }
        if known.is_some_and(|known| known.is_at_same_version(&settled)) {
            return Ok(Some(settled));
        }
        let OptimizeReport { compaction, indexing, .. } = self.engine.optimize(&table, &self.options).await?;
        let is_idle = compaction.commits.is_empty() && indexing.commits.is_empty();
        let has_remarks = !compaction.held_back.is_empty() || compaction.postponed_fragments > 0;
        outcome.compaction = Some(compaction).filter(|report| !report.commits.is_empty() || has_remarks);
        outcome.indexing = Some(indexing).filter(|report| !report.commits.is_empty() || !report.skipped.is_empty());
        if !is_idle {
            outcome.state = Some(TableState::of(&table.latest().await?));
        }
        Ok(is_idle.then_some(settled))
    }

    async fn clean(&mut self, members: &[Member], visits: Vec<Visit<'_>>, outcomes: &mut [TableOutcome]) {
        if visits.is_empty() {
            return;
        }
        let mut options = self.retention.clone().unwrap_or_default();
        options.dry_run |= self.dry_run;
        options.assume_no_clones |= self.assumes_no_clones;
        let mut clones = CloneSearch::within(&self.root, members.iter().map(|member| &member.store));
        for Visit { member, table, position } in visits {
            match self.engine.cleanup_beside(&table, &options, &mut clones).await {
                Ok(cleaned) => {
                    outcomes[position].cleanup = Some(cleaned.report.clone());
                    if let Some(settled) = self.settled.get_mut(&member.store.uri()).filter(|_| !options.dry_run) {
                        // If this fails, the table is only looked at again sooner.
                        let _ = settled.note_cleanup(cleaned).await;
                    }
                }
                Err(error) if error.kind() == ErrorKind::Cancelled => break,
                Err(error) => outcomes[position].add_failure(Failure::Cleanup(error.into())),
            }
        }
    }
}
