//! Reads the rows of one Lance file, of any version.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_empty_array};
use bytes::Bytes;
use lancepack_core::FileVersion;
use lancepack_core::wire::SchemaRecord;
use lancepack_store::{KeptWhole, Source, Store, Workers};
use prost::Message;
use tokio::sync::OnceCell;

use crate::file::decode::decode;
use crate::file::footer::REMOTE_TAIL_BYTES;
use crate::file::{Body, FileColumns, page_by_page};
use crate::schema::stored_fields;
use crate::size::Batch;
use crate::{Error, Field, Result, Schema, size};

impl FileColumns {
    /// Decodes ascending `rows` of `fields`, all of whose leaves this file has.
    pub(crate) async fn read(&self, fields: &[Field], rows: &[Range<u32>]) -> Result<Vec<ArrayRef>> {
        if rows.last().is_some_and(|last| u64::from(last.end) > self.rows()) {
            return Err(self.source.damaged(format!("it has only {} rows", self.rows())));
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
                arrays.extend(decode(self, &fields[decoded..position], rows).await?);
                arrays.push(page_by_page::read(self, field, rows).await?);
                decoded = position + 1;
            }
        }
        arrays.extend(decode(self, &fields[decoded..], rows).await?);
        Ok(arrays)
    }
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
    /// Set if all rows are to be read.
    whole: Option<Arc<(Workers, OnceCell<Option<KeptWhole>>)>>,
}

/// A global buffer up to this size stays in memory once it has been fetched from a bucket.
const KEPT_BUFFER_BYTES: u64 = 64 << 10;

impl FileReader {
    /// Opens a file of any version.
    pub async fn open(store: &Store, path: &str) -> Result<Self> {
        let source = Source::open(store, path, None, REMOTE_TAIL_BYTES).await?;
        let mut columns = FileColumns::open(source.clone(), &[], &[]).await?;
        let record = match &columns.body {
            Body::Legacy(file) => file.schema(&source).await?,
            Body::Paged(footer) => footer.schema(&source).await?,
        };
        let record = SchemaRecord::decode(record).map_err(|error| source.damaged(error))?;
        let mut schema = Schema::from_record(record, &source.name()).map_err(|error| match error {
            // A table with a type that we do not know is refused at its manifest, before any of its files is opened.
            Error::BadColumn { column, problem } => source.damaged(format!("of its column {column:?}, {problem}")),
            other => other,
        })?;
        if columns.version == FileVersion::Legacy {
            schema = schema.load_legacy_dictionaries(&source).await?;
        }
        let ids: Vec<_> = stored_fields(schema.fields(), columns.version).into_iter().map(Field::id).collect();
        columns.assign(&ids, &[]);
        if u32::try_from(columns.rows()).is_err() {
            return Err(source.damaged("it claims more than 2^32 rows"));
        }
        Ok(Self { columns: Arc::new(columns), schema: Arc::new(schema), arrow_schema: Arc::default(), whole: None })
    }

    /// Says that if any rows are read, all will be. The first read then fetches all of a remote file, if `workers` have
    /// spare memory for it.
    #[must_use]
    pub fn for_all_rows(self, workers: &Workers) -> Self {
        Self { whole: Some(Arc::new((workers.clone(), OnceCell::new()))), ..self }
    }

    async fn fetch_whole(&self) -> Result<()> {
        if let Some((workers, kept)) = self.whole.as_deref() {
            kept.get_or_try_init(|| self.columns.source.keep_whole(workers)).await?;
        }
        Ok(())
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
    pub fn damaged(&self, problem: impl Into<lancepack_core::Cause>) -> crate::Error {
        self.columns.source.damaged(problem)
    }

    /// Reads a range of rows.
    pub async fn read(&self, rows: Range<u32>) -> Result<RecordBatch> {
        self.fetch_whole().await?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len())).with_match_field_names(false);
        let arrays = self.columns.read(self.schema.fields(), &[rows]).await?;
        let schema = self.arrow_schema.get_or_init(|| Arc::new(self.schema.to_arrow())).clone();
        RecordBatch::try_new_with_options(schema, arrays, &options).map_err(|error| self.damaged(error))
    }

    /// Cuts the file into batches that decode to about `target_bytes`, each a single range. It decodes nothing.
    pub async fn batches(&self, target_bytes: u64) -> Result<Vec<Batch>> {
        self.fetch_whole().await?;
        let mut columns = Vec::new();
        for field in self.schema.fields() {
            columns.extend(size::measure(&self.columns, field, 0..self.rows().into(), target_bytes).await?);
        }
        Ok(size::cut_into_batches(&columns, &[0..self.rows(); 1], target_bytes))
    }

    /// Reads a range of rows of one column.
    pub async fn read_column(&self, name: &str, rows: Range<u32>) -> Result<ArrayRef> {
        let field = self.schema.field(name).ok_or_else(|| self.damaged(format!("it has no column {name:?}")))?;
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
                let (source, buffer) = (&self.columns.source, &footer.buffers[index]);
                if buffer.end - buffer.start <= KEPT_BUFFER_BYTES {
                    source.keep(std::slice::from_ref(buffer)).await?;
                }
                source.read(buffer.clone()).await
            }
            _ => Err(self.damaged(format!("it has no global buffer {index}"))),
        }
    }
}
