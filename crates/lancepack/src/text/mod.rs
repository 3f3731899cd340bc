//! Reports as text for people.

mod compaction;
mod format;
mod upkeep;

pub use compaction::{plan, report, result};
pub use format::printable;
pub use upkeep::{cleanup, health, outcome, verification};
