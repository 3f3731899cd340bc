//! Writes long strings that are in no list as a full-zip page.
//!
//! The codec could write the same page, but uses only one thread for that on a machine with up to three cores.

use bytes::Bytes;
use lance_encoding::format::pb21::full_zip_layout::Details;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lance_encoding::format::pb21::{CompressiveEncoding, FullZipLayout};

use super::level_chunks::definition_levels;
use super::levels::RowLevels;
use super::nesting::Nesting;
use super::strings::Strings;
use crate::file::full_zip::encode_row_ends;
use crate::file::page::Layout;

/// Strings as they are to be stored.
pub(super) struct LongStrings {
    pub stored: Strings,
    pub encoding: CompressiveEncoding,
    /// The bytes of a length.
    pub width: usize,
}

impl LongStrings {
    /// Each row is its definition level if the page has any, and then, unless it is null, its length and its bytes.
    pub(super) fn into_page(self, levels: &RowLevels, nesting: &Nesting) -> (Layout, Vec<Bytes>) {
        let Self { stored, encoding, width } = self;
        let (layers, definition) = definition_levels(levels, nesting);
        let mut bytes = Vec::with_capacity(stored.bytes.len() + (1 + width) * stored.len());
        let mut row_ends = Vec::with_capacity(stored.len());
        for row in 0..stored.len() {
            let level = definition.as_ref().map(|(levels, _)| levels[row]);
            bytes.extend(level);
            if level.unwrap_or(0) == 0 {
                bytes.extend_from_slice(&(stored.get(row).len() as u64).to_le_bytes()[..width]);
                bytes.extend_from_slice(stored.get(row));
            }
            row_ends.push(bytes.len() as u64);
        }
        let layout = FullZipLayout {
            bits_def: definition.map_or(0, |(_, highest)| highest.ilog2() + 1),
            details: Some(Details::BitsPerOffset(8 * width as u32)),
            num_items: stored.len() as u32,
            num_visible_items: stored.len() as u32,
            value_compression: Some(encoding),
            layers,
            ..Default::default()
        };
        (Layout::Structural(Structure::FullZipLayout(layout)), vec![bytes.into(), encode_row_ends(&row_ends)])
    }
}
