//! Writes the fragments and the indices of a purge again, so that the latest version has no trace of a deleted row.

use std::collections::{BTreeMap, HashSet};

use lancepack_plan::{IndexOptions, SegmentTask, plan_purge};
use lancepack_table::{Conflict, IndexSegment, Mend, Snapshot};
use roaring::RoaringBitmap;

use super::traces::Traces;
use super::{PurgeOptions, PurgeReport};
use crate::compact::Compaction;
use crate::engine::ROUNDS;
use crate::index::Indexer;
use crate::index_kinds::IndexKinds;
use crate::{Engine, Error, IndexPlan, Report, Result};

impl Engine {
    /// Rewrites fragments and indices, and returns the latest version.
    pub(super) async fn rewrite_all(
        &self,
        first: Snapshot,
        options: &PurgeOptions,
        kinds: &IndexKinds,
        report: &mut PurgeReport,
    ) -> Result<Snapshot> {
        let rewritten = self.rewrite_fragments(first, options, kinds, report).await?;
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
        options: &PurgeOptions,
        kinds: &IndexKinds,
        report: &mut PurgeReport,
    ) -> Result<Snapshot> {
        let mut survey = self.survey(&latest).await?;
        let mut compaction = Compaction::new(self, kinds, Report::starting(&latest, &survey));
        for _ in 0..ROUNDS {
            let (traces, done) = (Traces::of(&latest), compaction.own_fragments(&latest));
            let plan = plan_purge(&latest, &survey, |each| {
                !done.contains(&each.id()) && (options.force_rewrite || traces.may_be_in(each))
            })?;
            let replanned_before = compaction.report.replanned;
            if !plan.tasks.is_empty() {
                latest.table().check_store().await?;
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
                if !by_entries.insert(skipped.name.clone()) {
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
}

/// The segments of each index that has any files, by its name.
pub(super) fn indices_of(snapshot: &Snapshot) -> BTreeMap<&str, Vec<&IndexSegment>> {
    let mut indices = crate::index::indices_of(snapshot);
    indices.retain(|_, segments| {
        segments.iter().any(|segment| !segment.coverage().is_empty() || segment.files().next().is_some())
    });
    indices
}
