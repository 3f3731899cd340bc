//! What the steps of one operation share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use lancepack_catalog::Catalog;
use lancepack_fragment::RowWeight;
use lancepack_index::IndexKind;
use lancepack_rows::FragmentId;
use lancepack_store::Workers;
use lancepack_table::{Fragment, IndexSegment, Snapshot};
use tokio::sync::RwLock;
use uuid::Uuid;

use crate::prefetch::Prefetched;
use crate::{Executor, Result};

/// How often an operation starts over because other writers have changed what it was planned on.
pub(crate) const ROUNDS: u32 = 8;

/// The resources of one operation on one table. Clones share them.
#[derive(Debug, Clone)]
pub(crate) struct Context {
    pub workers: Workers,
    /// Where work runs, if not on this process's threads.
    pub executor: Option<Arc<dyn Executor>>,
    /// Finds other tables, which may be clones of this one.
    pub catalog: Catalog,
    /// Rewrites hold this lock for reading and index builds for writing, since each counts on the whole memory limit.
    pub memory: Arc<RwLock<()>>,
    pub prefetched: Arc<tokio::sync::Mutex<Prefetched>>,
    /// The kind of each segment that has been looked at. A segment's files never change, so neither does its kind.
    kinds: Arc<Mutex<HashMap<Uuid, IndexKind>>>,
    /// The weights of fragments, which hold until a fragment changes. An operation plans several times.
    weighed: Arc<Mutex<HashMap<FragmentId, (Fragment, Weighed)>>>,
}

/// What one fragment's deleted rows take, and its live rows' managed blobs.
#[derive(Debug, Clone, Default)]
pub(crate) struct Weighed {
    pub deleted: Option<RowWeight>,
    pub live: RowWeight,
}

impl Context {
    pub(crate) fn new(workers: Workers, executor: Option<Arc<dyn Executor>>, catalog: Catalog) -> Self {
        let (memory, prefetched, kinds, weighed) = Default::default();
        Self { workers, executor, catalog, memory, prefetched, kinds, weighed }
    }

    /// The context for another operation with the same resources, which remembers nothing of this one.
    pub(crate) fn renewed(&self) -> Self {
        Self::new(self.workers.clone(), self.executor.clone(), self.catalog.clone())
    }

    /// This context, with all work running on this process's threads.
    pub(crate) fn locally(&self) -> Self {
        Self { executor: None, ..self.clone() }
    }

    /// The kind of an index segment. Its files are opened only the first time.
    pub(crate) async fn kind_of(&self, snapshot: &Snapshot, segment: &IndexSegment) -> Result<IndexKind> {
        if let Some(kind) = self.kinds().get(&segment.uuid()) {
            return Ok(kind.clone());
        }
        let kind = IndexKind::of(snapshot, segment).await?;
        self.kinds().insert(segment.uuid(), kind.clone());
        Ok(kind)
    }

    /// Makes the rest of the operation treat a segment as one that cannot be remapped, and leave its files unread.
    pub(crate) fn mark_damaged(&self, segment: &IndexSegment) {
        self.kinds().insert(segment.uuid(), IndexKind::damaged());
    }

    pub(crate) fn is_damaged(&self, segment: &IndexSegment) -> bool {
        self.kinds().get(&segment.uuid()).is_some_and(|kind| kind.name() == IndexKind::damaged().name())
    }

    pub(crate) fn weighed(&self) -> MutexGuard<'_, HashMap<FragmentId, (Fragment, Weighed)>> {
        self.weighed.lock().expect("nothing panics under the lock")
    }

    fn kinds(&self) -> MutexGuard<'_, HashMap<Uuid, IndexKind>> {
        self.kinds.lock().expect("nothing panics under the lock")
    }
}
