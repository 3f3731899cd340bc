//! Takes nested arrays apart and puts them together again, leaf by leaf.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::NullBuffer;
use arrow::compute::{is_null, nullif};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use crate::Field;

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

/// Where each list starts among the items, and where the last ends.
pub(crate) fn list_offsets(lists: &ArrayRef) -> Vec<usize> {
    match lists.as_list_opt::<i32>().map(ListArray::offsets).or(lists.as_map_opt().map(MapArray::offsets)) {
        Some(offsets) => offsets.iter().map(|&offset| offset as usize).collect(),
        None => lists.as_list::<i64>().offsets().iter().map(|&offset| offset as usize).collect(),
    }
}

/// Builds an array of `field` from `children`, with the list lengths that `template` has.
pub(crate) fn assemble(
    field: &Field,
    template: &dyn Array,
    nulls: Option<NullBuffer>,
    mut children: Vec<ArrayRef>,
) -> Result<ArrayRef, ArrowError> {
    // A map is stored as a list of its entries, so either can be the template for the other.
    let short_offsets =
        || template.as_map_opt().map_or_else(|| template.as_list().offsets(), MapArray::offsets).clone();
    Ok(match &field.data_type {
        DataType::Struct(fields) => Arc::new(StructArray::try_new(fields.clone(), children, nulls)?),
        DataType::List(item) => Arc::new(ListArray::try_new(item.clone(), short_offsets(), children.remove(0), nulls)?),
        DataType::LargeList(item) => {
            let offsets = template.as_list().offsets().clone();
            Arc::new(LargeListArray::try_new(item.clone(), offsets, children.remove(0), nulls)?)
        }
        DataType::FixedSizeList(item, size) => {
            Arc::new(FixedSizeListArray::try_new(item.clone(), *size, children.remove(0), nulls)?)
        }
        DataType::Map(entry, sorted) => {
            let entries = children[0].as_struct().clone();
            Arc::new(MapArray::try_new(entry.clone(), short_offsets(), entries, nulls, *sorted)?)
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

/// For each of `field`'s leaves, the label of the row that each value belongs to. `labels` has one for each row.
pub(crate) fn spread(field: &Field, array: &ArrayRef, labels: &[u32]) -> Vec<Vec<u32>> {
    if field.is_leaf() {
        return vec![labels.to_vec()];
    }
    let children = children(array);
    let starts = match array.data_type() {
        DataType::Struct(_) => (0..=array.len()).collect(),
        DataType::FixedSizeList(_, size) => (0..=array.len()).map(|row| row * *size as usize).collect(),
        _ => list_offsets(array),
    };
    let mut of_items = vec![0; children[0].len()];
    starts.windows(2).zip(labels).for_each(|(items, &label)| of_items[items[0]..items[1]].fill(label));
    field.children.iter().zip(&children).flat_map(|(child, array)| spread(child, array, &of_items)).collect()
}

/// An array of `field` that is nested like `template` and has new leaves.
pub(crate) fn with_leaves(
    field: &Field,
    template: &ArrayRef,
    leaves: &mut impl Iterator<Item = ArrayRef>,
) -> Result<ArrayRef, ArrowError> {
    if field.is_leaf() {
        return leaves.next().ok_or_else(|| ArrowError::SchemaError(format!("no values for {}", field.name())));
    }
    let rebuilt =
        field.children.iter().zip(children(template)).map(|(child, template)| with_leaves(child, &template, leaves));
    assemble(field, template, template.nulls().cloned(), rebuilt.collect::<Result<_, _>>()?)
}

/// Builds `target` from parts of the same field, matched by id. What no part has is null.
///
/// Each data file has its own nulls for a struct. As in Lance, the struct is valid where any of them says so, and
/// the children from a file that says otherwise are null there.
pub(crate) fn merge(target: &Field, parts: &[(&Field, ArrayRef)], rows: usize) -> Result<ArrayRef, ArrowError> {
    let Some((first, template)) = parts.first() else { return Ok(new_null_array(&target.data_type, rows)) };
    if target.is_leaf() || (first.data_type == target.data_type && template.data_type() == &target.data_type) {
        return Ok(template.clone());
    }
    let nulls = valid_in_any(parts.iter().map(|(_, array)| array.nulls()));
    let child_rows = if first.children.is_empty() { rows } else { child(template, 0).len() };
    // The target may have one child of thousands, so no other child of a part is touched.
    let merge_child = |(likely, wanted): (usize, &Field)| {
        let mut child_parts = Vec::new();
        for (field, array) in parts {
            let mut positions = (likely..field.children.len()).chain(0..field.children.len());
            let Some(position) = positions.find(|&at| field.children[at].id() == wanted.id()) else { continue };
            let masks = matches!(array.data_type(), DataType::Struct(_)) && array.nulls() != nulls.as_ref();
            let values = child(array, position);
            child_parts
                .push((&field.children[position], if masks { nullif(&values, &is_null(array)?)? } else { values }));
        }
        merge(wanted, &child_parts, child_rows)
    };
    let merged = target.children.iter().enumerate().map(merge_child).collect::<Result<_, _>>()?;
    assemble(target, template, nulls, merged)
}

fn child(array: &ArrayRef, position: usize) -> ArrayRef {
    array.as_struct_opt().map_or_else(|| children(array).remove(position), |structs| structs.column(position).clone())
}

fn valid_in_any<'a>(mut all: impl Iterator<Item = Option<&'a NullBuffer>>) -> Option<NullBuffer> {
    let first = all.next()??.clone();
    all.try_fold(first, |any, nulls| Some(NullBuffer::new(any.inner() | nulls?.inner())))
}

/// Removes a packed struct's nulls from its members. The decoder copies them there, but the encoder cannot store them.
pub(crate) fn without_inherited_nulls(field: &Field, array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if !field.descendants().any(Field::is_packed) {
        return Ok(array.clone());
    }
    let strip = |(leaf, array): (&Field, ArrayRef)| {
        if !leaf.is_packed() || leaf.is_blob() {
            return Ok(array);
        }
        let nulls = array.nulls();
        let strip_member = |member: ArrayRef| match member.nulls() {
            Some(own) if own.null_count() == 0 || nulls.is_some_and(|nulls| nulls.contains(own)) => {
                member.to_data().into_builder().nulls(None).build().map(make_array)
            }
            _ => Ok(member),
        };
        let members = children(&array).into_iter().map(strip_member).collect::<Result<_, _>>()?;
        assemble(leaf, &array, nulls.cloned(), members)
    };
    let stripped = leaves(field, array).into_iter().map(strip).collect::<Result<Vec<_>, _>>()?;
    with_leaves(field, array, &mut stripped.into_iter())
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
