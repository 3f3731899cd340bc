//! Puts a new page together from byte ranges of old ones.

use std::ops::Range;

use arrow::array::ArrayRef;
use bytes::Bytes;
use lance_encoding::format::pb21::FullZipLayout;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lancepack_store::{Part, Source};

use super::codes::Codes;
use super::ends::{Ends, StoredEnds};
use super::items::ItemCounts;
use super::layout::{SpliceLayout, has_lists};
use super::plain::Bitmaps;
use super::runs::Runs;
use crate::Result;
use crate::file::array_layout::{self, as_lists, as_strings};
use crate::file::full_zip;
use crate::file::mini_block::chunk_table;
use crate::file::page::{Layout, Page};
use crate::ranges::{ranges_within, row_count};

/// The header of a mini-block chunk that has one buffer and no levels.
const CHUNK_HEADER_BYTES: u64 = 8;

/// A page that is being put together. Its layout says which of the buffers it uses.
pub(crate) struct SplicedPage {
    pub splice: SpliceLayout,
    rows: u64,
    values: Runs,
    /// Where each row of a full-zip page ends.
    row_ends: Vec<u64>,
    items: ItemCounts,
    ends: Ends,
    bitmaps: Bitmaps,
    codes: Codes,
}

impl SplicedPage {
    pub(crate) fn new(splice: SpliceLayout) -> Self {
        Self {
            splice,
            rows: 0,
            values: Runs::default(),
            row_ends: Vec::new(),
            items: ItemCounts::default(),
            ends: Ends::default(),
            bitmaps: Bitmaps::default(),
            codes: Codes::default(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub(crate) fn size_bytes(&self) -> u64 {
        self.values.bytes + self.memory_bytes()
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        8 * self.row_ends.len() as u64 + self.ends.size_bytes() + self.bitmaps.size_bytes() + self.codes.size_bytes()
    }

    /// Whether rows of `page`, which has this page's layout, can be added.
    pub(crate) fn has_room_for(&self, page: &Page) -> bool {
        self.codes.has_room_for(page)
    }

    pub(crate) fn push_bytes(&mut self, bytes: Bytes, rows: u64) {
        self.rows += rows;
        self.items += ItemCounts { levels: rows, values: rows };
        self.values.push_bytes(bytes);
    }

    /// Adds a row whose place [`SpliceLayout::row_starts`] has given.
    pub(crate) fn push_row(&mut self, source: &Source, bytes: Range<u64>) {
        self.rows += 1;
        self.items += ItemCounts { levels: 1, values: 1 };
        self.values.copy(source, 0, bytes);
        self.row_ends.extend(matches!(self.splice, SpliceLayout::Indexed(_)).then_some(self.values.bytes));
    }

    pub(crate) fn push_lists(&mut self, lists: &ArrayRef) {
        self.rows += lists.len() as u64;
        self.ends.push_lists(lists);
    }

    /// Adds ascending `rows` of a page of this layout. If the page's size or index does not match the layout, this adds
    /// nothing and returns false.
    pub(crate) async fn push_page(&mut self, source: &Source, page: &Page, rows: &[Range<u32>]) -> Result<bool> {
        let count = row_count(rows);
        let mut items = ItemCounts { levels: count, values: count };
        let pushed = match (&self.splice, &page.layout, &page.buffers[..]) {
            (
                &SpliceLayout::Fixed { row_bytes, .. },
                Layout::Structural(Structure::MiniBlockLayout(layout)),
                [table, data],
            ) => {
                let chunks = chunk_table(&source.read(table.clone()).await?, layout, data.end - data.start);
                chunks.and_then(|chunks| self.push_chunks(source, data.start, &chunks, row_bytes, rows))
            }
            (&SpliceLayout::Fixed { row_bytes, .. }, _, [data])
                if page.rows.checked_mul(row_bytes) == Some(data.end - data.start) =>
            {
                self.values.copy_rows(source, data.start, row_bytes, rows);
                Some(())
            }
            (SpliceLayout::Indexed(_), Layout::Structural(Structure::FullZipLayout(layout)), [data, _]) => {
                let Some(starts) = full_zip::row_starts(source, page, 0..page.rows).await? else { return Ok(false) };
                if has_lists(&layout.layers) {
                    let Some(counted) = ItemCounts::of(source, layout, data.start, &starts, rows).await? else {
                        return Ok(false);
                    };
                    items = counted;
                }
                self.push_indexed(source, data, &starts, rows)
            }
            (&SpliceLayout::Plain(plain), ..) => {
                self.bitmaps.push_page((plain, self.rows as usize, &mut self.values), source, page, rows).await?
            }
            (SpliceLayout::Nulls, ..) => Some(()),
            (SpliceLayout::Strings, _, [ends, data]) => {
                let ends = source.read(ends.clone()).await?;
                let adjustment = as_strings(page).expect("the layout was checked");
                StoredEnds::checked(&ends, adjustment, page.rows, data.end - data.start).map(|ends| {
                    rows.iter()
                        .for_each(|rows| self.values.copy(source, data.start, self.ends.push_stored(&ends, rows)))
                })
            }
            (SpliceLayout::CodedStrings, _, buffers) => {
                self.codes.push_page(page, &source.read_ranges(buffers).await?, rows)
            }
            (SpliceLayout::Lists, _, [ends]) => {
                let ends = source.read(ends.clone()).await?;
                let (items, adjustment) = as_lists(page).expect("the layout was checked");
                let ends = StoredEnds::checked(&ends, adjustment, page.rows, items).filter(|ends| ends.last() == items);
                ends.map(|ends| rows.iter().for_each(|rows| _ = self.ends.push_stored(&ends, rows)))
            }
            _ => None,
        };
        if pushed.is_some() {
            self.rows += count;
            self.items += items;
        }
        Ok(pushed.is_some())
    }

    fn push_indexed(&mut self, source: &Source, data: &Range<u64>, starts: &[u64], rows: &[Range<u32>]) -> Option<()> {
        (starts.is_sorted() && *starts.last()? <= data.end - data.start).then_some(())?;
        for range in rows {
            let starts = &starts[range.start as usize..=range.end as usize];
            let base = self.values.bytes;
            self.row_ends.extend(starts[1..].iter().map(|end| base + end - starts[0]));
            self.values.copy(source, data.start, starts[0]..starts[starts.len() - 1]);
        }
        Some(())
    }

    fn push_chunks(
        &mut self,
        source: &Source,
        base: u64,
        chunks: &[(Range<u32>, Range<u64>)],
        row_bytes: u64,
        rows: &[Range<u32>],
    ) -> Option<()> {
        let size = |rows: &Range<u32>| (CHUNK_HEADER_BYTES + rows.len() as u64 * row_bytes).next_multiple_of(8);
        chunks.iter().all(|(rows, bytes)| size(rows) == bytes.end - bytes.start).then_some(())?;
        for (chunk_rows, bytes) in chunks {
            for range in ranges_within(rows, chunk_rows.clone()) {
                self.values.copy_rows(source, base + bytes.start + CHUNK_HEADER_BYTES, row_bytes, &[range]);
            }
        }
        Some(())
    }

    /// Reads the page into memory, so that its sources can be closed.
    pub(crate) async fn load(&mut self) -> Result<()> {
        self.values.load().await
    }

    /// The page's rows, layout and buffers.
    pub(crate) fn finish(self) -> (u64, Layout, Vec<Vec<Part>>) {
        let num_items = self.items.levels as u32;
        let num_visible_items = self.items.values as u32;
        let counted = |layout| {
            Layout::Structural(Structure::FullZipLayout(FullZipLayout { num_items, num_visible_items, ..layout }))
        };
        let in_memory = |bytes| vec![Part::Bytes(bytes)];
        let (layout, buffers) = match self.splice {
            SpliceLayout::Fixed { layout: Layout::Structural(Structure::FullZipLayout(without_counts)), .. } => {
                (counted(without_counts), vec![self.values.parts])
            }
            SpliceLayout::Fixed { layout, .. } => (layout, vec![self.values.parts]),
            SpliceLayout::Indexed(without_counts) => {
                (counted(without_counts), vec![self.values.parts, in_memory(full_zip::encode_row_ends(&self.row_ends))])
            }
            SpliceLayout::Plain(plain) => self.bitmaps.finish(plain, self.rows as usize, self.values),
            SpliceLayout::Nulls => (array_layout::all_null(), Vec::new()),
            SpliceLayout::Strings => {
                let (ends, last) = self.ends.finish();
                (array_layout::strings(last + 1), vec![in_memory(ends), self.values.parts])
            }
            SpliceLayout::CodedStrings => {
                let (layout, buffers) = self.codes.finish();
                (layout, buffers.into_iter().map(in_memory).collect())
            }
            SpliceLayout::Lists => {
                let (ends, items) = self.ends.finish();
                (array_layout::lists(items, items + 1), vec![in_memory(ends)])
            }
        };
        (self.rows, layout, buffers)
    }
}
