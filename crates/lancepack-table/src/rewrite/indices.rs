//! What a rewrite does to the index segments in a manifest.

use std::collections::{BTreeMap, HashSet};

use lancepack_core::wire::WithUnknownFields;
use lancepack_store::Store;
use prost::Message;
use roaring::RoaringBitmap;
use uuid::Uuid;

use super::Group;
use crate::manifest::proto;
use crate::reuse::ReuseIndex;
use crate::{Conflict, Error, IndexFiles, IndexSegment, Result, Snapshot};

/// What a rewrite does to a segment that covers some of its fragments.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum IndexChange {
    /// These files, which have the new addresses, replace the segment.
    Replace(IndexFiles),
    /// New files replace the segment and other segments of its index, and may add rows.
    ///
    /// Lance lets an indexer that began earlier commit unless it covers a rewritten fragment. So each merged segment
    /// must cover a rewritten fragment, and each added fragment must be rewritten.
    Merge {
        /// The new files.
        files: IndexFiles,
        /// The other segments.
        absorbed: Vec<Uuid>,
        /// The ids of the old fragments that no segment of the index covered.
        added: RoaringBitmap,
    },
    /// The segment stores stable row ids, so only the ids of the fragments that it covers change.
    Keep,
    /// Readers translate the segment's addresses through the fragment reuse index.
    Defer,
    /// The segment does not cover the new fragments, which queries then scan.
    DropCoverage,
}

#[derive(Debug)]
pub(super) struct IndexChanges {
    /// The version whose segments the changes were made for.
    pub planned_on: Snapshot,
    pub changes: BTreeMap<Uuid, IndexChange>,
}

/// The ids of one group's fragments.
struct GroupIds {
    old: RoaringBitmap,
    new: RoaringBitmap,
}

impl IndexChanges {
    pub(super) fn defers(&self) -> bool {
        self.changes.values().any(|change| *change == IndexChange::Defer)
    }

    pub(super) fn replaces_any(&self) -> bool {
        self.changes.keys().any(|&uuid| self.replaces(uuid))
    }

    /// Whether a segment's files go.
    fn replaces(&self, uuid: Uuid) -> bool {
        self.changes.iter().any(|(&owner, change)| match change {
            IndexChange::Replace(_) => owner == uuid,
            IndexChange::Merge { absorbed, .. } => owner == uuid || absorbed.contains(&uuid),
            _ => false,
        })
    }

    /// Takes the absorbed segments out, and gives their fragments and the added ones to the merged segment.
    fn merge_segments(&self, base: &Snapshot, segments: &mut Vec<IndexSegment>, groups: &[GroupIds]) -> Result<()> {
        for (uuid, change) in &self.changes {
            let IndexChange::Merge { absorbed, added, .. } = change else { continue };
            let name = self.planned_on.segment(*uuid).map_or("", IndexSegment::name);
            let conflict =
                || Error::conflict(base.version(), Conflict::IndexCoverageChanged { index: name.to_owned() });
            let is_touched =
                |segment: &IndexSegment| groups.iter().any(|group| !group.old.is_disjoint(segment.coverage()));
            let others: Vec<_> = segments.extract_if(.., |segment| absorbed.contains(&segment.uuid())).collect();
            let segment =
                segments.iter_mut().find(|segment| segment.uuid() == *uuid).filter(|segment| is_touched(segment));
            let segment = segment.filter(|_| others.len() == absorbed.len()).ok_or_else(conflict)?;
            others.iter().for_each(|other| segment.coverage |= other.coverage());
            segment.coverage |= added;
        }
        Ok(())
    }

    /// The segments of `base` as they are after the rewrite. The segments with new files are added to `rewritten`.
    pub(super) fn apply(
        &self,
        base: &Snapshot,
        groups: &[Group],
        rewritten: &mut Vec<proto::RewrittenIndex>,
    ) -> Result<Vec<IndexSegment>> {
        let ids_of = |group: &Group| GroupIds {
            old: group.old_ids().map(|id| id.0).collect(),
            new: group.new_fragments().iter().map(|new| new.id().0).collect(),
        };
        let ids: Vec<_> = groups.iter().map(ids_of).collect();
        let mut segments = base.segments().to_vec();
        self.merge_segments(base, &mut segments, &ids)?;
        for segment in segments.iter_mut().filter(|segment| !segment.is_system()) {
            let touching: Vec<_> = ids.iter().filter(|group| !group.old.is_disjoint(segment.coverage())).collect();
            if !touching.is_empty() {
                rewritten.extend(self.apply_to_segment(base, segment, &touching)?);
            }
        }
        // A reader drops the coverage of a deferred group that a segment covers in part. If an emptied fragment were
        // still listed, a segment that covers nothing else of its group would look like that.
        if self.defers() {
            let emptied: RoaringBitmap = groups.iter().flat_map(Group::emptied_ids).collect();
            segments.iter_mut().for_each(|segment| segment.coverage -= &emptied);
        }
        Ok(segments)
    }

    fn apply_to_segment(
        &self,
        base: &Snapshot,
        segment: &mut IndexSegment,
        groups: &[&GroupIds],
    ) -> Result<Option<proto::RewrittenIndex>> {
        let index = segment.name().to_owned();
        let conflict = |reason| Err(Error::conflict(base.version(), reason));
        let Some(change) = self.changes.get(&segment.uuid()) else { return conflict(Conflict::IndexRebuilt { index }) };
        // The old ids stay listed. Without them Lance would take the segment for one that covers nothing, and drop it.
        if *change == IndexChange::DropCoverage {
            return Ok(None);
        }
        let as_planned = self.planned_on.segments().iter().find(|planned| planned.uuid() == segment.uuid());
        for GroupIds { old, new } in groups {
            if !old.is_subset(segment.coverage()) {
                return conflict(Conflict::IndexCoversPartOfGroup { index });
            }
            let was_covered = as_planned.is_some_and(|planned| old.is_subset(planned.coverage()));
            if matches!(change, IndexChange::Replace(_)) && !was_covered {
                return conflict(Conflict::IndexCoverageChanged { index });
            }
            segment.coverage -= old;
            segment.coverage |= new;
        }
        let (IndexChange::Replace(files) | IndexChange::Merge { files, .. }) = change else { return Ok(None) };
        let old_uuid = segment.uuid();
        segment.set_files(files);
        // The new files know every deferred rewrite so far. Lance tells that from the version that a segment names.
        if base.0.reuse.is_some() {
            segment.record.table_version = base.version().next().0;
        }
        Ok(Some(proto::RewrittenIndex {
            old: Some(old_uuid.into()),
            new: Some(segment.uuid().into()),
            // Old releases recorded no details, but Lance cannot read a transaction without them.
            details: Some(segment.record.details.clone().unwrap_or_default()),
            index_version: segment.index_version() as u32,
            files: segment.record.files.clone(),
        }))
    }

    /// An extra group for the transaction, which makes an indexer lose if it read one of the segments that we replace
    /// before an earlier, deferred rewrite.
    ///
    /// Lance looks for our old fragments in that indexer's coverage, which has the ids from before the deferred
    /// rewrite. So the transaction lists those ids too. They left the table long ago, and no other writer minds them.
    pub(super) fn group_against_stale_indexers(&self, base: &Snapshot) -> Option<proto::RewriteGroup> {
        let reuse = base.0.reuse.as_ref()?;
        let replaced = base.segments().iter().filter(|segment| self.replaces(segment.uuid()));
        let ids: RoaringBitmap = replaced.flat_map(|segment| reuse.fragments_replaced_under(segment)).collect();
        let old: Vec<_> =
            ids.iter().map(|id| proto::Fragment { id: id.into(), ..Default::default() }.encode_to_vec()).collect();
        (!old.is_empty()).then_some(proto::RewriteGroup { old, new: Vec::new() })
    }

    /// The reuse index after the commit: with the `deferred` groups, and without what none of `segments` needs.
    pub(super) async fn reuse_segment(
        &self,
        base: &Snapshot,
        segments: &[IndexSegment],
        deferred: Option<Vec<WithUnknownFields<proto::ReuseGroup>>>,
        files: &Store,
    ) -> Result<Option<IndexSegment>> {
        let uuid = |snapshot: &Snapshot| snapshot.0.reuse.as_ref().map(|reuse| reuse.segment.uuid());
        if uuid(base) != uuid(&self.planned_on) {
            return Err(Error::conflict(base.version(), Conflict::ReuseIndexChanged));
        }
        let mut entries = base.0.reuse.as_ref().map_or(Vec::new(), |reuse| reuse.entries.clone());
        let entries_before = entries.len();
        if let Some(groups) = deferred {
            if base.has_stable_row_ids() {
                let feature = "deferred index remapping with stable row ids".to_owned();
                return Err(Error::UnsupportedFeature { file: base.manifest_name(), feature });
            }
            entries.push(proto::ReuseEntry { table_version: base.version().0, groups }.into());
        }
        // Only a segment whose files this commit replaces is sure to need no entry.
        let keeps_files = |segment: &&IndexSegment| base.segments().iter().any(|old| old.uuid() == segment.uuid());
        let needed: HashSet<_> =
            segments.iter().filter(keeps_files).flat_map(|segment| ReuseIndex::needed_by(&entries, segment)).collect();
        let entries: Vec<_> =
            (0..).zip(entries).filter(|(position, _)| needed.contains(position)).map(|(_, entry)| entry).collect();
        Ok(match &base.0.reuse {
            _ if entries.is_empty() => None,
            Some(reuse) if !self.defers() && entries.len() == entries_before => Some(reuse.segment.clone()),
            _ => Some(ReuseIndex::store(entries, files, base.version()).await?),
        })
    }
}
