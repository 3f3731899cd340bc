//! One version of a table, with the stores that hold its files.

mod checks;
mod currency;
mod files;
mod open;
mod signs;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use lancepack_rows::{DeletionVector, FragmentId, RowMoves};
use lancepack_store::{ETag, Store};
use roaring::RoaringBitmap;

pub use self::open::VersionReader;
pub(crate) use self::signs::MARK;
use crate::manifest::{DraftManifest, proto};
use crate::reuse::{ReuseIndex, decode_moves};
use crate::{Error, IndexSegment, Metadata, Result, Table};

/// One version of a table: its [`Metadata`], and the means to read its files and to commit on top of it. It never
/// changes, and clones share it.
#[derive(Debug, Clone)]
pub struct Snapshot(pub(crate) Arc<State>);

#[derive(Debug, Clone)]
pub(crate) struct State {
    pub table: Table,
    pub metadata: Metadata,
    pub reuse: Option<ReuseIndex>,
    /// The table's own directory under `None`, and each base path under its id.
    pub bases: Arc<BTreeMap<Option<u32>, Store>>,
    pub etag: Option<ETag>,
    /// When a listing last showed this as the latest version, unless a commit has relied on that since.
    pub seen_as_latest: Arc<Mutex<Option<SystemTime>>>,
}

impl Deref for Snapshot {
    type Target = Metadata;

    fn deref(&self) -> &Metadata {
        &self.0.metadata
    }
}

impl Snapshot {
    /// The table.
    pub fn table(&self) -> &Table {
        &self.0.table
    }

    /// The other locations that this version's files may be under.
    pub fn base_paths(&self) -> impl Iterator<Item = &Store> {
        self.0.bases.iter().filter(|(id, _)| id.is_some()).map(|(_, store)| store)
    }

    pub(crate) fn manifest_name(&self) -> String {
        self.table().manifest_name(self.version())
    }

    /// The deferred rewrites that a segment's files may not know yet, oldest first.
    pub fn deferred_rewrites(&self, segment: &IndexSegment) -> Result<Vec<Vec<RowMoves>>> {
        self.check_reuse_index()?;
        let all = self.0.reuse.as_ref().map_or(&[][..], |reuse| &reuse.entries);
        let entries = ReuseIndex::needed_by(all, segment).into_iter().map(|position| &all[position]);
        let decoded = entries.map(|entry| entry.groups.iter().map(|group| decode_moves(group)).collect());
        let broken = || Error::damaged(self.manifest_name(), "its fragment reuse index is broken");
        decoded.collect::<Option<_>>().ok_or_else(broken)
    }

    /// These fragment ids, and those of the fragments whose rows came to them by rewrites that were deferred.
    ///
    /// Readers translate an index entry for any of the returned fragments into an entry for one of `fragments`.
    pub fn with_deferred_sources(&self, fragments: RoaringBitmap) -> RoaringBitmap {
        ReuseIndex::ancestry(self.0.reuse.as_ref().map_or(&[][..], |reuse| &reuse.entries), fragments).1
    }

    /// This version with other deleted rows in some fragments, for reading. Those are in this process's memory alone.
    #[must_use]
    pub fn with_deletions(&self, deleted: BTreeMap<FragmentId, DeletionVector>) -> Self {
        let mut state = (*self.0).clone();
        state.metadata.fragments.edit_each(|fragment| {
            let Some(dead) = deleted.get(&fragment.id()) else { return };
            let record =
                proto::Deletions { count: dead.count(), inline: Some(dead.encode().into()), ..Default::default() };
            fragment.edit().deletions = (dead.count() > 0).then(|| record.into());
        });
        Self(Arc::new(state))
    }

    /// A copy of the manifest, from which an operation makes the next one.
    pub(crate) fn draft(&self) -> DraftManifest {
        let mut record = self.record.clone();
        record.max_fragment_id = self.max_fragment_id();
        let reuse = self.0.reuse.iter().map(|reuse| reuse.segment.clone());
        DraftManifest {
            record,
            schema: self.schema.clone(),
            file_version: self.file_version,
            fragments: self.fragments.all().to_vec(),
            segments: self.segments.iter().cloned().chain(reuse).collect(),
        }
    }
}
