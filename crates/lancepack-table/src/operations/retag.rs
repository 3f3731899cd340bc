//! Gives a tag a new version, without that version ever being the latest.
//!
//! A tag must name a version in the table's history, or Lance's cleanup removes its files. But a commit makes a version
//! the latest: readers would see the tag's old rows, writers would build on them, and a kill would leave it so. So an
//! empty commit takes a number, another comes after it, and only then does the tag's manifest take the first one's place.

use lancepack_store::Store;
use prost::Message;

use crate::manifest::{DraftManifest, parse_transaction_name, proto};
use crate::table::StoredManifest;
use crate::transaction::{Evidence, Operation, Transaction};
use crate::{Conflict, Error, Result, Snapshot};

/// A commit that changes nothing, and that Lance lets any other commit land over.
struct Placeholder;

impl Operation for Placeholder {
    async fn apply(&mut self, base: &Snapshot, _: &Store) -> Result<(DraftManifest, proto::Operation)> {
        Ok((base.draft(), proto::Operation::UpdateConfig(proto::Opaque {})))
    }
}

impl Evidence for Placeholder {}

impl Snapshot {
    /// Stores `draft` as a new version just behind the latest.
    pub(crate) async fn store_behind_latest(&self, mut draft: DraftManifest) -> Result<Self> {
        let table = self.table();
        let latest = table.latest().await?;
        let place = Transaction::new(table, Vec::new()).commit(&latest, &mut Placeholder).await?;
        // A repair rebuilds a lost manifest from the version before, which for the latest must not be the tag's.
        let next = Transaction::new(table, Vec::new()).commit(&place, &mut Placeholder).await?;
        drop(next.reserve(|_| 0).await?);

        let (version, file) = (place.version(), place.record.transaction_file.clone());
        let (read, uuid) = parse_transaction_name(&file).expect("we have named it");
        let operation = Some(proto::Operation::UpdateConfig(proto::Opaque {}));
        let transaction = proto::Transaction { read_version: read.0, uuid: uuid.to_owned(), operation };
        draft.keep_counters_of(&place);
        draft.mark(table);
        let time = place.committed_at().unwrap_or_else(|| table.clock().now());
        let bytes = bytes::Bytes::from(draft.finish_with(version, time, file, &transaction.encode_to_vec())?);
        if !place.is_stored().await? {
            return Err(Error::conflict(version, Conflict::PlannedVersionGone));
        }
        let stored = async {
            table.committer.amend(&table.manifests, version, &bytes).await?;
            table.store().put(&table.manifest_path(version), bytes.clone()).await?;
            Self::decode(&table.without_history(), version, &StoredManifest { bytes, etag: None }, Some(self)).await
        };
        stored.await.map_err(|error| Error::commit_unknown(version, error))
    }

    /// Moves those of `tags` to this version that still name `old`, a version of the same branch.
    pub async fn take_over_tags(&self, old: &Self, tags: &[String]) -> Result<()> {
        let (table, gone) = (self.table(), || Error::conflict(self.version(), Conflict::PlannedVersionGone));
        for tag in tags {
            let manifest = table.stored_manifest(self.version()).await?.ok_or_else(gone)?;
            table.move_tag(tag, old.version(), (self.version(), manifest.bytes.len())).await?;
            // A cleanup spares this version only from when it can see the tag.
            if !self.is_stored().await? {
                let manifest = table.required_manifest(old.version()).await?;
                table.move_tag(tag, self.version(), (old.version(), manifest.bytes.len())).await?;
                return Err(gone());
            }
        }
        Ok(())
    }
}
