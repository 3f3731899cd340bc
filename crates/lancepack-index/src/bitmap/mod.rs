//! BITMAP, LABEL_LIST and NGRAM: a set of rows for each key.

mod extend;
mod lists;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use async_trait::async_trait;
use futures::TryStreamExt;
use lancepack_core::catch_panics;
use lancepack_fragment::{FileReader, FileWriter};
use lancepack_store::Store;
use roaring::{RoaringBitmap, RoaringTreemap};

use crate::Result;
use crate::build::{Family, SegmentBuild};
use crate::files::{column, filtered, metadata_value};
use crate::translation::unite;

/// A set of 64-bit ids, as a bitmap of their lower 32 bits for each value of the upper 32. `None` stands for every
/// row of a fragment.
type RowSet = Vec<(u32, Option<RoaringBitmap>)>;

/// Which keys a row is listed under.
#[derive(Clone, Copy, PartialEq)]
enum KeysOfRow {
    Value,
    /// Each item of the row's list.
    Items,
    /// Each run of three letters or digits in the row's text.
    Trigrams,
}

/// Where one type of index keeps its sets of rows, and how it encodes them.
#[derive(Clone, Copy)]
pub(crate) struct RowSets {
    pub file: &'static str,
    column: &'static str,
    keys: KeysOfRow,
    decode: fn(&[u8]) -> Option<RowSet>,
    encode: fn(BTreeMap<u32, RoaringBitmap>) -> Vec<u8>,
}

pub(crate) const BITMAP: RowSets = RowSets {
    file: "bitmap_page_lookup.lance",
    column: "bitmaps",
    keys: KeysOfRow::Value,
    decode: decode_addresses,
    encode: encode_addresses,
};
pub(crate) const LABEL_LIST: RowSets = RowSets { keys: KeysOfRow::Items, ..BITMAP };
pub(crate) const NGRAM: RowSets = RowSets {
    file: "ngram_postings.lance",
    column: "posting_list",
    keys: KeysOfRow::Trigrams,
    decode: decode_treemap,
    encode: encode_treemap,
};

/// The bytes are a count of fragments, and then for each its id, the length of its bitmap and the bitmap.
pub(crate) fn decode_addresses(mut bytes: &[u8]) -> Option<RowSet> {
    let number = |bytes: &mut &[u8]| Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?));
    let mut set = Vec::new();
    for _ in 0..number(&mut bytes)? {
        let fragment = number(&mut bytes)?;
        let length = number(&mut bytes)? as usize;
        let bitmap = bytes.split_off(..length)?;
        set.push((
            fragment,
            if length == 0 { None } else { Some(catch_panics(|| RoaringBitmap::deserialize_from(bitmap)).ok()?) },
        ));
    }
    Some(set)
}

pub(crate) fn encode_addresses(set: BTreeMap<u32, RoaringBitmap>) -> Vec<u8> {
    let mut bytes = (set.len() as u32).to_le_bytes().to_vec();
    for (fragment, offsets) in set {
        bytes.extend(fragment.to_le_bytes());
        bytes.extend((offsets.serialized_size() as u32).to_le_bytes());
        offsets.serialize_into(&mut bytes).expect("writing to memory cannot fail");
    }
    bytes
}

fn decode_treemap(bytes: &[u8]) -> Option<RowSet> {
    let ids = catch_panics(|| RoaringTreemap::deserialize_from(bytes)).ok()?;
    Some(ids.bitmaps().map(|(upper, lower)| (upper, Some(lower.clone()))).collect())
}

fn encode_treemap(set: BTreeMap<u32, RoaringBitmap>) -> Vec<u8> {
    let mut bytes = Vec::new();
    RoaringTreemap::from_bitmaps(set).serialize_into(&mut bytes).expect("writing to memory cannot fail");
    bytes
}

/// Translates the set of rows in the global buffer that `key` names, if the file has one, and joins it with `added`.
pub(crate) async fn translate_buffer(
    build: &SegmentBuild,
    file: &FileReader,
    key: &str,
    mut added: BTreeMap<u32, RoaringBitmap>,
) -> Result<Option<(usize, Vec<u8>)>> {
    let Some(index) = metadata_value(file, key)? else { return Ok(None) };
    let set = decode_addresses(&file.buffer(index).await?).ok_or_else(|| file.damaged("its set of nulls is broken"))?;
    unite(&mut added, build.translation.apply_to_set(set.into_iter()));
    Ok(Some((index, encode_addresses(added))))
}

impl RowSets {
    fn each_set(self, file: &FileReader, batch: &RecordBatch, mut visit: impl FnMut(RowSet)) -> Result<()> {
        let sets =
            cast(column(file, batch, self.column)?, &DataType::LargeBinary).map_err(|error| file.damaged(error))?;
        for bytes in sets.as_binary::<i64>() {
            visit(bytes.and_then(self.decode).ok_or_else(|| file.damaged("a set of rows is broken"))?);
        }
        Ok(())
    }

    /// Translates the set of each key, and drops the keys whose rows are all dead.
    fn translate(self, build: &SegmentBuild, file: &FileReader, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut sets = Vec::new();
        self.each_set(file, batch, |set| {
            sets.push(
                Some(build.translation.apply_to_set(set.into_iter())).filter(|set| !set.is_empty()).map(self.encode),
            );
        })?;
        let is_live: BooleanArray = sets.iter().map(|set| Some(set.is_some())).collect();
        let sets: ArrayRef = Arc::new(LargeBinaryArray::from_iter_values(sets.iter().flatten().collect::<Vec<_>>()));
        let sets = cast(&sets, column(file, batch, self.column)?.data_type()).map_err(|error| file.damaged(error))?;
        filtered(file, batch, &is_live, &[(self.column, sets)])
    }

    /// Writes the old sets, translated, and returns how many keys are left.
    async fn write_translated(
        self,
        build: &Arc<SegmentBuild>,
        file: &FileReader,
        writer: &mut FileWriter,
    ) -> Result<usize> {
        let (steps, largest_bytes) = build.steps(file).await?;
        let _memory = build.reserve(largest_bytes, 0).await?;
        let reader = file.clone();
        let mut keys = 0;
        let mut batches = build.pipeline(steps, move |build, rows| {
            let file = reader.clone();
            async move { self.translate(&build, &file, &file.read(rows).await?) }
        });
        while let Some(batch) = batches.try_next().await? {
            keys += batch.num_rows();
            writer.write(&batch).await?;
        }
        Ok(keys)
    }

    async fn rebuild_file(self, build: &Arc<SegmentBuild>) -> Result<()> {
        let file = build.open(self.file).await?;
        let mut writer = build.create(self.file, &file)?;
        let (keys, null_lists) = match build.adds_rows() {
            true => self.write_extended(build, &file, &mut writer).await?,
            false => (self.write_translated(build, &file, &mut writer).await?, BTreeMap::new()),
        };
        if let Some(mut stats) =
            metadata_value::<serde_json::Value>(&file, "lance:index_stats")?.filter(|stats| stats.is_object())
        {
            stats["num_bitmaps"] = keys.into();
            writer.set_metadata("lance:index_stats", stats.to_string());
        }
        build.finish(writer, &file, translate_buffer(build, &file, "lance:label_list_nulls", null_lists).await?).await
    }

    async fn count(self, directory: &Store) -> Result<u64> {
        let file = FileReader::open(directory, self.file).await?;
        let mut all = BTreeMap::<u32, RoaringBitmap>::new();
        for rows in file.batches(1 << 20).await?.into_iter().flat_map(|batch| batch.rows) {
            self.each_set(&file, &file.read(rows).await?, |set| {
                set.into_iter().for_each(|(upper, lower)| {
                    *all.entry(upper).or_default() |= lower.unwrap_or_else(RoaringBitmap::full)
                });
            })?;
        }
        Ok(all.values().map(RoaringBitmap::len).sum())
    }
}

#[async_trait]
impl Family for RowSets {
    async fn rebuild(&self, build: &Arc<SegmentBuild>) -> Result<()> {
        self.rebuild_file(build).await
    }

    async fn entries(&self, directory: &Store, _: &[String]) -> Result<u64> {
        self.count(directory).await
    }
}
