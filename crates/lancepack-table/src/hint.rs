//! The file in which Lance notes the latest version, on stores whose listings are not ordered.
//!
//! The hint saves readers a listing, and is the only sign that the newest manifests have been lost.

use std::sync::atomic::Ordering::Relaxed;

use lancepack_core::Error as FileError;

use crate::manifest::parse_transaction_name;
use crate::{ManifestDirectory, Result, Table, Version};

/// A hint that is more versions than this ahead of the manifests may be garbage, unless transaction files confirm it.
const PLAUSIBLE_GAP: u64 = 64;
const LARGEST_GAP: u64 = 1 << 20;

#[derive(serde::Deserialize)]
struct Hint {
    version: Version,
}

impl Table {
    /// Makes the file that tells Lance the latest version name `version`, if the table has such a file.
    pub async fn refresh_hint(&self, version: Version) -> Result<()> {
        if self.has_hint.load(Relaxed) {
            self.store().put(&ManifestDirectory::hint_path(), format!("{{\"version\":{version}}}")).await?;
        }
        Ok(())
    }

    /// Makes sure that the hint names no version before the latest. Costs no request if the table has no hint.
    pub async fn refresh_hint_to_latest(&self) -> Result<()> {
        if !self.has_hint.load(Relaxed) {
            return Ok(());
        }
        let latest = self.list_newest().await?.1;
        if self.hinted_version().await? != Some(latest) && self.refresh_hint(latest).await.is_err() {
            // A full disk takes no new file. Without a hint, Lance lists the manifests.
            self.store().delete(&[ManifestDirectory::hint_path()]).await?;
        }
        Ok(())
    }

    /// The version that the hint names, if there is a hint and it can be parsed.
    pub(crate) async fn hinted_version(&self) -> Result<Option<Version>> {
        match self.store().read(&ManifestDirectory::hint_path()).await {
            Err(FileError::Missing { .. }) => Ok(None),
            bytes => Ok(serde_json::from_slice(&bytes?).ok().map(|Hint { version }| version)),
        }
    }

    /// The versions that were committed after the newest one that has a manifest, oldest first.
    pub async fn lost_newest_versions(&self) -> Result<Vec<Version>> {
        if self.protocol().keeps_record() {
            return self.lost_recorded_versions().await;
        }
        // A writer updates the hint after its commit, so the hint has to be read first.
        let Some(hinted) = self.hinted_version().await?.filter(|hinted| !hinted.is_detached()) else {
            return Ok(Vec::new());
        };
        if self.has_version(hinted).await? {
            return Ok(Vec::new());
        }
        let newest = self.list_newest().await?.1;
        let builds_on_a_lost_one = |name: &String| parse_transaction_name(name).is_some_and(|(read, _)| read > newest);
        let gap = hinted.0.saturating_sub(newest.0);
        let is_believed = gap <= PLAUSIBLE_GAP
            || gap <= LARGEST_GAP && self.store().names("_transactions").await?.iter().any(builds_on_a_lost_one);
        Ok(if is_believed { (newest.0..hinted.0).map(|before| Version(before + 1)).collect() } else { Vec::new() })
    }

    /// A catalogue's record names the latest version more surely than the hint does.
    async fn lost_recorded_versions(&self) -> Result<Vec<Version>> {
        let recorded = self.list_newest().await?.1;
        if self.has_version(recorded).await? {
            return Ok(Vec::new());
        }
        let newest = self.versions().await?.into_iter().rfind(|version| !version.is_detached()).unwrap_or_default();
        let first = newest.0.max(recorded.0.saturating_sub(LARGEST_GAP));
        Ok((first..recorded.0).map(|before| Version(before + 1)).collect())
    }

    /// Fails if the newest manifests are lost. A commit would take their numbers and a cleanup their files, and a
    /// repair could then no longer bring their rows back.
    pub async fn check_newest_is_there(&self) -> Result<()> {
        let can_tell = self.has_hint.load(Relaxed) || self.protocol().keeps_record();
        let lost = if can_tell { self.lost_newest_versions().await? } else { Vec::new() };
        lost.first().map_or(Ok(()), |&version| Err(FileError::Missing { file: self.manifest_name(version) }.into()))
    }
}
