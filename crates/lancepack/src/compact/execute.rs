//! Carries a plan out, a batch of tasks at a time.

use std::collections::HashSet;

use lancepack_plan::{Plan, Reason, Task, TaskResult};
use lancepack_table::{Fragment, FragmentId, Snapshot};

use super::batches::{batch_lengths, within_sorted_rows};
use crate::commit::{IndexPolicy, OnConflict, PendingCommit, PlannedMerge};
use crate::index_kinds::IndexKinds;
use crate::run::FinishedTask;
use crate::{Engine, IndexingReport, Report, Result};

/// What one compaction remembers from plan to plan.
pub(crate) struct Compaction<'a> {
    pub engine: &'a Engine,
    pub kinds: &'a IndexKinds,
    /// The segments that its commits may merge.
    pub merges: Vec<PlannedMerge>,
    pub report: Report,
    /// The paths of the data files that it has written.
    own_paths: HashSet<String>,
}

impl<'a> Compaction<'a> {
    pub(crate) fn new(engine: &'a Engine, kinds: &'a IndexKinds, report: Report) -> Self {
        Self { engine, kinds, merges: Vec::new(), report, own_paths: HashSet::new() }
    }

    /// Runs and commits the tasks of a plan that has some, and returns the latest version.
    pub(crate) async fn execute(
        &mut self,
        planned: &Snapshot,
        plan: Plan,
        mut indexing: Option<&mut IndexingReport>,
    ) -> Result<Snapshot> {
        let options = plan.tasks[0].options.clone();
        let total_bytes = plan.tasks.iter().fold(0u64, |sum, task| sum.saturating_add(task.live_bytes));
        self.engine.start_stage("rewriting", total_bytes)?;
        let source_bytes: Vec<_> = plan.tasks.iter().map(|task| task.source_bytes).collect();
        let order_had_changed = self.report.order_changed;
        let mut latest = planned.clone();
        // A batch must be large enough to keep a whole cluster busy.
        let machines = self.engine.executor.as_ref().map_or(1, |executor| executor.parallelism().max(1));
        let batch_bytes = plan.batch_bytes.saturating_mul(machines as u64);
        let mut lengths = batch_lengths(&source_bytes, batch_bytes, self.engine.threads().max(machines));
        let max_rows = self.engine.max_sort_rows(planned, self.engine.executor.is_some());
        if let Some(max_rows) = max_rows.filter(|_| plan.migration.is_none()) {
            lengths = within_sorted_rows(lengths, &Vec::from_iter(plan.tasks.iter().map(Task::sorted_rows)), max_rows);
        }
        let mut waiting = plan.tasks.into_iter();
        for length in lengths {
            self.engine.start_stage("rewriting", 0)?;
            let finished = self.engine.run_for_commit(planned, waiting.by_ref().take(length).collect()).await?;
            let tasks = self.keep_useful(finished).await;
            let pending = PendingCommit {
                engine: self.engine,
                policy: IndexPolicy { options: &options, merges: &self.merges, kinds: self.kinds },
                migration: plan.migration,
                on_conflict: OnConflict::DropResult,
                tasks,
                indexing: indexing.as_deref_mut(),
                report: &mut self.report,
            };
            latest = pending.commit(&latest).await?;
        }
        // A batch moves its rows behind those of the next batch, which then restores the order by moving too. So
        // whether the order has changed in the end has to be judged from the last version.
        let overtakes = plan.changes_order || self.overtakes_appended_rows(planned, &latest);
        self.report.order_changed = order_had_changed || (self.report.order_changed && overtakes);
        Ok(latest)
    }

    /// Discards the tasks that achieved nothing, and takes note of the files of the others.
    async fn keep_useful(&mut self, finished: Vec<FinishedTask>) -> Vec<FinishedTask> {
        let (useless, useful): (Vec<_>, Vec<_>) = finished.into_iter().partition(|task| saves_nothing(&task.result));
        for task in useless {
            task.discard().await;
        }
        let files = useful.iter().flat_map(|task| &task.result.outputs).flat_map(|output| &output.files);
        self.own_paths.extend(files.map(|file| file.path.clone()));
        useful
    }

    fn is_own(&self, fragment: &Fragment) -> bool {
        fragment.files().any(|file| self.own_paths.contains(&file.path))
    }

    /// The fragments of `snapshot` that this compaction wrote.
    pub(crate) fn own_fragments(&self, snapshot: &Snapshot) -> HashSet<FragmentId> {
        snapshot.fragments().iter().filter(|fragment| self.is_own(fragment)).map(Fragment::id).collect()
    }

    /// Whether a fragment that another writer added after the plan now comes before one of ours.
    fn overtakes_appended_rows(&self, planned: &Snapshot, latest: &Snapshot) -> bool {
        let new = latest.fragments().iter().filter(|fragment| planned.fragment(fragment.id()).is_none());
        new.skip_while(|fragment| self.is_own(fragment)).any(|fragment| self.is_own(fragment))
    }
}

/// Whether a task that only merges had to split its rows again for their dictionaries, and so saved no fragment.
fn saves_nothing(TaskResult { task, outputs, .. }: &TaskResult) -> bool {
    let was_split = outputs.len() > task.output_rows.len();
    was_split && task.reasons == [Reason::SmallFragments] && outputs.len() >= task.fragments.len()
}
