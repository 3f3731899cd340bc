//! Decides what a commit does to each index, and does it.

use std::cmp::Reverse;

use lancepack_index::IndexKind;
use lancepack_plan::PlanOptions;
use lancepack_remap::Remapper;
use lancepack_table::{Conflict, Group, IndexChange, IndexSegment, Rewrite, Snapshot};

use crate::engine::snapshot_memory_bytes;
use crate::index_kinds::IndexKinds;
use crate::{Engine, Error, IndexAction, IndexReport, Result};

/// The task results and the groups hold the same deletion bitmaps as the row map, in other forms.
const COPIES_OF_ROW_MAP: u64 = 4;

/// Fails with a conflict if an index that is newer than the plan could not follow the group's rewrite.
pub(super) async fn check_indices_can_follow(
    snapshot: &Snapshot,
    group: &Group,
    options: &PlanOptions,
    kinds: &IndexKinds,
) -> Result<()> {
    for segment in snapshot.segments() {
        let covered = group.old_ids().filter(|&id| segment.covers(id)).count();
        if covered == 0 || segment.is_system() {
            continue;
        }
        let reason = match kinds.of(snapshot, segment).await?.is_remappable() {
            true if covered < group.old_ids().count() => Conflict::NewIndexCoversPartOfGroup,
            false if !options.drop_index_coverage => Conflict::NewIndexNotRemappable,
            _ => continue,
        };
        return Err(Error::conflict_over(snapshot.version(), reason, format_args!("{:?}", segment.name())));
    }
    Ok(())
}

/// Tells `rewrite` what becomes of each segment that it touches, after writing any new index files through it.
pub(super) async fn remap_indices(
    engine: &Engine,
    base: &Snapshot,
    rewrite: &mut Rewrite,
    options: &PlanOptions,
    kinds: &IndexKinds,
) -> Result<Vec<IndexReport>> {
    let groups = rewrite.groups();
    for group in groups {
        check_indices_can_follow(base, group, options, kinds).await?;
    }
    let mut touched = Vec::new();
    for segment in base.segments() {
        if !segment.is_system() && groups.iter().flat_map(Group::old_ids).any(|id| segment.covers(id)) {
            touched.push((segment.clone(), kinds.of(base, segment).await?));
        }
    }
    if touched.is_empty() {
        return Ok(Vec::new());
    }
    engine.start_stage("remapping indices", 0)?;
    // The largest segment starts first, so that no thread is left alone with it at the end.
    touched.sort_by_key(|(segment, _)| Reverse(segment.files().map(|(_, size)| size).fold(0, u64::saturating_add)));

    // Either every segment is deferred or none is. Readers would apply the reuse index even to a segment that has lost
    // its coverage. And an indexer that began earlier may commit over a deferred rewrite, and its segment would then
    // stand beside one that we had replaced.
    let asked_to_defer = options.defer_index_remap == Some(true);
    let drops_rows = groups.iter().any(|group| group.dropped_rows() > 0);
    let defers =
        asked_to_defer && !base.has_stable_row_ids() && touched.iter().all(|(_, kind)| kind.can_defer(drops_rows));

    let remapper = Remapper::new(base, groups)?.with_threshold(options.threshold());
    let held_bytes = COPIES_OF_ROW_MAP * remapper.map().size_bytes() + snapshot_memory_bytes(base);
    let workers = engine.workers_for(rewrite.store(), held_bytes, "remapping this table's indices")?;
    let shared = std::sync::Arc::new((remapper, rewrite.store().clone(), workers.clone()));
    let change_segment = move |(segment, kind): (IndexSegment, IndexKind)| {
        let shared = shared.clone();
        async move {
            let (remapper, files, workers) = &*shared;
            let change = match kind.is_remappable() {
                false => IndexChange::DropCoverage,
                true if defers => IndexChange::Defer,
                true => remapper.remap_as(&segment, &kind, files, workers).await?,
            };
            Ok::<_, Error>((segment, kind, change))
        }
    };
    let mut reports = Vec::new();
    for (segment, kind, change) in workers.map(workers.threads(), touched, change_segment).await? {
        let action = match change {
            IndexChange::DropCoverage => IndexAction::CoverageDropped,
            IndexChange::Defer => IndexAction::Deferred,
            IndexChange::Keep => IndexAction::Kept,
            _ if asked_to_defer => IndexAction::RemappedNotDeferred,
            _ => IndexAction::Remapped,
        };
        reports.push(IndexReport { name: segment.name().to_owned(), kind: kind.name().to_owned(), action });
        rewrite.change_index(segment.uuid(), change);
    }
    Ok(reports)
}
