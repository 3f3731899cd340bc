//! Converts blob descriptors to and from the forms in which each file version stores them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, UInt64Array};
use arrow::datatypes::{DataType, Field as ArrowField, Fields, UInt64Type};
use arrow::error::ArrowError;
use lance_encoding::format::pb::column_encoding::ColumnEncoding;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lance_encoding::format::{pb, pb21};
use lancepack_core::FileVersion;

use super::FileColumns;
use super::page::{Column, Layout, NULLABLE};
use crate::descriptor::{Descriptor, descriptor_fields, descriptor_type, descriptors, to_array};
use crate::{Field, Result, nested};

fn legacy_fields(nullable: bool) -> Fields {
    ["position", "size"].into_iter().map(|name| ArrowField::new(name, DataType::UInt64, nullable)).collect()
}

fn packed(leaf: &Field, fields: Fields) -> Field {
    leaf.retyped(DataType::Struct(fields)).edited(|record| drop(record.metadata.insert("packed".into(), "true".into())))
}

/// The field that makes the codec return the descriptors that `file` stores.
pub(crate) fn stored_field(field: &Field, file: &FileColumns) -> Result<Field> {
    if file.version == FileVersion::Legacy || !field.has_blobs() {
        return Ok(field.clone());
    }
    let mut stored = Vec::new();
    for leaf in field.leaves().into_iter().filter(|leaf| leaf.is_blob()) {
        // A table whose field became blob v2 may still have files with the older encoding.
        let column = file.column(leaf)?;
        let legacy = matches!(column.encoding.column_encoding, Some(ColumnEncoding::Blob(_)))
            || column.pages.iter().any(|page| matches!(page.layout, Layout::Structural(Structure::BlobLayout(_))));
        if !legacy && file.version < FileVersion::V2_2 && !column.pages.is_empty() {
            let feature = format!("a blob column, {:?}, that is not encoded as one", leaf.name());
            return Err(crate::Error::UnsupportedFile { file: file.source.name(), feature });
        }
        let legacy = legacy || file.version < FileVersion::V2_2;
        stored.push(packed(leaf, if legacy { legacy_fields(true) } else { descriptor_fields() }));
    }
    let mut stored = stored.into_iter();
    Ok(field.map_leaves(&mut |leaf| if leaf.is_blob() { stored.next().expect("one each") } else { leaf.clone() }))
}

fn map_blobs(
    field: &Field,
    target: &Field,
    array: &ArrayRef,
    convert: impl Fn(&Field, ArrayRef) -> ArrayRef,
) -> Result<ArrayRef, ArrowError> {
    let leaves = nested::leaves(field, array).into_iter();
    let mut converted = leaves.map(|(leaf, array)| if leaf.is_blob() { convert(leaf, array) } else { array });
    nested::with_leaves(target, array, &mut converted)
}

/// Turns what the codec returned for a [`stored_field`] into descriptors.
pub(crate) fn to_descriptors(field: &Field, array: ArrayRef) -> Result<ArrayRef, ArrowError> {
    if !field.has_blobs() {
        return Ok(array);
    }
    map_blobs(field, field, &array, |_, array| {
        let [positions, sizes] = array.as_struct().columns() else {
            return to_array(&descriptors(&array).collect::<Vec<_>>());
        };
        let positions = positions.as_primitive::<UInt64Type>();
        let sizes = sizes.as_primitive::<UInt64Type>();
        let describe = |row| {
            let position = positions.value(row);
            let size = sizes.value(row);
            let is_null = array.is_null(row) || (size == 0 && position != 0);
            (!is_null).then(|| Descriptor { position, size, ..Default::default() })
        };
        to_array(&(0..array.len()).map(describe).collect::<Vec<_>>())
    })
}

/// The field with its blobs as bytes.
pub(crate) fn loaded_field(field: &Field) -> Field {
    field.map_leaves(&mut |leaf| if leaf.is_blob() { leaf.retyped(DataType::LargeBinary) } else { leaf.clone() })
}

/// The field as a file's own schema describes it.
pub(crate) fn recorded_field(field: &Field) -> Field {
    field.map_leaves(&mut |leaf| {
        if !leaf.is_blob_v2() {
            return leaf.clone();
        }
        let flags = ["lance-encoding:blob", "lance-encoding:packed"].map(|key| (key.to_owned(), b"true".to_vec()));
        leaf.retyped(descriptor_type()).edited(|record| record.metadata.extend(flags))
    })
}

/// From 2.1 on, a legacy blob column is one flat column that keeps its ancestors' nulls in its positions.
fn is_stored_flat(field: &Field, version: FileVersion) -> bool {
    version.is_structural() && field.leaves().iter().any(|leaf| leaf.is_blob() && !leaf.is_blob_v2())
}

/// The fields from `field` down to its only leaf.
fn path_to_leaf(field: &Field) -> Vec<&Field> {
    std::iter::successors(Some(field), |field| field.children.first().filter(|_| !field.is_leaf())).collect()
}

/// The field that makes the codec write our descriptors as they are.
pub(crate) fn encoded_field(field: &Field, version: FileVersion) -> Result<Field, String> {
    if is_stored_flat(field, version) {
        return match path_to_leaf(field).iter().all(|field| matches!(field.data_type, DataType::Struct(_))) {
            true => Ok(packed(field, legacy_fields(false))),
            false => Err("blobs inside lists need version 2.0, or a migration to 2.2".to_owned()),
        };
    }
    Ok(field.map_leaves(&mut |leaf| match leaf.is_blob() {
        true => packed(leaf, if leaf.is_blob_v2() { descriptor_fields() } else { legacy_fields(true) }),
        false => leaf.clone(),
    }))
}

/// A legacy descriptor has size 0 for a null, and a position that `null_position` gives. Empty is (0, 0).
fn legacy_array(array: &ArrayRef, nullable: bool, null_position: impl Fn(usize) -> u64) -> ArrayRef {
    let place = |(row, blob): (usize, Option<Descriptor>)| match blob {
        Some(blob) => (if blob.size == 0 { 0 } else { blob.position }, blob.size),
        None => (null_position(row), 0),
    };
    let (positions, sizes): (Vec<_>, Vec<_>) = descriptors(array).enumerate().map(place).unzip();
    let columns: Vec<ArrayRef> = vec![Arc::new(UInt64Array::from(positions)), Arc::new(UInt64Array::from(sizes))];
    Arc::new(StructArray::new(legacy_fields(nullable), columns, None))
}

/// An array of the [`encoded_field`].
pub(crate) fn encoded_array(field: &Field, array: &ArrayRef, version: FileVersion) -> Result<ArrayRef, ArrowError> {
    if !field.has_blobs() {
        return Ok(array.clone());
    }
    if is_stored_flat(field, version) {
        let levels: Vec<_> =
            std::iter::successors(Some(array.clone()), |array| nested::children(array).first().cloned())
                .take(path_to_leaf(field).len())
                .collect();
        // The definition level counts from the leaf up to the outermost null.
        let level = |row| levels.len() - levels.iter().position(|array| array.is_null(row)).unwrap_or(levels.len() - 1);
        return Ok(legacy_array(&levels[levels.len() - 1], false, |row| (level(row) as u64) << 16));
    }
    let target = encoded_field(field, version).map_err(ArrowError::SchemaError)?;
    let encode = |leaf: &Field, array| if leaf.is_blob_v2() { array } else { legacy_array(&array, true, |_| 1) };
    map_blobs(field, &target, array, encode)
}

/// Marks a column of legacy blobs as such, which is how readers know to follow their descriptors.
pub(crate) fn mark_column(field: &Field, version: FileVersion, column: &mut Column) {
    if is_stored_flat(field, version) {
        for page in &mut column.pages {
            let Layout::Structural(inner) = page.layout.clone() else { continue };
            let inner_layout = Some(Box::new(pb21::PageLayout { layout: Some(inner) }));
            let layers = vec![NULLABLE; path_to_leaf(field).len()];
            page.layout =
                Layout::Structural(Structure::BlobLayout(Box::new(pb21::BlobLayout { inner_layout, layers })));
        }
    } else if version == FileVersion::V2_0 && field.is_blob() {
        let inner = Some(Box::new(column.encoding.clone()));
        column.encoding.column_encoding = Some(ColumnEncoding::Blob(Box::new(pb::Blob { inner })));
    }
}
