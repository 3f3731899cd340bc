//! The commit of a compaction or a migration.

mod group;
mod indices;
mod moved_rows;
mod operation;

use lancepack_core::FileVersion;
use lancepack_store::Store;
use uuid::Uuid;

pub use self::group::Group;
pub use self::indices::IndexChange;
pub use self::moved_rows::MovedRows;
use self::operation::RewriteOperation;
use crate::transaction::{IdCheck, Precondition, Transaction};
use crate::{Error, Fragment, Result, Snapshot};

/// A transaction that replaces fragments by others with the same rows.
///
/// A rewrite lands after appends, deletes, updates and dropped columns, and checks its preconditions again on each
/// attempt.
#[derive(Debug)]
#[must_use]
pub struct Rewrite {
    transaction: Transaction,
    operation: RewriteOperation,
}

impl Rewrite {
    /// A rewrite of `groups`, which have their ids, on top of `base` or any later version.
    pub fn new(base: &Snapshot, groups: Vec<Group>) -> Self {
        Self { transaction: Transaction::new(base.table(), Vec::new()), operation: RewriteOperation::new(base, groups) }
    }

    /// The table's directory. A file that is written through this handle is removed if the rewrite is not committed.
    pub fn store(&self) -> &Store {
        self.transaction.store()
    }

    /// The groups.
    pub fn groups(&self) -> &[Group] {
        &self.operation.groups
    }

    /// The groups, for rebasing them or adding to them between calls of [`try_commit`](Self::try_commit).
    pub fn groups_mut(&mut self) -> &mut Vec<Group> {
        self.operation.encoded_moves = None;
        &mut self.operation.groups
    }

    /// Says what becomes of a segment of `base`. Call this for each segment that covers an old fragment.
    ///
    /// If any segment is deferred, none may be replaced. Lance lets an indexer that began earlier commit over a
    /// deferred rewrite, and its segment would then stand beside the replacement, covering the same rows.
    pub fn change_index(&mut self, segment: Uuid, change: IndexChange) {
        self.operation.indices.changes.insert(segment, change);
    }

    /// Makes the commit fail with a conflict if the new ids would change scan order, as they may after another writer's
    /// rewrite.
    pub fn require_same_order(&mut self) {
        self.operation.keeps_order = true;
    }

    /// Also switches the table's default version. The commit fails if a data file of another version would remain.
    ///
    /// The new files must have the schema that [`Snapshot::schema_for`] gives. A balanced table loses its link to
    /// its sibling, so they must hold its blobs too.
    pub fn migrate(&mut self, version: FileVersion) {
        self.operation.migration = Some(version);
    }

    /// Commits, and returns the new version. After any error but [`Error::CommitUnknown`] the table is unchanged.
    pub async fn commit(mut self) -> Result<Snapshot> {
        let outcome = self.try_commit().await;
        self.transaction.end(outcome).await
    }

    /// Commits, but keeps the rewrite and its files after a failure, so that the caller can change it and try again.
    pub async fn try_commit(&mut self) -> Result<Snapshot> {
        if self.operation.indices.defers() && self.operation.indices.replaces_any() {
            return Err(Error::PartlyDeferred);
        }
        if let Some(sorted) = self.groups().iter().find(|group| group.is_reordered() && self.operation.indices.defers())
        {
            let problem = "the fragment reuse index cannot record a sort, so no remap can be deferred".into();
            return Err(Error::BadGroup { first: sorted.moves().old[0].0, problem });
        }
        let new_ids = self.groups().iter().flat_map(Group::new_fragments).map(Fragment::id);
        self.transaction.preconditions = vec![Precondition::IdsAreReserved(IdCheck::new(new_ids)?)];
        let base = self.operation.indices.planned_on.clone();
        self.transaction.try_commit(&base, &mut self.operation).await
    }

    /// Gives up, and removes the files that were written for the rewrite, unless a manifest might name them.
    pub async fn abandon(self) {
        self.transaction.abandon().await;
    }
}
