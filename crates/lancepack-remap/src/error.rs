//! What can go wrong with an index.

use lancepack_fragment::{ErrorKind, FragmentId};
use snafu::Snafu;

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to remap an index.
#[derive(Debug, Snafu)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[snafu(transparent)]
    File { source: lancepack_fragment::Error },
    #[snafu(transparent)]
    Table { source: lancepack_table::Error },
    #[snafu(display("remapping index {index:?} is not supported: {reason}"))]
    Unsupported { index: String, reason: String },
    #[snafu(display("the rows of fragment {fragment} and its group do not add up, or it is moved twice"))]
    BadMoves { fragment: FragmentId },
}

impl Error {
    /// What the caller should do next.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::File { source } => source.kind(),
            Self::Table { source } => source.kind(),
            Self::Unsupported { .. } => ErrorKind::Unsupported,
            Self::BadMoves { .. } => ErrorKind::Damaged,
        }
    }
}
