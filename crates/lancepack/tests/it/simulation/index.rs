//! A BITMAP index of `id`, built and read without the code under test.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lancepack::arrow::array::{ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch};
use lancepack::arrow::datatypes::Int64Type;
use lancepack_fragment::{FileReader, FileWriter};
use lancepack_store::Workers;
use lancepack_table::{FileVersion, IndexFiles, IndexSegment, RowAddress, Schema, Snapshot, Version};
use roaring::{RoaringBitmap, RoaringTreemap};

use super::model::{Row, scan};

const FILE: &str = "bitmap_page_lookup.lance";

pub(super) async fn build(snapshot: &Snapshot) -> lancepack::Result<Version> {
    let mut rows = scan(snapshot).await?;
    rows.sort_unstable_by_key(|row| row.id);
    let encode = |row: &Row| {
        let set = RoaringTreemap::from([row.row_id]);
        let mut bytes = (set.bitmaps().count() as u32).to_le_bytes().to_vec();
        for (upper, lower) in set.bitmaps() {
            bytes.extend([upper, lower.serialized_size() as u32].map(u32::to_le_bytes).concat());
            lower.serialize_into(&mut bytes).unwrap();
        }
        bytes
    };
    let sets: ArrayRef = Arc::new(BinaryArray::from_iter_values(rows.iter().map(encode)));
    let batch = RecordBatch::try_from_iter([
        ("keys", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.id))) as ArrayRef),
        ("bitmaps", sets),
    ])
    .unwrap();
    let store = snapshot.table().store();
    let schema = Schema::from_arrow(&batch.schema())?;
    let uuid = store.options().environment.uuid();
    let mut writer = FileWriter::create(
        &store.child(&format!("_indices/{uuid}"))?,
        FILE,
        schema,
        FileVersion::STABLE,
        &Workers::new(1, u64::MAX)?,
    )?;
    writer.write(&batch).await?;
    let files = IndexFiles::new(uuid, vec![(FILE.to_owned(), writer.finish().await?.size_bytes)]);
    Ok(snapshot.add_index("id_idx", 0, "/lance.table.BitmapIndexDetails", &files).await?.version())
}

/// The index gives each live row of the fragments that it covers, under the right key.
pub(super) async fn check(snapshot: &Snapshot, segment: &IndexSegment, rows: &[Row]) {
    let file = FileReader::open(&snapshot.directory_of(segment).unwrap(), FILE).await.unwrap();
    let batch = file.read(0..file.rows()).await.unwrap();
    let mut entries = BTreeSet::new();
    for (key, bytes) in
        batch.column(0).as_primitive::<Int64Type>().values().iter().zip(batch.column(1).as_binary::<i32>())
    {
        let mut bytes = &bytes.unwrap()[4..];
        while let Some(header) = bytes.split_off(..8) {
            let upper = u64::from(u32::from_le_bytes(header[..4].try_into().unwrap())) << 32;
            entries.extend(
                RoaringBitmap::deserialize_from(&mut bytes)
                    .unwrap()
                    .iter()
                    .map(|lower| (upper | u64::from(lower), *key)),
            );
        }
    }
    for group in snapshot.deferred_rewrites(segment).unwrap().into_iter().flatten() {
        let old = group.old.iter().flat_map(|(id, rows, dropped)| {
            dropped.live_ranges(*rows).flatten().map(|row| RowAddress::new(*id, row).0)
        });
        let new = group.new.iter().flat_map(|&(id, rows)| (0..rows).map(move |row| RowAddress::new(id, row).0));
        let moves: BTreeMap<u64, u64> = old.zip(new).collect();
        entries = entries.into_iter().map(|(address, key)| (*moves.get(&address).unwrap_or(&address), key)).collect();
    }
    let covered = rows.iter().filter(|row| segment.covers(row.address.fragment()));
    // From its version 1 on, such an index has addresses even where row ids are stable.
    let entry_of = |row: &Row| (if segment.index_version() >= 1 { row.address.0 } else { row.row_id }, row.id);
    let expected: BTreeSet<_> = covered.map(entry_of).collect();
    entries.retain(|(row_id, _)| expected.range((*row_id, 0)..(*row_id, i64::MAX)).next().is_some());
    assert_eq!(entries, expected, "the index disagrees with a scan of version {}", snapshot.version());
}
