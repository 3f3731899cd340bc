//! The one loop behind compacting, sorting, folding, migrating, indexing and purging: plan, run, commit, and plan again
//! for whatever another writer has overtaken. The operations differ only in their plans.

mod batches;
mod room;

use std::collections::HashMap;

use lancepack_core::ErrorKind;
use lancepack_plan::{Fold, Plan, SegmentTask, Work};
use lancepack_table::{Conflict, Metadata, Snapshot};

use self::batches::{Batch, Batches};
use crate::cleanup::Reclaimer;
use crate::commit::{NewIndex, PlannedMerge, commit_folds, commit_new_index, commit_rewrites, commit_segments};
use crate::context::{Context, ROUNDS};
use crate::report::Tally;
use crate::work::{Finished, Running, roll_back_on_failure};
use crate::{Error, Result};

/// A fold's commit writes no index, so it can afford smaller batches than a rewrite's.
const FOLD_BATCH_BYTES: u64 = 2 << 30;

/// An operation, as far as the driver cares.
pub(crate) trait Job {
    /// The work that `driver.latest` still needs, given what `driver.tally` says has been committed.
    async fn plan(&mut self, driver: &mut Driver<'_>) -> Result<Round>;
}

/// The work of one plan.
#[derive(Default)]
pub(crate) struct Round {
    /// The fragments to rewrite and to fold.
    pub compaction: Option<Plan>,
    /// The index segments that the commits of those rewrites may merge.
    pub merges: Vec<PlannedMerge>,
    /// The index segments to write, in a round that has no compaction.
    pub segments: Vec<SegmentTask>,
    /// The index that those segments make up, if it is new. They are then committed all together, or not at all.
    pub new_index: Option<NewIndex>,
    /// Whether the job plans again even if no work is overtaken.
    pub plans_again: bool,
}

/// Drives the jobs of one operation, one after another.
pub(crate) struct Driver<'a> {
    pub context: &'a Context,
    /// The latest version that the operation has seen.
    pub latest: Snapshot,
    pub tally: Tally,
    /// Makes room on a full disk, if the operation may clean up.
    pub reclaimer: Option<&'a Reclaimer<'a>>,
}

impl<'a> Driver<'a> {
    pub(crate) fn new(context: &'a Context, latest: Snapshot) -> Self {
        Self { context, tally: Tally::new(&latest), latest, reclaimer: None }
    }

    /// Does all of a job's work. After a failure, the files of what was not committed have been removed.
    pub(crate) async fn drive(&mut self, job: &mut impl Job) -> Result<()> {
        let mut rounds = 0;
        let mut part_bytes = None;
        let mut may_reclaim = self.latest.table().store().is_local();
        while rounds < ROUNDS {
            let mut round = job.plan(self).await?;
            round.compaction.take_if(|plan| plan.is_empty());
            if round.compaction.is_none() && round.segments.is_empty() {
                return Ok(());
            }
            // A table that we cannot commit to is better refused before the work than after it.
            self.latest.table().check_has_no_gap().await?;
            part_bytes = self.make_room(&mut round, part_bytes).await?;
            let (plans_again, overtaken_before) = (round.plans_again, self.tally.overtaken());
            match (self.run_round(round).await, self.reclaimer) {
                // A quota shows only when a write fails.
                (Err(error), Some(reclaimer))
                    if error.kind() == ErrorKind::Storage && std::mem::take(&mut may_reclaim) =>
                {
                    if !matches!(reclaimer.reclaim(self.context, self.latest.table()).await, Ok(1..)) {
                        return Err(error);
                    }
                    self.latest = self.latest.refreshed().await?;
                    continue;
                }
                (outcome, _) => outcome?,
            }
            match self.tally.overtaken() - overtaken_before {
                0 if part_bytes.is_some() => continue,
                0 if plans_again => {}
                0 => return Ok(()),
                overtaken => {
                    tracing::info!(overtaken, "planning again");
                    self.latest = self.latest.refreshed().await?;
                    part_bytes = None;
                }
            }
            rounds += 1;
        }
        Err(Error::conflict(self.latest.version(), Conflict::RepeatedlyOvertaken { rounds: ROUNDS }))
    }

    async fn run_round(&mut self, mut round: Round) -> Result<()> {
        match round.compaction.take() {
            Some(plan) => self.compact(plan, &round).await,
            None => self.run("indexing", round.segments.drain(..).map(Work::Segment).collect(), u64::MAX, &round).await,
        }
    }

    async fn compact(&mut self, plan: Plan, round: &Round) -> Result<()> {
        let (planned, order_had_changed) = (self.latest.clone(), self.tally.compaction.order_changed);
        self.run("rewriting", plan.tasks.into_iter().map(Work::from).collect(), plan.batch_bytes, round).await?;
        // A batch moves its rows behind those of the next batch, which then restores the order by moving too. So
        // whether the order has changed in the end has to be judged from the last version.
        let overtakes = plan.changes_order || self.overtakes_appended_rows(&planned);
        self.tally.compaction.order_changed &= order_had_changed || overtakes;

        let planned_folds = plan.folds.len();
        let folds = folds_in(&self.latest, plan.folds);
        self.tally.compaction.replanned += (planned_folds - folds.len()) as u64;
        self.run("folding column files", folds, FOLD_BATCH_BYTES, round).await
    }

    /// Runs work of one kind that was planned on the latest version, and commits it in batches of about `batch_bytes`.
    /// An interruption then loses little. The next batch runs while one is being committed.
    async fn run(&mut self, stage: &'static str, work: Vec<Work>, batch_bytes: u64, round: &Round) -> Result<()> {
        let Some(first) = work.first() else { return Ok(()) };
        let (planned, builds_indices) = (self.latest.clone(), matches!(first, Work::Segment(_)));
        let mut batches = Batches::new(&work, batch_bytes);
        let total_bytes = work.iter().map(Work::progress_bytes).fold(0, u64::saturating_add);
        tracing::info!(version = %planned.version(), units = work.len(), total_bytes, "{stage}");
        self.context.workers.start_stage(stage, total_bytes)?;
        let mut running = Running::start(self.context, &planned, work, Vec::new()).await?;
        let mut outcome = Ok(());
        while let Some(Batch { length, ahead }) = batches.next(self.context, &planned) {
            let overtaken_before = self.tally.overtaken();
            let batch = async {
                self.context.workers.start_stage(stage, 0)?;
                // Trying the store out takes three round trips, so the work starts meanwhile.
                running.release(length + ahead);
                planned.table().check_store().await?;
                let batch = running.take(length, ahead).await?;
                self.commit(&planned, batch, round).await
            };
            match batch.await {
                Ok(latest) => self.latest = latest,
                Err(error) if error.is_overtaken() => {
                    tracing::info!(%error, "dropping a batch");
                    let uncounted = (overtaken_before + length as u64).saturating_sub(self.tally.overtaken());
                    let Tally { indexing, compaction, .. } = &mut self.tally;
                    *if builds_indices { &mut indexing.replanned } else { &mut compaction.replanned } += uncounted;
                }
                Err(error) => outcome = Err(error),
            }
            if outcome.is_err() || running.is_empty() {
                break;
            }
        }
        running.stop().await;
        outcome
    }

    /// Commits the results of `batch` that no other writer has overtaken, and returns the latest version.
    async fn commit(&mut self, planned: &Snapshot, batch: Vec<Finished>, round: &Round) -> Result<Snapshot> {
        let Self { context, latest, tally, .. } = self;
        let logs = batch.iter().map(|finished| finished.files.clone()).collect();
        let committed = match batch[0].work {
            Work::Rewrite(_) => commit_rewrites(context, planned, latest, batch, &round.merges, tally).await,
            Work::Fold(_) => commit_folds(context, planned, latest, batch, tally).await,
            Work::Segment(_) => match &round.new_index {
                Some(index) => commit_new_index(context, planned, index, batch, tally).await,
                None => commit_segments(context, planned, batch, tally).await,
            },
        };
        roll_back_on_failure(committed, logs).await
    }

    /// Whether a fragment that another writer added after `planned` now comes before one of ours.
    fn overtakes_appended_rows(&self, planned: &Metadata) -> bool {
        let new = self.latest.fragments().iter().filter(|fragment| planned.fragment(fragment.id()).is_none());
        new.skip_while(|fragment| self.tally.is_own(fragment)).any(|fragment| self.tally.is_own(fragment))
    }
}

/// The folds whose files are still together in a fragment of `table`, as work on that version.
fn folds_in(table: &Metadata, folds: Vec<Fold>) -> Vec<Work> {
    if folds.is_empty() {
        return Vec::new();
    }
    let files = table.fragments().iter().flat_map(|fragment| fragment.files().map(|file| (file.path, fragment.id())));
    let fragment_of: HashMap<_, _> = files.collect();
    let moved = |fold: Fold| {
        let fragment = *fragment_of.get(&fold.files[0])?;
        let has_all = fold.files.iter().all(|path| fragment_of.get(path) == Some(&fragment));
        has_all.then(|| Work::Fold(fold.moved_to(table, fragment)))
    };
    folds.into_iter().filter_map(moved).collect()
}
