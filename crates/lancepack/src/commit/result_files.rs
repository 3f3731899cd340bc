//! Commits the results of tasks that the user has run, on any machine and at any earlier time.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use lancepack_plan::TaskResult;
use lancepack_store::UndoLog;
use lancepack_table::{Fragment, Snapshot, Table};

use super::FinishedTask;
use super::indices::IndexPolicy;
use super::rewrite::{OnConflict, RewriteCommit};
use crate::context::Context;
use crate::memory::check_commit_fits;
use crate::planning::{finish_report, survey};
use crate::protocol::check_protocol;
use crate::report::Tally;
use crate::work::planned_snapshot;
use crate::{Error, Report, Result};

/// Commits all of `results` as one version, or none of them. Their files stay either way.
pub(crate) async fn commit_result_files(context: &Context, table: &Table, results: &[TaskResult]) -> Result<Report> {
    context.workers.start_stage("checking results", 0)?;
    let latest = table.latest().await?;
    latest.check_writable()?;
    check_protocol(context, &latest).await?;
    let mut tally = Tally::new(&latest);
    tally.compaction = Report::starting(&latest, &survey(context, &latest).await?);
    let Some(first) = results.first() else { return Ok(tally.compaction) };
    if results.iter().any(|result| result.task.migration != first.task.migration) {
        return Err(Error::MixedResults);
    }
    let (committed, uncommitted) = partition_by_committed(results, &latest);
    tally.compaction.already_committed = committed.len() as u64;
    check_commit_fits(&context.workers, &latest, &Vec::from_iter(uncommitted.iter().map(|result| &result.task)))?;
    let mut planned = BTreeMap::<_, Snapshot>::new();
    let mut tasks = Vec::new();
    for result in uncommitted {
        let task = &result.task;
        if !planned.get(&task.version).is_some_and(|snapshot| task.reads(snapshot)) {
            let snapshot =
                planned_snapshot(table, (&task.table, task.version, &task.fingerprint), Some(&latest)).await?;
            planned.insert(task.version, snapshot);
        }
        check_is_recent(&planned[&task.version], result).await?;
        if !task.fragments.is_empty() {
            tasks.push(FinishedTask::new(&planned[&task.version], result.clone(), UndoLog::new(table.store()))?);
        }
    }
    let Some(oldest_planned) = planned.values().next() else { return Ok(tally.compaction) };
    let policy = IndexPolicy { context, options: &first.task.options, merges: &[] };
    let migration = first.task.migration;
    let commit = RewriteCommit { policy, migration, on_conflict: OnConflict::Fail, tasks, tally: &mut tally };
    commit.check_migration_is_complete(oldest_planned, &latest).await?;
    let after = commit.commit(&latest).await?;
    finish_report(context, &mut tally.compaction, &after).await;
    Ok(tally.compaction)
}

/// Fails if a result's files are so old that a cleanup, which spares them for seven days, may be about to remove them.
async fn check_is_recent(planned: &Snapshot, result: &TaskResult) -> Result<()> {
    const LONGEST_WAIT: Duration = Duration::from_secs(6 * 24 * 3600);
    let (store, now) = (planned.table().store(), planned.table().clock().now());
    let is_old = |time| now.duration_since(time).is_ok_and(|age| age > LONGEST_WAIT);
    // No file is older than the version that it was made from.
    if planned.committed_at().is_some_and(|time| !is_old(time)) {
        return Ok(());
    }
    for path in Vec::from_iter(result.outputs.iter().flat_map(|output| &output.files).map(|file| file.path_in_table()))
    {
        if is_old(store.modified(&path).await?) {
            return Err(Error::ResultExpired { file: store.name_of(&path) });
        }
    }
    Ok(())
}

/// Splits results into the committed and the uncommitted. A result that is given twice counts once.
fn partition_by_committed<'a>(
    results: &'a [TaskResult],
    latest: &Snapshot,
) -> (Vec<&'a TaskResult>, Vec<&'a TaskResult>) {
    let paths = |result: &'a TaskResult| result.outputs.iter().flat_map(|output| &output.files).map(|file| &file.path);
    let in_table: HashSet<String> = latest.fragments().iter().flat_map(Fragment::files).map(|file| file.path).collect();
    let mut seen = HashSet::new();
    let distinct = results
        .iter()
        .filter(|result| seen.insert((result.task.version, &result.task.fragments, paths(result).next())));
    distinct.partition(|result| match paths(result).next() {
        Some(_) => paths(result).any(|path| in_table.contains(path)),
        // A task whose rows were all deleted writes no file, so the only sign of its commit is that its fragments are
        // gone.
        None => {
            let task = &result.task;
            task.version < latest.version()
                && task.migration.is_none()
                && task.fragments.iter().all(|&id| latest.fragment(id).is_none())
        }
    })
}
