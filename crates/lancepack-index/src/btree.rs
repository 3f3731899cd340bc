//! BTREE: values in order with their row ids, cut into pages of equal length, and a lookup of the pages.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, UInt64Array, new_empty_array};
use arrow::compute::{concat, concat_batches, sort, take};
use arrow::datatypes::UInt64Type;
use arrow::error::ArrowError;
use async_trait::async_trait;
use futures::TryStreamExt;
use lancepack_core::FileVersion;
use lancepack_core::wire::little_endian;
use lancepack_fragment::{FileReader, FileWriter};
use lancepack_store::Store;

use crate::Result;
use crate::build::{Family, SegmentBuild};
use crate::files::{batch_of, metadata_value, numbers, rows_in};
use crate::keys::Keys;
use crate::rows::{Rows, Scan};

pub(crate) const DATA: &str = "page_data.lance";
pub(crate) const LOOKUP: &str = "page_lookup.lance";
pub(crate) const DEFAULT_PAGE_ROWS: usize = 4096;

pub(crate) struct BTree;

#[async_trait]
impl Family for BTree {
    async fn rebuild(&self, build: &Arc<SegmentBuild>) -> Result<()> {
        let lookup = build.open(LOOKUP).await?;
        let names = data_files(&lookup)?;
        let first = build.open(names.first().map_or(DATA, String::as_str)).await?;
        let page_rows = metadata_value(&lookup, "batch_size")?.filter(|&rows| rows > 0).unwrap_or(DEFAULT_PAGE_ROWS);
        let is_legacy = build.version_like(&first) == FileVersion::Legacy;
        let writer = build.create(DATA, &first)?;
        let mut pages = PageWriter { writer, template: &first, is_legacy, page_rows, rest: None, bounds: Vec::new() };
        if build.adds_rows() {
            write_extended(build, &names, &mut pages).await?;
        } else {
            for (position, name) in names.iter().enumerate() {
                let file = if position == 0 { first.clone() } else { build.open(name).await? };
                let (steps, largest_bytes) = build.steps(&file).await?;
                let _memory = build.reserve(largest_bytes, 0).await?;
                let mut batches = build.translated(&file, steps, id_column(&file));
                while let Some((batch, _)) = batches.try_next().await? {
                    pages.push(batch).await?;
                }
            }
        }
        if let Some(rest) = pages.rest.take() {
            pages.write(&rest).await?;
        }
        let PageWriter { writer, bounds, .. } = pages;
        build.finish(writer, &first, None).await?;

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
        let mut batches = build.translated(&file, build.steps(&file).await?.0, id_column(&file));
        while let Some((batch, _)) = batches.try_next().await? {
            let keys = codec.encode(batch.column(0)).map_err(|error| file.damaged(error))?;
            add(keys, numbers::<UInt64Type>(&file, &batch, id_column(&file))?)?;
        }
    }
    let shared = codec.clone();
    let encode = move |build: &SegmentBuild, rows: Rows| {
        Ok((shared.encode(&rows.values).map_err(|error| build.cannot_extend(error))?, rows.ids))
    };
    let mut steps = build.scan(Scan::of(build.unindexed(carries), build.step_bytes() / 4), encode);
    while let Some((keys, ids)) = steps.try_next().await? {
        add(keys, &ids)?;
    }

    let mut sorted = sorter.finish()?;
    let mut entries = 0;
    while sorted.peek().is_some() {
        build.workers.check()?;
        let mut keys = codec.none();
        let mut ids = Vec::new();
        while let Some((key, id)) = sorted.peek().filter(|_| (keys.size() as u64) < build.step_bytes()) {
            codec.push(&mut keys, key);
            ids.push(little_endian(id));
            sorted.advance()?;
        }
        entries += ids.len() as u64;
        let values = codec.decode(&keys).map_err(|error| build.cannot_extend(error))?;
        pages
            .push(batch_of(
                template,
                &[(value_field.name(), values), (id_column(template), Arc::new(UInt64Array::from(ids)))],
            )?)
            .await?;
    }
    build.check_entry_count(entries)
}

/// Cuts sorted entries into pages of equal length, and notes what the lookup needs to know of each.
struct PageWriter<'a> {
    writer: FileWriter,
    template: &'a FileReader,
    is_legacy: bool,
    page_rows: usize,
    /// Rows that do not fill a page yet.
    rest: Option<RecordBatch>,
    /// The lowest and the highest value of each page, and its nulls.
    bounds: Vec<(ArrayRef, u32)>,
}

impl PageWriter<'_> {
    async fn push(&mut self, mut batch: RecordBatch) -> Result<()> {
        if let Some(rest) = self.rest.take() {
            let head = batch.slice(0, batch.num_rows().min(self.page_rows - rest.num_rows()));
            batch = batch.slice(head.num_rows(), batch.num_rows() - head.num_rows());
            let page = concat_batches(&rest.schema(), [&rest, &head]).map_err(|error| self.template.damaged(error))?;
            if page.num_rows() < self.page_rows {
                self.rest = Some(page);
                return Ok(());
            }
            self.write(&page).await?;
        }
        let whole = batch.num_rows() / self.page_rows * self.page_rows;
        self.rest = (whole < batch.num_rows()).then(|| batch.slice(whole, batch.num_rows() - whole));
        self.write(&batch.slice(0, whole)).await
    }

    /// Writes whole pages, or the last one.
    async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let is_legacy = self.is_legacy;
        for start in (0..batch.num_rows()).step_by(self.page_rows) {
            let page = batch.slice(start, self.page_rows.min(batch.num_rows() - start));
            let ends = ends(page.column(0), is_legacy).map_err(|error| self.template.damaged(error))?;
            self.bounds.push((ends, page.column(0).logical_null_count() as u32));
            // In a legacy file a page is a batch.
            if is_legacy {
                self.writer.write(&page).await?;
            }
        }
        if !is_legacy {
            self.writer.write(batch).await?;
        }
        Ok(())
    }
}

/// The lowest and the highest value of a page. A legacy file reads null numbers as zero, so its pages may be out of
/// order, and have to be sorted first.
fn ends(values: &ArrayRef, needs_sorting: bool) -> Result<ArrayRef, ArrowError> {
    let sorted = if needs_sorting { sort(values, None)? } else { values.clone() };
    take(&sorted, &UInt32Array::from(vec![0, values.len() as u32 - 1]), None)
}
