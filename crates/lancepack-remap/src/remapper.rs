//! Carries index segments over one rewrite.

use std::sync::Arc;

use lancepack_index::{Additions, IndexKind, SegmentReader, Translation};
use lancepack_rows::{DeletionVector, FragmentId, RowMap};
use lancepack_store::{Store, Workers};
use lancepack_table::{Fragment, Group, IndexChange, IndexFiles, IndexSegment, MovedRows, Snapshot};
use roaring::{RoaringBitmap, RoaringTreemap};

use crate::Result;

/// The moves of one commit, ready to be applied to any number of segments. Clones share it.
#[derive(Debug, Clone)]
pub struct Remapper {
    snapshot: Snapshot,
    map: RowMap,
    groups: Arc<Vec<MovedRows>>,
    threshold: f64,
}

impl Remapper {
    /// Prepares for `groups`, which have their new ids and have been rebased onto `snapshot`.
    pub fn new(snapshot: &Snapshot, groups: &[Group]) -> Result<Self> {
        Self::from_moves(snapshot, groups.iter().map(MovedRows::of).collect())
    }

    /// Prepares for groups that have come from another process. With no groups, no row moves.
    pub fn from_moves(snapshot: &Snapshot, groups: Vec<MovedRows>) -> Result<Self> {
        let map = RowMap::new(groups.iter().map(|group| group.moves.clone()))?;
        Ok(Self { snapshot: snapshot.clone(), map, groups: Arc::new(groups), threshold: 0.1 })
    }

    /// Sets the share of dead entries above which a segment that stores stable row ids is shrunk. The default is 0.1.
    #[must_use]
    pub fn with_threshold(self, threshold: f64) -> Self {
        Self { threshold, ..self }
    }

    /// The row map.
    pub fn map(&self) -> &RowMap {
        &self.map
    }

    /// Whether a segment covers any of the old fragments.
    pub fn touches(&self, segment: &IndexSegment) -> bool {
        !segment.is_system() && self.groups.iter().any(|group| !group.old_ids.is_disjoint(segment.coverage()))
    }

    /// Writes a segment anew under `table`, the table's directory, if it needs that. Deferred remaps are applied first.
    ///
    /// On failure the files written so far stay. Pass [`Rewrite::store`](lancepack_table::Rewrite::store) to have them
    /// removed.
    pub async fn remap(&self, segment: &IndexSegment, table: &Store, workers: &Workers) -> Result<IndexChange> {
        self.remap_as(segment, &IndexKind::of(&self.snapshot, segment).await?, table, workers).await
    }

    /// Like [`remap`](Self::remap), for a segment whose kind is known already.
    pub async fn remap_as(
        &self,
        segment: &IndexSegment,
        kind: &IndexKind,
        table: &Store,
        workers: &Workers,
    ) -> Result<IndexChange> {
        let reader = SegmentReader::new(&self.snapshot, segment, kind)?;
        let covered = self.covered_afterwards(segment.coverage(), workers).await?;
        let translation = if kind.stores_addresses() {
            Translation::of_addresses(self.deferred_map(segment)?.then(&self.map), &covered)
        } else {
            // Stable row ids stay right, so the files are written again only to be rid of dead entries.
            let live = self.live_row_ids(segment.coverage(), workers).await?;
            let entries = reader.count_entries().await?;
            let has_few_dead = entries.saturating_sub(live.len()) as f64 <= self.threshold * entries as f64;
            if has_few_dead || !self.stops_earlier_indexers(segment).await? {
                return Ok(IndexChange::Keep);
            }
            Translation::of_row_ids(live)
        };
        let covered = covered.into_iter().map(|(fragment, _)| fragment).collect();
        Ok(IndexChange::Replace(reader.rebuild(translation, covered, table, workers).await?))
    }

    /// Writes a segment with the settings of `template` and with more rows, as it must be after the rewrite.
    ///
    /// A group must lie wholly inside or outside the template's fragments and the added ones together.
    pub async fn extend(
        &self,
        template: &IndexSegment,
        kind: &IndexKind,
        mut additions: Additions,
        table: &Store,
        workers: &Workers,
    ) -> Result<IndexFiles> {
        let reader = SegmentReader::new(&self.snapshot, template, kind)?;
        let carried = if additions.keeps_entries { template.coverage().clone() } else { RoaringBitmap::new() };
        let added: RoaringBitmap = additions.fragments.iter().map(|fragment| fragment.id().0).collect();
        let covered = self.covered_afterwards(&(&carried | added), workers).await?;
        let translation = match kind.stores_addresses() {
            true => Translation::of_addresses(self.map.clone(), &covered).after(self.deferred_map(template)?, &carried),
            // An updated row keeps its id, so an entry holds only while its row is in a fragment of the template.
            false => Translation::of_row_ids(self.live_row_ids(&carried, workers).await?),
        };
        additions.moves = self.map.clone();
        let covered = covered.into_iter().map(|(fragment, _)| fragment).collect();
        reader.extend(translation, covered, additions, table, workers).await
    }

    /// Whether an indexer that has read `segment` would lose to this rewrite, so that the segment may be replaced.
    ///
    /// An indexer loses only if its segment covers a rewritten fragment. With stable row ids, an update adds its new
    /// fragment to a segment without the indexer knowing. If we rewrote only such fragments, the indexer's segment
    /// would land beside our replacement.
    async fn stops_earlier_indexers(&self, segment: &IndexSegment) -> Result<bool> {
        let rewritten = self.groups.iter().flat_map(|group| &group.old_ids & segment.coverage());
        for fragment in Vec::from_iter(rewritten.filter_map(|id| self.snapshot.fragment(FragmentId(id)))) {
            if !self.snapshot.holds_only_later_updates(fragment, segment).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The fragments that take the place of `coverage` after the rewrite, each with its deleted rows.
    async fn covered_afterwards(
        &self,
        coverage: &RoaringBitmap,
        workers: &Workers,
    ) -> Result<Vec<(Fragment, DeletionVector)>> {
        let mut staying = coverage.clone();
        let mut new = Vec::new();
        for group in self.groups.iter() {
            staying -= &group.old_ids;
            if !group.old_ids.is_empty() && group.old_ids.is_subset(coverage) {
                new.extend(group.new.iter().cloned());
            }
        }
        let mut covered = self.with_deletions(&staying, workers).await?;
        covered.extend(new);
        covered.sort_by_key(|(fragment, _)| fragment.id());
        Ok(covered)
    }

    /// The fragments of the snapshot that have these ids, each with its deleted rows.
    async fn with_deletions(&self, ids: &RoaringBitmap, workers: &Workers) -> Result<Vec<(Fragment, DeletionVector)>> {
        let snapshot = self.snapshot.clone();
        let fragments = self.snapshot.fragments();
        let fragments = fragments.iter().filter(|fragment| ids.contains(fragment.id().0)).cloned().collect();
        let read = async move |fragment| snapshot.deletions(&fragment).await.map(|deleted| (fragment, deleted));
        Ok(workers.map(self.snapshot.table().store().concurrency(1), fragments, read).await?)
    }

    /// The map from the addresses in a segment's files, through the rewrites that were deferred.
    fn deferred_map(&self, segment: &IndexSegment) -> Result<RowMap> {
        let mut map = RowMap::default();
        for groups in self.snapshot.deferred_rewrites(segment)? {
            map = map.then(&RowMap::new(groups)?);
        }
        Ok(map)
    }

    /// The stable ids of the live rows in some fragments, which a rewrite of those does not change.
    async fn live_row_ids(&self, fragments: &RoaringBitmap, workers: &Workers) -> Result<RoaringTreemap> {
        let mut live = RoaringTreemap::new();
        for (fragment, deleted) in self.with_deletions(fragments, workers).await? {
            live.extend(self.snapshot.row_ids(&fragment).await?.live(&deleted).map(|(_, id)| id.0));
        }
        Ok(live)
    }
}
