//! Takes finished tasks into the table, starting over where another writer gets in the way.

use std::collections::HashSet;

use lancepack_fragment::{ErrorKind, FileVersion, FragmentReader};

use lancepack_table::{Conflict, Error as TableError, Fragment, Group, Migration, Rewrite, Snapshot};

use super::fragment_ids::{assign_fragment_ids, overtaken_fragments};
use super::indices::{IndexPolicy, IndexWork};
use crate::engine::snapshot_memory_bytes;
use crate::files::check_blobs;

use crate::run::{FinishedTask, roll_back_on_failure};
use crate::{Engine, Error, IndexingReport, Report, Result};

/// How often a commit starts over because an index or the order of fragments changed under it.
const ROUNDS: u32 = 6;
/// How often a migration takes in the fragments that were appended while it took in the last ones.
const MIGRATION_ROUNDS: u32 = 5;

/// What becomes of a result that another writer has overtaken.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum OnConflict {
    /// The whole commit fails.
    Fail,
    /// The others are committed without it.
    DropResult,
}

/// Finished tasks on their way into one version.
pub(crate) struct PendingCommit<'a> {
    pub engine: &'a Engine,
    pub policy: IndexPolicy<'a>,
    pub migration: Option<FileVersion>,
    pub on_conflict: OnConflict,
    pub tasks: Vec<FinishedTask>,
    /// Where rows that the commit adds to indices are reported.
    pub indexing: Option<&'a mut IndexingReport>,
    pub report: &'a mut Report,
}

impl PendingCommit<'_> {
    /// Commits, and returns the latest version. On failure it removes the files that this process wrote.
    pub(crate) async fn commit(mut self, known: &Snapshot) -> Result<Snapshot> {
        let outcome = self.commit_with_retries(known.clone()).await;
        roll_back_on_failure(outcome, FinishedTask::undo_logs(&self.tasks)).await
    }

    async fn commit_with_retries(&mut self, mut latest: Snapshot) -> Result<Snapshot> {
        let mut round = 1;
        loop {
            latest = latest.refreshed().await?;
            self.rebase_tasks(&latest).await?;
            let rewritten = self.tasks.iter().flat_map(|task| task.group.old_ids()).collect();
            self.migrate_remaining_fragments(&latest, rewritten).await?;
            if !self.has_work(&latest).await? {
                return Ok(latest);
            }
            match self.attempt(&latest).await {
                Err(Error::Table { source: TableError::Conflict { .. } }) if round < ROUNDS => round += 1,
                outcome => return outcome,
            }
        }
    }

    /// A migration may have no fragment to rewrite, and still change the version that new files get.
    async fn has_work(&self, latest: &Snapshot) -> Result<bool> {
        Ok(match self.migration {
            Some(target) if self.tasks.is_empty() => Migration::of(latest, target).await?.changes(latest),
            _ => !self.tasks.is_empty(),
        })
    }

    /// Rebases each task onto `latest`, and deals with those that conflict with it.
    async fn rebase_tasks(&mut self, latest: &Snapshot) -> Result<()> {
        let mut position = 0;
        let mut claimed = HashSet::new();
        while let Some(task) = self.tasks.get_mut(position) {
            let rebased = async {
                task.group.rebase(latest).await?;
                self.policy.check_indices_can_follow(latest, &task.group).await
            };
            match rebased.await {
                Err(error) if self.on_conflict == OnConflict::DropResult && error.kind() == ErrorKind::Conflict => {
                    tracing::info!(%error, "dropping a result");
                    self.tasks.remove(position).discard().await;
                    self.report.replanned += 1;
                    continue;
                }
                outcome => outcome?,
            }
            if let Some(fragment) = task.group.old_ids().find(|&id| !claimed.insert(id)) {
                return Err(Error::RivalResults { fragment });
            }
            position += 1;
        }
        Ok(())
    }

    /// Tries to commit the tasks as one transaction, and adds them to the report if that lands.
    async fn attempt(&mut self, latest: &Snapshot) -> Result<Snapshot> {
        self.engine.workers.remaining_after(snapshot_memory_bytes(latest), false, "committing to this table")?;
        self.check_new_files(latest).await?;
        self.engine.start_stage("reserving fragment ids", 0)?;
        let groups = self.tasks.iter().map(|task| task.group.clone()).collect();
        let (base, groups) = assign_fragment_ids(latest, groups, self.policy.options.preserve_order).await?;
        let order_changed = !overtaken_fragments(&base, &groups).is_empty() || groups.iter().any(Group::is_reordered);
        let mut rewrite = Rewrite::new(&base, groups);
        if let Some(version) = self.migration {
            rewrite.migrate(version);
        }
        if self.policy.options.preserve_order {
            rewrite.require_same_order();
        }
        let mut indices = IndexWork::default();
        let outcome = async {
            self.policy.remap_indices(self.engine, &base, &mut rewrite, &mut indices).await?;
            self.publish(&base, &mut rewrite).await
        };
        let committed = match roll_back_on_failure(outcome.await, indices.files).await {
            Ok(committed) => committed,
            Err(error) => {
                rewrite.abandon().await;
                return Err(error);
            }
        };
        self.tasks.drain(..).for_each(|task| self.report.add_result(&task.result));
        self.report.commits.push(committed.version());
        self.report.order_changed |= order_changed;
        self.report.add_indices(indices.reports);
        self.report.bytes_written += indices.remapped_bytes;
        if let Some(indexing) = &mut self.indexing {
            indexing.add_commit(committed.version(), indices.updates);
        }
        Ok(committed)
    }

    /// Fails unless every new file is there, whole, with its rows and its blobs.
    async fn check_new_files(&self, latest: &Snapshot) -> Result<()> {
        let new = self.tasks.iter().flat_map(|task| task.group.new_fragments()).cloned().collect();
        let snapshot = latest.clone();
        let check = move |fragment: Fragment| {
            let snapshot = snapshot.clone();
            async move {
                let reader = FragmentReader::open(snapshot.files_of(&fragment)?).await?;
                check_blobs(&snapshot, &fragment, &reader).await
            }
        };
        self.engine.for_each(latest.table().store(), new, check).await.map(drop)
    }

    /// Races other writers for the next version.
    async fn publish(&mut self, base: &Snapshot, rewrite: &mut Rewrite) -> Result<Snapshot> {
        use TableError::{IdInUse, IdNotReserved, IdSpent};
        for _ in 0..MIGRATION_ROUNDS {
            self.engine.start_stage("committing", 0)?;
            match rewrite.try_commit().await {
                Err(TableError::PartialMigration { .. }) => self.add_appended_fragments(base, rewrite).await?,
                // After a cleanup, our reservation may have landed on a freed version number where another writer had
                // reserved the same ids. Nothing shows that until the ids are checked here.
                Err(error @ (IdInUse { .. } | IdSpent { .. } | IdNotReserved { .. })) => {
                    return Err(Error::conflict_over(base.version(), Conflict::ReservationLost, error));
                }
                outcome => return Ok(outcome?),
            }
        }
        Err(Error::MigrationOutrun { rounds: MIGRATION_ROUNDS })
    }
}
