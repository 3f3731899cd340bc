//! Remaps, merges, defers or uncovers each index segment that a rewrite touches.

use lancepack_index::IndexKind;
use lancepack_plan::{ModelWork, Outcome, PlanOptions, SegmentResult, SegmentTask, Work};
use lancepack_store::UndoLog;
use lancepack_table::{Conflict, Group, IndexChange, IndexSegment, MovedRows, Rewrite, Snapshot};
use roaring::RoaringBitmap;

use crate::context::Context;
use crate::work::{Finished, run_all};
use crate::{Error, IndexAction, IndexReport, IndexUpdate, Result};

/// What a commit may do to indices.
#[derive(Clone, Copy)]
pub(crate) struct IndexPolicy<'a> {
    pub options: &'a PlanOptions,
    pub merges: &'a [PlannedMerge],
    pub context: &'a Context,
}

/// What a commit did to indices.
#[derive(Default)]
pub(super) struct IndexWork {
    pub reports: Vec<IndexReport>,
    pub updates: Vec<IndexUpdate>,
    /// The size of the segments that were only remapped.
    pub remapped_bytes: u64,
    /// The new files, which go if the commit fails.
    pub files: Vec<UndoLog>,
}

impl IndexWork {
    fn note(&mut self, segment: &IndexSegment, kind: &IndexKind, action: IndexAction) {
        self.reports.push(IndexReport { name: segment.name().to_owned(), kind: kind.name().to_owned(), action });
    }
}

/// A segment to write, and the unindexed fragments to add to it. A plain remap has `None`.
type Build = (SegmentTask, Option<RoaringBitmap>);

impl IndexPolicy<'_> {
    /// Fails with a conflict if an index that is newer than the plan could not follow the group's rewrite.
    pub(super) async fn check_indices_can_follow(self, snapshot: &Snapshot, group: &Group) -> Result<()> {
        for segment in snapshot.segments() {
            let covered = group.old_ids().filter(|&id| segment.covers(id)).count();
            if covered == 0 || segment.is_system() {
                continue;
            }
            let merges = self.merges.iter().any(|merge| merge.allows(segment, group));
            let index = segment.name().to_owned();
            let reason = match self.context.kind_of(snapshot, segment).await?.is_remappable() {
                true if covered < group.old_ids().count() && !merges => Conflict::NewIndexCoversPartOfGroup { index },
                false if !self.options.drop_index_coverage || merges => Conflict::NewIndexNotRemappable { index },
                _ => continue,
            };
            return Err(Error::conflict(snapshot.version(), reason));
        }
        Ok(())
    }

    /// Tells `rewrite` what becomes of each segment that it touches, after writing any new index files.
    pub(super) async fn remap_indices(
        self,
        base: &Snapshot,
        rewrite: &mut Rewrite,
        work: &mut IndexWork,
    ) -> Result<()> {
        for group in rewrite.groups() {
            self.check_indices_can_follow(base, group).await?;
        }
        let mut builds = self.merging_builds(base, rewrite.groups())?;
        let mut touched = Vec::new();
        for segment in base.segments() {
            let is_merged = builds.iter().any(|(task, _)| task.replaces.contains(&segment.uuid()));
            if !segment.is_system()
                && !is_merged
                && rewrite.groups().iter().flat_map(Group::old_ids).any(|id| segment.covers(id))
            {
                touched.push((segment, self.context.kind_of(base, segment).await?));
            }
        }
        // Either every segment is deferred or none is. Readers would apply the reuse index even to a segment that has
        // lost its coverage. And an indexer that began earlier may commit over a deferred rewrite, and its segment
        // would then stand beside one that we had replaced. The reuse index has no way to record a sort, and a
        // migration that keeps an order may yet add one to this commit for rows that are appended meanwhile.
        let drops_rows = rewrite.groups().iter().any(|group| group.dropped_rows() > 0);
        let can_defer = builds.is_empty()
            && !base.has_stable_row_ids()
            && !rewrite.groups().iter().any(Group::is_reordered)
            && self.options.order_keys().is_none()
            && touched.iter().all(|(_, kind)| kind.can_defer(drops_rows));
        for (segment, kind) in touched {
            let (change, action) = match kind.is_remappable() {
                false => (IndexChange::DropCoverage, IndexAction::CoverageDropped),
                true if can_defer && self.asks_to_defer() => (IndexChange::Defer, IndexAction::Deferred),
                true => {
                    let mut task = SegmentTask::new(base, segment, &[segment], &RoaringBitmap::new());
                    task.threshold = self.options.threshold();
                    builds.push((task, None));
                    continue;
                }
            };
            rewrite.change_index(segment.uuid(), change);
            work.note(segment, &kind, action);
        }
        self.build(base, rewrite, builds, work).await
    }

    fn asks_to_defer(self) -> bool {
        self.options.defer_index_remap == Some(true)
    }

    fn merging_builds(self, base: &Snapshot, groups: &[Group]) -> Result<Vec<Build>> {
        let mut builds: Vec<Build> = Vec::new();
        for (task, added) in self.merges.iter().filter_map(|merge| merge.task(base, groups)) {
            // Another writer has merged segments that we planned to keep apart.
            if builds.iter().any(|(other, _)| other.replaces.iter().any(|uuid| task.replaces.contains(uuid))) {
                return Err(Error::conflict(base.version(), Conflict::IndexRebuilt { index: task.index }));
            }
            builds.push((task, Some(added)));
        }
        Ok(builds)
    }

    async fn build(
        self,
        base: &Snapshot,
        rewrite: &mut Rewrite,
        builds: Vec<Build>,
        work: &mut IndexWork,
    ) -> Result<()> {
        if builds.is_empty() {
            return Ok(());
        }
        let tasks = builds.iter().map(|(task, _)| Work::Segment(task.clone())).collect();
        let moves = rewrite.groups().iter().map(MovedRows::of).collect();
        let finished = run_all(self.context, "remapping indices", base, tasks, moves).await?;
        work.files = finished.iter().map(|each| each.files.clone()).collect();
        for ((task, added), Finished { outcome, .. }) in builds.into_iter().zip(finished) {
            let Outcome::Segment(result) = outcome else { return Err(Error::wrong_result(base)) };
            let segment = base.segment(task.template).expect("it was planned there");
            let kind = self.context.kind_of(base, segment).await?;
            let (change, action) = match (result, added) {
                (SegmentResult::Written(files), Some(added)) => {
                    work.updates.push(IndexUpdate::of(&task, kind.name(), &files));
                    let absorbed = task.replaces.iter().copied().filter(|&uuid| uuid != task.template).collect();
                    (IndexChange::Merge { files, absorbed, added }, IndexAction::Extended)
                }
                (SegmentResult::Written(files), None) if self.asks_to_defer() => {
                    (IndexChange::Replace(files), IndexAction::RemappedNotDeferred)
                }
                (SegmentResult::Written(files), None) => (IndexChange::Replace(files), IndexAction::Remapped),
                (SegmentResult::Kept, None) if !kind.stores_addresses() => (IndexChange::Keep, IndexAction::Kept),
                (SegmentResult::Unsupported { reason }, _) => {
                    return Err(lancepack_index::Error::CannotExtend { index: task.index.clone(), reason }.into());
                }
                _ => return Err(Error::wrong_result(base)),
            };
            if let IndexChange::Replace(written) = &change {
                work.remapped_bytes += written.files.iter().map(|(_, size)| size).sum::<u64>();
            }
            rewrite.change_index(segment.uuid(), change);
            work.note(segment, &kind, action);
        }
        Ok(())
    }
}

/// Fragments that are to end up in one segment of an index, so that a rewrite may merge any of them.
#[derive(Debug, Clone)]
pub(crate) struct PlannedMerge {
    index: String,
    fragments: RoaringBitmap,
}

/// Whether a task's work may be done in the commit of a rewrite.
///
/// A rewrite need not write a segment of stable row ids at all. And a build that may still be refused, for too few
/// vectors or for a JSON value of another type, must not make the rewrite fail.
pub(crate) async fn can_build_in_rewrite(context: &Context, snapshot: &Snapshot, task: &SegmentTask) -> Result<bool> {
    let Some(template) = snapshot.segment(task.template) else { return Ok(false) };
    let kind = context.kind_of(snapshot, template).await?;
    Ok(kind.stores_addresses() && kind.name() != "JSON" && task.model != ModelWork::Retrain)
}

impl PlannedMerge {
    pub(crate) fn of(snapshot: &Snapshot, task: &SegmentTask) -> Self {
        Self { index: task.index.clone(), fragments: task.coverage(snapshot) }
    }

    /// Whether this merge lets `segment` cover only a part of `group`.
    pub(super) fn allows(&self, segment: &IndexSegment, group: &Group) -> bool {
        segment.name() == self.index && self.includes(group)
    }

    fn includes(&self, group: &Group) -> bool {
        group.old_ids().all(|id| self.fragments.contains(id.0))
    }

    /// The task that merges the segments which cover any of `groups` and adds the groups' unindexed rows, with the
    /// fragments of those rows. Returns `None` if a plain remap is enough, or if no segment is touched.
    pub(super) fn task(&self, base: &Snapshot, groups: &[Group]) -> Option<(SegmentTask, RoaringBitmap)> {
        let rewritten: RoaringBitmap =
            groups.iter().filter(|group| self.includes(group)).flat_map(Group::old_ids).map(|id| id.0).collect();
        let index = || base.segments().iter().filter(|segment| segment.name() == self.index);
        let touched: Vec<_> = index().filter(|segment| !segment.coverage().is_disjoint(&rewritten)).collect();
        let added = touched.iter().fold(rewritten, |added, segment| added - segment.coverage());
        let template = touched.iter().max_by_key(|segment| base.live_rows_under(segment))?;
        let mut task = SegmentTask::new(base, template, &touched, &added);
        if touched.len() == index().count() {
            task.model = ModelWork::Rebalance;
        }
        (!task.fragments.is_empty()).then_some((task, added))
    }
}
