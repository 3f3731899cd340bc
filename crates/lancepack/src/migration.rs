//! A migration is one commit that leaves no fragment behind, those appended meanwhile included.

use std::collections::HashSet;

use lancepack_fragment::{FileVersion, FragmentId};
use lancepack_plan::{PlanOptions, Reason};
use lancepack_table::{Error as TableError, Fragment, Group, Rewrite, Snapshot, Table};

use crate::commit::{Landing, number};
use crate::indices::Remapped;
use crate::{Engine, Error, Report, Result};

/// How often we migrate what writers appended while we migrated what they had appended.
const CATCH_UP_ROUNDS: u32 = 5;

impl Engine {
    /// Moves the whole table to a file version, in one commit. It is [`compact`](Self::compact) with that option,
    /// except that a table which is there already is left alone.
    pub async fn migrate(&self, table: &Table, version: FileVersion, options: &PlanOptions) -> Result<Report> {
        let mut options = options.clone();
        options.data_storage_version = Some(version);
        self.compact_if(table, &options, |plan| plan.migration.is_some()).await
    }
}

impl Landing<'_> {
    /// Refuses results that are only a part of the migration that was planned on `planned`.
    pub(crate) async fn check_complete(&self, planned: &Snapshot, latest: &Snapshot) -> Result<()> {
        let Some(version) = self.migration else { return Ok(()) };
        let folds = latest.is_balanced().await?;
        let given: HashSet<_> =
            self.pending.iter().flat_map(|pending| &pending.written.result.task.fragments).collect();
        let is_due = |fragment: &&Fragment| folds || fragment.versions().any(|found| found != version);
        let due = latest.fragments().iter().filter(is_due).map(Fragment::id);
        let missing: Vec<_> = due.filter(|id| planned.fragment(*id).is_some() && !given.contains(id)).collect();
        missing.first().map_or(Ok(()), |&first| Err(Error::PartialMigration { fragments: missing.len(), first }))
    }

    /// Rewrites the fragments of `latest` that a migration lacks besides `done`, and says how many results that added.
    pub(crate) async fn add_stragglers(&mut self, latest: &Snapshot, done: HashSet<FragmentId>) -> Result<usize> {
        let Some(version) = self.migration else { return Ok(0) };
        let mut options = self.options.clone();
        (options.max_source_fragments, options.max_source_rows, options.max_source_bytes) = (None, None, None);
        (options.data_storage_version, options.force_rewrite) = (Some(version), false);
        let mut survey = self.engine.survey(latest).await?;
        survey.done = done;
        let mut tasks = self.engine.plan_on(latest, &mut survey, &options).await?.tasks;
        tasks.retain(|task| task.reasons.contains(&Reason::Migration));
        self.engine.enter("rewriting", tasks.iter().map(|task| task.live_bytes).sum())?;
        let added = self.engine.run_to_pending(latest, tasks).await?;
        let count = added.len();
        self.pending.extend(added);
        Ok(count)
    }

    /// Races to commit. A migration takes in what is appended meanwhile, without remapping the indices again.
    pub(crate) async fn publish(
        &mut self,
        base: &Snapshot,
        mut groups: Vec<Group>,
        remapped: &Remapped,
    ) -> Result<Snapshot> {
        for _ in 0..CATCH_UP_ROUNDS {
            self.engine.enter("committing", 0)?;
            let mut rewrite =
                Rewrite::new(base, if self.migration.is_some() { groups.clone() } else { std::mem::take(&mut groups) });
            remapped.changes.iter().for_each(|(segment, change)| rewrite.change_index(*segment, change.clone()));
            self.migration.inspect(|version| rewrite.migrate(*version));
            if self.options.preserve_order {
                rewrite.require_same_order();
            }
            match rewrite.commit().await {
                Err(TableError::PartialMigration { .. }) => {}
                // A reservation that took the place of another one, after a cleanup, looks like any other until now.
                Err(
                    error
                    @ (TableError::IdInUse { .. } | TableError::IdSpent { .. } | TableError::IdNotReserved { .. }),
                ) => {
                    return Err(Error::conflict(base.version(), format!("its reservation did not hold: {error}")));
                }
                outcome => return Ok(outcome?),
            }
            let latest = base.table().latest().await?;
            for group in &mut groups {
                group.rebase(&latest).await?;
            }
            let done: HashSet<_> = groups.iter().flat_map(Group::old_ids).collect();
            let added = self.add_stragglers(&latest, done.clone()).await?;
            let new: Vec<_> =
                self.pending[self.pending.len() - added..].iter().map(|pending| pending.group.clone()).collect();
            let (_, new) = number(&latest, new, self.options.preserve_order).await?;
            let is_settled = |id| done.contains(&id) || base.segments().iter().any(|segment| segment.covers(id));
            if new.iter().flat_map(Group::old_ids).any(is_settled) {
                return Err(Error::conflict(latest.version(), "it moved fragments, or added indexed ones"));
            }

            groups.extend(new);
        }
        Err(Error::MigrationOutrun { rounds: CATCH_UP_ROUNDS })
    }
}
