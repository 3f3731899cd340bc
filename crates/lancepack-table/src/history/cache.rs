//! Remembers what has been read of a table's history, since every group of a commit asks about the same versions.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::VersionSummary;
use crate::Version;

/// A summary takes about a hundred bytes.
const MOST_SUMMARIES: usize = 1 << 17;

/// A version's number can come to mean another version, so a snapshot shares its cache only with the snapshots that
/// are committed from it.
#[derive(Debug, Default)]
pub(crate) struct HistoryCache {
    summaries: Mutex<BTreeMap<Version, Arc<VersionSummary>>>,
    /// `None` stands for a version that is gone.
    pub fingerprints: Mutex<BTreeMap<Version, Option<u64>>>,
}

impl HistoryCache {
    pub(crate) fn summary(&self, version: Version) -> Option<Arc<VersionSummary>> {
        self.summaries.lock().expect("nothing panics under the lock").get(&version).cloned()
    }

    pub(crate) fn insert(&self, summary: Arc<VersionSummary>) {
        let mut summaries = self.summaries.lock().expect("nothing panics under the lock");
        if summaries.len() == MOST_SUMMARIES {
            summaries.pop_first();
        }
        summaries.insert(summary.version, summary);
    }
}
