//! Measures the columns of file version 2.0, in which a list has a column of offsets, and its items another.

use std::ops::Range;

use arrow::datatypes::DataType;
use futures::future::BoxFuture;
use lance_encoding::format::pb::array_encoding::ArrayEncoding;
use lance_encoding::format::pb::nullable::Nullability;
use lance_encoding::format::pb::{self};
use lancepack_core::wire::little_endian;
use lancepack_store::Source;

use super::row_sizes::{RowSizes, end_page, slot_bytes, total_bytes};
use crate::file::FileColumns;
use crate::file::compression::{FSST_BEST_RATIO, compressed_2_0};
use crate::file::page::{Layout, Page};
use crate::{Field, Result};

pub(super) fn measure<'a>(
    file: &'a FileColumns,
    field: &'a Field,
    span: Range<u64>,
    target_bytes: u64,
) -> BoxFuture<'a, Result<Vec<RowSizes>>> {
    Box::pin(async move {
        if !field.is_leaf() && matches!(field.data_type, DataType::Struct(_)) {
            let mut columns = Vec::new();
            for child in &field.children {
                columns.extend(measure(file, child, span.clone(), target_bytes).await?);
            }
            return Ok(columns);
        }
        let mut sizes = RowSizes::new(target_bytes);
        let mut first_item = 0u64;
        for page in &file.column(field)?.pages {
            let Layout::Array(encoding) = &page.layout else { continue };
            let end = sizes.rows().saturating_add(page.rows);
            let is_wanted = sizes.rows() < span.end && span.start < end;
            let page = Measurement { source: &file.source, page, slot_bytes: slot_bytes(&field.data_type) };
            if let Some(ArrayEncoding::List(list)) = &encoding.array_encoding {
                let items = first_item..first_item.saturating_add(list.num_items);
                first_item = items.end;
                if is_wanted {
                    let columns = match field.children.first() {
                        Some(item) => measure(file, item, items.clone(), target_bytes).await?,
                        // The first 2.0 writers stored strings as lists of bytes.
                        None => vec![RowSizes::uniform(items.end, 1)],
                    };
                    page.list(list, items, &columns, &mut sizes).await?;
                }
            } else if is_wanted {
                page.leaf(encoding, &field.data_type, &mut sizes).await?;
            }
            end_page(&mut sizes, field, end);
        }
        Ok(vec![sizes])
    })
}

/// The encoding inside any that only adds nulls.
fn without_nulls(encoding: &pb::ArrayEncoding) -> Option<&ArrayEncoding> {
    match encoding.array_encoding.as_ref()? {
        ArrayEncoding::Nullable(nullable) => match nullable.nullability.as_ref()? {
            Nullability::NoNulls(plain) => without_nulls(plain.values.as_deref()?),
            Nullability::SomeNulls(some) => without_nulls(some.values.as_deref()?),
            Nullability::AllNulls(_) => None,
        },
        other => Some(other),
    }
}

struct Measurement<'a> {
    source: &'a Source,
    page: &'a Page,
    slot_bytes: u64,
}

impl Measurement<'_> {
    /// Reads a buffer of plain numbers. A buffer in any other encoding gives no numbers.
    async fn numbers(&self, encoding: &Option<Box<pb::ArrayEncoding>>) -> Result<Vec<u64>> {
        let Some(ArrayEncoding::Flat(flat)) = encoding.as_deref().and_then(without_nulls) else {
            return Ok(Vec::new());
        };
        let is_plain = flat.compression.is_none() && [8, 16, 32, 64].contains(&flat.bits_per_value);
        match flat.buffer.and_then(|buffer| self.page.buffers.get(buffer.buffer_index as usize)).filter(|_| is_plain) {
            Some(buffer) => {
                let bytes = self.source.read(buffer.clone()).await?;
                Ok(bytes.chunks_exact(flat.bits_per_value as usize / 8).map(little_endian).collect())
            }
            None => Ok(Vec::new()),
        }
    }

    /// Reads where each value ends, and returns its range. `null_adjustment` is added to the end of a null.
    async fn ranges(&self, ends: &Option<Box<pb::ArrayEncoding>>, null_adjustment: u64) -> Result<Vec<Range<u64>>> {
        let mut start = 0;
        let range = |end: u64| {
            let end = end.checked_rem(null_adjustment).unwrap_or(end).max(start);
            std::mem::replace(&mut start, end)..end
        };
        Ok(self.numbers(ends).await?.into_iter().map(range).collect())
    }

    fn page_bytes(&self, content_bytes: u64) -> u64 {
        self.page.rows.saturating_mul(self.slot_bytes).saturating_add(content_bytes)
    }

    /// Records the size of each row if `each` has one for every row, and otherwise the size of the whole page.
    fn push(&self, each: impl ExactSizeIterator<Item = u64>, content_bytes: u64, sizes: &mut RowSizes) {
        if each.len() as u64 != self.page.rows {
            return sizes.push(self.page.rows, self.page_bytes(content_bytes));
        }
        each.for_each(|bytes| sizes.push(1, self.slot_bytes.saturating_add(bytes)));
    }

    async fn list(&self, list: &pb::List, items: Range<u64>, columns: &[RowSizes], sizes: &mut RowSizes) -> Result<()> {
        sizes.note_overhead(columns.iter().map(|column| column.overhead_bytes).fold(0, u64::saturating_add));
        let content_bytes = total_bytes(columns, items.clone());
        let ranges = match sizes.is_small(self.page_bytes(content_bytes)) {
            true => Vec::new(),
            false => self.ranges(&list.offsets, list.null_offset_adjustment).await?,
        };
        let item = |offset: u64| items.start.saturating_add(offset);
        self.push(ranges.iter().map(|row| total_bytes(columns, item(row.start)..item(row.end))), content_bytes, sizes);
        Ok(())
    }

    async fn leaf(&self, encoding: &pb::ArrayEncoding, data_type: &DataType, sizes: &mut RowSizes) -> Result<()> {
        let mut each = Vec::new();
        let content_bytes = match without_nulls(encoding) {
            Some(ArrayEncoding::Dictionary(dictionary)) => {
                let (entries, total) = self.strings(dictionary.items.as_deref(), None).await?;
                sizes.note_overhead(2 * total);
                let most_bytes = self.page.rows.saturating_mul(entries.iter().copied().max().unwrap_or(0));
                if !sizes.is_small(most_bytes) {
                    // Where the encoder chose the dictionary itself, key 0 is a null.
                    let first_key = u64::from(!matches!(data_type, DataType::Dictionary(..)));
                    let length = |key: u64| entries.get(key.checked_sub(first_key)? as usize).copied();
                    each = self.numbers(&dictionary.indices).await?;
                    each.iter_mut().for_each(|key| *key = length(*key).unwrap_or(0));
                }
                most_bytes
            }
            Some(ArrayEncoding::FixedSizeBinary(binary)) => self.page.rows.saturating_mul(binary.byte_width.into()),
            _ => {
                let (lengths, total) = self.strings(Some(encoding), Some(sizes)).await?;
                each = lengths;
                total
            }
        };
        let mut compressed = Vec::new();
        compressed_2_0(encoding, &mut compressed);
        // Any read decompresses the whole buffer, from a copy of it.
        if !compressed.is_empty() {
            sizes.note_overhead(self.page_bytes(content_bytes).saturating_add(2 * self.page.size_bytes()));
        }
        self.push(each.into_iter(), content_bytes, sizes);
        Ok(())
    }

    /// Returns the length of each string, and their sum. The lengths are not read if `sizes` finds the sum small.
    async fn strings(&self, encoding: Option<&pb::ArrayEncoding>, sizes: Option<&RowSizes>) -> Result<(Vec<u64>, u64)> {
        let (encoding, expansion) = match encoding.and_then(without_nulls) {
            Some(ArrayEncoding::Fsst(fsst)) => (fsst.binary.as_deref().and_then(without_nulls), FSST_BEST_RATIO),
            other => (other, 1),
        };
        let Some(ArrayEncoding::Binary(binary)) = encoding else { return Ok((Vec::new(), 0)) };
        // The adjustment is one more than the end of the last string.
        let total = binary.null_adjustment.saturating_mul(expansion).min(1 << 60);
        if sizes.is_some_and(|sizes| sizes.is_small(self.page_bytes(total))) {
            return Ok((Vec::new(), total));
        }
        let ranges = self.ranges(&binary.indices, binary.null_adjustment).await?;
        Ok((ranges.into_iter().map(|range| (range.end - range.start).saturating_mul(expansion)).collect(), total))
    }
}
