//! Uses all that `lancepack_fragment` has released. `tests/released/rust_api.py` wrote this; never edit it.

mod names {
    use lancepack_fragment::{
        Ambient, DataFileRef, DeletionFormat, DeletionVector, Entry, Error, ErrorKind, Field, FileReader, FileVersion,
        FileWriter, FragmentFiles, FragmentId, FragmentReader, PathBytes, Reserved, Result, RewriteOptions, RowAddress,
        RowId, Schema, Slice, Store, StoreOptions, Workers, WrittenFile, arrow, check_rewrite, object_store, rewrite,
        roaring,
    };
}

fn DeletionFormat(value: lancepack_fragment::DeletionFormat)
where
    lancepack_fragment::DeletionFormat: Send + Sync + Unpin + std::fmt::Debug + Clone + Copy + PartialEq + Eq,
{
    match value {
        lancepack_fragment::DeletionFormat::Arrow {} => {}
        lancepack_fragment::DeletionFormat::Roaring {} => {}
        _ => {}
    }
}

fn DeletionVector(value: lancepack_fragment::DeletionVector)
where
    lancepack_fragment::DeletionVector: Send
        + Sync
        + Unpin
        + std::fmt::Debug
        + Clone
        + Default
        + PartialEq
        + From<roaring::RoaringBitmap>
        + FromIterator<u32>,
{
    let lancepack_fragment::DeletionVector { .. } = value;
}

fn DeletionVector_decode(p0: &[u8], p1: lancepack_fragment::DeletionFormat, p2: u32, p3: &str) {
    let _: lancepack_fragment::Result<lancepack_fragment::DeletionVector> =
        lancepack_fragment::DeletionVector::decode(p0, p1, p2, p3);
}

fn DeletionVector_encode(p0: &lancepack_fragment::DeletionVector) {
    let _: Vec<u8> = lancepack_fragment::DeletionVector::encode(p0);
}

fn DeletionVector_offsets(p0: &lancepack_fragment::DeletionVector) {
    let _: &roaring::RoaringBitmap = lancepack_fragment::DeletionVector::offsets(p0);
}

fn DeletionVector_count(p0: &lancepack_fragment::DeletionVector) {
    let _: u64 = lancepack_fragment::DeletionVector::count(p0);
}

fn DeletionVector_live_ranges(p0: &lancepack_fragment::DeletionVector, p1: u32) {
    fn check<'a>(_: impl Iterator<Item = std::ops::Range<u32>>) {}
    check(lancepack_fragment::DeletionVector::live_ranges(p0, p1));
}

fn Error(value: lancepack_fragment::Error)
where
    lancepack_fragment::Error: Send + Sync + Unpin + std::fmt::Debug + std::fmt::Display + std::error::Error,
{
    match value {
        lancepack_fragment::Error::Missing { file } => {
            let _: String = file;
        }
        lancepack_fragment::Error::AlreadyExists { file } => {
            let _: String = file;
        }
        lancepack_fragment::Error::Storage { file, cause } => {
            let _: String = file;
            let _: String = cause;
        }
        lancepack_fragment::Error::Damaged { file, problem } => {
            let _: String = file;
            let _: String = problem;
        }
        lancepack_fragment::Error::UnsupportedFile { file, feature } => {
            let _: String = file;
            let _: String = feature;
        }
        lancepack_fragment::Error::EscapingPath { root, path } => {
            let _: String = root;
            let _: String = path;
        }
        lancepack_fragment::Error::BadLocation { uri, problem } => {
            let _: String = uri;
            let _: String = problem;
        }
        lancepack_fragment::Error::UnsupportedStore { uri, reason } => {
            let _: String = uri;
            let _: &'static str = reason;
        }
        lancepack_fragment::Error::UnknownStorageOption { key } => {
            let _: String = key;
        }
        lancepack_fragment::Error::UnknownVersion { name } => {
            let _: String = name;
        }
        lancepack_fragment::Error::BadColumn { column, problem } => {
            let _: String = column;
            let _: String = problem;
        }
        lancepack_fragment::Error::Unrepresentable { column, version, reason } => {
            let _: String = column;
            let _: lancepack_fragment::FileVersion = version;
            let _: String = reason;
        }
        lancepack_fragment::Error::RewriteDiffers { file, column, row } => {
            let _: String = file;
            let _: String = column;
            let _: u64 = row;
        }
        lancepack_fragment::Error::MemoryLimit { job, needed_bytes, limit_bytes } => {
            let _: String = job;
            let _: u64 = needed_bytes;
            let _: u64 = limit_bytes;
        }
        lancepack_fragment::Error::WorkerFailed { message } => {
            let _: String = message;
        }
        lancepack_fragment::Error::Cancelled {} => {}
        _ => {}
    }
}

fn Error_kind(p0: &lancepack_fragment::Error) {
    let _: lancepack_fragment::ErrorKind = lancepack_fragment::Error::kind(p0);
}

fn Error_damaged(p0: impl std::fmt::Display, p1: impl std::fmt::Display) {
    let _: lancepack_fragment::Error = lancepack_fragment::Error::damaged(p0, p1);
}

fn ErrorKind(value: lancepack_fragment::ErrorKind)
where
    lancepack_fragment::ErrorKind: Send + Sync + Unpin + std::fmt::Debug + Clone + Copy + PartialEq + Eq,
{
    match value {
        lancepack_fragment::ErrorKind::Storage {} => {}
        lancepack_fragment::ErrorKind::Damaged {} => {}
        lancepack_fragment::ErrorKind::Usage {} => {}
        lancepack_fragment::ErrorKind::Unsupported {} => {}
        lancepack_fragment::ErrorKind::Conflict {} => {}
        lancepack_fragment::ErrorKind::Memory {} => {}
        lancepack_fragment::ErrorKind::Cancelled {} => {}
        _ => {}
    }
}

fn FileReader(value: lancepack_fragment::FileReader)
where
    lancepack_fragment::FileReader: Send + Sync + Unpin + std::fmt::Debug + Clone,
{
    let lancepack_fragment::FileReader { .. } = value;
}

fn FileReader_open(p0: &lancepack_fragment::Store, p1: &str) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<lancepack_fragment::FileReader> =
            lancepack_fragment::FileReader::open(p0, p1).await;
    }
}

fn FileReader_schema(p0: &lancepack_fragment::FileReader) {
    let _: &lancepack_fragment::Schema = lancepack_fragment::FileReader::schema(p0);
}

fn FileReader_version(p0: &lancepack_fragment::FileReader) {
    let _: lancepack_fragment::FileVersion = lancepack_fragment::FileReader::version(p0);
}

fn FileReader_rows(p0: &lancepack_fragment::FileReader) {
    let _: u32 = lancepack_fragment::FileReader::rows(p0);
}

fn FileReader_size_bytes(p0: &lancepack_fragment::FileReader) {
    let _: u64 = lancepack_fragment::FileReader::size_bytes(p0);
}

fn FileReader_name(p0: &lancepack_fragment::FileReader) {
    let _: String = lancepack_fragment::FileReader::name(p0);
}

fn FileReader_damaged(p0: &lancepack_fragment::FileReader, p1: impl std::fmt::Display) {
    let _: lancepack_fragment::Error = lancepack_fragment::FileReader::damaged(p0, p1);
}

fn FileReader_read(p0: &lancepack_fragment::FileReader, p1: std::ops::Range<u32>) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<lancepack::arrow::array::RecordBatch> =
            lancepack_fragment::FileReader::read(p0, p1).await;
    }
}

fn FileReader_read_column(
    p0: &lancepack_fragment::FileReader,
    p1: &str,
    p2: std::ops::Range<u32>,
) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<lancepack::arrow::array::ArrayRef> =
            lancepack_fragment::FileReader::read_column(p0, p1, p2).await;
    }
}

fn FileReader_buffer_count(p0: &lancepack_fragment::FileReader) {
    let _: usize = lancepack_fragment::FileReader::buffer_count(p0);
}

fn FileReader_buffer(p0: &lancepack_fragment::FileReader, p1: usize) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<bytes::Bytes> = lancepack_fragment::FileReader::buffer(p0, p1).await;
    }
}

fn FileWriter(value: lancepack_fragment::FileWriter)
where
    lancepack_fragment::FileWriter: Send + Unpin,
{
    let lancepack_fragment::FileWriter { .. } = value;
}

fn FileWriter_create(
    p0: &lancepack_fragment::Store,
    p1: &str,
    p2: lancepack_fragment::Schema,
    p3: lancepack_fragment::FileVersion,
    p4: &lancepack_fragment::Workers,
) {
    let _: lancepack_fragment::Result<lancepack_fragment::FileWriter> =
        lancepack_fragment::FileWriter::create(p0, p1, p2, p3, p4);
}

fn FileWriter_write(
    p0: &mut lancepack_fragment::FileWriter,
    p1: &lancepack::arrow::array::RecordBatch,
) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<()> = lancepack_fragment::FileWriter::write(p0, p1).await;
    }
}

fn FileWriter_add_buffer(p0: &mut lancepack_fragment::FileWriter, p1: impl Into<bytes::Bytes>) -> impl Future {
    async move {
        let _: lancepack_fragment::Result<usize> = lancepack_fragment::FileWriter::add_buffer(p0, p1).await;
    }
}

fn FileWriter_set_metadata(p0: &mut lancepack_fragment::FileWriter, p1: &str, p2: impl Into<String>) {
    let _: () = lancepack_fragment::FileWriter::set_metadata(p0, p1, p2);
}

fn FileWriter_finish(p0: lancepack_fragment::FileWriter) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<lancepack_fragment::WrittenFile> =
            lancepack_fragment::FileWriter::finish(p0).await;
    }
}

fn FileWriter_check(p0: &lancepack_fragment::Schema, p1: lancepack_fragment::FileVersion) {
    let _: lancepack_fragment::Result<()> = lancepack_fragment::FileWriter::check(p0, p1);
}

fn WrittenFile(value: lancepack_fragment::WrittenFile)
where
    lancepack_fragment::WrittenFile: Send + Sync + Unpin + std::fmt::Debug + Clone + PartialEq,
{
    let lancepack_fragment::WrittenFile { path, version, size_bytes, rows, field_ids, .. } = value;
    let _: String = path;
    let _: lancepack_fragment::FileVersion = version;
    let _: u64 = size_bytes;
    let _: u64 = rows;
    let _: Vec<i32> = field_ids;
}

fn DataFileRef(value: lancepack_fragment::DataFileRef)
where
    lancepack_fragment::DataFileRef: Send + Sync + Unpin + std::fmt::Debug + Clone,
{
    let lancepack_fragment::DataFileRef { directory, path, size_bytes, field_ids, columns, base_id, .. } = value;
    let _: lancepack_fragment::Store = directory;
    let _: String = path;
    let _: Option<u64> = size_bytes;
    let _: Vec<i32> = field_ids;
    let _: Vec<i32> = columns;
    let _: Option<u32> = base_id;
}

fn DataFileRef_new(p0: lancepack_fragment::Store, p1: impl Into<String>, p2: Vec<i32>) {
    let _: lancepack_fragment::DataFileRef = lancepack_fragment::DataFileRef::new(p0, p1, p2);
}

fn FragmentFiles(value: lancepack_fragment::FragmentFiles)
where
    lancepack_fragment::FragmentFiles: Send + Sync + Unpin + std::fmt::Debug + Clone,
{
    let lancepack_fragment::FragmentFiles { files, physical_rows, bases, .. } = value;
    let _: Vec<lancepack_fragment::DataFileRef> = files;
    let _: u32 = physical_rows;
    let _: std::sync::Arc<std::collections::BTreeMap<Option<u32>, lancepack_fragment::Store>> = bases;
}

fn FragmentFiles_new(p0: Vec<lancepack_fragment::DataFileRef>, p1: u32) {
    let _: lancepack_fragment::FragmentFiles = lancepack_fragment::FragmentFiles::new(p0, p1);
}

fn FragmentFiles_has(p0: &lancepack_fragment::FragmentFiles, p1: &lancepack_fragment::Field) {
    let _: bool = lancepack_fragment::FragmentFiles::has(p0, p1);
}

fn FragmentReader(value: lancepack_fragment::FragmentReader)
where
    lancepack_fragment::FragmentReader: Send + Sync + Unpin + std::fmt::Debug,
{
    let lancepack_fragment::FragmentReader { .. } = value;
}

fn FragmentReader_open(p0: lancepack_fragment::FragmentFiles) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<lancepack_fragment::FragmentReader> =
            lancepack_fragment::FragmentReader::open(p0).await;
    }
}

fn FragmentReader_versions(p0: &lancepack_fragment::FragmentReader) {
    let _: Vec<lancepack_fragment::FileVersion> = lancepack_fragment::FragmentReader::versions(p0);
}

fn FragmentReader_unused_bytes(
    p0: &lancepack_fragment::FragmentReader,
    p1: &[lancepack_fragment::Field],
) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<u64> = lancepack_fragment::FragmentReader::unused_bytes(p0, p1).await;
    }
}

fn FragmentReader_read(
    p0: &lancepack_fragment::FragmentReader,
    p1: &[lancepack_fragment::Field],
    p2: &[std::ops::Range<u32>],
) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<Vec<lancepack::arrow::array::ArrayRef>> =
            lancepack_fragment::FragmentReader::read(p0, p1, p2).await;
    }
}

fn FragmentReader_read_values(
    p0: &lancepack_fragment::FragmentReader,
    p1: &[lancepack_fragment::Field],
    p2: &[std::ops::Range<u32>],
) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<lancepack::arrow::array::RecordBatch> =
            lancepack_fragment::FragmentReader::read_values(p0, p1, p2).await;
    }
}

fn FragmentReader_blob_files(
    p0: &lancepack_fragment::FragmentReader,
    p1: &lancepack_fragment::Field,
    p2: &[std::ops::Range<u32>],
    p3: bool,
) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<Vec<String>> =
            lancepack_fragment::FragmentReader::blob_files(p0, p1, p2, p3).await;
    }
}

fn FragmentReader_rows_per_batch(p0: &lancepack_fragment::FragmentReader, p1: &[lancepack_fragment::Field], p2: u64) {
    let _: u32 = lancepack_fragment::FragmentReader::rows_per_batch(p0, p1, p2);
}

fn FragmentId(value: lancepack_fragment::FragmentId)
where
    lancepack_fragment::FragmentId: Send
        + Sync
        + Unpin
        + std::fmt::Debug
        + Clone
        + Copy
        + PartialEq
        + Eq
        + PartialOrd
        + Ord
        + std::hash::Hash
        + serde::Serialize
        + serde::de::DeserializeOwned
        + std::fmt::Display,
{
    let lancepack_fragment::FragmentId { 0: p0 } = value;
    let _: u32 = p0;
}

fn RowAddress(value: lancepack_fragment::RowAddress)
where
    lancepack_fragment::RowAddress: Send
        + Sync
        + Unpin
        + std::fmt::Debug
        + Clone
        + Copy
        + PartialEq
        + Eq
        + PartialOrd
        + Ord
        + std::hash::Hash
        + serde::Serialize
        + serde::de::DeserializeOwned,
{
    let lancepack_fragment::RowAddress { 0: p0 } = value;
    let _: u64 = p0;
}

fn RowAddress_new(p0: lancepack_fragment::FragmentId, p1: u32) {
    let _: lancepack_fragment::RowAddress = lancepack_fragment::RowAddress::new(p0, p1);
}

fn RowAddress_fragment(p0: lancepack_fragment::RowAddress) {
    let _: lancepack_fragment::FragmentId = lancepack_fragment::RowAddress::fragment(p0);
}

fn RowAddress_offset(p0: lancepack_fragment::RowAddress) {
    let _: u32 = lancepack_fragment::RowAddress::offset(p0);
}

fn RowId(value: lancepack_fragment::RowId)
where
    lancepack_fragment::RowId: Send
        + Sync
        + Unpin
        + std::fmt::Debug
        + Clone
        + Copy
        + PartialEq
        + Eq
        + PartialOrd
        + Ord
        + std::hash::Hash
        + serde::Serialize
        + serde::de::DeserializeOwned,
{
    let lancepack_fragment::RowId { 0: p0 } = value;
    let _: u64 = p0;
}

fn PathBytes(value: lancepack_fragment::PathBytes)
where
    lancepack_fragment::PathBytes: Send
        + Sync
        + Unpin
        + std::fmt::Debug
        + Clone
        + Copy
        + Default
        + PartialEq
        + Eq
        + serde::Serialize
        + serde::de::DeserializeOwned
        + std::ops::AddAssign,
{
    let lancepack_fragment::PathBytes { splice, repack, reencode, .. } = value;
    let _: u64 = splice;
    let _: u64 = repack;
    let _: u64 = reencode;
}

fn RewriteOptions(value: lancepack_fragment::RewriteOptions)
where
    lancepack_fragment::RewriteOptions: Send + Sync + Unpin + std::fmt::Debug + Clone,
{
    let lancepack_fragment::RewriteOptions { version, reencode_only, .. } = value;
    let _: lancepack_fragment::FileVersion = version;
    let _: bool = reencode_only;
}

fn RewriteOptions_new(p0: lancepack_fragment::FileVersion) {
    let _: lancepack_fragment::RewriteOptions = lancepack_fragment::RewriteOptions::new(p0);
}

fn Slice(value: lancepack_fragment::Slice)
where
    lancepack_fragment::Slice: Send + Sync + Unpin + std::fmt::Debug + Clone,
{
    let lancepack_fragment::Slice { fragment, rows, .. } = value;
    let _: std::sync::Arc<lancepack_fragment::FragmentFiles> = fragment;
    let _: Vec<std::ops::Range<u32>> = rows;
}

fn Slice_new(p0: impl Into<std::sync::Arc<lancepack_fragment::FragmentFiles>>, p1: Vec<std::ops::Range<u32>>) {
    let _: lancepack_fragment::Slice = lancepack_fragment::Slice::new(p0, p1);
}

fn Slice_row_count(p0: &lancepack_fragment::Slice) {
    let _: u64 = lancepack_fragment::Slice::row_count(p0);
}

fn check_rewrite(
    p0: &[lancepack_fragment::Field],
    p1: &[lancepack_fragment::Slice],
    p2: lancepack_fragment::FragmentFiles,
    p3: &lancepack_fragment::Workers,
) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<()> = lancepack_fragment::check_rewrite(p0, p1, p2, p3).await;
    }
}

fn rewrite(
    p0: &lancepack_fragment::Store,
    p1: &str,
    p2: &lancepack_fragment::Schema,
    p3: &[lancepack_fragment::Slice],
    p4: &lancepack_fragment::RewriteOptions,
    p5: &lancepack_fragment::Workers,
) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<(lancepack_fragment::WrittenFile, lancepack_fragment::PathBytes)> =
            lancepack_fragment::rewrite(p0, p1, p2, p3, p4, p5).await;
    }
}

fn Field(value: lancepack_fragment::Field)
where
    lancepack_fragment::Field: Send + Sync + Unpin + std::fmt::Debug + Clone + PartialEq,
{
    let lancepack_fragment::Field { .. } = value;
}

fn Field_id(p0: &lancepack_fragment::Field) {
    let _: i32 = lancepack_fragment::Field::id(p0);
}

fn Field_name(p0: &lancepack_fragment::Field) {
    let _: &str = lancepack_fragment::Field::name(p0);
}

fn Field_to_arrow(p0: &lancepack_fragment::Field) {
    let _: lancepack::arrow::datatypes::Field = lancepack_fragment::Field::to_arrow(p0);
}

fn Field_is_blob(p0: &lancepack_fragment::Field) {
    let _: bool = lancepack_fragment::Field::is_blob(p0);
}

fn Field_is_blob_v2(p0: &lancepack_fragment::Field) {
    let _: bool = lancepack_fragment::Field::is_blob_v2(p0);
}

fn Field_has_blob_storage_class(p0: &lancepack_fragment::Field) {
    let _: bool = lancepack_fragment::Field::has_blob_storage_class(p0);
}

fn Field_descendants(p0: &lancepack_fragment::Field) {
    fn check<'a>(_: impl Iterator<Item = &'a lancepack_fragment::Field>) {}
    check(lancepack_fragment::Field::descendants(p0));
}

fn Schema(value: lancepack_fragment::Schema)
where
    lancepack_fragment::Schema: Send + Sync + Unpin + std::fmt::Debug + Clone + Default + PartialEq,
{
    let lancepack_fragment::Schema { .. } = value;
}

fn Schema_from_arrow(p0: &lancepack::arrow::datatypes::Schema) {
    let _: lancepack_fragment::Result<lancepack_fragment::Schema> = lancepack_fragment::Schema::from_arrow(p0);
}

fn Schema_fields(p0: &lancepack_fragment::Schema) {
    let _: &[lancepack_fragment::Field] = lancepack_fragment::Schema::fields(p0);
}

fn Schema_field(p0: &lancepack_fragment::Schema, p1: &str) {
    let _: Option<&lancepack_fragment::Field> = lancepack_fragment::Schema::field(p0, p1);
}

fn Schema_all_fields(p0: &lancepack_fragment::Schema) {
    fn check<'a>(_: impl Iterator<Item = &'a lancepack_fragment::Field>) {}
    check(lancepack_fragment::Schema::all_fields(p0));
}

fn Schema_metadata(p0: &lancepack_fragment::Schema, p1: &str) {
    let _: Option<&str> = lancepack_fragment::Schema::metadata(p0, p1);
}

fn Schema_with_fields(p0: &lancepack_fragment::Schema, p1: Vec<lancepack_fragment::Field>) {
    let _: lancepack_fragment::Schema = lancepack_fragment::Schema::with_fields(p0, p1);
}

fn Schema_to_arrow(p0: &lancepack_fragment::Schema) {
    let _: lancepack::arrow::datatypes::Schema = lancepack_fragment::Schema::to_arrow(p0);
}

struct OwnAmbient;
impl lancepack_fragment::Ambient for OwnAmbient {
    fn now(&self) -> std::time::SystemTime {
        todo!()
    }
    fn random(&self) -> u128 {
        todo!()
    }
    fn pause(&self, p1: std::time::Duration) -> futures::future::BoxFuture<'static, ()> {
        todo!()
    }
}

fn Entry(value: lancepack_fragment::Entry)
where
    lancepack_fragment::Entry: Send + Sync + Unpin + std::fmt::Debug + Clone,
{
    let lancepack_fragment::Entry { path, size_bytes, modified, .. } = value;
    let _: String = path;
    let _: u64 = size_bytes;
    let _: std::time::SystemTime = modified;
}

fn Store(value: lancepack_fragment::Store)
where
    lancepack_fragment::Store: Send + Sync + Unpin + Clone + std::fmt::Debug,
{
    let lancepack_fragment::Store { .. } = value;
}

fn Store_open(p0: &str, p1: &lancepack_fragment::StoreOptions) {
    let _: lancepack_fragment::Result<lancepack_fragment::Store> = lancepack_fragment::Store::open(p0, p1);
}

fn Store_new(p0: std::sync::Arc<dyn object_store::ObjectStore>, p1: &str, p2: &lancepack_fragment::StoreOptions) {
    let _: lancepack_fragment::Store = lancepack_fragment::Store::new(p0, p1, p2);
}

fn Store_open_other(p0: &lancepack_fragment::Store, p1: &str) {
    let _: lancepack_fragment::Result<lancepack_fragment::Store> = lancepack_fragment::Store::open_other(p0, p1);
}

fn Store_uri(p0: &lancepack_fragment::Store) {
    let _: String = lancepack_fragment::Store::uri(p0);
}

fn Store_name_of(p0: &lancepack_fragment::Store, p1: &str) {
    let _: String = lancepack_fragment::Store::name_of(p0, p1);
}

fn Store_is_local(p0: &lancepack_fragment::Store) {
    let _: bool = lancepack_fragment::Store::is_local(p0);
}

fn Store_concurrency(p0: &lancepack_fragment::Store, p1: usize) {
    let _: usize = lancepack_fragment::Store::concurrency(p0, p1);
}

fn Store_now(p0: &lancepack_fragment::Store) {
    let _: std::time::SystemTime = lancepack_fragment::Store::now(p0);
}

fn Store_new_uuid(p0: &lancepack_fragment::Store) {
    let _: uuid::Uuid = lancepack_fragment::Store::new_uuid(p0);
}

fn Store_pause(p0: &lancepack_fragment::Store, p1: std::time::Duration) -> impl Future + Send {
    async move {
        let _: () = lancepack_fragment::Store::pause(p0, p1).await;
    }
}

fn Store_child(p0: &lancepack_fragment::Store, p1: &str) {
    let _: lancepack_fragment::Result<lancepack_fragment::Store> = lancepack_fragment::Store::child(p0, p1);
}

fn Store_tracked(p0: &lancepack_fragment::Store) {
    let _: lancepack_fragment::Store = lancepack_fragment::Store::tracked(p0);
}

fn Store_discard_written(p0: &lancepack_fragment::Store) -> impl Future + Send {
    async move {
        let _: () = lancepack_fragment::Store::discard_written(p0).await;
    }
}

fn Store_read(p0: &lancepack_fragment::Store, p1: &str) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<bytes::Bytes> = lancepack_fragment::Store::read(p0, p1).await;
    }
}

fn Store_size(p0: &lancepack_fragment::Store, p1: &str) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<u64> = lancepack_fragment::Store::size(p0, p1).await;
    }
}

fn Store_exists(p0: &lancepack_fragment::Store, p1: &str) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<bool> = lancepack_fragment::Store::exists(p0, p1).await;
    }
}

fn Store_put(p0: &lancepack_fragment::Store, p1: &str, p2: impl Into<bytes::Bytes>) -> impl Future {
    async move {
        let _: lancepack_fragment::Result<()> = lancepack_fragment::Store::put(p0, p1, p2).await;
    }
}

fn Store_put_if_absent(p0: &lancepack_fragment::Store, p1: &str, p2: impl Into<bytes::Bytes>) -> impl Future {
    async move {
        let _: lancepack_fragment::Result<()> = lancepack_fragment::Store::put_if_absent(p0, p1, p2).await;
    }
}

fn Store_list(p0: &lancepack_fragment::Store, p1: &str) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<Vec<lancepack_fragment::Entry>> =
            lancepack_fragment::Store::list(p0, p1).await;
    }
}

fn Store_names(p0: &lancepack_fragment::Store, p1: &str) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<Vec<String>> = lancepack_fragment::Store::names(p0, p1).await;
    }
}

fn Store_delete(p0: &lancepack_fragment::Store, p1: &[String]) -> impl Future + Send {
    async move {
        let _: lancepack_fragment::Result<()> = lancepack_fragment::Store::delete(p0, p1).await;
    }
}

fn StoreOptions(value: lancepack_fragment::StoreOptions)
where
    lancepack_fragment::StoreOptions: Send + Sync + Unpin + Clone + Default + std::fmt::Debug,
{
    let lancepack_fragment::StoreOptions { storage_options, fsync, ambient, .. } = value;
    let _: std::collections::BTreeMap<String, String> = storage_options;
    let _: bool = fsync;
    let _: std::sync::Arc<dyn lancepack_fragment::Ambient> = ambient;
}

fn FileVersion(value: lancepack_fragment::FileVersion)
where
    lancepack_fragment::FileVersion: Send
        + Sync
        + Unpin
        + std::fmt::Debug
        + Clone
        + Copy
        + PartialEq
        + Eq
        + PartialOrd
        + Ord
        + std::hash::Hash
        + serde::Serialize
        + serde::de::DeserializeOwned
        + std::str::FromStr
        + std::fmt::Display
        + TryFrom<String>,
{
    match value {
        lancepack_fragment::FileVersion::Legacy {} => {}
        lancepack_fragment::FileVersion::V2_0 {} => {}
        lancepack_fragment::FileVersion::V2_1 {} => {}
        lancepack_fragment::FileVersion::V2_2 {} => {}
        _ => {}
    }
}

const _: lancepack_fragment::FileVersion = lancepack_fragment::FileVersion::STABLE;

fn FileVersion_from_numbers(p0: u32, p1: u32) {
    let _: Option<lancepack_fragment::FileVersion> = lancepack_fragment::FileVersion::from_numbers(p0, p1);
}

fn FileVersion_numbers(p0: lancepack_fragment::FileVersion) {
    let _: (u32, u32) = lancepack_fragment::FileVersion::numbers(p0);
}

fn Reserved(value: lancepack_fragment::Reserved)
where
    lancepack_fragment::Reserved: Send + Sync + Unpin + std::fmt::Debug,
{
    let lancepack_fragment::Reserved { .. } = value;
}

fn Workers(value: lancepack_fragment::Workers)
where
    lancepack_fragment::Workers: Send + Sync + Unpin + std::fmt::Debug + Clone + Default,
{
    let lancepack_fragment::Workers { .. } = value;
}

fn Workers_new(p0: usize, p1: u64) {
    let _: lancepack_fragment::Result<lancepack_fragment::Workers> = lancepack_fragment::Workers::new(p0, p1);
}

fn Workers_beside(p0: &lancepack_fragment::Workers, p1: u64, p2: bool, p3: impl std::fmt::Display) {
    let _: lancepack_fragment::Result<lancepack_fragment::Workers> =
        lancepack_fragment::Workers::beside(p0, p1, p2, p3);
}

fn Workers_threads(p0: &lancepack_fragment::Workers) {
    let _: usize = lancepack_fragment::Workers::threads(p0);
}

fn Workers_page_bytes(p0: &lancepack_fragment::Workers) {
    let _: u64 = lancepack_fragment::Workers::page_bytes(p0);
}

fn Workers_reserve(p0: &lancepack_fragment::Workers, p1: u64, p2: impl std::fmt::Display) -> impl Future {
    async move {
        let _: lancepack_fragment::Result<lancepack_fragment::Reserved> =
            lancepack_fragment::Workers::reserve(p0, p1, p2).await;
    }
}

fn Workers_cancel(p0: &lancepack_fragment::Workers) {
    let _: () = lancepack_fragment::Workers::cancel(p0);
}

fn Workers_check(p0: &lancepack_fragment::Workers) {
    let _: lancepack_fragment::Result<()> = lancepack_fragment::Workers::check(p0);
}

fn Workers_done_bytes(p0: &lancepack_fragment::Workers) {
    let _: u64 = lancepack_fragment::Workers::done_bytes(p0);
}

fn Workers_advance(p0: &lancepack_fragment::Workers, p1: u64) {
    let _: () = lancepack_fragment::Workers::advance(p0, p1);
}

fn Workers_map<T, R, E, F>(
    p0: &lancepack_fragment::Workers,
    p1: usize,
    p2: Vec<T>,
    p3: impl Fn(T) -> F + Send + Sync + 'static,
) -> impl Future
where
    T: Send + 'static,
    R: Send + 'static,
    E: From<lancepack_fragment::Error> + Send + 'static,
    F: Future<Output = lancepack_fragment::Result<R, E>> + Send + 'static,
{
    async move {
        let _: lancepack_fragment::Result<Vec<R>, E> = lancepack_fragment::Workers::map(p0, p1, p2, p3).await;
    }
}
