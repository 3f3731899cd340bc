//! Creates, replaces and drops whole indices.

use std::time::SystemTime;

use lancepack_store::Store;

use super::segments::{NewSegment, shows_any};
use crate::manifest::{DraftManifest, flags, proto};
use crate::transaction::{Evidence, Operation, Transaction};
use crate::{Conflict, Error, IndexFiles, IndexSegment, Result, Snapshot};

impl Snapshot {
    /// Commits `segments`, which were built from this version, as all of an index. After an error their files are still
    /// there.
    ///
    /// The commit lands where [`replace_segments`](Self::replace_segments) does. It conflicts with an index of the same
    /// name, unless it `replaces` that index, which must then be on the same column.
    pub async fn create_index(&self, segments: &[NewSegment], replaces: bool) -> Result<Snapshot> {
        let mut operation = CreateIndex { read: self, segments, replaces, created_at: self.table().clock().now() };
        Transaction::new(self.table(), Vec::new()).commit(self, &mut operation).await
    }

    /// Commits `files` as an index of one field over every fragment of this version, in place of any of that name.
    ///
    /// `type_url` names the kind of index, as [`IndexSegment::type_url`] does.
    pub async fn add_index(&self, name: &str, field_id: i32, type_url: &str, files: &IndexFiles) -> Result<Snapshot> {
        let template = IndexSegment::declared(name, field_id, (type_url, Vec::new()), 0);
        let segment =
            NewSegment { template, files: files.clone(), coverage: self.fragment_ids(), replaces: Vec::new() };
        self.create_index(&[segment], true).await
    }

    /// Commits a version without the index `name`. The index's files stay until a cleanup.
    pub async fn drop_index(&self, name: &str) -> Result<Snapshot> {
        Transaction::new(self.table(), Vec::new()).commit(self, &mut DropIndex(name)).await
    }
}

/// Takes the index `name` out of `draft`. Returns its segments, and where the first of them was.
fn take_index(draft: &mut DraftManifest, name: &str) -> (Vec<IndexSegment>, usize) {
    let is_named = |segment: &IndexSegment| segment.name() == name && !segment.is_system();
    let place = draft.segments.iter().position(is_named).unwrap_or(draft.segments.len());
    (draft.segments.extract_if(.., |segment| is_named(segment)).collect(), place)
}

fn describe(added: &[IndexSegment], removed: &[IndexSegment]) -> proto::Operation {
    let [segments, removed] = [added, removed].map(|segments| segments.iter().map(IndexSegment::encode).collect());
    proto::Operation::CreateIndex(proto::CreateIndex { segments, removed })
}

struct CreateIndex<'a> {
    read: &'a Snapshot,
    segments: &'a [NewSegment],
    replaces: bool,
    created_at: SystemTime,
}

impl Operation for CreateIndex<'_> {
    async fn apply(&mut self, base: &Snapshot, _: &Store) -> Result<(DraftManifest, proto::Operation)> {
        let (mut draft, template) = (base.draft(), &self.segments[0].template);
        let (removed, place) = take_index(&mut draft, template.name());
        if removed.iter().any(|old| !self.replaces || old.field_ids().first() != template.field_ids().first()) {
            return Err(Error::conflict(base.version(), Conflict::IndexRebuilt { index: template.name().to_owned() }));
        }
        let mut added = Vec::new();
        for new in self.segments {
            added.push(new.finished(new.uncompacted_coverage(self.read, base).await?, self.read, self.created_at));
        }
        let described = describe(&added, &removed);
        // Of several indices on one column, Lance searches the first. So a replaced index keeps its place.
        draft.segments.splice(place..place, added);
        if template.ignores_stable_row_ids() {
            draft.record.writer_flags |= flags::ADDRESS_INDICES;
        }
        draft.derive_index_flags();
        Ok((draft, described))
    }
}

impl Evidence for CreateIndex<'_> {
    async fn is_visible_in(&self, later: &Snapshot, _: bool) -> Result<bool> {
        shows_any(later, self.segments).await
    }
}

struct DropIndex<'a>(&'a str);

impl Operation for DropIndex<'_> {
    async fn apply(&mut self, base: &Snapshot, _: &Store) -> Result<(DraftManifest, proto::Operation)> {
        let mut draft = base.draft();
        if draft.mem_wal_needs(self.0)? {
            let feature = format!("dropping the index {:?}, which the writers of its MemWAL keep up", self.0);
            return Err(Error::UnsupportedFeature { file: base.manifest_name(), feature });
        }
        let (removed, _) = take_index(&mut draft, self.0);
        if removed.is_empty() {
            return Err(Error::conflict(base.version(), Conflict::IndexDropped { index: self.0.to_owned() }));
        }
        draft.derive_index_flags();
        Ok((draft, describe(&[], &removed)))
    }
}

impl Evidence for DropIndex<'_> {
    async fn is_visible_in(&self, later: &Snapshot, is_successor: bool) -> Result<bool> {
        Ok(is_successor && !later.indices().contains_key(self.0))
    }
}
