//! Finds a table's versions by the names of their manifests.

use std::collections::BTreeMap;

use lancepack_store::{ETag, Entry, Store};

use crate::{Result, Version};

/// The name of the file under `_versions` in which Lance notes the latest version.
pub(crate) const HINT: &str = "latest_version_hint.json";
const PADDED_DIGITS: usize = 20;
/// S3 and Google Cloud Storage list this many files in one request.
const PAGE_ENTRIES: usize = 1000;

/// What one listing of `_versions` found.
#[derive(Debug)]
pub(crate) struct VersionListing {
    /// The ETag of each version's manifest, if the store has those.
    pub etags: BTreeMap<Version, Option<ETag>>,
    /// Whether some manifests are named so that the newest sorts first.
    pub has_inverted_names: bool,
    /// Whether some are named by their plain number.
    pub has_plain_names: bool,
    pub has_hint: bool,
    /// If not, it ends before the oldest versions, the detached ones and the hint.
    pub is_complete: bool,
}

impl VersionListing {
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
            return Ok(Self::of_names(store.names("_versions").await?.iter().map(|name| (&**name, None))));
        }
        let entries = store.list_until("_versions", enough).await?;
        Ok(Self { is_complete: !enough(&entries), ..Self::of_entries(&entries) })
    }

    pub(crate) fn of_entries(entries: &[Entry]) -> Self {
        Self::of_names(entries.iter().filter_map(|entry| Some((name_of(entry)?, entry.etag.clone()))))
    }

    fn of_names<'a>(names: impl Iterator<Item = (&'a str, Option<ETag>)>) -> Self {
        let mut listing = Self {
            etags: BTreeMap::new(),
            has_inverted_names: false,
            has_plain_names: false,
            has_hint: false,
            is_complete: true,
        };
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

fn name_of(entry: &Entry) -> Option<&str> {
    entry.path.strip_prefix("_versions/")
}

/// Not every store lists in order, but one that does not would never return a whole page in order by chance.
fn starts_with_the_newest(entries: &[Entry]) -> bool {
    let is_inverted =
        |entry: &Entry| name_of(entry).and_then(parse_manifest_name).is_some_and(|(_, inverted)| inverted);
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

/// The version that a transaction read and its id, from the name of its file.
pub(crate) fn parse_transaction_name(name: &str) -> Option<(Version, &str)> {
    let (read, id) = name.strip_suffix(".txn")?.split_once('-')?;
    Some((Version(read.parse().ok()?), id))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use lancepack_store::object_store::memory::InMemory;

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
