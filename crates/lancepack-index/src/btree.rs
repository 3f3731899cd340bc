//! BTREE: values in order with their row ids, cut into pages of equal length, and a lookup of the pages.

use std::num::NonZeroUsize;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, UInt64Array, new_empty_array};
use arrow::compute::{concat, sort, take};
use arrow::datatypes::UInt64Type;
use arrow::error::ArrowError;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use lancepack_core::FileVersion;
use lancepack_core::wire::little_endian;
use lancepack_fragment::{FileReader, FileWriter, Sequel};
use lancepack_store::{Sorted, Store, Workers};
use lancepack_table::{IndexSegment, Snapshot};

use crate::build::{Family, SegmentBuild};
use crate::elements::{ElementKeys, entries_of};
use crate::files::{batch_of, metadata_value, numbers, rows_in};
use crate::keys::Keys;
use crate::rows::{Rows, Scan};
use crate::{Assessment, Error, Result};

pub(crate) const DATA: &str = "page_data.lance";
pub(crate) const LOOKUP: &str = "page_lookup.lance";
pub(crate) const DEFAULT_PAGE_ROWS: usize = 4096;
/// A key is held as an array, as bytes, in the sort and its merge, in a page, and in the lookup as two ends of a page.
const COPIES_OF_KEY: u64 = 20;
/// The lookup is held as the ends of each page, as one batch, and as the encoder's copies of that.
const COPIES_OF_LOOKUP: u64 = 5;

pub(crate) struct BTree;

#[async_trait]
impl Family for BTree {
    async fn rebuild(&self, build: &Arc<SegmentBuild>) -> Result<()> {
        let lookup = build.open(LOOKUP).await?;
        let names = data_files(&lookup)?;
        let first = build.open(names.first().map_or(DATA, String::as_str)).await?;
        let page_rows = metadata_value(&lookup, "batch_size")?.filter(|&rows| rows > 0).unwrap_or(DEFAULT_PAGE_ROWS);
        let is_legacy = build.version_like(&first) == FileVersion::Legacy;
        let mut writer = build.create(DATA, &first)?;
        // In a legacy file a page is a batch.
        writer.set_legacy_batch_rows(NonZeroUsize::new(page_rows).expect("zero was left out"));
        let (rows, bounds, bounds_bytes) = Default::default();
        let mut pages =
            PageWriter { build, writer, template: &first, is_legacy, page_rows, rows, bounds, bounds_bytes };
        if build.adds_rows() {
            write_extended(build, &names, &mut pages).await?;
        } else {
            for (position, name) in names.iter().enumerate() {
                let file = if position == 0 { first.clone() } else { build.open(name).await? };
                let (steps, largest_bytes) = build.steps(&file).await?;
                let _memory = build.reserve(largest_bytes, 4 * largest_bytes).await?;
                let mut batches = build.translated(&file, steps, id_column(&file));
                while let Some((batch, _)) = batches.try_next().await? {
                    pages.push(batch, None).await?;
                }
            }
        }
        let PageWriter { writer, bounds, bounds_bytes, .. } = pages;
        build.finish(writer, &first, None).await?;

        let _memory = build.reserve(0, COPIES_OF_LOOKUP * bounds_bytes).await?;
        let none = new_empty_array(first.schema().to_arrow().field(0).data_type());
        let extreme = |end: usize| {
            let values: Vec<_> = bounds.iter().map(|(ends, _)| ends.slice(end, 1)).chain([none.clone()]).collect();
            concat(&Vec::from_iter(values.iter().map(AsRef::as_ref))).map_err(|error| first.damaged(error))
        };
        let nulls = Arc::new(UInt32Array::from_iter_values(bounds.iter().map(|(_, nulls)| *nulls)));
        let numbers = Arc::new(UInt32Array::from_iter_values(0..bounds.len() as u32));
        let columns = [("min", extreme(0)?), ("max", extreme(1)?), ("null_count", nulls), ("page_idx", numbers)];
        let batch = batch_of(&lookup, &columns)?;
        let mut writer = build.create(LOOKUP, &lookup)?;
        if names != [DATA] {
            writer.set_metadata("range_partitioned", "false");
        }
        writer.write(&batch).await?;
        build.finish(writer, &lookup, None).await
    }

    async fn entries(&self, directory: &Store, names: &[String]) -> Result<u64> {
        rows_in(directory, names, DATA).await
    }

    async fn assess(&self, snapshot: &Snapshot, segments: &[IndexSegment], _: &Workers) -> Result<Assessment> {
        segments.iter().try_for_each(|segment| element_keys(snapshot, segment).map(drop))?;
        Ok(Assessment::default())
    }
}

/// Where the keys are among the fields of an element, if the index is one of list elements.
fn element_keys(snapshot: &Snapshot, segment: &IndexSegment) -> Result<Option<Vec<usize>>> {
    ElementKeys::of(segment).map(|keys| keys.positions(snapshot, segment)).transpose()
}

/// The data files, in the order of their values.
fn data_files(lookup: &FileReader) -> Result<Vec<String>> {
    if metadata_value(lookup, "range_partitioned")? != Some(true) {
        return Ok(vec![DATA.to_owned()]);
    }
    let parts = lookup.schema().metadata("page_num_per_range_partition").unwrap_or_default();
    let parts: Vec<(u64, u32)> = serde_json::from_str(parts).map_err(|error| lookup.damaged(error))?;
    Ok(parts.iter().map(|(id, _)| format!("part_{id}_{DATA}")).collect())
}

fn id_column(file: &FileReader) -> &str {
    file.schema().fields().get(1).map_or("ids", |field| field.name())
}

/// Sorts the old entries together with those of the new rows, and writes them.
async fn write_extended(build: &Arc<SegmentBuild>, names: &[String], pages: &mut PageWriter<'_>) -> Result<()> {
    let template = pages.template;
    let value_field = template.schema().to_arrow().field(0).clone();
    let codec = Arc::new(Keys::new(value_field.data_type()).map_err(|error| build.cannot_extend(error))?);
    build.json_type.get_or_init(|| value_field.data_type().clone());
    let _memory = build.reserve(build.workers.page_bytes(), build.sort_bytes()).await?;
    let mut sorter = build.workers.sorter();
    let mut add = |keys: arrow::row::Rows, ids: &[u64]| {
        keys.iter().zip(ids).try_for_each(|(key, id)| sorter.push(key.data(), &id.to_le_bytes()))
    };
    let carries = build.carries(template);
    for (position, name) in names.iter().enumerate().filter(|_| carries) {
        let file = if position == 0 { template.clone() } else { build.open(name).await? };
        let (steps, largest_bytes) = build.steps(&file).await?;
        let copies = COPIES_OF_KEY / 2 + 2 * build.workers.threads() as u64;
        let is_huge = largest_bytes > 2 * build.step_bytes();
        let _memory =
            build.workers.reserve_input(if is_huge { copies * largest_bytes } else { 0 }, build.job()).await?;
        let mut batches = build.translated(&file, steps, id_column(&file));
        while let Some((batch, _)) = batches.try_next().await? {
            let keys = codec.encode(batch.column(0)).map_err(|error| file.damaged(error))?;
            add(keys, numbers::<UInt64Type>(&file, &batch, id_column(&file))?)?;
        }
    }
    let shared = codec.clone();
    let positions = element_keys(&build.snapshot, &build.segment)?;
    let is_by_element = positions.is_some();
    let encode = move |build: &SegmentBuild, mut rows: Rows| {
        if let Some(positions) = &positions {
            rows = entries_of(rows, positions).map_err(|error| build.cannot_extend(error))?;
        }
        Ok((shared.encode(&rows.values).map_err(|error| build.cannot_extend(error))?, rows.ids))
    };
    // A small element is much larger as an entry.
    let growth = if is_by_element { 4 } else { 1 };
    let step_bytes = build.step_bytes() / 4 / growth;
    let scan = Scan { copies: growth * COPIES_OF_KEY, ..Scan::of(build.unindexed(carries), step_bytes) };
    let mut steps = build.scan(scan, encode);
    while let Some((keys, ids)) = steps.try_next().await? {
        add(keys, &ids)?;
    }

    write_sorted(build, sorter.finish()?, codec, pages).await?;
    if is_by_element { Ok(()) } else { build.check_entry_count(pages.rows as u64) }
}

/// One thread merges the entries, and the others decode their keys and compress them.
async fn write_sorted(
    build: &Arc<SegmentBuild>,
    sorted: Sorted,
    codec: Arc<Keys>,
    pages: &mut PageWriter<'_>,
) -> Result<()> {
    let next_step = async |(build, codec, mut sorted): (Arc<SegmentBuild>, Arc<Keys>, Sorted)| {
        let (mut keys, mut ids) = (codec.none(), Vec::new());
        while let Some((key, id)) = sorted.peek().filter(|_| (keys.size() as u64) < 2 * build.step_bytes()) {
            codec.push(&mut keys, key);
            ids.push(little_endian(id));
            sorted.advance()?;
        }
        let longest_bytes = keys.lengths().max().unwrap_or(0) as u64;
        let huge_bytes = if longest_bytes > build.step_bytes() { COPIES_OF_KEY / 2 * longest_bytes } else { 0 };
        let memory = build.workers.reserve_input(huge_bytes, build.job()).await?;
        Ok::<_, Error>((!ids.is_empty()).then_some(((keys, ids, memory), (build, codec, sorted))))
    };
    let steps = stream::try_unfold((build.clone(), codec.clone(), sorted), next_step);
    let (template, first_sequel) = (pages.template.clone(), pages.writer.sequel()?);
    let mut batches = build.pipeline_of(steps.boxed(), move |build, step| {
        let (template, codec) = (template.clone(), codec.clone());
        let sequel = first_sequel.as_ref().map(Sequel::another).transpose();
        async move {
            let ((keys, ids, memory), mut sequel) = (step?, sequel?);
            let values = codec.decode(&keys).map_err(|error| build.cannot_extend(error))?;
            drop(keys);
            let ids: ArrayRef = Arc::new(UInt64Array::from(ids));
            let columns = [(template.schema().fields()[0].name(), values), (id_column(&template), ids)];
            let batch = batch_of(&template, &columns)?;
            if let Some(sequel) = &mut sequel {
                sequel.write(&batch).await?;
            }
            Ok((batch, sequel, memory))
        }
    });
    while let Some((batch, sequel, _memory)) = batches.try_next().await? {
        pages.push(batch, sequel).await?;
    }
    Ok(())
}

/// Writes sorted entries, and notes what the lookup needs to know of each page of them.
struct PageWriter<'a> {
    build: &'a SegmentBuild,
    writer: FileWriter,
    template: &'a FileReader,
    is_legacy: bool,
    page_rows: usize,
    rows: usize,
    /// The lowest and the highest value of each page so far, and its nulls.
    bounds: Vec<(ArrayRef, u32)>,
    bounds_bytes: u64,
}

impl PageWriter<'_> {
    /// `sequel` has written the batch already, if there is one.
    async fn push(&mut self, batch: RecordBatch, sequel: Option<Sequel>) -> Result<()> {
        let mut start = 0;
        while start < batch.num_rows() {
            let room = self.page_rows - self.rows % self.page_rows;
            let values = batch.column(0).slice(start, room.min(batch.num_rows() - start));
            start += values.len();
            self.note(&values).map_err(|error| self.template.damaged(error))?;
        }
        // The size of the whole lookup is not known yet, so a refusal asks for more than is needed now.
        let budget = self.build.workers.budget();
        if 2 * self.bounds_bytes > budget.free_bytes() {
            budget.check(2 * COPIES_OF_LOOKUP * self.bounds_bytes, self.build.job())?;
        }
        match sequel {
            Some(sequel) => Ok(self.writer.continue_with(sequel).await?),
            None => Ok(self.writer.write(&batch).await?),
        }
    }

    /// Notes the next values, which all belong to one page.
    fn note(&mut self, values: &ArrayRef) -> Result<(), ArrowError> {
        let (mut extremes, mut nulls) = (ends(values, self.is_legacy)?, values.logical_null_count() as u32);
        if let Some((earlier, earlier_nulls)) = self.bounds.pop_if(|_| !self.rows.is_multiple_of(self.page_rows)) {
            self.bounds_bytes -= earlier.get_array_memory_size() as u64;
            extremes = ends(&concat(&[&earlier, &extremes])?, self.is_legacy)?;
            nulls += earlier_nulls;
        }
        self.rows += values.len();
        self.bounds_bytes += extremes.get_array_memory_size() as u64;
        self.bounds.push((extremes, nulls));
        Ok(())
    }
}

/// The lowest and the highest value of a page. A legacy file reads null numbers as zero, so its pages may be out of
/// order, and have to be sorted first.
fn ends(values: &ArrayRef, needs_sorting: bool) -> Result<ArrayRef, ArrowError> {
    let sorted = if needs_sorting { sort(values, None)? } else { values.clone() };
    take(&sorted, &UInt32Array::from(vec![0, values.len() as u32 - 1]), None)
}
