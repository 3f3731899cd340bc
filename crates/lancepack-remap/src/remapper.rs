//! Carries index segments over one rewrite.

use std::sync::{Arc, Mutex};

use lancepack_fragment::{DeletionVector, FragmentId, Store, Workers};
use lancepack_table::{Fragment, Group, IndexChange, IndexFiles, IndexSegment, Snapshot};
use roaring::{RoaringBitmap, RoaringTreemap};

use crate::job::Job;
use crate::kind::file_names;
use crate::row_map::Ranked;
use crate::translation::Translation;
use crate::{Error, IndexKind, Result, RowMap};

/// The moves of one commit, ready to be applied to any number of segments. Clones share it.
#[derive(Debug, Clone)]
pub struct Remapper {
    snapshot: Snapshot,
    map: RowMap,
    groups: Arc<Vec<Moved>>,
    threshold: f64,
}

#[derive(Debug)]
struct Moved {
    old_ids: RoaringBitmap,
    new: Vec<(Fragment, DeletionVector)>,
}

impl Remapper {
    /// Prepares for `groups`, which have their new ids and have been rebased onto `snapshot`.
    pub fn new(snapshot: &Snapshot, groups: &[Group]) -> Result<Self> {
        let moved = |group: &Group| Moved {
            old_ids: group.old_ids().map(|id| id.0).collect(),
            new: group.new_fragments().iter().cloned().zip(group.new_deletions()).collect(),
        };
        let map = RowMap::new(groups.iter().map(Group::moves))?;
        Ok(Self {
            snapshot: snapshot.clone(),
            map,
            groups: Arc::new(groups.iter().map(moved).collect()),
            threshold: 0.1,
        })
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
    /// On failure the files written so far stay; pass a [`tracked`](Store::tracked) directory to remove them.
    pub async fn remap(&self, segment: &IndexSegment, table: &Store, workers: &Workers) -> Result<IndexChange> {
        let kind = IndexKind::of(&self.snapshot, segment).await?;
        let Some(family) = kind.family else {
            let reason = format!("its layout ({}, version {}) is unknown", kind.name(), segment.index_version());
            return Err(Error::Unsupported { index: segment.name().to_owned(), reason });
        };
        let (from, names) = (self.snapshot.directory_of(segment)?, file_names(&self.snapshot, segment).await?);
        let covered = self.covered_afterwards(segment, workers).await?;
        let rows = match kind.stores_addresses {
            true => self.by_address(segment, &covered)?,
            false => {
                let (live, entries) = (self.live_row_ids(&covered)?, family.entries(&from, &names).await?);
                if entries.saturating_sub(live.len()) as f64 <= self.threshold * entries as f64
                    || !self.stops_earlier_indexers(segment)?
                {
                    return Ok(IndexChange::Keep);
                }
                Translation::RowIds(live)
            }
        };
        let uuid = table.new_uuid();
        let job = Arc::new(Job {
            snapshot: self.snapshot.clone(),
            segment: segment.clone(),
            from,
            to: table.child(&format!("_indices/{uuid}"))?,
            rows,
            covered: covered.into_iter().map(|(fragment, _)| fragment).collect(),
            workers: workers.clone(),
            written: Mutex::default(),
        });
        family.remap(&job).await?;
        let mut files = std::mem::take(&mut *job.written.lock().expect("pushing cannot panic"));
        files.sort();
        Ok(IndexChange::Replace(IndexFiles::new(uuid, files)))
    }

    /// Whether an indexer that has read `segment` would lose to this rewrite, so that the segment may be replaced.
    ///
    /// It loses only if it covers a rewritten fragment. With stable row ids, an update adds its new fragment to a segment
    /// without the indexer knowing. If those were all that we rewrote, its segment would land beside our replacement.
    fn stops_earlier_indexers(&self, segment: &IndexSegment) -> Result<bool> {
        let rewritten = self.groups.iter().flat_map(|group| &group.old_ids & segment.coverage());
        for fragment in rewritten.filter_map(|id| self.snapshot.fragment(FragmentId(id))) {
            if !self.snapshot.holds_only_later_updates(fragment, segment)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn covered_afterwards(
        &self,
        segment: &IndexSegment,
        workers: &Workers,
    ) -> Result<Vec<(Fragment, DeletionVector)>> {
        let (mut staying, mut new) = (segment.coverage().clone(), Vec::new());
        for group in self.groups.iter() {
            staying -= &group.old_ids;
            if !group.old_ids.is_empty() && group.old_ids.is_subset(segment.coverage()) {
                new.extend(group.new.iter().cloned());
            }
        }
        let (snapshot, fragments) = (self.snapshot.clone(), self.snapshot.fragments());
        let staying = fragments.iter().filter(|fragment| staying.contains(fragment.id().0)).cloned().collect();
        let read = move |fragment: Fragment| {
            let snapshot = snapshot.clone();
            async move { snapshot.deletions(&fragment).await.map(|deleted| (fragment, deleted)) }
        };
        let mut covered = workers.map(self.snapshot.table().store().concurrency(1), staying, read).await?;
        covered.extend(new);
        covered.sort_by_key(|(fragment, _)| fragment.id());
        Ok(covered)
    }

    fn by_address(&self, segment: &IndexSegment, covered: &[(Fragment, DeletionVector)]) -> Result<Translation> {
        let mut map = RowMap::default();
        for groups in self.snapshot.deferred_rewrites(segment)? {
            map = map.then(&RowMap::new(groups)?);
        }
        let entry = |(fragment, deleted): &(Fragment, DeletionVector)| {
            (fragment.id().0, (fragment.physical_rows(), (deleted.count() > 0).then(|| Ranked::new(deleted.offsets()))))
        };
        Ok(Translation::Addresses { map: map.then(&self.map), covered: covered.iter().map(entry).collect() })
    }

    fn live_row_ids(&self, covered: &[(Fragment, DeletionVector)]) -> Result<RoaringTreemap> {
        let mut live = RoaringTreemap::new();
        for (fragment, deleted) in covered {
            let ids = (0..).zip(self.snapshot.row_ids(fragment)?);
            live.extend(ids.filter(|(offset, _)| !deleted.offsets().contains(*offset)).map(|(_, id)| id.0));
        }
        Ok(live)
    }
}
