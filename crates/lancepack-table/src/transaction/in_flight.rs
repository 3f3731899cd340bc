//! Tells from a transaction file what a commit that has not landed yet relies on.
//!
//! Lance writes that file after listing the versions, and before reading a version to restore or putting a manifest.

use lancepack_core::Error as FileError;
use prost::Message;
use uuid::Uuid;

use crate::manifest::parse_transaction_name;
use crate::manifest::proto::{self, Operation};
use crate::{Result, Table, Version};

/// A commit whose transaction file is written, and whose manifest may follow at any moment.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct WriteInFlight {
    /// The version that the writer read.
    pub read: Version,
    /// The version that the commit restores, if it is a restore.
    pub restores: Option<Version>,
}

impl WriteInFlight {
    /// Whether `version` must stay until the commit has landed.
    ///
    /// Lance commits to the first free number after the version that it read. If a cleanup has freed that number, the
    /// commit succeeds outside the table's history. And a writer that finds its number taken looks for conflicts in
    /// each version since the one that it read.
    pub fn needs(&self, version: Version) -> bool {
        version >= self.read || Some(version) == self.restores
    }
}

/// The id for one of our transactions: a UUID of version 8, where Lance writes version 4.
pub(super) fn own_transaction_id(random: Uuid) -> String {
    uuid::Builder::from_custom_bytes(random.into_bytes()).into_uuid().to_string()
}

pub(crate) fn is_own_transaction(id: &str) -> bool {
    Uuid::try_parse(id).is_ok_and(|id| id.get_version() == Some(uuid::Version::Custom))
}

impl Table {
    /// The commit that the file `name` under `_transactions` announces, unless a cleanup can do it no harm.
    ///
    /// A cleanup cannot harm our own upkeep, which changes no row and confirms each commit afterwards.
    pub async fn write_in_flight(&self, name: &str) -> Result<Option<WriteInFlight>> {
        let Some((read, id)) = parse_transaction_name(name) else { return Ok(None) };
        let bytes = match self.store().read(&format!("_transactions/{name}")).await {
            Err(FileError::Missing { .. }) => return Ok(None),
            bytes => bytes?,
        };
        Ok(match proto::Transaction::decode(bytes).map(|transaction| transaction.operation) {
            Ok(Some(Operation::Restore(restore))) => {
                Some(WriteInFlight { read, restores: Some(Version(restore.version)) })
            }
            Ok(Some(Operation::Append(_) | Operation::Delete(_))) => Some(WriteInFlight { read, restores: None }),
            _ => (!is_own_transaction(id)).then_some(WriteInFlight { read, restores: None }),
        })
    }
}
