//! Turns what a user calls a table into the table.

use std::sync::Arc;

use lancepack_store::{Store, StoreOptions};
use lancepack_table::{Error as TableError, Result, Table};

use crate::namespace::Connection;
use crate::{Address, CommitLock, Error, Listed, Namespace};

/// How tables are found, and what decides their commits. The default finds each by its path or URI.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct CatalogOptions {
    /// The namespace in which tables are looked up by their names.
    pub namespace: Option<Namespace>,
    /// The lock that the tables' other writers hold for each commit.
    pub commit_lock: Option<Arc<dyn CommitLock>>,
}

/// Finds tables: in a namespace if it has one, and otherwise at their paths or URIs. Clones share their connections.
#[derive(Debug, Clone)]
pub struct Catalog {
    options: StoreOptions,
    namespace: Option<Arc<Connection>>,
    lock: Option<Arc<dyn CommitLock>>,
}

impl Catalog {
    /// Checks the namespace's properties, and makes no request.
    pub fn new(options: &CatalogOptions, store_options: &StoreOptions) -> Result<Self> {
        let namespace = options.namespace.as_ref().map(|namespace| namespace.connect(store_options)).transpose()?;
        Ok(Self {
            options: store_options.clone(),
            namespace: namespace.map(Arc::new),
            lock: options.commit_lock.clone(),
        })
    }

    /// Whether tables go by their names in a namespace.
    pub fn has_namespace(&self) -> bool {
        self.namespace.is_some()
    }

    /// The directory under which a directory namespace has its tables.
    pub fn root(&self) -> Option<&Store> {
        self.namespace.as_ref()?.root()
    }

    /// The address of a path or a URI, which may be `s3+ddb://`. The namespace is not asked.
    pub fn address_of(&self, uri: &str) -> Result<Address> {
        Address::parse(uri, |uri| Store::open(uri, &self.options))?.locked_by(self.lock.as_ref())
    }

    /// The address of a table by its name, such as `team.docs`, or without a namespace by its path or URI.
    ///
    /// A name may end in `/tree/BRANCH`, as a path may. That branch is returned beside the address of the main branch.
    pub async fn locate<'a>(&self, name: &'a str) -> Result<(Address, Option<&'a str>)> {
        let Some(namespace) = &self.namespace else { return Ok((self.address_of(name)?, None)) };
        let (table, branch) = name.split_once("/tree/").map_or((name, None), |(table, branch)| (table, Some(branch)));
        let address =
            namespace.find(table.trim()).await?.ok_or_else(|| Error::NoSuchTable { name: table.to_owned() })?;
        Ok((address.1.locked_by(self.lock.as_ref())?, branch))
    }

    /// Opens the table that [`locate`](Self::locate) finds.
    pub async fn open(&self, name: &str) -> Result<Table> {
        match self.locate(name).await? {
            (address, Some(branch)) => address.open().await?.branch(branch).await,
            (address, None) => match address.open().await {
                Err(TableError::NotATable { .. }) if self.has_namespace() => {
                    Err(Error::OnlyDeclared { name: address.name() }.into())
                }
                outcome => outcome,
            },
        }
    }

    /// The table `name`, or else the tables at any depth in the namespace `name`. An empty name stands for the root.
    ///
    /// Without a namespace there are none. A table or a child namespace that cannot be looked up has its error there.
    pub async fn tables(&self, name: &str) -> Result<Vec<Listed>> {
        let Some(namespace) = &self.namespace else { return Ok(Vec::new()) };
        let mut tables = namespace.tables(name.trim()).await?;
        tables.sort_by(|a, b| a.id.cmp(&b.id));
        let locked = |Listed { id, address }| Listed {
            id,
            address: address.and_then(|address: Address| address.locked_by(self.lock.as_ref())),
        };
        Ok(tables.into_iter().map(locked).collect())
    }
}
