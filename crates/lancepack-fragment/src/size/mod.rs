//! How much memory rows take once they are decoded, found out without decoding them.
//!
//! Neither a page's stored size nor its first rows say that: a page may hold one long value for every row, or nulls
//! followed by long lists. So each layout is measured from its own index, and from the sizes that it claims.

mod array;
mod legacy;
mod row_sizes;
mod structural;

use std::ops::Range;

use lancepack_core::FileVersion;

pub use self::row_sizes::Batch;
use self::row_sizes::end_page;
pub(crate) use self::row_sizes::{RowSizes, cut_into_batches, slot_bytes, total_bytes};
use crate::file::{Body, FileColumns};
use crate::{Field, Result};

/// The sizes of the columns of `field`, all of whose leaves `file` has. Only the sizes of the rows in `span` are sure
/// to be known.
pub(crate) async fn measure(
    file: &FileColumns,
    field: &Field,
    span: Range<u64>,
    target_bytes: u64,
) -> Result<Vec<RowSizes>> {
    if let Body::Legacy(layout) = &file.body {
        return Ok(vec![legacy::measure(layout, file, field, span, target_bytes).await?]);
    }
    if file.version == FileVersion::V2_0 {
        return array::measure(file, field, span, target_bytes).await;
    }
    measure_leaves(file, field, span, || RowSizes::new(target_bytes)).await
}

/// Like [`measure`] for all rows, in blocks of about `block_bytes`. From version 2.1 on compressed values count as they
/// are stored, which takes only the pages' indices to find out.
pub(crate) async fn measure_stored(file: &FileColumns, field: &Field, block_bytes: u64) -> Result<Vec<RowSizes>> {
    match file.version.is_structural() {
        true => measure_leaves(file, field, 0..file.rows(), || RowSizes::stored(block_bytes)).await,
        false => measure(file, field, 0..file.rows(), 4 * block_bytes).await,
    }
}

async fn measure_leaves(
    file: &FileColumns,
    field: &Field,
    span: Range<u64>,
    empty: impl Fn() -> RowSizes,
) -> Result<Vec<RowSizes>> {
    let mut columns = Vec::new();
    for leaf in field.leaves() {
        let column = file.column(leaf)?;
        let mut sizes = empty();
        sizes.rows_per_row = (column.rows() / file.rows().max(1)).max(1);
        for page in &column.pages {
            let end = sizes.rows() + page.rows;
            if sizes.rows() / sizes.rows_per_row < span.end && span.start < end.div_ceil(sizes.rows_per_row) {
                structural::measure(&file.source, page, leaf, &mut sizes).await?;
            }
            end_page(&mut sizes, leaf, end);
        }
        columns.push(sizes);
    }
    Ok(columns)
}
