//! Decides what a commit does to each index, and does it.

use std::collections::HashMap;

use lancepack_fragment::Store;
use lancepack_plan::PlanOptions;
use lancepack_remap::{IndexKind, Remapper};
use lancepack_table::{Group, IndexChange, IndexSegment, Snapshot};
use uuid::Uuid;

use crate::commit::Landing;
use crate::engine::manifest_bytes;
use crate::{Error, IndexAction, IndexReport, Result};

/// The kinds of the segments that have been looked at.
#[derive(Default)]
pub(crate) struct Kinds(HashMap<Uuid, IndexKind>);

/// The changes of one commit.
#[derive(Default)]
pub(crate) struct Remapped {
    pub changes: Vec<(Uuid, IndexChange)>,
    pub reports: Vec<IndexReport>,
}

impl Kinds {
    async fn of(&mut self, snapshot: &Snapshot, segment: &IndexSegment) -> Result<IndexKind> {
        if let Some(kind) = self.0.get(&segment.uuid()) {
            return Ok(kind.clone());
        }
        let kind = IndexKind::of(snapshot, segment).await?;
        self.0.insert(segment.uuid(), kind.clone());
        Ok(kind)
    }

    /// Fails with a conflict if an index that is newer than the plan would not survive the group's rewrite.
    pub(crate) async fn check(&mut self, snapshot: &Snapshot, group: &Group, options: &PlanOptions) -> Result<()> {
        for segment in snapshot.segments() {
            let covered = group.old_ids().filter(|&id| segment.covers(id)).count();
            if covered == 0 || segment.is_system() {
                continue;
            }
            let problem = match self.of(snapshot, segment).await?.is_remappable() {
                true if covered < group.old_ids().count() => "covers only a part of the fragments that were merged",
                false if !options.drop_index_coverage => "cannot be remapped; see --drop-index-coverage",
                _ => continue,
            };
            return Err(Error::conflict(snapshot.version(), format!("index {:?} {problem}", segment.name())));
        }
        Ok(())
    }
}

impl Landing<'_> {
    /// Writes the new index files through `files`.
    pub(crate) async fn remap(&mut self, base: &Snapshot, groups: &[Group], files: &Store) -> Result<Remapped> {
        let mut touched = Vec::new();
        for group in groups {
            self.kinds.check(base, group, &self.options).await?;
        }
        for segment in base.segments() {
            if !segment.is_system() && groups.iter().flat_map(Group::old_ids).any(|id| segment.covers(id)) {
                touched.push((segment.clone(), self.kinds.of(base, segment).await?));
            }
        }
        if touched.is_empty() {
            return Ok(Remapped::default());
        }
        self.engine.enter("remapping indices", 0)?;
        let asked_to_defer = self.options.defer_index_remap == Some(true);
        let drops_rows = groups.iter().any(|group| group.dropped_rows() > 0);
        // All or none. Readers would apply the reuse index to a segment that loses its coverage too, and an indexer
        // that began earlier may commit over a deferred rewrite, whatever became of the segments that it read.
        let defers =
            asked_to_defer && !base.has_stable_row_ids() && touched.iter().all(|(_, kind)| kind.can_defer(drops_rows));
        let remapper = Remapper::new(base, groups)?.with_threshold(self.options.threshold());
        // The results and the groups hold the same bitmaps as the map.
        let held_bytes = 4 * remapper.map().size_bytes() + manifest_bytes(base);
        let workers = self.engine.workers_for(files, held_bytes, "remapping this table's indices")?;
        // The largest first, so that no thread is left alone with it at the end.
        touched.sort_by_key(|(segment, _)| {
            std::cmp::Reverse(segment.files().map(|(_, size)| size).fold(0, u64::saturating_add))
        });
        let (files, shared) = (files.clone(), workers.clone());
        let change = move |(segment, kind): (IndexSegment, IndexKind)| {
            let (remapper, files, workers) = (remapper.clone(), files.clone(), shared.clone());
            async move {
                let change = match kind.is_remappable() {
                    false => IndexChange::DropCoverage,
                    true if defers => IndexChange::Defer,
                    true => remapper.remap(&segment, &files, &workers).await?,
                };
                let action = match change {
                    IndexChange::DropCoverage => IndexAction::CoverageDropped,
                    IndexChange::Defer => IndexAction::Deferred,
                    IndexChange::Keep => IndexAction::Kept,
                    _ if asked_to_defer => IndexAction::RemappedNotDeferred,
                    _ => IndexAction::Remapped,
                };
                let report = IndexReport { name: segment.name().to_owned(), kind: kind.name().to_owned(), action };
                Ok::<_, Error>(((segment.uuid(), change), report))
            }
        };
        let (changes, reports) = workers.map(workers.threads(), touched, change).await?.into_iter().unzip();
        Ok(Remapped { changes, reports })
    }
}
