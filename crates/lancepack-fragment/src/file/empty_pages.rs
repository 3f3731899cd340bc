//! Writes version 2.0 pages of packed structs that have no values, on which the codec panics.
//!
//! They arise where every list of packed structs or blobs in a batch is empty. The page cannot be left out, since
//! readers tell a packed column by its first page. So the codec is given empty bytes in place of the structs, and its
//! page is labelled as packed afterwards. Readers skip a page without rows, so only the label matters.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt8Array};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use bytes::Bytes;
use lance_encoding::format::pb::{self, array_encoding::ArrayEncoding};

use super::codec::Encoded;
use super::page::Layout;
use crate::schema::stored_fields;
use crate::{Field, FileVersion, nested};

/// How many values each leaf of `field` has in the rows of `array`.
fn value_counts(field: &Field, array: &ArrayRef) -> Vec<usize> {
    if field.is_leaf() {
        return vec![array.len()];
    }
    let span = |first: usize, end: usize| nested::children(array)[0].slice(first, end - first);
    let children = match array.data_type() {
        DataType::List(_) => {
            let offsets = array.as_list::<i32>().offsets();
            vec![span(offsets[0] as usize, offsets[array.len()] as usize)]
        }
        DataType::LargeList(_) => {
            let offsets = array.as_list::<i64>().offsets();
            vec![span(offsets[0] as usize, offsets[array.len()] as usize)]
        }
        _ => nested::children(array),
    };
    field.children.iter().zip(&children).flat_map(|(child, array)| value_counts(child, array)).collect()
}

/// Puts bytes in the place of each packed leaf that has no value in any of `arrays`.
pub(super) fn replace_empty_leaves(field: &Field, arrays: Vec<ArrayRef>) -> Result<Vec<ArrayRef>, ArrowError> {
    let mut is_empty: Vec<_> = field.leaves().into_iter().map(Field::is_packed).collect();
    for array in &arrays {
        is_empty.iter_mut().zip(value_counts(field, array)).for_each(|(is_empty, count)| *is_empty &= count == 0);
    }
    if !is_empty.contains(&true) {
        return Ok(arrays);
    }
    let mut flags = is_empty.iter();
    let replaced = field.map_leaves(&mut |leaf| match flags.next() {
        Some(true) => leaf.retyped(DataType::UInt8),
        _ => leaf.clone(),
    });
    let replace = |array: &ArrayRef| {
        let mut leaves = nested::leaves(field, array).into_iter().zip(&is_empty).map(|((_, values), is_empty)| {
            if *is_empty { Arc::new(UInt8Array::from(vec![0; values.len()])) } else { values }
        });
        nested::with_leaves(&replaced, array, &mut leaves)
    };
    arrays.iter().map(replace).collect()
}

/// Labels the empty pages of the packed leaves of `field` as packed.
pub(super) fn relabel(field: &Field, pages: &mut [Encoded]) {
    let stored = stored_fields(std::slice::from_ref(field), FileVersion::V2_0);
    for page in pages.iter_mut().filter(|page| page.rows == 0 && stored[page.column].is_packed()) {
        let packed = pb::PackedStruct { inner: Vec::new(), buffer: Some(pb::Buffer::default()) };
        page.layout = Layout::Array(pb::ArrayEncoding { array_encoding: Some(ArrayEncoding::PackedStruct(packed)) });
        page.buffers = vec![Bytes::new()];
    }
}
