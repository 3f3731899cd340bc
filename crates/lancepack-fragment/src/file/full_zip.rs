//! The framing of full-zip pages: each large value follows its levels, and an index says where each row starts.

use std::ops::Range;

use bytes::Bytes;
use lance_encoding::format::pb21::FullZipLayout;
use lance_encoding::format::pb21::full_zip_layout::Details;
use lancepack_core::wire::little_endian;
use lancepack_store::Source;

use super::levels::Levels;
use super::page::Page;
use crate::Result;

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

/// The index of a page whose rows end at `row_ends`, in as few bytes for each as the last allows.
pub(crate) fn encode_row_ends(row_ends: &[u64]) -> Bytes {
    let last = row_ends.last().copied().unwrap_or(0);
    let width = [1, 2, 4].into_iter().find(|width| last >> (8 * width) == 0).unwrap_or(8);
    let mut index = Vec::with_capacity((1 + row_ends.len()) * width);
    [0].iter().chain(row_ends).for_each(|end| index.extend_from_slice(&end.to_le_bytes()[..width]));
    index.into()
}

/// The bytes of the word before each item, which holds its levels.
pub(crate) fn control_bytes(layout: &FullZipLayout) -> usize {
    match layout.bits_rep.saturating_add(layout.bits_def) {
        0 => 0,
        1..=8 => 1,
        9..=16 => 2,
        _ => 4,
    }
}

/// What follows a control word.
pub(crate) enum Item<'a> {
    /// The stored bytes of a value. A null of variable width has none.
    Value(&'a [u8]),
    /// A null or empty list.
    NoValue,
}

/// Takes the next item off `rows`, unless its bytes make no sense.
pub(crate) fn next_item<'a>(rows: &mut &'a [u8], layout: &FullZipLayout) -> Option<Item<'a>> {
    let definition = little_endian(rows.split_off(..control_bytes(layout))?) & ((1 << layout.bits_def.min(16)) - 1);
    let length = match layout.details? {
        _ if definition > 0 && definition > Levels::of(&layout.layers).highest_with_slot.into() => {
            return Some(Item::NoValue);
        }
        Details::BitsPerValue(bits @ 8..) if bits % 8 == 0 => u64::from(bits / 8),
        Details::BitsPerOffset(_) if definition > 0 => 0,
        Details::BitsPerOffset(bits @ (8 | 16 | 32 | 64)) => little_endian(rows.split_off(..bits as usize / 8)?),
        _ => return None,
    };
    rows.split_off(..usize::try_from(length).ok()?).map(Item::Value)
}

/// The stored bytes of each value in whole rows. Stops early at malformed bytes, which the codec will report.
pub(crate) fn values<'a, 'b>(
    mut rows: &'a [u8],
    layout: &'b FullZipLayout,
) -> impl Iterator<Item = &'a [u8]> + use<'a, 'b> {
    std::iter::from_fn(move || next_item(&mut rows, layout)).filter_map(|item| match item {
        Item::Value(bytes) => Some(bytes),
        Item::NoValue => None,
    })
}
