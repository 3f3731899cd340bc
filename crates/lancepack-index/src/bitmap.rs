//! BITMAP, LABEL_LIST and NGRAM: a set of rows for each key.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use lancepack_core::catch_panics;
use lancepack_fragment::{FileReader, Store};
use roaring::{RoaringBitmap, RoaringTreemap};

use crate::Result;
use crate::build::{Family, SegmentBuild};
use crate::files::{column, filtered, setting};

/// The lower halves of a set's ids for each upper half. `None` stands for a whole fragment.
type Set = Vec<(u32, Option<RoaringBitmap>)>;

#[derive(Clone, Copy)]
pub(crate) struct Sets {
    pub file: &'static str,
    column: &'static str,
    decode: fn(&[u8]) -> Option<Set>,
    encode: fn(BTreeMap<u32, RoaringBitmap>) -> Vec<u8>,
}

pub(crate) const BITMAP: Sets =
    Sets { file: "bitmap_page_lookup.lance", column: "bitmaps", decode: decode_addresses, encode: encode_addresses };
pub(crate) const NGRAM: Sets =
    Sets { file: "ngram_postings.lance", column: "posting_list", decode: decode_treemap, encode: encode_treemap };

/// A count, then for each fragment its id, the length of its bitmap and the bitmap.
pub(crate) fn decode_addresses(mut bytes: &[u8]) -> Option<Set> {
    let number = |bytes: &mut &[u8]| Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?));
    let mut set = Vec::new();
    for _ in 0..number(&mut bytes)? {
        let (fragment, length) = (number(&mut bytes)?, number(&mut bytes)? as usize);
        let bitmap = bytes.split_off(..length)?;
        set.push((
            fragment,
            if length == 0 { None } else { Some(catch_panics(|| RoaringBitmap::deserialize_from(bitmap)).ok()?) },
        ));
    }
    Some(set)
}

fn encode_addresses(set: BTreeMap<u32, RoaringBitmap>) -> Vec<u8> {
    let mut bytes = (set.len() as u32).to_le_bytes().to_vec();
    for (fragment, offsets) in set {
        bytes.extend(fragment.to_le_bytes());
        bytes.extend((offsets.serialized_size() as u32).to_le_bytes());
        offsets.serialize_into(&mut bytes).expect("writing to memory cannot fail");
    }
    bytes
}

fn decode_treemap(bytes: &[u8]) -> Option<Set> {
    let ids = catch_panics(|| RoaringTreemap::deserialize_from(bytes)).ok()?;
    Some(ids.bitmaps().map(|(upper, lower)| (upper, Some(lower.clone()))).collect())
}

fn encode_treemap(set: BTreeMap<u32, RoaringBitmap>) -> Vec<u8> {
    let mut bytes = Vec::new();
    RoaringTreemap::from_bitmaps(set).serialize_into(&mut bytes).expect("writing to memory cannot fail");
    bytes
}

/// Translates the set of rows in the global buffer that `key` names, if the file has one.
pub(crate) async fn translate_buffer(
    build: &SegmentBuild,
    file: &FileReader,
    key: &str,
) -> Result<Option<(usize, Vec<u8>)>> {
    let Some(index) = setting(file, key)? else { return Ok(None) };
    let set = decode_addresses(&file.buffer(index).await?).ok_or_else(|| file.damaged("its set of nulls is broken"))?;
    Ok(Some((index, encode_addresses(build.translation.apply_to_set(set.into_iter())))))
}

impl Sets {
    fn each_set(self, file: &FileReader, batch: &RecordBatch, mut visit: impl FnMut(Set)) -> Result<()> {
        let sets =
            cast(column(file, batch, self.column)?, &DataType::LargeBinary).map_err(|error| file.damaged(error))?;
        for bytes in sets.as_binary::<i64>() {
            visit(bytes.and_then(self.decode).ok_or_else(|| file.damaged("a set of rows is broken"))?);
        }
        Ok(())
    }

    /// A key whose rows are all dead goes too.
    fn translate(self, build: &SegmentBuild, file: &FileReader, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut sets = Vec::new();
        self.each_set(file, batch, |set| {
            sets.push(
                Some(build.translation.apply_to_set(set.into_iter())).filter(|set| !set.is_empty()).map(self.encode),
            );
        })?;
        let stays: BooleanArray = sets.iter().map(|set| Some(set.is_some())).collect();
        let sets: ArrayRef = Arc::new(LargeBinaryArray::from_iter_values(sets.iter().flatten().collect::<Vec<_>>()));
        let sets = cast(&sets, column(file, batch, self.column)?.data_type()).map_err(|error| file.damaged(error))?;
        filtered(file, batch, &stays, &[(self.column, sets)])
    }

    async fn rebuild_file(self, build: &Arc<SegmentBuild>) -> Result<()> {
        let file = build.open(self.file).await?;
        let (steps, largest_bytes) = build.steps(&file).await?;
        let _memory = build.reserve(largest_bytes, 0).await?;
        let (mut writer, reader, mut keys) = (build.create(self.file, &file)?, file.clone(), 0);
        let mut batches = build.pipeline(steps, move |build, rows| {
            let file = reader.clone();
            async move { self.translate(&build, &file, &file.read(rows).await?) }
        });
        while let Some(batch) = batches.try_next().await? {
            keys += batch.num_rows();
            writer.write(&batch).await?;
        }
        if let Some(mut stats) =
            setting::<serde_json::Value>(&file, "lance:index_stats")?.filter(|stats| stats.is_object())
        {
            stats["num_bitmaps"] = keys.into();
            writer.set_metadata("lance:index_stats", stats.to_string());
        }
        build.finish(writer, &file, translate_buffer(build, &file, "lance:label_list_nulls").await?).await
    }

    async fn count(self, directory: &Store) -> Result<u64> {
        let (file, mut all) = (FileReader::open(directory, self.file).await?, BTreeMap::<u32, RoaringBitmap>::new());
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

impl Family for Sets {
    fn rebuild<'a>(&self, build: &'a Arc<SegmentBuild>) -> BoxFuture<'a, Result<()>> {
        self.rebuild_file(build).boxed()
    }

    fn entries<'a>(&self, directory: &'a Store, _: &'a [String]) -> BoxFuture<'a, Result<u64>> {
        self.count(directory).boxed()
    }
}
