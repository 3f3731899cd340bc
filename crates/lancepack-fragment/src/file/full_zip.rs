//! The framing of full-zip pages: each large value follows its levels, and an index says where each row starts.

use std::ops::Range;

use lance_encoding::format::pb21::FullZipLayout;
use lance_encoding::format::pb21::full_zip_layout::Details;

use super::levels::Levels;
use super::page::Page;
use crate::Result;
use crate::wire::little_endian;
use lancepack_store::Source;

/// Where each of `rows` starts in the page's first buffer, and where the last ends, if the page has a sound index.
pub(crate) async fn row_starts(source: &Source, page: &Page, rows: Range<u64>) -> Result<Option<Vec<u64>>> {
    let [data, index] = &page.buffers[..] else { return Ok(None) };
    let index_bytes = index.end - index.start;
    let width = index_bytes / (page.rows + 1);
    if ![1, 2, 4, 8].contains(&width) || width * (page.rows + 1) != index_bytes {
        return Ok(None);
    }
    let entries = source.read(index.start + rows.start * width..index.start + (rows.end + 1) * width).await?;
    let starts: Vec<_> = entries.chunks_exact(width as usize).map(little_endian).collect();
    Ok((starts.is_sorted() && starts[starts.len() - 1] <= data.end - data.start).then_some(starts))
}

/// The stored bytes of each value in whole rows of variable-width values. A null has none, and an empty list no value.
///
/// It stops early at bytes that make no sense, which the codec will report.
pub(crate) fn values<'a>(mut rows: &'a [u8], layout: &FullZipLayout) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let levels = Levels::of(&layout.layers);
    let definition_mask = (1 << layout.bits_def.min(16)) - 1;
    let control_bytes = match layout.bits_rep.saturating_add(layout.bits_def) {
        0 => 0,
        1..=8 => 1,
        9..=16 => 2,
        _ => 4,
    };
    let length_bytes = match layout.details {
        Some(Details::BitsPerOffset(bits @ (8 | 16 | 32 | 64))) => Some(bits as usize / 8),
        _ => None,
    };
    std::iter::from_fn(move || {
        loop {
            let definition = little_endian(rows.split_off(..control_bytes)?) & definition_mask;
            if definition == 0 {
                let length = little_endian(rows.split_off(..length_bytes?)?);
                return rows.split_off(..usize::try_from(length).ok()?);
            }
            if definition <= levels.highest_with_slot.into() {
                return Some(&[][..]);
            }
        }
    })
}
