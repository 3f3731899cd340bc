//! Refuses to change a table that shows a sign of another way to commit than the one that it was opened with.
//!
//! Lance writes nothing into a table that says who decides its commits. So there are only two signs: a manifest that a
//! catalogue's writer has staged, and the mark that our own commits through a catalogue leave in the table's config.

use std::time::Duration;

use lancepack_core::Error as FileError;
use lancepack_core::wire::footer_position;

use super::Snapshot;
use crate::manifest::{DraftManifest, flags};
use crate::{Error, Protocol, Result, Table};

/// The key of the mark. Its value is the protocol's word, a space, and the table's location.
pub(crate) const MARK: &str = "lancepack.catalog";
/// A writer may be filling a staged file for this long. A cleanup waits as long for any file.
const LONGEST_WRITE: Duration = Duration::from_secs(7 * 24 * 3600);

impl DraftManifest {
    /// Notes in the config which catalogue `table` commits through, if any.
    pub(crate) fn mark(&mut self, table: &Table) {
        if let Some(mark) = table.protocol().mark() {
            self.record.config.insert(MARK.to_owned(), format!("{mark} {}", table.store().name()));
            self.record.writer_flags |= flags::CONFIG;
        }
    }
}

impl Snapshot {
    /// Fails with [`Error::OtherProtocol`] if this version, or the last listing of its table, shows that others commit
    /// through a catalogue that the table was not opened with. Every commit checks this.
    pub async fn check_protocol(&self) -> Result<()> {
        let table = self.table();
        let (store, ours) = (table.store(), table.protocol().mark());
        let refusal = |protocol, sign| Err(Error::OtherProtocol { uri: store.uri(), protocol, sign });
        if let Some((mark, location)) = self.config().get(MARK).and_then(|mark| mark.split_once(' '))
            && ours.as_deref() != Some(mark)
            && is_same_table(location, &store.name())
        {
            let sign = format!("its config says so under {MARK}, a key that you can delete if it is out of date");
            return refusal(Protocol::of_mark(mark), sign);
        }
        if ours.is_some() {
            return Ok(());
        }
        if let Some(key) = store.options().key_for_dynamodb().filter(|_| !store.is_local()) {
            let protocol = Protocol::DynamoDb { table: "NAME".to_owned() };
            return refusal(Some(protocol), format!("the storage option {key} is for DynamoDB"));
        }
        for staged in table.staged_manifests() {
            if !is_litter(table, &staged).await? {
                return Err(Error::staged(store, &staged));
            }
        }
        Ok(())
    }
}

/// Whether a mark was made at `here`. A copy or a shallow clone inherits the config, but not the catalogue.
fn is_same_table(marked: &str, here: &str) -> bool {
    fn identity(location: &str) -> &str {
        let main = location.split("/tree/").next().unwrap_or(location);
        // Other machines may mount a directory elsewhere, so only its own name counts.
        main.split_once("://").or(main.rsplit_once('/')).map_or(main, |(_, end)| end)
    }
    identity(marked) == identity(here)
}

/// Whether a staged file is old and was never written to its end, so that no catalogue can have recorded it.
async fn is_litter(table: &Table, staged: &str) -> Result<bool> {
    let store = table.store();
    let check = async {
        let age = table.clock().now().duration_since(store.modified(staged).await?);
        Ok(age.is_ok_and(|age| age > LONGEST_WRITE) && footer_position(&store.read(staged).await?).is_none())
    };
    match check.await {
        // Its writer has finished the commit since the listing.
        Err(FileError::Missing { .. }) => Ok(false),
        outcome => Ok(outcome?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_holds_for_branches_and_other_mounts_but_not_for_copies() {
        assert!(is_same_table("s3://b/db/docs.lance", "s3a://b/db/docs.lance/tree/a/b"));
        assert!(is_same_table("/data/docs.lance/tree/trial", "/mnt/data/docs.lance"));
        assert!(!is_same_table("s3://b/db/docs.lance", "s3://b/backup/docs.lance"));
        assert!(!is_same_table("s3://b/docs.lance", "/docs.lance") && !is_same_table("/db/docs", "/db/clone"));
    }
}
