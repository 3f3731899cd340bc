//! The directory of a table's manifests: what its files are called, and which versions a listing of it shows.

use std::collections::BTreeMap;
use std::sync::Arc;

use lancepack_core::Error as FileError;
use lancepack_store::{ETag, Entry, Store};
use tokio::sync::OnceCell;

use crate::{Result, Version};

const DIRECTORY: &str = "_versions";
const HINT: &str = "latest_version_hint.json";
const PADDED_DIGITS: usize = 20;
/// S3 and Google Cloud Storage list this many files in one request.
const PAGE_ENTRIES: usize = 1000;

/// The directory in which one table, or one branch, has its manifests.
#[derive(Debug, Clone)]
pub struct ManifestDirectory {
    pub(crate) store: Store,
    /// Whether manifests are named so that the newest sorts first.
    pub(crate) has_inverted_names: bool,
    honours_conditions: Arc<OnceCell<bool>>,
}

impl ManifestDirectory {
    /// The directory's name inside a table.
    pub const NAME: &str = DIRECTORY;

    pub(crate) fn new(store: Store) -> Self {
        Self { store, has_inverted_names: true, honours_conditions: Arc::default() }
    }

    /// Whether manifests are named so that the newest sorts first. Lance calls that naming scheme V2.
    pub fn has_inverted_names(&self) -> bool {
        self.has_inverted_names
    }

    /// Whether the store refuses to create a file that exists. The first call tries that out.
    pub async fn honours_conditional_puts(&self) -> Result<bool> {
        let store = &self.store;
        let probe = || async {
            if store.is_local() {
                return Ok(true);
            }
            let path = format!("_transactions/probe-{}.txn", store.options().environment.uuid());
            store.put(&path, Vec::new()).await?;
            let second = store.put_if_absent(&path, Vec::new()).await;
            // Cleanup removes a probe that stays behind.
            let _ = store.delete(&[path]).await;
            match second {
                Err(FileError::AlreadyExists { .. }) => Ok(true),
                other => other.map(|_| false),
            }
        };
        Ok(*self.honours_conditions.get_or_try_init(probe).await?)
    }

    /// The table's own directory, from which all paths start.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The usual path of a version's manifest.
    pub fn path_of(&self, version: Version) -> String {
        match version.0 {
            number if version.is_detached() => format!("{DIRECTORY}/d{number}.manifest"),
            number if self.has_inverted_names => format!("{DIRECTORY}/{:020}.manifest", u64::MAX - number),
            number => format!("{DIRECTORY}/{number}.manifest"),
        }
    }

    /// The version whose manifest is at `path`, if that is the path of a manifest.
    pub fn version_at(path: &str) -> Option<Version> {
        Some(parse_manifest_name(name_in_directory(path)?)?.0)
    }

    /// The path of the file in which Lance notes the latest version.
    pub fn hint_path() -> String {
        format!("{DIRECTORY}/{HINT}")
    }

    /// A new path under which to stage the manifest of `version`: its usual path, followed by a UUID.
    pub fn staged_path_of(&self, version: Version) -> String {
        format!("{}-{}", self.path_of(version), self.store.options().environment.uuid())
    }

    /// The usual path of the manifest that is staged at `path`, if `path` is that of a staged manifest.
    pub fn unstaged(path: &str) -> Option<&str> {
        let (_, id) = path.rsplit_once(".manifest-")?;
        uuid::Uuid::try_parse(id).ok().map(|_| &path[..path.len() - id.len() - 1])
    }

    /// The directory of `path`'s own table, if `path` is in the manifest directory of a table further down.
    pub fn table_above(path: &str) -> Option<&str> {
        Some(path.rsplit_once(&format!("/{DIRECTORY}/"))?.0)
    }

    /// Whether there is a table at the root of `store`.
    pub async fn is_in(store: &Store) -> lancepack_core::Result<bool> {
        Ok(store.names(DIRECTORY).await?.iter().any(|name| name.ends_with(".manifest")))
    }
}

/// Some or all of a table's versions, the latest among them.
#[derive(Debug, Default)]
pub struct VersionListing {
    /// The ETag of each version's manifest, if the store has ETags.
    pub(crate) etags: BTreeMap<Version, Option<ETag>>,
    /// Whether some manifests are named so that the newest sorts first.
    pub(crate) has_inverted_names: bool,
    /// Whether some manifests are named by their plain number.
    pub(crate) has_plain_names: bool,
    pub(crate) has_hint: bool,
    /// The path of each staged manifest, with the version that it is meant to be.
    pub(crate) staged: Vec<(Version, String)>,
    /// An incomplete listing may lack the oldest versions, the detached versions and the hint.
    pub(crate) is_complete: bool,
}

impl VersionListing {
    /// The highest version of the table's history that has a manifest under its usual name.
    pub fn latest(&self) -> Option<Version> {
        self.attached().next_back()
    }

    /// Whether some manifest is staged for a version after `version`.
    pub fn has_staged_after(&self, version: Version) -> bool {
        self.staged.iter().any(|(staged, _)| *staged > version && !staged.is_detached())
    }

    /// Adds the manifest at the usual path `path`, which may have been written since the listing.
    pub fn add(&mut self, path: &str) {
        name_in_directory(path).into_iter().for_each(|name| self.add_name(name, None));
    }

    /// Lists every version.
    pub(crate) async fn complete(store: &Store) -> Result<Self> {
        Self::until(store, |_| false).await
    }

    /// Lists the newest versions at least. Where their names allow it, that takes one request for any history.
    pub(crate) async fn newest(store: &Store) -> Result<Self> {
        Self::until(store, starts_with_the_newest).await
    }

    async fn until(store: &Store, enough: fn(&[Entry]) -> bool) -> Result<Self> {
        if store.is_local() {
            return Ok(Self::of_names(store.names(DIRECTORY).await?.iter().map(|name| (&**name, None))));
        }
        let entries = store.list_until(DIRECTORY, enough).await?;
        Ok(Self { is_complete: !enough(&entries), ..Self::of_entries(&entries) })
    }

    pub(crate) fn of_entries(entries: &[Entry]) -> Self {
        Self::of_names(entries.iter().filter_map(|entry| Some((name_in_directory(&entry.path)?, entry.etag.clone()))))
    }

    fn of_names<'a>(names: impl Iterator<Item = (&'a str, Option<ETag>)>) -> Self {
        let mut listing = Self { is_complete: true, ..Self::default() };
        names.for_each(|(name, etag)| listing.add_name(name, etag));
        listing
    }

    fn add_name(&mut self, name: &str, etag: Option<ETag>) {
        self.has_hint |= name == HINT;
        if let Some((version, is_inverted)) = parse_manifest_name(name) {
            self.has_inverted_names |= is_inverted;
            self.has_plain_names |= !is_inverted && !version.is_detached();
            self.etags.insert(version, etag);
        } else if let Some((version, _)) = ManifestDirectory::unstaged(name).and_then(parse_manifest_name) {
            self.staged.push((version, format!("{DIRECTORY}/{name}")));
        }
    }

    /// The versions of the table's history, oldest first.
    pub(crate) fn attached(&self) -> impl DoubleEndedIterator<Item = Version> {
        self.etags.range(..Version(Version::DETACHED)).map(|(version, _)| *version)
    }

    /// Whether the listing proves that `version` still has the manifest that had `etag`.
    pub(crate) fn shows(&self, version: Version, etag: Option<&ETag>) -> bool {
        etag.is_some() && self.etags.get(&version).and_then(Option::as_ref) == etag
    }
}

fn name_in_directory(path: &str) -> Option<&str> {
    path.strip_prefix(DIRECTORY)?.strip_prefix('/')
}

/// Whether a first page holds the newest manifests. A store that lists out of order never sorts a whole page by chance.
fn starts_with_the_newest(entries: &[Entry]) -> bool {
    let is_inverted = |entry: &Entry| {
        name_in_directory(&entry.path).and_then(parse_manifest_name).is_some_and(|(_, inverted)| inverted)
    };
    entries.len() == PAGE_ENTRIES
        && entries.is_sorted_by_key(|entry| &entry.path)
        && entries.last().is_some_and(is_inverted)
}

/// The version that a file under `_versions` is the manifest of, and whether its name counts downwards.
fn parse_manifest_name(name: &str) -> Option<(Version, bool)> {
    let stem = name.strip_suffix(".manifest")?;
    let number: u64 = stem.strip_prefix('d').unwrap_or(stem).parse().ok()?;
    let inverted = !stem.starts_with('d') && stem.len() == PADDED_DIGITS;
    Some((Version(if inverted { u64::MAX - number } else { number }), inverted))
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;

    use super::*;

    async fn history(name: fn(u64) -> String) -> Store {
        let store = Store::new(Arc::new(InMemory::new()), "memory://", &Default::default());
        for version in 1..=2500 {
            store.put(&format!("_versions/{}.manifest", name(version)), "").await.unwrap();
        }
        store
    }

    #[tokio::test]
    async fn a_listing_ends_early_only_where_the_newest_version_is_sure_to_be_in_it() {
        let inverted = history(|version| format!("{:020}", u64::MAX - version)).await;
        let plain = history(|version| version.to_string()).await;
        for (store, listed) in [(&inverted, PAGE_ENTRIES), (&plain, 2500)] {
            let listing = VersionListing::newest(store).await.unwrap();
            assert_eq!((listing.etags.len(), listing.is_complete), (listed, listed == 2500));
            assert_eq!(listing.attached().next_back(), Some(Version(2500)));
        }
        let mut unordered = inverted.list("_versions").await.unwrap().split_off(1500);
        unordered.swap(3, 4);
        assert!(!starts_with_the_newest(&unordered));
    }
}
