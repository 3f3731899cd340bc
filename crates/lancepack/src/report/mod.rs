//! What the driver has committed, as compactions and index updates report it.

mod compaction;
mod indexing;
mod tally;

pub use compaction::{IndexAction, IndexReport, Report, Stats};
pub use indexing::{IndexPlan, IndexUpdate, IndexingReport, SkipCause, SkippedIndex};
pub(crate) use tally::Tally;
