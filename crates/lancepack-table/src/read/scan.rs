//! Reads a table from its first row to its last.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::concat_batches;
use lancepack_fragment::{Field, FragmentFiles, FragmentReader};
use lancepack_rows::RowAddress;

use crate::{Error, Fragment, Result, Sibling, Snapshot};

const BATCH_BYTES: u64 = 8 << 20;

/// A scan that is under way.
pub struct Scan {
    projection: Projection,
    next_fragment: usize,
    open: Option<(Fragment, FragmentReader, roaring::bitmap::IntoIter)>,
    addresses: Vec<RowAddress>,
}

impl Snapshot {
    /// Starts a scan of some top-level columns, or of all. Blobs come as bytes.
    pub async fn scan(&self, columns: Option<&[&str]>) -> Result<Scan> {
        Ok(Scan {
            projection: Projection::new(self, columns).await?,
            next_fragment: 0,
            open: None,
            addresses: Vec::new(),
        })
    }
}

impl Scan {
    /// The next rows, or `None` at the end.
    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let projection = &self.projection;
        loop {
            if let Some((fragment, reader, live)) = &mut self.open {
                let offsets: Vec<_> =
                    live.take(reader.rows_per_batch(&projection.fields, BATCH_BYTES) as usize).collect();
                if !offsets.is_empty() {
                    self.addresses = offsets.iter().map(|&offset| RowAddress::new(fragment.id(), offset)).collect();
                    return projection.read(fragment, reader, &ranges(&offsets)).await.map(Some);
                }
            }
            let Some(fragment) = projection.snapshot.fragments().get(self.next_fragment) else { return Ok(None) };
            let live = projection.snapshot.live_offsets(fragment).await?.into_iter();
            self.open = Some((fragment.clone(), projection.open(fragment).await?, live));
            self.next_fragment += 1;
        }
    }

    /// The address of each row of the last batch.
    pub fn addresses(&self) -> &[RowAddress] {
        &self.addresses
    }
}

/// Some columns of a snapshot, wherever they are stored.
#[derive(Debug)]
pub(crate) struct Projection {
    pub snapshot: Snapshot,
    pub fields: Vec<Field>,
    sibling: Option<Sibling>,
}

impl Projection {
    pub(crate) async fn new(snapshot: &Snapshot, columns: Option<&[&str]>) -> Result<Self> {
        snapshot.check_readable()?;
        let schema = snapshot.schema();
        let find = |name: &&str| {
            let known = || schema.fields().iter().map(|field| field.name().to_owned()).collect();
            schema.field(name).cloned().ok_or_else(|| Error::NoSuchColumn { name: (*name).to_owned(), known: known() })
        };
        let fields = columns.map_or_else(|| Ok(schema.fields().to_vec()), |names| names.iter().map(find).collect())?;
        let sibling = if fields.iter().any(Field::has_blob_storage_class) { snapshot.sibling().await? } else { None };
        Ok(Self { snapshot: snapshot.clone(), fields, sibling })
    }

    pub(crate) async fn empty(&self) -> Result<RecordBatch> {
        Ok(FragmentReader::open(FragmentFiles::new(Vec::new(), 0)).await?.read_values(&self.fields, &[]).await?)
    }

    pub(crate) async fn open(&self, fragment: &Fragment) -> Result<FragmentReader> {
        let mut files = self.snapshot.files_of(fragment)?;
        let wanted = |id: &i32| self.fields.iter().flat_map(Field::descendants).any(|field| field.id() == *id);
        files.files.retain(|file| file.field_ids.iter().any(wanted));
        Ok(FragmentReader::open(files).await?)
    }

    pub(crate) async fn read(
        &self,
        fragment: &Fragment,
        reader: &FragmentReader,
        rows: &[Range<u32>],
    ) -> Result<RecordBatch> {
        let batch = reader.read_values(&self.fields, rows).await?;
        let Some(sibling) = &self.sibling else { return Ok(batch) };
        let (schema, mut columns, _) = batch.into_parts();
        for (field, column) in self.fields.iter().zip(&mut columns).filter(|(field, _)| sibling.holds(field)) {
            let mut batches = Vec::new();
            for slice in sibling.slices(&self.snapshot, fragment, field, rows).await? {
                let reader = FragmentReader::open((*slice.fragment).clone()).await?;
                batches.push(reader.read_values(std::slice::from_ref(field), &slice.rows).await?);
            }
            let schema =
                Arc::new(schema.project(&[schema.index_of(field.name()).unwrap_or(0)]).map_err(|e| self.broken(e))?);
            *column = concat_batches(&schema, &batches).map_err(|error| self.broken(error))?.column(0).clone();
        }
        self.assemble(&schema, columns, rows.iter().map(ExactSizeIterator::len).sum())
    }

    /// Makes a batch with the fields of `template`. A field that is declared not null becomes nullable if it has nulls,
    /// as it does where a fragment has no file for it.
    pub(crate) fn assemble(
        &self,
        template: &arrow::datatypes::Schema,
        columns: Vec<ArrayRef>,
        rows: usize,
    ) -> Result<RecordBatch> {
        let describe = |(field, column): (&Arc<arrow::datatypes::Field>, &ArrayRef)| {
            (**field).clone().with_nullable(field.is_nullable() || column.null_count() > 0)
        };
        let fields: Vec<_> = template.fields().iter().zip(&columns).map(describe).collect();
        let schema = arrow::datatypes::Schema::new_with_metadata(fields, self.snapshot.schema().to_arrow().metadata);
        let options = RecordBatchOptions::new().with_row_count(Some(rows)).with_match_field_names(false);
        RecordBatch::try_new_with_options(Arc::new(schema), columns, &options).map_err(|error| self.broken(error))
    }

    fn broken(&self, error: arrow::error::ArrowError) -> Error {
        Error::damaged(self.snapshot.table().store().uri(), error)
    }
}

/// Joins ascending offsets into ranges.
pub(crate) fn ranges(offsets: &[u32]) -> Vec<Range<u32>> {
    offsets.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[run.len() - 1] + 1).collect()
}
