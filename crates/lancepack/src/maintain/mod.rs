//! Keeps one table, or every table of a database, healthy.

mod discover;
mod report;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use lancepack_fragment::{ErrorKind, Store};
use lancepack_plan::PlanOptions;
use lancepack_table::{Snapshot, Table};

use self::discover::find_tables;
pub use self::report::{Failure, TableOutcome};
use crate::files::{FileSet, branch_tables};
use crate::{CleanupOptions, CleanupReport, Engine, OptimizeOptions, OptimizeReport, Result};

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
        Maintenance { engine: self.clone(), root, options, retention, idle: HashMap::new() }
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
        let stores = find_tables(&self.root).await?;
        let mut outcomes: Vec<TableOutcome> = Vec::new();
        for store in &stores {
            let mut outcome = TableOutcome { table: store.uri(), ..Default::default() };
            match self.optimize(store, &mut outcome).await {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::Cancelled => return Ok(outcomes),
                Err(error) => outcome.add_failure(Failure::Compaction(Arc::new(error))),
            }
            outcomes.push(outcome);
        }
        let Some(retention) = &self.retention else { return Ok(outcomes) };
        let shared = self.shared_files(&stores).await.map_err(Arc::new);
        for (store, outcome) in stores.iter().zip(&mut outcomes) {
            let cleaned = match &shared {
                Ok(shared) => {
                    self.cleanup(store, retention, shared).await.map_err(|error| Failure::Cleanup(error.into()))
                }
                Err(error) => Err(Failure::PossibleCloneUnreadable(error.clone())),
            };
            match cleaned {
                Ok(report) => outcome.cleanup = Some(report),
                Err(failure) if failure.error().kind() == ErrorKind::Cancelled => break,
                Err(failure) => outcome.add_failure(failure),
            }
        }
        Ok(outcomes)
    }

    async fn cleanup(&self, store: &Store, retention: &CleanupOptions, shared: &FileSet) -> Result<CleanupReport> {
        self.engine.cleanup_keeping(&Table::open_store(store.clone()).await?, retention, shared).await
    }

    async fn optimize(&mut self, store: &Store, outcome: &mut TableOutcome) -> Result<()> {
        self.engine.workers.check()?;
        let table = Table::open_store(store.clone()).await?;
        let fingerprint = table.latest().await?.fingerprint();
        if self.idle.get(&store.uri()) == Some(&fingerprint) {
            return Ok(());
        }
        let OptimizeReport { compaction, indexing, .. } = self.engine.optimize(&table, &self.options).await?;
        if compaction.commits.is_empty() && indexing.commits.is_empty() {
            self.idle.insert(store.uri(), fingerprint);
        }
        outcome.compaction =
            Some(compaction).filter(|report| !report.commits.is_empty() || !report.held_back.is_empty());
        outcome.indexing = Some(indexing).filter(|report| !report.commits.is_empty() || !report.skipped.is_empty());
        Ok(())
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
