//! Commits index segments whose files have been written.

use std::time::SystemTime;

use lancepack_rows::FragmentId;
use lancepack_store::Store;
use prost::Message;
use roaring::RoaringBitmap;
use uuid::Uuid;

use crate::history::Change;
use crate::manifest::{DraftManifest, proto};
use crate::transaction::{Evidence, Operation, Transaction};
use crate::{Conflict, Error, IndexFiles, IndexSegment, Result, Snapshot};

/// A segment whose files have been written.
#[derive(Debug, Clone)]
pub struct NewSegment {
    /// The segment whose name, column and details the new segment shares.
    pub template: IndexSegment,
    /// The new segment's files.
    pub files: IndexFiles,
    /// The ids of the fragments that the new segment covers.
    pub coverage: RoaringBitmap,
    /// The segments that the new segment replaces.
    pub replaces: Vec<Uuid>,
}

impl NewSegment {
    /// Fails with a conflict unless the segment, which was built from `read`, can be committed on top of `onto`.
    ///
    /// A commit checks this itself. Calling it first tells which of several segments still hold.
    pub async fn check(&self, read: &Snapshot, onto: &Snapshot) -> Result<()> {
        self.coverage_in(read, onto).await.map(drop)
    }

    /// The fragments of `onto` for which the segment's entries still hold. Fails with a conflict if no entry can be
    /// trusted, as after a restore.
    pub async fn surviving_coverage(&self, read: &Snapshot, onto: &Snapshot) -> Result<RoaringBitmap> {
        for summary in onto.table().summaries_between(read.version(), onto.version()).await? {
            // A new column does no harm, and a change to the indexed one shows in the fragments' files.
            if let Some(reason) =
                summary.change.conflict_with_earlier_work().filter(|_| summary.change != Change::AddedColumns)
            {
                return Err(Error::conflict(summary.version, reason));
            }
        }
        let fields = self.template.fields_read_in(onto.schema());
        if !self.template.field_ids().iter().all(|id| fields.contains(id)) {
            let index = self.template.name().to_owned();
            return Err(Error::conflict(onto.version(), Conflict::IndexedColumnGone { index }));
        }
        let files = |snapshot: &Snapshot, id: u32| {
            snapshot.fragment(FragmentId(id)).map(|fragment| fragment.files_of_fields(&fields))
        };
        let is_unchanged = |id: &u32| files(onto, *id).is_some_and(|now| Some(now) == files(read, *id));
        Ok(self.coverage.iter().filter(is_unchanged).collect())
    }

    /// The [surviving coverage](Self::surviving_coverage), unless a compaction has taken some of the rest.
    pub(super) async fn uncompacted_coverage(&self, read: &Snapshot, onto: &Snapshot) -> Result<RoaringBitmap> {
        let coverage = self.surviving_coverage(read, onto).await?;
        for summary in onto.table().summaries_between(read.version(), onto.version()).await? {
            if let Some(id) = self.coverage.iter().map(FragmentId).find(|&id| summary.change.rewrote(id)) {
                return Err(Error::conflict(summary.version, Conflict::FragmentCompacted { fragment: id }));
            }
        }
        Ok(coverage)
    }

    /// The segment as a manifest lists it.
    pub(crate) fn finished(&self, coverage: RoaringBitmap, read: &Snapshot, created_at: SystemTime) -> IndexSegment {
        let mut segment = self.template.with_files(&self.files, coverage);
        segment.record.table_version = read.version().0;
        // A segment's metadata is about that segment, and not about its index.
        segment.record.metadata.retain(|_| self.replaces.contains(&self.template.uuid()));
        let age = created_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        segment.record.created_at_millis = Some(age.as_millis() as u64);
        segment
    }

    /// The segment's coverage in `onto`, unless the other segments of its index have changed so that it no longer fits.
    async fn coverage_in(&self, read: &Snapshot, onto: &Snapshot) -> Result<RoaringBitmap> {
        let (coverage, index) = (self.uncompacted_coverage(read, onto).await?, self.template.name().to_owned());
        let segments = || onto.segments().iter().filter(|segment| segment.name() == self.template.name());
        let is_present = |uuid: &Uuid| segments().any(|segment| segment.uuid() == *uuid);
        let overlaps = |segment: &IndexSegment| {
            !self.replaces.contains(&segment.uuid()) && !segment.coverage().is_disjoint(&coverage)
        };
        if !self.replaces.iter().chain([&self.template.uuid()]).all(is_present) || segments().any(overlaps) {
            return Err(Error::conflict(onto.version(), Conflict::IndexRebuilt { index }));
        }
        Ok(coverage)
    }
}

impl Snapshot {
    /// Commits segments that were built from this version. After an error their files are still there.
    ///
    /// The commit lands after appends, deletes and updates. A fragment whose indexed column has been rewritten since is
    /// left out of a segment's coverage. The commit conflicts with a compaction of the covered fragments, and with
    /// another change to the index.
    pub async fn replace_segments(&self, segments: &[NewSegment]) -> Result<Snapshot> {
        let mut operation = ReplaceSegments { read: self, segments, created_at: self.table().clock().now() };
        Transaction::new(self.table(), Vec::new()).commit(self, &mut operation).await
    }
}

struct ReplaceSegments<'a> {
    read: &'a Snapshot,
    segments: &'a [NewSegment],
    created_at: SystemTime,
}

impl Operation for ReplaceSegments<'_> {
    async fn apply(&mut self, base: &Snapshot, _: &Store) -> Result<(DraftManifest, proto::Operation)> {
        let mut draft = base.draft();
        let mut described = proto::CreateIndex::default();
        for new in self.segments {
            let segment = new.finished(new.coverage_in(self.read, base).await?, self.read, self.created_at);
            let removed = draft.segments.extract_if(.., |old| new.replaces.contains(&old.uuid()));
            described.removed.extend(removed.map(|old| old.encode()));
            // Two of our own segments must not overlap either.
            let overlaps = |other: &IndexSegment| !other.coverage.is_disjoint(&segment.coverage);
            if draft.segments.iter().any(|other| other.name() == segment.name() && overlaps(other)) {
                let index = segment.name().to_owned();
                return Err(Error::conflict(base.version(), Conflict::IndexRebuilt { index }));
            }
            described.segments.push(segment.encode());
            draft.segments.push(segment);
        }
        // Of several indices on one column, Lance searches the first. So each index keeps its place.
        draft.segments.sort_by_cached_key(|new| base.segments().iter().position(|old| old.name() == new.name()));
        Ok((draft, proto::Operation::CreateIndex(described)))
    }
}

impl Evidence for ReplaceSegments<'_> {
    async fn is_visible_in(&self, later: &Snapshot, _: bool) -> Result<bool> {
        shows_any(later, self.segments).await
    }
}

/// Whether `later` has one of `segments`, or is the version that has replaced one.
pub(super) async fn shows_any(later: &Snapshot, segments: &[NewSegment]) -> Result<bool> {
    if segments.iter().any(|new| later.segment(new.files.uuid).is_some()) {
        return Ok(true);
    }
    // A writer who has replaced our segments at once names them in its transaction. Their UUIDs are random, so it can
    // know them only from our version.
    let transaction = later.table().transaction_of(later.version()).await?.unwrap_or_default().encode_to_vec();
    Ok(transaction.windows(16).any(|bytes| segments.iter().any(|new| new.files.uuid.as_bytes() == bytes)))
}
