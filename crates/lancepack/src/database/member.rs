//! One table of a database.

use std::sync::Arc;

use lancepack_catalog::{Address, Listed, TableId};
use lancepack_store::Store;
use lancepack_table::{Error as TableError, Table};

use crate::{Error, Result};

/// A table, or a directory or a namespace that cannot be listed and so may hold one.
#[derive(Debug, Clone)]
pub(crate) struct Member {
    /// The table's name in its catalogue, its path from the database, or its own name if the table itself was named.
    pub name: String,
    /// The table's paths from the database. There are several if symbolic links lead to it.
    pub paths: Vec<String>,
    /// The table's names in its catalogue. If it has any, the name of its directory says nothing about them.
    pub ids: Vec<TableId>,
    /// Where the table is. Only a failure leaves that unknown.
    pub address: Option<Address>,
    pub failure: Option<Arc<Error>>,
    /// Whether reports call the table by `name`, and not by its location.
    pub goes_by_name: bool,
}

/// A table of a database.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FoundTable {
    /// The table's name in its catalogue, or else its path from the database.
    pub name: String,
    /// What opens the table or the chosen branch alone: an absolute path, a URI, or a name in the engine's namespace.
    pub uri: String,
    /// What reports call the table or the chosen branch.
    pub reported_name: String,
    /// The table, or why it cannot be opened.
    pub table: Result<Table, Arc<Error>>,
}

impl From<Listed> for Member {
    fn from(Listed { id, address, .. }: Listed) -> Self {
        let (address, failure) = match address {
            Ok(address) => (Some(address), None),
            Err(error) => (None, Some(Arc::new(error.into()))),
        };
        Self { name: id.to_string(), paths: Vec::new(), ids: vec![id], address, failure, goes_by_name: true }
    }
}

impl Member {
    pub(crate) fn store(&self) -> Option<&Store> {
        self.address.as_ref().map(Address::store)
    }

    /// Opens the table on `branch`. Returns `None` if it has no such branch, or has been declared and not yet written.
    pub(crate) async fn open(&self, branch: Option<&str>) -> Option<FoundTable> {
        let main_uri = self.address.as_ref().map_or_else(|| self.name.clone(), Address::name);
        let opened = match &self.failure {
            Some(error) => Err(error.clone()),
            None => match open_branch(self.address.as_ref()?, branch).await {
                Err(TableError::NoSuchBranch { .. }) => return None,
                Err(TableError::NotATable { .. }) if self.paths.is_empty() => return None,
                opened => opened.map_err(|error| Arc::new(error.into())),
            },
        };
        let uri = opened.as_ref().map_or(main_uri, Table::name);
        let (reported_name, table) = match opened {
            Ok(table) if self.goes_by_name => {
                let below = self.store()?.path_to(table.store()).filter(|below| !below.is_empty());
                let name = below.map_or_else(|| self.name.clone(), |below| format!("{}/{below}", self.name));
                // A namespace has named the table already, and its other branches with it.
                (name.clone(), Ok(if name == uri { table } else { table.named(name) }))
            }
            opened => (if self.goes_by_name { self.name.clone() } else { uri.clone() }, opened),
        };
        Some(FoundTable { name: self.name.clone(), uri, reported_name, table })
    }
}

async fn open_branch(address: &Address, branch: Option<&str>) -> Result<Table, TableError> {
    let main = address.open().await?;
    match branch {
        Some(name) => main.branch(name).await,
        None => Ok(main),
    }
}
