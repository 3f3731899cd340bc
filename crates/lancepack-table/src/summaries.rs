//! Reads the summaries of versions from their manifests and transactions.

use std::borrow::Cow;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lancepack_core::Error as FileError;
use lancepack_core::wire::{footer_position, framed};
use prost::Message;
use roaring::RoaringBitmap;

use crate::history::{Change, VersionSummary};
use crate::manifest::{fingerprint, proto, section, stored_name};
use crate::{Conflict, Error, Result, Table, Version};

const VERSIONS_AT_ONCE: usize = 8;

impl Table {
    /// Reads the summary of a version. A version that is gone is a conflict, since what it changed is unknown.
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
        let (change, added_fragments) = match self.read_transaction(&outline, manifest, &file).await? {
            Some((bytes, file)) => Change::decode(&bytes).map_err(|error| Error::damaged(file, error))?,
            None => (Change::Unknown, 0),
        };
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

    /// A version's transaction, from its manifest or from its own file, with that file's name. Returns `None` if lost.
    async fn read_transaction<'a>(
        &self,
        outline: &proto::ManifestOutline,
        manifest: &'a [u8],
        file: &str,
    ) -> Result<Option<(Cow<'a, [u8]>, String)>> {
        if let Some(position) = outline.transaction_position.or(outline.old_transaction_position) {
            let bytes = framed(manifest, position).ok_or_else(|| Error::damaged(file, "it is truncated"))?;
            // Every transaction has an id, and zeros would parse as one without.
            if bytes.is_empty() {
                return Err(Error::damaged(file, "its transaction is zeroed"));
            }
            return Ok(Some((bytes.into(), file.to_owned())));
        }
        if outline.transaction_file.is_empty() {
            return Ok(None);
        }
        let path = format!("_transactions/{}", stored_name(&outline.transaction_file));
        match self.store().read(&path).await {
            Err(FileError::Missing { .. }) => Ok(None),
            bytes => Ok(Some((Vec::from(bytes?).into(), self.store().name_of(&path)))),
        }
    }

    /// The transaction of a version, unless the manifest or the transaction is gone.
    pub(crate) async fn transaction_of(&self, version: Version) -> Result<Option<proto::Transaction>> {
        let Some(manifest) = self.stored_manifest(version).await? else { return Ok(None) };
        let file = self.manifest_name(version);
        let outline = section(&manifest.bytes, footer_position(&manifest.bytes), &file)?;
        let stored = self.read_transaction(&outline, &manifest.bytes, &file).await?;
        stored.map(|(bytes, file)| Message::decode(&*bytes).map_err(|error| Error::damaged(file, error))).transpose()
    }

    /// The condition of the delete that made a version, if one did. No other transaction holds values of rows.
    pub async fn delete_condition(&self, version: Version) -> Result<Option<String>> {
        let operation = self.transaction_of(version).await?.and_then(|transaction| transaction.operation);
        Ok(if let Some(proto::Operation::Delete(delete)) = operation { Some(delete.condition) } else { None })
    }

    /// Fails if a version's transaction cannot be parsed.
    pub async fn check_transaction(&self, version: Version) -> Result<()> {
        self.without_history().summary(version).await.map(drop)
    }
}
