#![doc = include_str!("../README.md")]

mod compaction;
mod copy;
mod database;
mod erasure;
mod errors;
mod format;
mod indexing;
mod log;
mod metrics;
pub mod parse;
mod progress;
mod upkeep;

pub use compaction::{plan, report, result};
pub use copy::copy;
pub use database::{health_of_all, outcome, verification_of_all};
pub use erasure::erasure;
pub use errors::{BUG, Interface, kind_name};
pub use format::{command, printable};
pub use indexing::{dropped_index, index_plan, indexing, optimization, optimize_plan};
pub use log::logger;
pub use metrics::MetricsFile;
pub use progress::{Bar, TICK};
pub use upkeep::{cleanup, health, purge, repair, verification};
