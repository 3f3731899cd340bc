//! Copies pages whole, whatever their encoding, where they are full and lose no row.

use std::ops::Range;

use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lancepack_store::{Part, Source};

use super::layout::has_members_of;
use crate::Field;
use crate::file::page::{ALIGNMENT, Layout, Page};

/// A page with this many bytes or values gains little from being merged with its neighbours.
const FULL_PAGE: u64 = 1 << 20;
/// The codec takes many times as long as our kernels, so a page that only the codec could merge counts as full sooner.
const FULL_CODEC_PAGE: u64 = 128 << 10;
/// Readers pay for each page of a column, and hardly notice this many. So a page with that share of the new file's
/// rows is full too, unless it is so small that merging it costs nothing.
const FEW_PAGES: u64 = 24;
const SMALL_PAGE: u64 = 32 << 10;

/// Whether a page of a column of `field` is worth copying whole into a file of its own version with `file_rows` rows.
pub(crate) fn is_worth_copying(page: &Page, field: &Field, file_rows: u64, needs_codec: bool) -> bool {
    let values = match &page.layout {
        Layout::Structural(Structure::MiniBlockLayout(layout)) => layout.num_items,
        _ => 0,
    };
    let full = match needs_codec {
        _ if page.rows * FEW_PAGES >= file_rows => SMALL_PAGE,
        true => FULL_CODEC_PAGE,
        false => FULL_PAGE,
    };
    page.size_bytes().max(values).max(page.rows) >= full
        && field.has_independent_pages()
        && field.leaves().into_iter().all(|leaf| !leaf.is_packed() || has_members_of(page, leaf))
}

/// Pages that are copied together, so that all threads can share the work.
#[derive(Default)]
pub(crate) struct WholePages {
    /// The pages, whose buffers are counted from the start of `parts`.
    pub pages: Vec<Page>,
    pub parts: Vec<Part>,
    pub bytes: u64,
}

impl WholePages {
    pub(crate) fn push(&mut self, source: &Source, page: &Page, with_padding: bool) {
        let mut buffers = Vec::new();
        for (index, Range { start, end }) in page.buffers.iter().cloned().enumerate() {
            let padding = self.bytes.next_multiple_of(ALIGNMENT) - self.bytes;
            // Where the input has the same padding, copying it too makes one run of the page.
            match index.checked_sub(1).map(|before| page.buffers[before].end) {
                Some(previous) if previous + padding == start => {
                    Part::push_range(&mut self.parts, source, previous..start)
                }
                _ => self.parts.extend((padding > 0).then(|| Part::Bytes(vec![0; padding as usize].into()))),
            }
            Part::push_range(&mut self.parts, source, start..end);
            buffers.push(self.bytes + padding..self.bytes + padding + end - start);
            self.bytes += padding + end - start;
        }
        if let Some(last) = page.buffers.last().filter(|last| with_padding && last.start.is_multiple_of(ALIGNMENT)) {
            let padding = last.end..last.end.next_multiple_of(ALIGNMENT).min(source.size_bytes());
            self.bytes += padding.end - padding.start;
            Part::push_range(&mut self.parts, source, padding);
        }
        self.pages.push(Page { buffers, ..page.clone() });
    }
}
