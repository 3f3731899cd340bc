//! Lists the input pages of one column in a window, with the fast path that each could take.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lancepack_core::FileVersion;
use lancepack_store::{Sink, Source};

use super::window::Window;
use super::{RewriteOptions, items};
use crate::file::Branch;
use crate::file::page::{Layout, Page};
use crate::ranges::{ranges_within, row_count};
use crate::repack::Shape;
use crate::splice::{SpliceLayout, is_worth_copying};
use crate::write::ColumnWriter;
use crate::{Field, FragmentReader, Result, Schema};

/// Splicing less than this between pages of another kind would leave a pile of tiny pages.
const SMALLEST_SPLICE_BYTES: u64 = 256 << 10;
const FEWEST_SPLICED_ROWS: u64 = 4096;

/// Rows that take the same path: those of one input page or, where pages cannot be told apart, of one fragment.
pub(super) struct InputRun {
    pub reader: Arc<FragmentReader>,
    /// The rows, counted from the start of the page if the run has a page, and otherwise from the start of the file.
    pub rows: Arc<[Range<u32>]>,
    pub page: Option<(Source, Page)>,
    /// The layout to splice the rows into, if they can be spliced.
    pub splice: Option<SpliceLayout>,
    /// Whether the page can be copied as it is.
    pub is_whole: bool,
    /// Whether such a copy takes the padding after the page's buffers with it.
    pub copies_padding: bool,
    /// Whether the values must be encoded afresh, with nothing kept of the page's own encoding.
    pub is_outdated: bool,
    pub bytes: u64,
}

impl InputRun {
    /// How much there is to decode and encode, in bytes. Values of a few bits cost more than their size suggests.
    pub(super) fn work(&self) -> u64 {
        match &self.page {
            _ if self.splice.is_some() || self.is_whole => 0,
            Some((_, page @ Page { layout: Layout::Structural(Structure::MiniBlockLayout(layout)), .. })) => {
                let values =
                    u128::from(layout.num_items) * u128::from(self.bytes) / u128::from(page.size_bytes().max(1));
                self.bytes.max(values as u64)
            }
            _ => self.bytes,
        }
    }

    /// The buffers of the run's page that will be read into memory, unless only a small part of them will.
    pub(super) fn buffers_to_read(&self) -> Vec<Range<u64>> {
        let Some((_, page)) = &self.page else { return Vec::new() };
        let mut buffers = page.buffers.clone();
        match self.splice {
            Some(SpliceLayout::Lists | SpliceLayout::CodedStrings) => {}
            // The values of other spliced pages go straight to the new file.
            Some(_) => {
                let values = page.buffers.iter().max_by_key(|buffer| buffer.end - buffer.start);
                buffers.retain(|buffer| Some(buffer) != values);
            }
            None if self.is_whole || self.bytes < page.size_bytes() / 4 => buffers.clear(),
            None => {}
        }
        buffers
    }
}

/// The pages of a branch in one fragment.
struct Pages {
    reader: Arc<FragmentReader>,
    /// The index of the reader's file that has the pages.
    file: usize,
    pages: Vec<Page>,
    /// The rows that are taken, as the pages number them.
    rows: Arc<[Range<u32>]>,
}

/// The file that is being written.
pub(super) struct Output {
    pub schema: Schema,
    pub options: RewriteOptions,
    pub rows: u64,
    pub string_columns: u64,
    /// How long a range must be for the store to copy it by itself, if it does that.
    smallest_copied_bytes: Option<u64>,
    /// The ids of the fields, if the store copies ranges and no field is a blob.
    fields_without_blobs: HashSet<i32>,
}

impl Output {
    pub(super) fn new(schema: &Schema, options: &RewriteOptions, rows: u64, sink: &Sink) -> Self {
        let string_columns = schema.all_fields().filter(|field| field.data_type.is_string()).count() as u64;
        let smallest_copied_bytes = sink.smallest_copied_bytes();
        let is_wanted = smallest_copied_bytes.is_some() && !schema.fields().iter().any(Field::has_blobs);
        let fields_without_blobs = schema.all_fields().filter(|_| is_wanted).map(Field::id).collect();
        let (schema, options) = (schema.clone(), options.clone());
        Self { schema, options, rows, string_columns, smallest_copied_bytes, fields_without_blobs }
    }

    /// Whether a page is better copied whole than spliced. A new index after each spliced page would break up the range
    /// that the store copies.
    fn prefers_whole(&self, page: &Page) -> bool {
        page.buffers.len() > 1 && self.smallest_copied_bytes.is_some_and(|bytes| page.size_bytes() >= bytes)
    }
}

/// The inputs of a branch of `field`. `shape` is that of the branch's column.
pub(super) async fn of_branch(
    window: &Window,
    output: &Output,
    field: &Field,
    branch: &Branch,
    shape: Option<&Shape>,
) -> Result<Vec<InputRun>> {
    let fields = output.schema.fields().len();
    let mut inputs = Vec::new();
    for (reader, rows) in window {
        match Pages::find(reader, rows, field, branch, &output.options).await? {
            Some(pages) => {
                let is_outdated = output.options.recompresses || reader.has_outdated_pages(&branch.path).await?;
                pages.append_runs(branch, shape, output, is_outdated && !branch.is_offsets, &mut inputs);
            }
            None => {
                let (_, stored_bytes) = reader.stored_bytes(std::slice::from_ref(&branch.path), fields);
                let row_bytes = stored_bytes / u64::from(reader.layout.physical_rows).max(1);
                inputs.push(InputRun {
                    reader: reader.clone(),
                    rows: rows.clone(),
                    page: None,
                    splice: None,
                    is_whole: false,
                    copies_padding: false,
                    is_outdated: false,
                    // The bytes of a list's column count with those of its items.
                    bytes: if branch.is_offsets { 0 } else { row_bytes * row_count(rows) },
                });
            }
        }
    }
    Ok(inputs)
}

impl Pages {
    /// Returns `None` unless each page can be read alone.
    async fn find(
        reader: &Arc<FragmentReader>,
        rows: &Arc<[Range<u32>]>,
        field: &Field,
        branch: &Branch,
        options: &RewriteOptions,
    ) -> Result<Option<Self>> {
        if options.reencode_only || options.scrubs {
            return Ok(None);
        }
        if options.version == FileVersion::V2_0 && !field.is_leaf() {
            let Some((reader, rows)) = items::locate(reader, field, branch, rows.clone()).await? else {
                return Ok(None);
            };
            return Ok(Some(Self { pages: reader.files[0].column(&branch.stored)?.pages, reader, file: 0, rows }));
        }
        let leaf = branch.path.leaves()[0];
        let Some(index) = reader.file_of(leaf).filter(|_| can_be_read_alone(reader, field, &branch.path)) else {
            return Ok(None);
        };
        let file = &reader.files[index];
        if !(file.version.is_structural() || (file.version == FileVersion::V2_0 && field.is_leaf())) {
            return Ok(None);
        }
        let column = file.column(leaf)?;
        let is_aligned = column.rows() == file.rows().saturating_mul(branch.repeats)
            && column.pages.iter().all(|page| page.rows.is_multiple_of(branch.repeats));
        if !is_aligned || column.rows() > u32::MAX.into() {
            return Ok(None);
        }
        let rows = match branch.repeats as u32 {
            1 => rows.clone(),
            repeats => rows.iter().map(|rows| rows.start * repeats..rows.end * repeats).collect(),
        };
        Ok(Some(Self { reader: reader.clone(), file: index, pages: column.pages, rows }))
    }

    fn append_runs(
        self,
        branch: &Branch,
        shape: Option<&Shape>,
        output: &Output,
        is_outdated: bool,
        inputs: &mut Vec<InputRun>,
    ) {
        let version = output.options.version;
        let file = &self.reader.files[self.file];
        // Padding of our own would break up the range too. Only a blob can lie where a structural file has padding.
        let field_ids = || self.reader.layout.files[self.file].field_ids.iter();
        let copies_padding =
            file.version.is_structural() && field_ids().all(|id| output.fields_without_blobs.contains(id));
        let mut first_row = 0;
        for mut page in self.pages {
            let span = first_row..first_row + page.rows as u32;
            page.first_row = span.start.into();
            first_row = span.end;
            let is_only_page = page.rows == file.rows() * branch.repeats;
            let rows = if is_only_page { self.rows.clone() } else { ranges_within(&self.rows, span).collect() };
            let live = row_count(&rows);
            if live == 0 {
                continue;
            }
            let splice = match branch.is_offsets {
                true => Some(SpliceLayout::Lists),
                false => SpliceLayout::of_page(&page, &branch.stored, version).filter(|_| !is_outdated),
            };
            let needs_codec = splice.is_none() && shape.is_none_or(|shape| !shape.accepts(&page));
            let is_intact = live == page.rows && file.version == version && !is_outdated;
            let is_whole =
                is_intact && is_worth_copying(&page, &branch.stored, output.rows * branch.repeats, needs_codec);
            inputs.push(InputRun {
                reader: self.reader.clone(),
                rows,
                splice: splice.filter(|_| branch.is_offsets || !(is_whole && output.prefers_whole(&page))),
                is_whole,
                copies_padding,
                is_outdated,
                bytes: (u128::from(page.size_bytes()) * u128::from(live) / u128::from(page.rows)) as u64,
                page: Some((file.source.clone(), page)),
            });
        }
    }
}

/// Whether `subfield` can be read without the rest of `field`, the top-level field that it is a part of.
///
/// A leaf that was added later is null, but its ancestors are as its siblings say. And where a struct's children
/// lie in different files, it takes all of them to say where the struct is null.
pub(super) fn can_be_read_alone(reader: &FragmentReader, field: &Field, subfield: &Field) -> bool {
    if field.is_leaf() {
        return true;
    }
    let is_stored = subfield.leaves().into_iter().all(|leaf| reader.file_of(leaf).is_some());
    let mut holders = field.leaves().into_iter().filter_map(|leaf| reader.file_of(leaf));
    is_stored && (reader.files.len() == 1 || holders.next().is_none_or(|first| holders.all(|other| other == first)))
}

/// Sends short stretches of spliceable pages down another path, since each stretch would become a page of its own.
pub(super) fn avoid_short_splices(inputs: &mut [InputRun], column: &ColumnWriter) {
    let total = inputs.len();
    for (position, run) in inputs.chunk_by_mut(|a, b| a.splice == b.splice).enumerate() {
        let continues = position == 0 && column.splice_layout() == run[0].splice.as_ref();
        let is_whole_column = run.len() == total && column.is_idle();
        // No other path writes the ends of lists, and a long run of nulls has no bytes.
        let is_only_way = matches!(run[0].splice, Some(SpliceLayout::Lists | SpliceLayout::Nulls));
        let is_short = run.iter().map(|input| input.bytes).sum::<u64>() < SMALLEST_SPLICE_BYTES
            && run.iter().map(|input| row_count(&input.rows)).sum::<u64>() < FEWEST_SPLICED_ROWS;
        if is_short && !continues && !is_whole_column && !is_only_way {
            run.iter_mut().for_each(|input| input.splice = None);
        }
    }
}
