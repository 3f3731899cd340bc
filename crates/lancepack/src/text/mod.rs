//! Reports as text for people.

mod compaction;
mod format;
mod indexing;
mod rescue;
mod upkeep;

pub use compaction::{plan, report, result};
pub use format::printable;
pub use indexing::{index_plan, indexing, optimization, optimize_plan};
pub use rescue::{error, purge, repair};
pub use upkeep::{cleanup, health, outcome, verification};
