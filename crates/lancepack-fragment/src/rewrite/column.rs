//! Takes one column through one window of inputs, choosing a path for each page.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::window::Window;
use super::{PathBytes, RewriteOptions};
use crate::blob::Sidecars;
use crate::file::ColumnWriter;
use crate::file::page::Page;
use crate::ranges::{ranges_within, row_count};
use crate::repack::InputPage;
use crate::splice::{SpliceLayout, is_worth_copying};
use crate::{Field, FileVersion, FragmentReader, Reserved, Result, Schema, Workers, nested};
use lancepack_core::catch_panics;
use lancepack_store::Source;

/// Splicing less than this between pages of another kind would leave a pile of tiny pages.
const SMALLEST_SPLICE_BYTES: u64 = 256 << 10;
/// A column holds this many pages at most: the input, its values, the open page and the encoder's copies of that.
const PAGES_IN_MEMORY: u64 = 5;

/// What all columns share while they rewrite one window.
pub(super) struct WindowRewrite {
    pub window: Window,
    pub schema: Schema,
    pub options: RewriteOptions,
    pub sidecars: Arc<Sidecars>,
    pub workers: Workers,
    /// How much of an unfinished page a column may keep for the next window.
    pub max_buffered_bytes: u64,
}

/// Rows that take the same path: those of one input page or, where pages cannot be told apart, of one fragment.
struct InputRun<'a> {
    reader: &'a FragmentReader,
    /// Counted from the start of the page if there is one, and of the file otherwise.
    rows: Vec<Range<u32>>,
    page: Option<(&'a Source, Page)>,
    /// The layout to splice the rows into, if they can be spliced.
    splice: Option<SpliceLayout>,
    /// Whether the page can be copied as it is.
    is_whole: bool,
    bytes: u64,
}

/// The memory that one column holds, which grows when a batch needs more.
struct ColumnMemory<'a> {
    workers: &'a Workers,
    job: String,
    held: Option<(u64, Reserved)>,
}

impl ColumnMemory<'_> {
    async fn grow_to(&mut self, bytes: u64) -> Result<()> {
        if self.held.as_ref().is_none_or(|(held, _)| *held < bytes) {
            // Two columns that each waited for more while they held some would wait for ever.
            self.held = None;
            self.held = Some((bytes, self.workers.reserve(bytes, &self.job).await?));
        }
        Ok(())
    }
}

impl WindowRewrite {
    pub(super) async fn run(
        self: Arc<Self>,
        index: usize,
        mut column: ColumnWriter,
    ) -> Result<(usize, ColumnWriter, PathBytes)> {
        let subfield = column.field.clone();
        let field = &self.schema.fields()[index];
        let mut inputs = Vec::new();
        for (reader, rows) in &self.window {
            self.add_inputs(&mut inputs, reader, rows, field, &subfield)?;
        }
        avoid_short_splices(&mut inputs, &column);
        let mut memory =
            ColumnMemory { workers: &self.workers, job: format!("column {:?}", subfield.name()), held: None };
        memory.grow_to(PAGES_IN_MEMORY * self.workers.page_bytes()).await?;
        column.expect_rows(self.window.iter().map(|(_, rows)| row_count(rows)).sum());
        let shape = column.shape.clone();
        let mut paths = PathBytes::default();
        for input in &inputs {
            self.workers.check()?;
            // A fast path may find that a page is not one for it after all. The codec then takes the rows that are left.
            let (path, left_from) = match (&input.page, &input.splice, &shape) {
                (Some((source, page)), Some(splice), _) => {
                    (&mut paths.splice, (!column.push_spliced(source, page, splice, &input.rows).await?).then_some(0))
                }
                (Some((source, page)), ..) if input.is_whole => {
                    column.push_whole(source, page).await?;
                    (&mut paths.splice, None)
                }
                (Some((source, page)), _, Some(shape)) if shape.accepts(page) => {
                    match InputPage::open(source, page, shape, self.workers.page_bytes()).await? {
                        Some(page) => (&mut paths.repack, column.push_repacked(page, &input.rows).await?),
                        None => (&mut paths.repack, Some(0)),
                    }
                }
                _ => (&mut paths.reencode, Some(0)),
            };
            match left_from {
                None => *path += input.bytes,
                Some(first) => {
                    paths.splice += self.reencode(input, first, field, &mut column, &mut memory).await?;
                    paths.reencode += input.bytes;
                }
            }
            self.workers.advance(input.bytes);
        }
        column.release(self.max_buffered_bytes).await?;
        Ok((index, column, paths))
    }

    fn add_inputs<'a>(
        &self,
        inputs: &mut Vec<InputRun<'a>>,
        reader: &'a FragmentReader,
        rows: &[Range<u32>],
        field: &Field,
        subfield: &Field,
    ) -> Result<()> {
        let file = match subfield.leaves()[..] {
            [leaf] if !self.options.reencode_only && can_be_read_alone(reader, field, subfield) => {
                reader.file_of(leaf).map(|file| (leaf, &reader.files[file]))
            }
            _ => None,
        };
        let file = file.filter(|(_, file)| {
            file.version.is_structural() || (file.version == FileVersion::V2_0 && subfield.is_leaf())
        });
        let paged = file.map(|(leaf, file)| file.column(leaf).map(|column| (file, column))).transpose()?;
        // Under a fixed-size list of structs, the rows of a page are not the file's.
        let Some((file, column)) = paged.filter(|(file, column)| column.rows() == file.rows()) else {
            let (_, stored_bytes) = reader.stored_bytes(std::slice::from_ref(subfield), self.schema.fields().len());
            let bytes = stored_bytes / u64::from(reader.layout.physical_rows).max(1) * row_count(rows);
            inputs.push(InputRun { reader, rows: rows.to_vec(), page: None, splice: None, is_whole: false, bytes });
            return Ok(());
        };
        let mut first_row = 0;
        for mut page in column.pages {
            let span = first_row..first_row + page.rows as u32;
            page.first_row = span.start.into();
            first_row = span.end;
            let rows: Vec<_> = ranges_within(rows, span).collect();
            let live = row_count(&rows);
            if live > 0 {
                let splice = SpliceLayout::of_page(&page, subfield, self.options.version);
                let is_whole =
                    live == page.rows && file.version == self.options.version && is_worth_copying(&page, subfield);
                let bytes = (u128::from(page.size_bytes()) * u128::from(live) / u128::from(page.rows)) as u64;
                inputs.push(InputRun { reader, rows, page: Some((&file.source, page)), splice, is_whole, bytes });
            }
        }
        Ok(())
    }

    /// Decodes a run from its row `first` on, a batch at a time, and returns the bytes of the blobs that it copied.
    async fn reencode(
        &self,
        input: &InputRun<'_>,
        first: u32,
        field: &Field,
        column: &mut ColumnWriter,
        memory: &mut ColumnMemory<'_>,
    ) -> Result<u64> {
        let base = first + input.page.as_ref().map_or(0, |(_, page)| page.first_row as u32);
        let rows: Vec<_> =
            ranges_within(&input.rows, first..u32::MAX).map(|range| base + range.start..base + range.end).collect();
        let reader = input.reader;
        let subfield = column.field.clone();
        let read = if input.page.is_some() || can_be_read_alone(reader, field, &subfield) { &subfield } else { field };
        let mut blob_bytes = 0;
        for batch in reader.batches(std::slice::from_ref(read), &rows, self.workers.page_bytes() / 2).await? {
            self.workers.check()?;
            let pending_bytes = PAGES_IN_MEMORY * self.workers.page_bytes().saturating_sub(batch.decoded_bytes);
            memory.grow_to(batch.memory_bytes(PAGES_IN_MEMORY).saturating_add(pending_bytes)).await?;
            let array = reader.read(std::slice::from_ref(read), &batch.rows).await?.remove(0);
            let count = array.len();
            let mut array: ArrayRef = catch_panics(|| nested::merge(&subfield, &[(read, array)], count))
                .map_err(|problem| reader.damaged(problem))?;
            if subfield.has_blobs() {
                let (copied, bytes) = self.sidecars.copy(reader, &subfield, &array).await?;
                array = copied;
                blob_bytes += bytes;
                self.workers.advance(bytes);
            }
            column.push_array(array).await?;
        }
        Ok(blob_bytes)
    }
}

/// Whether `subfield` can be read without the rest of `field`, the top-level field that it is a part of.
///
/// A leaf that was added later is null, but its ancestors are as its siblings say. And where a struct's children
/// lie in different files, it takes all of them to say where the struct is null.
fn can_be_read_alone(reader: &FragmentReader, field: &Field, subfield: &Field) -> bool {
    if field.is_leaf() {
        return true;
    }
    let is_stored = subfield.leaves().into_iter().all(|leaf| reader.file_of(leaf).is_some());
    let mut holders = field.leaves().into_iter().filter_map(|leaf| reader.file_of(leaf));
    is_stored && (reader.files.len() == 1 || holders.next().is_none_or(|first| holders.all(|other| other == first)))
}

/// Sends short stretches of spliceable pages down another path, since each stretch would become a page of its own.
fn avoid_short_splices(inputs: &mut [InputRun], column: &ColumnWriter) {
    let total = inputs.len();
    for (position, run) in inputs.chunk_by_mut(|a, b| a.splice == b.splice).enumerate() {
        let continues = position == 0 && column.splice_layout() == run[0].splice.as_ref();
        let is_whole_column = run.len() == total && column.is_idle();
        if !continues && !is_whole_column && run.iter().map(|input| input.bytes).sum::<u64>() < SMALLEST_SPLICE_BYTES {
            run.iter_mut().for_each(|input| input.splice = None);
        }
    }
}
