//! What can go wrong with an operation.

use std::sync::Arc;

use bytesize::ByteSize;
use lancepack_core::{Cause, Error as FileError, ErrorKind};
use lancepack_rows::FragmentId;
use lancepack_table::{Conflict, Error as TableError, Version};
use snafu::Snafu;

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed operation. [`kind`](Self::kind) says what to do about it.
#[derive(Debug, Snafu)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[snafu(transparent)]
    File { source: lancepack_core::Error },
    #[snafu(transparent)]
    Table { source: lancepack_table::Error },
    #[snafu(transparent)]
    Plan { source: lancepack_plan::Error },
    #[snafu(transparent)]
    Index { source: lancepack_index::Error },
    #[snafu(display("this was planned on another table than {table}: on version {version} of {planned_on}"))]
    OtherTable { table: String, planned_on: String, version: Version },
    #[snafu(display("the task does not fit version {version}: {problem}"))]
    BadTask { version: Version, problem: &'static str },
    #[snafu(display("two different results rewrite fragment {fragment}; commit only one of them"))]
    RivalResults { fragment: FragmentId },
    #[snafu(display("these results belong to different migrations, or only some to one; commit them apart"))]
    MixedResults,
    #[snafu(display(
        "a migration is committed whole, and the results for {fragments} fragments, among them {first}, are missing; \
         the results given stay usable"
    ))]
    PartialMigration { fragments: usize, first: FragmentId },
    #[snafu(display("conflict: writers were still adding old files after {rounds} rounds; pause them and try again"))]
    MigrationOutrun { rounds: u32 },
    #[snafu(display("{table} has no sibling dataset; leave the storage option out"))]
    NoSibling { table: String },
    #[snafu(display(
        "cleaning {table} by itself is not supported: it is {part} of another table, which says what it must keep"
    ))]
    PartOfAnother { table: String, part: &'static str },
    #[snafu(display(
        "cleaning {table} is not supported: it is a database's catalogue, and an open connection to that database would \
         lose its next change"
    ))]
    Catalogue { table: String },
    #[snafu(display(
        "nothing was cleaned up, since version {version} is damaged and older ones may have the only whole copy of \
         its rows: {source}"
    ))]
    LatestDamaged { version: Version, source: Cause },
    #[snafu(display(
        "no file was removed, since {location} cannot be read and may be, or may hold, a shallow clone that needs them: \
         {source}"
    ))]
    PossibleClone { location: String, source: Arc<Error> },
    #[snafu(display(
        "nothing was cleaned up, since the tag {tag:?} names version {version}, whose manifest is missing, and may need any \
         old file. Put {manifest} back, or delete the tag"
    ))]
    TaggedVersionMissing { tag: String, version: Version, manifest: String },
    #[snafu(display(
        "the indices {names:?} are damaged, so they and their fragments were left as they are, and only the others took \
         the new rows: {source}"
    ))]
    IndicesDamaged { names: Vec<String>, source: Box<Error> },
    #[snafu(display("{file} was written more than six days ago, so a cleanup may be removing it; run its task again"))]
    ResultExpired { file: String },
    #[snafu(display(
        "nothing was done, since no table in {uri} is excluded by \"{pattern}\"; its tables are {}. To exclude a table that \
         may come later, end the pattern with *",
        tables.join(", ")
    ))]
    NothingExcluded { uri: String, pattern: String, tables: Vec<String> },
    #[snafu(display("{uri} is not a Lance table, and there is no Lance table inside it"))]
    NoTables { uri: String },
    #[snafu(display("the namespace has no table {}", if name.is_empty() { "at all".into() } else { format!("{name}, and none under that name") }))]
    NoTablesInNamespace { name: String },
    #[snafu(display(
        "no table in {uri} is left after the patterns to include and exclude, and the choice of a branch"
    ))]
    NothingSelected { uri: String },
    #[snafu(display(
        "nothing was cleaned up, since the expired versions {versions:?} are tagged; delete those tags, or leave \
         error_if_tagged_old_versions off to keep just those versions"
    ))]
    TaggedVersionsExpired { versions: Vec<u64> },
    #[snafu(display("there is no index {name:?}; the table has {known:?}"))]
    NoSuchIndex { name: String, known: Vec<String> },
    #[snafu(display(
        "the work on {table} was not started, since it writes about {} and the disk has {} free. Remove expired versions, \
         or compact a part with the option max_source_bytes",
        ByteSize(*needed_bytes),
        ByteSize(*free_bytes)
    ))]
    NoRoom { table: String, needed_bytes: u64, free_bytes: u64 },
    #[snafu(display("the work could not be run: {source}"))]
    ExecutorFailed { source: Cause },
    #[snafu(display(
        "nothing was changed, since the table cannot be repaired without loss.\nFound: {}.\n{}\n\
         If a backup, another copy or the bucket's older versions have those files, put them back",
        problems.join(";\n"),
        losses.join("\n")
    ))]
    DataLoss { problems: Vec<String>, losses: Vec<String> },
    #[snafu(display(
        "no version of {table} can be read or rebuilt, since {reason}; restore its manifests from a backup"
    ))]
    NoWholeVersion { table: String, reason: String },
    #[snafu(display(
        "nothing was changed, since the catalogue has version {version}, which cannot be rebuilt, since {reason}. Put \
         {manifest} back from a backup, or delete that version from the catalogue"
    ))]
    RecordedVersionLost { version: Version, manifest: String, reason: String },
    #[snafu(display("purging this table is not supported: {reason}"))]
    CannotPurge { reason: String },
    #[snafu(display("erasing these rows is not supported: {reason}"))]
    CannotErase { reason: String },
    #[snafu(display("rows cannot be erased by {key:?}: {problem}"))]
    BadKey { key: String, problem: String },
    #[snafu(display("nothing can be copied to {destination}: {reason}"))]
    BadDestination { destination: String, reason: String },
    #[snafu(display("copying this is not supported: {reason}"))]
    CannotCopy { reason: String },
}

impl Error {
    /// What the caller should do next.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::File { source } => source.kind(),
            Self::Table { source } => source.kind(),
            Self::Plan { source } => source.kind(),
            Self::Index { source } => source.kind(),
            Self::BadTask { .. } | Self::LatestDamaged { .. } => ErrorKind::Damaged,
            Self::DataLoss { .. } | Self::NoWholeVersion { .. } | Self::RecordedVersionLost { .. } => {
                ErrorKind::Damaged
            }
            Self::NoSuchIndex { .. } | Self::NothingSelected { .. } | Self::TaggedVersionsExpired { .. } => {
                ErrorKind::Usage
            }
            Self::TaggedVersionMissing { .. } | Self::IndicesDamaged { .. } => ErrorKind::Damaged,
            Self::ResultExpired { .. } | Self::NothingExcluded { .. } | Self::NoTablesInNamespace { .. } => {
                ErrorKind::Usage
            }
            Self::PossibleClone { source, .. } if source.kind() == ErrorKind::Damaged => ErrorKind::Damaged,
            Self::PossibleClone { .. } | Self::ExecutorFailed { .. } | Self::NoRoom { .. } => ErrorKind::Storage,
            Self::CannotErase { .. } | Self::CannotCopy { .. } => ErrorKind::Unsupported,
            Self::BadKey { .. } | Self::BadDestination { .. } => ErrorKind::Usage,
            Self::MigrationOutrun { .. } => ErrorKind::Conflict,
            Self::PartOfAnother { .. } | Self::Catalogue { .. } | Self::CannotPurge { .. } => ErrorKind::Unsupported,
            Self::OtherTable { .. } | Self::RivalResults { .. } | Self::MixedResults => ErrorKind::Usage,
            Self::PartialMigration { .. } | Self::NoSibling { .. } | Self::NoTables { .. } => ErrorKind::Usage,
        }
    }

    /// The location or the name that has no table, if that is the failure. The tables near it may be what was meant.
    pub fn location_without_table(&self) -> Option<&str> {
        match self {
            Self::NoTables { uri } | Self::Table { source: TableError::NotATable { uri } } => Some(uri),
            Self::Table { source: TableError::Catalog { source, .. } } => match source.downcast_ref() {
                Some(lancepack_catalog::Error::NoSuchTable { name }) => Some(name),
                _ => None,
            },
            _ => None,
        }
    }

    /// Whether a database has no table to act on, which may change.
    pub fn is_for_lack_of_tables(&self) -> bool {
        matches!(self, Self::NoTables { .. } | Self::NoTablesInNamespace { .. } | Self::NothingSelected { .. })
    }

    /// Why another writer's version conflicts with the work, if that is the failure.
    pub fn conflict_reason(&self) -> Option<&Conflict> {
        if let Some(TableError::Conflict { source, .. }) = self.table_error() { Some(source) } else { None }
    }

    /// Whether another writer has made the work obsolete, so that it may be planned again. This is the only failure
    /// that the driver retries. A table that was dropped and created again is another table, and is not retried.
    pub(crate) fn is_overtaken(&self) -> bool {
        self.conflict_reason().is_some_and(|reason| *reason != Conflict::TableReplaced)
    }

    fn table_error(&self) -> Option<&TableError> {
        match self {
            Self::Table { source } | Self::Index { source: lancepack_index::Error::Table { source } } => Some(source),
            _ => None,
        }
    }

    /// The failure of storage or of a file that this error passes on, through whichever layers.
    pub fn file_error(&self) -> Option<&FileError> {
        match (self, self.table_error()) {
            (Self::File { source } | Self::Index { source: lancepack_index::Error::File { source } }, _)
            | (_, Some(TableError::File { source })) => Some(source),
            _ => None,
        }
    }

    pub(crate) fn conflict(version: Version, reason: Conflict) -> Self {
        TableError::conflict(version, reason).into()
    }

    /// An executor has answered with the result of another kind of work.
    pub(crate) fn wrong_result(planned: &lancepack_table::Metadata) -> Self {
        Self::BadTask { version: planned.version(), problem: "its result is not of the right kind" }
    }
}

/// Why rows cannot be added to an index, if that is what the error says. Any other error is passed on.
pub(crate) fn refusal_reason(error: lancepack_index::Error) -> Result<String> {
    use lancepack_index::Error::{CannotExtend, Unsupported};
    match error {
        CannotExtend { reason, .. } | Unsupported { reason, .. } => Ok(reason),
        other if other.kind() == ErrorKind::Unsupported => Ok(other.to_string()),
        other => Err(other.into()),
    }
}
