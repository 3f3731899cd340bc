//! Hands the columns of a version 2 file to the codec.

use std::ops::Range;

use arrow::array::ArrayRef;
use lance_encoding::format::pb::array_encoding::ArrayEncoding;
use lancepack_core::FileVersion;

use super::codec::{self, Projection};
use super::columns::FileColumns;
use super::page::{Layout, Page};
use super::wide_keys;
use crate::{Field, Result};

/// The codec reads every column before it decodes any. A disk gains nothing by that, and smaller groups reuse memory.
const LOCAL_FIELDS_AT_ONCE: usize = 8;

/// Decodes ascending `rows` of `fields`, all of whose leaves `file` has.
pub(crate) async fn decode(file: &FileColumns, fields: &[Field], rows: &[Range<u32>]) -> Result<Vec<ArrayRef>> {
    let mut arrays = Vec::with_capacity(fields.len());
    for fields in fields.chunks(if file.source.is_remote() { usize::MAX } else { LOCAL_FIELDS_AT_ONCE }) {
        let mut projection = Projection::default();
        fields.iter().try_for_each(|field| add_columns(file, field, &mut projection))?;
        let wide = (file.version == FileVersion::V2_0).then(|| wide_keys::widen(fields, &mut projection)).flatten();
        let decoded = codec::decode(&file.source, wide.as_deref().unwrap_or(fields), projection, rows).await?;
        for (field, array) in fields.iter().zip(decoded) {
            arrays.push(if wide.is_some() { wide_keys::narrow(&file.source, field, array)? } else { array });
        }
    }
    Ok(arrays)
}

fn add_columns(file: &FileColumns, field: &Field, projection: &mut Projection) -> Result<()> {
    if field.is_leaf() || !file.version.is_structural() {
        let column = file.column(field)?;
        // The first 2.0 writers stored strings as lists, with their bytes in the next column.
        let has_bytes_column = field.is_leaf() && column.pages.first().is_some_and(is_list_page);
        projection.field_columns.push(projection.columns.len() as u32);
        projection.columns.push(column);
        if has_bytes_column {
            projection.columns.push(file.column_at(file.index_of(field)? + 1)?);
        }
    }
    field.children.iter().filter(|_| !field.is_leaf()).try_for_each(|child| add_columns(file, child, projection))
}

fn is_list_page(page: &Page) -> bool {
    matches!(&page.layout, Layout::Array(array) if matches!(array.array_encoding, Some(ArrayEncoding::List(_))))
}
