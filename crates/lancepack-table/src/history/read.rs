//! Reads the summaries of versions from their manifests and transactions.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lancepack_fragment::Error as FileError;
use lancepack_fragment::wire::{footer_position, framed};
use roaring::RoaringBitmap;

use super::{Change, VersionSummary};
use crate::manifest::{fingerprint, proto, section};
use crate::{Conflict, Error, Result, Table, Version};

const VERSIONS_AT_ONCE: usize = 8;

impl Table {
    /// Reads the summary of a version. One that is gone is a conflict, since nobody can say what it did.
    pub(crate) async fn summary(&self, version: Version) -> Result<Arc<VersionSummary>> {
        if let Some(summary) = self.history.summary(version) {
            return Ok(summary);
        }
        match self.stored_manifest(version).await? {
            Some(manifest) => self.summarise(version, &manifest.bytes).await,
            None => Err(Error::conflict(version, Conflict::HistoryCleanedUp)),
        }
    }

    /// The summaries of the versions later than `after`, up to and including `to`.
    pub(crate) async fn summaries_between(&self, after: Version, to: Version) -> Result<Vec<Arc<VersionSummary>>> {
        let summaries = stream::iter(after.0..to.0).map(|before| self.summary(Version(before + 1)));
        summaries.buffered(VERSIONS_AT_ONCE).try_collect().await
    }

    /// The fingerprint of a version, unless it is gone.
    pub(crate) async fn cached_fingerprint(&self, version: Version) -> Result<Option<u64>> {
        if let Some(fingerprint) =
            self.history.fingerprints.lock().expect("nothing panics under the lock").get(&version)
        {
            return Ok(*fingerprint);
        }
        let fingerprint = self.stored_fingerprint(version).await?;
        self.remember_fingerprint(version, fingerprint);
        Ok(fingerprint)
    }

    pub(crate) fn remember_fingerprint(&self, version: Version, fingerprint: Option<u64>) {
        self.history.fingerprints.lock().expect("nothing panics under the lock").insert(version, fingerprint);
    }

    /// Summarises a manifest that has been read already, and remembers the summary.
    pub(crate) async fn summarise(&self, version: Version, manifest: &[u8]) -> Result<Arc<VersionSummary>> {
        let file = self.manifest_name(version);
        let outline: proto::ManifestOutline = section(manifest, footer_position(manifest), &file)?;
        let (change, added_fragments) = self.read_change(&outline, manifest, &file).await?;
        let mut fragment_ids: RoaringBitmap = outline.fragments.iter().map(|fragment| fragment.id as u32).collect();
        fragment_ids.optimize();
        let summary = Arc::new(VersionSummary {
            version,
            fingerprint: fingerprint(manifest),
            max_fragment_id: outline.max_fragment_id.max(fragment_ids.max()),
            fragment_ids,
            added_fragments,
            sibling_version: Some(Version(outline.sibling_version)).filter(|version| version.0 > 0),
            change,
        });
        self.history.insert(summary.clone());
        Ok(summary)
    }

    /// Decodes a version's transaction, which is inside its manifest, in a file of its own, or lost.
    async fn read_change(
        &self,
        outline: &proto::ManifestOutline,
        manifest: &[u8],
        file: &str,
    ) -> Result<(Change, u64)> {
        if let Some(position) = outline.transaction_position.or(outline.old_transaction_position) {
            let bytes = framed(manifest, position).ok_or_else(|| Error::damaged(file, "it is truncated"))?;
            return Change::decode(bytes).map_err(|error| Error::damaged(file, error));
        }
        if outline.transaction_file.is_empty() {
            return Ok((Change::Unknown, 0));
        }
        let path = format!("_transactions/{}", outline.transaction_file);
        match self.store().read(&path).await {
            Err(FileError::Missing { .. }) => Ok((Change::Unknown, 0)),
            bytes => Change::decode(&bytes?).map_err(|error| Error::damaged(self.store().name_of(&path), error)),
        }
    }

    /// Fails if a version's transaction cannot be parsed.
    pub async fn check_transaction(&self, version: Version) -> Result<()> {
        self.without_history().summary(version).await.map(drop)
    }
}
