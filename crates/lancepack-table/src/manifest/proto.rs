//! The protobuf messages of manifests and transactions, as far as we interpret them.

use std::collections::BTreeMap;

use bytes::Bytes;
use lancepack_core::messages;
use lancepack_core::wire::{FieldRecord, WithUnknownFields};
use prost::Message;

/// Declares a `Transaction` and its `Operation`, from the list of all tags and one `tag => Variant(Message)` for each.
macro_rules! transaction {
    ($tags:literal; $($tag:literal => $variant:ident($message:ty),)*) => {
        #[derive(Clone, PartialEq, prost::Message)]
        pub(crate) struct Transaction {
            #[prost(uint64, tag = "1")]
            pub read_version: u64,
            #[prost(string, tag = "2")]
            pub uuid: String,
            #[prost(oneof = "Operation", tags = $tags)]
            pub operation: Option<Operation>,
        }
        #[derive(Clone, PartialEq, prost::Oneof)]
        pub(crate) enum Operation {
            $(#[prost(message, tag = $tag)] $variant($message),)*
        }
    };
}

pub(crate) use transaction;

/// The field number of the fragments in a manifest. They are read and written apart from the rest of it.
pub(crate) const FRAGMENTS_TAG: u32 = 2;

messages! {
    pub(crate) struct Manifest {
        1 => fields: Vec<WithUnknownFields<FieldRecord>> = [message, repeated],
        3 => version: u64 = [uint64],
        4 => auxiliary_position: u64 = [uint64],
        5 => schema_metadata: BTreeMap<String, Vec<u8>> = [btree_map = "string, bytes"],
        6 => indices_position: Option<u64> = [uint64, optional],
        7 => timestamp: Option<Timestamp> = [message, optional],
        8 => tag: String = [string],
        9 => reader_flags: u64 = [uint64],
        10 => writer_flags: u64 = [uint64],
        11 => max_fragment_id: Option<u32> = [uint32, optional],
        12 => transaction_file: String = [string],
        13 => writer: Option<Writer> = [message, optional],
        14 => next_row_id: u64 = [uint64],
        15 => data_format: Option<DataFormat> = [message, optional],
        16 => config: BTreeMap<String, String> = [btree_map = "string, string"],
        17 => sibling_version: u64 = [uint64],
        18 => bases: Vec<WithUnknownFields<Base>> = [message, repeated],
        19 => table_metadata: BTreeMap<String, String> = [btree_map = "string, string"],
        20 => branch: Option<String> = [string, optional],
        21 => old_transaction_position: Option<u64> = [uint64, optional],
        23 => transaction_position: Option<u64> = [uint64, optional],
        24 => max_field_id: Option<i32> = [int32, optional],
    }
    pub(crate) struct ManifestOutline {
        2 => fragments: Vec<FragmentOutline> = [message, repeated],
        11 => max_fragment_id: Option<u32> = [uint32, optional],
        12 => transaction_file: String = [string],
        17 => sibling_version: u64 = [uint64],
        21 => old_transaction_position: Option<u64> = [uint64, optional],
        23 => transaction_position: Option<u64> = [uint64, optional],
    }
    pub(crate) struct ManifestIdentity {
        3 => version: u64 = [uint64],
        7 => timestamp: Option<Timestamp> = [message, optional],
        20 => branch: Option<String> = [string, optional],
    }
    pub(crate) struct ManifestBases {
        3 => version: u64 = [uint64],
        18 => bases: Vec<Base> = [message, repeated],
    }
    pub(crate) struct FragmentOutline {
        1 => id: u64 = [uint64],
    }
    pub(crate) struct Timestamp {
        1 => seconds: i64 = [int64],
        2 => nanos: i32 = [int32],
    }
    pub(crate) struct Writer {
        1 => library: String = [string],
        2 => version: String = [string],
    }
    pub(crate) struct DataFormat {
        1 => name: String = [string],
        2 => version: String = [string],
    }
    pub(crate) struct Base {
        1 => id: u32 = [uint32],
        3 => is_table_root: bool = [bool],
        4 => path: String = [string],
    }
    pub(crate) struct Fragment {
        1 => id: u64 = [uint64],
        2 => files: Vec<WithUnknownFields<DataFile>> = [message, repeated],
        3 => deletions: Option<WithUnknownFields<Deletions>> = [message, optional],
        4 => physical_rows: u64 = [uint64],
        5 => row_ids: Option<Bytes> = [bytes = "bytes", optional],
        7 => updated_at: Option<Bytes> = [bytes = "bytes", optional],
        9 => created_at: Option<Bytes> = [bytes = "bytes", optional],
        12 => spilled_row_ids: Option<Opaque> = [message, optional],
        13 => spilled_updated_at: Option<Opaque> = [message, optional],
        14 => spilled_created_at: Option<Opaque> = [message, optional],
        /// The entries of the user's map, which stay encoded so that they are kept byte for byte.
        16 => metadata: Vec<Vec<u8>> = [bytes = "vec", repeated],
    }
    pub(crate) struct DataFile {
        1 => path: String = [string],
        2 => field_ids: Vec<i32> = [int32, repeated],
        3 => columns: Vec<i32> = [int32, repeated],
        4 => major: u32 = [uint32],
        5 => minor: u32 = [uint32],
        6 => size_bytes: u64 = [uint64],
        7 => base_id: Option<u32> = [uint32, optional],
    }
    pub(crate) struct Deletions {
        1 => format: i32 = [int32],
        2 => read_version: u64 = [uint64],
        3 => id: u64 = [uint64],
        4 => count: u64 = [uint64],
        /// The file's path from the table's directory, if its writer chose one.
        5 => path: Option<String> = [string, optional],
        7 => base_id: Option<u32> = [uint32, optional],
        8 => inline: Option<Bytes> = [bytes = "bytes", optional],
    }
    pub(crate) struct Indices {
        1 => segments: Vec<WithUnknownFields<Segment>> = [message, repeated],
    }
    pub(crate) struct Segment {
        1 => uuid: Option<Uuid> = [message, optional],
        2 => field_ids: Vec<i32> = [int32, repeated],
        3 => name: String = [string],
        4 => table_version: u64 = [uint64],
        5 => coverage: Vec<u8> = [bytes = "vec"],
        6 => details: Option<Any> = [message, optional],
        7 => index_version: Option<i32> = [int32, optional],
        8 => created_at_millis: Option<u64> = [uint64, optional],
        9 => base_id: Option<u32> = [uint32, optional],
        10 => files: Vec<IndexFile> = [message, repeated],
        11 => covering_field_ids: Vec<i32> = [int32, repeated],
        13 => metadata: Vec<Vec<u8>> = [bytes = "vec", repeated],
    }
    pub(crate) struct Uuid {
        1 => bytes: Vec<u8> = [bytes = "vec"],
    }
    pub(crate) struct Any {
        1 => type_url: String = [string],
        2 => value: Bytes = [bytes = "bytes"],
    }
    pub(crate) struct IndexFile {
        1 => path: String = [string],
        2 => size_bytes: u64 = [uint64],
    }
    pub(crate) struct ReuseDetails {
        1 => inline: Option<WithUnknownFields<ReuseChain>> = [message, optional],
        2 => external: Option<FileSpan> = [message, optional],
    }
    pub(crate) struct FileSpan {
        1 => path: String = [string],
        2 => offset: u64 = [uint64],
        3 => size_bytes: u64 = [uint64],
    }
    pub(crate) struct ReuseChain {
        1 => entries: Vec<WithUnknownFields<ReuseEntry>> = [message, repeated],
    }
    pub(crate) struct ReuseEntry {
        1 => table_version: u64 = [uint64],
        3 => groups: Vec<WithUnknownFields<ReuseGroup>> = [message, repeated],
    }
    pub(crate) struct ReuseGroup {
        1 => survivors: Bytes = [bytes = "bytes"],
        2 => old: Vec<Digest> = [message, repeated],
        3 => new: Vec<Digest> = [message, repeated],
    }
    pub(crate) struct Digest {
        1 => id: u64 = [uint64],
        2 => physical_rows: u64 = [uint64],
        3 => deleted_rows: u64 = [uint64],
    }
    pub(crate) struct Append {
        1 => fragments: Vec<WithUnknownFields<Fragment>> = [message, repeated],
    }
    pub(crate) struct Delete {
        1 => updated: Vec<WithUnknownFields<Fragment>> = [message, repeated],
        2 => removed_ids: Vec<u64> = [uint64, repeated],
        3 => condition: String = [string],
    }
    pub(crate) struct Overwrite {
        2 => fields: Vec<WithUnknownFields<FieldRecord>> = [message, repeated],
        3 => schema_metadata: BTreeMap<String, Vec<u8>> = [btree_map = "string, bytes"],
    }
    pub(crate) struct CreateIndex {
        1 => segments: Vec<WithUnknownFields<Segment>> = [message, repeated],
        2 => removed: Vec<WithUnknownFields<Segment>> = [message, repeated],
    }
    pub(crate) struct Rewrite {
        1 => ungrouped_old: Vec<Vec<u8>> = [bytes = "vec", repeated],
        3 => groups: Vec<RewriteGroup> = [message, repeated],
        4 => indices: Vec<RewrittenIndex> = [message, repeated],
    }
    // There can be very many old fragments, so each stays encoded until it is looked at.
    pub(crate) struct RewriteGroup {
        1 => old: Vec<Vec<u8>> = [bytes = "vec", repeated],
        2 => new: Vec<WithUnknownFields<Fragment>> = [message, repeated],
    }
    pub(crate) struct RewrittenIndex {
        1 => old: Option<Uuid> = [message, optional],
        2 => new: Option<Uuid> = [message, optional],
        3 => details: Option<Any> = [message, optional],
        4 => index_version: u32 = [uint32],
        5 => files: Vec<IndexFile> = [message, repeated],
    }
    pub(crate) struct MovedRows {
        1 => moves: Option<ReuseGroup> = [message, optional],
        2 => old_ids: Vec<u32> = [uint32, repeated],
        3 => new: Vec<WithUnknownFields<Fragment>> = [message, repeated],
        4 => new_deletions: Vec<Vec<u8>> = [bytes = "vec", repeated],
        5 => permutation: Option<Vec<u8>> = [bytes = "vec", optional],
    }
    pub(crate) struct Restore {
        1 => version: u64 = [uint64],
    }
    pub(crate) struct Reserve {
        1 => count: u32 = [uint32],
    }
    pub(crate) struct Update {
        1 => removed_ids: Vec<u64> = [uint64, repeated],
        2 => updated: Vec<WithUnknownFields<Fragment>> = [message, repeated],
        3 => new_fragments: Vec<FragmentOutline> = [message, repeated],
    }
    pub(crate) struct DataReplacement {
        1 => replacements: Vec<Replacement> = [message, repeated],
        2 => changes_values: Option<bool> = [bool, optional],
    }
    pub(crate) struct Replacement {
        1 => fragment_id: u64 = [uint64],
        2 => file: Option<WithUnknownFields<DataFile>> = [message, optional],
    }
    pub(crate) struct RowIds {
        1 => segments: Vec<Numbers> = [message, repeated],
    }
    pub(crate) struct Numbers {
        1 => range: Option<Span> = [message, optional],
        2 => with_holes: Option<SpanWithHoles> = [message, optional],
        3 => with_bitmap: Option<SpanWithBitmap> = [message, optional],
        4 => sorted: Option<List> = [message, optional],
        5 => unsorted: Option<List> = [message, optional],
    }
    pub(crate) struct Span {
        1 => start: u64 = [uint64],
        2 => end: u64 = [uint64],
    }
    pub(crate) struct SpanWithHoles {
        1 => start: u64 = [uint64],
        2 => end: u64 = [uint64],
        3 => holes: Option<List> = [message, optional],
    }
    pub(crate) struct SpanWithBitmap {
        1 => start: u64 = [uint64],
        2 => end: u64 = [uint64],
        3 => bitmap: Vec<u8> = [bytes = "vec"],
    }
    pub(crate) struct List {
        1 => of_u16: Option<Offsets> = [message, optional],
        2 => of_u32: Option<Offsets> = [message, optional],
        3 => of_u64: Option<Offsets> = [message, optional],
    }
    pub(crate) struct Offsets {
        1 => base: u64 = [uint64],
        2 => bytes: Vec<u8> = [bytes = "vec"],
    }
    pub(crate) struct VersionRun {
        1 => positions: Option<Numbers> = [message, optional],
        2 => version: u64 = [uint64],
    }
}

/// A message of which only the presence matters.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Opaque {}

transaction! {
    "100, 101, 102, 103, 104, 105, 106, 107, 108, 109, 110, 111, 112, 113, 114";
    100 => Append(Append),
    101 => Delete(Delete),
    102 => Overwrite(Overwrite),
    103 => CreateIndex(CreateIndex),
    104 => Rewrite(Rewrite),
    105 => Merge(Opaque),
    106 => Restore(Restore),
    107 => Reserve(Reserve),
    108 => Update(Update),
    109 => Project(Opaque),
    110 => UpdateConfig(Opaque),
    111 => DataReplacement(DataReplacement),
    112 => UpdateMemWal(Opaque),
    113 => Clone(Opaque),
    114 => UpdateBases(Opaque),
}

impl From<uuid::Uuid> for Uuid {
    fn from(uuid: uuid::Uuid) -> Self {
        Self { bytes: uuid.as_bytes().to_vec() }
    }
}
