//! What a transaction needs to know about the change that it commits.

use lancepack_store::Store;

use crate::manifest::{DraftManifest, proto};
use crate::{Result, Snapshot};

/// A change that can be applied to whichever version is the latest.
pub(crate) trait Operation: Evidence {
    /// Whether it may be applied to a version that has defects or damage, since it removes them.
    const MENDS: bool = false;

    /// Builds the version after `base`, and describes the change for other writers. New files go through `files`.
    fn apply(
        &mut self,
        base: &Snapshot,
        files: &Store,
    ) -> impl Future<Output = Result<(DraftManifest, proto::Operation)>> + Send;
}

/// How to tell from a later version that a change became a part of the table's history.
pub(crate) trait Evidence {
    /// Whether the change can be seen in `later`, the first version after ours that still exists.
    ///
    /// `is_successor` says that `later` is the very next version, and that its fragments are ours as changed by its
    /// own transaction. That is all the evidence for a change that leaves no mark of its own.
    fn is_visible_in(&self, _later: &Snapshot, is_successor: bool) -> impl Future<Output = Result<bool>> + Send {
        std::future::ready(Ok(is_successor))
    }
}
