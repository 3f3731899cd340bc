//! A table's location, and the names of its versions.

use std::fmt;
use std::sync::Arc;

use lancepack_fragment::{Error as FileError, Store, StoreOptions};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::history::Steps;
use crate::{Error, Result, Snapshot};

const HINT: &str = "latest_version_hint.json";
const PADDED_DIGITS: usize = 20;
/// How often a listing may name a version that a cleanup removes before we have read it.
const LISTING_ATTEMPTS: usize = 8;

/// The number of a table's version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version(pub u64);

impl Version {
    pub(crate) const DETACHED: u64 = 1 << 63;

    /// Whether the version is outside the table's history, and never the latest.
    pub fn is_detached(self) -> bool {
        self.0 & Self::DETACHED != 0
    }

    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }

    fn from_name(name: &str) -> Option<(Self, bool)> {
        let stem = name.strip_suffix(".manifest")?;
        let number: u64 = stem.strip_prefix('d').unwrap_or(stem).parse().ok()?;
        let inverted = !stem.starts_with('d') && stem.len() == PADDED_DIGITS;
        Some((Self(if inverted { u64::MAX - number } else { number }), inverted))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A Lance table. It has no state of its own: read a [`Snapshot`] to see one version.
#[derive(Debug, Clone)]
pub struct Table {
    store: Store,
    /// Whether manifests are named so that the newest sorts first.
    inverted_names: bool,
    has_hint: bool,
    pub(crate) steps: Arc<Steps>,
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
        let attached = names.iter().filter_map(|name| Version::from_name(name)).filter(|(v, _)| !v.is_detached());
        let schemes: Vec<bool> = attached.map(|(_, inverted)| inverted).collect();
        let Some(&inverted_names) = schemes.first() else { return Err(Error::NotATable { uri: store.uri() }) };
        if schemes.contains(&!inverted_names) {
            return Err(Error::damaged(store.name_of("_versions"), "its manifests follow two naming schemes"));
        }
        Ok(Self { inverted_names, has_hint: names.iter().any(|name| name == HINT), ..Self::unborn(store) })
    }

    pub(crate) fn unborn(store: Store) -> Self {
        let has_hint = store.is_local();
        Self { store, inverted_names: true, has_hint, steps: Arc::default(), store_checked: Arc::default() }
    }

    /// The table's directory.
    pub fn store(&self) -> &Store {
        &self.store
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
        let mut versions: Vec<_> = names.iter().filter_map(|name| Some(Version::from_name(name)?.0)).collect();
        versions.sort_unstable();
        Ok(versions)
    }

    /// The number of the latest version.
    pub async fn latest_version(&self) -> Result<Version> {
        let latest = self.versions().await?.into_iter().rfind(|version| !version.is_detached());
        latest.ok_or_else(|| Error::NotATable { uri: self.store.uri() })
    }

    /// Reads the latest version.
    pub async fn latest(&self) -> Result<Snapshot> {
        for _ in 1..LISTING_ATTEMPTS {
            match self.at(self.latest_version().await?).await {
                Err(Error::NoSuchVersion { .. }) => continue,
                outcome => return outcome,
            }
        }
        self.at(self.latest_version().await?).await
    }

    /// Reads one version.
    pub async fn at(&self, version: Version) -> Result<Snapshot> {
        Snapshot::decode(&self.without_history(), version, &self.manifest_bytes(version).await?).await
    }

    /// The same table, without what has been read of its history: it may have been created anew since.
    pub(crate) fn without_history(&self) -> Self {
        Self { steps: Arc::default(), ..self.clone() }
    }

    pub(crate) async fn manifest_bytes(&self, version: Version) -> Result<bytes::Bytes> {
        match self.store.read(&self.manifest_path(version)).await {
            Err(FileError::Missing { .. }) => Err(Error::NoSuchVersion { uri: self.store.uri(), version }),
            outcome => Ok(outcome?),
        }
    }

    /// Points Lance's shortcut to the latest version at `version`, if the table has that shortcut.
    #[doc(hidden)]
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
            let path = format!("_transactions/probe-{}.txn", self.store.new_uuid());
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
