//! Applies the part of a transaction that adds, deletes or updates rows, with their stable ids and their lineage.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use lancepack_core::catch_panics;
use lancepack_core::wire::WithUnknownFields;
use lancepack_rows::{FragmentId, RowAddress, RowId};
use roaring::RoaringBitmap;

use super::transactions::Update;
use crate::manifest::{DraftManifest, Generation, Sequence, flags, proto};
use crate::row_ids::{RowIdIndex, RowIds, encode_versions};
use crate::{Fragment, Snapshot, Version};

type Record = WithUnknownFields<proto::Fragment>;

/// A transaction that does not fit the version before it gives the reason.
pub(super) type Replayed<T = ()> = Result<T, String>;

pub(super) fn misfit(problem: impl std::fmt::Display) -> String {
    format!("its transaction does not fit the version before it ({problem})")
}

/// A version in the making, on top of `previous` unless it is the table's first.
pub(super) struct Replay<'a> {
    pub previous: Option<&'a Snapshot>,
    pub version: Version,
    pub draft: DraftManifest,
}

impl Replay<'_> {
    pub(super) fn has_stable_row_ids(&self) -> bool {
        self.draft.record.reader_flags & flags::STABLE_ROW_IDS != 0
    }

    pub(super) fn take_ids(&mut self, count: u32) -> Replayed<u32> {
        let first = self.draft.record.max_fragment_id.map_or(Some(0), |last| last.checked_add(1));
        let end = first.and_then(|first| first.checked_add(count)).ok_or_else(|| misfit("it needs too many ids"))?;
        self.draft.record.max_fragment_id = end.checked_sub(1);
        Ok(end - count)
    }

    fn checked(&self, record: Record) -> Replayed<Fragment> {
        // Unknown fields or row ids would have set a feature flag that the version before does not have.
        let has_row_ids = record.row_ids.is_some() || record.spilled_row_ids.is_some();
        if record.has_unknown_fields() || (has_row_ids && !self.has_stable_row_ids()) {
            return Err("its transaction turns on a feature of Lance's, and cannot be applied again".into());
        }
        let fragment = Fragment::from_record(record, "the transaction").map_err(misfit)?;
        if fragment.physical_rows() == 0 { Err(misfit("it does not count a fragment's rows")) } else { Ok(fragment) }
    }

    /// Adds new fragments. A fragment with the id 0 has no id yet. Rows that an update has moved come first, and have
    /// their ids.
    pub(super) async fn add_fragments(&mut self, records: Vec<Record>) -> Replayed {
        for record in records {
            let mut fragment = self.checked(record)?;
            if fragment.id().0 == 0 {
                fragment.edit().id = self.take_ids(1)?.into();
            }
            if self.draft.fragments.iter().any(|other| other.id() == fragment.id()) {
                return Err(misfit(format_args!("fragment {} is there already", fragment.id())));
            }
            if self.has_stable_row_ids() {
                self.give_row_ids(&mut fragment).await?;
            }
            self.draft.fragments.push(fragment);
        }
        Ok(())
    }

    async fn give_row_ids(&mut self, fragment: &mut Fragment) -> Replayed {
        let rows = fragment.physical_rows();
        fragment.place(Sequence::UpdatedAt, Some(encode_versions(&vec![self.version.0; rows as usize])));
        // An update that spills has written down all that its rows bring with them.
        if fragment.spilled_field_ids().next().is_some() {
            return Ok(());
        }
        let decode = |bytes: &_| RowIds::decode_up_to(bytes, rows).ok_or_else(|| misfit("its row ids are broken"));
        let moved = fragment.0.row_ids.as_deref().map(decode);
        let mut ids = Vec::from_iter(moved.transpose()?.iter().flat_map(RowIds::numbers));
        let mut created = self.created_at(&ids).await.map_err(misfit)?;
        let first = self.draft.record.next_row_id;
        self.draft.record.next_row_id = first.saturating_add(u64::from(rows) - ids.len() as u64);
        ids.extend(first..self.draft.record.next_row_id);
        created.resize(rows as usize, self.version.0);
        fragment.place(Sequence::RowIds, Some(RowIds::encode(&ids)));
        fragment.place(Sequence::CreatedAt, Some(encode_versions(&created)));
        Ok(())
    }

    /// The version that created each of the rows with these ids.
    async fn created_at(&self, ids: &[u64]) -> crate::Result<Vec<u64>> {
        let Some(previous) = self.previous.filter(|_| !ids.is_empty()) else { return Ok(Vec::new()) };
        let index = RowIdIndex::new(previous, |_| true).await?;
        let mut of_fragment = HashMap::<FragmentId, Vec<u64>>::new();
        let addresses = Vec::from_iter(ids.iter().map(|&id| index.candidates(RowId(id)).next()));
        for address in addresses.iter().flatten() {
            if let Entry::Vacant(slot) = of_fragment.entry(address.fragment()) {
                slot.insert(
                    previous.row_versions(previous.existing(address.fragment())?, Sequence::CreatedAt).await?.collect(),
                );
            }
        }
        let of_row = |address: RowAddress| of_fragment[&address.fragment()][address.offset() as usize];
        Ok(addresses.into_iter().map(|address| address.map_or(self.version.0, of_row)).collect())
    }

    /// Removes fragments, and lets `change` make each `updated` one from its old self and the transaction's copy.
    pub(super) fn change_fragments(
        &mut self,
        removed_ids: &[u64],
        updated: Vec<Record>,
        change: impl Fn(&mut Fragment, Fragment),
    ) -> Replayed {
        let positions: HashMap<_, _> = self.draft.fragments.iter().map(|fragment| fragment.0.id).zip(0..).collect();
        let position_of =
            |id: &u64| positions.get(id).copied().ok_or_else(|| misfit(format_args!("it has no fragment {id}")));
        for record in updated {
            let new = self.checked(record)?;
            let old: &mut Fragment = &mut self.draft.fragments[position_of(&new.0.id)?];
            if new.physical_rows() != old.physical_rows() || new.deleted_rows() < old.deleted_rows() {
                return Err(misfit(format_args!("it would bring deleted rows of fragment {} back", old.id())));
            }
            change(old, new);
        }
        removed_ids.iter().try_for_each(|id| position_of(id).map(drop))?;
        self.draft.fragments.retain(|fragment| !removed_ids.contains(&fragment.0.id));
        Ok(())
    }

    pub(super) fn record_merged(&mut self, generations: Vec<Generation>) -> Replayed {
        let fits = generations.is_empty() || self.draft.record_merged(generations).map_err(misfit)?;
        if fits { Ok(()) } else { Err(misfit("the table has no MemWAL")) }
    }

    pub(super) async fn update(&mut self, update: Update) -> Replayed {
        self.record_merged(update.merged_generations)?;
        self.change_fragments(&update.removed_ids, update.updated, |old, new| *old = new)?;
        for (id, list) in update.changed_offset_lists {
            self.mark_updated(id, &list.offsets.into_iter().collect()).await?;
        }
        for (id, bytes) in update.changed_offset_bitmaps {
            let rows = catch_panics(|| RoaringBitmap::deserialize_from(&bytes[..])).map_err(misfit)?;
            self.mark_updated(id, &rows).await?;
        }
        self.add_fragments(update.new).await
    }

    /// Records that this version has changed a value in some rows of a fragment.
    pub(super) async fn mark_updated(&mut self, id: u64, rows: &RoaringBitmap) -> Replayed {
        let previous = self.previous.filter(|previous| previous.has_stable_row_ids());
        let fragment = self.draft.fragments.iter_mut().find(|fragment| fragment.0.id == id);
        let Some((previous, fragment)) = previous.zip(fragment) else { return Ok(()) };
        let before = (0..).zip(previous.row_versions(fragment, Sequence::UpdatedAt).await.map_err(misfit)?);
        let versions =
            Vec::from_iter(before.map(|(row, before)| if rows.contains(row) { self.version.0 } else { before }));
        fragment.place(Sequence::UpdatedAt, Some(encode_versions(&versions)));
        Ok(())
    }
}
