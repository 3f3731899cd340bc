//! Keeps one table, or every table of a database, healthy.

mod discover;
mod report;
mod settled;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use lancepack_fragment::{ErrorKind, Store};
use lancepack_plan::PlanOptions;
use lancepack_table::{Snapshot, Table};

use self::discover::find_tables;
pub use self::report::{Failure, TableOutcome};
use self::settled::Settled;
use crate::cleanup::Cleaned;
use crate::files::{FileSet, branch_tables};
use crate::{CleanupOptions, Engine, OptimizeOptions, OptimizeReport, Result};

/// The upkeep of the tables at one location, pass after pass.
#[derive(Debug)]
pub struct Maintenance {
    engine: Engine,
    root: Store,
    /// What is done to each table before any is cleaned up.
    options: OptimizeOptions,
    retention: Option<CleanupOptions>,
    /// For each table, the fingerprint of the last version that was found to need no compaction or indexing.
    idle: HashMap<String, u64>,
    /// The tables that the last pass left with nothing to do, a cleanup included.
    settled: HashMap<String, Settled>,
}

impl Engine {
    /// Prepares to maintain the table at `uri`, or every table under it. Without a retention nothing is cleaned up.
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
        let options = OptimizeOptions { plan: options, cleanup: None, ..Default::default() };
        Maintenance { engine: self.clone(), root, options, retention, idle: HashMap::new(), settled: HashMap::new() }
    }
}

impl Maintenance {
    /// Leaves new rows unindexed. Indices are still remapped when fragments are compacted.
    #[must_use]
    pub fn without_indexing(mut self) -> Self {
        self.options.index = None;
        self
    }

    /// Compacts and indexes where that pays, and then cleans up. One table's failure is in its outcome, and stops no other.
    ///
    /// If the engine is cancelled, the pass ends with the outcomes that it has.
    pub async fn pass(&mut self) -> Result<Vec<TableOutcome>> {
        let mut resting = HashMap::new();
        for (uri, settled) in std::mem::take(&mut self.settled) {
            // Whatever went wrong will do so again when the table is looked at in full, and is reported there.
            if self.engine.workers.check().is_ok() && settled.still_holds().await.unwrap_or(false) {
                resting.insert(uri, settled);
            }
        }
        let stores = find_tables(&self.root, |store| resting.contains_key(&store.uri())).await?;
        let mut outcomes: Vec<TableOutcome> = Vec::new();
        let mut visited = Vec::new();
        for (position, store) in stores.iter().enumerate() {
            let mut outcome = TableOutcome { table: store.uri(), ..Default::default() };
            if let Some(settled) = resting.remove(&outcome.table) {
                outcome.cleanup = settled.cleanup_report();
                self.settled.insert(store.uri(), settled);
            } else {
                match self.optimize(store, &mut outcome).await {
                    Ok(settled) => visited.push((position, settled)),
                    Err(error) if error.kind() == ErrorKind::Cancelled => return Ok(outcomes),
                    Err(error) => {
                        outcome.add_failure(Failure::Compaction(Arc::new(error)));
                        visited.push((position, None));
                    }
                }
            }
            outcomes.push(outcome);
        }
        match self.retention.clone() {
            Some(retention) => self.clean(&stores, visited, &retention, &mut outcomes).await,
            None => {
                let settled =
                    visited.into_iter().filter_map(|(position, settled)| Some((stores[position].uri(), settled?)));
                self.settled.extend(settled);
            }
        }
        Ok(outcomes)
    }

    /// Cleans up the tables at the `visited` positions among `stores`. Each comes with its version, if that needed no work.
    async fn clean(
        &mut self,
        stores: &[Store],
        visited: Vec<(usize, Option<Settled>)>,
        retention: &CleanupOptions,
        outcomes: &mut [TableOutcome],
    ) {
        if visited.is_empty() {
            return;
        }
        let shared = self.shared_files(stores).await.map_err(Arc::new);
        for (position, settled) in visited {
            let store = &stores[position];
            let cleaned = match &shared {
                Ok(shared) => {
                    self.cleanup(store, retention, shared).await.map_err(|error| Failure::Cleanup(error.into()))
                }
                Err(error) => Err(Failure::PossibleCloneUnreadable(error.clone())),
            };
            match cleaned {
                Ok(cleaned) => {
                    outcomes[position].cleanup = Some(cleaned.report.clone());
                    if let Some(settled) = settled.filter(|_| !retention.dry_run)
                        && let Ok(settled) = settled.after_cleanup(retention, cleaned).await
                    {
                        self.settled.insert(store.uri(), settled);
                    }
                }
                Err(failure) if failure.error().kind() == ErrorKind::Cancelled => break,
                Err(failure) => outcomes[position].add_failure(failure),
            }
        }
    }

    async fn cleanup(&self, store: &Store, retention: &CleanupOptions, shared: &FileSet) -> Result<Cleaned> {
        self.engine.cleanup_keeping(&Table::open_store(store.clone()).await?, retention, shared).await
    }

    /// Returns the latest version if it needed no work.
    async fn optimize(&mut self, store: &Store, outcome: &mut TableOutcome) -> Result<Option<Settled>> {
        self.engine.workers.check()?;
        let table = Table::open_store(store.clone()).await?.for_immediate_use();
        let (fingerprint, settled) = table.latest().await.map(|latest| (latest.fingerprint(), Settled::at(&latest)))?;
        if self.idle.get(&store.uri()) == Some(&fingerprint) {
            return Ok(Some(settled));
        }
        let OptimizeReport { compaction, indexing, .. } = self.engine.optimize(&table, &self.options).await?;
        let is_idle = compaction.commits.is_empty() && indexing.commits.is_empty();
        if is_idle {
            self.idle.insert(store.uri(), fingerprint);
        }
        outcome.compaction =
            Some(compaction).filter(|report| !report.commits.is_empty() || !report.held_back.is_empty());
        outcome.indexing = Some(indexing).filter(|report| !report.commits.is_empty() || !report.skipped.is_empty());
        Ok(is_idle.then_some(settled))
    }

    /// The files that any of the tables needs outside its own directory, as a shallow clone does.
    async fn shared_files(&self, stores: &[Store]) -> Result<FileSet> {
        let mut shared = FileSet::default();
        let has_bases = |snapshot: &Snapshot| snapshot.base_paths().next().is_some();
        for store in stores {
            let mut needed = FileSet::default();
            let own = store.name_of("");
            for table in branch_tables(store).await?.into_iter().chain([Table::open_store(store.clone()).await?]) {
                self.engine.add_needed_files(&mut needed, &table, &mut BTreeSet::new(), has_bases).await?;
            }
            shared.absorb(needed, |name| !name.starts_with(&own));
        }
        Ok(shared)
    }
}
