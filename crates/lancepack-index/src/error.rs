//! What can go wrong with an index.

use std::fmt::Display;

use lancepack_core::ErrorKind;
use lancepack_table::IndexSegment;
use snafu::Snafu;

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to read or rebuild an index.
#[derive(Debug, Snafu)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[snafu(transparent)]
    File { source: lancepack_core::Error },
    #[snafu(transparent)]
    Table { source: lancepack_table::Error },
    #[snafu(display("remapping index {index:?} is not supported: {reason}"))]
    Unsupported { index: String, reason: String },
    #[snafu(display("adding rows to index {index:?} is not supported: {reason}"))]
    CannotExtend { index: String, reason: String },
    #[snafu(display("index {index:?} cannot be trained yet: it needs {needed} vectors, and there are {found}"))]
    TooFewVectors { index: String, needed: u64, found: u64 },
    #[snafu(display("the column to index was not found: {problem}"))]
    NoSuchColumn { problem: String },
    #[snafu(display("there is no type of index {typed:?}; the types are {}", known.join(", ")))]
    UnknownType { typed: String, known: &'static [&'static str] },
    #[snafu(display("{kind} needs {expected}, and the column {column:?} has {found}"))]
    WrongColumnType { column: String, kind: &'static str, expected: &'static str, found: String },
    #[snafu(display("{kind} has no parameter {name:?}; it has {}", known.join(", ")))]
    UnknownParameter { name: String, kind: &'static str, known: Vec<&'static str> },
    #[snafu(display("{kind} needs the parameter {name}"))]
    MissingParameter { name: &'static str, kind: &'static str },
    #[snafu(display("the parameter {name} is {value:?}, and must be {expected}"))]
    BadParameter { name: &'static str, value: String, expected: String },
    #[snafu(display("an index cannot be called {name:?}: a name must not be empty, nor start with __lance_"))]
    BadName { name: String },
    #[snafu(display("there is an index {name:?} already"))]
    IndexExists { name: String },
    #[snafu(display("the index {name:?} is on another column; choose another name, or drop that index first"))]
    NameOfOtherColumn { name: String },
    #[snafu(display("creating {kind} on {column:?} is not supported: it is inside a list or a map"))]
    InsideList { column: String, kind: &'static str },
}

impl Error {
    pub(crate) fn cannot_extend(segment: &IndexSegment, reason: impl Display) -> Self {
        Self::CannotExtend { index: segment.name().to_owned(), reason: reason.to_string() }
    }

    /// What the caller should do next.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::File { source } => source.kind(),
            Self::Table { source } => source.kind(),
            Self::Unsupported { .. } | Self::CannotExtend { .. } | Self::TooFewVectors { .. } => ErrorKind::Unsupported,
            Self::InsideList { .. } => ErrorKind::Unsupported,
            Self::NoSuchColumn { .. } | Self::UnknownType { .. } | Self::WrongColumnType { .. } => ErrorKind::Usage,
            Self::UnknownParameter { .. } | Self::MissingParameter { .. } | Self::BadParameter { .. } => {
                ErrorKind::Usage
            }
            Self::BadName { .. } | Self::IndexExists { .. } | Self::NameOfOtherColumn { .. } => ErrorKind::Usage,
        }
    }
}
