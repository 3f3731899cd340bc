//! MinHash LSH: a signature for each document, and bands that refer to documents by position.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use arrow::datatypes::{UInt32Type, UInt64Type};
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use lancepack_fragment::Store;
use roaring::RoaringBitmap;

use crate::Result;
use crate::build::{Family, SegmentBuild};
use crate::files::{filtered, numbers, required_metadata, rows_in};
use lancepack_fragment::Survivors;

pub(crate) const SIGNATURES: &str = "signatures.lance";
pub(crate) const BANDS: &str = "bands.lance";

pub(crate) struct MinHash;

impl Family for MinHash {
    fn rebuild<'a>(&self, build: &'a Arc<SegmentBuild>) -> BoxFuture<'a, Result<()>> {
        rebuild(build).boxed()
    }

    fn entries<'a>(&self, directory: &'a Store, names: &'a [String]) -> BoxFuture<'a, Result<u64>> {
        rows_in(directory, names, SIGNATURES).boxed()
    }
}

async fn rebuild(build: &Arc<SegmentBuild>) -> Result<()> {
    let signatures = build.open(SIGNATURES).await?;
    let bands = build.open(BANDS).await?;
    let (signature_steps, largest_signatures) = build.steps(&signatures).await?;
    let (band_steps, largest_bands) = build.steps(&bands).await?;
    let _memory = build.reserve(largest_signatures.max(largest_bands), u64::from(signatures.rows()) / 2).await?;
    let ids = if signatures.schema().field("_rowaddr").is_some() { "_rowaddr" } else { "_rowid" };
    let mut writer = build.create(SIGNATURES, &signatures)?;
    let mut batches = build.translated(&signatures, signature_steps, ids);
    let mut dead = RoaringBitmap::new();
    let mut first = 0;
    while let Some((batch, is_live)) = batches.try_next().await? {
        dead.extend((!is_live.values()).set_indices().map(|row| first + row as u32));
        first += is_live.len() as u32;
        writer.write(&batch).await?;
    }
    build.finish(writer, &signatures, None).await?;
    if dead.is_empty() {
        return build.copy(BANDS).await;
    }

    let documents = u64::from(first) - dead.len();
    let survivors = Arc::new(Survivors::without(&dead));
    let mut writer = build.create(BANDS, &bands)?;
    let reader = bands.clone();
    let mut batches = build.pipeline(band_steps, move |_, rows| {
        let file = reader.clone();
        let survivors = survivors.clone();
        async move {
            let batch = file.read(rows).await?;
            let new: Vec<_> =
                numbers::<UInt32Type>(&file, &batch, "doc_id")?.iter().map(|&old| survivors.position(old)).collect();
            let is_live: BooleanArray = new.iter().map(|new| Some(new.is_some())).collect();
            let new: ArrayRef = Arc::new(UInt32Array::from_iter_values(new.into_iter().flatten()));
            filtered(&file, &batch, &is_live, &[("doc_id", new)])
        }
    });
    // The page table has the last key of each page.
    let page_rows = required_metadata::<std::num::NonZeroU64>(&bands, "minhash_lsh_page_rows")?.get();
    let mut last_keys = Vec::new();
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await? {
        for &key in numbers::<UInt64Type>(&bands, &batch, "band_key")? {
            last_keys.truncate((rows / page_rows) as usize);
            last_keys.push(key);
            rows += 1;
        }
        writer.write(&batch).await?;
    }
    writer.set_metadata("minhash_lsh_num_docs", documents.to_string());
    let table = last_keys.into_iter().flat_map(u64::to_le_bytes).collect();
    build.finish(writer, &bands, Some((required_metadata(&bands, "minhash_lsh_page_table_buffer")?, table))).await
}
