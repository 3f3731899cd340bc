//! Walks a tree of directories, the nearest first.

use std::collections::HashSet;

use futures::future::join_all;
use lancepack_store::{Store, Workers};

use crate::Result;

/// A visit may read a manifest, so this bounds the memory too.
const MOST_VISITS_AT_ONCE: usize = 32;

/// The directories that Lance and lancepack keep in a table.
const TABLE_DIRECTORIES: [&str; 11] = [
    "data",
    "tree",
    lancepack_table::ManifestDirectory::NAME,
    "_transactions",
    "_deletions",
    "_indices",
    "_refs",
    "_blobs",
    "_mem_wal",
    "_fri",
    "_damaged",
];

/// Whether a directory in a table is no part of it, and so may hold other tables.
pub(crate) fn is_foreign_directory(name: &str) -> bool {
    !TABLE_DIRECTORIES.contains(&name)
}

/// A directory that a walk has reached.
#[derive(Debug, Clone)]
pub(crate) struct Place {
    /// The directory, with its links resolved.
    pub store: Store,
    /// The names that lead there from the start of the walk.
    pub path: Vec<String>,
}

/// What a visit found in a directory.
pub(crate) struct Visit<T> {
    pub found: Option<T>,
    /// The subdirectories to visit next.
    pub directories: Vec<String>,
}

pub(crate) struct Walk<T> {
    /// The places where something was found, or where the visit failed.
    pub finds: Vec<(Place, Result<T>)>,
    /// The places that a link led to again, and that were visited under another name.
    pub aliases: Vec<Place>,
}

/// Visits `root` and the directories below. Enters at most `most_entered` directories, but visits all their children.
pub(crate) async fn walk<T, F: Future<Output = Result<Visit<T>>>>(
    workers: &Workers,
    root: &Store,
    mut most_entered: usize,
    visit: impl Fn(Place) -> F,
) -> Result<Walk<T>> {
    let mut walk = Walk { finds: Vec::new(), aliases: Vec::new() };
    let mut visited = HashSet::from([root.name()]);
    let mut level = vec![Place { store: root.clone(), path: Vec::new() }];
    while !level.is_empty() {
        for places in std::mem::take(&mut level).chunks(root.concurrency(1).min(MOST_VISITS_AT_ONCE)) {
            workers.check()?;
            let visits = Vec::from_iter(places.iter().cloned().map(&visit));
            for (place, outcome) in places.iter().zip(join_all(visits).await) {
                let mut directories = Vec::new();
                let found = outcome.map(|visit| {
                    directories = visit.directories;
                    visit.found
                });
                walk.finds.extend(found.transpose().map(|found| (place.clone(), found)));
                if directories.is_empty() || most_entered == 0 {
                    continue;
                }
                most_entered -= 1;
                directories.sort_unstable();
                for child in directories.into_iter().filter_map(|name| place.child(name)) {
                    // A link to a directory above the root would take the walk everywhere.
                    match visited.insert(child.store.name()) && !child.store.contains(root) {
                        true => level.push(child),
                        false => walk.aliases.push(child),
                    }
                }
            }
        }
    }
    Ok(walk)
}

impl Place {
    /// The subdirectory `name`, or `None` where no table can be: at a name that is no valid path, such as one with a
    /// control character, and in the system's own directories.
    fn child(&self, name: String) -> Option<Self> {
        let mut store = self.store.child(&name).ok()?;
        if store.is_local() {
            // If a link cannot be resolved, the visit reports why.
            store = store.open_other(&store.uri()).unwrap_or(store);
        }
        let is_of_system = name == "lost+found" || ["/proc", "/sys"].contains(&&*store.name());
        (!is_of_system).then(|| Self { store, path: [&self.path[..], &[name]].concat() })
    }
}
