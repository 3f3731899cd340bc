//! Commits corrections to the records of fragments and index segments.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use lancepack_core::ErrorKind;
use lancepack_fragment::FragmentReader;
use lancepack_rows::{DeletionVector, FragmentId};
use lancepack_store::Store;
use roaring::RoaringBitmap;
use uuid::Uuid;

use crate::manifest::{DraftManifest, Sequence, proto};
use crate::row_ids::{RowIds, encode_versions};
use crate::transaction::{Evidence, Operation, Precondition, Transaction};
use crate::{Conflict, DataFile, Error, Fragment, IndexFiles, IndexSegment, NewSegment, Result, Snapshot};

/// Corrections to one version, which may be one that no other commit would accept.
///
/// A fragment is named by its position among [those of that version](crate::Metadata::fragments), since its id may not
/// be unique. Lance trusts the counts and the coverage in any version that we write, so a mend must correct all that
/// are unreliable.
#[derive(Debug, Clone)]
#[must_use]
pub struct Mend {
    read: Snapshot,
    /// `None` stands for a fragment that is removed.
    fragments: Vec<Option<Fragment>>,
    new_deletions: BTreeMap<usize, DeletionVector>,
    renumbered: BTreeSet<usize>,
    segments: Vec<IndexSegment>,
    drops_reuse_index: bool,
}

impl Mend {
    /// Starts with no corrections. Committing none gives a new version that changes nothing.
    pub fn of(read: &Snapshot) -> Self {
        Self {
            read: read.clone(),
            fragments: read.fragments().iter().cloned().map(Some).collect(),
            new_deletions: BTreeMap::new(),
            renumbered: BTreeSet::new(),
            segments: read.segments().to_vec(),
            drops_reuse_index: false,
        }
    }

    /// The version with counts and segments as corrected so far, for reading. A removed fragment is still in it.
    pub fn preview(&self) -> Snapshot {
        let mut state = (*self.read.0).clone();
        let mut corrected = self.fragments.iter();
        let fragments = &mut state.metadata.fragments;
        fragments.edit_each(|fragment| corrected.next().into_iter().flatten().for_each(|new| *fragment = new.clone()));
        state.metadata.segments = self.segments.clone();
        Snapshot(Arc::new(state))
    }

    /// Puts a fragment that [`Snapshot::recounted`] gave in the place of the original fragment.
    pub fn set_fragment(&mut self, position: usize, recounted: Fragment) {
        self.fragments[position] = Some(recounted);
    }

    /// Takes a fragment out of the table, with its rows.
    pub fn remove_fragment(&mut self, position: usize) {
        self.fragments[position] = None;
    }

    /// Whether the fragment has been [removed](Self::remove_fragment).
    pub fn removes(&self, position: usize) -> bool {
        self.fragments[position].is_none()
    }

    /// Takes the data files at `paths` out of a fragment, and puts `new` where the first of them was. Row ids or lineage
    /// that are then in no file start anew, as those of appended rows do.
    pub fn replace_files(&mut self, position: usize, paths: &[String], new: Option<DataFile>) {
        self.fragments[position].iter_mut().for_each(|fragment| fragment.replace_files(paths, new.as_ref()));
    }

    /// Says which rows of a fragment are deleted.
    pub fn set_deletions(&mut self, position: usize, deleted: DeletionVector) {
        self.new_deletions.insert(position, deleted);
    }

    /// Gives a fragment a new id. The name of a deletion file has that id, so it needs the rows that are `deleted`.
    pub fn renumber(&mut self, position: usize, deleted: DeletionVector) {
        self.renumbered.insert(position);
        self.new_deletions.entry(position).or_insert(deleted);
    }

    /// Says which fragments a segment covers.
    pub fn set_coverage(&mut self, segment: Uuid, coverage: RoaringBitmap) {
        let named = self.segments.iter_mut().filter(|each| each.uuid() == segment);
        named.for_each(|each| each.set_coverage(coverage.clone()));
    }

    /// Takes a fragment out of the coverage of each segment that `is_stale` names.
    pub fn uncover(&mut self, fragment: FragmentId, is_stale: impl Fn(&IndexSegment) -> bool) {
        let stale = self.segments.iter_mut().filter(|segment| !segment.is_system() && is_stale(segment));
        stale.for_each(|segment| _ = segment.coverage.remove(fragment.0));
    }

    /// Puts a segment in the place of those that it replaces.
    pub fn replace_segments(&mut self, new: &NewSegment) {
        let is_replaced = |old: &IndexSegment| new.replaces.contains(&old.uuid());
        // Of several indices on one column, Lance searches the first. So the index keeps its place.
        let place = self.segments.iter().position(is_replaced).unwrap_or(self.segments.len());
        self.segments.retain(|old| !is_replaced(old));
        self.segments.insert(place, new.finished(new.coverage.clone(), &self.read, self.read.table().clock().now()));
    }

    /// Takes a segment out of the table.
    pub fn remove_segment(&mut self, segment: Uuid) {
        self.segments.retain(|each| each.uuid() != segment);
    }

    /// Makes a segment cover nothing, and gives it `files`. `details` are a protobuf type URL and new details.
    pub fn empty_segment(&mut self, segment: Uuid, files: &IndexFiles, details: Option<(String, Vec<u8>)>) {
        let Some(segment) = self.segments.iter_mut().find(|each| each.uuid() == segment) else { return };
        segment.set_files(files);
        segment.set_coverage(RoaringBitmap::new());
        if let Some((type_url, value)) = details {
            segment.record.details = Some(proto::Any { type_url, value: value.into() });
        }
    }

    /// Removes the fragment reuse index. The caller must remove every segment that may need the reuse index.
    pub fn drop_reuse_index(&mut self) {
        self.drops_reuse_index = true;
    }

    /// Commits the corrections. The commit lands over other writers' changes to other fragments, unless the version had
    /// an old writer's defects.
    pub async fn commit(mut self) -> Result<Snapshot> {
        let read = self.read.clone();
        let preconditions = vec![Precondition::ContentContinuesFrom(read.version())];
        Transaction::new(read.table(), preconditions).commit(&read, &mut self).await
    }

    /// Stores the corrected version under a new number just behind the latest, for a tag to be
    /// [moved to](Snapshot::take_over_tags). The latest version's rows stay as they are.
    pub async fn store_behind_latest(mut self) -> Result<Snapshot> {
        let read = self.read.clone();
        let files = Transaction::new(read.table(), Vec::new());
        let stored = async { read.store_behind_latest(self.apply(&read, files.store()).await?.0).await }.await;
        files.end(stored).await
    }

    /// The position of each fragment that is changed, with what it was.
    fn changed(&self) -> impl Iterator<Item = (usize, &Fragment)> {
        let is_changed = |(position, old): &(usize, &Fragment)| {
            self.fragments[*position].as_ref() != Some(old) || self.new_deletions.contains_key(position)
        };
        self.read.fragments().iter().enumerate().filter(is_changed)
    }

    fn holds_in(&self, base: &Snapshot) -> bool {
        let has_defects = matches!(self.read.check_writable(), Err(Error::OldWriterDefect { .. }));
        base.fingerprint() == self.read.fingerprint()
            || (!has_defects
                && base.segments() == self.read.segments()
                && base.live_field_ids() == self.read.live_field_ids()
                && self.changed().all(|(_, old)| base.fragment(old.id()) == Some(old)))
    }
}

impl Operation for Mend {
    const MENDS: bool = true;

    async fn apply(&mut self, base: &Snapshot, files: &Store) -> Result<(DraftManifest, proto::Operation)> {
        if !self.holds_in(base) {
            return Err(Error::conflict(base.version(), Conflict::ChangedDuringRepair));
        }
        let mut draft = base.draft();
        let changed: Vec<_> = self.changed().map(|(position, old)| (position, old.clone())).collect();
        let changed_ids: BTreeSet<_> = changed.iter().map(|(_, old)| old.id()).collect();
        draft
            .fragments
            .retain(|fragment| !changed_ids.contains(&fragment.id()) || changed.iter().all(|(_, old)| old != fragment));
        // To other writers this is an update, so they do not commit work on these fragments over it.
        let mut described = proto::Update::default();
        for (position, old) in changed {
            let Some(mut new) = self.fragments[position].clone() else {
                described.removed_ids.push(old.0.id);
                continue;
            };
            if self.renumbered.contains(&position) {
                let id =
                    draft.record.max_fragment_id.and_then(|last| last.checked_add(1)).ok_or(Error::IdsExhausted)?;
                draft.record.max_fragment_id = Some(id);
                new.edit().id = id.into();
            }
            if let Some(deleted) = self.new_deletions.get(&position) {
                new.store_deletions(files, base.version(), deleted).await?;
            }
            for lost in new.lost_sequences() {
                let (rows, first) = (u64::from(new.physical_rows()), draft.record.next_row_id);
                let encoded = if lost == Sequence::RowIds {
                    draft.record.next_row_id += rows;
                    RowIds::encode(&Vec::from_iter(first..first + rows))
                } else {
                    encode_versions(&vec![base.version().next().0; rows as usize])
                };
                new.place(lost, Some(encoded));
            }
            described.updated.push(new.record());
            draft.fragments.push(new);
        }
        let reuse = base.0.reuse.iter().filter(|_| !self.drops_reuse_index).map(|reuse| reuse.segment.clone());
        draft.segments = self.segments.iter().cloned().chain(reuse).collect();
        Ok((draft, proto::Operation::Update(described)))
    }
}

impl Evidence for Mend {
    /// A mend seldom changes which fragments there are, so being followed by a fitting version proves little.
    async fn is_visible_in(&self, later: &Snapshot, is_successor: bool) -> Result<bool> {
        let mut new_files = HashSet::new();
        for (position, old) in self.changed() {
            let files = self.fragments[position].iter().flat_map(Fragment::files).map(|file| file.path);
            new_files.extend(files.filter(|path| old.files().all(|file| file.path != *path)));
        }
        if !new_files.is_empty() {
            return later.has_or_replaced_any(&new_files).await;
        }
        let keeps_old_segments = self.segments != self.read.segments() && later.segments() == self.read.segments();
        Ok(is_successor && !keeps_old_segments && self.changed().all(|(_, old)| later.fragment(old.id()) != Some(old)))
    }
}

impl Snapshot {
    /// The fragment with the numbers of rows and of deleted rows that its files have. What is damaged is not counted.
    pub async fn recounted(&self, fragment: &Fragment) -> Result<Fragment> {
        let unless_damaged = |outcome: Result<u64>| match outcome {
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
            outcome => outcome.map(Some),
        };
        let mut counts = Vec::new();
        for file in self.files_of(fragment)?.files {
            counts.extend(unless_damaged(FragmentReader::count_rows(&file).await.map_err(Error::from))?);
        }
        let mut recounted = fragment.clone();
        if let Some(&rows) =
            counts.first().filter(|&&rows| rows <= u32::MAX.into() && !counts.contains(&fragment.0.physical_rows))
        {
            recounted.edit().physical_rows = rows;
        }
        let deleted = unless_damaged(self.uncounted_deletions(&recounted).await.map(|(deleted, _)| deleted.count()))?;
        let deletions = &mut recounted.edit().deletions;
        deletions.take_if(|_| deleted == Some(0));
        deletions.iter_mut().zip(deleted).for_each(|(record, count)| record.count = count);
        Ok(recounted)
    }
}
