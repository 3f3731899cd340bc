//! Namespaces: catalogues that know each table by a name, and may vend its credentials and decide its commits.

mod client;
mod directory;
mod properties;
mod registry;
mod rest;
mod service;
mod versions;

use std::collections::BTreeMap;
use std::sync::Arc;

use lancepack_store::{Store, StoreOptions};
use lancepack_table::Result;

pub use self::client::{NamespaceClient, Operation};
pub use self::directory::DEREGISTERED_MARKER;
use self::directory::Directory;
use self::properties::Properties;
pub use self::registry::Registry;
use self::rest::RestClient;
use self::service::Service;
use crate::{Address, Error, TableId};

/// Which namespace to use. Its debug form shows no property, since one may be a credential.
#[derive(Clone, derive_more::Debug)]
#[debug("Namespace")]
pub struct Namespace(Kind);

#[derive(Clone)]
enum Kind {
    Directory(BTreeMap<String, String>),
    Rest(BTreeMap<String, String>),
    Client(Arc<dyn NamespaceClient>),
}

impl Namespace {
    /// A namespace of the kind `dir` or `rest`, with the properties that Lance takes for it.
    pub fn new(kind: &str, properties: BTreeMap<String, String>) -> Result<Self> {
        match kind.trim().to_lowercase().as_str() {
            "dir" => Ok(Self(Kind::Directory(properties))),
            "rest" => Ok(Self(Kind::Rest(properties))),
            _ => Err(Error::UnknownKind { kind: kind.to_owned() }.into()),
        }
    }

    /// The namespace that `client` speaks to.
    pub fn of_client(client: Arc<dyn NamespaceClient>) -> Self {
        Self(Kind::Client(client))
    }

    pub(crate) fn connect(&self, options: &StoreOptions) -> Result<Connection> {
        let service = |client| Connection::Service(Service::new(client, options));
        Ok(match &self.0 {
            Kind::Directory(given) => Connection::Directory(Directory::new(Properties::new(given, options))?),
            Kind::Rest(given) => service(Arc::new(RestClient::new(Properties::new(given, options))?)),
            Kind::Client(client) => service(client.clone()),
        })
    }
}

/// A table that a namespace lists, or a child namespace that cannot be listed.
#[derive(Debug)]
#[non_exhaustive]
pub struct Listed {
    /// The name in the namespace.
    pub id: TableId,
    /// Where the table is, or why that is not known.
    pub address: Result<Address>,
}

#[derive(Debug)]
pub(crate) enum Connection {
    Directory(Directory),
    Service(Service),
}

impl Connection {
    pub(crate) fn root(&self) -> Option<&Store> {
        if let Self::Directory(directory) = self { Some(directory.root()) } else { None }
    }

    /// The table that a user calls `name`. It fails if several may be meant.
    pub(crate) async fn find(&self, name: &str) -> Result<Option<(TableId, Address)>> {
        let readings = TableId::readings(name);
        let mut found = match self {
            Self::Directory(directory) => directory.find(readings).await?,
            Self::Service(service) => service.find(readings).await?,
        };
        // A server may read the `$` in a name as a separator, so that two readings lead to one table.
        found.dedup_by(|(_, a), (_, b)| a.store().name() == b.store().name());
        if found.len() > 1 {
            let tables = found.iter().map(|(id, _)| id.quoted()).collect();
            return Err(Error::AmbiguousName { name: name.to_owned(), tables }.into());
        }
        Ok(found.pop())
    }

    pub(crate) async fn tables(&self, name: &str) -> Result<Vec<Listed>> {
        if let Some((id, address)) = self.find(name).await? {
            return Ok(vec![Listed { id, address: Ok(address) }]);
        }
        for parent in if name.is_empty() { vec![TableId::default()] } else { TableId::readings(name) } {
            let tables = match self {
                Self::Directory(directory) => directory.tables(&parent).await?,
                Self::Service(service) => service.tables(&parent).await?,
            };
            if !tables.is_empty() {
                return Ok(Vec::from_iter(tables.into_iter().map(|(id, address)| Listed { id, address })));
            }
        }
        Ok(Vec::new())
    }
}
