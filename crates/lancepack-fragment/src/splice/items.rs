//! Counts the list items in some rows of a full-zip page, which a page made of those rows must record.

use std::ops::Range;

use lance_encoding::format::pb21::FullZipLayout;
use lance_encoding::format::pb21::full_zip_layout::Details;
use lancepack_store::Source;

use crate::Result;
use crate::file::full_zip::{self, Item};

/// How much is read at a time to be counted. A longer row leaves its page to the codec.
const BATCH_BYTES: u64 = 4 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct ItemCounts {
    /// How many levels there are: one for each value, and one for each null or empty list.
    pub levels: u64,
    pub values: u64,
}

impl std::ops::AddAssign for ItemCounts {
    fn add_assign(&mut self, other: Self) {
        self.levels += other.levels;
        self.values += other.values;
    }
}

impl ItemCounts {
    /// The items of `rows`, unless the page's bytes contradict its layout. Its rows start at `starts`, counted from
    /// `base` in the file.
    pub(super) async fn of(
        source: &Source,
        layout: &FullZipLayout,
        base: u64,
        starts: &[u64],
        rows: &[Range<u32>],
    ) -> Result<Option<Self>> {
        let whole = Self { levels: layout.num_items.into(), values: layout.num_visible_items.into() };
        let all = 0..starts.len() as u32 - 1;
        let spans = |rows: &[Range<u32>]| -> Vec<_> {
            let bytes_of = |row: u32| base + starts[row as usize]..base + starts[row as usize + 1];
            rows.iter().flat_map(Range::clone).map(bytes_of).collect()
        };
        if rows == std::slice::from_ref(&all) {
            return Ok(Some(whole));
        }
        if Self::by_size(&spans(std::slice::from_ref(&all)), layout) == Some(whole) {
            return Ok(Self::by_size(&spans(rows), layout));
        }
        let edges: Vec<_> =
            [0].into_iter().chain(rows.iter().flat_map(|rows| [rows.start, rows.end])).chain([all.end]).collect();
        let dropped = spans(&Vec::from_iter(edges.chunks_exact(2).map(|pair| pair[0]..pair[1])));
        if 2 * dropped.len() > all.len() {
            return Self::by_reading(source, &spans(rows), layout).await;
        }
        let rest = |dropped: Self| {
            Some(Self {
                levels: whole.levels.checked_sub(dropped.levels)?,
                values: whole.values.checked_sub(dropped.values)?,
            })
        };
        Ok(Self::by_reading(source, &dropped, layout).await?.and_then(rest))
    }

    /// Counts items from the rows' sizes alone, taking each row for one null or empty list, or for values of one size.
    /// A row that mixes the two is refused or counted short, which the page's own counts reveal.
    fn by_size(rows: &[Range<u64>], layout: &FullZipLayout) -> Option<Self> {
        let Some(Details::BitsPerValue(bits @ 8..)) = layout.details else { return None };
        let control_bytes = full_zip::control_bytes(layout) as u64;
        let item_bytes = control_bytes + u64::from(bits / 8);
        let mut counts = Self::default();
        for bytes in rows.iter().map(|row| row.end - row.start) {
            counts += match bytes {
                _ if bytes == control_bytes => Self { levels: 1, values: 0 },
                _ if bytes.is_multiple_of(item_bytes) => {
                    Self { levels: bytes / item_bytes, values: bytes / item_bytes }
                }
                _ => return None,
            };
        }
        Some(counts)
    }

    async fn by_reading(source: &Source, mut rows: &[Range<u64>], layout: &FullZipLayout) -> Result<Option<Self>> {
        let mut counts = Self::default();
        while let Some(first) = rows.first() {
            let batch = rows.iter().take_while(|row| row.end - first.start <= BATCH_BYTES).count();
            if batch == 0 {
                return Ok(None);
            }
            for bytes in source.read_ranges(&rows[..batch]).await? {
                let mut rest = &bytes[..];
                while !rest.is_empty() {
                    let Some(item) = full_zip::next_item(&mut rest, layout) else { return Ok(None) };
                    counts += Self { levels: 1, values: matches!(item, Item::Value(_)).into() };
                }
            }
            rows = &rows[batch..];
        }
        Ok(Some(counts))
    }
}
