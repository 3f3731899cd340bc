//! The versions between the one that work was planned on and the latest.

mod cache;
mod summary;

pub(crate) use cache::HistoryCache;
pub(crate) use summary::{Change, VersionSummary};
