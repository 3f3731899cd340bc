//! Compacts the sibling dataset that holds the blobs of a balanced table.

use lancepack_plan::{PlanOptions, Storage, Work};
use lancepack_table::{Error as TableError, Metadata};

use crate::commit::FinishedTask;
use crate::driver::Driver;
use crate::planning::{Goal, plan_compaction, survey};
use crate::work::{roll_back_on_failure, run_all};
use crate::{Error, Report, Result, Stats};

/// Whether the options ask for the sibling of a balanced table to be compacted. It fails if they cannot be followed.
pub(super) fn compacts_sibling(table: &Metadata, options: &PlanOptions, is_balanced: bool) -> Result<bool> {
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
pub(super) async fn compact_sibling(driver: &mut Driver<'_>, options: &PlanOptions) -> Result<()> {
    let Driver { context, latest, tally } = driver;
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
            tasks.iter().for_each(|task| report.add_result(&task.result));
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
