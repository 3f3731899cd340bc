//! INVERTED: partitions, each with its documents, its tokens and a posting list for each token.
//!
//! Postings refer to documents by position, so when documents go they are renumbered. Nothing is tokenised again.

mod blocks;
mod lists;
mod positions;
mod scores;
mod tokens;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::UInt32Type;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use lancepack_fragment::{FileReader, Store};
use roaring::RoaringBitmap;

use self::lists::Renumbering;
use crate::Result;
use crate::build::{Family, SegmentBuild};
use crate::files::{numbers, required_metadata, rows_in};

const METADATA: &str = "metadata.lance";
pub(crate) const FILES: [&str; 4] = [METADATA, "_docs.lance", "_invert.lance", "_tokens.lance"];
/// The memory for each document: its new number and length, and its row id while the file is written.
const BYTES_PER_DOCUMENT: u64 = 12;

pub(crate) struct Inverted;

impl Family for Inverted {
    fn rebuild<'a>(&self, build: &'a Arc<SegmentBuild>) -> BoxFuture<'a, Result<()>> {
        rebuild(build).boxed()
    }

    fn entries<'a>(&self, directory: &'a Store, names: &'a [String]) -> BoxFuture<'a, Result<u64>> {
        rows_in(directory, names, "_docs.lance").boxed()
    }
}

async fn rebuild(build: &Arc<SegmentBuild>) -> Result<()> {
    let metadata = build.open(METADATA).await?;
    let partitions: Vec<u64> =
        serde_json::from_value(required_metadata(&metadata, "partitions")?).map_err(|error| metadata.damaged(error))?;
    let mut remaining = Vec::new();
    for &partition in &partitions {
        if rebuild_partition(build, partition).await? {
            remaining.push(partition);
        }
    }
    if remaining == partitions {
        return build.copy(METADATA).await;
    }
    let mut writer = build.create(METADATA, &metadata)?;
    writer.write(&metadata.read(0..metadata.rows()).await?).await?;
    writer.set_metadata("partitions", serde_json::Value::from(remaining).to_string());
    build.finish(writer, &metadata, None).await
}

/// Returns whether the partition has any document left.
async fn rebuild_partition(build: &Arc<SegmentBuild>, partition: u64) -> Result<bool> {
    let [docs_name, lists_name, tokens_name] =
        ["docs", "invert", "tokens"].map(|what| format!("part_{partition}_{what}.lance"));
    let docs = build.open(&docs_name).await?;
    let lists = build.open(&lists_name).await?;
    let tokens = build.open(&tokens_name).await?;
    let (steps, largest_bytes) = steps(build, &lists).await?;
    let _memory =
        build.reserve(largest_bytes, BYTES_PER_DOCUMENT * u64::from(docs.rows()) + 3 * tokens.size_bytes()).await?;
    let mut writer = None;
    let mut renumbering = Renumbering::default();
    let mut batches = build.translated(&docs, build.steps(&docs).await?.0, "_rowid");
    while let Some((batch, is_live)) = batches.try_next().await? {
        renumbering.extend(&is_live, numbers::<UInt32Type>(&docs, &batch, "_num_tokens")?);
        if writer.is_none() && batch.num_rows() > 0 {
            writer = Some(build.create(&docs_name, &docs)?);
        }
        if let Some(writer) = &mut writer {
            writer.write(&batch).await?;
        }
    }
    let Some(mut writer) = writer else { return Ok(false) };
    if docs.schema().metadata("total_tokens").is_some() {
        writer.set_metadata("total_tokens", renumbering.total_tokens.to_string());
    }
    build.finish(writer, &docs, None).await?;
    if renumbering.documents == docs.rows() {
        build.copy(&lists_name).await?;
        return build.copy(&tokens_name).await.map(|()| true);
    }

    let mut writer = build.create(&lists_name, &lists)?;
    let reader = lists.clone();
    let renumbering = Arc::new(renumbering);
    let mut batches = build.pipeline(steps, move |_, rows| {
        let file = reader.clone();
        let renumbering = renumbering.clone();
        async move {
            let batch = file.read(rows.clone()).await?;
            lists::renumber(&file, &batch, &renumbering).map(|(batch, emptied)| (batch, emptied, rows.start))
        }
    });
    let mut unused = RoaringBitmap::new();
    while let Some((batch, emptied, first)) = batches.try_next().await? {
        unused.extend(emptied.into_iter().map(|row| first + row));
        writer.write(&batch).await?;
    }
    build.finish(writer, &lists, None).await?;
    match unused.is_empty() {
        true => build.copy(&tokens_name).await?,
        false => tokens::remove(build, &tokens_name, &tokens, &unused).await?,
    }
    Ok(true)
}

/// Cuts the posting lists into steps of about equal size, and returns the size of the largest.
async fn steps(build: &SegmentBuild, lists: &FileReader) -> Result<(Vec<Range<u32>>, u64)> {
    /// Even an empty list takes as much room as this many postings.
    const OVERHEAD: u64 = 32;
    let lengths = lists.read_column("_length", 0..lists.rows()).await?;
    let lengths =
        lengths.as_primitive_opt::<UInt32Type>().ok_or_else(|| lists.damaged("its lengths are no numbers"))?;
    let weights = || lengths.values().iter().map(|&length| u64::from(length) + OVERHEAD);
    let posting_bytes = lists.size_bytes() / weights().sum::<u64>().max(1) + 1;
    let mut steps = Vec::new();
    let mut start = 0;
    let mut bytes = 0;
    let mut largest = 0;
    for (row, weight) in (1..).zip(weights()) {
        bytes += weight * posting_bytes;
        if bytes >= build.step_bytes() / 2 || row == lists.rows() {
            steps.push(start..row);
            start = row;
            largest = largest.max(bytes);
            bytes = 0;
        }
    }
    Ok((steps, largest))
}

#[cfg(any(test, fuzzing))]
pub(crate) fn parse_everything(bytes: &[u8]) {
    let count = bytes.first().map_or(0, |&count| usize::from(count) + 1);
    for format in blocks::BlockFormat::ALL {
        let _ = format.decode(bytes, count.min(format.block_len), &mut [0; 256], &mut [0; 256]);
    }
    let _ = positions::PositionCodec::Packed.decode(bytes, 3 * count, &mut Vec::new());
}
