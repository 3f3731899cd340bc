//! A directory or a prefix with many tables.

mod clones;
mod discover;
mod selection;
mod walk;

use std::sync::Arc;

use lancepack_store::{Store, Workers};
use lancepack_table::{Error as TableError, Table};

pub(crate) use self::clones::{CloneSearch, TableClone};
pub(crate) use self::discover::{Member, find_tables, tables_near};
pub use self::selection::Selection;
use crate::{Error, Result};

/// A table of a database.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FoundTable {
    /// The table's path from the database.
    pub name: String,
    /// The absolute path or URI of the table, or of the chosen branch.
    pub uri: String,
    /// The table, or why it cannot be opened.
    pub table: Result<Table, Arc<Error>>,
}

/// Opens the chosen tables at or under `root`, in the order of their names. A table that cannot be opened stops no
/// other.
pub(crate) async fn open_all(workers: &Workers, root: &Store, selection: &Selection) -> Result<Vec<FoundTable>> {
    let mut found = Vec::new();
    let patterns = selection.patterns(root)?;
    for member in find_tables(workers, root, |_| false).await? {
        workers.check()?;
        if patterns.choose(&member) {
            found.extend(member.open(selection).await);
        }
    }
    if found.is_empty() { Err(Error::NothingSelected { uri: root.uri() }) } else { Ok(found) }
}

impl Member {
    /// Opens the table on the chosen branch, unless it has no such branch.
    pub(crate) async fn open(&self, selection: &Selection) -> Option<FoundTable> {
        let opened = async {
            let main = Table::open_store(self.store.clone()).await?;
            match &selection.branch {
                Some(name) => main.branch(name).await,
                None => Ok(main),
            }
        };
        let table = match &self.failure {
            Some(error) => Err(error.clone()),
            None => match opened.await {
                Err(TableError::NoSuchBranch { .. }) => return None,
                opened => opened.map_err(|error| Arc::new(error.into())),
            },
        };
        let uri = table.as_ref().map_or(&self.store, Table::store).uri();
        Some(FoundTable { name: self.name.clone(), uri, table })
    }
}
