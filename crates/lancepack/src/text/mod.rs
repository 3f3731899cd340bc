//! Reports as text for people.

mod compaction;
mod database;
mod format;
mod indexing;
mod rescue;
mod upkeep;

pub use compaction::{plan, report, result};
pub use database::{health_of_all, outcome, verification_of_all};
pub use format::{command, printable};
pub use indexing::{index_plan, indexing, optimization, optimize_plan};
pub use lancepack_core::message::{escaped, sanitized};
pub use rescue::{error, error_with_suggestions, purge, repair};
pub use upkeep::{cleanup, health, verification};
