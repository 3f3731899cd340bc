//! Where a table is, and how it commits.

use std::sync::Arc;

use lancepack_store::Store;
use lancepack_table::{Committer, PlainCommitter, Protocol, Result, Table};

use crate::dynamodb::{DynamoDb, split_uri};
use crate::{CommitLock, Error, LockCommitter, StagedCommitter, TableId};

/// All that is needed to open a table. Nothing need be there.
#[derive(Debug, Clone)]
pub struct Address {
    store: Store,
    committer: Arc<dyn Committer>,
    id: Option<TableId>,
}

impl Address {
    /// The address that a path or a URI stands for. `open` is given that without any DynamoDB table.
    pub(crate) fn parse(uri: &str, open: impl FnOnce(&str) -> lancepack_core::Result<Store>) -> Result<Self> {
        let Some((plain, table)) = split_uri(uri)? else { return Ok(open(uri)?.into()) };
        let address = Self::from(open(&plain)?);
        let record = DynamoDb::new(&address.store, table);
        Ok(address.committing_through(StagedCommitter::new(record)))
    }

    pub(crate) fn committing_through(self, committer: impl Committer + 'static) -> Self {
        Self { committer: Arc::new(committer), ..self }
    }

    pub(crate) fn named(self, id: TableId) -> Self {
        Self { id: Some(id), ..self }
    }

    /// Fails if there is a lock, and a catalogue decides the commits already.
    pub(crate) fn locked_by(self, lock: Option<&Arc<dyn CommitLock>>) -> Result<Self> {
        match lock {
            None => Ok(self),
            Some(lock) if self.protocol() == Protocol::Plain => {
                Ok(self.committing_through(LockCommitter(lock.clone())))
            }
            Some(_) => Err(Error::LockWithCatalog { table: self.name() }.into()),
        }
    }

    /// The directory.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The way in which the table commits.
    pub fn protocol(&self) -> Protocol {
        self.committer.protocol()
    }

    /// The table's name in its namespace, or else its path or URI.
    pub fn name(&self) -> String {
        self.id.as_ref().map_or_else(|| self.protocol().uri_of(&self.store), TableId::to_string)
    }

    /// The address of another table in the database at this address.
    #[must_use]
    pub fn beside(&self, store: Store) -> Self {
        Self { store, committer: self.committer.clone(), id: None }
    }

    /// Opens the table. Fails with [`NotATable`](lancepack_table::Error::NotATable) if it has no version.
    pub async fn open(&self) -> Result<Table> {
        let table = Table::open_with(self.store.clone(), self.committer.clone()).await?;
        Ok(self.id.iter().fold(table, |table, id| table.named(id.to_string())))
    }
}

impl From<Store> for Address {
    fn from(store: Store) -> Self {
        Self { store, committer: Arc::new(PlainCommitter), id: None }
    }
}
