//! The file of an R-tree's pages: the leaves, and then each level above, whose entries are the pages of the one below.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, StructArray, UInt64Array};
use arrow::datatypes::{DataType, Field, Fields, Float64Type, Schema, UInt64Type};
use lancepack_fragment::{FileReader, FileWriter};
use serde_json::{Value, json};

use super::bounds::Bounds;
use crate::Result;
use crate::build::SegmentBuild;
use crate::files::{batch_of, column, metadata_value, numbers};

pub(crate) const PAGES: &str = "page_data.lance";
pub(crate) const DEFAULT_PAGE_ROWS: u32 = 4096;
pub(super) const ID: &str = "id";
const BOUNDS: &str = "bbox";
/// What the file's metadata calls the sides of the bounds of all entries.
const SIDES: [&str; 4] = ["minx", "miny", "maxx", "maxy"];

/// A rectangle, and the row or the page that it is around.
pub(super) type Entry = (Bounds, u64);

fn sides() -> Fields {
    ["xmin", "ymin", "xmax", "ymax"].into_iter().map(|name| Field::new(name, DataType::Float64, false)).collect()
}

pub(crate) fn schema() -> Schema {
    let extension = [("ARROW:extension:name".to_owned(), "geoarrow.box".to_owned())];
    let bounds = Field::new_struct(BOUNDS, sides(), false).with_metadata(extension.into());
    Schema::new(vec![bounds, Field::new(ID, DataType::UInt64, false)])
}

pub(super) fn leaf_entries(file: &FileReader) -> Result<u32> {
    let count = metadata_value(file, "num_items")?.filter(|&count| count <= file.rows());
    Ok(count.ok_or_else(|| file.damaged("its count of entries does not fit its rows"))?)
}

/// About where the file's entries are.
pub(super) fn recorded_bounds(file: &FileReader) -> Result<Bounds> {
    let record = metadata_value::<Value>(file, BOUNDS)?.unwrap_or_default();
    Ok(Bounds(SIDES.map(|side| record[side].as_f64().unwrap_or(f64::NAN))))
}

pub(super) fn entries_of(file: &FileReader, batch: &RecordBatch) -> Result<Vec<Entry>> {
    let rectangles = column(file, batch, BOUNDS)?.as_struct_opt().map_or(&[][..], StructArray::columns);
    let sides = Vec::from_iter(rectangles.iter().filter_map(|side| side.as_primitive_opt::<Float64Type>()));
    let sides: [_; 4] = sides.try_into().map_err(|_| file.damaged("its rectangles do not have four sides"))?;
    let ids = numbers::<UInt64Type>(file, batch, ID)?.iter().enumerate();
    Ok(ids.map(|(row, &id)| (Bounds(sides.map(|side| side.value(row))), id)).collect())
}

/// Packs entries into full pages, in the order in which they come.
pub(super) struct TreeWriter<'a> {
    build: &'a SegmentBuild,
    template: &'a FileReader,
    writer: FileWriter,
    page_rows: u64,
    /// How many entries the current level has, and the bounds of each of its pages.
    entries: u64,
    pages: Vec<Bounds>,
}

impl<'a> TreeWriter<'a> {
    pub(super) fn create(build: &'a SegmentBuild, template: &'a FileReader) -> Result<Self> {
        let page_rows = metadata_value(template, "page_size")?.unwrap_or(DEFAULT_PAGE_ROWS).max(2).into();
        Ok(Self { build, template, writer: build.create(PAGES, template)?, page_rows, entries: 0, pages: Vec::new() })
    }

    /// The memory that the level above so many leaf entries takes, as it grows and as it is written.
    pub(super) fn held_bytes(&self, entries: u64) -> u64 {
        2 * size_of::<Bounds>() as u64 * (entries / self.page_rows)
    }

    pub(super) async fn push(&mut self, entries: &[Entry]) -> Result<()> {
        self.build.workers.check()?;
        for &(bounds, _) in entries {
            let open = self.pages.pop_if(|_| !self.entries.is_multiple_of(self.page_rows));
            self.pages.push(open.unwrap_or(Bounds::EMPTY).around(bounds));
            self.entries += 1;
        }
        let side = |side| Float64Array::from_iter_values(entries.iter().map(|(bounds, _)| bounds.0[side]));
        let bounds = StructArray::new(sides(), (0..4).map(|each| Arc::new(side(each)) as ArrayRef).collect(), None);
        let ids = UInt64Array::from_iter_values(entries.iter().map(|(_, id)| *id));
        let batch = batch_of(self.template, &[(BOUNDS, Arc::new(bounds)), (ID, Arc::new(ids))])?;
        Ok(self.writer.write(&batch).await?)
    }

    /// Writes the levels above the leaves, up to one that is a single page.
    pub(super) async fn finish(mut self) -> Result<()> {
        self.writer.set_metadata("num_items", self.entries.to_string());
        let mut page_count = 0;
        while self.pages.len() > 1 {
            self.entries = 0;
            for pages in std::mem::take(&mut self.pages).chunks(DEFAULT_PAGE_ROWS as usize) {
                self.push(&Vec::from_iter(pages.iter().copied().zip(page_count..))).await?;
                page_count += pages.len() as u64;
            }
        }
        self.writer.set_metadata("num_pages", (page_count + self.pages.len() as u64).to_string());
        self.writer.set_metadata("page_size", self.page_rows.to_string());
        // JSON has no infinity, and Lance finds nothing in a tree whose bounds it cannot read.
        let all = self.pages.pop().unwrap_or(Bounds::EMPTY).0.map(|side| json!(side.clamp(f64::MIN, f64::MAX)));
        self.writer.set_metadata(BOUNDS, Value::from_iter(SIDES.into_iter().zip(all)).to_string());
        self.build.finish(self.writer, self.template, None).await
    }
}
