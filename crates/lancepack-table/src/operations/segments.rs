//! Commits index segments whose files have been written.

use std::time::SystemTime;

use lancepack_rows::FragmentId;
use lancepack_store::Store;
use prost::Message;
use roaring::RoaringBitmap;
use uuid::Uuid;

use crate::history::Change;
use crate::manifest::{DraftManifest, proto};
use crate::transaction::{Evidence, Operation, Precondition, Transaction};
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

    /// The fragments of `onto` for which the segment's entries still hold.
    async fn coverage_in(&self, read: &Snapshot, onto: &Snapshot) -> Result<RoaringBitmap> {
        for summary in onto.table().summaries_between(read.version(), onto.version()).await? {
            // A new column does no harm, and a change to the indexed one shows in the fragments' files.
            if let Some(reason) =
                summary.change.conflict_with_earlier_work().filter(|_| summary.change != Change::AddedColumns)
            {
                return Err(Error::conflict(summary.version, reason));
            }
            if let Some(id) = self.coverage.iter().map(FragmentId).find(|&id| summary.change.rewrote(id)) {
                return Err(Error::conflict(summary.version, Conflict::FragmentCompacted { fragment: id }));
            }
        }
        let index = self.template.name().to_owned();
        let fields = self.template.fields_read_in(onto.schema());
        if !self.template.field_ids().iter().all(|id| fields.contains(id)) {
            return Err(Error::conflict(onto.version(), Conflict::IndexedColumnGone { index }));
        }
        let files = |snapshot: &Snapshot, id: u32| {
            snapshot.fragment(FragmentId(id)).map(|fragment| fragment.files_of_fields(&fields))
        };
        let is_unchanged = |id: &u32| files(onto, *id).is_some_and(|now| Some(now) == files(read, *id));
        let coverage: RoaringBitmap = self.coverage.iter().filter(is_unchanged).collect();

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
            let mut segment = new.template.clone();
            segment.set_files(&new.files);
            segment.coverage = new.coverage_in(self.read, base).await?;
            segment.record.table_version = self.read.version().0;
            let age = self.created_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            segment.record.created_at_millis = Some(age.as_millis() as u64);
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
        if self.segments.iter().any(|new| later.segment(new.files.uuid).is_some()) {
            return Ok(true);
        }
        // A writer who has replaced our segments at once names them in its transaction. Their UUIDs are random, so it
        // can know them only from our version.
        let transaction = later.table().transaction_of(later.version()).await?.unwrap_or_default().encode_to_vec();
        Ok(transaction.windows(16).any(|bytes| self.segments.iter().any(|new| new.files.uuid.as_bytes() == bytes)))
    }
}

impl Snapshot {
    /// Commits `files` as an index of one field over every fragment of this version, in place of any of that name.
    ///
    /// `type_url` names the kind of index, as [`IndexSegment::type_url`] does.
    pub async fn add_index(&self, name: &str, field_id: i32, type_url: &str, files: &IndexFiles) -> Result<Snapshot> {
        let details = proto::Any { type_url: type_url.to_owned(), value: Default::default() };
        let mut segment = IndexSegment::new(name, details, self.version(), files);
        segment.record.field_ids = vec![field_id];
        segment.coverage = self.fragment_ids();
        let preconditions = vec![
            Precondition::ContentContinuesFrom(self.version()),
            Precondition::FragmentsRemain(self.fragment_ids()),
        ];
        Transaction::new(self.table(), preconditions).commit(self, &mut AddIndex(segment)).await
    }
}

struct AddIndex(IndexSegment);

impl Operation for AddIndex {
    async fn apply(&mut self, base: &Snapshot, _: &Store) -> Result<(DraftManifest, proto::Operation)> {
        let mut draft = base.draft();
        draft.segments.retain(|segment| segment.name() != self.0.name());
        draft.segments.push(self.0.clone());
        let described = proto::CreateIndex { segments: vec![self.0.encode()], removed: Vec::new() };
        Ok((draft, proto::Operation::CreateIndex(described)))
    }
}

impl Evidence for AddIndex {
    async fn is_visible_in(&self, later: &Snapshot, _: bool) -> Result<bool> {
        Ok(later.segments().iter().any(|segment| segment.uuid() == self.0.uuid()))
    }
}
