//! Fixed-size lists of structs, which our kernels cannot handle. Neither can the codec, if another list is nested with
//! one.
//!
//! A fixed-size list of N structs is one more layer of nulls, and the levels of everything above it are stored N times
//! over. So the same pages describe a column N times as long, with a struct in that list's place. Both the kernels and
//! the codec can handle that expanded column. These functions convert to and from it, for a field with a single leaf.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericListArray, OffsetSizeTrait, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use crate::{Field, nested};

type Result<T> = std::result::Result<T, ArrowError>;

fn size(field: &Field) -> Option<usize> {
    match field.data_type {
        DataType::FixedSizeList(_, size) if !field.is_leaf() => Some(size as usize),
        _ => None,
    }
}

/// Whether a field has both fixed-size lists of structs and other lists.
pub(super) fn mixes_with_lists(field: &Field) -> bool {
    let is_list =
        |field: &Field| matches!(field.data_type, DataType::List(_) | DataType::LargeList(_) | DataType::Map(..));
    field.descendants().any(|field| size(field).is_some()) && field.descendants().any(is_list)
}

/// How many stored rows each of the field's rows is.
pub(super) fn repeats(field: &Field) -> usize {
    field.descendants().filter_map(size).fold(1, usize::saturating_mul)
}

/// The field with a struct in place of each fixed-size list of structs.
pub(super) fn expanded_field(field: &Field) -> Field {
    if field.is_leaf() {
        return field.clone();
    }
    let mut expanded = field.clone();
    if size(field).is_some() {
        expanded = field.edited(|record| record.logical_type = "struct".into());
        expanded.data_type = DataType::Struct(Default::default());
    }
    expanded.with_children(field.children.iter().map(expanded_field).collect())
}

/// Turns an array of `field` into one of its [`expanded_field`].
pub(super) fn expand(field: &Field, array: &ArrayRef) -> Result<ArrayRef> {
    if field.is_leaf() {
        return Ok(array.clone());
    }
    let repeats = repeats(field);
    let nulls = array.nulls().map(|nulls| nulls.expand(repeats));
    let child = expand(&field.children[0], &nested::children(array)[0])?;
    match expanded_field(field).data_type {
        DataType::Struct(fields) => Ok(Arc::new(StructArray::try_new(fields, vec![child], nulls)?)),
        DataType::List(item) => {
            Ok(Arc::new(GenericListArray::<i32>::try_new(item, expanded_offsets(array, repeats)?, child, nulls)?))
        }
        DataType::LargeList(item) => {
            Ok(Arc::new(GenericListArray::<i64>::try_new(item, expanded_offsets(array, repeats)?, child, nulls)?))
        }
        other => Err(ArrowError::SchemaError(format!("{other} cannot be expanded"))),
    }
}

/// The level that starts a list is repeated too. So all copies but the last have one item, unless the list is empty.
fn expanded_offsets<O: OffsetSizeTrait>(array: &ArrayRef, repeats: usize) -> Result<OffsetBuffer<O>> {
    let old = array.as_list::<O>().offsets();
    let copies = old.windows(2).flat_map(|pair| {
        let start = pair[0].as_usize() * repeats;
        let end = pair[1].as_usize() * repeats;
        (0..repeats).map(move |copy| end.min(start + copy))
    });
    let offsets = copies.chain([old[old.len() - 1].as_usize() * repeats]);
    let offsets = offsets.map(|offset| O::from_usize(offset).ok_or(ArrowError::OffsetOverflowError(offset)));
    Ok(OffsetBuffer::new(offsets.collect::<Result<Vec<_>>>()?.into()))
}

/// Turns an array of the [`expanded_field`] into one of `field`.
pub(super) fn contract(field: &Field, array: &ArrayRef) -> Result<ArrayRef> {
    let repeats = repeats(field);
    if !field.descendants().any(|field| size(field).is_some()) {
        return Ok(array.clone());
    }
    let nulls = array.nulls().map(|nulls| NullBuffer::from_iter(nulls.iter().step_by(repeats)));
    let child = contract(&field.children[0], &nested::children(array)[0])?;
    match &field.data_type {
        DataType::List(item) => {
            let offsets = contracted_offsets(array, repeats);
            Ok(Arc::new(GenericListArray::<i32>::try_new(item.clone(), offsets, child, nulls)?))
        }
        DataType::LargeList(item) => {
            let offsets = contracted_offsets(array, repeats);
            Ok(Arc::new(GenericListArray::<i64>::try_new(item.clone(), offsets, child, nulls)?))
        }
        _ => nested::assemble(field, array, nulls, vec![child]),
    }
}

fn contracted_offsets<O: OffsetSizeTrait>(array: &ArrayRef, repeats: usize) -> OffsetBuffer<O> {
    let offsets = array.as_list::<O>().offsets().iter().step_by(repeats);
    OffsetBuffer::new(offsets.map(|offset| O::usize_as(offset.as_usize() / repeats)).collect())
}
