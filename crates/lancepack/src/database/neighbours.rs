//! Reads the tables under a directory or in a namespace, as far as it takes to tell whose files they may need.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use lancepack_catalog::Address;
use lancepack_core::ErrorKind;
use lancepack_store::{Store, Workers};
use lancepack_table::{Error as TableError, Table};
use tokio::sync::OnceCell;

use super::Member;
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
const TABLES_AT_ONCE: usize = 8;

/// A table that may be a clone, and the files that it needs outside its own directory.
pub(crate) struct TableClone {
    pub uri: String,
    pub needed: Arc<FileSet>,
}

/// The tables under one directory, or in a namespace.
#[derive(Default)]
pub(super) struct Area {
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

/// The error for a `location` that cannot be read, and so may hold a clone.
pub(super) fn doubt(location: &str, cause: &Arc<Error>) -> Error {
    match cause.kind() {
        ErrorKind::Cancelled => lancepack_core::Error::Cancelled.into(),
        _ => Error::PossibleClone { location: location.to_owned(), source: cause.clone() },
    }
}

impl Area {
    /// Counts a use, and says whether to look for new tables first. An area that `is_shared` by a pass is not searched
    /// again for every table.
    pub(super) fn is_due(&mut self, is_shared: bool) -> bool {
        self.uses_since_walk += 1;
        !is_shared || self.uses_since_walk * LOOKS_IN_A_PASS >= self.tables.len()
    }

    /// Reads the tables of a namespace. The `known` tables cost no request.
    pub(super) async fn of(members: Vec<Member>, known: &Self) -> Self {
        let read = |Member { name, address, failure, .. }| async move {
            let neighbour = match (failure, address) {
                (Some(failure), _) => Err(failure),
                (None, address) => match address.as_ref().and_then(|address| known.tables.get(&address.store().name()))
                {
                    Some(known) => Ok(known.clone()),
                    None => read_base_paths(&address?).await.map_err(Arc::new).transpose()?,
                },
            };
            Some((name, neighbour))
        };
        let finds: Vec<_> = stream::iter(members).map(read).buffered(TABLES_AT_ONCE).collect().await;
        Self::of_finds(finds.into_iter().flatten())
    }

    /// Finds the tables under `root`. The `known` tables cost no request.
    pub(super) async fn walk(workers: &Workers, root: &Store, is_unbounded: bool, known: &Self) -> Result<Self> {
        let most_entered = match root.is_local() {
            _ if is_unbounded => usize::MAX,
            true => MOST_ENTERED_ON_DISK,
            false => MOST_ENTERED_IN_BUCKET,
        };
        let visit = |place: Place| look_at(known.tables.get(&place.store.name()).cloned(), place, is_unbounded);
        let finds = walk(workers, root, most_entered, visit).await?.finds.into_iter();
        Ok(Self::of_finds(finds.map(|(place, outcome)| (place.store.uri(), outcome.map_err(Arc::new)))))
    }

    fn of_finds(finds: impl Iterator<Item = (String, Result<Arc<Neighbour>, Arc<Error>>)>) -> Self {
        let mut area = Self::default();
        for (location, outcome) in finds {
            match outcome {
                Ok(neighbour) => _ = area.tables.insert(neighbour.table.store().name(), neighbour),
                Err(error) => _ = area.failure.get_or_insert((location, error)),
            }
        }
        for neighbour in
            area.tables.values().filter(|each| each.base_paths.as_ref().is_none_or(|paths| !paths.is_empty()))
        {
            area.borrowers.push((neighbour.clone(), area.sources_of(neighbour)));
        }
        area.borrowers.sort_by_key(|(neighbour, _)| neighbour.table.store().name());
        area
    }

    /// The names of the tables that a table's base paths lead to. Returns `None`, for any table, if a path is relative
    /// or leads to no known table, since it may be another spelling of a table's path.
    fn sources_of(&self, neighbour: &Neighbour) -> Option<HashSet<String>> {
        let mut sources = HashSet::new();
        for path in neighbour.base_paths.as_ref()? {
            let base = match neighbour.table.store().open_other(path) {
                Err(error) if error.kind() == ErrorKind::Unsupported => continue,
                Ok(base) if std::path::Path::new(path).is_absolute() || path.contains(":/") => base,
                _ => return None,
            };
            let at_or_above = base.ancestors().map(|above| above.name()).chain([base.name()]);
            let tables = Vec::from_iter(at_or_above.filter(|name| self.tables.contains_key(name)));
            sources.extend(Some(tables).filter(|tables| !tables.is_empty())?);
        }
        Some(sources)
    }

    pub(super) async fn clones_of(&self, workers: &Workers, source: &String) -> Result<Vec<TableClone>> {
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
    let neighbour = read_base_paths(&store.clone().into()).await?;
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

/// Returns `None` if there is no table at `address`. A table with only staged manifests is no clone, since Lance makes
/// none through a namespace.
async fn read_base_paths(address: &Address) -> Result<Option<Arc<Neighbour>>> {
    match read_neighbour(address).await {
        Err(Error::Table { source: TableError::NotATable { .. } | TableError::OtherProtocol { .. } }) => Ok(None),
        neighbour => Ok(Some(Arc::new(neighbour?))),
    }
}

async fn read_neighbour(address: &Address) -> Result<Neighbour> {
    let table = address.open().await?;
    let mut base_paths = table.clone().skip_first_refresh().known_base_paths().await?;
    // The branches of a table that was copied still lead to the original.
    for branch in Table::branch_directories(address.store()).await? {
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
