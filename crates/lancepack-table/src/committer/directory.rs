//! The directory of a table's manifests: what its files are called, and which versions a listing of it shows.

use std::collections::BTreeMap;

use lancepack_store::{ETag, Entry, Store};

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
}

impl ManifestDirectory {
    /// The directory's name inside a table.
    pub const NAME: &str = DIRECTORY;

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

    /// Whether `path` is a manifest that a catalogue's writer has staged, under its usual name followed by a UUID.
    pub fn is_staged(path: &str) -> bool {
        path.split_once(".manifest-").is_some_and(|(_, id)| uuid::Uuid::try_parse(id).is_ok())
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
    /// An incomplete listing may lack the oldest versions, the detached versions and the hint.
    pub(crate) is_complete: bool,
}

impl VersionListing {
    /// Names the latest version alone, as a catalogue's record does.
    pub fn only(latest: Version) -> Self {
        Self { etags: BTreeMap::from([(latest, None)]), ..Self::default() }
    }

    pub(crate) fn latest(&self) -> Option<Version> {
        self.attached().next_back()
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
        for (name, etag) in names {
            listing.has_hint |= name == HINT;
            if let Some((version, is_inverted)) = parse_manifest_name(name) {
                listing.has_inverted_names |= is_inverted;
                listing.has_plain_names |= !is_inverted && !version.is_detached();
                listing.etags.insert(version, etag);
            }
        }
        listing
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
    use std::sync::Arc;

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
