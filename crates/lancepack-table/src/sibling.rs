//! Balanced tables, which keep their blob columns in a sibling dataset whose rows have the same ids.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::Array;
use lancepack_fragment::{DeletionVector, Field, FragmentFiles, FragmentId, FragmentReader, RowAddress, Slice, Store};

use crate::commit::{Draft, Journal, Operation};
use crate::history::Change;
use crate::sequence::RowIdIndex;
use crate::{Error, Fragment, Group, Result, Snapshot, Table, Version, proto};

/// Where the sibling is, inside the table.
pub const SIBLING_DIRECTORY: &str = "_blobs";

/// The versions from `snapshot` back to the one that names its sibling's version, and that version.
///
/// Current Lance drops the link on every commit, so only history has it then.
pub async fn link_history(snapshot: &Snapshot) -> Result<(Vec<Version>, Option<Version>)> {
    let (table, mut walked) = (snapshot.table(), Vec::new());
    let unknown = |reason: String| Error::SiblingUnknown { uri: table.store().name_of(SIBLING_DIRECTORY), reason };
    let mut version = snapshot.version();
    loop {
        let step = match table.step(version).await {
            Err(Error::Conflict { .. }) => {
                return Err(unknown(format!(
                    "a later Lance dropped the link, and version {version} has been cleaned up"
                )));
            }
            step => step?,
        };
        walked.push(version);
        version = match step.change {
            _ if step.sibling_version.is_some() => return Ok((walked, step.sibling_version)),
            Change::Overwrote => return Ok((walked, None)),
            Change::Restored(restored) if restored < version => restored,
            Change::Unknown => return Err(unknown(format!("version {version} does not say what it changed"))),
            _ if version.0 <= 1 => return Ok((walked, None)),
            _ => Version(version.0 - 1),
        };
    }
}

/// The version of a sibling that belongs to one version of its table.
#[derive(Debug)]
pub struct Sibling {
    /// That version.
    pub snapshot: Snapshot,
    index: RowIdIndex,
}

impl Snapshot {
    /// Whether some columns are in a sibling dataset, as releases 0.19.2 to 0.39.0 stored blobs.
    pub async fn is_balanced(&self) -> Result<bool> {
        let marked = self.schema().fields().iter().any(Field::has_blob_storage_class);
        Ok(marked && !self.table().store().names(&format!("{SIBLING_DIRECTORY}/_versions")).await?.is_empty())
    }

    /// Whether this version itself names its sibling's version.
    #[doc(hidden)]
    pub fn has_sibling_link(&self) -> bool {
        self.0.record.sibling_version != 0
    }

    /// The sibling of a balanced table.
    #[doc(hidden)]
    pub async fn sibling(&self) -> Result<Option<Sibling>> {
        if !self.has_sibling_link() && !self.is_balanced().await? {
            return Ok(None);
        }
        let Some(version) = link_history(self).await?.1 else { return Ok(None) };
        let snapshot = Table::open_store(self.table().store().child(SIBLING_DIRECTORY)?).await?.at(version).await?;
        if !self.has_stable_row_ids() || !snapshot.has_stable_row_ids() {
            let reason = "its rows have no stable ids to link them by".to_owned();
            return Err(Error::SiblingUnknown { uri: snapshot.table().store().uri(), reason });
        }
        Ok(Some(Sibling { index: RowIdIndex::new(&snapshot)?, snapshot }))
    }
}

impl Sibling {
    /// Whether the sibling has values for one of its table's columns.
    pub fn holds(&self, field: &Field) -> bool {
        field.has_blob_storage_class() && self.snapshot.schema().fields().iter().any(|own| own.id() == field.id())
    }

    /// Where the values of `field` are for some rows of one of the table's fragments, in order.
    ///
    /// Current Lance writes the column into the table's own files, as null where it never saw the value.
    pub async fn slices(
        &self,
        table: &Snapshot,
        fragment: &Fragment,
        field: &Field,
        rows: &[Range<u32>],
    ) -> Result<Vec<Slice>> {
        let (ids, own) = (table.row_ids(fragment)?, Arc::new(table.files_of(fragment)?));
        let mut has_own_value = Vec::new();
        if own.has(field) {
            let (reader, fields) = (FragmentReader::open((*own).clone()).await?, std::slice::from_ref(field));
            for batch in reader.batches(fields, rows, 1 << 20).await? {
                let values = reader.read(fields, &batch.rows).await?.remove(0);
                has_own_value.extend((0..values.len()).map(|row| values.is_valid(row)));
            }
        }
        let (mut slices, mut opened): (Vec<Slice>, BTreeMap<FragmentId, Arc<FragmentFiles>>) = Default::default();
        for (position, offset) in rows.iter().flat_map(Clone::clone).enumerate() {
            let found = self.index.candidates(ids[offset as usize]).max();
            let (files, offset) = match found.filter(|_| has_own_value.get(position) != Some(&true)) {
                None => (&own, offset),
                Some(address) => {
                    if let Entry::Vacant(entry) = opened.entry(address.fragment()) {
                        entry.insert(Arc::new(self.snapshot.files_of(self.snapshot.existing(address.fragment())?)?));
                    }
                    (&opened[&address.fragment()], address.offset())
                }
            };
            let continued = slices.last_mut().filter(|last| Arc::ptr_eq(&last.fragment, files));
            match continued
                .map(|slice| &mut slice.rows)
                .filter(|rows| rows.last().is_some_and(|last| last.end <= offset))
            {
                Some(rows) if rows[rows.len() - 1].end == offset => rows.last_mut().expect("not empty").end += 1,
                Some(rows) => rows.push(offset..offset + 1),
                None => slices.push(Slice::new(files.clone(), std::iter::once(offset..offset + 1).collect())),
            }
        }
        Ok(slices)
    }

    /// The sibling as if every row that is not live in `table` were deleted from it. It exists only in memory.
    pub async fn without_dead_rows(&self, table: &Snapshot) -> Result<Snapshot> {
        let mut live: BTreeMap<FragmentId, roaring::RoaringBitmap> = BTreeMap::new();
        for fragment in table.fragments() {
            let ids = table.row_ids(fragment)?;
            let found = table
                .live_offsets(fragment)
                .await?
                .into_iter()
                .filter_map(|at| self.index.candidates(ids[at as usize]).max());
            found.for_each(|address: RowAddress| {
                _ = live.entry(address.fragment()).or_default().insert(address.offset())
            });
        }
        let mut state = (*self.snapshot.0).clone();
        for fragment in &mut state.fragments {
            let live = live.remove(&fragment.id()).unwrap_or_default();
            let dead = DeletionVector::from(crate::reuse::all_but(fragment.physical_rows(), &live));
            let record =
                proto::Deletions { count: dead.count(), inline: Some(dead.encode().into()), ..Default::default() };
            fragment.edit().deletions = (dead.count() > 0).then(|| record.into());
        }
        Ok(Snapshot(Arc::new(state)))
    }

    /// Publishes the sibling with `groups` rewritten as a detached version, and commits the table's link to it.
    pub async fn commit(&self, table: &Snapshot, mut groups: Vec<Group>) -> Result<Snapshot> {
        let (mut draft, dataset) = (Draft::of(&self.snapshot), self.snapshot.table());
        // Nobody else can build on a detached version before the link is committed, so its ids need no reservation.
        let mut ids =
            (self.snapshot.max_fragment_id().map_or(1, |last| last.saturating_add(1))..u32::MAX).map(FragmentId);
        for group in &mut groups {
            group.assign_ids(&mut ids);
            let old: std::collections::HashSet<_> = group.old_ids().collect();
            draft.fragments.retain(|fragment| !old.contains(&fragment.id()));
            draft.fragments.extend(group.outputs.iter().cloned());
        }
        let describe = |group: &Group| {
            let mut described = group.describe();
            described.old.iter_mut().for_each(|old| old.deletions = None);
            described
        };
        let operation = proto::Operation::Rewrite(proto::Rewrite {
            groups: groups.iter().map(describe).collect(),
            ..Default::default()
        });
        let (old, new) =
            (self.snapshot.version(), Version(dataset.store().new_uuid().as_u64_pair().1 | Version::DETACHED));
        let outcome = async {
            let mut journal = Journal::default();
            let (transaction, _) = journal.record(dataset.store(), old, operation).await?;
            dataset.publish(draft, transaction, new).await?.ok_or(Error::Contended { attempts: 1 })?;
            table.table().commit(table, &mut Relink { read: table.version(), old, new }).await
        };
        let outcome = outcome.await;
        if outcome.as_ref().is_err_and(|error| !error.may_have_committed()) {
            let _ = dataset.store().delete(&[dataset.manifest_path(new)]).await;
        }
        outcome
    }
}

struct Relink {
    read: Version,
    old: Version,
    new: Version,
}

impl Operation for Relink {
    async fn apply(&mut self, base: &Snapshot, _: &Store) -> Result<(Draft, proto::Operation)> {
        let steps = base.table().steps_between(self.read, base.version()).await?;
        if steps.iter().any(|step| step.change.voids_everything().is_some())
            || link_history(base).await?.1 != Some(self.old)
        {
            return Err(Error::Conflict { version: base.version(), reason: "it changed the table's blobs".into() });
        }
        let mut draft = Draft::of(base);
        draft.record.sibling_version = self.new.0;
        Ok((draft, proto::Operation::Rewrite(proto::Rewrite::default())))
    }

    async fn is_shown_by(&self, later: &Snapshot, follows: bool) -> Result<bool> {
        // Current Lance drops the link, and the way back to it then leads through our version.
        Ok(later.0.record.sibling_version == self.new.0 || (follows && !later.has_sibling_link()))
    }
}
