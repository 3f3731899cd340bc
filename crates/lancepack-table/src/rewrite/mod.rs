//! The commit of a compaction or a migration.

mod group;
mod indices;
mod moved_rows;

use std::collections::{BTreeMap, HashSet};

use lancepack_core::FileVersion;
use lancepack_core::wire::WithUnknownFields;
use lancepack_rows::FragmentId;
use lancepack_store::Store;
use uuid::Uuid;

pub use self::group::Group;
pub use self::indices::IndexChange;
use self::indices::IndexChanges;
pub use self::moved_rows::MovedRows;
use crate::manifest::{DraftManifest, proto};
use crate::reuse::encode_moves;
use crate::transaction::{Evidence, IdCheck, Operation, Precondition, Transaction};
use crate::{Conflict, Error, Fragment, Migration, Result, Snapshot};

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
    /// The new files must have the schema that [`schema_for`](crate::Metadata::schema_for) gives. A balanced table
    /// loses its link to its sibling, so they must hold its blobs too.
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
        for group in &mut self.operation.groups {
            group.carry_lineage(&base, self.transaction.store()).await?;
        }
        self.transaction.try_commit(&base, &mut self.operation).await
    }

    /// Gives up, and removes the files that were written for the rewrite, unless a manifest might name them.
    pub async fn abandon(self) {
        self.transaction.abandon().await;
    }
}

#[derive(Debug)]
struct RewriteOperation {
    pub groups: Vec<Group>,
    pub indices: IndexChanges,
    pub migration: Option<FileVersion>,
    pub keeps_order: bool,
    /// The groups as the reuse index records them. The encoding is cached, since repeating it would slow every attempt
    /// down.
    pub encoded_moves: Option<Vec<WithUnknownFields<proto::ReuseGroup>>>,
}

impl RewriteOperation {
    fn new(base: &Snapshot, groups: Vec<Group>) -> Self {
        let indices = IndexChanges { planned_on: base.clone(), changes: BTreeMap::new() };
        Self { groups, indices, migration: None, keeps_order: false, encoded_moves: None }
    }

    fn outputs(&self) -> impl Iterator<Item = &Fragment> {
        self.groups.iter().filter(|group| !group.renumbers_emptied_fragment()).flat_map(Group::new_fragments)
    }

    /// Rebases every group, and returns the ids of the fragments that they replace.
    async fn rebase(&mut self, base: &Snapshot) -> Result<HashSet<FragmentId>> {
        let since = self.groups.iter().map(Group::base_version).min().unwrap_or(base.version());
        let summaries = base.table().summaries_between(since, base.version()).await?;
        let mut replaced = HashSet::new();
        for group in &mut self.groups {
            group.rebase_over(&summaries, base).await?;
            if let Some(first) = group.old_ids().find(|&id| !replaced.insert(id)) {
                return Err(Error::BadGroup { first, problem: "another group of the commit rewrites it too".into() });
            }
        }
        if self.keeps_order && self.changes_order(base) {
            return Err(Error::conflict(base.version(), Conflict::OrderChanged));
        }
        Ok(replaced)
    }

    /// Whether the rows would be scanned in another order, which is that of the fragments' ids.
    fn changes_order(&self, base: &Snapshot) -> bool {
        let first_new = |group: &Group| group.new_fragments().first().map(Fragment::id);
        let moves = self.groups.iter().flat_map(|group| group.old_ids().map(move |old| (old, first_new(group))));
        let moves: BTreeMap<_, _> = moves.collect();
        let new_id = |fragment: &Fragment| moves.get(&fragment.id()).copied().unwrap_or(Some(fragment.id()));
        !base.fragments().iter().filter_map(new_id).is_sorted() || self.groups.iter().any(Group::is_reordered)
    }

    /// Other writers look only at the ids in a transaction. So it leaves out the new fragments' deletions, and a retry
    /// need not write its file again when those have grown.
    fn describe_groups(&self) -> Vec<proto::RewriteGroup> {
        let describe = |group: &Group| match group.renumbers_emptied_fragment() {
            true => proto::RewriteGroup { new: Vec::new(), ..group.describe() },
            false => group.describe(),
        };
        let mut groups: Vec<_> = self.groups.iter().map(describe).collect();
        groups.iter_mut().flat_map(|group| &mut group.new).for_each(|new| new.deletions = None);
        groups
    }

    async fn add_outputs(&mut self, base: &Snapshot, draft: &mut DraftManifest, files: &Store) -> Result<()> {
        let live = base.live_field_ids();
        for group in self.groups.iter_mut().filter(|group| !group.renumbers_emptied_fragment()) {
            group.store_deletions(files).await?;
            for mut output in group.new_fragments().iter().cloned() {
                output.drop_unused_files(|id| live.contains(id));
                draft.fragments.push(output);
            }
        }
        Ok(())
    }

    /// Counts the rows one last time. A bug must stop the process here, before it can lose any.
    fn assert_rows_are_kept(&self, base: &Snapshot, replaced: &HashSet<FragmentId>) {
        let live_rows = |fragment: &Fragment| u64::from(fragment.live_rows());
        let rows_in: u64 = replaced.iter().filter_map(|&id| base.fragment(id)).map(live_rows).sum();
        let rows_out: u64 = self.outputs().map(live_rows).sum();
        assert_eq!(rows_in, rows_out, "a rewrite keeps every live row");
    }
}

async fn switch_file_version(base: &Snapshot, draft: &mut DraftManifest, target: FileVersion) -> Result<()> {
    let migration = Migration::of(base, target).await?;
    let is_left_behind = |fragment: &&Fragment| match base.fragment(fragment.id()) {
        Some(old) => migration.must_rewrite(old),
        None => !migration.has_target_version(fragment),
    };
    let mut left_behind = draft.fragments.iter().filter(is_left_behind);
    if let Some(first) = left_behind.next() {
        return Err(Error::PartialMigration { first: first.id(), fragments: 1 + left_behind.count() });
    }
    draft.schema = base.schema_for(target);
    draft.file_version = target;
    draft.record.sibling_version = 0;
    Ok(())
}

impl Operation for RewriteOperation {
    async fn apply(&mut self, base: &Snapshot, files: &Store) -> Result<(DraftManifest, proto::Operation)> {
        let replaced = self.rebase(base).await?;
        let mut described = proto::Rewrite { groups: self.describe_groups(), ..Default::default() };
        described.groups.extend(self.indices.group_against_stale_indexers(base));
        let mut draft = base.draft();
        draft.segments = self.indices.apply(base, &self.groups, &mut described.indices)?;
        draft.fragments.retain(|fragment| !replaced.contains(&fragment.id()));
        self.add_outputs(base, &mut draft, files).await?;
        self.assert_rows_are_kept(base, &replaced);
        if let Some(target) = self.migration {
            switch_file_version(base, &mut draft, target).await?;
        }
        let encode = || self.groups.iter().map(|group| encode_moves(&group.moves()).into()).collect();
        let deferred = self.indices.defers().then(|| self.encoded_moves.get_or_insert_with(encode).clone());
        let reuse = self.indices.reuse_segment(base, &draft.segments, deferred, files).await?;
        draft.segments.extend(reuse);
        Ok((draft, proto::Operation::Rewrite(described)))
    }
}

impl Evidence for RewriteOperation {
    async fn is_visible_in(&self, later: &Snapshot, is_successor: bool) -> Result<bool> {
        Ok(match self.outputs().find_map(|ours| Some((ours, later.fragment(ours.id())?))) {
            Some((ours, theirs)) => ours.shares_a_file_with(theirs),
            None => is_successor && self.migration.is_none_or(|version| version == later.file_version()),
        })
    }
}
