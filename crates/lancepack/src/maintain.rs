//! Keeps one table, or every table of a database, healthy.

use std::collections::{BTreeSet, HashMap};

use lancepack_fragment::{ErrorKind, Store};
use lancepack_plan::PlanOptions;
use lancepack_table::{Snapshot, Table};
use serde::Serialize;

use crate::references::{References, branch_tables};
use crate::{CleanupOptions, CleanupReport, Engine, Error, Report, Result};

/// How many directories deep tables are looked for, which allows for namespaces.
const DEEPEST_TABLE: usize = 3;

/// What one pass did to one table.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct TableOutcome {
    /// The table's path or URI.
    pub table: String,
    /// The compaction, unless there was nothing to compact.
    pub compaction: Option<Report>,
    /// The cleanup, if there was one.
    pub cleanup: Option<CleanupReport>,
    /// What failed.
    pub errors: Vec<String>,
}

/// The upkeep of the tables at one location, pass after pass.
#[derive(Debug)]
pub struct Maintenance {
    engine: Engine,
    root: Store,
    options: PlanOptions,
    retention: Option<CleanupOptions>,
    /// The manifest of each table that was last found to need no compaction.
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
        Maintenance { engine: self.clone(), root, options, retention, idle: HashMap::new() }
    }
}

impl Maintenance {
    /// Compacts where that pays, and then cleans up. One table's failure is in its outcome, and stops no other.
    ///
    /// If the engine is cancelled, the pass ends with the outcomes that it has.
    pub async fn pass(&mut self) -> Result<Vec<TableOutcome>> {
        let stores = self.discover().await?;
        let mut outcomes: Vec<TableOutcome> = Vec::new();
        for store in &stores {
            let mut outcome = TableOutcome { table: store.uri(), ..Default::default() };
            match self.compact(store).await {
                Ok(report) => outcome.compaction = report,
                Err(error) if error.kind() == ErrorKind::Cancelled => return Ok(outcomes),
                Err(error) => outcome.errors.push(format!("compaction failed: {error}")),
            }
            outcomes.push(outcome);
        }
        let Some(retention) = &self.retention else { return Ok(outcomes) };
        let shared = self.shared_files(&stores).await;
        for (store, outcome) in stores.iter().zip(&mut outcomes) {
            let cleaned = match &shared {
                Ok(shared) => {
                    async {
                        self.engine.cleanup_keeping(&Table::open_store(store.clone()).await?, retention, shared).await
                    }
                    .await
                }
                Err(error) if error.kind() == ErrorKind::Cancelled => break,
                Err(error) => {
                    outcome.errors.push(format!(
                        "nothing was cleaned up, since a table that cannot be read may be a clone: {error}"
                    ));
                    continue;
                }
            };
            match cleaned {
                Ok(report) => outcome.cleanup = Some(report),
                Err(error) if error.kind() == ErrorKind::Cancelled => break,
                Err(error) => outcome.errors.push(format!("cleanup failed: {error}")),
            }
        }
        Ok(outcomes)
    }

    async fn discover(&self) -> Result<Vec<Store>> {
        let (mut tables, mut directories) = (Vec::new(), vec![(self.root.clone(), 0)]);
        while let Some((directory, depth)) = directories.pop() {
            let names = directory.names("").await?;
            if !names.iter().any(|name| name == "_versions") {
                // LanceDB keeps its catalogue in `__manifest`.
                for name in names
                    .iter()
                    .filter(|name| depth < DEEPEST_TABLE && !name.starts_with('.') && !name.starts_with("__"))
                {
                    directories.push((directory.child(name)?, depth + 1));
                }
            } else if directory.names("_versions").await?.iter().any(|name| name.ends_with(".manifest")) {
                // A table that two links lead to is maintained once, under its real name.
                tables.push(if directory.is_local() { directory.open_other(&directory.uri())? } else { directory });
            }
        }
        tables.sort_by_key(Store::uri);
        tables.dedup_by_key(|table| table.uri());
        if tables.is_empty() { Err(Error::NoTables { uri: self.root.uri() }) } else { Ok(tables) }
    }

    async fn compact(&mut self, store: &Store) -> Result<Option<Report>> {
        self.engine.workers.check()?;
        let table = Table::open_store(store.clone()).await?;
        let fingerprint = table.latest().await?.fingerprint();
        if self.idle.get(&store.uri()) == Some(&fingerprint) {
            return Ok(None);
        }
        let report = self.engine.compact(&table, &self.options).await?;
        if report.commits.is_empty() {
            self.idle.insert(store.uri(), fingerprint);
        }
        Ok(Some(report).filter(|report| !report.commits.is_empty() || !report.held_back.is_empty()))
    }

    /// What each table needs of the others.
    async fn shared_files(&self, stores: &[Store]) -> Result<References> {
        let mut shared = References::default();
        let has_bases = |snapshot: &Snapshot| snapshot.base_paths().next().is_some();
        for store in stores {
            let (mut needed, own) = (References::default(), store.name_of(""));
            for table in branch_tables(store).await?.into_iter().chain([Table::open_store(store.clone()).await?]) {
                self.engine.add_versions(&mut needed, &table, &mut BTreeSet::new(), has_bases).await?;
            }
            shared.absorb(needed, |name| !name.starts_with(&own));
        }
        Ok(shared)
    }
}
