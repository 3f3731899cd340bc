//! INVERTED: partitions, each with its documents, its tokens and a posting list for each token.
//!
//! Postings refer to documents by position, so when documents go they are renumbered. Nothing is tokenised again.
//! New rows become new partitions, into which the smaller old ones are folded.

mod blocks;
mod documents;
mod encoder;
mod fold;
mod lists;
mod partition;
mod positions;
mod records;
mod tokens;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray};
use arrow::datatypes::UInt32Type;
use async_trait::async_trait;
use futures::TryStreamExt;
use lancepack_core::catch_panics;
use lancepack_fragment::FileReader;
use lancepack_store::{Store, Workers};
use lancepack_table::{IndexSegment, Snapshot};
use roaring::RoaringBitmap;

use self::documents::{element_column, file_name, inverter};
use self::lists::{Renumbering, steps};
pub(crate) use self::partition::empty_partition;
use crate::build::{Family, SegmentBuild};
use crate::files::{batch_of, numbers, required_metadata, rows_in};
use crate::{Assessment, Result};

pub(crate) const METADATA: &str = "metadata.lance";
pub(crate) const FILES: [&str; 4] = [METADATA, "_docs.lance", "_invert.lance", "_tokens.lance"];
/// The memory for each document: its new number and length, and its row id while the file is written.
const BYTES_PER_DOCUMENT: u64 = 12;

/// The fragments whose documents a search must ignore.
pub(crate) const DELETED_FRAGMENTS: &str = "deleted_fragments";

pub(crate) struct Inverted;

#[async_trait]
impl Family for Inverted {
    async fn rebuild(&self, build: &Arc<SegmentBuild>) -> Result<()> {
        let metadata = build.open(METADATA).await?;
        let partitions: Vec<u64> = serde_json::from_value(required_metadata(&metadata, "partitions")?)
            .map_err(|error| metadata.damaged(error))?;
        let format = match partitions.first() {
            Some(&partition) if build.adds_rows() => build.open(&file_name(partition, "invert")).await?,
            _ => metadata.clone(),
        };
        let hidden = hidden_fragments(&metadata).await?;
        // The old documents of a fragment that is both hidden and covered cannot be told from its new documents.
        let carries = !build.adds_rows() || (build.carries(&metadata) && hidden.is_disjoint(build.segment.coverage()));
        let folded = if carries && build.adds_rows() { fold::choose(build, &partitions).await? } else { Vec::new() };
        let mut remaining = Vec::new();
        for &partition in partitions.iter().filter(|partition| carries && !folded.contains(partition)) {
            let is_only = !build.adds_rows() && remaining.is_empty() && partitions.last() == Some(&partition);
            if rebuild_partition(build, partition, is_only).await? {
                remaining.push(partition);
            }
        }
        // No dead document is left, and a fragment that stayed listed would be hidden once it is indexed again.
        let still_hidden = if build.adds_rows() { RoaringBitmap::new() } else { &hidden & build.segment.coverage() };
        if build.adds_rows() {
            let first = remaining.iter().max().map_or(0, |last| last + 1);
            let fragments = build.unindexed(carries);
            remaining.extend(partition::write_partitions(build, &metadata, &format, &folded, fragments, first).await?);
        } else if remaining == partitions && still_hidden == hidden {
            return build.copy(METADATA).await;
        }
        let mut rows = metadata.read(0..metadata.rows()).await?;
        if still_hidden != hidden {
            let mut set = Vec::new();
            still_hidden.serialize_into(&mut set).expect("writing to memory cannot fail");
            let fragments: ArrayRef = Arc::new(BinaryArray::from_iter_values([set]));
            rows = batch_of(&metadata, &[(DELETED_FRAGMENTS, fragments)])?;
        }
        let mut writer = build.create(METADATA, &metadata)?;
        writer.write(&rows).await?;
        writer.set_metadata("partitions", serde_json::Value::from(remaining).to_string());
        build.finish(writer, &metadata, None).await
    }

    async fn entries(&self, directory: &Store, names: &[String]) -> Result<u64> {
        rows_in(directory, names, "_docs.lance").await
    }

    async fn assess(&self, snapshot: &Snapshot, segments: &[IndexSegment], _: &Workers) -> Result<Assessment> {
        let metadata = FileReader::open(&snapshot.directory_of(&segments[0])?, METADATA).await?;
        inverter(snapshot, &segments[0], &metadata, 0).map(|_| Assessment::default())
    }
}

/// The fragments that a segment lists as deleted. Lance ignores their documents in every segment of the index.
async fn hidden_fragments(metadata: &FileReader) -> Result<RoaringBitmap> {
    let batch = metadata.read(0..metadata.rows()).await?;
    let sets = batch.column_by_name(DELETED_FRAGMENTS).and_then(|sets| sets.as_binary_opt::<i32>());
    let Some(bytes) = sets.and_then(|sets| sets.iter().next()?) else { return Ok(RoaringBitmap::new()) };
    Ok(catch_panics(|| RoaringBitmap::deserialize_from(bytes)).map_err(|problem| metadata.damaged(problem))?)
}

/// Rewrites one partition without its dead documents, and returns whether it stays. Without any document it stays if it
/// `is_only` partition of an index of elements, since Lance tells such an index by its partitions.
async fn rebuild_partition(build: &Arc<SegmentBuild>, partition: u64, is_only: bool) -> Result<bool> {
    let [docs_name, lists_name, tokens_name] =
        ["docs", "invert", "tokens"].map(|content| file_name(partition, content));
    let docs = build.open(&docs_name).await?;
    let lists = build.open(&lists_name).await?;
    let tokens = build.open(&tokens_name).await?;
    let (steps, largest_bytes) = steps(build, &lists).await?;
    let held_bytes = BYTES_PER_DOCUMENT * u64::from(docs.rows()) + tokens::COPIES * tokens.size_bytes();
    let _memory = build.reserve(largest_bytes, held_bytes).await?;
    let must_stay = is_only && docs.schema().find_path(&element_column(0)).is_ok();
    let mut writer = must_stay.then(|| build.create(&docs_name, &docs)).transpose()?;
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

#[cfg(any(test, fuzzing))]
pub(crate) fn parse_everything(bytes: &[u8]) {
    let count = bytes.first().map_or(0, |&count| usize::from(count) + 1);
    for format in blocks::BlockFormat::ALL {
        let _ = format.decode(bytes, count.min(format.block_len), &mut [0; 256], &mut [0; 256]);
    }
    let _ = positions::PositionCodec::Packed.decode(bytes, 3 * count, &mut Vec::new());
}
