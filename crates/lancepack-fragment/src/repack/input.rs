//! An input page of any layout that the repack path reads, as a series of chunks.

use std::ops::Range;

use arrow::array::ArrayRef;
use bytes::Bytes;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lancepack_store::Source;

use super::constant::ConstantPage;
use super::decode::{Decoded, PageDictionary};
use super::mini_block::MiniBlockPage;
use super::nesting::RowLevels;
use super::select::ChunkPlace;
use super::shape::Shape;
use crate::Result;
use crate::file::page::{Layout, Page};
use crate::ranges::row_count;

/// A page of compressed strings this large keeps its symbol table. Smaller pages are merged, and get a new symbol
/// table.
const SMALLEST_KEPT_PAGE_BYTES: u128 = 128 << 10;
/// The size from which a page keeps its symbol table in a column that is a small share of the work. Readers pay for
/// each page, so more pages are merged where that costs the rewrite little.
const SMALLEST_KEPT_MINOR_PAGE_BYTES: u128 = 1 << 20;

pub(crate) struct InputPage {
    pub(super) source: Source,
    pub(super) places: Vec<ChunkPlace>,
    pub(super) rows: u64,
    size_bytes: u64,
    body: Body,
}

enum Body {
    MiniBlock(Box<MiniBlockPage>),
    Constant(ConstantPage),
}

pub(super) enum ChunkValues<'a> {
    Plain(Decoded),
    /// Indices into the dictionary, which have been checked to be in range.
    Indices(Decoded, &'a mut PageDictionary),
    /// A constant page's value, repeated at least as often as the chunk has it.
    Repeated(&'a ArrayRef),
}

impl InputPage {
    /// Opens a page that `shape` [accepts](Shape::accepts), or returns `None` to leave the page to the codec. That
    /// happens if its framing is unknown, or if more than `most_bytes` must be read at once.
    pub(crate) async fn open(source: &Source, page: &Page, shape: &Shape, most_bytes: u64) -> Result<Option<Self>> {
        let opened = match &page.layout {
            Layout::Structural(Structure::MiniBlockLayout(layout)) => {
                let opened = MiniBlockPage::open(source, page, layout, shape, most_bytes).await?;
                opened.map(|(body, places)| (Body::MiniBlock(Box::new(body)), places))
            }
            Layout::Structural(Structure::ConstantLayout(layout)) => {
                let opened = ConstantPage::open(source, page, layout, shape, most_bytes).await?;
                opened.map(|(body, places)| (Body::Constant(body), places))
            }
            _ => None,
        };
        let size_bytes = page.size_bytes();
        Ok(opened.map(|(body, places)| Self { source: source.clone(), places, rows: page.rows, size_bytes, body }))
    }

    /// The page's FSST table, if `rows` are enough to become a page of their own, still compressed with it.
    pub(crate) fn symbols_to_keep(&self, rows: &[Range<u32>], shape: &Shape, is_minor: bool) -> Option<Bytes> {
        let Body::MiniBlock(page) = &self.body else { return None };
        let symbols = page.symbols.clone().filter(|_| shape.hinted.is_none())?;
        let share_bytes = u128::from(self.size_bytes) * u128::from(row_count(rows)) / u128::from(self.rows.max(1));
        let smallest_bytes = if is_minor { SMALLEST_KEPT_MINOR_PAGE_BYTES } else { SMALLEST_KEPT_PAGE_BYTES };
        (share_bytes >= smallest_bytes).then_some(symbols)
    }

    /// Forgets the indices of dictionary entries in the output page. Call this whenever a new output page may have
    /// begun.
    pub(super) fn forget_interned(&mut self) {
        if let Body::MiniBlock(page) = &mut self.body {
            page.dictionary.iter_mut().for_each(|dictionary| dictionary.interned.clear());
        }
    }

    /// Puts a chunk's levels in `levels` and returns its values, or `None` to leave the chunk to the codec.
    pub(super) async fn decode(
        &mut self,
        place: &ChunkPlace,
        levels: &mut RowLevels,
    ) -> Result<Option<ChunkValues<'_>>> {
        Ok(match &mut self.body {
            Body::MiniBlock(page) => page.decode(place, levels).await?.map(|decoded| match &mut page.dictionary {
                Some(dictionary) => ChunkValues::Indices(decoded, dictionary),
                None => ChunkValues::Plain(decoded),
            }),
            Body::Constant(page) => {
                page.levels_of(place, levels);
                Some(ChunkValues::Repeated(&page.repeated))
            }
        })
    }
}
