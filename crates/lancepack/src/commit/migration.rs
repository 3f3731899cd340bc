//! What a migration adds to a commit: it must leave no fragment behind, not even one that is appended meanwhile.

use std::collections::HashSet;

use lancepack_plan::{Reason, Work};
use lancepack_rows::FragmentId;
use lancepack_table::{Conflict, Fragment, Group, Migration, Rewrite, Snapshot};

use super::FinishedTask;
use super::fragment_ids::assign_fragment_ids;
use super::rewrite::RewriteCommit;
use crate::planning::{Goal, migrating_to, plan_compaction, survey};
use crate::work::{roll_back_on_failure, run_all};
use crate::{Error, Result};

impl RewriteCommit<'_> {
    /// Refuses results that are only a part of the migration that was planned on `planned`.
    pub(super) async fn check_migration_is_complete(&self, planned: &Snapshot, latest: &Snapshot) -> Result<()> {
        let Some(target) = self.migration else { return Ok(()) };
        let migration = Migration::of(latest, target).await?;
        let given: HashSet<_> = self.tasks.iter().flat_map(|task| &task.result.task.fragments).collect();
        let needed = latest.fragments().iter().filter(|fragment| migration.must_rewrite(fragment)).map(Fragment::id);
        let missing: Vec<_> = needed.filter(|id| planned.fragment(*id).is_some() && !given.contains(id)).collect();
        missing.first().map_or(Ok(()), |&first| Err(Error::PartialMigration { fragments: missing.len(), first }))
    }

    /// Runs tasks for the fragments of `latest` that need migrating and are not `rewritten`. Returns those tasks.
    pub(super) async fn migrate_remaining_fragments(
        &mut self,
        latest: &Snapshot,
        rewritten: HashSet<FragmentId>,
    ) -> Result<&[FinishedTask]> {
        let Some(target) = self.migration else { return Ok(&[]) };
        let mut options = migrating_to(target, self.policy.options);
        options.max_source_fragments = None;
        options.max_source_rows = None;
        options.max_source_bytes = None;
        options.force_rewrite = false;
        let context = self.policy.context;
        let mut survey = survey(context, latest).await?;
        survey.done = rewritten;
        let tasks = plan_compaction(context, latest, &mut survey, &options, Goal::Migration).await?.tasks;
        let work = tasks.into_iter().filter(|task| task.reasons.contains(&Reason::Migration)).map(Work::from).collect();
        let finished = run_all(context, "rewriting", latest, work, Vec::new()).await?;
        let logs = finished.iter().map(|each| each.files.clone()).collect();
        let first_added = self.tasks.len();
        self.tasks.extend(roll_back_on_failure(FinishedTask::all_of(latest, finished), logs).await?);
        Ok(&self.tasks[first_added..])
    }

    /// Migrates what writers have appended since `base`, and adds it to `rewrite` without remapping the indices again.
    pub(super) async fn add_appended_fragments(&mut self, base: &Snapshot, rewrite: &mut Rewrite) -> Result<()> {
        let latest = base.table().latest().await?;
        for group in rewrite.groups_mut() {
            group.rebase(&latest).await?;
        }
        let rewritten: HashSet<_> = rewrite.groups().iter().flat_map(Group::old_ids).collect();
        let added = self.migrate_remaining_fragments(&latest, rewritten.clone()).await?;
        // To keep the order of rows, an appended fragment may have been given a new id, and still have its old files.
        if added.is_empty() {
            return Err(Error::conflict(latest.version(), Conflict::MigrationDisturbed));
        }
        let groups = added.iter().map(|task| task.group.clone()).collect();
        let (_, groups) = assign_fragment_ids(&latest, groups, self.policy.options.preserve_order).await?;
        // The remapped indices hold only if the new groups touch nothing that those know about.
        let affects_indices = |id| rewritten.contains(&id) || base.segments().iter().any(|segment| segment.covers(id));
        if groups.iter().flat_map(Group::old_ids).any(affects_indices) {
            return Err(Error::conflict(latest.version(), Conflict::MigrationDisturbed));
        }
        rewrite.groups_mut().extend(groups);
        Ok(())
    }
}
