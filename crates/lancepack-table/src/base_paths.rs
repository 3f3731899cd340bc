//! Tells cheaply whether a table may depend on the files of another, even if it cannot be read in full.

use lancepack_core::wire::footer_position;
use prost::Message;

use crate::manifest::{proto, section};
use crate::{Result, Table, Version};

impl Table {
    /// The base paths, as they were typed, of the newest version whose manifest can be parsed that far.
    ///
    /// A version passes its base paths on to the next, so one manifest is enough. If no manifest can be parsed, returns
    /// `None`, unless the table's first transaction shows that it was not cloned.
    pub async fn known_base_paths(&self) -> Result<Option<Vec<String>>> {
        if let Some(paths) = self.base_paths_at(self.latest_version().await?).await? {
            return Ok(Some(paths));
        }
        for version in self.versions().await?.into_iter().rev() {
            if let Some(paths) = self.base_paths_at(version).await? {
                return Ok(Some(paths));
            }
        }
        Ok(self.was_written_afresh().await?.then(Vec::new))
    }

    async fn base_paths_at(&self, version: Version) -> Result<Option<Vec<String>>> {
        let Some(stored) = self.stored_manifest(version).await? else { return Ok(None) };
        Ok(match section::<proto::ManifestBases>(&stored.bytes, footer_position(&stored.bytes), "") {
            Ok(manifest) if manifest.version == version.0 => {
                Some(manifest.bases.into_iter().map(|base| base.path).collect())
            }
            _ => None,
        })
    }

    async fn was_written_afresh(&self) -> Result<bool> {
        // A transaction's name starts with the version that it read.
        for name in self.store().names("_transactions").await?.iter().filter(|name| name.starts_with("0-")) {
            let transaction = proto::Transaction::decode(self.store().read(&format!("_transactions/{name}")).await?);
            if let Ok(Some(proto::Operation::Overwrite(_))) = transaction.map(|transaction| transaction.operation) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
