//! What can go wrong with a table.

use std::fmt::Display;

use lancepack_core::{Cause, ErrorKind};
use lancepack_rows::FragmentId;
use lancepack_store::Store;
use snafu::Snafu;

use crate::{Conflict, Protocol, Version};

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to read or change a table.
#[derive(Debug, Snafu)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[snafu(transparent)]
    File { source: lancepack_core::Error },
    #[snafu(display("{uri} is not a Lance table: it has no manifest"))]
    NotATable { uri: String },
    #[snafu(display("there is a table at {uri} already"))]
    TableExists { uri: String },
    #[snafu(display("{uri} has no version {version}"))]
    NoSuchVersion { uri: String, version: Version },
    #[snafu(display("{uri} has no branch {name:?}; its branches are {known:?}"))]
    NoSuchBranch { uri: String, name: String, known: Vec<String> },
    #[snafu(display("{uri} has no tag {name:?}; among its tags are {known:?}"))]
    NoSuchTag { uri: String, name: String, known: Vec<String> },
    #[snafu(display("{number} is a version, and also a tag of version {tagged}; write +{number} or +{tagged}"))]
    VersionOrTag { number: Version, tagged: Version },
    #[snafu(display("{file} needs a feature that is not supported: {feature}"))]
    UnsupportedFeature { file: String, feature: String },
    #[snafu(display("the table's config has {key} = {value:?}, and that must be {expected}"))]
    BadConfig { key: &'static str, value: String, expected: &'static str },
    #[snafu(display("{uri} is not supported as it is: {defect}. A repair mends it"))]
    OldWriterDefect { uri: String, defect: String },
    #[snafu(display("{operation} is not supported on a balanced table; {instead}"))]
    Balanced { operation: &'static str, instead: &'static str },
    #[snafu(display("cannot tell which version of {uri} holds the table's blobs: {reason}"))]
    SiblingUnknown { uri: String, reason: String },
    #[snafu(display(
        "{uri} is not supported: its store ignores conditional puts, so commits could overwrite each other"
    ))]
    NoConditionalPuts { uri: String },
    #[snafu(display(
        "this handle is not supported: it is checked out on {open}, and lancepack would act on the latest version of \
         {uri}. Pass that path if you mean it"
    ))]
    OtherHistory { uri: String, open: String },
    #[snafu(display("{uri} is not supported this way, since a catalogue decides its commits: {sign}"))]
    OtherProtocol { uri: String, protocol: Option<Protocol>, sign: String },
    #[snafu(display("{source}"))]
    Catalog { kind: ErrorKind, source: Cause },
    #[snafu(display("one commit cannot both defer the remap of some index segments and replace others"))]
    PartlyDeferred,
    #[snafu(display("conflict with version {version}: {source}"))]
    Conflict { version: Version, source: Conflict },
    #[snafu(display("conflict: other writers won the race to commit {attempts} times in a row"))]
    Contended { attempts: u32 },
    #[snafu(display("cannot tell whether version {version} was committed, so its files were kept: {source}"))]
    CommitUnknown { version: Version, source: Cause },
    #[snafu(display("fragment id {id} is in use"))]
    IdInUse { id: FragmentId },
    #[snafu(display("fragment id {id} appears twice in one transaction"))]
    IdTwice { id: FragmentId },
    #[snafu(display("fragment id {id} was never reserved"))]
    IdNotReserved { id: FragmentId },
    #[snafu(display("fragment id {id} was spent by version {version}"))]
    IdSpent { id: FragmentId, version: Version },
    #[snafu(display("the table has run out of fragment ids"))]
    IdsExhausted,
    #[snafu(display("version {version} has no fragment {id}"))]
    NoSuchFragment { id: FragmentId, version: Version },
    #[snafu(display("the rewrite of fragment {first} and its neighbours is not whole: {problem}"))]
    BadGroup { first: FragmentId, problem: String },
    #[snafu(display("a table cannot mix legacy and v2 data files; reopen it, or migrate all of it"))]
    MixedFormats,
    #[snafu(display("{fragments} fragments, among them {first}, would be left behind by this migration"))]
    PartialMigration { fragments: usize, first: FragmentId },
    #[snafu(display("there is no column {name:?}; the columns are {}", known.join(", ")))]
    NoSuchColumn { name: String, known: Vec<String> },
    #[snafu(display("there is no row with {kind} {key}: {reason}"))]
    NoSuchRow { kind: &'static str, key: u64, reason: String },
}

impl Error {
    /// What the caller should do next.
    pub fn kind(&self) -> ErrorKind {
        use Error::*;
        match self {
            File { source } => source.kind(),
            CommitUnknown { .. } => ErrorKind::CommitUnknown,
            Catalog { kind, .. } => *kind,
            OtherProtocol { .. } => ErrorKind::Unsupported,
            BadGroup { .. } => ErrorKind::Damaged,
            Conflict { .. } | Contended { .. } => ErrorKind::Conflict,
            BadConfig { .. } => ErrorKind::Usage,
            UnsupportedFeature { .. } | OldWriterDefect { .. } | Balanced { .. } | OtherHistory { .. } => {
                ErrorKind::Unsupported
            }
            SiblingUnknown { .. } | NoConditionalPuts { .. } | IdsExhausted | MixedFormats => ErrorKind::Unsupported,
            NotATable { .. } | TableExists { .. } | NoSuchVersion { .. } | PartialMigration { .. } => ErrorKind::Usage,
            NoSuchTag { .. } | VersionOrTag { .. } => ErrorKind::Usage,
            IdInUse { .. } | IdTwice { .. } | IdNotReserved { .. } | IdSpent { .. } => ErrorKind::Usage,
            NoSuchBranch { .. } | NoSuchFragment { .. } | NoSuchColumn { .. } | NoSuchRow { .. } | PartlyDeferred => {
                ErrorKind::Usage
            }
        }
    }

    /// Reports a conflict with `version`.
    pub fn conflict(version: Version, reason: Conflict) -> Self {
        Self::Conflict { version, source: reason }
    }

    /// Reports that `version` may or may not have been committed.
    pub fn commit_unknown(version: Version, cause: impl Into<Cause>) -> Self {
        Self::CommitUnknown { version, source: cause.into() }
    }

    /// Reports the manifest that is staged at `path` as a sign of a catalogue.
    pub(crate) fn staged(table: &Store, path: &str) -> Self {
        let sign = format!("a writer has staged {}, which you can delete if no catalogue does", table.name_of(path));
        Self::OtherProtocol { uri: table.uri(), protocol: None, sign }
    }

    pub(crate) fn damaged(file: impl Display, problem: impl Into<lancepack_core::Cause>) -> Self {
        lancepack_core::Error::damaged(file, problem).into()
    }
}
