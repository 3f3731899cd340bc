//! Commits a compaction of the sibling.

use std::collections::HashSet;

use lancepack_rows::FragmentId;
use lancepack_store::Store;

use super::Sibling;
use crate::manifest::{DraftManifest, proto};
use crate::transaction::{Evidence, Operation, Precondition, Transaction};
use crate::{Group, Result, Snapshot, Version};

impl Sibling {
    /// Publishes the sibling with `groups` rewritten as a detached version, and commits the table's link to it.
    pub async fn commit(&self, table: &Snapshot, mut groups: Vec<Group>) -> Result<Snapshot> {
        let mut draft = self.snapshot.draft();
        let mut described = proto::Rewrite::default();
        // Nobody else can build on a detached version before the link is committed, so its ids need no reservation.
        let first_id = self.snapshot.max_fragment_id().map_or(1, |last| last.saturating_add(1));
        let mut detached = Transaction::new(self.snapshot.table(), Vec::new());
        let mut ids = (first_id..u32::MAX).map(FragmentId);
        for group in &mut groups {
            group.assign_ids(&mut ids);
            group.carry_lineage(&self.snapshot, detached.store()).await?;
            let old: HashSet<_> = group.old_ids().collect();
            draft.fragments.retain(|fragment| !old.contains(&fragment.id()));
            draft.fragments.extend(group.new_fragments().iter().cloned());
            // These deletions were made up in memory by `without_dead_rows`.
            described.groups.push(group.describe_with(|old| old.deletions = None));
        }

        let old = self.snapshot.version();
        let outcome = async {
            let new = detached.publish_detached(old, draft, proto::Operation::Rewrite(described)).await?;
            let preconditions = vec![Precondition::SiblingRemains { read: table.version(), sibling: old }];
            Transaction::new(table.table(), preconditions).commit(table, &mut Relink(new)).await
        };
        let outcome = outcome.await;
        detached.end(outcome).await
    }
}

/// Makes the table name another version of its sibling.
struct Relink(Version);

impl Operation for Relink {
    async fn apply(&mut self, base: &Snapshot, _: &Store) -> Result<(DraftManifest, proto::Operation)> {
        let mut draft = base.draft();
        draft.record.sibling_version = self.0.0;
        Ok((draft, proto::Operation::Rewrite(proto::Rewrite::default())))
    }
}

impl Evidence for Relink {
    async fn is_visible_in(&self, later: &Snapshot, is_successor: bool) -> Result<bool> {
        // Current Lance drops the link on its next commit, and the walk back to it then leads through our version.
        Ok(later.record.sibling_version == self.0.0 || (is_successor && !later.has_sibling_link()))
    }
}
