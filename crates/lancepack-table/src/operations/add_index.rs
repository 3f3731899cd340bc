//! Commits an index whose files have been written.

use lancepack_store::Store;

use crate::manifest::{DraftManifest, proto};
use crate::transaction::{Evidence, Operation, Precondition, Transaction};
use crate::{IndexFiles, IndexSegment, Result, Snapshot};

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
