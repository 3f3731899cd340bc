//! Merges index segments, and adds rows to them, in a rewrite's commit, which writes those segments anyway.

use lancepack_plan::{ModelWork, SegmentTask};
use lancepack_table::{Group, IndexSegment, Snapshot};
use roaring::RoaringBitmap;

use crate::Result;
use crate::context::Context;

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
