//! The IVF indices: partitions of row ids and codes in one file, and centroids and any graphs in another.

mod codes;
mod graph;
mod legacy;
mod partitions;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use lancepack_fragment::{FileReader, FileVersion, Store};
use serde_json::Value;

use self::codes::CodeLayout;
pub(crate) use self::legacy::describe as describe_legacy;
pub(crate) use self::partitions::INDEX;
use self::partitions::Layout;
use crate::Result;
use crate::build::{Family, SegmentBuild, split_range};
use crate::files::{filtered, metadata_value, numbers, required_metadata, rows_in};

pub(crate) const AUXILIARY: &str = "auxiliary.idx";
const ROW_ID: &str = "_rowid";
const GRAPHS_KEY: &str = "lance:hnsw";

pub(crate) struct Ivf;

/// The type that `index.idx` names, and its family if we know that type.
pub(crate) fn describe(index: &FileReader) -> (String, Option<&'static dyn Family>) {
    let description = metadata_value::<Value>(index, "lance:index").ok().flatten().unwrap_or_default();
    let name = description["type"].as_str().unwrap_or("VECTOR").to_owned();
    let quantizer = name.strip_prefix("IVF_").map(|rest| rest.trim_start_matches("HNSW").trim_start_matches('_'));
    let is_known =
        matches!(quantizer, Some("" | "FLAT" | "SQ" | "PQ" | "RQ")) && index.version() != FileVersion::Legacy;
    (name, is_known.then_some(&Ivf))
}

impl Family for Ivf {
    fn rebuild<'a>(&self, build: &'a Arc<SegmentBuild>) -> BoxFuture<'a, Result<()>> {
        rebuild(build).boxed()
    }

    fn entries<'a>(&self, directory: &'a Store, names: &'a [String]) -> BoxFuture<'a, Result<u64>> {
        rows_in(directory, names, AUXILIARY).boxed()
    }
}

/// Rows of one partition: all of them, unless its codes are stored row by row.
type Piece = (usize, Range<u32>);

async fn rebuild(build: &Arc<SegmentBuild>) -> Result<()> {
    let file = build.open(AUXILIARY).await?;
    let index = build.open(INDEX).await?;
    let layout = Layout::read(&file).await?;
    let codes = CodeLayout::of(&file)?;
    let row_bytes = file.size_bytes() / u64::from(file.rows().max(1)) + 8;
    let step_rows = (build.step_bytes() / row_bytes).max(1) as u32;
    let mut steps: Vec<Vec<Piece>> = Vec::new();
    for (partition, rows) in layout.rows.iter().enumerate() {
        for rows in split_range(rows.clone(), if codes.is_some() { u32::MAX } else { step_rows }) {
            let joins = |step: &&mut Vec<Piece>| {
                step[step.len() - 1].1.end == rows.start && rows.end - step[0].1.start <= step_rows
            };
            match steps.last_mut().filter(joins) {
                Some(step) => step.push((partition, rows)),
                None => steps.push(vec![(partition, rows)]),
            }
        }
    }
    let largest = steps.iter().flatten().map(|(_, rows)| rows.len() as u64).max().unwrap_or(0);
    let memory = build.reserve(largest * row_bytes, u64::from(file.rows()) / 8).await?;
    let mut writer = build.create(AUXILIARY, &file)?;
    let reader = file.clone();
    let mut translated = build.pipeline(steps, move |build, step| translate(build, reader.clone(), codes, step));
    let mut live_rows: Vec<Vec<BooleanArray>> = vec![Vec::new(); layout.rows.len()];
    while let Some(pieces) = translated.try_next().await? {
        for (partition, batch, is_live) in pieces {
            writer.write(&batch).await?;
            live_rows[partition].push(is_live);
        }
    }
    let lengths: Vec<u32> =
        live_rows.iter().map(|pieces| pieces.iter().map(|is_live| is_live.true_count() as u32).sum()).collect();
    let keeps_all_rows = lengths == layout.record.lengths;
    build.finish(writer, &file, layout.with_lengths(lengths)).await?;
    drop(memory);
    // Edges are positions in a partition, so they hold as long as no row goes.
    match index.schema().metadata(GRAPHS_KEY) {
        Some(_) if !keeps_all_rows => repair_graphs(build, &index, live_rows).await,
        _ => build.copy(INDEX).await,
    }
}

async fn translate(
    build: Arc<SegmentBuild>,
    file: FileReader,
    codes: Option<CodeLayout>,
    step: Vec<Piece>,
) -> Result<Vec<(usize, RecordBatch, BooleanArray)>> {
    let first = step[0].1.start;
    let all = file.read(first..step[step.len() - 1].1.end).await?;
    let translate_piece = |(partition, rows): &Piece| {
        let batch = all.slice((rows.start - first) as usize, rows.len());
        let (ids, is_live) = build.translation.apply(numbers::<UInt64Type>(&file, &batch, ROW_ID)?);
        let mut new = vec![(ROW_ID, ids)];
        new.extend(codes.map(|codes| codes.filter(&file, &batch, &is_live)).transpose()?);
        Ok((*partition, filtered(&file, &batch, &is_live, &new)?, is_live))
    };
    step.iter().map(translate_piece).collect()
}

async fn repair_graphs(build: &Arc<SegmentBuild>, index: &FileReader, live_rows: Vec<Vec<BooleanArray>>) -> Result<()> {
    let layout = Layout::read(index).await?;
    let description: Vec<String> =
        serde_json::from_value(required_metadata(index, GRAPHS_KEY)?).map_err(|error| index.damaged(error))?;
    if (description.len(), layout.rows.len()) != (live_rows.len(), live_rows.len()) {
        return Err(index.damaged("it has other partitions than its vectors").into());
    }
    let largest = layout.rows.iter().map(ExactSizeIterator::len).max().unwrap_or(0) as u64;
    let _memory = build.reserve(2 * largest * (index.size_bytes() / u64::from(index.rows().max(1))), 0).await?;
    let mut writer = build.create(INDEX, index)?;
    let reader = index.clone();
    let partitions = layout.rows.iter().cloned().zip(description).zip(live_rows).collect();
    let mut repaired = build.pipeline(
        partitions,
        move |_, ((rows, description), live_rows): ((Range<u32>, String), Vec<BooleanArray>)| {
            let index = reader.clone();
            async move {
                let batch = index.read(rows).await?;
                let is_live: Vec<bool> = live_rows.iter().flat_map(BooleanArray::values).collect();
                graph::repair(&index, &batch, description, &is_live)
            }
        },
    );
    let mut lengths = Vec::new();
    let mut descriptions = Vec::new();
    while let Some((batch, description)) = repaired.try_next().await? {
        writer.write(&batch).await?;
        lengths.push(batch.num_rows() as u32);
        descriptions.push(description);
    }
    writer.set_metadata(GRAPHS_KEY, Value::from(descriptions).to_string());
    build.finish(writer, index, layout.with_lengths(lengths)).await
}
