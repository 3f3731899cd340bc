//! Finds the tables under a directory or a prefix.

use std::sync::Arc;

use lancepack_store::{Store, Workers};
use lancepack_table::ManifestDirectory;

use super::walk::{Place, Visit, Walk, is_foreign_directory, walk};
use crate::{Error, Result};

/// A table, or a directory that cannot be listed and so may be one.
#[derive(Debug)]
pub(crate) struct Member {
    /// The table's path from the database, or its own name if the table itself was named.
    pub name: String,
    /// The table's other paths from the database, through symbolic links.
    pub aliases: Vec<String>,
    pub store: Store,
    pub failure: Option<Arc<Error>>,
}

async fn look_into(directory: Store, is_known: bool) -> Result<Visit<()>> {
    if is_known {
        return Ok(Visit { found: Some(()), directories: Vec::new() });
    }
    let mut directories = directory.directories().await?;
    let has_versions = directories.iter().any(|name| name == ManifestDirectory::NAME);
    // Hidden directories are where file systems keep their snapshots and their trash.
    directories.retain(|name| !name.starts_with('.') && (!has_versions || is_foreign_directory(name)));
    Ok(Visit { found: (has_versions && ManifestDirectory::is_in(&directory).await?).then_some(()), directories })
}

/// The tables at any depth under `root`, or at it, in the order of their names. It fails if there is none.
///
/// A directory that `is_known` to be a table with no other inside is not listed.
pub(crate) async fn find_tables(
    workers: &Workers,
    root: &Store,
    is_known: impl Fn(&Store) -> bool,
) -> Result<Vec<Member>> {
    let visit = |place: Place| look_into(place.store.clone(), is_known(&place.store));
    let Walk { finds, aliases } = walk(workers, root, usize::MAX, visit).await?;
    let mut tables = Vec::new();
    for (Place { store, path }, outcome) in finds {
        let (name, failure) = match path.is_empty() {
            true => outcome.map(|()| (store.parent().map_or(store.uri(), |(_, name)| name), None))?,
            false => (path.join("/"), outcome.err().map(Arc::new)),
        };
        let aliases = aliases.iter().filter(|alias| alias.store.name() == store.name());
        tables.push(Member { name, aliases: aliases.map(|alias| alias.path.join("/")).collect(), store, failure });
    }
    tables.sort_by(|a, b| a.name.cmp(&b.name));
    if tables.is_empty() { Err(Error::NoTables { uri: root.uri() }) } else { Ok(tables) }
}
