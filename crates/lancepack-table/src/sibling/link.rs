//! Finds the version of the sibling that belongs to a version of its table.

use super::Sibling;
use crate::history::Change;
use crate::{Error, Result, Snapshot, Version};

/// Which version of its sibling holds the blobs of one version of a balanced table.
///
/// A manifest used to name that version. Current Lance drops the link on every commit, so it is found by walking back
/// to the last manifest that has it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct SiblingLink {
    /// The sibling's version, unless the table has no blobs there.
    pub version: Option<Version>,
    /// The versions of the table that the walk passed, newest first. Removing any of them would lose the link.
    pub walked: Vec<Version>,
}

impl Snapshot {
    /// Walks back to the last version that names a version of the sibling.
    pub async fn sibling_link(&self) -> Result<SiblingLink> {
        let table = self.table();
        let unknown = |reason| Err(Error::SiblingUnknown { uri: table.store().name_of(Sibling::DIRECTORY), reason });
        let mut walked = Vec::new();
        let mut version = self.version();
        loop {
            let summary = match table.summary(version).await {
                Err(Error::Conflict { .. }) => {
                    return unknown(format!(
                        "a later Lance dropped the link, and version {version} has been cleaned up"
                    ));
                }
                summary => summary?,
            };
            walked.push(version);
            version = match summary.change {
                _ if summary.sibling_version.is_some() => {
                    return Ok(SiblingLink { version: summary.sibling_version, walked });
                }
                Change::Overwrote => break,
                Change::Restored(restored) if restored < version => restored,
                Change::Unknown => return unknown(format!("version {version} does not say what it changed")),
                _ if version.0 <= 1 => break,
                _ => Version(version.0 - 1),
            };
        }
        Ok(SiblingLink { version: None, walked })
    }
}
