//! A table's location, and the manifest files of its versions.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use lancepack_core::Error as FileError;
use lancepack_store::{ETag, Entry, Environment, Store, StoreOptions};
use tokio::sync::OnceCell;

use crate::history::HistoryCache;
use crate::manifest::fingerprint;
use crate::{Committer, Error, ManifestDirectory, PlainCommitter, Result, Version, VersionListing};

/// The content of a manifest file.
pub(crate) struct StoredManifest {
    pub bytes: Bytes,
    pub etag: Option<ETag>,
}

/// A Lance table. It has no state of its own: read a [`Snapshot`](crate::Snapshot) to see one version.
#[derive(Debug, Clone)]
pub struct Table {
    pub(crate) manifests: ManifestDirectory,
    pub(crate) committer: Arc<dyn Committer>,
    pub(crate) has_hint: Arc<AtomicBool>,
    /// The version that was the latest when the table was opened.
    opened_at: Option<Version>,
    /// The version that the next call of `latest_version` returns without a listing.
    assumed_latest: Arc<Mutex<Option<Version>>>,
    pub(crate) history: Arc<HistoryCache>,
    store_checked: Arc<OnceCell<()>>,
}

impl Table {
    /// Opens the table at a path or URI. Fails with [`Error::NotATable`] if there is no manifest.
    pub async fn open(uri: &str, options: &StoreOptions) -> Result<Self> {
        Self::open_store(Store::open(uri, options)?).await
    }

    /// Opens the table at the root of `store`.
    pub async fn open_store(store: Store) -> Result<Self> {
        Self::open_with(store, Arc::new(PlainCommitter)).await
    }

    /// Opens the table at the root of `store`, whose commits `committer` decides.
    pub async fn open_with(store: Store, committer: Arc<dyn Committer>) -> Result<Self> {
        let mut table = Self::not_yet_created(store, committer);
        table.committer.finish_staged(&table.manifests).await?;
        let listing = VersionListing::newest(table.store()).await?;
        table.opened_at = Some(listing.latest().ok_or_else(|| Error::NotATable { uri: table.store().uri() })?);
        if listing.has_inverted_names && listing.has_plain_names {
            let directory = table.store().name_of(ManifestDirectory::NAME);
            return Err(Error::damaged(directory, "its manifests follow two naming schemes"));
        }
        table.manifests.has_inverted_names = listing.has_inverted_names;
        table.has_hint.store(listing.has_hint, Relaxed);
        Ok(table)
    }

    /// Opens this table again, without what this handle remembers of its versions.
    pub async fn reopened(&self) -> Result<Self> {
        self.open_beside(self.store().clone()).await
    }

    /// Opens another branch's directory with this table's committer.
    pub(crate) async fn open_beside(&self, store: Store) -> Result<Self> {
        Self::open_with(store, self.committer.clone()).await
    }

    pub(crate) fn not_yet_created(store: Store, committer: Arc<dyn Committer>) -> Self {
        Self {
            committer,
            has_hint: Arc::new(store.is_local().into()),
            opened_at: None,
            assumed_latest: Arc::default(),
            history: Arc::default(),
            store_checked: Arc::default(),
            manifests: ManifestDirectory { store, has_inverted_names: true },
        }
    }

    /// Answers the next question for the latest version with the version that was the latest at opening. That saves a
    /// listing where the table is used right after it was opened.
    #[must_use]
    pub fn skip_first_refresh(self) -> Self {
        Self { assumed_latest: Arc::new(self.opened_at.into()), ..self }
    }

    /// The table's directory.
    pub fn store(&self) -> &Store {
        self.manifests.store()
    }

    /// The clock that stamps the table's versions.
    pub fn clock(&self) -> &dyn Environment {
        &*self.store().options().environment
    }

    /// The source of the random names of the table's files.
    pub fn randomness(&self) -> &(dyn Environment + 'static) {
        &*self.store().options().environment
    }

    /// The usual path of a version's manifest, from the table's directory.
    pub fn manifest_path(&self, version: Version) -> String {
        self.manifests.path_of(version)
    }

    /// Every version that has a manifest, oldest first, with the detached versions last.
    pub async fn versions(&self) -> Result<Vec<Version>> {
        self.committer.finish_staged(&self.manifests).await?;
        Ok(self.versions_of(VersionListing::complete(self.store()).await?))
    }

    /// The [versions](Self::versions), and every file in the directory of manifests.
    pub async fn versions_with_files(&self) -> Result<(Vec<Version>, Vec<Entry>)> {
        self.committer.finish_staged(&self.manifests).await?;
        let files = self.store().list(ManifestDirectory::NAME).await?;
        Ok((self.versions_of(VersionListing::of_entries(&files)), files))
    }

    /// Whether `version` has been committed, and still has its manifest.
    pub async fn has_version(&self, version: Version) -> Result<bool> {
        Ok(self.store().exists(&self.committer.locate(&self.manifests, version).await?).await?)
    }

    fn versions_of(&self, listing: VersionListing) -> Vec<Version> {
        // The listing that opened the table may have ended before the hint.
        self.has_hint.fetch_or(listing.has_hint, Relaxed);
        listing.etags.into_keys().collect()
    }

    /// The number of the latest version.
    pub async fn latest_version(&self) -> Result<Version> {
        let assumed = self.assumed_latest.lock().expect("taking cannot panic").take();
        match assumed {
            Some(version) => Ok(version),
            None => Ok(self.list_newest().await?.1),
        }
    }

    /// Lists the newest versions, and names the latest.
    pub(crate) async fn list_newest(&self) -> Result<(VersionListing, Version)> {
        let listing = self.committer.latest(&self.manifests).await?;
        let latest = listing.latest().ok_or_else(|| Error::NotATable { uri: self.store().uri() })?;
        Ok((listing, latest))
    }

    /// This table with an empty cache of its history, since the table may have been dropped and created again.
    pub(crate) fn without_history(&self) -> Self {
        Self { history: Arc::default(), ..self.clone() }
    }

    /// The manifest's absolute path or URI, for messages.
    pub fn manifest_name(&self, version: Version) -> String {
        self.store().name_of(&self.manifest_path(version))
    }

    /// Reads a version's manifest, or returns `None` if there is none. A cleanup can remove one at any moment.
    pub(crate) async fn stored_manifest(&self, version: Version) -> Result<Option<StoredManifest>> {
        match self.store().read_with_etag(&self.committer.locate(&self.manifests, version).await?).await {
            Err(FileError::Missing { .. }) => Ok(None),
            outcome => Ok(outcome.map(|(bytes, etag)| Some(StoredManifest { bytes, etag }))?),
        }
    }

    pub(crate) async fn required_manifest(&self, version: Version) -> Result<StoredManifest> {
        self.stored_manifest(version).await?.ok_or_else(|| Error::NoSuchVersion { uri: self.store().uri(), version })
    }

    /// The fingerprint of what the store now holds as `version`, if it holds anything.
    pub async fn stored_fingerprint(&self, version: Version) -> Result<Option<u64>> {
        Ok(self.stored_manifest(version).await?.map(|manifest| fingerprint(&manifest.bytes)))
    }

    /// Fails if the newest manifests are lost, or if the store ignores conditional puts. Every commit checks this
    /// first.
    pub async fn check_can_commit(&self) -> Result<()> {
        self.check_newest_is_there().await?;
        self.check_store().await
    }

    /// Fails if the store would let one commit overwrite another.
    pub async fn check_store(&self) -> Result<()> {
        let probe = || async {
            if self.store().is_local() {
                return Ok(());
            }
            let path = format!("_transactions/probe-{}.txn", self.randomness().uuid());
            self.store().put(&path, Vec::new()).await?;
            let second = self.store().put_if_absent(&path, Vec::new()).await;
            // Cleanup removes a probe that stays behind.
            let _ = self.store().delete(&[path]).await;
            match second {
                Err(FileError::AlreadyExists { .. }) => Ok(()),
                Err(other) => Err(other.into()),
                Ok(_) => Err(Error::NoConditionalPuts { uri: self.store().uri() }),
            }
        };
        self.store_checked.get_or_try_init(probe).await.copied()
    }
}
