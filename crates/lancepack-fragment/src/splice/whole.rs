//! Copies pages whole, whatever their encoding, where they are full and lose no row.

use std::ops::Range;

use arrow::datatypes::DataType;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lancepack_store::{Part, Source};

use crate::Field;
use crate::file::page::{ALIGNMENT, Layout, Page};

/// A page with this many bytes or values gains little from being merged with its neighbours.
const FULL_PAGE: u64 = 1 << 20;

/// Whether a page of `subfield`, which has one leaf, is worth copying whole into a file of its own version.
pub(crate) fn is_worth_copying(page: &Page, subfield: &Field) -> bool {
    // A blob's page holds positions in its file, and the dictionaries of a file's pages must fit its keys together.
    // A packed struct's page has the members that the struct had when it was written.
    let stands_alone =
        |field: &Field| !field.is_blob() && !field.is_packed() && !matches!(field.data_type, DataType::Dictionary(..));
    let values = match &page.layout {
        Layout::Structural(Structure::MiniBlockLayout(layout)) => layout.num_items,
        _ => 0,
    };
    page.size_bytes().max(values) >= FULL_PAGE && subfield.descendants().all(stands_alone)
}

/// Pages that are copied together, so that all threads can share the work.
#[derive(Default)]
pub(crate) struct WholePages {
    /// Their buffers are counted from the start of `parts`.
    pub pages: Vec<Page>,
    pub parts: Vec<Part>,
    pub bytes: u64,
}

impl WholePages {
    pub(crate) fn push(&mut self, source: &Source, page: &Page) {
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
        self.pages.push(Page { buffers, ..page.clone() });
    }
}
