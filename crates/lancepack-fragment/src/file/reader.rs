//! Reads one Lance file.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_empty_array};
use bytes::Bytes;
use lance_encoding::format::pb::array_encoding::ArrayEncoding;
use prost::Message;

use super::footer::{Footer, Tail};
use super::legacy::LegacyFile;
use super::page::{Column, Layout};
use super::{page_by_page, wide_keys};
use crate::size::{self, Batch, RowSizes};
use crate::store::Source;
use crate::wire::SchemaRecord;
use crate::{Field, FileVersion, Result, Schema, Store};

const LOCAL_FIELDS_AT_ONCE: usize = 8;

/// The columns of a file, addressed by the field ids of a schema that comes from elsewhere.
#[derive(Debug)]
pub(crate) struct FileColumns {
    pub source: Source,
    pub version: FileVersion,
    body: Body,
    column_of: HashMap<i32, usize>,
}

#[derive(Debug)]
enum Body {
    Legacy(LegacyFile),
    Paged(Footer),
}

impl FileColumns {
    /// `columns` pairs with `field_ids`. Old writers leave it empty, which means in order.
    pub(crate) async fn open(source: Source, field_ids: &[i32], columns: &[i32]) -> Result<Self> {
        let (tail, version) = Tail::read(&source).await?;
        let body = match version {
            FileVersion::Legacy => Body::Legacy(LegacyFile::open(&source, tail).await?),
            _ => Body::Paged(Footer::read(tail).await?),
        };
        let mut file = Self { source, version, body, column_of: HashMap::new() };
        file.assign(field_ids, columns);
        Ok(file)
    }

    fn assign(&mut self, field_ids: &[i32], columns: &[i32]) {
        // A legacy page table has a row for every id from the file's first on, whether or not the file has it.
        let first_id =
            field_ids.iter().copied().enumerate().find(|(_, id)| *id >= 0).map_or(0, |(at, id)| id - at as i32);
        let column = |(position, &id): (usize, &i32)| {
            let column = match (&self.body, columns.get(position)) {
                (Body::Legacy(_), _) => id.checked_sub(first_id)?,
                (_, Some(&column)) => column,
                (_, None) => position as i32,
            };
            Some((id, usize::try_from(column).ok()?)).filter(|_| id >= 0)
        };
        self.column_of = field_ids.iter().enumerate().filter_map(column).collect();
    }

    pub(crate) fn rows(&self) -> u64 {
        match &self.body {
            Body::Legacy(file) => file.rows(),
            Body::Paged(footer) => footer.rows,
        }
    }

    pub(crate) fn has(&self, field: &Field) -> bool {
        self.column_of.contains_key(&field.id())
    }

    pub(super) fn index_of(&self, field: &Field) -> Result<usize> {
        let missing = || self.source.damaged(format_args!("it has no column for {:?}", field.name()));
        self.column_of.get(&field.id()).copied().ok_or_else(missing)
    }

    fn column_at(&self, index: usize) -> Result<Column> {
        let Body::Paged(footer) = &self.body else { return Ok(Column::default()) };
        let bytes =
            footer.columns.get(index).ok_or_else(|| self.source.damaged(format!("it has no column {index}")))?;
        Column::parse(bytes, self.version, &self.source)
    }

    /// The pages of a stored field. A legacy file has none.
    pub(crate) fn column(&self, field: &Field) -> Result<Column> {
        let column = self.column_at(self.index_of(field)?)?;
        let has_wrong_length = match field.record.parent_id < 0 {
            true => self.version != FileVersion::Legacy && column.rows() != self.rows(),
            // Under a fixed-size list of structs, a column has several rows for each of the file's.
            false if self.version.is_structural() => {
                column.rows() < self.rows() || !column.rows().is_multiple_of(self.rows())
            }
            false => false,
        };
        match has_wrong_length {
            true => Err(self.source.damaged(format_args!("column {:?} has the wrong length", field.name()))),
            false => Ok(column),
        }
    }

    /// Checks every column's metadata, and returns the bytes of the columns that none of `fields` uses.
    pub(crate) async fn unused_bytes(&self, fields: &[Field]) -> Result<u64> {
        let stored = || fields.iter().flat_map(Field::descendants).filter(|field| self.has(field));
        let used: std::collections::HashSet<_> = stored().map(|field| self.index_of(field)).collect::<Result<_>>()?;
        let footer = match &self.body {
            Body::Legacy(file) => {
                let columns = self.column_of.values().max().map_or(0, |last| last + 1);
                return file.unused_bytes(&self.source, columns, &used).await;
            }
            Body::Paged(footer) => footer,
        };
        let (mut paged_bytes, mut unused_bytes) = (0, 0);
        for index in 0..footer.columns.len() {
            let bytes = self.column_at(index)?.size_bytes();
            paged_bytes += bytes;
            unused_bytes += if used.contains(&index) { 0 } else { bytes };
        }
        // What lies between the pages is blobs. If no blob column is left, they were dropped.
        let between_bytes = self.source.size_bytes().saturating_sub(paged_bytes);
        let dropped_blobs =
            unused_bytes > 0 && between_bytes > paged_bytes.max(1 << 20) && !stored().any(Field::is_blob);
        Ok(unused_bytes + if dropped_blobs { between_bytes } else { 0 })
    }

    /// Decodes ascending `rows` of `fields`, all of whose leaves this file has.
    pub(crate) async fn read(&self, fields: &[Field], rows: &[Range<u32>]) -> Result<Vec<ArrayRef>> {
        if rows.last().is_some_and(|last| u64::from(last.end) > self.rows()) {
            return Err(self.source.damaged(format_args!("it has only {} rows", self.rows())));
        }
        if fields.is_empty() || rows.iter().all(Range::is_empty) {
            return Ok(fields.iter().map(|field| new_empty_array(&field.data_type)).collect());
        }
        if let Body::Legacy(file) = &self.body {
            let mut arrays = Vec::new();
            for field in fields {
                arrays.push(file.read(self, field, rows).await?);
            }
            return Ok(arrays);
        }
        let mut arrays = Vec::with_capacity(fields.len());
        let mut decoded = 0;
        for (position, field) in fields.iter().enumerate() {
            if page_by_page::is_needed(self, field, rows)? {
                arrays.extend(self.decode(&fields[decoded..position], rows).await?);
                arrays.push(page_by_page::read(self, field, rows).await?);
                decoded = position + 1;
            }
        }
        arrays.extend(self.decode(&fields[decoded..], rows).await?);
        Ok(arrays)
    }

    pub(super) async fn decode(&self, fields: &[Field], rows: &[Range<u32>]) -> Result<Vec<ArrayRef>> {
        // The codec reads every column before it decodes any. A disk gains nothing by that, and memory is reused.
        let mut arrays = Vec::with_capacity(fields.len());
        for fields in fields.chunks(if self.source.is_remote() { usize::MAX } else { LOCAL_FIELDS_AT_ONCE }) {
            let mut columns = (Vec::new(), Vec::new());
            fields.iter().try_for_each(|field| self.describe(field, &mut columns))?;
            let wide = (self.version == FileVersion::V2_0).then(|| wide_keys::widen(fields, &mut columns)).flatten();
            let decoded = super::codec::decode(&self.source, wide.as_deref().unwrap_or(fields), columns, rows).await?;
            for (field, array) in fields.iter().zip(decoded) {
                arrays.push(if wide.is_some() { wide_keys::narrow(&self.source, field, array)? } else { array });
            }
        }
        Ok(arrays)
    }

    pub(crate) async fn legacy_sizes(&self, field: &Field, span: Range<u64>, target_bytes: u64) -> Result<RowSizes> {
        let Body::Legacy(file) = &self.body else { unreachable!("the caller checked the version") };
        file.sizes(self, field, span, target_bytes).await
    }

    /// Fails if Lance would misplace the rows of a legacy file.
    pub(crate) fn check_batches(&self) -> Result<()> {
        match &self.body {
            Body::Legacy(file) if !file.has_even_batches() => Err(self.source.damaged(
                "its batches differ in length, so Lance would delete the wrong rows from it; \
                 `lancepack compact --force-rewrite` mends that",
            )),
            _ => Ok(()),
        }
    }

    fn describe(&self, field: &Field, out: &mut (Vec<Column>, Vec<u32>)) -> Result<()> {
        if field.is_leaf() || !self.version.is_structural() {
            let column = self.column(field)?;
            out.1.push(out.0.len() as u32);
            // The first 2.0 writers stored strings as lists, with their bytes in the next column.
            let is_list = |layout: &Layout| matches!(layout, Layout::Array(array) if matches!(array.array_encoding, Some(ArrayEncoding::List(_))));
            let has_bytes_column = field.is_leaf() && column.pages.first().is_some_and(|page| is_list(&page.layout));
            out.0.push(column);
            if has_bytes_column {
                out.0.push(self.column_at(self.index_of(field)? + 1)?);
            }
        }
        field.children.iter().filter(|_| !field.is_leaf()).try_for_each(|child| self.describe(child, out))
    }
}

/// The fields that have a column of their own in a file of this version, in column order.
pub(crate) fn stored_fields(fields: &[Field], version: FileVersion) -> Vec<&Field> {
    let below = |field| -> Vec<&Field> {
        let field: &Field = field;
        match field.is_leaf() && (version != FileVersion::Legacy || field.children.is_empty()) {
            true => vec![field],
            false if version.is_structural() => stored_fields(&field.children, version),
            false => [vec![field], stored_fields(&field.children, version)].concat(),
        }
    };
    fields.iter().flat_map(below).collect()
}

/// A file that is read by its own schema, as the files of an index are. Clones share it.
///
/// A table's data files go through [`FragmentReader`](crate::FragmentReader) instead, which knows renamed and
/// dropped columns, and blobs.
#[derive(Debug, Clone)]
pub struct FileReader {
    columns: Arc<FileColumns>,
    schema: Arc<Schema>,
    arrow_schema: Arc<OnceLock<arrow::datatypes::SchemaRef>>,
}

impl FileReader {
    /// Opens a file of any version.
    pub async fn open(store: &Store, path: &str) -> Result<Self> {
        let source = Source::open(store, path, None, 256 << 10).await?;
        let mut columns = FileColumns::open(source.clone(), &[], &[]).await?;
        let record = match &columns.body {
            Body::Legacy(file) => file.schema(&source).await?,
            Body::Paged(footer) => footer.schema.clone(),
        };
        let record = SchemaRecord::decode(record).map_err(|error| source.damaged(error))?;
        let mut schema = Schema::from_record(record, &source.name())?;
        if columns.version == FileVersion::Legacy {
            schema = super::legacy::load_dictionaries(&schema, &source).await?;
        }
        let ids: Vec<_> = stored_fields(schema.fields(), columns.version).into_iter().map(Field::id).collect();
        columns.assign(&ids, &[]);
        if u32::try_from(columns.rows()).is_err() {
            return Err(source.damaged("it claims more than 2^32 rows"));
        }
        Ok(Self { columns: Arc::new(columns), schema: Arc::new(schema), arrow_schema: Arc::default() })
    }

    /// The file's schema, with its metadata.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The file's version.
    pub fn version(&self) -> FileVersion {
        self.columns.version
    }

    /// How many rows the file has.
    pub fn rows(&self) -> u32 {
        self.columns.rows() as u32
    }

    /// The file's size.
    pub fn size_bytes(&self) -> u64 {
        self.columns.source.size_bytes()
    }

    /// The file's absolute path or URI.
    pub fn name(&self) -> String {
        self.columns.source.name()
    }

    /// An error that names this file.
    pub fn damaged(&self, problem: impl std::fmt::Display) -> crate::Error {
        self.columns.source.damaged(problem)
    }

    /// Reads a range of rows.
    pub async fn read(&self, rows: Range<u32>) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len())).with_match_field_names(false);
        let arrays = self.columns.read(self.schema.fields(), &[rows]).await?;
        let schema = self.arrow_schema.get_or_init(|| Arc::new(self.schema.to_arrow())).clone();
        RecordBatch::try_new_with_options(schema, arrays, &options).map_err(|error| self.damaged(error))
    }

    /// Cuts the file into batches that decode to about `target_bytes`, each a single range. It decodes nothing.
    pub async fn batches(&self, target_bytes: u64) -> Result<Vec<Batch>> {
        let mut columns = Vec::new();
        for field in self.schema.fields() {
            columns.extend(size::measure(&self.columns, field, 0..self.rows().into(), target_bytes).await?);
        }
        Ok(size::batches(&columns, &[0..self.rows(); 1], target_bytes))
    }

    /// Reads a range of rows of one column.
    pub async fn read_column(&self, name: &str, rows: Range<u32>) -> Result<ArrayRef> {
        let field = self.schema.field(name).ok_or_else(|| self.damaged(format_args!("it has no column {name:?}")))?;
        Ok(self.columns.read(std::slice::from_ref(field), &[rows]).await?.remove(0))
    }

    /// How many global buffers there are. Buffer 0 holds the schema.
    pub fn buffer_count(&self) -> usize {
        if let Body::Paged(footer) = &self.columns.body { footer.buffers.len() } else { 0 }
    }

    /// Reads a global buffer.
    pub async fn buffer(&self, index: usize) -> Result<Bytes> {
        match &self.columns.body {
            Body::Paged(footer) if index < footer.buffers.len() => {
                self.columns.source.read(footer.buffers[index].clone()).await
            }
            _ => Err(self.damaged(format_args!("it has no global buffer {index}"))),
        }
    }
}
