//! Puts the finished pages of one column into the file, and records where they are.

use std::ops::Range;

use bytes::Bytes;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lancepack_store::{Part, Sink};

use crate::Result;
use crate::file::codec::Encoded;
use crate::file::page::{ALIGNMENT, Column, Layout, Page};

/// Lance scans pages of about this size fastest.
pub(super) const PAGE_BYTES: u64 = 8 << 20;
/// A take pays for each page that it touches, so even a page of very wide rows gets this many rows.
const FEWEST_PAGE_ROWS: u64 = 3072;

pub(super) struct WrittenPages {
    pub sink: Sink,
    pub column: Column,
    pub rows: u64,
}

impl WrittenPages {
    pub(super) async fn write_encoded(&mut self, pages: Vec<Encoded>) -> Result<()> {
        for Encoded { rows, first_row, buffers, layout } in pages {
            let buffers = self.write_buffers(in_memory(buffers)).await?;
            self.column.pages.push(Page { rows, first_row, buffers, layout });
        }
        Ok(())
    }

    pub(super) async fn write_rows(&mut self, rows: u64, layout: Layout, buffers: Vec<Vec<Part>>) -> Result<()> {
        let buffers = self.write_buffers(buffers).await?;
        self.add_page(rows, layout, buffers);
        Ok(())
    }

    pub(super) fn add_page(&mut self, rows: u64, layout: Layout, buffers: Vec<Range<u64>>) {
        self.column.pages.push(Page { rows, first_row: self.rows, buffers, layout });
        self.rows += rows;
    }

    /// Rows of one size can be written as one run, and then be described as several pages.
    pub(super) fn split_last_page(&mut self, row_bytes: u64, repeats: u64) {
        let whole = self.column.pages.pop().expect("one was just written");
        let pages = whole.size_bytes().div_ceil(PAGE_BYTES).min(whole.rows / FEWEST_PAGE_ROWS).max(1);
        let page_rows = whole.rows.div_ceil(pages).next_multiple_of(ALIGNMENT * repeats);
        for first in (0..whole.rows).step_by(page_rows as usize) {
            let rows = page_rows.min(whole.rows - first);
            let mut layout = whole.layout.clone();
            if let Layout::Structural(Structure::FullZipLayout(zipped)) = &mut layout {
                zipped.num_items = rows as u32;
                zipped.num_visible_items = rows as u32;
            }
            let start = whole.buffers[0].start + first * row_bytes;
            let bytes = start..start + rows * row_bytes;
            self.column.pages.push(Page { rows, first_row: whole.first_row + first, buffers: vec![bytes], layout });
        }
    }

    async fn write_buffers(&mut self, buffers: Vec<Vec<Part>>) -> Result<Vec<Range<u64>>> {
        let mut places = Vec::with_capacity(buffers.len());
        for parts in buffers {
            let length: u64 = parts.iter().map(Part::length).sum();
            let position = self.sink.append(parts, ALIGNMENT).await?;
            places.push(position..position + length);
        }
        Ok(places)
    }
}

pub(super) fn in_memory(buffers: Vec<Bytes>) -> Vec<Vec<Part>> {
    buffers.into_iter().map(|bytes| vec![Part::Bytes(bytes)]).collect()
}
