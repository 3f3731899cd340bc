//! Compacts, sorts, folds or migrates a table. The options decide which.

use lancepack_plan::{IndexOptions, Plan, PlanOptions, Storage, Survey, Work};
use lancepack_table::{Error as TableError, Metadata, Table};

use crate::commit::{FinishedTask, PlannedMerge, can_build_in_rewrite};
use crate::context::Context;
use crate::driver::{Driver, Job, Round};
use crate::planning::{Goal, finish_report, max_sort_rows, plan_compaction, plan_indices, survey};
use crate::work::{roll_back_on_failure, run_all};
use crate::{Error, Report, Result, Stats};

pub(crate) struct Compaction<'a> {
    options: &'a PlanOptions,
    goal: Goal,
    /// How the indices will be brought up to date afterwards. Fragments that will then share a segment may merge.
    index_options: Option<&'a IndexOptions>,
    /// The survey that gave the report's first figures, kept so that the first plan need not repeat it.
    first_survey: Option<Survey>,
}

impl<'a> Compaction<'a> {
    pub(crate) fn new(options: &'a PlanOptions, goal: Goal, index_options: Option<&'a IndexOptions>) -> Self {
        Self { options, goal, index_options, first_survey: None }
    }

    /// The first plan. If its tasks `are_sent` to other processes, a commit needs more memory for each sorted row.
    pub(crate) async fn dry_run(&self, context: &Context, table: &Table, are_sent: bool) -> Result<Plan> {
        if self.options.storage != Storage::Default {
            let instead = "compact it, which rewrites the sibling in one process";
            return Err(TableError::Balanced { operation: "planning tasks for the sibling", instead }.into());
        }
        let latest = &table.latest().await?;
        let mut survey = survey(context, latest).await?;
        survey.max_sort_rows = max_sort_rows(context, latest, are_sent);
        plan_compaction(context, latest, &mut survey, self.options, self.goal).await
    }

    /// Compacts the driver's table. The report is in the driver's tally.
    pub(crate) async fn run(mut self, driver: &mut Driver<'_>) -> Result<()> {
        driver.latest.check_writable()?;
        let survey = survey(driver.context, &driver.latest).await?;
        driver.tally.compaction = Report::starting(&driver.latest, &survey);
        if survey.balanced && self.options.order_keys().is_some() {
            return Err(lancepack_plan::Error::SortingBalanced.into());
        }
        if compacts_sibling(&driver.latest, self.options, survey.balanced)? {
            compact_sibling(driver, self.options).await?;
        }
        if self.options.storage != Storage::Sibling {
            self.first_survey = Some(survey);
            driver.drive(&mut self).await?;
        }
        finish_report(driver.context, &mut driver.tally.compaction, &driver.latest).await;
        Ok(())
    }
}

impl Job for Compaction<'_> {
    async fn plan(&mut self, Driver { context, latest, tally, .. }: &mut Driver<'_>) -> Result<Round> {
        let mut survey = match self.first_survey.take() {
            Some(first) => first,
            None => survey(context, latest).await?,
        };
        survey.done = tally.own_fragments(latest);
        let mut merges = Vec::new();
        if let Some(options) = self.index_options {
            // The planner may merge fragments that will share a future segment, if the rewrite's own commit can build
            // that segment, or if the segment will hold only new rows.
            for task in plan_indices(context, latest, options, &tally.finished_indices).await?.tasks {
                if can_build_in_rewrite(context, latest, &task).await? {
                    merges.push(PlannedMerge::of(latest, &task));
                } else if task.rows > task.new_rows {
                    continue;
                }
                survey.planned_segments.push(task);
            }
        }
        let plan = plan_compaction(context, latest, &mut survey, self.options, self.goal).await?;
        tally.compaction.held_back = plan.held_back.clone();
        tally.compaction.pinned = plan.pinned.clone();
        tally.compaction.postponed_fragments = plan.postponed_fragments;
        Ok(Round { compaction: Some(plan), merges, ..Round::default() })
    }
}

/// Whether the options ask for the sibling of a balanced table to be compacted. It fails if they cannot be followed.
fn compacts_sibling(table: &Metadata, options: &PlanOptions, is_balanced: bool) -> Result<bool> {
    let is_migration = options.data_storage_version.is_some();
    match options.storage {
        Storage::Default => Ok(false),
        Storage::Sibling if !is_balanced => Err(Error::NoSibling { table: table.uri().to_owned() }),
        Storage::Sibling if is_migration => {
            let instead = "migrate the table, which folds it in";
            Err(TableError::Balanced { operation: "migrating the sibling alone", instead }.into())
        }
        _ => Ok(is_balanced && !is_migration),
    }
}

/// Rewrites the sibling without the blobs of rows that the table has deleted, and links the table to the result.
async fn compact_sibling(driver: &mut Driver<'_>, options: &PlanOptions) -> Result<()> {
    let Driver { context, latest, tally, .. } = driver;
    // The deletions of `pruned` exist only in this process's memory, so no other process could run its tasks.
    let context = &context.locally();
    let sibling = latest.sibling().await?.ok_or_else(|| Error::NoSibling { table: latest.uri().to_owned() })?;
    let pruned = sibling.without_dead_rows(latest).await?;
    let mut measured = survey(context, &pruned).await?;
    let mut report = Report::starting(&pruned, &measured);
    // The excluded ids are those of the table's fragments, and mean nothing in the sibling.
    let mut options = options.clone();
    options.excluded_fragment_ids.clear();
    let tasks = plan_compaction(context, &pruned, &mut measured, &options, Goal::Compaction).await?.tasks;
    let work = tasks.into_iter().map(Work::from).collect();
    let finished = run_all(context, "rewriting the sibling", &pruned, work, Vec::new()).await?;
    if !finished.is_empty() {
        let logs = finished.iter().map(|each| each.files.clone()).collect();
        let commit = async {
            let tasks = FinishedTask::all_of(&pruned, finished)?;
            tasks.iter().for_each(|task| report.add_result(&task.result, &task.group));
            Ok(sibling.commit(latest, tasks.into_iter().map(|task| task.group).collect()).await?)
        };
        *latest = roll_back_on_failure(commit.await, logs).await?;
        tally.compaction.commits.push(latest.version());
        if let Some(new) = latest.sibling().await? {
            report.commits.push(new.snapshot().version());
            report.after = Stats::of(new.snapshot(), &survey(context, new.snapshot()).await?);
        }
    }
    tally.compaction.sibling = Some(Box::new(report));
    Ok(())
}
