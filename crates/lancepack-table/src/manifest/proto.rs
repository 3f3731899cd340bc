//! The protobuf messages of manifests and transactions, as far as we interpret them.

use std::collections::BTreeMap;

use bytes::Bytes;
use lancepack_core::declare_tags;
use lancepack_core::wire::{FieldRecord, WithUnknownFields};
use prost::{Message, Oneof};

/// Declares a message, one `tag => name: type = attribute` for each field.
macro_rules! messages {
    ($(struct $name:ident { $($tag:literal => $field:ident: $type:ty = [$($kind:tt)*],)* })*) => {$(
        #[derive(Clone, PartialEq, Message)]
        pub(crate) struct $name {
            $(#[prost($($kind)*, tag = $tag)] pub $field: $type,)*
        }
        declare_tags!($name, $($tag)|*);
    )*};
}

pub(crate) use messages;

/// The field number of the fragments in a manifest. They are read and written apart from the rest of it.
pub(crate) const FRAGMENTS_TAG: u32 = 2;

messages! {
    struct Manifest {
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
    struct ManifestOutline {
        2 => fragments: Vec<FragmentOutline> = [message, repeated],
        11 => max_fragment_id: Option<u32> = [uint32, optional],
        12 => transaction_file: String = [string],
        17 => sibling_version: u64 = [uint64],
        21 => old_transaction_position: Option<u64> = [uint64, optional],
        23 => transaction_position: Option<u64> = [uint64, optional],
    }
    struct ManifestIdentity {
        3 => version: u64 = [uint64],
        7 => timestamp: Option<Timestamp> = [message, optional],
        20 => branch: Option<String> = [string, optional],
    }
    struct ManifestBases {
        3 => version: u64 = [uint64],
        18 => bases: Vec<Base> = [message, repeated],
    }
    struct FragmentOutline {
        1 => id: u64 = [uint64],
    }
    struct Timestamp {
        1 => seconds: i64 = [int64],
        2 => nanos: i32 = [int32],
    }
    struct Writer {
        1 => library: String = [string],
        2 => version: String = [string],
    }
    struct DataFormat {
        1 => name: String = [string],
        2 => version: String = [string],
    }
    struct Base {
        1 => id: u32 = [uint32],
        3 => is_table_root: bool = [bool],
        4 => path: String = [string],
    }
    struct Fragment {
        1 => id: u64 = [uint64],
        2 => files: Vec<WithUnknownFields<DataFile>> = [message, repeated],
        3 => deletions: Option<WithUnknownFields<Deletions>> = [message, optional],
        4 => physical_rows: u64 = [uint64],
        5 => row_ids: Option<Bytes> = [bytes = "bytes", optional],
        7 => updated_at: Option<Bytes> = [bytes = "bytes", optional],
        9 => created_at: Option<Bytes> = [bytes = "bytes", optional],
    }
    struct DataFile {
        1 => path: String = [string],
        2 => field_ids: Vec<i32> = [int32, repeated],
        3 => columns: Vec<i32> = [int32, repeated],
        4 => major: u32 = [uint32],
        5 => minor: u32 = [uint32],
        6 => size_bytes: u64 = [uint64],
        7 => base_id: Option<u32> = [uint32, optional],
    }
    struct Deletions {
        1 => format: i32 = [int32],
        2 => read_version: u64 = [uint64],
        3 => id: u64 = [uint64],
        4 => count: u64 = [uint64],
        7 => base_id: Option<u32> = [uint32, optional],
        8 => inline: Option<Bytes> = [bytes = "bytes", optional],
    }
    struct Indices {
        1 => segments: Vec<WithUnknownFields<Segment>> = [message, repeated],
    }
    struct Segment {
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
    }
    struct Uuid {
        1 => bytes: Vec<u8> = [bytes = "vec"],
    }
    struct Any {
        1 => type_url: String = [string],
        2 => value: Bytes = [bytes = "bytes"],
    }
    struct IndexFile {
        1 => path: String = [string],
        2 => size_bytes: u64 = [uint64],
    }
    struct ReuseDetails {
        1 => inline: Option<WithUnknownFields<ReuseChain>> = [message, optional],
        2 => external: Option<FileSpan> = [message, optional],
    }
    struct FileSpan {
        1 => path: String = [string],
        2 => offset: u64 = [uint64],
        3 => size_bytes: u64 = [uint64],
    }
    struct ReuseChain {
        1 => entries: Vec<WithUnknownFields<ReuseEntry>> = [message, repeated],
    }
    struct ReuseEntry {
        1 => table_version: u64 = [uint64],
        3 => groups: Vec<WithUnknownFields<ReuseGroup>> = [message, repeated],
    }
    struct ReuseGroup {
        1 => survivors: Bytes = [bytes = "bytes"],
        2 => old: Vec<Digest> = [message, repeated],
        3 => new: Vec<Digest> = [message, repeated],
    }
    struct Digest {
        1 => id: u64 = [uint64],
        2 => physical_rows: u64 = [uint64],
        3 => deleted_rows: u64 = [uint64],
    }
    struct Append {
        1 => fragments: Vec<WithUnknownFields<Fragment>> = [message, repeated],
    }
    struct Delete {
        1 => updated: Vec<WithUnknownFields<Fragment>> = [message, repeated],
        2 => removed_ids: Vec<u64> = [uint64, repeated],
    }
    struct Overwrite {
        2 => fields: Vec<WithUnknownFields<FieldRecord>> = [message, repeated],
        3 => schema_metadata: BTreeMap<String, Vec<u8>> = [btree_map = "string, bytes"],
    }
    struct CreateIndex {
        1 => segments: Vec<WithUnknownFields<Segment>> = [message, repeated],
        2 => removed: Vec<WithUnknownFields<Segment>> = [message, repeated],
    }
    struct Rewrite {
        1 => ungrouped_old: Vec<Vec<u8>> = [bytes = "vec", repeated],
        3 => groups: Vec<RewriteGroup> = [message, repeated],
        4 => indices: Vec<RewrittenIndex> = [message, repeated],
    }
    // There can be very many old fragments, so each stays encoded until it is looked at.
    struct RewriteGroup {
        1 => old: Vec<Vec<u8>> = [bytes = "vec", repeated],
        2 => new: Vec<WithUnknownFields<Fragment>> = [message, repeated],
    }
    struct RewrittenIndex {
        1 => old: Option<Uuid> = [message, optional],
        2 => new: Option<Uuid> = [message, optional],
        3 => details: Option<Any> = [message, optional],
        4 => index_version: u32 = [uint32],
        5 => files: Vec<IndexFile> = [message, repeated],
    }
    struct MovedRows {
        1 => moves: Option<ReuseGroup> = [message, optional],
        2 => old_ids: Vec<u32> = [uint32, repeated],
        3 => new: Vec<WithUnknownFields<Fragment>> = [message, repeated],
        4 => new_deletions: Vec<Vec<u8>> = [bytes = "vec", repeated],
        5 => permutation: Option<Vec<u8>> = [bytes = "vec", optional],
    }
    struct Restore {
        1 => version: u64 = [uint64],
    }
    struct Reserve {
        1 => count: u32 = [uint32],
    }
    struct Update {
        1 => removed_ids: Vec<u64> = [uint64, repeated],
        2 => updated: Vec<WithUnknownFields<Fragment>> = [message, repeated],
        3 => new_fragments: Vec<FragmentOutline> = [message, repeated],
    }
    struct DataReplacement {
        1 => replacements: Vec<Replacement> = [message, repeated],
        2 => changes_values: Option<bool> = [bool, optional],
    }
    struct Replacement {
        1 => fragment_id: u64 = [uint64],
        2 => file: Option<WithUnknownFields<DataFile>> = [message, optional],
    }
    struct RowIds {
        1 => segments: Vec<Numbers> = [message, repeated],
    }
    struct Numbers {
        1 => range: Option<Span> = [message, optional],
        2 => with_holes: Option<SpanWithHoles> = [message, optional],
        3 => with_bitmap: Option<SpanWithBitmap> = [message, optional],
        4 => sorted: Option<List> = [message, optional],
        5 => unsorted: Option<List> = [message, optional],
    }
    struct Span {
        1 => start: u64 = [uint64],
        2 => end: u64 = [uint64],
    }
    struct SpanWithHoles {
        1 => start: u64 = [uint64],
        2 => end: u64 = [uint64],
        3 => holes: Option<List> = [message, optional],
    }
    struct SpanWithBitmap {
        1 => start: u64 = [uint64],
        2 => end: u64 = [uint64],
        3 => bitmap: Vec<u8> = [bytes = "vec"],
    }
    struct List {
        1 => of_u16: Option<Offsets> = [message, optional],
        2 => of_u32: Option<Offsets> = [message, optional],
        3 => of_u64: Option<Offsets> = [message, optional],
    }
    struct Offsets {
        1 => base: u64 = [uint64],
        2 => bytes: Vec<u8> = [bytes = "vec"],
    }
    struct VersionRuns {
        1 => encoded_runs: Vec<Bytes> = [bytes = "bytes", repeated],
    }
    struct VersionRun {
        1 => positions: Option<Numbers> = [message, optional],
        2 => version: u64 = [uint64],
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Transaction {
    #[prost(uint64, tag = "1")]
    pub read_version: u64,
    #[prost(string, tag = "2")]
    pub uuid: String,
    #[prost(oneof = "Operation", tags = "100, 101, 102, 103, 104, 105, 106, 107, 108, 109, 110, 111, 112, 113, 114")]
    pub operation: Option<Operation>,
}

/// A message of which only the presence matters.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Opaque {}

#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum Operation {
    #[prost(message, tag = "100")]
    Append(Append),
    #[prost(message, tag = "101")]
    Delete(Delete),
    #[prost(message, tag = "102")]
    Overwrite(Overwrite),
    #[prost(message, tag = "103")]
    CreateIndex(CreateIndex),
    #[prost(message, tag = "104")]
    Rewrite(Rewrite),
    #[prost(message, tag = "105")]
    Merge(Opaque),
    #[prost(message, tag = "106")]
    Restore(Restore),
    #[prost(message, tag = "107")]
    Reserve(Reserve),
    #[prost(message, tag = "108")]
    Update(Update),
    #[prost(message, tag = "109")]
    Project(Opaque),
    #[prost(message, tag = "110")]
    UpdateConfig(Opaque),
    #[prost(message, tag = "111")]
    DataReplacement(DataReplacement),
    #[prost(message, tag = "112")]
    UpdateMemWal(Opaque),
    #[prost(message, tag = "113")]
    Clone(Opaque),
    #[prost(message, tag = "114")]
    UpdateBases(Opaque),
}

impl From<uuid::Uuid> for Uuid {
    fn from(uuid: uuid::Uuid) -> Self {
        Self { bytes: uuid.as_bytes().to_vec() }
    }
}
