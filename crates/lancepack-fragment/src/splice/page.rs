//! Puts a new page together from byte ranges of old ones.

use std::ops::Range;

use bytes::Bytes;
use lance_encoding::format::pb21::FullZipLayout;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lancepack_store::{Part, Source};

use super::items::ItemCounts;
use super::layout::{SpliceLayout, binary_2_0, has_lists, null_adjustment};
use crate::Result;
use crate::file::full_zip;
use crate::file::mini_block::chunk_table;
use crate::file::page::{Layout, Page};
use crate::ranges::{ranges_within, row_count};
use crate::wire::little_endian;

/// The header of a mini-block chunk that has one buffer and no levels.
const CHUNK_HEADER_BYTES: u64 = 8;

/// A page that is being put together from byte ranges.
pub(crate) struct SplicedPage {
    pub splice: SpliceLayout,
    parts: Vec<Part>,
    rows: u64,
    bytes: u64,
    /// Where each row ends, if the layout has an index.
    ends: Vec<u64>,
    /// The null rows of a binary page.
    nulls: Vec<usize>,
    items: ItemCounts,
}

impl SplicedPage {
    pub(crate) fn new(splice: SpliceLayout) -> Self {
        Self {
            splice,
            parts: Vec::new(),
            rows: 0,
            bytes: 0,
            ends: Vec::new(),
            nulls: Vec::new(),
            items: ItemCounts::default(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub(crate) fn size_bytes(&self) -> u64 {
        self.bytes + self.memory_bytes()
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        8 * self.ends.len() as u64
    }

    pub(crate) fn push_bytes(&mut self, bytes: Bytes, rows: u64) {
        self.bytes += bytes.len() as u64;
        self.rows += rows;
        self.items += ItemCounts { levels: rows, values: rows };
        self.parts.push(Part::Bytes(bytes));
    }

    fn copy(&mut self, source: &Source, base: u64, range: Range<u64>) {
        self.bytes += range.end - range.start;
        Part::push_range(&mut self.parts, source, base + range.start..base + range.end);
    }

    /// Adds ascending `rows` of a page of this layout. If the page's size or index does not match the layout, this adds
    /// nothing and returns false.
    pub(crate) async fn push_page(&mut self, source: &Source, page: &Page, rows: &[Range<u32>]) -> Result<bool> {
        let count = row_count(rows);
        let mut items = ItemCounts { levels: count, values: count };
        // The first buffer of a mini-block or binary page says where rows start.
        let index = match (&self.splice, &page.buffers[..]) {
            (SpliceLayout::Indexed(_), _) => 0..0,
            (_, [index, _]) => index.clone(),
            _ => 0..0,
        };
        let index = source.read(index).await?;
        let pushed = match (&self.splice, &page.layout, &page.buffers[..]) {
            (
                &SpliceLayout::Fixed { row_bytes, .. },
                Layout::Structural(Structure::MiniBlockLayout(layout)),
                [_, data],
            ) => {
                let chunks = chunk_table(&index, layout, data.end - data.start);
                chunks.and_then(|chunks| self.push_chunks(source, data.start, &chunks, row_bytes, rows))
            }
            (&SpliceLayout::Fixed { row_bytes, .. }, _, [data])
                if page.rows.checked_mul(row_bytes) == Some(data.end - data.start) =>
            {
                let bytes = |range: &Range<u32>| u64::from(range.start) * row_bytes..u64::from(range.end) * row_bytes;
                rows.iter().for_each(|range| self.copy(source, data.start, bytes(range)));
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
            (SpliceLayout::Binary, _, [_, data]) if index.len() as u64 == 8 * page.rows => {
                let adjustment = null_adjustment(page).expect("the layout was checked");
                let ends: Vec<_> = index.chunks_exact(8).map(little_endian).collect();
                let kept = rows.iter().flat_map(Range::clone).zip(self.ends.len()..);
                let nulls = kept.filter(|(old, _)| ends[*old as usize] >= adjustment).map(|(_, new)| new);
                let starts: Vec<_> = [0].into_iter().chain(ends.iter().map(|end| end % adjustment)).collect();
                self.push_indexed(source, data, &starts, rows).map(|()| self.nulls.extend(nulls))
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
            let base = self.bytes;
            self.ends.extend(starts[1..].iter().map(|end| base + end - starts[0]));
            self.copy(source, data.start, starts[0]..starts[starts.len() - 1]);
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
                let range = u64::from(range.start) * row_bytes..u64::from(range.end) * row_bytes;
                self.copy(source, base + bytes.start + CHUNK_HEADER_BYTES, range);
            }
        }
        Some(())
    }

    /// Reads the page into memory, so that its sources can be closed.
    pub(crate) async fn load(&mut self) -> Result<()> {
        if let Some(first) = self.parts.iter().position(|part| matches!(part, Part::Copy(..))) {
            let loaded = Part::load(self.parts.split_off(first)).await?;
            self.parts.push(Part::Bytes(loaded));
        }
        Ok(())
    }

    /// The page's rows, layout and buffers.
    pub(crate) fn finish(mut self) -> (u64, Layout, Vec<Vec<Part>>) {
        let num_items = self.items.levels as u32;
        let num_visible_items = self.items.values as u32;
        let counted = |layout| {
            Layout::Structural(Structure::FullZipLayout(FullZipLayout { num_items, num_visible_items, ..layout }))
        };
        let index = |ends: &[u64], width: usize| {
            let mut bytes = Vec::with_capacity(ends.len() * width);
            ends.iter().for_each(|end| bytes.extend_from_slice(&end.to_le_bytes()[..width]));
            vec![Part::Bytes(bytes.into())]
        };
        let (layout, buffers) = match self.splice {
            SpliceLayout::Fixed { layout: Layout::Structural(Structure::FullZipLayout(without_counts)), .. } => {
                (counted(without_counts), vec![self.parts])
            }
            SpliceLayout::Fixed { layout, .. } => (layout, vec![self.parts]),
            SpliceLayout::Indexed(without_counts) => {
                let width = [1, 2, 4].into_iter().find(|width| self.bytes >> (8 * width) == 0).unwrap_or(8);
                self.ends.insert(0, 0);
                (counted(without_counts), vec![self.parts, index(&self.ends, width)])
            }
            SpliceLayout::Binary => {
                self.nulls.iter().for_each(|&row| self.ends[row] += self.bytes + 1);
                (Layout::Array(binary_2_0(self.bytes + 1)), vec![index(&self.ends, 8), self.parts])
            }
        };
        (self.rows, layout, buffers)
    }
}
