//! Plan, run and commit in one process.

use std::collections::HashSet;

use lancepack_plan::{Plan, PlanOptions, Reason, Storage, Task, TaskResult};
use lancepack_table::{Fragment, Snapshot, Table};

use crate::commit::{Landing, Pending};
use crate::run::or_discard;
use crate::{Engine, Error, Report, Result, Stats};

/// How often what other writers overtook is planned again.
const ROUNDS: u32 = 8;

impl Engine {
    /// Compacts a table beside its writers, committing in batches.
    pub async fn compact(&self, table: &Table, options: &PlanOptions) -> Result<Report> {
        self.compact_if(table, options, |_| true).await
    }

    pub(crate) async fn compact_if(
        &self,
        table: &Table,
        options: &PlanOptions,
        wanted: fn(&Plan) -> bool,
    ) -> Result<Report> {
        let mut latest = table.latest().await?;
        latest.check_writable()?;
        let mut survey = self.survey(&latest).await?;
        let mut report = Report::starting(&latest, &survey);
        if options.storage == Storage::Sibling && (!survey.balanced || options.data_storage_version.is_some()) {
            return Err(match survey.balanced {
                false => Error::NoSibling { table: table.store().uri() },
                true => lancepack_table::Error::Balanced {
                    operation: "migrating the sibling alone",
                    instead: "migrate the table, which folds it in",
                }
                .into(),
            });
        }
        if survey.balanced && options.storage != Storage::Default && options.data_storage_version.is_none() {
            latest = self.compact_sibling(latest, options, &mut report).await?;
        }
        if options.storage == Storage::Sibling {
            return self.finish(&latest, report).await;
        }
        let mut ours = HashSet::new();
        for round in 1..=ROUNDS {
            let (plan, replanned) = (self.plan_on(&latest, &mut survey, options).await?, report.replanned);
            report.held_back = plan.held_back.clone();
            if plan.tasks.is_empty() || !wanted(&plan) {
                break;
            }
            table.check_store().await?;
            let is_migration = plan.migration.is_some();
            latest = self.carry_out(latest, plan, &mut report, &mut ours).await?;
            if report.replanned == replanned || is_migration {
                break;
            }
            if round == ROUNDS {
                return Err(Error::conflict(
                    latest.version(),
                    format!("other writers overtook the work {ROUNDS} times"),
                ));
            }
            survey = self.survey(&latest).await?;
            survey.done =
                latest.fragments().iter().filter(|fragment| is_ours(fragment, &ours)).map(Fragment::id).collect();
        }
        self.finish(&latest, report).await
    }

    /// Adds the paths of the files that it writes to `ours`.
    async fn carry_out(
        &self,
        planned: Snapshot,
        plan: Plan,
        report: &mut Report,
        ours: &mut HashSet<String>,
    ) -> Result<Snapshot> {
        let options = plan.tasks[0].options.clone();
        self.enter("rewriting", plan.tasks.iter().fold(0, |sum, task| sum.saturating_add(task.live_bytes)))?;

        let (mut latest, order_had_changed) = (planned.clone(), report.order_changed);
        for tasks in batches(plan.tasks, plan.batch_bytes, self.threads()) {
            self.enter("rewriting", 0)?;
            let mut pending = self.run_to_pending(&planned, tasks).await?;
            for fruitless in pending.extract_if(.., |pending| is_fruitless(&pending.written.result)).collect::<Vec<_>>()
            {
                fruitless.written.discard().await;
            }
            let outputs = pending.iter().flat_map(|pending| &pending.written.result.outputs);
            ours.extend(outputs.flat_map(|output| &output.files).map(|file| file.path.clone()));
            let mut landing = Landing::new(self, options.clone(), plan.migration, pending, report);
            landing.drops_conflicts = true;
            latest = landing.land(&latest).await?;
        }
        // Each batch moves its rows behind those of the next, so only the last version tells whether order changed.
        let is_theirs = |fragment: &Fragment| !is_ours(fragment, ours);
        let is_new = |fragment: &&Fragment| planned.fragment(fragment.id()).is_none();
        let mut before_ours = latest.fragments().iter().filter(is_new).rev().skip_while(|fragment| is_theirs(fragment));
        let overtakes = plan.changes_order || before_ours.any(is_theirs);
        report.order_changed = order_had_changed || (report.order_changed && overtakes);
        Ok(latest)
    }

    pub(crate) async fn run_to_pending(&self, planned: &Snapshot, mut tasks: Vec<Task>) -> Result<Vec<Pending>> {
        tasks.retain(|task| !task.fragments.is_empty());
        let written = self.run_all(planned, tasks).await?;
        let directories: Vec<_> = written.iter().filter_map(|written| written.files.clone()).collect();
        let pending = written.into_iter().map(|written| Pending::new(planned, written)).collect::<Result<Vec<_>>>();
        or_discard(pending, directories).await
    }

    /// Rewrites the sibling without the blobs of rows that the table has deleted, and links the table to the result.
    async fn compact_sibling(&self, latest: Snapshot, options: &PlanOptions, report: &mut Report) -> Result<Snapshot> {
        let sibling = latest.sibling().await?.ok_or_else(|| Error::NoSibling { table: report.table.clone() })?;
        let pruned = sibling.without_dead_rows(&latest).await?;
        let (mut survey, mut options) = (self.survey(&pruned).await?, options.clone());
        options.excluded_fragment_ids.clear();
        let mut own = Report::starting(&pruned, &survey);
        let tasks = self.plan_on(&pruned, &mut survey, &options).await?.tasks;
        self.enter("rewriting the sibling", tasks.iter().map(|task| task.live_bytes).sum())?;
        let (pending, mut after) = (self.run_to_pending(&pruned, tasks).await?, latest.clone());
        if !pending.is_empty() {
            let committed =
                sibling.commit(&latest, pending.iter().map(|pending| pending.group.clone()).collect()).await;
            after = or_discard(committed.map_err(Error::from), Pending::directories(&pending)).await?;
            pending.iter().for_each(|pending| own.count(&pending.written.result));
            report.commits.push(after.version());
            if let Some(new) = after.sibling().await? {
                own.commits.push(new.snapshot.version());
                own.after = Stats::of(&new.snapshot, &self.survey(&new.snapshot).await?);
            }
        }
        report.sibling = Some(Box::new(own));
        Ok(after)
    }
}

/// Whether a task that only merges had to split its rows again for their dictionaries, and so saved no fragment.
fn is_fruitless(TaskResult { task, outputs, .. }: &TaskResult) -> bool {
    let was_split = outputs.len() > task.output_rows.len();
    was_split && task.reasons == [Reason::SmallFragments] && outputs.len() >= task.fragments.len()
}

fn is_ours(fragment: &Fragment, our_paths: &HashSet<String>) -> bool {
    fragment.files().any(|file| our_paths.contains(&file.path))
}

/// Each batch has a task for every thread, and the last is no crumb.
fn batches(tasks: Vec<Task>, batch_bytes: u64, threads: usize) -> Vec<Vec<Task>> {
    let mut left = tasks.iter().fold(0u64, |sum, task| sum.saturating_add(task.source_bytes));
    let (mut batches, mut batch, mut bytes) = (Vec::new(), Vec::new(), 0u64);
    for task in tasks {
        (bytes, left) = (bytes.saturating_add(task.source_bytes), left.saturating_sub(task.source_bytes));
        batch.push(task);
        if bytes >= batch_bytes && left >= batch_bytes / 2 && (batch.len() >= threads || bytes / 4 >= batch_bytes) {
            batches.push(std::mem::take(&mut batch));
            bytes = 0;
        }
    }
    batches.extend(Some(batch).filter(|batch| !batch.is_empty()));
    batches
}
