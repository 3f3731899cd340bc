//! What a pass of maintenance reports for each table.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use crate::{CleanupReport, Error, IndexingReport, Report};

/// What one pass did to one table.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct TableOutcome {
    /// The table's path or URI.
    pub table: String,
    /// The compaction, unless there was nothing to compact.
    pub compaction: Option<Report>,
    /// The indexing, unless every index was up to date.
    pub indexing: Option<IndexingReport>,
    /// The cleanup, if there was one.
    pub cleanup: Option<CleanupReport>,
    /// The message of each failure.
    pub errors: Vec<String>,
    /// The same failures, as values to match on.
    #[serde(skip)]
    pub failures: Vec<Failure>,
}

impl TableOutcome {
    pub(super) fn add_failure(&mut self, failure: Failure) {
        self.errors.push(failure.to_string());
        self.failures.push(failure);
    }
}

/// A step of a table's maintenance that failed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Failure {
    /// Its compaction failed, or the indexing that goes with it.
    Compaction(Arc<Error>),
    /// Its cleanup failed.
    Cleanup(Arc<Error>),
    /// It was not cleaned up, since a table that could not be read may be a shallow clone that needs its files.
    PossibleCloneUnreadable(Arc<Error>),
}

impl Failure {
    /// The cause.
    pub fn error(&self) -> &Error {
        let (Self::Compaction(error) | Self::Cleanup(error) | Self::PossibleCloneUnreadable(error)) = self;
        error
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self {
            Self::Compaction(_) => "compaction failed",
            Self::Cleanup(_) => "cleanup failed",
            Self::PossibleCloneUnreadable(_) => {
                "nothing was cleaned up, since a table that cannot be read may be a clone"
            }
        };
        write!(f, "{what}: {}", crate::text::error(self.error()))
    }
}
