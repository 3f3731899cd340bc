//! Finds the tables under a directory or a prefix.

use lancepack_fragment::Store;

use crate::{Error, Result};

/// How many directories deep tables are looked for, which allows for namespaces.
const DEEPEST_TABLE: usize = 3;

/// The tables at or under `root`, in the order of their names. It fails if there is none.
///
/// A directory that `is_known` to be a table is not listed.
pub(super) async fn find_tables(root: &Store, is_known: impl Fn(&Store) -> bool) -> Result<Vec<Store>> {
    let mut tables = Vec::new();
    let mut directories = vec![(root.clone(), 0)];
    while let Some((directory, depth)) = directories.pop() {
        if is_known(&directory) {
            tables.push(directory);
            continue;
        }
        let names = directory.names("").await?;
        if !names.iter().any(|name| name == "_versions") {
            // LanceDB keeps its catalogue in a table called `__manifest`, which is its own to maintain.
            let is_searched =
                |name: &&String| depth < DEEPEST_TABLE && !name.starts_with('.') && !name.starts_with("__");
            for name in names.iter().filter(is_searched) {
                directories.push((directory.child(name)?, depth + 1));
            }
        } else if directory.names("_versions").await?.iter().any(|name| name.ends_with(".manifest")) {
            // Opening a path resolves its links, so a table that two links lead to is maintained only once.
            tables.push(if directory.is_local() { directory.open_other(&directory.uri())? } else { directory });
        }
    }
    tables.sort_by_key(Store::uri);
    tables.dedup_by_key(|table| table.uri());
    if tables.is_empty() { Err(Error::NoTables { uri: root.uri() }) } else { Ok(tables) }
}
