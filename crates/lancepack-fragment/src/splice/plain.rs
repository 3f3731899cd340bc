//! Merges version 2.0 pages of booleans, numbers or vectors, which may differ in having nulls.

use std::ops::Range;

use bytes::Bytes;
use lancepack_store::{Part, Source};

use super::runs::Runs;
use crate::Result;
use crate::bits::Bits;
use crate::file::array_layout::{Nulls, Plain};
use crate::file::page::{Layout, Page};
use crate::ranges::row_count;

/// What a plain page holds besides the runs of its values.
#[derive(Default)]
pub(super) struct Bitmaps {
    /// Which rows are valid, and which of their items. Anything past the end of a bitmap is valid.
    validity: [Bits; 2],
    /// Booleans take less than a byte, so they cannot be copied as runs.
    booleans: Bits,
}

fn push_rows(bits: &mut Bits, bitmap: &[u8], bits_per_row: usize, rows: &[Range<u32>]) {
    for rows in rows {
        bits.push_range(bitmap, rows.start as usize * bits_per_row..rows.end as usize * bits_per_row);
    }
}

impl Bitmaps {
    pub(super) fn size_bytes(&self) -> u64 {
        self.validity.iter().chain([&self.booleans]).map(Bits::size_bytes).sum::<usize>() as u64
    }

    /// Adds `rows` of a page after the `held` rows that came before, unless its buffers contradict its layout.
    pub(super) async fn push_page(
        &mut self,
        (plain, held, values): (Plain, usize, &mut Runs),
        source: &Source,
        page: &Page,
        rows: &[Range<u32>],
    ) -> Result<Option<()>> {
        let Some(nulls) = plain.nulls_of(page) else { return Ok(None) };
        let bits_per_row = [1, plain.items()];
        let has_values = !nulls.contains(&Nulls::All);
        let bitmaps = (0..2).filter(|&level| nulls[level] == Nulls::Some);
        let widths = bitmaps.map(|level| bits_per_row[level] as u64).chain(has_values.then_some(plain.row_bits()));
        let sizes: Vec<_> = widths.map(|bits| page.rows.saturating_mul(bits).div_ceil(8)).collect();
        if sizes.len() != page.buffers.len()
            || sizes.iter().zip(&page.buffers).any(|(&size, at)| at.end - at.start < size)
        {
            return Ok(None);
        }
        let is_copied = has_values && plain.item_bits > 1;
        let mut buffers = source.read_ranges(&page.buffers[..sizes.len() - usize::from(is_copied)]).await?.into_iter();
        let count = row_count(rows) as usize;
        for ((bits, nulls), bits_per_row) in self.validity.iter_mut().zip(nulls).zip(bits_per_row) {
            if nulls != Nulls::None {
                bits.fill_to(held * bits_per_row, true);
            }
            match nulls {
                Nulls::None => {}
                Nulls::Some => push_rows(bits, &buffers.next().expect("they were counted"), bits_per_row, rows),
                Nulls::All => bits.fill_to((held + count) * bits_per_row, false),
            }
        }
        let row_bytes = plain.row_bits() / 8;
        match buffers.next() {
            Some(booleans) => push_rows(&mut self.booleans, &booleans, plain.items(), rows),
            None if is_copied => values.copy_rows(source, page.buffers[sizes.len() - 1].start, row_bytes, rows),
            None if plain.item_bits == 1 => self.booleans.fill_to((held + count) * plain.items(), false),
            None => values.push_zeros(count * row_bytes as usize),
        }
        Ok(Some(()))
    }

    pub(super) fn finish(mut self, plain: Plain, rows: usize, values: Runs) -> (Layout, Vec<Vec<Part>>) {
        let stored = |bits: &Bits| vec![Part::Bytes(Bytes::copy_from_slice(bits.bytes(0..bits.len())))];
        let mut nulls = [Nulls::None; 2];
        let mut buffers = Vec::new();
        if self.validity[0].len() == rows && self.validity[0].count_set() == 0 {
            return (plain.layout([Nulls::All, Nulls::None]), buffers);
        }
        for ((bits, nulls), len) in self.validity.iter_mut().zip(&mut nulls).zip([rows, rows * plain.items()]) {
            if bits.count_set() < bits.len() {
                bits.fill_to(len, true);
                *nulls = Nulls::Some;
                buffers.push(stored(bits));
            }
        }
        buffers.push(if plain.item_bits == 1 { stored(&self.booleans) } else { values.parts });
        (plain.layout(nulls), buffers)
    }
}
