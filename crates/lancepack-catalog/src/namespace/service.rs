//! Finds tables in a namespace that answers requests.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use lancepack_core::Cause;
use lancepack_store::{Store, StoreOptions, Vendor};
use lancepack_table::Result;
use serde::Deserialize;
use serde_json::json;

use super::client::Subject;
use super::versions::ManagedVersions;
use super::{NamespaceClient, Operation};
use crate::error::unless;
use crate::retry::patiently;
use crate::{Address, Failure, FailureKind, StagedCommitter, TableId};

const PAGE_NAMES: usize = 1000;
const MOST_PAGES: usize = 100_000;
const DEEPEST_NAMESPACE: usize = 32;
const REQUESTS_AT_ONCE: usize = 8;

#[derive(Debug)]
pub(crate) struct Service {
    client: Arc<dyn NamespaceClient>,
    options: StoreOptions,
    /// The first bucket that was opened without vended options. Other tables share its connections and credentials.
    bucket: OnceLock<Store>,
}

#[derive(Deserialize)]
struct Description {
    location: String,
    storage_options: Option<BTreeMap<String, String>>,
    managed_versioning: Option<bool>,
}

#[derive(Deserialize)]
struct Page {
    #[serde(alias = "namespaces")]
    tables: Vec<String>,
    page_token: Option<String>,
}

/// Asks for the description of one table.
struct Describer {
    table: Subject,
    options: StoreOptions,
}

impl Describer {
    async fn describe(&self) -> Result<Description, Failure> {
        patiently(&self.options, || self.table.ask(Operation::DescribeTable, json!({ "vend_credentials": true }))).await
    }
}

#[async_trait]
impl Vendor for Describer {
    async fn vend(&self) -> Result<Option<BTreeMap<String, String>>, Cause> {
        Ok(self.describe().await?.storage_options.filter(|options| !options.is_empty()))
    }
}

impl Service {
    pub(super) fn new(client: Arc<dyn NamespaceClient>, options: &StoreOptions) -> Self {
        Self { client, options: options.clone(), bucket: OnceLock::new() }
    }

    fn subject(&self, id: &TableId) -> Subject {
        Subject { client: self.client.clone(), id: id.clone() }
    }

    /// The first of `readings` if there is such a table, which takes one request, and otherwise any of the others.
    pub(super) async fn find(&self, readings: Vec<TableId>) -> Result<Vec<(TableId, Address)>> {
        let mut found = Vec::new();
        for (position, id) in readings.into_iter().enumerate() {
            let description = match self.describer(&id).describe().await {
                // A server may not take an id of this many names.
                Err(failure) if matches!(failure.kind, FailureKind::Missing | FailureKind::Invalid) => {
                    tracing::info!(%failure, "found no table");
                    continue;
                }
                description => description?,
            };
            found.push((id.clone(), self.address(id, description)?));
            if position == 0 {
                break;
            }
        }
        Ok(found)
    }

    fn describer(&self, id: &TableId) -> Describer {
        Describer { table: self.subject(id), options: self.options.clone() }
    }

    fn address(&self, id: TableId, description: Description) -> Result<Address> {
        let Description { location, storage_options, managed_versioning } = description;
        let vended = storage_options.filter(|options| !options.is_empty());
        let vended = vended.map(|vended| self.options.with_vended(vended, Arc::new(self.describer(&id)))).transpose();
        let vended =
            vended.map_err(|cause| Failure::new(FailureKind::Invalid, cause).of(format!("cannot open {id}")))?;
        let mut address = Address::parse(&location, |uri| match (&vended, self.bucket.get()) {
            (None, Some(bucket)) => bucket.open_other(uri),
            (vended, _) => Store::open(uri, vended.as_ref().unwrap_or(&self.options)),
        })?;
        if vended.is_none() && !address.store().is_local() {
            self.bucket.get_or_init(|| address.store().clone());
        }
        if managed_versioning == Some(true) {
            let record = ManagedVersions::new(self.subject(&id), address.store(), &location)?;
            address = address.committing_through(StagedCommitter::new(record));
        }
        Ok(address.named(id))
    }

    /// The tables at any depth in the namespace `top`. There are none if there is no such namespace.
    pub(super) async fn tables(&self, top: &TableId) -> Result<Vec<(TableId, Result<Address>)>> {
        let (mut ids, mut found, mut parents) = (Vec::new(), Vec::new(), vec![top.clone()]);
        while let Some(parent) = parents.pop() {
            match self.children(&parent).await {
                Ok((tables, namespaces)) => {
                    ids.extend(tables.into_iter().map(|name| parent.child(name)));
                    parents.extend(namespaces.into_iter().map(|name| parent.child(name)));
                }
                Err(failure) if parent == *top => return Err(failure.into()),
                Err(failure) => found.push((parent, Err(failure.into()))),
            }
        }
        let describe =
            |id: TableId| async move { (unless(FailureKind::Missing, self.describer(&id).describe().await), id) };
        let descriptions: Vec<_> = stream::iter(ids).map(describe).buffered(REQUESTS_AT_ONCE).collect().await;
        // A table that has been dropped since it was listed has no description.
        for (description, id) in descriptions.into_iter().filter_map(|(answer, id)| Some((answer.transpose()?, id))) {
            let address = description.map_err(Into::into).and_then(|description| self.address(id.clone(), description));
            found.push((id, address));
        }
        Ok(found)
    }

    /// The names of the tables and of the namespaces directly in `parent`.
    async fn children(&self, parent: &TableId) -> Result<(BTreeSet<String>, BTreeSet<String>), Failure> {
        if parent.len() > DEEPEST_NAMESPACE {
            let problem = format!("it lies more than {DEEPEST_NAMESPACE} namespaces deep");
            return Err(Failure::new(FailureKind::Unsupported, problem).of(format!("cannot list {parent}")));
        }
        let (tables, namespaces) =
            futures::join!(self.names(parent, Operation::ListTables), self.names(parent, Operation::ListNamespaces));
        // Some catalogues have no child namespaces, and some have tables at one depth only.
        let is_not_offered = |failure: &Failure| {
            matches!(failure.kind, FailureKind::Unsupported | FailureKind::Invalid | FailureKind::Missing)
        };
        match (tables, namespaces) {
            (Ok(tables), Err(failure)) if is_not_offered(&failure) => Ok((tables, BTreeSet::new())),
            (Err(failure), Ok(namespaces)) if is_not_offered(&failure) && !namespaces.is_empty() => {
                Ok((BTreeSet::new(), namespaces))
            }
            (Err(failure), _) if failure.kind == FailureKind::Missing && !parent.is_empty() => Ok(Default::default()),
            (tables, namespaces) => Ok((tables?, namespaces?)),
        }
    }

    async fn names(&self, parent: &TableId, operation: Operation) -> Result<BTreeSet<String>, Failure> {
        let (subject, mut names, mut tokens, mut token) = (self.subject(parent), BTreeSet::new(), HashSet::new(), None);
        loop {
            let request = json!({ "page_token": token, "limit": PAGE_NAMES });
            let page: Page = patiently(&self.options, || subject.ask(operation, request.clone())).await?;
            names.extend(page.tables);
            token = page.page_token.filter(|token| !token.is_empty());
            match &token {
                None => return Ok(names),
                Some(token) if tokens.insert(token.clone()) && tokens.len() < MOST_PAGES => {}
                Some(_) => {
                    let failure = Failure::new(FailureKind::Unavailable, "the pages of its answer do not end");
                    return Err(failure.of(format!("the namespace failed {operation:?}")));
                }
            }
        }
    }
}
