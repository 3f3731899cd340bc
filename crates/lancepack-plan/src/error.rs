//! What can go wrong with options, plans and task files.

use lancepack_core::{ErrorKind, FileVersion};
use lancepack_rows::FragmentId;
use snafu::Snafu;

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to plan, or to read a task or a result.
#[derive(Debug, Snafu)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[snafu(display("{option} cannot be {value:?}: it must be {expected}"))]
    BadOption { option: String, value: String, expected: &'static str },
    #[snafu(display("{source} (in the option {option}, or else in the table's config lancepack.{option})"))]
    BadKey { option: &'static str, source: lancepack_sort::BadKey },
    #[snafu(display("{first} and {second} cannot both be set, in the options or in the table's config"))]
    ConflictingOptions { first: &'static str, second: &'static str },
    #[snafu(display("sorting a balanced table is not supported until it has been migrated"))]
    SortingBalanced,
    #[snafu(display("migrating from {from} to legacy is not supported; the targets are 2.0, 2.1 and 2.2"))]
    ToLegacy { from: FileVersion },
    #[snafu(display("a migration takes the whole table, but {cause} would leave fragment {fragment} behind"))]
    LeftBehind { fragment: FragmentId, cause: &'static str },
    #[snafu(display("a migration takes the whole table, but remapping index {index:?} is not supported"))]
    IndexInTheWay { index: String },
    #[snafu(display("{file} is not a usable lancepack {kind}: {source}"))]
    BadFile { file: String, kind: &'static str, source: lancepack_core::Cause },
    #[snafu(display("{file} has format version {found}, which is not supported; upgrade lancepack"))]
    NewerFormat { file: String, found: u64 },
}

impl Error {
    /// What the caller should do next.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::BadOption { .. } | Self::LeftBehind { .. } => ErrorKind::Usage,
            Self::ToLegacy { .. } | Self::IndexInTheWay { .. } | Self::NewerFormat { .. } => ErrorKind::Unsupported,
            Self::BadKey { .. } | Self::ConflictingOptions { .. } => ErrorKind::Usage,
            Self::SortingBalanced => ErrorKind::Unsupported,
            Self::BadFile { .. } => ErrorKind::Damaged,
        }
    }
}
