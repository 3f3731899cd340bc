//! Uses all that `lancepack_remap` has released. `tests/released/rust_api.py` wrote this; never edit it.

mod names {
    use lancepack_remap::{Error, IndexKind, Remapper, Result, RowMap, Workers, fragment, table};
}

fn Error(value: lancepack_remap::Error)
where
    lancepack_remap::Error: Send
        + Sync
        + Unpin
        + std::fmt::Debug
        + From<lancepack_fragment::Error>
        + From<lancepack_table::Error>
        + std::fmt::Display
        + std::error::Error,
{
    match value {
        lancepack_remap::Error::File { source } => {
            let _: lancepack_fragment::Error = source;
        }
        lancepack_remap::Error::Table { source } => {
            let _: lancepack_table::Error = source;
        }
        lancepack_remap::Error::Unsupported { index, reason } => {
            let _: String = index;
            let _: String = reason;
        }
        lancepack_remap::Error::BadMoves { fragment } => {
            let _: lancepack_fragment::FragmentId = fragment;
        }
        _ => {}
    }
}

fn Error_kind(p0: &lancepack_remap::Error) {
    let _: lancepack_fragment::ErrorKind = lancepack_remap::Error::kind(p0);
}

fn IndexKind(value: lancepack_remap::IndexKind)
where
    lancepack_remap::IndexKind: Send + Sync + Unpin + Clone + std::fmt::Debug,
{
    let lancepack_remap::IndexKind { .. } = value;
}

fn IndexKind_of(p0: &lancepack_table::Snapshot, p1: &lancepack_table::IndexSegment) -> impl Future + Send {
    async move {
        let _: lancepack_remap::Result<lancepack_remap::IndexKind> = lancepack_remap::IndexKind::of(p0, p1).await;
    }
}

fn IndexKind_name(p0: &lancepack_remap::IndexKind) {
    let _: &str = lancepack_remap::IndexKind::name(p0);
}

fn IndexKind_is_remappable(p0: &lancepack_remap::IndexKind) {
    let _: bool = lancepack_remap::IndexKind::is_remappable(p0);
}

fn IndexKind_can_defer(p0: &lancepack_remap::IndexKind, p1: bool) {
    let _: bool = lancepack_remap::IndexKind::can_defer(p0, p1);
}

fn Remapper(value: lancepack_remap::Remapper)
where
    lancepack_remap::Remapper: Send + Sync + Unpin + std::fmt::Debug + Clone,
{
    let lancepack_remap::Remapper { .. } = value;
}

fn Remapper_new(p0: &lancepack_table::Snapshot, p1: &[lancepack_table::Group]) {
    let _: lancepack_remap::Result<lancepack_remap::Remapper> = lancepack_remap::Remapper::new(p0, p1);
}

fn Remapper_with_threshold(p0: lancepack_remap::Remapper, p1: f64) {
    let _: lancepack_remap::Remapper = lancepack_remap::Remapper::with_threshold(p0, p1);
}

fn Remapper_map(p0: &lancepack_remap::Remapper) {
    let _: &lancepack_remap::RowMap = lancepack_remap::Remapper::map(p0);
}

fn Remapper_touches(p0: &lancepack_remap::Remapper, p1: &lancepack_table::IndexSegment) {
    let _: bool = lancepack_remap::Remapper::touches(p0, p1);
}

fn Remapper_remap(
    p0: &lancepack_remap::Remapper,
    p1: &lancepack_table::IndexSegment,
    p2: &lancepack_fragment::Store,
    p3: &lancepack_fragment::Workers,
) -> impl Future + Send {
    async move {
        let _: lancepack_remap::Result<lancepack_table::IndexChange> =
            lancepack_remap::Remapper::remap(p0, p1, p2, p3).await;
    }
}

fn RowMap(value: lancepack_remap::RowMap)
where
    lancepack_remap::RowMap: Send + Sync + Unpin + std::fmt::Debug + Clone + Default,
{
    let lancepack_remap::RowMap { .. } = value;
}

fn RowMap_new(p0: impl IntoIterator<Item = lancepack_table::RowMoves>) {
    let _: lancepack_remap::Result<lancepack_remap::RowMap> = lancepack_remap::RowMap::new(p0);
}

fn RowMap_then(p0: lancepack_remap::RowMap, p1: &lancepack_remap::RowMap) {
    let _: lancepack_remap::RowMap = lancepack_remap::RowMap::then(p0, p1);
}

fn RowMap_get(p0: &lancepack_remap::RowMap, p1: lancepack_fragment::RowAddress) {
    let _: Option<lancepack_fragment::RowAddress> = lancepack_remap::RowMap::get(p0, p1);
}

fn RowMap_map_array(p0: &lancepack_remap::RowMap, p1: &lancepack::arrow::array::UInt64Array) {
    let _: lancepack::arrow::array::UInt64Array = lancepack_remap::RowMap::map_array(p0, p1);
}

fn RowMap_map_bitmap(p0: &lancepack_remap::RowMap, p1: &roaring::RoaringTreemap) {
    let _: roaring::RoaringTreemap = lancepack_remap::RowMap::map_bitmap(p0, p1);
}

fn RowMap_missing(p0: &lancepack_remap::RowMap) {
    fn check<'a>(_: impl Iterator<Item = std::ops::Range<u64>>) {}
    check(lancepack_remap::RowMap::missing(p0));
}

fn RowMap_size_bytes(p0: &lancepack_remap::RowMap) {
    let _: u64 = lancepack_remap::RowMap::size_bytes(p0);
}
