//! Finds tables in a directory namespace: `NAME.lance` at its root, and whatever its `__manifest` registers.

use std::collections::BTreeSet;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};
use lancepack_store::Store;
use lancepack_table::{Committer, ManifestDirectory, PlainCommitter, Protocol, Publication, Result, Version};

use super::Registry;
use super::properties::Properties;
use crate::{Address, Error, TableId};

/// A directory namespace without a `__manifest` leaves this file in a table that has been deregistered.
pub const DEREGISTERED_MARKER: &str = ".lance-deregistered";
/// With this property, pylance 6 kept the record of each table's versions in `__manifest`.
const VERSIONS_IN_REGISTRY: &str = "table_version_storage_enabled";
const EXTENSION: &str = ".lance";
const REQUESTS_AT_ONCE: usize = 16;

#[derive(Debug)]
pub(crate) struct Directory {
    root: Address,
    has_registry: bool,
    lists_root: bool,
    /// Whether the registry counts before the directory's names, for a table at the root.
    prefers_registry: bool,
}

/// Commits for a namespace that tracks versions. Its record is the listing of the manifests, so a plain put obeys it.
#[derive(Debug)]
struct Tracked;

#[async_trait]
impl Committer for Tracked {
    fn protocol(&self) -> Protocol {
        Protocol::DirectoryNamespace
    }

    async fn publish(&self, manifests: &ManifestDirectory, version: Version, manifest: Bytes) -> Result<Publication> {
        PlainCommitter.publish(manifests, version, manifest).await
    }
}

impl Directory {
    pub(super) fn new(mut properties: Properties) -> Result<Self> {
        let mut options = properties.options.clone();
        options.storage_options.extend(properties.take_under("storage."));
        let mut root = Address::parse(&properties.required("root")?, |uri| Store::open(uri, &options))?;
        if properties.switch("table_version_tracking_enabled", false)? && root.protocol() == Protocol::Plain {
            root = root.committing_through(Tracked);
        }
        if properties.switch(VERSIONS_IN_REGISTRY, false)? {
            let problem = "needs the client of pylance 6, which only Python can pass";
            return Err(Error::bad_property(VERSIONS_IN_REGISTRY, problem));
        }
        let has_registry = properties.switch("manifest_enabled", true)?;
        let lists_root = properties.switch("dir_listing_enabled", true)?;
        let prefers_registry = properties.switch("dir_listing_to_manifest_migration_enabled", false)?;
        properties.warn_of_the_rest();
        Ok(Self { root, has_registry, lists_root, prefers_registry })
    }

    pub(super) fn root(&self) -> &Store {
        self.root.store()
    }

    async fn registry(&self) -> Result<Registry> {
        if self.has_registry { Registry::read(self.root()).await } else { Ok(Registry::default()) }
    }

    fn address(&self, id: &TableId, location: &str) -> Result<Address> {
        let store = self.root().child(location)?;
        // This follows the links on a local disk.
        Ok(self.root.beside(store.open_other(&store.uri())?).named(id.clone()))
    }

    /// The location of a table at the root by the directory's names alone, if there is such a table.
    async fn listed(&self, id: &TableId) -> Result<Option<String>> {
        let [name] = &id[..] else { return Ok(None) };
        let location = format!("{name}{EXTENSION}");
        if !self.lists_root || name.contains('/') {
            return Ok(None);
        }
        let names = self.root().names(&location).await?;
        Ok((!names.is_empty() && !names.iter().any(|name| name == DEREGISTERED_MARKER)).then_some(location))
    }

    async fn locate(&self, registry: &Registry, id: &TableId) -> Result<Option<Address>> {
        let location = match registry.tables().get(id).cloned() {
            Some(location) if self.prefers_registry => Some(location),
            registered => self.listed(id).await?.or(registered),
        };
        location.map(|location| self.address(id, &location)).transpose()
    }

    /// Each of `readings` that is a table.
    pub(super) async fn find(&self, readings: Vec<TableId>) -> Result<Vec<(TableId, Address)>> {
        let mut found = Vec::new();
        let registry = if readings.is_empty() { Registry::default() } else { self.registry().await? };
        for id in readings {
            found.extend(self.locate(&registry, &id).await?.map(|address| (id, address)));
        }
        Ok(found)
    }

    /// The tables at any depth in the namespace `top`. A table may be there under several names.
    pub(super) async fn tables(&self, top: &TableId) -> Result<Vec<(TableId, Result<Address>)>> {
        let registry = &self.registry().await?;
        let mut ids = BTreeSet::from_iter(registry.tables().keys().cloned());
        if top.is_empty() && self.lists_root {
            let directories = self.root().directories().await?;
            let names = directories.iter().filter_map(|directory| directory.strip_suffix(EXTENSION));
            ids.extend(names.map(|name| top.child(name.to_owned())));
        }
        let ids = Vec::from_iter(ids.into_iter().filter(|id| id.len() > top.len() && id.starts_with(top)));
        let locate =
            |id: TableId| async move { self.locate(registry, &id).await.transpose().map(|address| (id, address)) };
        let found: Vec<_> = stream::iter(ids).map(locate).buffered(REQUESTS_AT_ONCE).collect().await;
        Ok(found.into_iter().flatten().collect())
    }
}
