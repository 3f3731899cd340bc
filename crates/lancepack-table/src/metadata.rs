//! What a manifest says about one version of a table, as a plain value.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, SystemTime};

use lancepack_core::FileVersion;
use lancepack_core::wire::WithUnknownFields;
use lancepack_fragment::{Field, Schema};
use lancepack_rows::FragmentId;
use roaring::RoaringBitmap;

use crate::manifest::{FragmentList, flags, proto};
use crate::{Error, Fragment, IndexSegment, ManifestSize, Result, Version};

/// The columns, fragments, indices and config of one version. It holds no store, so code that is given only this cannot
/// do I/O. A [`Snapshot`](crate::Snapshot) dereferences to it.
#[derive(Debug, Clone)]
pub struct Metadata {
    pub(crate) uri: String,
    pub(crate) name: String,
    pub(crate) record: WithUnknownFields<proto::Manifest>,
    pub(crate) schema: Schema,
    pub(crate) schema_with_lineage: Option<Schema>,
    pub(crate) fragments: FragmentList,
    pub(crate) segments: Vec<IndexSegment>,
    pub(crate) file_version: FileVersion,
    pub(crate) fingerprint: u64,
    pub(crate) size: ManifestSize,
}

impl Metadata {
    /// The absolute path or URI of the table.
    pub fn uri(&self) -> &str {
        &self.uri
    }

    /// The table's [name](crate::Table::name), by which reports call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The version's number.
    pub fn version(&self) -> Version {
        Version(self.record.version)
    }

    /// A hash of the manifest, which tells this version from the same version of another table.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// How large the manifest is.
    pub fn manifest_size(&self) -> ManifestSize {
        self.size
    }

    /// When the version was committed, if it says.
    pub fn committed_at(&self) -> Option<SystemTime> {
        let time = self.record.timestamp.as_ref()?;
        let since_epoch = Duration::new(time.seconds.try_into().ok()?, time.nanos.clamp(0, 999_999_999) as u32);
        SystemTime::UNIX_EPOCH.checked_add(since_epoch)
    }

    /// The columns.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The columns that data files may have: the table's, and the hidden ones of any spilled row ids and lineage.
    pub fn stored_schema(&self) -> &Schema {
        self.schema_with_lineage.as_ref().unwrap_or(&self.schema)
    }

    /// Whether some fragment keeps its row ids or its lineage in a data file.
    pub fn has_spilled_lineage(&self) -> bool {
        self.schema_with_lineage.is_some()
    }

    /// The fragments, in scan order.
    pub fn fragments(&self) -> &[Fragment] {
        self.fragments.all()
    }

    /// The fragment with this id.
    pub fn fragment(&self, id: FragmentId) -> Option<&Fragment> {
        self.fragments.get(id)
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

    /// How many live rows are in the fragments that an index segment covers.
    pub fn live_rows_under(&self, segment: &IndexSegment) -> u64 {
        let covered = self.fragments().iter().filter(|fragment| segment.covers(fragment.id()));
        covered.map(|fragment| u64::from(fragment.live_rows())).sum()
    }

    /// The segments of every index. The fragment reuse index is not among them.
    pub fn segments(&self) -> &[IndexSegment] {
        &self.segments
    }

    /// The table's own metadata, which is apart from that of its schema.
    pub fn table_metadata(&self) -> &BTreeMap<String, String> {
        &self.record.table_metadata
    }

    /// The table's configuration.
    pub fn config(&self) -> &BTreeMap<String, String> {
        &self.record.config
    }

    /// The version that new data files get.
    pub fn file_version(&self) -> FileVersion {
        self.file_version
    }

    /// Whether a row keeps its id when it moves.
    pub fn has_stable_row_ids(&self) -> bool {
        self.record.reader_flags & flags::STABLE_ROW_IDS != 0
    }

    /// Whether blobs may name files directly, so that only their descriptors say which files are in use.
    pub fn has_managed_blobs(&self) -> bool {
        (self.record.reader_flags | self.record.writer_flags) & flags::MANAGED_BLOBS != 0
    }

    /// The branch that this version is on, unless that is the main one.
    pub fn branch(&self) -> Option<&str> {
        self.record.branch.as_deref()
    }

    /// The highest fragment id that was ever used or reserved.
    pub fn max_fragment_id(&self) -> Option<u32> {
        self.fragments().iter().map(|fragment| fragment.id().0).max().max(self.record.max_fragment_id)
    }

    /// The schema after a migration to `version`, in which blobs may have gained fields.
    pub fn schema_for(&self, version: FileVersion) -> Schema {
        let schema = self.schema().without_storage_classes();
        let used =
            self.fragments().iter().flat_map(Fragment::field_ids).chain(schema.all_fields().map(|field| field.id()));
        let mut next_id = used.chain(self.record.max_field_id).max().map_or(0, |id| id.saturating_add(1));
        if version >= FileVersion::V2_2 { schema.with_v2_blobs(&mut next_id) } else { schema }
    }

    /// The ids of the fields that have not been dropped.
    pub(crate) fn live_field_ids(&self) -> HashSet<i32> {
        self.schema().all_fields().map(Field::id).collect()
    }

    /// The segments of each index, by the index's name. Lance's own bookkeeping is left out.
    pub fn indices(&self) -> BTreeMap<&str, Vec<&IndexSegment>> {
        let mut indices = BTreeMap::<_, Vec<_>>::new();
        for segment in self.segments.iter().filter(|segment| !segment.is_system()) {
            indices.entry(segment.name()).or_default().push(segment);
        }
        indices
    }

    /// The index segment with this UUID.
    pub fn segment(&self, uuid: uuid::Uuid) -> Option<&IndexSegment> {
        self.segments.iter().find(|segment| segment.uuid() == uuid)
    }

    /// How many live rows the `segments` of one index lack.
    pub fn unindexed_rows(&self, segments: &[&IndexSegment]) -> u64 {
        self.live_rows().saturating_sub(segments.iter().map(|segment| self.live_rows_under(segment)).sum())
    }
}
