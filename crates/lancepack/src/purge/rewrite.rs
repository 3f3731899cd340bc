//! Writes the fragments and the indices of a purge again, so that the latest version has no trace of a deleted row.

use std::collections::{BTreeMap, HashSet};

use lancepack_fragment::UndoLog;
use lancepack_index::BlankSegment;
use lancepack_plan::{IndexOptions, SegmentTask, plan_purge};
use lancepack_table::{Conflict, IndexSegment, Mend, Snapshot};
use roaring::RoaringBitmap;

use super::PurgeReport;
use super::traces::Traces;
use crate::compact::Compaction;
use crate::engine::ROUNDS;
use crate::index::Indexer;
use crate::index_kinds::IndexKinds;
use crate::run::roll_back_on_failure;
use crate::{Engine, Error, IndexPlan, Report, Result, SkipCause};

impl Engine {
    /// Rewrites fragments and indices, and returns the latest version.
    pub(super) async fn rewrite_all(
        &self,
        first: Snapshot,
        traces: &mut Traces,
        kinds: &IndexKinds,
        report: &mut PurgeReport,
    ) -> Result<Snapshot> {
        let rewritten = self.rewrite_fragments(first, traces, kinds, report).await?;
        let latest = self.rebuild_indices(rewritten, kinds, report).await?;
        if !report.commits.is_empty() {
            return Ok(latest);
        }
        // The latest version stays, and with it its transaction. That of a delete has the condition that it was given.
        let committed = Mend::of(&latest).commit().await?;
        report.commits.push(committed.version());
        Ok(committed)
    }

    async fn rewrite_fragments(
        &self,
        mut latest: Snapshot,
        traces: &mut Traces,
        kinds: &IndexKinds,
        report: &mut PurgeReport,
    ) -> Result<Snapshot> {
        let mut survey = self.survey(&latest).await?;
        let mut compaction = Compaction::new(self, kinds, Report::starting(&latest, &survey));
        for _ in 0..ROUNDS {
            let (found, done) = (traces.find(self, &latest).await?, compaction.own_fragments(&latest));
            let plan = plan_purge(&latest, &survey, |each| found.contains(&each.id()) && !done.contains(&each.id()))?;
            let replanned_before = compaction.report.replanned;
            if !plan.tasks.is_empty() {
                latest.table().check_can_commit().await?;
                latest = compaction.execute(&latest, plan, None).await?;
            }
            if compaction.report.replanned == replanned_before {
                report.commits.extend(compaction.report.commits);
                return Ok(latest);
            }
            survey = self.survey(&latest).await?;
        }
        Err(Error::conflict_over(latest.version(), Conflict::RepeatedlyOvertaken, ROUNDS))
    }

    /// An index may have entries of rows that went long ago, and nothing in the manifest shows that. So each is built again.
    async fn rebuild_indices(
        &self,
        mut latest: Snapshot,
        kinds: &IndexKinds,
        report: &mut PurgeReport,
    ) -> Result<Snapshot> {
        let options = IndexOptions::default();
        // The indices that we cannot add rows to. Their live entries are carried over instead.
        let mut by_entries = HashSet::new();
        let mut done = HashSet::new();
        for _ in 0..ROUNDS {
            let mut tasks = Vec::new();
            for (name, segments) in indices_of(&latest).into_iter().filter(|(name, _)| !done.contains(*name)) {
                let carry =
                    |segment: &&IndexSegment| SegmentTask::new(&latest, segment, &[segment], &RoaringBitmap::new());
                match by_entries.contains(name) {
                    true => tasks.extend(segments.iter().map(carry)),
                    false => tasks.push(SegmentTask::purging(&latest, &segments)),
                }
            }
            if tasks.is_empty() {
                return Ok(latest);
            }
            let names: Vec<_> = tasks.iter().map(|task| task.index.clone()).collect();
            let plan = IndexPlan { table: report.table.clone(), version: latest.version(), tasks, skipped: Vec::new() };
            let mut indexer = Indexer::new(self, &latest, &options, kinds);
            latest = indexer.execute(&latest, plan).await?;
            report.commits.extend(&indexer.report.commits);
            for skipped in &indexer.report.skipped {
                if skipped.cause == SkipCause::TooFewVectors {
                    latest = self.make_untrained(&latest, &skipped.name).await?;
                    report.commits.push(latest.version());
                    continue;
                }
                // Carrying the entries of a vector index over would keep what its model has learnt from deleted vectors.
                let segments = indices_of(&latest).remove(&*skipped.name).unwrap_or_default();
                let is_trained = match segments.first() {
                    Some(segment) => kinds.of(&latest, segment).await?.is_trained(),
                    None => false,
                };
                if is_trained || !by_entries.insert(skipped.name.clone()) {
                    return Err(Error::CannotPurge {
                        reason: format!(
                            "index {:?} cannot be built again, so drop it: {}",
                            skipped.name, skipped.reason
                        ),
                    });
                }
            }
            // Work that was overtaken has been planned again as ordinary upkeep, which keeps old entries.
            let is_done = |name: &String| {
                indexer.report.replanned == 0 && indexer.report.skipped.iter().all(|each| each.name != *name)
            };
            done.extend(names.into_iter().filter(is_done));
        }
        Err(Error::conflict_over(latest.version(), Conflict::RepeatedlyOvertaken, ROUNDS))
    }

    /// Leaves a vector index with its settings and no files, as one that waits for vectors enough to be trained on.
    async fn make_untrained(&self, latest: &Snapshot, name: &str) -> Result<Snapshot> {
        let segments = indices_of(latest).remove(name).unwrap_or_default();
        let Some((first, others)) = segments.split_first() else { return Ok(latest.clone()) };
        let files = UndoLog::new(latest.table().store());
        let commit = async {
            let blank = BlankSegment::like(latest, first).await?;
            let mut mend = Mend::of(latest);
            mend.empty_segment(
                first.uuid(),
                &blank.write(latest, files.store(), &self.workers).await?,
                blank.details(),
            );
            others.iter().for_each(|other| mend.remove_segment(other.uuid()));
            latest.check_coverage_may_shrink()?;
            Ok(mend.commit().await?)
        };
        roll_back_on_failure(commit.await, vec![files.clone()]).await
    }
}

/// The segments of each index that has any files, by its name.
pub(super) fn indices_of(snapshot: &Snapshot) -> BTreeMap<&str, Vec<&IndexSegment>> {
    let mut indices = crate::index::indices_of(snapshot);
    indices.retain(|_, segments| {
        segments.iter().any(|segment| !segment.coverage().is_empty() || segment.files().next().is_some())
    });
    indices
}
