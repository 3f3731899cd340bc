//! One version of a table.

mod checks;
mod currency;
mod files;
mod open;
mod reader;

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use lancepack_fragment::wire::WithUnknownFields;
use lancepack_fragment::{Field, FileVersion, FragmentId, RowMoves, Schema, Store};
use lancepack_store::ETag;
use roaring::RoaringBitmap;

pub use self::reader::VersionReader;
use crate::manifest::{DraftManifest, FragmentList, flags, proto};
use crate::reuse::{ReuseIndex, decode_moves};
use crate::{Error, Fragment, IndexSegment, Result, Table, Version};

/// One version of a table. It never changes, and clones share it.
#[derive(Debug, Clone)]
pub struct Snapshot(pub(crate) Arc<State>);

#[derive(Debug, Clone)]
pub(crate) struct State {
    pub table: Table,
    pub record: WithUnknownFields<proto::Manifest>,
    pub schema: Schema,
    pub fragments: FragmentList,
    pub segments: Vec<IndexSegment>,
    pub reuse: Option<ReuseIndex>,
    pub file_version: FileVersion,
    /// The table's own directory under `None`, and each base path under its id.
    pub bases: Arc<BTreeMap<Option<u32>, Store>>,
    pub fingerprint: u64,
    pub etag: Option<ETag>,
    /// When a listing last showed this as the latest version, unless a commit has relied on that since.
    pub seen_as_latest: Arc<Mutex<Option<SystemTime>>>,
}

impl Snapshot {
    /// The table.
    pub fn table(&self) -> &Table {
        &self.0.table
    }

    /// The version's number.
    pub fn version(&self) -> Version {
        Version(self.0.record.version)
    }

    /// A hash of the manifest, which tells this version from the same version of another table.
    pub fn fingerprint(&self) -> u64 {
        self.0.fingerprint
    }

    /// When the version was committed, if it says.
    pub fn committed_at(&self) -> Option<SystemTime> {
        let time = self.0.record.timestamp.as_ref()?;
        let since_epoch = Duration::new(time.seconds.try_into().ok()?, time.nanos.clamp(0, 999_999_999) as u32);
        SystemTime::UNIX_EPOCH.checked_add(since_epoch)
    }

    /// The name of its transaction's file under `_transactions`. It is empty if there is none.
    pub fn transaction_file(&self) -> &str {
        &self.0.record.transaction_file
    }

    /// The columns.
    pub fn schema(&self) -> &Schema {
        &self.0.schema
    }

    /// The fragments, in scan order.
    pub fn fragments(&self) -> &[Fragment] {
        self.0.fragments.all()
    }

    /// The fragment with this id.
    pub fn fragment(&self, id: FragmentId) -> Option<&Fragment> {
        self.0.fragments.get(id)
    }

    pub(crate) fn fragment_ids(&self) -> RoaringBitmap {
        self.fragments().iter().map(|fragment| fragment.id().0).collect()
    }

    pub(crate) fn existing(&self, id: FragmentId) -> Result<&Fragment> {
        self.fragment(id).ok_or(Error::NoSuchFragment { id, version: self.version() })
    }

    /// How many rows are not deleted.
    pub fn live_rows(&self) -> u64 {
        self.fragments().iter().map(|fragment| u64::from(fragment.live_rows())).sum()
    }

    /// How many of those are in the fragments that an index segment covers.
    pub fn live_rows_under(&self, segment: &IndexSegment) -> u64 {
        let covered = self.fragments().iter().filter(|fragment| segment.covers(fragment.id()));
        covered.map(|fragment| u64::from(fragment.live_rows())).sum()
    }

    /// The segments of every index. The fragment reuse index is not among them.
    pub fn segments(&self) -> &[IndexSegment] {
        &self.0.segments
    }

    /// The table's configuration.
    pub fn config(&self) -> &BTreeMap<String, String> {
        &self.0.record.config
    }

    /// The version that new data files get.
    pub fn file_version(&self) -> FileVersion {
        self.0.file_version
    }

    /// Whether a row keeps its id when it moves.
    pub fn has_stable_row_ids(&self) -> bool {
        self.0.record.reader_flags & flags::STABLE_ROW_IDS != 0
    }

    /// Whether blobs may name files directly, so that only their descriptors say which files are in use.
    pub fn has_managed_blobs(&self) -> bool {
        (self.0.record.reader_flags | self.0.record.writer_flags) & flags::MANAGED_BLOBS != 0
    }

    /// The branch that this version is on, unless that is the main one.
    pub fn branch(&self) -> Option<&str> {
        self.0.record.branch.as_deref()
    }

    /// The other locations that this version's files may be under.
    pub fn base_paths(&self) -> impl Iterator<Item = &Store> {
        self.0.bases.iter().filter(|(id, _)| id.is_some()).map(|(_, store)| store)
    }

    /// The highest fragment id that was ever used or reserved.
    pub fn max_fragment_id(&self) -> Option<u32> {
        self.fragments().iter().map(|fragment| fragment.id().0).max().max(self.0.record.max_fragment_id)
    }

    /// The schema after a migration to `version`, in which blobs may have gained fields.
    pub fn schema_for(&self, version: FileVersion) -> Schema {
        let schema = self.schema().without_storage_classes();
        let used =
            self.fragments().iter().flat_map(Fragment::field_ids).chain(schema.all_fields().map(|field| field.id()));
        let mut next_id = used.chain(self.0.record.max_field_id).max().map_or(0, |id| id.saturating_add(1));
        if version >= FileVersion::V2_2 { schema.with_v2_blobs(&mut next_id) } else { schema }
    }

    pub(crate) fn manifest_name(&self) -> String {
        self.table().manifest_name(self.version())
    }

    /// The ids of the fields that have not been dropped.
    pub(crate) fn live_field_ids(&self) -> HashSet<i32> {
        self.schema().all_fields().map(Field::id).collect()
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
    /// Readers translate an index entry for any of those fragments into one for these.
    pub fn with_deferred_sources(&self, fragments: RoaringBitmap) -> RoaringBitmap {
        ReuseIndex::ancestry(self.0.reuse.as_ref().map_or(&[][..], |reuse| &reuse.entries), fragments).1
    }

    /// A copy of the manifest, from which an operation makes the next one.
    pub(crate) fn draft(&self) -> DraftManifest {
        let state = &self.0;
        let mut record = state.record.clone();
        record.max_fragment_id = self.max_fragment_id();
        let reuse = state.reuse.iter().map(|reuse| reuse.segment.clone());
        DraftManifest {
            record,
            schema: state.schema.clone(),
            file_version: state.file_version,
            fragments: state.fragments.all().to_vec(),
            segments: state.segments.iter().cloned().chain(reuse).collect(),
        }
    }
}
