//! Commits rewritten fragments: rebases them, reserves ids, remaps the indices, and then races other writers.

use std::collections::HashSet;

use lancepack_core::FileVersion;
use lancepack_fragment::FragmentReader;
use lancepack_plan::{Outcome, Reason, TaskResult, Work};
use lancepack_store::UndoLog;
use lancepack_table::{Conflict, Error as TableError, Fragment, Group, Migration, Rewrite, Snapshot};

use super::PlannedMerge;
use super::fragment_ids::{assign_fragment_ids, overtaken_fragments};
use super::indices::{IndexPolicy, IndexWork};
use crate::context::Context;
use crate::files::check_blobs;
use crate::memory::check_commit_fits;
use crate::report::Tally;
use crate::work::{Finished, roll_back_on_failure};
use crate::{Error, Result};

/// How often a commit starts over with the same data files, because an index or the order of fragments changed.
const ATTEMPTS: u32 = 6;
/// How often a migration catches up with fragments that writers have appended during its last round.
const MIGRATION_ROUNDS: u32 = 5;

/// What becomes of a result that another writer has overtaken.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum OnConflict {
    /// The whole commit fails.
    Fail,
    /// The other results are committed without the overtaken result.
    DropResult,
}

/// Finished tasks on their way into one version.
pub(super) struct RewriteCommit<'a> {
    pub policy: IndexPolicy<'a>,
    pub migration: Option<FileVersion>,
    pub on_conflict: OnConflict,
    pub tasks: Vec<FinishedTask>,
    pub tally: &'a mut Tally,
}

/// Commits the driver's rewrites, and returns the latest version. The commit may build the segments of `merges` too.
pub(crate) async fn commit_rewrites(
    context: &Context,
    planned: &Snapshot,
    latest: &Snapshot,
    batch: Vec<Finished>,
    merges: &[PlannedMerge],
    tally: &mut Tally,
) -> Result<Snapshot> {
    let Work::Rewrite(first) = batch[0].work.clone() else { return Err(Error::wrong_result(planned)) };
    let tasks = Vec::from_iter(batch.iter().filter_map(|each| each.work.as_rewrite()));
    check_commit_fits(&context.workers, latest, &tasks)?;
    let tasks = FinishedTask::all_of(planned, batch)?;
    let (useless, tasks): (Vec<_>, _) = tasks.into_iter().partition(|task| saves_nothing(&task.result));
    for task in useless {
        task.files.roll_back().await;
    }
    let policy = IndexPolicy { context, options: &first.options, merges };
    let on_conflict = OnConflict::DropResult;
    RewriteCommit { policy, migration: first.migration, on_conflict, tasks, tally }.commit(latest).await
}

/// Whether a merge of small fragments had to split its output for a dictionary column, and so saved no fragment.
fn saves_nothing(TaskResult { task, outputs, .. }: &TaskResult) -> bool {
    let was_split = outputs.len() > task.output_rows.len();
    was_split && task.reasons == [Reason::SmallFragments] && outputs.len() >= task.fragments.len()
}

impl RewriteCommit<'_> {
    /// Commits, and returns the latest version. On failure it removes the files that this process wrote.
    pub(super) async fn commit(mut self, known: &Snapshot) -> Result<Snapshot> {
        let outcome = self.commit_with_retries(known.clone()).await;
        roll_back_on_failure(outcome, self.tasks.into_iter().map(|task| task.files).collect()).await
    }

    async fn commit_with_retries(&mut self, mut latest: Snapshot) -> Result<Snapshot> {
        let mut attempts = 1;
        loop {
            // The check of the files does not wait for the listing. If the tasks then change, it is made again.
            let (count, checked) = (self.tasks.len(), self.check_new_files(&latest));
            let (refreshed, checked) = futures::join!(latest.refreshed(), checked);
            latest = refreshed?;
            self.rebase_tasks(&latest).await?;
            let rewritten = self.tasks.iter().flat_map(|task| task.group.old_ids()).collect();
            self.migrate_remaining_fragments(&latest, rewritten).await?;
            if !self.has_work(&latest).await? {
                return Ok(latest);
            }
            if checked.is_err() || self.tasks.len() != count || self.migration.is_some() {
                self.check_new_files(&latest).await?;
            }
            match self.attempt(&latest).await {
                Err(error) if error.is_overtaken() && attempts < ATTEMPTS => attempts += 1,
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

    /// Rebases each task onto `latest`. A task that conflicts is dropped, or fails the commit.
    async fn rebase_tasks(&mut self, latest: &Snapshot) -> Result<()> {
        let mut position = 0;
        let mut claimed = HashSet::new();
        while let Some(task) = self.tasks.get_mut(position) {
            let rebased = async {
                task.group.rebase(latest).await?;
                self.policy.check_indices_can_follow(latest, &task.group).await
            };
            match rebased.await {
                Err(error) if self.on_conflict == OnConflict::DropResult && error.is_overtaken() => {
                    tracing::info!(%error, "dropping a result");
                    self.tasks.remove(position).files.roll_back().await;
                    self.tally.compaction.replanned += 1;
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
        self.policy.context.workers.start_stage("reserving fragment ids", 0)?;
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
            self.policy.remap_indices(&base, &mut rewrite, &mut indices).await?;
            self.publish(&base, &mut rewrite).await
        };
        let committed = match roll_back_on_failure(outcome.await, indices.files).await {
            Ok(committed) => committed,
            Err(error) => {
                rewrite.abandon().await;
                return Err(error);
            }
        };
        tracing::info!(version = %committed.version(), tasks = self.tasks.len(), "committed a rewrite");
        for FinishedTask { result, group, .. } in self.tasks.drain(..) {
            self.tally.compaction.add_result(&result, &group);
            let files = result.outputs.into_iter().flat_map(|output| output.files);
            self.tally.own_files.extend(files.map(|file| file.path));
        }
        self.tally.compaction.commits.push(committed.version());
        self.tally.compaction.order_changed |= order_changed;
        self.tally.compaction.add_indices(indices.reports);
        self.tally.compaction.bytes_written += indices.remapped_bytes;
        self.tally.indexing.add_commit(committed.version(), indices.updates);
        Ok(committed)
    }

    /// Fails unless every new file is there, whole, with its rows and its blobs.
    async fn check_new_files(&self, latest: &Snapshot) -> Result<()> {
        let new = self.tasks.iter().flat_map(|task| task.group.new_fragments()).cloned().collect();
        let snapshot = latest.clone();
        let check = async move |fragment: Fragment| {
            let reader = FragmentReader::open(snapshot.files_of(&fragment)?).await?;
            check_blobs(&snapshot, &fragment, &reader).await
        };
        self.policy.context.workers.map_reads(latest.table().store(), new, check).await.map(drop)
    }

    /// Races other writers for the next version.
    async fn publish(&mut self, base: &Snapshot, rewrite: &mut Rewrite) -> Result<Snapshot> {
        use TableError::{IdInUse, IdNotReserved, IdSpent};
        for _ in 0..MIGRATION_ROUNDS {
            self.policy.context.workers.start_stage("committing", 0)?;
            match rewrite.try_commit().await {
                Err(TableError::PartialMigration { .. }) => self.add_appended_fragments(base, rewrite).await?,
                // After a cleanup, our reservation may have landed on a freed version number where another writer had
                // reserved the same ids. Nothing shows that until the ids are checked here.
                Err(IdInUse { id } | IdSpent { id, .. } | IdNotReserved { id }) => {
                    return Err(Error::conflict(base.version(), Conflict::ReservationLost { fragment: id }));
                }
                outcome => return Ok(outcome?),
            }
        }
        Err(Error::MigrationOutrun { rounds: MIGRATION_ROUNDS })
    }
}

pub(crate) struct FinishedTask {
    pub result: TaskResult,
    /// The result as a transaction takes it, rebased onto the latest version that has been seen.
    pub group: Group,
    /// The data files that go if the task is not committed. The log is empty for a result that the user handed in.
    ///
    /// The task owns the files, since a transaction that loses a race is tried again with the same files.
    pub files: UndoLog,
}

impl FinishedTask {
    pub(super) fn new(planned: &Snapshot, result: TaskResult, files: UndoLog) -> Result<Self> {
        let new: Vec<_> = result.outputs.iter().map(|output| (output.rows, output.files.clone())).collect();
        let group = Group::reordered(planned, result.dropped_rows()?, &new, result.permutation()?)?;
        Ok(Self { result, group, files })
    }

    /// The rewrites in `batch`. The task of a migration that has no fragment to rewrite is left out.
    pub(crate) fn all_of(planned: &Snapshot, batch: Vec<Finished>) -> Result<Vec<Self>> {
        let mut tasks = Vec::new();
        for Finished { outcome, files, .. } in batch {
            let Outcome::Rewritten(result) = outcome else { return Err(Error::wrong_result(planned)) };
            if !result.task.fragments.is_empty() {
                tasks.push(Self::new(planned, *result, files)?);
            }
        }
        Ok(tasks)
    }
}
