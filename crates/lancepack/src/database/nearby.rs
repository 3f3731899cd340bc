//! Finds the tables that a mistyped location may have meant.

use lancepack_store::Store;
use lancepack_table::ManifestDirectory;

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
