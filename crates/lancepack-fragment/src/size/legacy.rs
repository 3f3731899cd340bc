//! Measures the columns of a legacy file, from the offsets of its strings and lists.

use std::ops::Range;

use arrow::datatypes::DataType;
use futures::future::BoxFuture;

use super::row_sizes::{RowSizes, slot_bytes, total_bytes};
use crate::data_types::offset_width;
use crate::file::FileColumns;
use crate::file::legacy_layout::LegacyFile;
use crate::file::legacy_reader::read_offsets;
use crate::{Field, Result};

/// The decoded sizes of the rows of `field` in `span`.
pub(super) async fn measure(
    legacy: &LegacyFile,
    file: &FileColumns,
    field: &Field,
    span: Range<u64>,
    target_bytes: u64,
) -> Result<RowSizes> {
    let mut sizes = RowSizes::new(target_bytes);
    // Nothing is compressed, so the file's size bounds that of any column.
    let is_small = sizes.is_small(file.source.size_bytes());
    for (batch, pair) in legacy.metadata.batch_starts.windows(2).enumerate() {
        let rows = u64::from(pair[1] - pair[0]);
        if is_small || u64::from(pair[1]) <= span.start || span.end <= u64::from(pair[0]) {
            sizes.push(rows, rows.saturating_mul(slot_bytes(&field.data_type)));
            continue;
        }
        let columns = batch_sizes(legacy, file, field, batch, rows, target_bytes).await?;
        match total_bytes(&columns, 0..rows) {
            bytes if sizes.is_small(bytes) || columns.iter().all(RowSizes::is_one_block) => sizes.push(rows, bytes),
            _ => (0..rows).for_each(|row| sizes.push(1, total_bytes(&columns, row..row + 1))),
        }
    }
    Ok(sizes)
}

fn batch_sizes<'a>(
    legacy: &'a LegacyFile,
    file: &'a FileColumns,
    field: &'a Field,
    batch: usize,
    rows: u64,
    target_bytes: u64,
) -> BoxFuture<'a, Result<Vec<RowSizes>>> {
    Box::pin(async move {
        let slot_bytes = slot_bytes(&field.data_type);
        let width = match &field.data_type {
            DataType::Struct(_) if !field.is_blob() => {
                let mut columns = Vec::new();
                for child in &field.children {
                    columns.extend(batch_sizes(legacy, file, child, batch, rows, target_bytes).await?);
                }
                return Ok(columns);
            }
            DataType::List(_) | DataType::LargeList(_) => offset_width(&field.data_type) as u64,
            DataType::Utf8 | DataType::Binary | DataType::LargeUtf8 | DataType::LargeBinary => 8,
            _ => return Ok(vec![RowSizes::uniform(rows, slot_bytes)]),
        };
        let (position, _) = legacy.page(&file.source, file.index_of(field)?, batch).await?;
        let offsets = read_offsets(&file.source, position, width, &(0..rows)).await?;
        let end = offsets[offsets.len() - 1];
        let mut sizes = RowSizes::new(target_bytes);
        let own_bytes = rows.saturating_mul(slot_bytes).saturating_add(end - offsets[0]);
        if field.children.is_empty() && sizes.is_small(own_bytes) {
            sizes.push(rows, own_bytes);
            return Ok(vec![sizes]);
        }
        let items = match field.children.first() {
            Some(item) => batch_sizes(legacy, file, item, batch, end, target_bytes).await?,
            None => vec![RowSizes::uniform(end, 1)],
        };
        for pair in offsets.windows(2) {
            sizes.push(1, slot_bytes.saturating_add(total_bytes(&items, pair[0]..pair[1])));
        }
        Ok(vec![sizes])
    })
}
