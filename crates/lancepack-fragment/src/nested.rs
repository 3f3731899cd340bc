//! Takes nested arrays apart and puts them together again, leaf by leaf.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Fields};
use arrow::error::ArrowError;

use crate::Field;

pub(crate) fn arrow_fields(fields: &[Field]) -> Fields {
    fields.iter().map(Field::to_arrow).collect()
}

/// A container like `template` that holds `children`.
pub(crate) fn container_type(template: &DataType, children: Fields) -> DataType {
    match template {
        DataType::Struct(_) => DataType::Struct(children),
        DataType::List(_) => DataType::List(children[0].clone()),
        DataType::LargeList(_) => DataType::LargeList(children[0].clone()),
        DataType::FixedSizeList(_, size) => DataType::FixedSizeList(children[0].clone(), *size),
        DataType::Map(_, sorted) => DataType::Map(children[0].clone(), *sorted),
        other => other.clone(),
    }
}

pub(crate) fn children(array: &dyn Array) -> Vec<ArrayRef> {
    match array.data_type() {
        DataType::Struct(_) => array.as_struct().columns().to_vec(),
        DataType::List(_) => vec![array.as_list::<i32>().values().clone()],
        DataType::LargeList(_) => vec![array.as_list::<i64>().values().clone()],
        DataType::FixedSizeList(..) => vec![array.as_fixed_size_list().values().clone()],
        DataType::Map(..) => vec![Arc::new(array.as_map().entries().clone())],
        _ => Vec::new(),
    }
}

/// An array of `field` with the nulls and lengths of `shape` around `children`.
fn assemble(field: &Field, shape: &dyn Array, mut children: Vec<ArrayRef>) -> Result<ArrayRef, ArrowError> {
    let nulls = shape.nulls().cloned();
    Ok(match &field.data_type {
        DataType::Struct(fields) => Arc::new(StructArray::try_new(fields.clone(), children, nulls)?),
        DataType::List(item) => {
            let offsets = shape.as_list().offsets().clone();
            Arc::new(ListArray::try_new(item.clone(), offsets, children.remove(0), nulls)?)
        }
        DataType::LargeList(item) => {
            let offsets = shape.as_list().offsets().clone();
            Arc::new(LargeListArray::try_new(item.clone(), offsets, children.remove(0), nulls)?)
        }
        DataType::FixedSizeList(item, size) => {
            Arc::new(FixedSizeListArray::try_new(item.clone(), *size, children.remove(0), nulls)?)
        }
        DataType::Map(entry, sorted) => {
            let (offsets, entries) = (shape.as_map().offsets().clone(), children[0].as_struct().clone());
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *sorted)?)
        }
        other => return Err(ArrowError::SchemaError(format!("{other} cannot have children"))),
    })
}

/// The arrays of `field`'s leaves, in order.
pub(crate) fn leaves<'a>(field: &'a Field, array: &ArrayRef) -> Vec<(&'a Field, ArrayRef)> {
    if field.is_leaf() {
        return vec![(field, array.clone())];
    }
    field.children.iter().zip(children(array)).flat_map(|(child, array)| leaves(child, &array)).collect()
}

/// An array of `field` that is nested like `shape` and has new leaves.
pub(crate) fn with_leaves(
    field: &Field,
    shape: &ArrayRef,
    leaves: &mut impl Iterator<Item = ArrayRef>,
) -> Result<ArrayRef, ArrowError> {
    if field.is_leaf() {
        return leaves.next().ok_or_else(|| ArrowError::SchemaError(format!("no values for {}", field.name())));
    }
    let rebuilt = field.children.iter().zip(children(shape)).map(|(child, shape)| with_leaves(child, &shape, leaves));
    assemble(field, shape, rebuilt.collect::<Result<_, _>>()?)
}

/// Builds `target` from parts of the same field, matched by id. What no part has is null.
pub(crate) fn merge(target: &Field, parts: &[(&Field, ArrayRef)], rows: usize) -> Result<ArrayRef, ArrowError> {
    let Some((first, shape)) = parts.first() else { return Ok(new_null_array(&target.data_type, rows)) };
    if target.is_leaf() || (first.data_type == target.data_type && shape.data_type() == &target.data_type) {
        return Ok(shape.clone());
    }
    let below: Vec<_> = parts.iter().flat_map(|(field, array)| field.children.iter().zip(children(array))).collect();
    let child_rows = below.first().map_or(rows, |(_, array)| array.len());
    let merge_child = |child: &Field| {
        let parts: Vec<_> = below.iter().filter(|(field, _)| field.id() == child.id()).cloned().collect();
        merge(child, &parts, child_rows)
    };
    assemble(target, shape, target.children.iter().map(merge_child).collect::<Result<_, _>>()?)
}

/// Joins arrays of one type, of which there may be none.
pub(crate) fn concat(data_type: &DataType, arrays: &[ArrayRef]) -> Result<ArrayRef, ArrowError> {
    match arrays {
        [] => Ok(new_empty_array(data_type)),
        [only] => Ok(only.clone()),
        _ => arrow::compute::concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>()),
    }
}

/// The memory that an array's own rows take, whatever it was sliced from.
pub(crate) fn size_bytes(array: &dyn Array) -> usize {
    array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size())
}
