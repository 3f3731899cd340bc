//! Tells which versions a table has, from a listing that the table's committer has corrected.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use lancepack_store::Entry;

use crate::{Error, ManifestDirectory, Result, Table, Version, VersionListing};

impl Table {
    /// Every version that has a manifest, oldest first, with the detached versions last.
    pub async fn versions(&self) -> Result<Vec<Version>> {
        let mut listing = VersionListing::complete(self.store()).await?;
        if self.finish_staged(&listing).await? {
            listing = VersionListing::complete(self.store()).await?;
        }
        self.versions_of(listing).await
    }

    /// The [versions](Self::versions), and every file in the directory of manifests.
    pub async fn versions_with_files(&self) -> Result<(Vec<Version>, Vec<Entry>)> {
        let mut files = self.store().list(ManifestDirectory::NAME).await?;
        if self.finish_staged(&VersionListing::of_entries(&files)).await? {
            files = self.store().list(ManifestDirectory::NAME).await?;
        }
        Ok((self.versions_of(VersionListing::of_entries(&files)).await?, files))
    }

    /// Gives the usual name to each committed manifest that `listing` shows only as staged. Returns whether the
    /// directory has changed.
    async fn finish_staged(&self, listing: &VersionListing) -> Result<bool> {
        let mut has_changed = false;
        for (version, path) in listing.staged.iter().filter(|(version, _)| !listing.etags.contains_key(version)) {
            let Some(recorded) = self.committer.locate(&self.manifests, *version).await? else { continue };
            has_changed = true;
            if recorded == *path
                && let Some(staged) = self.read_manifest(path).await?
            {
                self.store().put(&self.manifest_path(*version), staged.bytes).await?;
            }
        }
        Ok(has_changed)
    }

    async fn versions_of(&self, listing: VersionListing) -> Result<Vec<Version>> {
        // The listing that opened the table may have ended before the hint.
        self.has_hint.fetch_or(listing.has_hint, Relaxed);
        let versions = listing.etags.keys().copied().collect();
        // A manifest that the catalogue does not know must not pass for the latest version.
        self.corrected(listing).await?;
        Ok(versions)
    }

    async fn corrected(&self, listing: VersionListing) -> Result<VersionListing> {
        let staged = listing.staged.iter().map(|(_, path)| path.clone()).collect();
        *self.staged.lock().expect("nothing panics under the lock") = staged;
        self.committer.latest(&self.manifests, listing).await
    }

    pub(crate) fn staged_manifests(&self) -> Vec<String> {
        self.staged.lock().expect("nothing panics under the lock").clone()
    }

    /// Fails if the table's catalogue does not let old versions be removed now.
    pub async fn check_may_remove_versions(&self) -> Result<()> {
        self.committer.allow_removal(&self.manifests).await
    }

    /// Tells the table's catalogue that these versions have no manifest any more.
    pub async fn forget_versions(&self, versions: &[Range<Version>]) -> Result<()> {
        self.committer.forget(&self.manifests, versions).await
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
        let listing = self.newest_versions().await?;
        match (listing.latest(), listing.staged.first().filter(|_| self.protocol().mark().is_none())) {
            (Some(latest), _) => Ok((listing, latest)),
            // A catalogue's writers need never give a manifest its usual name.
            (None, Some((_, staged))) => Err(Error::staged(self.store(), staged)),
            (None, None) => Err(Error::NotATable { uri: self.name() }),
        }
    }

    /// Lists the newest versions, of which there may be none.
    pub(crate) async fn newest_versions(&self) -> Result<VersionListing> {
        self.corrected(VersionListing::newest(self.store()).await?).await
    }
}
