//! Finds the shallow clones of a table, and the files that they need.
//!
//! A clone reads its source's files through a base path, and the source has no record of it. So we look at the tables
//! around the source. One manifest shows whether a table has base paths, and only the tables whose base paths may lead
//! to the source are read in full. Where vended credentials reach only the table itself, we look at the tables of its
//! namespace instead, each with its own credentials.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use lancepack_catalog::Catalog;
use lancepack_store::{Store, Workers};
use lancepack_table::Table;

use super::Member;
use super::neighbours::{Area, TableClone, doubt};
use super::registered::list_namespace;
use super::walk::is_foreign_directory;
use crate::Result;

/// What is known of the tables around those that are being cleaned up.
pub(crate) struct CloneSearch {
    catalog: Catalog,
    /// Whether the search serves the cleanups of many tables.
    is_of_pass: bool,
    /// The directory of a database, which is searched to any depth.
    database: Option<Store>,
    /// The tables in the database that lie inside others.
    nested: Vec<Store>,
    /// The tables of a pass that lie under no common directory.
    scattered: Vec<Member>,
    areas: HashMap<String, Area>,
    /// Whether vended credentials fail to reach each directory that has been tried.
    is_denied: HashMap<String, bool>,
    /// The tables that were found through the namespace.
    registered: Area,
    has_all_registered: bool,
}

impl CloneSearch {
    pub(crate) fn new(catalog: &Catalog) -> Self {
        let (nested, scattered, areas, is_denied, registered) = Default::default();
        let catalog = catalog.clone();
        Self {
            catalog,
            is_of_pass: false,
            database: None,
            nested,
            scattered,
            areas,
            is_denied,
            registered,
            has_all_registered: false,
        }
    }

    /// A search that covers all `members` of a database, and all of its `directory` if it has one.
    pub(crate) fn within(catalog: &Catalog, directory: Option<&Store>, members: &[Member]) -> Self {
        let stores = || members.iter().filter_map(Member::store);
        let names: HashSet<_> = stores().map(Store::name).collect();
        let nested = stores().filter(|member| member.ancestors().any(|above| names.contains(&above.name())));
        Self {
            is_of_pass: true,
            database: directory.cloned(),
            nested: nested.cloned().collect(),
            scattered: if directory.is_none() { members.to_vec() } else { Vec::new() },
            ..Self::new(catalog)
        }
    }

    /// The tables that may need files of `table`. `inside` are the tables nested in its directory.
    ///
    /// It fails if a table or a directory cannot be read, since that may be a clone that needs any file.
    pub(crate) async fn clones_of(
        &mut self,
        workers: &Workers,
        table: &Table,
        inside: &[Store],
    ) -> Result<Vec<TableClone>> {
        let (main, _) = table.main_directory().await?;
        let database = self.database.clone().filter(|database| database.name() != main.name());
        let mut roots = main.enclosing();
        roots.retain(|root| !database.as_ref().is_some_and(|database| database.contains(root)));
        let mut clones = Vec::new();
        let is_confined = main.options().is_vended() && self.remove_denied(&mut roots).await;
        if is_confined && (self.registered.is_due(self.is_of_pass) || !self.has_all_registered) {
            let members =
                list_namespace(&self.catalog, "").await.map_err(|cause| doubt("the namespace", &cause.into()))?;
            (self.registered, self.has_all_registered) = (Area::of(members, &self.registered).await, true);
        } else if !self.has_all_registered && !self.scattered.is_empty() {
            self.registered = Area::of(std::mem::take(&mut self.scattered), &Area::default()).await;
        }
        clones.extend(self.registered.clones_of(workers, &main.name()).await?);
        roots.extend(database.iter().chain(&self.nested).chain(inside).cloned());
        if database.is_none() {
            for name in main.directories().await?.into_iter().filter(|name| is_foreign_directory(name)) {
                roots.push(main.child(&name)?);
            }
        }
        for root in roots {
            let is_database = database.as_ref().is_some_and(|database| database.name() == root.name());
            let area = self.areas.entry(root.name()).or_default();
            if area.is_due(is_database || (self.is_of_pass && self.database.is_none())) {
                *area = Area::walk(workers, &root, is_database, area).await?;
            }
            clones.extend(area.clones_of(workers, &main.name()).await?);
        }
        clones.sort_by(|a, b| a.uri.cmp(&b.uri));
        clones.dedup_by(|a, b| a.uri == b.uri);
        Ok(clones)
    }

    /// Takes out the `directories` that their credentials do not reach, and returns whether there were any.
    async fn remove_denied(&mut self, directories: &mut Vec<Store>) -> bool {
        for directory in &*directories {
            if let Entry::Vacant(untried) = self.is_denied.entry(directory.name()) {
                untried.insert(directory.is_denied().await);
            }
        }
        directories.extract_if(.., |directory| self.is_denied[&directory.name()]).count() > 0
    }
}
