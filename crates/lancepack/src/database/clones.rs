//! Finds the shallow clones of a table, and the files that they need.
//!
//! A clone reads its source's files through a base path, and the source has no record of it. So we look at the tables
//! around the source. One manifest shows whether a table has base paths, and only the tables whose base paths may lead
//! to the source are read in full.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use lancepack_core::ErrorKind;
use lancepack_store::{Store, Workers};
use lancepack_table::{Error as TableError, Table};
use tokio::sync::OnceCell;

use super::walk::{Place, Visit, is_foreign_directory, walk};
use crate::files::{FileSet, add_files_of_clone};
use crate::{Error, Result};

/// A table's directory may be a home directory or a whole bucket, so the search enters at most this many.
const MOST_ENTERED_ON_DISK: usize = 2000;
const MOST_ENTERED_IN_BUCKET: usize = 200;
/// A prefix that starts with this many files of its own is not listed further. Such a prefix is unlikely to hold
/// tables.
const HEAP_FILES: usize = 1000;
/// About how many times a pass over a database lists the database again, to find new tables.
const LOOKS_IN_A_PASS: usize = 100;

/// A table that may be a clone, and the files that it needs outside its own directory.
pub(crate) struct TableClone {
    pub uri: String,
    pub needed: Arc<FileSet>,
}

/// What is known of the tables around those that are being cleaned up.
#[derive(Default)]
pub(crate) struct CloneSearch {
    /// The directory of a database, which is searched to any depth.
    database: Option<Store>,
    /// The tables in the database that lie inside others.
    nested: Vec<Store>,
    areas: HashMap<String, Area>,
}

/// The tables under one directory.
#[derive(Default)]
struct Area {
    tables: HashMap<String, Arc<Neighbour>>,
    /// The tables with base paths, each with the names of the tables that those lead to. `None` stands for any table.
    borrowers: Vec<(Arc<Neighbour>, Option<HashSet<String>>)>,
    /// A directory that could not be looked into.
    failure: Option<(String, Arc<Error>)>,
    uses_since_walk: usize,
}

struct Neighbour {
    table: Table,
    /// The base paths of all branches, or `None` if some branch has no readable manifest.
    base_paths: Option<Vec<String>>,
    needed: OnceCell<Result<Arc<FileSet>, Arc<Error>>>,
}

impl CloneSearch {
    /// A search that covers all of a database, whose tables are `members`.
    pub(crate) fn within<'a>(database: &Store, members: impl Iterator<Item = &'a Store> + Clone) -> Self {
        let names: HashSet<_> = members.clone().map(Store::name).collect();
        let nested = members.filter(|member| member.ancestors().any(|above| names.contains(&above.name())));
        Self { database: Some(database.clone()), nested: nested.cloned().collect(), ..Default::default() }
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
        roots.extend(database.iter().chain(&self.nested).chain(inside).cloned());
        if database.is_none() {
            for name in main.directories().await?.into_iter().filter(|name| is_foreign_directory(name)) {
                roots.push(main.child(&name)?);
            }
        }
        let mut clones = Vec::new();
        for root in roots {
            let is_database = database.as_ref().is_some_and(|database| database.name() == root.name());
            let area = self.areas.entry(root.name()).or_default();
            area.uses_since_walk += 1;
            if !is_database || area.uses_since_walk * LOOKS_IN_A_PASS >= area.tables.len() {
                *area = Area::walk(workers, &root, is_database, &area.tables).await?;
            }
            clones.extend(area.clones_of(workers, &main.name()).await?);
        }
        clones.sort_by(|a, b| a.uri.cmp(&b.uri));
        clones.dedup_by(|a, b| a.uri == b.uri);
        Ok(clones)
    }
}

impl Area {
    /// Finds the tables under `root`. The `known` tables cost no request.
    async fn walk(
        workers: &Workers,
        root: &Store,
        is_unbounded: bool,
        known: &HashMap<String, Arc<Neighbour>>,
    ) -> Result<Self> {
        let most_entered = match root.is_local() {
            _ if is_unbounded => usize::MAX,
            true => MOST_ENTERED_ON_DISK,
            false => MOST_ENTERED_IN_BUCKET,
        };
        let visit = |place: Place| look_at(known.get(&place.store.name()).cloned(), place, is_unbounded);
        let mut area = Self::default();
        for (Place { store, .. }, outcome) in walk(workers, root, most_entered, visit).await?.finds {
            match outcome {
                Ok(neighbour) => _ = area.tables.insert(store.name(), neighbour),
                Err(error) => _ = area.failure.get_or_insert((store.uri(), Arc::new(error))),
            }
        }
        for neighbour in
            area.tables.values().filter(|each| each.base_paths.as_ref().is_none_or(|paths| !paths.is_empty()))
        {
            area.borrowers.push((neighbour.clone(), area.sources_of(neighbour)));
        }
        area.borrowers.sort_by_key(|(neighbour, _)| neighbour.table.store().name());
        Ok(area)
    }

    /// The names of the tables that a table's base paths lead to. Returns `None`, for any table, if a path is relative
    /// or leads to no known table, since it may be another spelling of a table's path.
    fn sources_of(&self, neighbour: &Neighbour) -> Option<HashSet<String>> {
        let mut sources = HashSet::new();
        for path in neighbour.base_paths.as_ref()? {
            let base = match neighbour.table.store().open_other(path) {
                Err(error) if error.kind() == ErrorKind::Unsupported => continue,
                Ok(base) if path.starts_with('/') || path.contains(":/") => base,
                _ => return None,
            };
            let at_or_above = base.ancestors().map(|above| above.name()).chain([base.name()]);
            let tables = Vec::from_iter(at_or_above.filter(|name| self.tables.contains_key(name)));
            sources.extend(Some(tables).filter(|tables| !tables.is_empty())?);
        }
        Some(sources)
    }

    async fn clones_of(&self, workers: &Workers, source: &String) -> Result<Vec<TableClone>> {
        let doubt = |location: &str, cause: &Arc<Error>| match cause.kind() {
            ErrorKind::Cancelled => lancepack_core::Error::Cancelled.into(),
            _ => Error::PossibleClone { location: location.to_owned(), source: cause.clone() },
        };
        if let Some((location, cause)) = &self.failure {
            return Err(doubt(location, cause));
        }
        let mut clones = Vec::new();
        for (neighbour, sources) in &self.borrowers {
            let store = neighbour.table.store();
            if store.name() != *source && sources.as_ref().is_none_or(|sources| sources.contains(source)) {
                let needed = neighbour.needed.get_or_init(|| borrowed_files(workers, &neighbour.table)).await;
                let needed = needed.clone().map_err(|cause| doubt(&store.uri(), &cause))?;
                clones.push(TableClone { uri: store.uri(), needed });
            }
        }
        Ok(clones)
    }
}

async fn look_at(known: Option<Arc<Neighbour>>, place: Place, is_unbounded: bool) -> Result<Visit<Arc<Neighbour>>> {
    let Place { store, path } = place;
    // Another user's directory, such as that of a database server, must not stop the cleanup of every table beside it.
    let is_named_as_table = |name: &String| name.ends_with(".lance") || name.contains('$');
    if known.is_some() || (path.last().is_some_and(|name| !is_named_as_table(name)) && store.is_forbidden()) {
        return Ok(Visit { found: known, directories: Vec::new() });
    }
    let neighbour = match read_base_paths(&store).await {
        Err(Error::Table { source: TableError::NotATable { .. } }) => None,
        neighbour => Some(Arc::new(neighbour?)),
    };
    let is_passed_over = !path.is_empty() && (neighbour.is_some() || (!is_unbounded && is_heap(&store).await?));
    let mut directories = if is_passed_over { Vec::new() } else { store.directories().await? };
    directories.retain(|name| neighbour.is_none() || is_foreign_directory(name));
    Ok(Visit { found: neighbour, directories })
}

async fn is_heap(directory: &Store) -> Result<bool> {
    if directory.is_local() {
        return Ok(false);
    }
    let first = directory.list_until("", |files| files.len() == HEAP_FILES).await?;
    Ok(first.len() == HEAP_FILES && first.iter().all(|file| !file.path.contains('/')))
}

async fn read_base_paths(store: &Store) -> Result<Neighbour> {
    let table = Table::open_store(store.clone()).await?;
    let mut base_paths = table.clone().skip_first_refresh().known_base_paths().await?;
    // The branches of a table that was copied still lead to the original.
    for branch in Table::branch_directories(store).await? {
        let of_branch = match Table::open_store(branch).await {
            Err(TableError::NotATable { .. }) => continue,
            branch => branch?.skip_first_refresh().known_base_paths().await?,
        };
        base_paths = base_paths.zip(of_branch).map(|(paths, more)| [paths, more].concat());
    }
    Ok(Neighbour { table, base_paths, needed: OnceCell::new() })
}

async fn borrowed_files(workers: &Workers, table: &Table) -> Result<Arc<FileSet>, Arc<Error>> {
    let mut all = FileSet::default();
    match add_files_of_clone(workers, &mut all, table).await {
        // A table that has been dropped since it was found needs nothing.
        Err(error) if !table.versions().await.is_ok_and(|versions| versions.is_empty()) => return Err(Arc::new(error)),
        _ => {}
    }
    let own = table.store().name_of("");
    let mut borrowed = FileSet::default();
    borrowed.absorb(all, |name| !name.starts_with(&own));
    Ok(Arc::new(borrowed))
}
