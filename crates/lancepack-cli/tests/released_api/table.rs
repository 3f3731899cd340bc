//! Uses all that `lancepack_table` has released. `tests/released/rust_api.py` wrote this; never edit it.

mod names {
    use lancepack_table::{
        CreateOptions, DataFile, DeletionVector, Error, ErrorKind, Field, FileVersion, Fragment, FragmentId, Group,
        IndexChange, IndexFiles, IndexSegment, Keys, Reservation, Result, Rewrite, RowAddress, RowId, RowMoves, Scan,
        Schema, Snapshot, Store, StoreOptions, Table, Version, arrow, fragment,
    };
}

fn Error(value: lancepack_table::Error)
where
    lancepack_table::Error:
        Send + Sync + Unpin + std::fmt::Debug + From<lancepack_fragment::Error> + std::fmt::Display + std::error::Error,
{
    match value {
        lancepack_table::Error::File { source } => {
            let _: lancepack_fragment::Error = source;
        }
        lancepack_table::Error::NotATable { uri } => {
            let _: String = uri;
        }
        lancepack_table::Error::TableExists { uri } => {
            let _: String = uri;
        }
        lancepack_table::Error::NoSuchVersion { uri, version } => {
            let _: String = uri;
            let _: lancepack_table::Version = version;
        }
        lancepack_table::Error::UnsupportedFeature { file, feature } => {
            let _: String = file;
            let _: String = feature;
        }
        lancepack_table::Error::OldWriterDefect { uri, defect, remedy } => {
            let _: String = uri;
            let _: String = defect;
            let _: &'static str = remedy;
        }
        lancepack_table::Error::Balanced { operation, instead } => {
            let _: &'static str = operation;
            let _: &'static str = instead;
        }
        lancepack_table::Error::SiblingUnknown { uri, reason } => {
            let _: String = uri;
            let _: String = reason;
        }
        lancepack_table::Error::NoConditionalPuts { uri } => {
            let _: String = uri;
        }
        lancepack_table::Error::Conflict { version, reason } => {
            let _: lancepack_table::Version = version;
            let _: String = reason;
        }
        lancepack_table::Error::Contended { attempts } => {
            let _: u32 = attempts;
        }
        lancepack_table::Error::CommitUnknown { version, cause } => {
            let _: lancepack_table::Version = version;
            let _: String = cause;
        }
        lancepack_table::Error::IdInUse { id } => {
            let _: lancepack_fragment::FragmentId = id;
        }
        lancepack_table::Error::IdTwice { id } => {
            let _: lancepack_fragment::FragmentId = id;
        }
        lancepack_table::Error::IdNotReserved { id } => {
            let _: lancepack_fragment::FragmentId = id;
        }
        lancepack_table::Error::IdSpent { id, version } => {
            let _: lancepack_fragment::FragmentId = id;
            let _: lancepack_table::Version = version;
        }
        lancepack_table::Error::IdsExhausted {} => {}
        lancepack_table::Error::NoSuchFragment { id, version } => {
            let _: lancepack_fragment::FragmentId = id;
            let _: lancepack_table::Version = version;
        }
        lancepack_table::Error::BadGroup { first, problem } => {
            let _: lancepack_fragment::FragmentId = first;
            let _: String = problem;
        }
        lancepack_table::Error::MixedFormats {} => {}
        lancepack_table::Error::PartialMigration { fragments, first } => {
            let _: usize = fragments;
            let _: lancepack_fragment::FragmentId = first;
        }
        lancepack_table::Error::NoSuchColumn { name, known } => {
            let _: String = name;
            let _: Vec<String> = known;
        }
        lancepack_table::Error::NoSuchRow { kind, key, reason } => {
            let _: &'static str = kind;
            let _: u64 = key;
            let _: String = reason;
        }
        _ => {}
    }
}

fn Error_kind(p0: &lancepack_table::Error) {
    let _: lancepack_fragment::ErrorKind = lancepack_table::Error::kind(p0);
}

fn Error_may_have_committed(p0: &lancepack_table::Error) {
    let _: bool = lancepack_table::Error::may_have_committed(p0);
}

fn DataFile(value: lancepack_table::DataFile)
where
    lancepack_table::DataFile: Send
        + Sync
        + Unpin
        + std::fmt::Debug
        + Clone
        + PartialEq
        + serde::Serialize
        + serde::de::DeserializeOwned
        + From<lancepack_fragment::WrittenFile>,
{
    let lancepack_table::DataFile { path, version, size_bytes, field_ids, base_id, .. } = value;
    let _: String = path;
    let _: lancepack_fragment::FileVersion = version;
    let _: Option<u64> = size_bytes;
    let _: Vec<i32> = field_ids;
    let _: Option<u32> = base_id;
}

fn Fragment(value: lancepack_table::Fragment)
where
    lancepack_table::Fragment: Send + Sync + Unpin + std::fmt::Debug + Clone + PartialEq,
{
    let lancepack_table::Fragment { .. } = value;
}

fn Fragment_id(p0: &lancepack_table::Fragment) {
    let _: lancepack_fragment::FragmentId = lancepack_table::Fragment::id(p0);
}

fn Fragment_physical_rows(p0: &lancepack_table::Fragment) {
    let _: u32 = lancepack_table::Fragment::physical_rows(p0);
}

fn Fragment_deleted_rows(p0: &lancepack_table::Fragment) {
    let _: u32 = lancepack_table::Fragment::deleted_rows(p0);
}

fn Fragment_live_rows(p0: &lancepack_table::Fragment) {
    let _: u32 = lancepack_table::Fragment::live_rows(p0);
}

fn Fragment_files(p0: &lancepack_table::Fragment) {
    fn check<'a>(_: impl Iterator<Item = lancepack_table::DataFile>) {}
    check(lancepack_table::Fragment::files(p0));
}

fn Fragment_versions(p0: &lancepack_table::Fragment) {
    fn check<'a>(_: impl Iterator<Item = lancepack_fragment::FileVersion>) {}
    check(lancepack_table::Fragment::versions(p0));
}

fn Fragment_size_bytes(p0: &lancepack_table::Fragment) {
    let _: Option<u64> = lancepack_table::Fragment::size_bytes(p0);
}

fn Fragment_field_ids(p0: &lancepack_table::Fragment) {
    fn check<'a>(_: impl Iterator<Item = i32>) {}
    check(lancepack_table::Fragment::field_ids(p0));
}

fn Group(value: lancepack_table::Group)
where
    lancepack_table::Group: Send + Sync + Unpin + std::fmt::Debug + Clone,
{
    let lancepack_table::Group { .. } = value;
}

fn Group_new(
    p0: &lancepack_table::Snapshot,
    p1: Vec<(lancepack_fragment::FragmentId, lancepack_fragment::DeletionVector)>,
    p2: &[(u32, Vec<lancepack_table::DataFile>)],
) {
    let _: lancepack_table::Result<lancepack_table::Group> = lancepack_table::Group::new(p0, p1, p2);
}

fn Group_renumber(p0: &lancepack_table::Snapshot, p1: lancepack_fragment::FragmentId) {
    let _: lancepack_table::Result<lancepack_table::Group> = lancepack_table::Group::renumber(p0, p1);
}

fn Group_new_fragments(p0: &lancepack_table::Group) {
    let _: &[lancepack_table::Fragment] = lancepack_table::Group::new_fragments(p0);
}

fn Group_assign_ids(p0: &mut lancepack_table::Group, p1: &mut impl Iterator<Item = lancepack_fragment::FragmentId>) {
    let _: () = lancepack_table::Group::assign_ids(p0, p1);
}

fn Group_old_ids(p0: &lancepack_table::Group) {
    fn check<'a>(_: impl Iterator<Item = lancepack_fragment::FragmentId>) {}
    check(lancepack_table::Group::old_ids(p0));
}

fn Group_dropped_rows(p0: &lancepack_table::Group) {
    let _: u64 = lancepack_table::Group::dropped_rows(p0);
}

fn Group_moves(p0: &lancepack_table::Group) {
    let _: lancepack_table::RowMoves = lancepack_table::Group::moves(p0);
}

fn Group_rebase(p0: &mut lancepack_table::Group, p1: &lancepack_table::Snapshot) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<()> = lancepack_table::Group::rebase(p0, p1).await;
    }
}

fn Group_new_deletions(p0: &lancepack_table::Group) {
    let _: Vec<lancepack_fragment::DeletionVector> = lancepack_table::Group::new_deletions(p0);
}

fn IndexChange(value: lancepack_table::IndexChange)
where
    lancepack_table::IndexChange: Send + Sync + Unpin + std::fmt::Debug + Clone + PartialEq,
{
    match value {
        lancepack_table::IndexChange::Replace { 0: p0 } => {
            let _: lancepack_table::IndexFiles = p0;
        }
        lancepack_table::IndexChange::Keep {} => {}
        lancepack_table::IndexChange::Defer {} => {}
        lancepack_table::IndexChange::DropCoverage {} => {}
        _ => {}
    }
}

fn IndexFiles(value: lancepack_table::IndexFiles)
where
    lancepack_table::IndexFiles: Send + Sync + Unpin + std::fmt::Debug + Clone + PartialEq,
{
    let lancepack_table::IndexFiles { uuid, files, .. } = value;
    let _: uuid::Uuid = uuid;
    let _: Vec<(String, u64)> = files;
}

fn IndexFiles_new(p0: uuid::Uuid, p1: Vec<(String, u64)>) {
    let _: lancepack_table::IndexFiles = lancepack_table::IndexFiles::new(p0, p1);
}

fn IndexSegment(value: lancepack_table::IndexSegment)
where
    lancepack_table::IndexSegment: Send + Sync + Unpin + std::fmt::Debug + Clone + PartialEq,
{
    let lancepack_table::IndexSegment { .. } = value;
}

fn IndexSegment_uuid(p0: &lancepack_table::IndexSegment) {
    let _: uuid::Uuid = lancepack_table::IndexSegment::uuid(p0);
}

fn IndexSegment_name(p0: &lancepack_table::IndexSegment) {
    let _: &str = lancepack_table::IndexSegment::name(p0);
}

fn IndexSegment_field_ids(p0: &lancepack_table::IndexSegment) {
    let _: &[i32] = lancepack_table::IndexSegment::field_ids(p0);
}

fn IndexSegment_coverage(p0: &lancepack_table::IndexSegment) {
    let _: &roaring::RoaringBitmap = lancepack_table::IndexSegment::coverage(p0);
}

fn IndexSegment_covers(p0: &lancepack_table::IndexSegment, p1: lancepack_fragment::FragmentId) {
    let _: bool = lancepack_table::IndexSegment::covers(p0, p1);
}

fn IndexSegment_type_url(p0: &lancepack_table::IndexSegment) {
    let _: Option<&str> = lancepack_table::IndexSegment::type_url(p0);
}

fn IndexSegment_details(p0: &lancepack_table::IndexSegment) {
    let _: &[u8] = lancepack_table::IndexSegment::details(p0);
}

fn IndexSegment_index_version(p0: &lancepack_table::IndexSegment) {
    let _: i32 = lancepack_table::IndexSegment::index_version(p0);
}

fn IndexSegment_files(p0: &lancepack_table::IndexSegment) {
    fn check<'a>(_: impl Iterator<Item = (&'a str, u64)>) {}
    check(lancepack_table::IndexSegment::files(p0));
}

fn IndexSegment_is_covering(p0: &lancepack_table::IndexSegment) {
    let _: bool = lancepack_table::IndexSegment::is_covering(p0);
}

fn IndexSegment_is_system(p0: &lancepack_table::IndexSegment) {
    let _: bool = lancepack_table::IndexSegment::is_system(p0);
}

fn Reservation(value: lancepack_table::Reservation)
where
    lancepack_table::Reservation: Send + Sync + Unpin + std::fmt::Debug + Iterator + ExactSizeIterator,
{
    let lancepack_table::Reservation { .. } = value;
}

fn Reservation_snapshot(p0: &lancepack_table::Reservation) {
    let _: &lancepack_table::Snapshot = lancepack_table::Reservation::snapshot(p0);
}

fn RowMoves(value: lancepack_table::RowMoves)
where
    lancepack_table::RowMoves: Send + Sync + Unpin + std::fmt::Debug + Clone + PartialEq,
{
    let lancepack_table::RowMoves { old, new, .. } = value;
    let _: Vec<(lancepack_fragment::FragmentId, u32, lancepack_fragment::DeletionVector)> = old;
    let _: Vec<(lancepack_fragment::FragmentId, u32)> = new;
}

fn RowMoves_new(
    p0: Vec<(lancepack_fragment::FragmentId, u32, lancepack_fragment::DeletionVector)>,
    p1: Vec<(lancepack_fragment::FragmentId, u32)>,
) {
    let _: lancepack_table::RowMoves = lancepack_table::RowMoves::new(p0, p1);
}

fn Rewrite(value: lancepack_table::Rewrite)
where
    lancepack_table::Rewrite: Send + Sync + Unpin + std::fmt::Debug,
{
    let lancepack_table::Rewrite { .. } = value;
}

fn Rewrite_new(p0: &lancepack_table::Snapshot, p1: Vec<lancepack_table::Group>) {
    let _: lancepack_table::Rewrite = lancepack_table::Rewrite::new(p0, p1);
}

fn Rewrite_change_index(p0: &mut lancepack_table::Rewrite, p1: uuid::Uuid, p2: lancepack_table::IndexChange) {
    let _: () = lancepack_table::Rewrite::change_index(p0, p1, p2);
}

fn Rewrite_require_same_order(p0: &mut lancepack_table::Rewrite) {
    let _: () = lancepack_table::Rewrite::require_same_order(p0);
}

fn Rewrite_migrate(p0: &mut lancepack_table::Rewrite, p1: lancepack_fragment::FileVersion) {
    let _: () = lancepack_table::Rewrite::migrate(p0, p1);
}

fn Rewrite_commit(p0: lancepack_table::Rewrite) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<lancepack_table::Snapshot> = lancepack_table::Rewrite::commit(p0).await;
    }
}

fn Scan(value: lancepack_table::Scan)
where
    lancepack_table::Scan: Send + Sync + Unpin,
{
    let lancepack_table::Scan { .. } = value;
}

fn Scan_next_batch(p0: &mut lancepack_table::Scan) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<Option<lancepack::arrow::array::RecordBatch>> =
            lancepack_table::Scan::next_batch(p0).await;
    }
}

fn Scan_addresses(p0: &lancepack_table::Scan) {
    let _: &[lancepack_fragment::RowAddress] = lancepack_table::Scan::addresses(p0);
}

fn Snapshot(value: lancepack_table::Snapshot)
where
    lancepack_table::Snapshot: Send + Sync + Unpin + std::fmt::Debug + Clone,
{
    let lancepack_table::Snapshot { .. } = value;
}

fn Snapshot_reserve(
    p0: &lancepack_table::Snapshot,
    p1: impl Fn(&lancepack_table::Snapshot) -> u32 + Send,
) -> impl Future {
    async move {
        let _: lancepack_table::Result<lancepack_table::Reservation> = lancepack_table::Snapshot::reserve(p0, p1).await;
    }
}

fn Snapshot_deferred_rewrites(p0: &lancepack_table::Snapshot, p1: &lancepack_table::IndexSegment) {
    let _: lancepack_table::Result<Vec<Vec<lancepack_table::RowMoves>>> =
        lancepack_table::Snapshot::deferred_rewrites(p0, p1);
}

fn Snapshot_scan(p0: &lancepack_table::Snapshot, p1: Option<&[&str]>) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<lancepack_table::Scan> = lancepack_table::Snapshot::scan(p0, p1).await;
    }
}

fn Snapshot_row_ids(p0: &lancepack_table::Snapshot, p1: &lancepack_table::Fragment) {
    let _: lancepack_table::Result<Vec<lancepack_fragment::RowId>> = lancepack_table::Snapshot::row_ids(p0, p1);
}

fn Snapshot_is_balanced(p0: &lancepack_table::Snapshot) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<bool> = lancepack_table::Snapshot::is_balanced(p0).await;
    }
}

fn Snapshot_table(p0: &lancepack_table::Snapshot) {
    let _: &lancepack_table::Table = lancepack_table::Snapshot::table(p0);
}

fn Snapshot_refreshed(p0: &lancepack_table::Snapshot) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<lancepack_table::Snapshot> = lancepack_table::Snapshot::refreshed(p0).await;
    }
}

fn Snapshot_version(p0: &lancepack_table::Snapshot) {
    let _: lancepack_table::Version = lancepack_table::Snapshot::version(p0);
}

fn Snapshot_fingerprint(p0: &lancepack_table::Snapshot) {
    let _: u64 = lancepack_table::Snapshot::fingerprint(p0);
}

fn Snapshot_committed_at(p0: &lancepack_table::Snapshot) {
    let _: Option<std::time::SystemTime> = lancepack_table::Snapshot::committed_at(p0);
}

fn Snapshot_schema(p0: &lancepack_table::Snapshot) {
    let _: &lancepack_fragment::Schema = lancepack_table::Snapshot::schema(p0);
}

fn Snapshot_fragments(p0: &lancepack_table::Snapshot) {
    let _: &[lancepack_table::Fragment] = lancepack_table::Snapshot::fragments(p0);
}

fn Snapshot_fragment(p0: &lancepack_table::Snapshot, p1: lancepack_fragment::FragmentId) {
    let _: Option<&lancepack_table::Fragment> = lancepack_table::Snapshot::fragment(p0, p1);
}

fn Snapshot_live_rows(p0: &lancepack_table::Snapshot) {
    let _: u64 = lancepack_table::Snapshot::live_rows(p0);
}

fn Snapshot_segments(p0: &lancepack_table::Snapshot) {
    let _: &[lancepack_table::IndexSegment] = lancepack_table::Snapshot::segments(p0);
}

fn Snapshot_config(p0: &lancepack_table::Snapshot) {
    let _: &std::collections::BTreeMap<String, String> = lancepack_table::Snapshot::config(p0);
}

fn Snapshot_file_version(p0: &lancepack_table::Snapshot) {
    let _: lancepack_fragment::FileVersion = lancepack_table::Snapshot::file_version(p0);
}

fn Snapshot_has_stable_row_ids(p0: &lancepack_table::Snapshot) {
    let _: bool = lancepack_table::Snapshot::has_stable_row_ids(p0);
}

fn Snapshot_has_managed_blobs(p0: &lancepack_table::Snapshot) {
    let _: bool = lancepack_table::Snapshot::has_managed_blobs(p0);
}

fn Snapshot_branch(p0: &lancepack_table::Snapshot) {
    let _: Option<&str> = lancepack_table::Snapshot::branch(p0);
}

fn Snapshot_base_paths(p0: &lancepack_table::Snapshot) {
    fn check<'a>(_: impl Iterator<Item = &'a lancepack_fragment::Store>) {}
    check(lancepack_table::Snapshot::base_paths(p0));
}

fn Snapshot_schema_for(p0: &lancepack_table::Snapshot, p1: lancepack_fragment::FileVersion) {
    let _: lancepack_fragment::Schema = lancepack_table::Snapshot::schema_for(p0, p1);
}

fn Snapshot_files_of(p0: &lancepack_table::Snapshot, p1: &lancepack_table::Fragment) {
    let _: lancepack_table::Result<lancepack_fragment::FragmentFiles> = lancepack_table::Snapshot::files_of(p0, p1);
}

fn Snapshot_directory_of(p0: &lancepack_table::Snapshot, p1: &lancepack_table::IndexSegment) {
    let _: lancepack_table::Result<lancepack_fragment::Store> = lancepack_table::Snapshot::directory_of(p0, p1);
}

fn Snapshot_deletions(p0: &lancepack_table::Snapshot, p1: &lancepack_table::Fragment) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<lancepack_fragment::DeletionVector> =
            lancepack_table::Snapshot::deletions(p0, p1).await;
    }
}

fn Snapshot_check_readable(p0: &lancepack_table::Snapshot) {
    let _: lancepack_table::Result<()> = lancepack_table::Snapshot::check_readable(p0);
}

fn Snapshot_check_writable(p0: &lancepack_table::Snapshot) {
    let _: lancepack_table::Result<()> = lancepack_table::Snapshot::check_writable(p0);
}

fn Snapshot_take(
    p0: &lancepack_table::Snapshot,
    p1: &lancepack_table::Keys,
    p2: Option<&[&str]>,
) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<lancepack::arrow::array::RecordBatch> =
            lancepack_table::Snapshot::take(p0, p1, p2).await;
    }
}

fn Snapshot_new_data_path(p0: &lancepack_table::Snapshot) {
    let _: String = lancepack_table::Snapshot::new_data_path(p0);
}

fn Snapshot_append(p0: &lancepack_table::Snapshot, p1: &[lancepack::arrow::array::RecordBatch]) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<lancepack_table::Snapshot> = lancepack_table::Snapshot::append(p0, p1).await;
    }
}

fn Snapshot_delete(p0: &lancepack_table::Snapshot, p1: &[lancepack_fragment::RowAddress]) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<lancepack_table::Snapshot> = lancepack_table::Snapshot::delete(p0, p1).await;
    }
}

fn Snapshot_restore(p0: &lancepack_table::Snapshot) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<lancepack_table::Snapshot> = lancepack_table::Snapshot::restore(p0).await;
    }
}

fn Table(value: lancepack_table::Table)
where
    lancepack_table::Table: Send + Sync + Unpin + std::fmt::Debug + Clone,
{
    let lancepack_table::Table { .. } = value;
}

fn Table_open(p0: &str, p1: &lancepack_fragment::StoreOptions) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<lancepack_table::Table> = lancepack_table::Table::open(p0, p1).await;
    }
}

fn Table_open_store(p0: lancepack_fragment::Store) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<lancepack_table::Table> = lancepack_table::Table::open_store(p0).await;
    }
}

fn Table_store(p0: &lancepack_table::Table) {
    let _: &lancepack_fragment::Store = lancepack_table::Table::store(p0);
}

fn Table_manifest_path(p0: &lancepack_table::Table, p1: lancepack_table::Version) {
    let _: String = lancepack_table::Table::manifest_path(p0, p1);
}

fn Table_versions(p0: &lancepack_table::Table) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<Vec<lancepack_table::Version>> = lancepack_table::Table::versions(p0).await;
    }
}

fn Table_latest_version(p0: &lancepack_table::Table) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<lancepack_table::Version> = lancepack_table::Table::latest_version(p0).await;
    }
}

fn Table_latest(p0: &lancepack_table::Table) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<lancepack_table::Snapshot> = lancepack_table::Table::latest(p0).await;
    }
}

fn Table_at(p0: &lancepack_table::Table, p1: lancepack_table::Version) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<lancepack_table::Snapshot> = lancepack_table::Table::at(p0, p1).await;
    }
}

fn Table_check_store(p0: &lancepack_table::Table) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<()> = lancepack_table::Table::check_store(p0).await;
    }
}

fn Table_create(
    p0: lancepack_fragment::Store,
    p1: &lancepack::arrow::datatypes::Schema,
    p2: &lancepack_table::CreateOptions,
) -> impl Future + Send {
    async move {
        let _: lancepack_table::Result<lancepack_table::Snapshot> = lancepack_table::Table::create(p0, p1, p2).await;
    }
}

fn Version(value: lancepack_table::Version)
where
    lancepack_table::Version: Send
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
    let lancepack_table::Version { 0: p0 } = value;
    let _: u64 = p0;
}

fn Version_is_detached(p0: lancepack_table::Version) {
    let _: bool = lancepack_table::Version::is_detached(p0);
}

fn Keys(value: lancepack_table::Keys)
where
    lancepack_table::Keys: Send + Sync + Unpin + std::fmt::Debug + Clone,
{
    match value {
        lancepack_table::Keys::Offsets { 0: p0 } => {
            let _: Vec<u64> = p0;
        }
        lancepack_table::Keys::RowIds { 0: p0 } => {
            let _: Vec<lancepack_fragment::RowId> = p0;
        }
        lancepack_table::Keys::Addresses { 0: p0 } => {
            let _: Vec<lancepack_fragment::RowAddress> = p0;
        }
        _ => {}
    }
}

fn CreateOptions(value: lancepack_table::CreateOptions)
where
    lancepack_table::CreateOptions: Send + Sync + Unpin + std::fmt::Debug + Clone + Default,
{
    let lancepack_table::CreateOptions { file_version, stable_row_ids, .. } = value;
    let _: lancepack_fragment::FileVersion = file_version;
    let _: bool = stable_row_ids;
}
