//! Tells whether a table that cannot be read in full may depend on the files of another.

use lancepack_fragment::wire::footer_position;
use prost::Message;

use crate::manifest::{proto, section};
use crate::{Result, Store, Table};

impl Table {
    /// The base paths of every version whose manifest can be parsed that far, whatever features it needs.
    ///
    /// A version passes its base paths on to the next, so one that cannot be parsed adds next to nothing. If none can be, this
    /// is `None`, unless the table's first transaction shows that it was not cloned.
    pub async fn known_base_paths(&self) -> Result<Option<Vec<Store>>> {
        let mut paths: Option<std::collections::BTreeSet<String>> = None;
        for version in self.versions().await? {
            let Some(stored) = self.stored_manifest(version).await? else { continue };
            if let Ok(manifest) = section::<proto::ManifestBases>(&stored.bytes, footer_position(&stored.bytes), "")
                && manifest.version == version.0
            {
                paths.get_or_insert_default().extend(manifest.bases.into_iter().map(|base| base.path));
            }
        }
        if paths.is_none() && self.was_written_afresh().await? {
            return Ok(Some(Vec::new()));
        }
        let open = |path: String| Ok(self.store().open_other(&path)?);
        paths.map(|paths| paths.into_iter().map(open).collect()).transpose()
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
