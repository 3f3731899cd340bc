//! Reads a fragment as a table sees it: columns matched by field id across its data files.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder};
use lancepack_core::{FileVersion, catch_panics};
use lancepack_store::{Source, Store};

use crate::file::{FileColumns, blobs};
use crate::size::{self, Batch, RowSizes};
use crate::{Error, Field, Result, nested};

/// Where one data file is, and which fields it has.
#[derive(Debug, Clone)]
pub struct DataFileRef {
    /// The directory of data files.
    pub directory: Store,
    /// The file's path in `directory`.
    pub path: String,
    /// The file's size, if it is known.
    pub size_bytes: Option<u64>,
    /// The ids of the fields that the file stores.
    pub field_ids: Vec<i32>,
    /// The column of each field, or -1. If the list is empty, the columns are in the order of the fields.
    pub columns: Vec<i32>,
    /// The base path that the directory belongs to, if it is not the table's own.
    pub base_id: Option<u32>,
}

impl DataFileRef {
    /// A file whose columns hold `field_ids` in order.
    pub fn new(directory: Store, path: impl Into<String>, field_ids: Vec<i32>) -> Self {
        Self { directory, path: path.into(), size_bytes: None, field_ids, columns: Vec::new(), base_id: None }
    }
}

/// The files of one fragment.
#[derive(Debug, Clone)]
pub struct FragmentFiles {
    /// The data files. A field that none of them has reads as null.
    pub files: Vec<DataFileRef>,
    /// How many rows each file has.
    pub physical_rows: u32,
    /// The table's root under `None` and its base paths, which blobs may refer to.
    pub bases: Arc<BTreeMap<Option<u32>, Store>>,
}

impl FragmentFiles {
    /// A fragment whose blobs, if any, refer to no base path.
    pub fn new(files: Vec<DataFileRef>, physical_rows: u32) -> Self {
        Self { files, physical_rows, bases: Arc::default() }
    }

    /// Each file as a fragment by itself, so that damage to one does not hide the others.
    pub fn each_alone(mut self) -> Vec<Self> {
        let files = std::mem::take(&mut self.files);
        files.into_iter().map(|file| Self { files: vec![file], ..self.clone() }).collect()
    }

    /// Whether any file has a part of `field`.
    pub fn has(&self, field: &Field) -> bool {
        field.descendants().any(|field| self.files.iter().any(|file| file.field_ids.contains(&field.id())))
    }
}

/// What one top-level column takes in a fragment's files, without any blobs.
#[derive(Debug, Clone, Copy, Default)]
pub struct ColumnBytes {
    /// The bytes of its pages.
    pub bytes: u64,
    /// The part of them that was written under other `lance-encoding:*` settings than the column has now.
    pub outdated_bytes: u64,
}

/// An open fragment.
#[derive(Debug)]
pub struct FragmentReader {
    pub(crate) layout: FragmentFiles,
    pub(crate) files: Vec<FileColumns>,
}

impl FragmentReader {
    /// Opens each file, and checks its size and row count.
    pub async fn open(fragment: FragmentFiles) -> Result<Self> {
        Self::open_preloading(fragment, 0).await
    }

    pub(crate) async fn open_preloading(layout: FragmentFiles, preload_bytes: u64) -> Result<Self> {
        let mut files = Vec::with_capacity(layout.files.len());
        for file in &layout.files {
            let source = Source::open(&file.directory, &file.path, file.size_bytes, preload_bytes).await?;
            let columns = FileColumns::open(source, &file.field_ids, &file.columns).await?;
            if columns.rows() != u64::from(layout.physical_rows) {
                let problem = format!("it has {} rows, and its fragment {}", columns.rows(), layout.physical_rows);
                return Err(columns.source.damaged(problem));
            }
            files.push(columns);
        }
        Ok(Self { layout, files })
    }

    /// How many rows a data file has, whatever its fragment says.
    pub async fn count_rows(file: &DataFileRef) -> Result<u64> {
        let source = Source::open(&file.directory, &file.path, file.size_bytes, 0).await?;
        Ok(FileColumns::open(source, &file.field_ids, &file.columns).await?.rows())
    }

    /// Checks the metadata of every column, and returns the bytes of the columns that `fields` do not use.
    pub async fn unused_bytes(&self, fields: &[Field]) -> Result<u64> {
        let mut bytes = 0;
        for file in &self.files {
            bytes += file.unused_bytes(fields).await?;
        }
        Ok(bytes)
    }

    /// What each of `fields` takes.
    pub async fn column_bytes(&self, fields: &[Field]) -> Result<Vec<ColumnBytes>> {
        let mut columns = vec![ColumnBytes::default(); fields.len()];
        for file in &self.files {
            let sizes = file.column_sizes().await?;
            let size = |stored: &Field| Some(*sizes.get(file.has(stored).then(|| file.index_of(stored))?.ok()?)?);
            for (column, field) in columns.iter_mut().zip(fields) {
                column.bytes += field.descendants().filter_map(size).sum::<u64>();
                column.outdated_bytes += file.written_otherwise(field).await?.into_iter().filter_map(size).sum::<u64>();
            }
        }
        Ok(columns)
    }

    /// Whether some file has a leaf of `field`, a top-level field or a part of one, under other settings than it has.
    pub(crate) async fn has_outdated_pages(&self, field: &Field) -> Result<bool> {
        for file in &self.files {
            if !file.written_otherwise(field).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// About how much of its files the reader holds in memory, if they are all in an object store.
    pub fn remote_footer_bytes(&self) -> Option<u64> {
        let of_file = |file: &FileColumns| file.source.is_remote().then(|| file.footer_bytes());
        self.files.iter().map(of_file).sum()
    }

    /// The index of the file that has a leaf.
    pub(crate) fn file_of(&self, leaf: &Field) -> Option<usize> {
        self.files.iter().position(|file| file.has(leaf))
    }

    /// The part of `field` that one file has.
    pub(crate) fn part_in(&self, index: usize, field: &Field) -> Option<Field> {
        field.pruned(&|leaf| self.file_of(leaf) == Some(index))
    }

    /// Reads ascending ranges of physical rows as they are stored. A blob comes back as its descriptor.
    pub async fn read(&self, fields: &[Field], rows: &[Range<u32>]) -> Result<Vec<ArrayRef>> {
        let count = rows.iter().map(ExactSizeIterator::len).sum();
        let mut parts: Vec<Vec<(Field, ArrayRef)>> = vec![Vec::new(); fields.len()];
        for (index, file) in self.files.iter().enumerate() {
            let present = fields.iter().enumerate().filter_map(|(at, field)| Some((at, self.part_in(index, field)?)));
            let (positions, present): (Vec<_>, Vec<_>) = present.unzip();
            let stored = present.iter().map(|field| blobs::stored_field(field, file)).collect::<Result<Vec<_>>>()?;
            for ((at, field), array) in positions.into_iter().zip(present).zip(file.read(&stored, rows).await?) {
                let array = catch_panics(|| blobs::to_descriptors(&field, array))
                    .map_err(|problem| file.source.damaged(problem))?;
                parts[at].push((field, array));
            }
        }
        let merge = |(field, parts): (&Field, &Vec<(Field, ArrayRef)>)| {
            let parts: Vec<_> = parts.iter().map(|(part, array)| (part, array.clone())).collect();
            catch_panics(|| nested::merge(field, &parts, count)).map_err(|problem| self.damaged(problem))
        };
        fields.iter().zip(&parts).map(merge).collect()
    }

    pub(crate) async fn read_survivors(&self, field: &Field, rows: &[Range<u32>]) -> Result<ArrayRef> {
        Ok(self.read_survivors_of(std::slice::from_ref(field), rows).await?.remove(0))
    }

    /// Reads the rows of a [batch](Self::batches). The codec pays for each range, so many short ranges are read as one
    /// range and then filtered.
    pub(crate) async fn read_survivors_of(&self, fields: &[Field], rows: &[Range<u32>]) -> Result<Vec<ArrayRef>> {
        const FILTERED_ROWS_PER_RANGE: usize = 64;
        let span = rows[0].start..rows[rows.len() - 1].end;
        if rows.len() == 1 || span.len() > FILTERED_ROWS_PER_RANGE * rows.len() {
            return self.read(fields, rows).await;
        }
        let arrays = match self.read(fields, std::slice::from_ref(&span)).await {
            // With the deleted rows, there may be more dictionary values than narrow keys can number.
            Err(Error::DictionaryOverflow { .. }) => return self.read(fields, rows).await,
            arrays => arrays?,
        };
        let mut kept = BooleanBufferBuilder::new(span.len());
        for rows in rows {
            kept.append_n((rows.start - span.start) as usize - kept.len(), false);
            kept.append_n(rows.len(), true);
        }
        let kept = BooleanArray::new(kept.finish(), None);
        let filter = |array: ArrayRef| catch_panics(|| arrow::compute::filter(&array, &kept));
        arrays.into_iter().map(filter).collect::<Result<_, _>>().map_err(|problem| self.damaged(problem))
    }

    /// Cuts ascending `rows` into batches whose `fields` decode to about `target_bytes`. Decodes no value.
    pub async fn batches(&self, fields: &[Field], rows: &[Range<u32>], target_bytes: u64) -> Result<Vec<Batch>> {
        let Some((first, last)) = rows.first().zip(rows.last()) else { return Ok(Vec::new()) };
        let span = u64::from(first.start)..u64::from(last.end);
        let mut columns = Vec::new();
        for field in fields {
            for (index, file) in self.files.iter().enumerate() {
                if let Some(part) = self.part_in(index, field) {
                    columns.extend(size::measure(file, &part, span.clone(), target_bytes).await?);
                }
            }
            // The nulls of a field without a file take as much room as values.
            if let Some(absent) = field.pruned(&|leaf| self.file_of(leaf).is_none()) {
                columns.push(RowSizes::uniform(span.end, size::slot_bytes(&absent.data_type)));
            }
        }
        Ok(size::cut_into_batches(&columns, rows, target_bytes))
    }

    /// Fails if Lance would misread one of the files, although we can read it.
    pub fn check_layout(&self) -> Result<()> {
        self.files.iter().try_for_each(FileColumns::check_batches)
    }

    /// A guess, from stored sizes alone, of how many rows of `fields` decode to `target_bytes`.
    /// [`batches`](Self::batches) measures instead.
    pub fn rows_per_batch(&self, fields: &[Field], target_bytes: u64) -> u32 {
        /// How much larger than on disk we expect values to be.
        const EXPANSION: u64 = 4;
        (target_bytes / (EXPANSION * self.stored_row_bytes(fields)).max(1)).clamp(1, 1 << 16) as u32
    }

    /// The bytes that one row of `fields` takes on disk.
    pub(crate) fn stored_row_bytes(&self, fields: &[Field]) -> u64 {
        self.stored_bytes(fields, 1).0
    }

    /// The bytes of a row in the densest pages of `fields`, and of all their pages.
    ///
    /// A legacy file does not record the sizes of pages, so there `fields` count as one of `equal_shares`.
    pub(crate) fn stored_bytes(&self, fields: &[Field], equal_shares: usize) -> (u64, u64) {
        let rows = u64::from(self.layout.physical_rows).max(1);
        let mut row_bytes = 0;
        let mut total_bytes = 0;
        for file in &self.files {
            let mut stored = fields.iter().flat_map(Field::descendants).filter(|field| file.has(field)).peekable();
            if file.version == FileVersion::Legacy && stored.peek().is_some() {
                row_bytes += file.source.size_bytes() / rows;
                total_bytes += file.source.size_bytes() / equal_shares.max(1) as u64;
            }
            // A column that cannot be parsed fails, with its reason, when it is read.
            for column in stored.filter_map(|field| file.column(field).ok()) {
                let densest = column.pages.iter().map(|page| page.size_bytes() / page.rows.max(1)).max();
                row_bytes += densest.unwrap_or(0).max(column.size_bytes() / rows);
                total_bytes += column.size_bytes();
            }
        }
        (row_bytes, total_bytes)
    }

    pub(crate) fn damaged(&self, problem: impl Into<lancepack_core::Cause>) -> Error {
        let names: Vec<_> = self.files.iter().map(|file| file.source.name()).collect();
        Error::damaged(names.join(" or "), problem)
    }
}
