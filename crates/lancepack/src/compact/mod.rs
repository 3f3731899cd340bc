//! Compacts or migrates a table in one process: plans, carries the plan out, and plans again for what was overtaken.

mod batches;
mod execute;
mod fold;
mod sibling;

use lancepack_fragment::FileVersion;
use lancepack_plan::{PlanOptions, SegmentTask, Storage};
use lancepack_table::{Conflict, Error as TableError, Snapshot, Table};

pub(crate) use self::execute::Compaction;
use crate::commit::{PlannedMerge, can_build_in_rewrite};
use crate::engine::ROUNDS;
use crate::index::Indexer;
use crate::index_kinds::IndexKinds;
use crate::plan::{Goal, migrating_to};
use crate::{Engine, Error, Report, Result};

impl Engine {
    /// Compacts a table while others go on writing to it. A large compaction is committed in several batches.
    pub async fn compact(&self, table: &Table, options: &PlanOptions) -> Result<Report> {
        self.compact_for(table, options, Goal::Compaction).await
    }

    /// Moves the whole table to a file version, in one commit. It is [`compact`](Self::compact) with that option,
    /// except that a table which is there already is left alone.
    pub async fn migrate(&self, table: &Table, version: FileVersion, options: &PlanOptions) -> Result<Report> {
        self.compact_for(table, &migrating_to(version, options), Goal::Migration).await
    }

    async fn compact_for(&self, table: &Table, options: &PlanOptions, goal: Goal) -> Result<Report> {
        Ok(self.compact_from(self.latest_corrected(table).await?, options, goal, &IndexKinds::default(), None).await?.0)
    }

    /// Compacts, and returns the report with the latest version. The segments that `indexer` plans decide what may merge.
    pub(crate) async fn compact_from(
        &self,
        mut latest: Snapshot,
        options: &PlanOptions,
        goal: Goal,
        kinds: &IndexKinds,
        mut indexer: Option<&mut Indexer<'_>>,
    ) -> Result<(Report, Snapshot)> {
        let table = &latest.table().clone();
        latest.check_writable()?;
        let mut survey = self.survey(&latest).await?;
        let mut compaction = Compaction::new(self, kinds, Report::starting(&latest, &survey));
        if survey.balanced && options.order_keys().is_some() {
            return Err(lancepack_plan::Error::SortingBalanced.into());
        }
        if compacts_sibling(table, options, survey.balanced)? {
            latest = compaction.compact_sibling(latest, options).await?;
        }
        if options.storage == Storage::Sibling {
            return Ok((self.finish_report(compaction.report, &latest).await, latest));
        }
        for round in 1..=ROUNDS {
            if let Some(indexer) = &indexer {
                (survey.planned_segments, compaction.merges) = segments_to_count_on(&latest, indexer, kinds).await?;
            }
            let mut plan = self.plan_on(&latest, &mut survey, options, goal, kinds).await?;
            compaction.report.held_back = plan.held_back.clone();
            compaction.report.postponed_fragments = plan.postponed_fragments;
            if plan.is_empty() {
                break;
            }
            // A store that we cannot commit to is better refused before the work than after it.
            table.check_can_commit().await?;
            let is_migration = plan.migration.is_some();
            let replanned_before = compaction.report.replanned;
            let folds = std::mem::take(&mut plan.folds);
            if !plan.tasks.is_empty() {
                latest = compaction.execute(&latest, plan, indexer.as_mut().map(|indexer| &mut indexer.report)).await?;
            }
            latest = compaction.fold(latest, folds, options.verify).await?;
            // A migration's commit rewrites whatever was overtaken by itself.
            if is_migration || compaction.report.replanned == replanned_before {
                break;
            }
            if round == ROUNDS {
                return Err(Error::conflict_over(latest.version(), Conflict::RepeatedlyOvertaken, ROUNDS));
            }
            survey = self.survey(&latest).await?;
            survey.done = compaction.own_fragments(&latest);
        }
        Ok((self.finish_report(compaction.report, &latest).await, latest))
    }
}

/// The planned segments that groups may follow: those of new rows alone, and those that a rewrite can build.
async fn segments_to_count_on(
    snapshot: &Snapshot,
    indexer: &Indexer<'_>,
    kinds: &IndexKinds,
) -> Result<(Vec<SegmentTask>, Vec<PlannedMerge>)> {
    let mut tasks = Vec::new();
    let mut merges = Vec::new();
    for task in indexer.plan(snapshot).await?.tasks {
        if can_build_in_rewrite(snapshot, &task, kinds).await? {
            merges.push(PlannedMerge::of(snapshot, &task));
        } else if task.rows > task.new_rows {
            continue;
        }
        tasks.push(task);
    }
    Ok((tasks, merges))
}

/// Whether the options ask for the sibling of a balanced table to be compacted. It fails if they cannot be followed.
fn compacts_sibling(table: &Table, options: &PlanOptions, is_balanced: bool) -> Result<bool> {
    let is_migration = options.data_storage_version.is_some();
    match options.storage {
        Storage::Default => Ok(false),
        Storage::Sibling if !is_balanced => Err(Error::NoSibling { table: table.store().uri() }),
        Storage::Sibling if is_migration => {
            let instead = "migrate the table, which folds it in";
            Err(TableError::Balanced { operation: "migrating the sibling alone", instead }.into())
        }
        _ => Ok(is_balanced && !is_migration),
    }
}
