//! Finds the tables under a directory or a prefix.

use std::sync::Arc;

use lancepack_fragment::Store;

use crate::{Error, Result};

/// How many directories deep tables are looked for, which allows for namespaces.
const DEEPEST_TABLE: usize = 3;

/// A table, or a directory that cannot be listed and so may be one.
#[derive(Debug)]
pub(crate) struct Member {
    /// Its path from the database, or its own name if it is all that was asked for.
    pub name: String,
    pub store: Store,
    pub failure: Option<Arc<Error>>,
}

enum Directory {
    Table,
    Other(Vec<String>),
}

async fn look_into(directory: &Store) -> Result<Directory> {
    let names = directory.names("").await?;
    if !names.iter().any(|name| name == "_versions") {
        return Ok(Directory::Other(names));
    }
    Ok(if has_manifests(directory).await? { Directory::Table } else { Directory::Other(Vec::new()) })
}

pub(super) async fn has_manifests(directory: &Store) -> Result<bool> {
    Ok(directory.names("_versions").await?.iter().any(|name| name.ends_with(".manifest")))
}

/// The tables at or under `root`, in the order of their names. It fails if there is none.
///
/// A directory that `is_known` to be a table is not listed.
pub(crate) async fn find_tables(root: &Store, is_known: impl Fn(&Store) -> bool) -> Result<Vec<Member>> {
    let mut tables = Vec::new();
    let mut directories = vec![(root.clone(), Vec::new())];
    while let Some((store, path)) = directories.pop() {
        let failure = match if is_known(&store) { Ok(Directory::Table) } else { look_into(&store).await } {
            Ok(Directory::Table) => None,
            Ok(Directory::Other(names)) => {
                // Every ext4 volume has a `lost+found` that only root may list.
                let is_searched =
                    |name: &String| path.len() < DEEPEST_TABLE && !name.starts_with('.') && name != "lost+found";
                // No table can be at a name that is no valid path, such as one with a control character.
                let child = |name: String| Some((store.child(&name).ok()?, [&path[..], &[name]].concat()));
                directories.extend(names.into_iter().filter(is_searched).filter_map(child));
                continue;
            }
            Err(error) if path.is_empty() => return Err(error),
            Err(error) => Some(Arc::new(error)),
        };
        let name = if path.is_empty() { store.parent().map_or(store.uri(), |(_, name)| name) } else { path.join("/") };
        // Opening a path resolves its links, so a table that two links lead to is maintained only once.
        let store = if store.is_local() { store.open_other(&store.uri())? } else { store };
        tables.push(Member { name, store, failure });
    }
    tables.sort_by_cached_key(|table| (table.store.uri(), table.name.clone()));
    tables.dedup_by_key(|table| table.store.uri());
    tables.sort_by(|a, b| a.name.cmp(&b.name));
    if tables.is_empty() { Err(Error::NoTables { uri: root.uri() }) } else { Ok(tables) }
}
