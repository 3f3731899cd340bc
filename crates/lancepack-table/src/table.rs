//! A table's location, and the manifest files of its versions.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use lancepack_core::Error as FileError;
use lancepack_store::{ETag, Environment, Store, StoreOptions};

use crate::history::HistoryCache;
use crate::manifest::{check_room_to_decode, fingerprint};
use crate::{Committer, Error, ManifestDirectory, PlainCommitter, Protocol, Result, Version};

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
    pub(crate) assumed_latest: Arc<Mutex<Option<Version>>>,
    pub(crate) history: Arc<HistoryCache>,
    /// The staged manifests that the last listing showed.
    pub(crate) staged: Arc<Mutex<Vec<String>>>,
    /// The name that a catalogue has for the table, and the directory that the name stands for.
    alias: Option<Arc<(String, Store)>>,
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
        let mut table = Self::not_yet_created(store.existing(), committer);
        let (listing, latest) = table.list_newest().await?;
        table.opened_at = Some(latest);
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
        Ok(Self { alias: self.alias.clone(), ..Self::open_with(store, self.committer.clone()).await? })
    }

    pub(crate) fn not_yet_created(store: Store, committer: Arc<dyn Committer>) -> Self {
        Self {
            committer,
            has_hint: Arc::new(store.is_local().into()),
            opened_at: None,
            assumed_latest: Arc::default(),
            history: Arc::default(),
            staged: Arc::default(),
            alias: None,
            manifests: ManifestDirectory::new(store),
        }
    }

    /// This table under the name that a catalogue has for it.
    #[must_use]
    pub fn named(self, name: String) -> Self {
        Self { alias: Some(Arc::new((name, self.store().clone()))), ..self }
    }

    /// What opens this table again: its name in a catalogue, or else its path or URI. A branch adds `/tree/NAME`.
    pub fn name(&self) -> String {
        match self.alias.as_deref().and_then(|(name, main)| Some((name, main.path_to(self.store())?))) {
            Some((name, below)) if below.is_empty() => name.clone(),
            Some((name, below)) => format!("{name}/{below}"),
            None => self.protocol().uri_of(self.store()),
        }
    }

    /// The way in which this handle commits.
    pub fn protocol(&self) -> Protocol {
        self.committer.protocol()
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

    /// Whether `version` has been committed, and still has its manifest.
    pub async fn has_version(&self, version: Version) -> Result<bool> {
        let exists = async |path: String| Ok(self.store().exists(&path).await?.then_some(()));
        Ok(self.find_manifest(version, exists).await?.is_some())
    }

    /// What `look` finds at a version's usual path, or else where a catalogue has that version staged.
    async fn find_manifest<T, F: Future<Output = Result<Option<T>>>>(
        &self,
        version: Version,
        look: impl Fn(String) -> F,
    ) -> Result<Option<T>> {
        if let Some(found) = look(self.manifest_path(version)).await? {
            return Ok(Some(found));
        }
        let Some(recorded) = self.committer.locate(&self.manifests, version).await? else { return Ok(None) };
        match look(recorded).await? {
            // Another process may have moved the staged file to the usual path meanwhile.
            None => look(self.manifest_path(version)).await,
            found => Ok(found),
        }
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
        self.find_manifest(version, async |path| self.read_manifest(&path).await).await
    }

    pub(crate) async fn read_manifest(&self, path: &str) -> Result<Option<StoredManifest>> {
        let (bytes, etag) = match self.store().read_with_etag(path).await {
            Err(FileError::Missing { .. }) => return Ok(None),
            outcome => outcome?,
        };
        check_room_to_decode(&bytes, self.store().options().budget, || self.store().name_of(path))?;
        Ok(Some(StoredManifest { bytes, etag }))
    }

    pub(crate) async fn required_manifest(&self, version: Version) -> Result<StoredManifest> {
        self.stored_manifest(version).await?.ok_or_else(|| Error::NoSuchVersion { uri: self.store().uri(), version })
    }

    /// The fingerprint of a manifest file.
    pub fn fingerprint_of(manifest: &[u8]) -> u64 {
        fingerprint(manifest)
    }

    /// The fingerprint of what the store now holds as `version`, if it holds anything.
    pub async fn stored_fingerprint(&self, version: Version) -> Result<Option<u64>> {
        Ok(self.stored_manifest(version).await?.map(|manifest| fingerprint(&manifest.bytes)))
    }

    /// Fails if the newest manifests are lost, or if the store ignores conditional puts. Every commit checks this
    /// first.
    pub async fn check_can_commit(&self) -> Result<()> {
        self.check_has_no_gap().await?;
        self.check_store().await
    }

    /// Fails if a commit would take the number of a version whose manifest is lost.
    pub async fn check_has_no_gap(&self) -> Result<()> {
        // Where a record names the latest version, a commit reads that one, and so notices its loss.
        if self.protocol().keeps_record() { Ok(()) } else { self.check_newest_is_there().await }
    }

    /// Fails if the store would let one commit overwrite another.
    pub async fn check_store(&self) -> Result<()> {
        match !self.protocol().needs_conditional_puts() || self.manifests.honours_conditional_puts().await? {
            true => Ok(()),
            false => Err(Error::NoConditionalPuts { uri: self.store().uri() }),
        }
    }
}
