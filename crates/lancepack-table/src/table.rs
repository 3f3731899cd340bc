//! A table's location, and the manifest files of its versions.

use std::sync::Arc;

use bytes::Bytes;
use lancepack_store::{Clock, Error as FileError, Randomness, Store, StoreOptions};
use tokio::sync::OnceCell;

use crate::history::HistoryCache;
use crate::manifest::fingerprint;
use crate::{Error, Result, Version};

/// A file that names the latest version, which saves readers a listing.
const HINT: &str = "latest_version_hint.json";
const PADDED_DIGITS: usize = 20;

/// A Lance table. It has no state of its own: read a [`Snapshot`](crate::Snapshot) to see one version.
#[derive(Debug, Clone)]
pub struct Table {
    store: Store,
    /// Whether manifests are named so that the newest sorts first.
    inverted_names: bool,
    has_hint: bool,
    pub(crate) history: Arc<HistoryCache>,
    store_checked: Arc<OnceCell<()>>,
}

impl Table {
    /// Opens the table at a path or URI.
    pub async fn open(uri: &str, options: &StoreOptions) -> Result<Self> {
        Self::open_store(Store::open(uri, options)?).await
    }

    /// Opens the table at the root of `store`.
    pub async fn open_store(store: Store) -> Result<Self> {
        let names = store.names("_versions").await?;
        let attached = names.iter().filter_map(|name| parse_manifest_name(name)).filter(|(v, _)| !v.is_detached());
        let schemes: Vec<bool> = attached.map(|(_, inverted)| inverted).collect();
        let Some(&inverted_names) = schemes.first() else { return Err(Error::NotATable { uri: store.uri() }) };
        if schemes.contains(&!inverted_names) {
            return Err(Error::damaged(store.name_of("_versions"), "its manifests follow two naming schemes"));
        }
        Ok(Self { inverted_names, has_hint: names.iter().any(|name| name == HINT), ..Self::not_yet_created(store) })
    }

    pub(crate) fn not_yet_created(store: Store) -> Self {
        let has_hint = store.is_local();
        Self { store, inverted_names: true, has_hint, history: Arc::default(), store_checked: Arc::default() }
    }

    /// The table's directory.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The clock that stamps the table's versions.
    pub fn clock(&self) -> Clock<'_> {
        self.store.options().clock()
    }

    /// The source of the random names of the table's files.
    pub fn randomness(&self) -> Randomness<'_> {
        self.store.options().randomness()
    }

    /// The path of a version's manifest, from the table's directory.
    pub fn manifest_path(&self, version: Version) -> String {
        match version.0 {
            number if version.is_detached() => format!("_versions/d{number}.manifest"),
            number if self.inverted_names => format!("_versions/{:020}.manifest", u64::MAX - number),
            number => format!("_versions/{number}.manifest"),
        }
    }

    /// Every version that has a manifest, oldest first, with the detached ones last.
    pub async fn versions(&self) -> Result<Vec<Version>> {
        let names = self.store.names("_versions").await?;
        let mut versions: Vec<_> = names.iter().filter_map(|name| Some(parse_manifest_name(name)?.0)).collect();
        versions.sort_unstable();
        Ok(versions)
    }

    /// The number of the latest version.
    pub async fn latest_version(&self) -> Result<Version> {
        let latest = self.versions().await?.into_iter().rfind(|version| !version.is_detached());
        latest.ok_or_else(|| Error::NotATable { uri: self.store.uri() })
    }

    /// The same table, without what has been read of its history: it may have been created anew since.
    pub(crate) fn without_history(&self) -> Self {
        Self { history: Arc::default(), ..self.clone() }
    }

    /// The manifest's absolute path or URI, for messages.
    pub fn manifest_name(&self, version: Version) -> String {
        self.store.name_of(&self.manifest_path(version))
    }

    /// Reads a version's manifest, or returns `None` if there is none. A cleanup can remove one at any moment.
    pub(crate) async fn stored_manifest(&self, version: Version) -> Result<Option<Bytes>> {
        match self.store.read(&self.manifest_path(version)).await {
            Err(FileError::Missing { .. }) => Ok(None),
            outcome => Ok(Some(outcome?)),
        }
    }

    pub(crate) async fn required_manifest(&self, version: Version) -> Result<Bytes> {
        self.stored_manifest(version).await?.ok_or_else(|| Error::NoSuchVersion { uri: self.store.uri(), version })
    }

    /// The fingerprint of what the store now holds as `version`, if it holds anything.
    pub(crate) async fn stored_fingerprint(&self, version: Version) -> Result<Option<u64>> {
        Ok(self.stored_manifest(version).await?.map(|bytes| fingerprint(&bytes)))
    }

    /// Makes the file that tells Lance the latest version name `version`, if the table has such a file.
    pub async fn refresh_hint(&self, version: Version) -> Result<()> {
        if self.has_hint {
            self.store.put(&format!("_versions/{HINT}"), format!("{{\"version\":{version}}}")).await?;
        }
        Ok(())
    }

    /// Fails if the store would let one commit overwrite another. Every commit checks this first.
    pub async fn check_store(&self) -> Result<()> {
        let probe = || async {
            if self.store.is_local() {
                return Ok(());
            }
            let path = format!("_transactions/probe-{}.txn", self.randomness().uuid());
            self.store.put(&path, Vec::new()).await?;
            let second = self.store.put_if_absent(&path, Vec::new()).await;
            // Cleanup removes a probe that stays behind.
            let _ = self.store.delete(&[path]).await;
            match second {
                Err(FileError::AlreadyExists { .. }) => Ok(()),
                Err(other) => Err(other.into()),
                Ok(()) => Err(Error::NoConditionalPuts { uri: self.store.uri() }),
            }
        };
        self.store_checked.get_or_try_init(probe).await.copied()
    }
}

/// The version that a file under `_versions` is the manifest of, and whether its name counts downwards.
fn parse_manifest_name(name: &str) -> Option<(Version, bool)> {
    let stem = name.strip_suffix(".manifest")?;
    let number: u64 = stem.strip_prefix('d').unwrap_or(stem).parse().ok()?;
    let inverted = !stem.starts_with('d') && stem.len() == PADDED_DIGITS;
    Some((Version(if inverted { u64::MAX - number } else { number }), inverted))
}
