//! Turns task results into one commit: rebase them, reserve fragment ids, remap the indices, and only then race.

mod fragment_ids;
mod indices;
mod merges;
mod migration;
mod pending;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use lancepack_plan::TaskResult;
use lancepack_table::{Fragment, Snapshot, Table};

pub(crate) use self::indices::IndexPolicy;
pub(crate) use self::merges::{PlannedMerge, can_build_in_rewrite};
pub(crate) use self::pending::{OnConflict, PendingCommit};
use crate::index_kinds::IndexKinds;
use crate::run::{FinishedTask, planned_snapshot};
use crate::{Engine, Error, Report, Result, Stats};

impl Engine {
    /// Commits results of `table`'s tasks, in any order, as one version. Indices are remapped here.
    ///
    /// A result that is in the table already is skipped. After an error the results' files are still there.
    pub async fn commit(&self, table: &Table, results: &[TaskResult]) -> Result<Report> {
        self.commit_results(table, results, OnConflict::Fail).await
    }

    /// The same, but results that another writer has overtaken are left out, and counted as
    /// [`replanned`](Report::replanned). Plan again for those.
    pub async fn commit_what_holds(&self, table: &Table, results: &[TaskResult]) -> Result<Report> {
        self.commit_results(table, results, OnConflict::DropResult).await
    }

    async fn commit_results(&self, table: &Table, results: &[TaskResult], on_conflict: OnConflict) -> Result<Report> {
        self.start_stage("checking results", 0)?;
        let latest = table.latest().await?;
        latest.check_writable()?;
        let mut report = Report::starting(&latest, &self.survey(&latest).await?);
        let Some(first) = results.first() else { return Ok(report) };
        if results.iter().any(|result| result.task.migration != first.task.migration) {
            return Err(Error::MixedResults);
        }
        let (committed, uncommitted) = partition_by_committed(results, &latest);
        report.already_committed = committed.len() as u64;
        let mut planned = BTreeMap::new();
        let mut tasks = Vec::new();
        for result in uncommitted {
            let task = &result.task;
            if !planned.get(&task.version).is_some_and(|snapshot| task.reads(snapshot)) {
                planned.insert(
                    task.version,
                    planned_snapshot(table, &task.table, task.version, &task.fingerprint, Some(&latest)).await?,
                );
            }
            check_is_recent(&planned[&task.version], result).await?;
            if !task.fragments.is_empty() {
                tasks.push(FinishedTask::new(&planned[&task.version], result.clone(), None, None)?);
            }
        }
        let Some(oldest_planned) = planned.values().next() else { return Ok(report) };
        let pending = PendingCommit {
            engine: self,
            policy: IndexPolicy { options: &first.task.options, merges: &[], kinds: &IndexKinds::default() },
            migration: first.task.migration,
            on_conflict,
            tasks,
            indexing: None,
            report: &mut report,
        };
        pending.check_migration_is_complete(oldest_planned, &latest).await?;
        let after = pending.commit(&latest).await?;
        Ok(self.finish_report(report, &after).await)
    }

    /// Adds the figures of the table at the end of the work.
    pub(crate) async fn finish_report(&self, mut report: Report, after: &Snapshot) -> Report {
        if !report.commits.is_empty() {
            // The work is committed, so a failure to measure it must not be reported as its failure.
            report.after = Stats::of(after, &self.survey(after).await.unwrap_or_default());
        }
        report
    }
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
    for path in Vec::from_iter(
        result.outputs.iter().flat_map(|output| &output.files).map(|file| format!("data/{}", file.stored_name())),
    ) {
        if is_old(store.modified(&path).await?) {
            return Err(Error::ResultExpired { file: store.name_of(&path) });
        }
    }
    Ok(())
}

/// Splits results into those that are in `latest` and those that are not. One that is given twice counts once.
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
        // A task whose rows were all deleted writes no file, so it shows only in that its fragments are gone.
        None => {
            let task = &result.task;
            task.version < latest.version()
                && task.migration.is_none()
                && task.fragments.iter().all(|&id| latest.fragment(id).is_none())
        }
    })
}
