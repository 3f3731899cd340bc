//! The record of a table's versions, which a namespace or DynamoDB keeps.

use std::fmt::Debug;
use std::ops::Range;

use async_trait::async_trait;
use lancepack_store::Store;
use lancepack_table::{ManifestDirectory, Protocol, Version};

use crate::{Failure, FailureKind};

/// One version in a record.
#[derive(Debug, Clone, PartialEq)]
pub struct Recorded {
    /// The version's number.
    pub version: Version,
    /// The staged or the usual path of its manifest, from the table's directory.
    pub path: String,
    /// The size of the manifest, if the record has it.
    pub size_bytes: Option<u64>,
}

/// A service that maps each version of a table to its manifest, and gives each version to one writer only. A
/// [`StagedCommitter`](crate::StagedCommitter) commits through it.
///
/// Each method sends one request, and does not repeat it. It is told the directory of the table or of the branch.
#[async_trait]
pub trait Record: Debug + Send + Sync {
    /// The protocol that the service stands for.
    fn protocol(&self) -> Protocol;

    /// The highest version, unless the record has none of this table.
    async fn latest(&self, table: &Store) -> Result<Option<Recorded>, Failure>;

    /// One version, if the record has it.
    async fn get(&self, table: &Store, version: Version) -> Result<Option<Recorded>, Failure>;

    /// Adds a version, or fails with [`FailureKind::Taken`]. Returns where its manifest is to be read from now on.
    async fn claim(&self, manifests: &ManifestDirectory, claim: &Recorded) -> Result<Recorded, Failure>;

    /// Changes the path or the size of a version that the record has.
    async fn repoint(&self, _table: &Store, _recorded: &Recorded) -> Result<(), Failure> {
        Err(Failure::new(FailureKind::Unsupported, "it cannot change a version"))
    }

    /// Removes versions.
    async fn forget(&self, _table: &Store, _versions: &[Range<Version>]) -> Result<(), Failure> {
        Err(Failure::new(FailureKind::Unsupported, "it cannot remove a version"))
    }
}

/// A table's directory as a record spells it: by its key in the store, without a scheme, a bucket or a leading slash.
pub(crate) struct Keyed<'a> {
    pub table: &'a Store,
    pub key: String,
}

impl Keyed<'_> {
    pub(crate) fn key_of(&self, path: &str) -> String {
        format!("{}/{path}", self.key).trim_start_matches('/').to_owned()
    }

    /// What a record says of a version. It fails unless `key` is that version's manifest in this table.
    pub(crate) fn recorded(&self, version: Version, key: &str, size_bytes: Option<u64>) -> Result<Recorded, Failure> {
        let key = key.trim_start_matches('/');
        let through_links = || {
            let directory = ManifestDirectory::table_above(key).filter(|_| self.table.is_local())?;
            let is_here = self.table.open_other(&format!("/{directory}")).ok()?.name() == self.table.name();
            is_here.then(|| &key[directory.len() + 1..])
        };
        let is_manifest = |path: &&str| {
            ManifestDirectory::version_at(ManifestDirectory::unstaged(path).unwrap_or(path)) == Some(version)
        };
        match key.strip_prefix(&self.key_of("")).or_else(through_links).filter(is_manifest) {
            Some(path) => Ok(Recorded { version, path: path.to_owned(), size_bytes }),
            None => {
                let problem = format!("the catalogue has version {version} at {key}; has the table been replaced?");
                Err(Failure::new(FailureKind::Elsewhere, problem).of(format!("cannot go on in {}", self.table.uri())))
            }
        }
    }
}
