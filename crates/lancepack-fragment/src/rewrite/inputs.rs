//! Lists the input pages of one column in a window, with the fast path that each could take.

use std::ops::Range;
use std::sync::Arc;

use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lancepack_store::Source;

use super::RewriteOptions;
use super::window::Window;
use crate::file::ColumnWriter;
use crate::file::page::{Layout, Page};
use crate::ranges::{ranges_within, row_count};
use crate::splice::{SpliceLayout, is_worth_copying};
use crate::{Field, FileVersion, FragmentReader, Result};

/// Splicing less than this between pages of another kind would leave a pile of tiny pages.
const SMALLEST_SPLICE_BYTES: u64 = 256 << 10;

/// Rows that take the same path: those of one input page or, where pages cannot be told apart, of one fragment.
pub(super) struct InputRun {
    pub reader: Arc<FragmentReader>,
    /// Counted from the start of the page if there is one, and of the file otherwise.
    pub rows: Arc<[Range<u32>]>,
    pub page: Option<(Source, Page)>,
    /// The layout to splice the rows into, if they can be spliced.
    pub splice: Option<SpliceLayout>,
    /// Whether the page can be copied as it is.
    pub is_whole: bool,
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
}

/// The inputs of `column`, which has a part of `field` or all of it. The schema has `fields` top-level fields.
pub(super) fn of_column(
    window: &Window,
    field: &Field,
    fields: usize,
    column: &ColumnWriter,
    options: &RewriteOptions,
) -> Result<Vec<InputRun>> {
    let subfield = &column.field;
    let mut inputs = Vec::new();
    for (reader, rows) in window {
        let unpaged = |bytes| InputRun {
            reader: reader.clone(),
            rows: rows.clone(),
            page: None,
            splice: None,
            is_whole: false,
            bytes,
        };
        let file = match subfield.leaves()[..] {
            [leaf] if !options.reencode_only && can_be_read_alone(reader, field, subfield) => {
                reader.file_of(leaf).map(|file| (leaf, &reader.files[file]))
            }
            _ => None,
        };
        let file = file.filter(|(_, file)| {
            file.version.is_structural() || (file.version == FileVersion::V2_0 && subfield.is_leaf())
        });
        let paged = file.map(|(leaf, file)| file.column(leaf).map(|column| (file, column))).transpose()?;
        // Under a fixed-size list of structs, the rows of a page are not the file's.
        let Some((file, stored)) = paged.filter(|(file, stored)| stored.rows() == file.rows()) else {
            let (_, stored_bytes) = reader.stored_bytes(std::slice::from_ref(subfield), fields);
            inputs.push(unpaged(stored_bytes / u64::from(reader.layout.physical_rows).max(1) * row_count(rows)));
            continue;
        };
        let mut first_row = 0;
        for mut page in stored.pages {
            let span = first_row..first_row + page.rows as u32;
            page.first_row = span.start.into();
            first_row = span.end;
            let rows = if page.rows == file.rows() { rows.clone() } else { ranges_within(rows, span).collect() };
            let live = row_count(&rows);
            if live > 0 {
                inputs.push(InputRun {
                    reader: reader.clone(),
                    rows,
                    splice: SpliceLayout::of_page(&page, subfield, options.version),
                    is_whole: live == page.rows && file.version == options.version && is_worth_copying(&page, subfield),
                    bytes: (u128::from(page.size_bytes()) * u128::from(live) / u128::from(page.rows)) as u64,
                    page: Some((file.source.clone(), page)),
                });
            }
        }
    }
    avoid_short_splices(&mut inputs, column);
    Ok(inputs)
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
