//! Writes one Lance file.

use std::num::NonZeroUsize;
use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch};
use bytes::Bytes;
use lancepack_core::FileVersion;
use lancepack_store::{Sink, Store, Workers};

use super::column::ColumnWriter;
use super::legacy::LegacyWriter;
use crate::file::array_layout::as_lists;
use crate::file::branch::Branch;
use crate::file::footer::ALIGNMENT;
use crate::file::page::{Column, Page};
use crate::file::{array_layout, blobs, footer};
use crate::schema::stored_fields;
use crate::{Error, Field, Result, Schema};

/// A finished file, with what a manifest records about it.
#[derive(Debug, Clone, PartialEq)]
pub struct WrittenFile {
    /// The path that the file was created under.
    pub path: String,
    /// The file's format version.
    pub version: FileVersion,
    /// The file's size.
    pub size_bytes: u64,
    /// How many rows the file has.
    pub rows: u64,
    /// The id of the field in each column.
    pub field_ids: Vec<i32>,
}

/// Writes batches to a new file.
pub struct FileWriter {
    path: String,
    pub(crate) schema: Schema,
    version: FileVersion,
    pub(crate) sink: Sink,
    pub(crate) rows: u64,
    buffers: Vec<Range<u64>>,
    /// Each writer with the index of its top-level field, of which it may have only a part.
    pub(crate) columns: Vec<(usize, ColumnWriter)>,
    /// The most that one column may hold back between calls.
    pub(crate) max_buffered_bytes: u64,
    legacy: Option<LegacyWriter>,
}

/// Rows that are in a file's pages, but have no place among its rows until [`FileWriter::continue_with`].
pub struct Sequel(FileWriter);

impl Sequel {
    /// Another sequel of the same file, without rows.
    pub fn another(&self) -> Result<Self> {
        Ok(self.0.sequel()?.expect("the file has one already"))
    }

    /// Writes rows as pages of their own.
    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.0.write(batch).await
    }
}

impl FileWriter {
    /// The length that Lance gives the batches of a legacy file.
    pub const LEGACY_BATCH_ROWS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

    /// Starts a file. The file is unreadable until [`finish`](Self::finish) returns.
    pub fn create(store: &Store, path: &str, schema: Schema, version: FileVersion, workers: &Workers) -> Result<Self> {
        if let Some(field) = schema.fields().iter().find(|field| field.has_blobs()) {
            let problem = "blobs can be rewritten, but not written from batches".to_owned();
            return Err(Error::BadColumn { column: field.name().to_owned(), problem });
        }
        Self::with_sink(Sink::create(store, path, 0, workers)?, path, schema, version, workers, true)
    }

    pub(crate) fn with_sink(
        sink: Sink,
        path: &str,
        mut schema: Schema,
        version: FileVersion,
        workers: &Workers,
        use_fast_paths: bool,
    ) -> Result<Self> {
        // Zone seeds describe the rows of the file that they came from.
        schema.metadata.retain(|key, _| !key.starts_with("lance.seed."));
        let mut columns = Vec::new();
        for (index, field) in schema.fields().iter().enumerate().filter(|_| version != FileVersion::Legacy) {
            for branch in Branch::all_of(field, version) {
                columns.push((
                    index,
                    ColumnWriter::new(branch, version, sink.clone(), workers.page_bytes(), use_fast_paths)?,
                ));
            }
        }
        let max_buffered_bytes = (2 * workers.page_bytes() / columns.len().max(1) as u64).min(workers.page_bytes());
        let legacy = (version == FileVersion::Legacy).then(LegacyWriter::new);
        Ok(Self {
            path: path.to_owned(),
            schema,
            version,
            sink,
            rows: 0,
            buffers: Vec::new(),
            columns,
            max_buffered_bytes,
            legacy,
        })
    }

    /// Sets the length of a legacy file's batches, before its first rows. The default is the length of the first write.
    pub fn set_legacy_batch_rows(&mut self, rows: NonZeroUsize) {
        if let Some(legacy) = &mut self.legacy {
            legacy.batch_rows.get_or_insert(rows.get());
        }
    }

    /// Appends rows whose columns are the schema's, in order.
    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for (index, field) in self.schema.fields().iter().enumerate() {
            let problem = match batch.columns().get(index) {
                Some(array) if !array.data_type().equals_datatype(&field.data_type) => {
                    format!("it should be {}, but the batch has {}", field.data_type, array.data_type())
                }
                Some(array) if array.null_count() > 0 && !field.record.nullable => "it cannot be null".to_owned(),
                Some(_) if batch.num_columns() == self.schema.fields().len() => continue,
                _ => format!("the batch has {} columns instead of {}", batch.num_columns(), self.schema.fields().len()),
            };
            return Err(Error::BadColumn { column: field.name().to_owned(), problem });
        }
        self.write_arrays(batch.columns().to_vec()).await
    }

    /// Appends rows, with an array for each field.
    pub(crate) async fn write_arrays(&mut self, arrays: Vec<ArrayRef>) -> Result<()> {
        let rows = arrays.first().map_or(0, |array| array.len());
        self.rows += rows as u64;
        if let Some(legacy) = &mut self.legacy {
            return legacy.write(&self.sink, &self.schema, &arrays).await;
        }
        for (index, column) in &mut self.columns {
            column.push_array(column.rows_in(&self.schema.fields()[*index], &arrays[*index])?).await?;
            column.release(self.max_buffered_bytes).await?;
        }
        Ok(())
    }

    /// A writer for later rows of this file, which can encode them on another thread. There is none if the file's pages
    /// depend on each other.
    pub fn sequel(&self) -> Result<Option<Sequel>> {
        if self.legacy.is_some() || !self.schema.fields().iter().all(Field::has_independent_pages) {
            return Ok(None);
        }
        let columns = self.columns.iter().map(|(index, column)| Ok((*index, column.sequel()?)));
        Ok(Some(Sequel(Self {
            path: self.path.clone(),
            schema: self.schema.clone(),
            version: self.version,
            sink: self.sink.clone(),
            rows: 0,
            buffers: Vec::new(),
            columns: columns.collect::<Result<_>>()?,
            max_buffered_bytes: 0,
            legacy: None,
        })))
    }

    /// Puts the rows of one of this writer's [sequels](Self::sequel) after its own.
    pub async fn continue_with(&mut self, Sequel(sequel): Sequel) -> Result<()> {
        self.rows += sequel.rows;
        for ((_, column), (_, later)) in self.columns.iter_mut().zip(sequel.columns) {
            column.continue_with(later).await?;
        }
        Ok(())
    }

    /// Adds a global buffer, and returns its index. The first gets 1.
    pub async fn add_buffer(&mut self, bytes: impl Into<Bytes>) -> Result<usize> {
        let bytes = bytes.into();
        if self.legacy.is_some() {
            return Err(Error::UnsupportedFile { file: self.path.clone(), feature: "global buffers in v1".into() });
        }
        let length = bytes.len() as u64;
        let position = self.sink.append_bytes(bytes, ALIGNMENT).await?;
        self.buffers.push(position..position + length);
        Ok(self.buffers.len())
    }

    /// Sets one value of the schema's metadata.
    pub fn set_metadata(&mut self, key: &str, value: impl Into<String>) {
        self.schema.metadata.insert(key.to_owned(), value.into().into_bytes());
    }

    /// Writes the rest of the file, and makes it durable.
    pub async fn finish(mut self) -> Result<WrittenFile> {
        let mut field_ids: Vec<_> =
            stored_fields(self.schema.fields(), self.version).into_iter().map(Field::id).collect();
        if let Some(legacy) = self.legacy.take() {
            field_ids.sort_unstable();
            legacy.finish(&self.sink, &self.schema).await?;
        } else {
            let columns = self.finish_columns().await?;
            assert_eq!(columns.len(), field_ids.len(), "each stored field has one column");
            let schema = self.schema.with_fields(self.schema.fields().iter().map(blobs::recorded_field).collect());
            footer::write(&self.sink, self.version, (schema.to_record(), self.rows), &columns, &self.buffers).await?;
        }
        let size_bytes = self.sink.finish().await?;
        Ok(WrittenFile { path: self.path, version: self.version, size_bytes, rows: self.rows, field_ids })
    }

    /// Finishes each column, and checks that it has a row for each of the file's, or for each item of its lists.
    async fn finish_columns(&mut self) -> Result<Vec<Column>> {
        let mut writers = std::mem::take(&mut self.columns).into_iter().map(|(_, writer)| writer);
        let mut waiting: Vec<_> = self.schema.fields().iter().rev().map(|field| (field, self.rows)).collect();
        let mut columns = Vec::new();
        while let Some((field, mut rows)) = waiting.pop() {
            let has_own_column = !self.version.is_structural();
            if field.is_leaf() || (has_own_column && field.is_list()) {
                let column = writers.next().expect("each has a writer").finish(rows).await?;
                rows = column.pages.iter().filter_map(as_lists).map(|(items, _)| items).sum();
                columns.push(column);
            } else if has_own_column {
                let page = Page { rows, first_row: 0, buffers: Vec::new(), layout: array_layout::structs() };
                columns.push(Column { pages: vec![page], ..Default::default() });
            }
            waiting.extend(field.children.iter().filter(|_| !field.is_leaf()).rev().map(|child| (child, rows)));
        }
        Ok(columns)
    }

    /// Fails if files of this version cannot have one of the schema's fields.
    pub fn check(schema: &Schema, version: FileVersion) -> Result<()> {
        let fields = schema.fields().iter().filter(|_| version != FileVersion::Legacy);
        let mut branches = fields.flat_map(|field| Branch::all_of(field, version));
        branches.try_for_each(|branch| ColumnWriter::check(&branch, version))
    }
}
