//! What can go wrong with an index.

use lancepack_fragment::{ErrorKind, FragmentId, InconsistentMoves};
use snafu::Snafu;

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to read or rebuild an index.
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

impl From<InconsistentMoves> for Error {
    fn from(moves: InconsistentMoves) -> Self {
        Self::BadMoves { fragment: moves.fragment }
    }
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
