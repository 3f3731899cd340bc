//! Finds the tables under a directory or a prefix, and the tables that a mistyped location may have meant.

use std::sync::Arc;

use lancepack_catalog::{Address, DEREGISTERED_MARKER};
use lancepack_store::{Store, Workers};
use lancepack_table::ManifestDirectory;

use super::Member;
use super::walk::{Place, Visit, Walk, is_foreign_directory, walk};
use crate::Result;

/// With `is_named`, the user has named this very directory, which then counts even if it has been deregistered.
async fn look_into(directory: Store, is_known: bool, is_named: bool) -> Result<Visit<()>> {
    if is_known {
        return Ok(Visit { found: Some(()), directories: Vec::new() });
    }
    let (mut directories, is_deregistered) = directory.directories_and_marker(DEREGISTERED_MARKER).await?;
    if is_deregistered && !is_named {
        return Ok(Visit { found: None, directories: Vec::new() });
    }
    let has_versions = directories.iter().any(|name| name == ManifestDirectory::NAME);
    // Hidden directories are where file systems keep their snapshots and their trash.
    directories.retain(|name| !name.starts_with('.') && (!has_versions || is_foreign_directory(name)));
    Ok(Visit { found: (has_versions && ManifestDirectory::is_in(&directory).await?).then_some(()), directories })
}

/// The tables at any depth under `root`, or at it.
///
/// A directory that `is_known` to be a table with no other inside is not listed.
pub(super) async fn find_tables(
    workers: &Workers,
    root: &Address,
    is_known: impl Fn(&Store) -> bool,
) -> Result<Vec<Member>> {
    let visit = |place: Place| look_into(place.store.clone(), is_known(&place.store), place.path.is_empty());
    let Walk { finds, aliases } = walk(workers, root.store(), usize::MAX, visit).await?;
    let mut tables = Vec::new();
    for (Place { store, path }, outcome) in finds {
        let (name, failure) = match path.is_empty() {
            true => outcome.map(|()| (store.parent().map_or(store.uri(), |(_, name)| name), None))?,
            false => (path.join("/"), outcome.err().map(Arc::new)),
        };
        let aliases = aliases.iter().filter(|alias| alias.store.name() == store.name());
        let paths = [name.clone()].into_iter().chain(aliases.map(|alias| alias.path.join("/"))).collect();
        let address = Some(root.beside(store));
        tables.push(Member { name, paths, ids: Vec::new(), address, failure, goes_by_name: false });
    }
    Ok(tables)
}

const SUGGESTIONS: usize = 5;
/// Each name that is tried costs a request.
const NAMES_TRIED: usize = 20;
/// The mistake is looked for in this many of the last names of the path.
const DOUBTED_NAMES: usize = 3;

/// The paths or URIs of a few tables inside or beside a location that is no table, the likeliest first.
pub(crate) async fn tables_near(mut doubted: Store) -> Vec<String> {
    let mut found = tables_in(&doubted, "", &[]).await;
    let mut rest = Vec::new();
    while let Some((parent, name)) = doubted.parent().filter(|_| found.is_empty() && rest.len() < DOUBTED_NAMES) {
        found = match ManifestDirectory::is_in(&parent).await {
            Ok(true) => vec![parent.uri()],
            _ => tables_in(&parent, &name, &rest).await,
        };
        rest.insert(0, name);
        doubted = parent;
    }
    found
}

/// The tables at `directory/NAME/rest`, for the names that are most like `typed`. What cannot be listed has none.
async fn tables_in(directory: &Store, typed: &str, rest: &[String]) -> Vec<String> {
    let mut names = directory.names("").await.unwrap_or_default();
    let stem = |name: &str| name.trim_end_matches(".lance").to_lowercase();
    names.sort_by_cached_key(|name| (strsim::damerau_levenshtein(&stem(name), &stem(typed)), name.clone()));
    let mut tables = Vec::new();
    for name in names.into_iter().take(NAMES_TRIED) {
        if tables.len() < SUGGESTIONS
            && let Ok(store) = directory.child(&[&[name], rest].concat().join("/"))
            && ManifestDirectory::is_in(&store).await.unwrap_or(false)
        {
            tables.push(store.uri());
        }
    }
    tables
}
