//! Writes the fragments and the indices of a purge again, so that the latest version has no trace of a deleted row.

use std::collections::{BTreeMap, HashSet};

use lancepack_index::BlankSegment;
use lancepack_plan::{SegmentTask, plan_purge};
use lancepack_store::{UndoLog, Workers};
use lancepack_table::{IndexSegment, Mend, Metadata, Snapshot, Version};
use roaring::RoaringBitmap;

use super::traces::Traces;
use crate::context::Context;
use crate::driver::{Driver, Job, Round};
use crate::planning::survey;
use crate::work::roll_back_on_failure;
use crate::{Error, Result, SkipCause, SkippedIndex};

/// Returns the latest version, and the versions that were committed.
pub(super) async fn rewrite_all(
    context: &Context,
    first: Snapshot,
    traces: &mut Traces,
) -> Result<(Snapshot, Vec<Version>)> {
    let mut driver = Driver::new(context, first);
    driver.drive(traces).await?;
    let mut rebuild = IndexRebuild::default();
    driver.drive(&mut rebuild).await?;
    let Driver { mut latest, tally, .. } = driver;
    let mut commits = [tally.compaction.commits, tally.indexing.commits].concat();
    for name in rebuild.untrainable {
        latest = make_untrained(&context.workers, &latest, &name).await?;
        commits.push(latest.version());
    }
    if commits.is_empty() {
        // The latest version survives the purge, and its transaction may hold the condition of a delete. So commit an
        // empty version after it.
        latest = Mend::of(&latest).commit().await?;
        commits.push(latest.version());
    }
    Ok((latest, commits))
}

/// Rewrites each fragment that has traces.
impl Job for Traces {
    async fn plan(&mut self, Driver { context, latest, tally }: &mut Driver<'_>) -> Result<Round> {
        let survey = survey(context, latest).await?;
        let found = self.find(&context.workers, latest).await?;
        let plan = plan_purge(latest, &survey, |each| found.contains(&each.id()) && !tally.is_own(each))?;
        Ok(Round { compaction: Some(plan), ..Round::default() })
    }
}

/// Builds every index again. An index may have entries of rows that went long ago, and nothing in the manifest shows that.
#[derive(Default)]
struct IndexRebuild {
    /// The indices that we cannot add rows to. Their live entries are carried over instead.
    by_entries: HashSet<String>,
    /// The vector indices that have too few vectors left to be trained on.
    untrainable: Vec<String>,
}

impl Job for IndexRebuild {
    async fn plan(&mut self, Driver { context, latest, tally }: &mut Driver<'_>) -> Result<Round> {
        let indices = indices_with_files(latest);
        for SkippedIndex { name, cause, reason, .. } in std::mem::take(&mut tally.indexing.skipped) {
            if cause == SkipCause::TooFewVectors {
                self.untrainable.push(name);
                continue;
            }
            // Carrying the entries of a vector index over would keep what its model has learnt from deleted vectors.
            let is_trained = match indices.get(&*name) {
                Some(segments) => context.kind_of(latest, segments[0]).await?.is_trained(),
                None => false,
            };
            if is_trained || !self.by_entries.insert(name.clone()) {
                let reason = format!("index {name:?} cannot be built again, so drop it: {reason}");
                return Err(Error::CannotPurge { reason });
            }
            tally.finished_indices.remove(&name);
        }
        let mut tasks = Vec::new();
        for (name, segments) in indices.into_iter().filter(|(name, _)| !tally.finished_indices.contains(*name)) {
            let carry = |segment: &&IndexSegment| SegmentTask::new(latest, segment, &[segment], &RoaringBitmap::new());
            match self.by_entries.contains(name) {
                true => tasks.extend(segments.iter().map(carry)),
                false => tasks.push(SegmentTask::purging(latest, &segments)),
            }
        }
        Ok(Round { segments: tasks, plans_again: true, ..Round::default() })
    }
}

/// Leaves a vector index with its settings and no files, so that it waits for enough vectors to be trained on.
async fn make_untrained(workers: &Workers, latest: &Snapshot, name: &str) -> Result<Snapshot> {
    let segments = indices_with_files(latest).remove(name).unwrap_or_default();
    let Some((first, others)) = segments.split_first() else { return Ok(latest.clone()) };
    let files = UndoLog::new(latest.table().store());
    let commit = async {
        let blank = BlankSegment::like(latest, first).await?;
        let mut mend = Mend::of(latest);
        mend.empty_segment(first.uuid(), &blank.write(latest, files.store(), workers).await?, blank.details());
        others.iter().for_each(|other| mend.remove_segment(other.uuid()));
        latest.check_coverage_may_shrink()?;
        Ok(mend.commit().await?)
    };
    roll_back_on_failure(commit.await, vec![files.clone()]).await
}

/// The segments of each index that has any files, by the index's name.
pub(super) fn indices_with_files(table: &Metadata) -> BTreeMap<&str, Vec<&IndexSegment>> {
    let mut indices = table.indices();
    indices.retain(|_, segments| {
        segments.iter().any(|segment| !segment.coverage().is_empty() || segment.files().next().is_some())
    });
    indices
}
