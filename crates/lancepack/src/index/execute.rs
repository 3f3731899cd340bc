//! Builds the segments of a plan and commits them, planning again for those that other writers overtake.

use std::collections::HashSet;

use lancepack_fragment::{ErrorKind, UndoLog};
use lancepack_plan::{IndexOptions, SegmentResult, SegmentTask};
use lancepack_table::{Conflict, NewSegment, Snapshot};

use super::{IndexPlan, IndexUpdate, IndexingReport, SkippedIndex, indices_of, is_named};
use crate::engine::ROUNDS;
use crate::index_kinds::IndexKinds;
use crate::run::roll_back_on_failure;
use crate::{Engine, Error, Result};

/// What one run remembers from plan to plan.
pub(crate) struct Indexer<'a> {
    engine: &'a Engine,
    options: &'a IndexOptions,
    kinds: &'a IndexKinds,
    pub report: IndexingReport,
    /// The indices that need nothing more from this run. One must not be trained twice, nor tried again once refused.
    finished: HashSet<String>,
}

/// A segment that waits for its commit.
struct Built {
    segment: NewSegment,
    update: IndexUpdate,
    files: UndoLog,
}

impl<'a> Indexer<'a> {
    pub(crate) fn new(
        engine: &'a Engine,
        snapshot: &Snapshot,
        options: &'a IndexOptions,
        kinds: &'a IndexKinds,
    ) -> Self {
        let report = IndexingReport { table: snapshot.table().store().uri(), ..Default::default() };
        Self { engine, options, kinds, report, finished: HashSet::new() }
    }

    pub(crate) async fn plan(&self, snapshot: &Snapshot) -> Result<IndexPlan> {
        self.engine.plan_indices_on(snapshot, self.options, |name| !self.finished.contains(name), self.kinds).await
    }

    /// Does all that the indices of `snapshot` still need, and returns the latest version that it has seen.
    pub(crate) async fn update(&mut self, snapshot: &Snapshot) -> Result<Snapshot> {
        let names = indices_of(snapshot)
            .into_keys()
            .filter(|name| is_named(self.options, name) && !self.finished.contains(*name));
        let names = names.map(str::to_owned).collect();
        self.carry_out(snapshot, self.plan(snapshot).await?, names).await
    }

    /// Carries a plan out that was made on `planned`, and returns the latest version that it has seen.
    pub(crate) async fn execute(&mut self, planned: &Snapshot, plan: IndexPlan) -> Result<Snapshot> {
        let names = plan.tasks.iter().map(|task| task.index.clone()).collect();
        self.carry_out(planned, plan, names).await
    }

    /// `names` are the indices to rid of stale entries besides, among them every index that the plan has a task for.
    async fn carry_out(
        &mut self,
        planned: &Snapshot,
        mut plan: IndexPlan,
        mut names: HashSet<String>,
    ) -> Result<Snapshot> {
        let mut latest = planned.clone();
        for _ in 0..ROUNDS {
            plan.skipped.into_iter().for_each(|skipped| self.report.add_skipped(skipped));
            self.engine
                .add_tasks_for_stale_entries(&latest, &mut plan.tasks, |name| names.contains(name), self.kinds)
                .await?;
            if plan.tasks.is_empty() {
                return Ok(latest);
            }
            // A store that we cannot commit to is better refused before the work than after it.
            latest.table().check_can_commit().await?;
            let (committed, overtaken) = match self.build_and_commit(&latest, &plan.tasks).await {
                Err(error)
                    if error.kind() == ErrorKind::Conflict
                        && error.conflict_reason() != Some(Conflict::TableReplaced) =>
                {
                    (latest, plan.tasks.iter().map(|task| task.index.clone()).collect())
                }
                outcome => outcome?,
            };
            if overtaken.is_empty() {
                return Ok(committed);
            }
            self.report.replanned += plan.tasks.iter().filter(|task| overtaken.contains(&task.index)).count() as u64;
            latest = committed.refreshed().await?;
            plan =
                self.engine.plan_indices_on(&latest, self.options, |name| overtaken.contains(name), self.kinds).await?;
            names = overtaken;
        }
        Err(Error::conflict_over(latest.version(), Conflict::RepeatedlyOvertaken, ROUNDS))
    }

    /// Returns the latest version, and the names of the indices that must be planned again.
    async fn build_and_commit(
        &mut self,
        planned: &Snapshot,
        tasks: &[SegmentTask],
    ) -> Result<(Snapshot, HashSet<String>)> {
        self.engine.start_stage("indexing", tasks.iter().map(|task| task.source_bytes).fold(0, u64::saturating_add))?;
        let results = self.engine.build_segments(planned, tasks, Vec::new(), self.kinds).await?;
        let logs: Vec<_> = results.iter().map(|(_, files)| files.clone()).collect();
        let outcome = async {
            let (mut built, mut stay_unchanged) = (Vec::new(), HashSet::new());
            for (task, (result, files)) in tasks.iter().zip(results) {
                match self.accept(planned, task, result, files).await? {
                    Some(one) => built.push(one),
                    None => stay_unchanged.extend((!task.replaces.is_empty()).then(|| task.index.clone())),
                }
            }
            let built = without_indices(built, &stay_unchanged).await;
            self.commit_what_holds(planned, built).await
        };
        let outcome = outcome.await;

        roll_back_on_failure(outcome, logs).await
    }

    async fn accept(
        &mut self,
        planned: &Snapshot,
        task: &SegmentTask,
        result: SegmentResult,
        files: UndoLog,
    ) -> Result<Option<Built>> {
        let template = planned
            .segments()
            .iter()
            .find(|segment| segment.uuid() == task.template)
            .expect("it was planned from there");
        let kind = self.kinds.of(planned, template).await?;
        self.report.add_skipped(match result {
            SegmentResult::Written(written) => {
                let update = IndexUpdate::of(task, kind.name(), &written);
                let segment = NewSegment::new(template.clone(), written, task.coverage(planned), task.replaces.clone());
                return Ok(Some(Built { segment, update, files }));
            }
            SegmentResult::TooFewVectors { needed } => {
                SkippedIndex::waiting(&task.index, kind.name(), task.new_rows, needed)
            }
            SegmentResult::Unsupported { reason } => {
                SkippedIndex::unsupported(&task.index, kind.name(), task.new_rows, reason)
            }
            _ => return Err(Error::BadTask { version: task.version, problem: "its result has no files" }),
        });
        self.finished.insert(task.index.clone());
        Ok(None)
    }

    /// Commits the segments that no other writer has overtaken, and removes the files of the rest.
    async fn commit_what_holds(
        &mut self,
        planned: &Snapshot,
        mut built: Vec<Built>,
    ) -> Result<(Snapshot, HashSet<String>)> {
        let mut overtaken = HashSet::new();
        let mut latest = planned.clone();
        while !built.is_empty() {
            self.engine.start_stage("committing", 0)?;
            let segments: Vec<_> = built.iter().map(|built| built.segment.clone()).collect();
            let conflict = match planned.replace_segments(&segments).await {
                Ok(committed) => {
                    let updates: Vec<_> = built.into_iter().map(|built| built.update).collect();
                    self.finished.extend(
                        updates.iter().map(|update| update.name.clone()).filter(|name| !overtaken.contains(name)),
                    );
                    self.report.add_commit(committed.version(), updates);
                    return Ok((committed, overtaken));
                }
                // Another writer may have replaced our segments at once. The files stay, and a new plan shows what is left.
                Err(error) if error.may_have_committed() => {
                    overtaken.extend(built.into_iter().map(|built| built.update.name));
                    return Ok((latest, overtaken));
                }
                Err(error) if error.kind() == ErrorKind::Conflict => error,
                Err(error) => return Err(error.into()),
            };
            latest = latest.refreshed().await?;
            let (mut holding, mut stay_unchanged) = (Vec::new(), HashSet::new());
            for one in built {
                match one.segment.check(planned, &latest).await {
                    Ok(()) => holding.push(one),
                    Err(error) if error.kind() == ErrorKind::Conflict => {
                        tracing::info!(%error, "dropping a segment");
                        one.files.roll_back().await;
                        stay_unchanged.extend((!one.segment.replaces.is_empty()).then(|| one.update.name.clone()));
                        overtaken.insert(one.update.name);
                    }
                    Err(error) => return Err(error.into()),
                }
            }
            if holding.len() == segments.len() {
                return Err(conflict.into());
            }
            built = without_indices(holding, &stay_unchanged).await;
        }
        Ok((latest, overtaken))
    }
}

/// Drops the segments of the indices `names`, in which an old segment stays that was to be replaced. It may have stale
/// entries for the rows of the new ones.
async fn without_indices(built: Vec<Built>, names: &HashSet<String>) -> Vec<Built> {
    let (dropped, kept): (Vec<_>, _) = built.into_iter().partition(|one| names.contains(&one.update.name));
    for one in dropped {
        one.files.roll_back().await;
    }
    kept
}
