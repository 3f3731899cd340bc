//! Makes an earlier version the latest again.

use lancepack_store::Store;

use crate::manifest::{DraftManifest, flags, proto};
use crate::transaction::{Evidence, Operation, Precondition, Transaction};
use crate::{Result, Snapshot};

impl Snapshot {
    /// Makes this version's content the latest again, as a new version.
    pub async fn restore(&self) -> Result<Snapshot> {
        self.check_writable()?;
        self.table().required_manifest(self.version()).await?;
        let preconditions = vec![Precondition::VersionRemains(self.version())];
        Transaction::new(self.table(), preconditions).commit(self, &mut Restore(self)).await
    }

    pub(crate) fn draft_to_restore_on(&self, base: &Snapshot) -> DraftManifest {
        let mut draft = self.draft();
        draft.keep_counters_of(base);
        let latest = &base.record;
        draft.record.reader_flags |= latest.reader_flags & flags::STICKY;
        draft.record.writer_flags |= latest.writer_flags & flags::STICKY_FOR_WRITERS;
        draft
    }
}

impl DraftManifest {
    /// The counters must not go back, or ids that later versions used would be handed out again.
    pub(super) fn keep_counters_of(&mut self, base: &Snapshot) {
        let (record, latest) = (&mut *self.record, &base.record);
        record.max_fragment_id = record.max_fragment_id.max(base.max_fragment_id());
        record.next_row_id = record.next_row_id.max(latest.next_row_id);
        record.max_field_id = record.max_field_id.map(|mark| mark.max(latest.max_field_id.unwrap_or(mark)));
    }
}

struct Restore<'a>(&'a Snapshot);

impl Operation for Restore<'_> {
    async fn apply(&mut self, base: &Snapshot, _: &Store) -> Result<(DraftManifest, proto::Operation)> {
        let described = proto::Restore { version: self.0.version().0 };
        Ok((self.0.draft_to_restore_on(base), proto::Operation::Restore(described)))
    }
}

impl Evidence for Restore<'_> {}
