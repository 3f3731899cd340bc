//! What a manifest says about an index.

use lancepack_core::catch_panics;
use lancepack_core::wire::WithUnknownFields;
use lancepack_fragment::{Field, Schema};
use lancepack_rows::FragmentId;
use prost::Message;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::proto;
use crate::{Error, Result, Version};

/// One segment of an index: a directory of files that covers some fragments. Segments of one index share a name.
#[derive(Debug, Clone, PartialEq)]
pub struct IndexSegment {
    pub(crate) record: WithUnknownFields<proto::Segment>,
    uuid: Uuid,
    pub(crate) coverage: RoaringBitmap,
}

/// The files of a new segment, in `_indices/{uuid}`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct IndexFiles {
    /// The name of the segment's directory.
    pub uuid: Uuid,
    /// The path and the size of each file.
    pub files: Vec<(String, u64)>,
    /// The version of the files' layout, if it differs from that of the segment that they were made from.
    pub index_version: Option<i32>,
}

impl IndexFiles {
    /// Describes files that have been written.
    pub fn new(uuid: Uuid, files: Vec<(String, u64)>) -> Self {
        Self { uuid, files, index_version: None }
    }

    /// The UUID for a segment that [rules out stale entries](IndexSegment::rules_out_stale_entries). Lance writes UUIDs
    /// of version 4, so version 8 marks such a segment.
    pub fn stamped_uuid(random: Uuid) -> Uuid {
        uuid::Builder::from_custom_bytes(random.into_bytes()).into_uuid()
    }
}

impl IndexSegment {
    pub(crate) fn decode(record: WithUnknownFields<proto::Segment>, file: &str) -> Result<Self> {
        let bad = |what: &str| Error::damaged(file, format!("index {:?} has a broken {what}", record.name));
        let uuid =
            record.uuid.as_ref().and_then(|uuid| Uuid::from_slice(&uuid.bytes).ok()).ok_or_else(|| bad("UUID"))?;
        let coverage = match record.coverage.is_empty() {
            true => RoaringBitmap::new(),
            false => {
                catch_panics(|| RoaringBitmap::deserialize_from(&record.coverage[..])).map_err(|_| bad("bitmap"))?
            }
        };
        Ok(Self { record, uuid, coverage })
    }

    pub(crate) fn new(name: &str, details: proto::Any, built_on: Version, files: &IndexFiles) -> Self {
        let name = name.to_owned();
        let details = Some(details);
        let table_version = built_on.0;
        let record = proto::Segment { name, details, table_version, index_version: Some(0), ..Default::default() };
        let mut segment = Self { record: record.into(), uuid: files.uuid, coverage: RoaringBitmap::new() };
        segment.set_coverage(RoaringBitmap::new());
        segment.set_files(files);
        segment
    }

    /// What the segments of a new index share. `details` are a protobuf type URL and a message of that type.
    pub fn declared(name: &str, field_id: i32, (type_url, details): (&str, Vec<u8>), index_version: i32) -> Self {
        let details = proto::Any { type_url: type_url.to_owned(), value: details.into() };
        let files = IndexFiles { uuid: Uuid::nil(), files: Vec::new(), index_version: Some(index_version) };
        let mut segment = Self::new(name, details, Version(0), &files);
        segment.record.field_ids = vec![field_id];
        segment
    }

    /// A segment of the same index, with other files.
    #[must_use]
    pub fn with_files(&self, files: &IndexFiles, coverage: RoaringBitmap) -> Self {
        let mut segment = self.clone();
        segment.set_files(files);
        segment.set_coverage(coverage);
        segment
    }

    /// The segment as a manifest would store it, to be sent to another process.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode().encode_to_vec()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Self::decode(Message::decode(bytes).ok()?, "").ok()
    }

    pub(crate) fn encode(&self) -> WithUnknownFields<proto::Segment> {
        let mut record = self.record.clone();
        if self.has_coverage() {
            record.coverage.clear();
            self.coverage.serialize_into(&mut record.coverage).expect("writing to memory cannot fail");
        }
        record
    }

    pub(crate) fn set_coverage(&mut self, coverage: RoaringBitmap) {
        // An empty field would mean that the coverage is unknown. `encode` fills in the real bitmap.
        self.record.coverage = vec![0];
        self.coverage = coverage;
    }

    pub(crate) fn set_files(&mut self, new: &IndexFiles) {
        let file =
            |(path, size_bytes): &(String, u64)| proto::IndexFile { path: path.clone(), size_bytes: *size_bytes };
        self.uuid = new.uuid;
        self.record.uuid = Some(new.uuid.into());
        self.record.base_id = None;
        self.record.index_version = new.index_version.or(self.record.index_version);
        self.record.files = new.files.iter().map(file).collect();
    }

    /// The name of the segment's directory.
    pub fn uuid(&self) -> Uuid {
        self.uuid
    }

    /// Whether the segment's writer made sure that no segment of the index has entries for rows that another covers.
    ///
    /// The guarantee holds for this segment and for those before it in the manifest. Later segments are appended.
    pub fn rules_out_stale_entries(&self) -> bool {
        self.uuid.get_version() == Some(uuid::Version::Custom)
    }

    /// The name of the segment's index.
    pub fn name(&self) -> &str {
        &self.record.name
    }

    /// The ids of the indexed fields.
    pub fn field_ids(&self) -> &[i32] {
        &self.record.field_ids
    }

    /// The ids of the indexed fields that `schema` has, and of all fields below them.
    pub fn fields_read_in(&self, schema: &Schema) -> Vec<i32> {
        let indexed = schema.all_fields().filter(|field| self.field_ids().contains(&field.id()));
        indexed.flat_map(Field::descendants).map(Field::id).collect()
    }

    /// The ids of the fragments that the segment covers, after any deferred remap. Some may be gone from the table.
    pub fn coverage(&self) -> &RoaringBitmap {
        &self.coverage
    }

    /// Whether the segment covers a fragment.
    pub fn covers(&self, fragment: FragmentId) -> bool {
        self.coverage.contains(fragment.0)
    }

    /// Whether the manifest says which fragments the segment covers, which the oldest releases did not record.
    pub(crate) fn has_coverage(&self) -> bool {
        !self.record.coverage.is_empty()
    }

    /// The protobuf type of the segment's details, such as `/lance.table.BTreeIndexDetails`. Old releases recorded
    /// none.
    pub fn type_url(&self) -> Option<&str> {
        self.record.details.as_ref().map(|details| details.type_url.as_str())
    }

    /// The protobuf bytes of the segment's details.
    pub fn details(&self) -> &[u8] {
        self.record.details.as_ref().map_or(&[], |details| &details.value)
    }

    /// The version of the segment's file layout, counted for each type of index.
    pub fn index_version(&self) -> i32 {
        self.record.index_version.unwrap_or(0)
    }

    /// The path and size of each file. Old releases recorded none.
    pub fn files(&self) -> impl Iterator<Item = (&str, u64)> {
        self.record.files.iter().map(|file| (file.path.as_str(), file.size_bytes))
    }

    /// Whether the segment also stores the values of other columns.
    pub fn is_covering(&self) -> bool {
        !self.record.covering_field_ids.is_empty()
    }

    /// Whether the segment stores addresses even where row ids are stable.
    pub(crate) fn ignores_stable_row_ids(&self) -> bool {
        self.needs_remap_flag() || self.is_at_least(&[("zonemap", 0), ("bloomfilter", 0), ("fm", 0), ("rtree", 1)])
    }

    /// Whether the segment [ignores stable row ids](Self::ignores_stable_row_ids), and is of a version whose every
    /// writer says so with a feature flag.
    pub(crate) fn needs_remap_flag(&self) -> bool {
        let first_versions = [("btree", 1), ("bitmap", 1), ("ngram", 1), ("minhashlsh", 1), ("json", 1)];
        self.is_at_least(&first_versions) || self.is_at_least(&[("labellist", 2), ("zonemap", 1), ("listelement", 0)])
    }

    fn is_at_least(&self, first_versions: &[(&str, i32)]) -> bool {
        let type_url = self.type_url().unwrap_or_default().to_lowercase();
        let is_type = |name| type_url.ends_with(&format!(".{name}indexdetails"));
        first_versions.iter().any(|(name, first)| is_type(name) && self.index_version() >= *first)
    }

    /// Whether the segment is Lance's own bookkeeping, and no index of a column.
    pub fn is_system(&self) -> bool {
        self.name().starts_with("__lance_") && self.field_ids().is_empty()
    }
}
