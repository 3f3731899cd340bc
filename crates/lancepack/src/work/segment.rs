//! Writes index segments: remaps them over a rewrite, adds rows to them, merges them, or does all three at once.

use lancepack_index::{Additions, Draft, Error as IndexError, ModelChange};
use lancepack_plan::{ModelWork, SegmentResult, SegmentTask, Work};
use lancepack_remap::Remapper;
use lancepack_store::UndoLog;
use lancepack_table::{IndexChange, MovedRows, Snapshot};

use crate::context::Context;
use crate::error::refusal_reason;
use crate::memory::metadata_bytes;
use crate::{Error, Result};

/// The task results and the groups hold copies of the row map's deletion bitmaps, which count against the memory limit.
const COPIES_OF_ROW_MAP: u64 = 4;

/// The size of the index segment that `work` starts from, or zero for work of another kind.
pub(super) fn template_bytes(planned: &Snapshot, work: &Work) -> u64 {
    let Work::Segment(task) = work else { return 0 };
    let files = planned.segment(task.template).into_iter().flat_map(|segment| segment.files());
    files.map(|(_, size)| size).fold(0, u64::saturating_add)
}

/// What all segments of one commit are built with.
pub(super) struct SegmentBuilder {
    context: Context,
    snapshot: Snapshot,
    remapper: Remapper,
    follows_a_rewrite: bool,
}

impl SegmentBuilder {
    /// Builds the row map of `moves`. It fails if the memory limit has no room for that.
    pub(super) fn new(mut context: Context, snapshot: &Snapshot, moves: Vec<MovedRows>) -> Result<Self> {
        let store = snapshot.table().store();
        let beside = |held_bytes| context.workers.writing_to(store, held_bytes, 0, "writing this table's indices");
        // The map of sorted rows is large, so it is built only if it fits. Long permutations are spilled.
        let permutations = moves.iter().filter_map(|group| group.moves.permutation.as_ref());
        let sorted_bytes =
            permutations.map(|permutation| u64::from(permutation.rows())).sum::<u64>() * size_of::<u32>() as u64;
        beside(sorted_bytes)?;
        let follows_a_rewrite = !moves.is_empty();
        let remapper = Remapper::from_moves(snapshot, moves)?;
        let map_bytes = COPIES_OF_ROW_MAP * (remapper.map().size_bytes() - sorted_bytes) + sorted_bytes;
        context.workers = beside(map_bytes + metadata_bytes(snapshot))?;
        Ok(Self { context, snapshot: snapshot.clone(), remapper, follows_a_rewrite })
    }

    pub(super) fn threads(&self) -> usize {
        self.context.workers.threads()
    }

    pub(super) async fn build(&self, task: &SegmentTask, files: &UndoLog) -> Result<SegmentResult> {
        let (table, workers) = (files.store(), &self.context.workers);
        let bad = |problem| Error::BadTask { version: task.version, problem };
        let decode = |bytes: Vec<u8>| Draft::from_bytes(&bytes).ok_or_else(|| bad("its draft is broken"));
        let draft = task.draft()?.map(decode).transpose()?;
        let segment = draft.as_ref().map(|draft| &draft.segment).or(self.snapshot.segment(task.template));
        let segment = segment.ok_or_else(|| bad("it names a segment that is not there"))?;
        let mut additions = self.additions_of(task).ok_or_else(|| bad("it names a fragment that is not there"))?;
        additions.training = draft.as_ref().map(|draft| draft.training.clone()).unwrap_or_default();
        let kind = self.context.kind_of(&self.snapshot, segment).await?;
        if self.remapper.touches(segment) && additions.fragments.is_empty() {
            let remapper = self.remapper.clone().with_threshold(task.threshold);
            return Ok(match remapper.remap_as(segment, &kind, table, workers).await? {
                IndexChange::Replace(files) => SegmentResult::Written(files),
                _ => SegmentResult::Kept,
            });
        }
        let refusal = match self.remapper.extend(segment, &kind, additions, table, workers).await {
            Ok(files) => return Ok(SegmentResult::Written(files)),
            Err(IndexError::TooFewVectors { needed, .. }) => SegmentResult::TooFewVectors { needed },
            Err(error) => SegmentResult::Unsupported { reason: refusal_reason(error)? },
        };
        files.roll_back().await;
        Ok(refusal)
    }

    fn additions_of(&self, task: &SegmentTask) -> Option<Additions> {
        Some(Additions {
            fragments: task.fragments.iter().map(|&id| self.snapshot.fragment(id).cloned()).collect::<Option<_>>()?,
            keeps_entries: task.keeps_entries(),
            // A plan for indices has looked for stale entries. A rewrite's commit builds segments without such a plan.
            rules_out_stale_entries: !self.follows_a_rewrite,
            model: match task.model {
                ModelWork::Retrain | ModelWork::Purge => ModelChange::Retrain,
                ModelWork::Rebalance => ModelChange::Rebalance,
                ModelWork::Keep => ModelChange::Keep,
            },
            ..Additions::default()
        })
    }
}
