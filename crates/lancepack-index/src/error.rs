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
        }
    }
}
