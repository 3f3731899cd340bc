//! Descriptors, which say where the bytes of a blob are.
//!
//! Whatever its encoding on disk, we hold a blob as the descriptor of Lance's second blob format, "blob v2".

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field as ArrowField, Fields, UInt8Type, UInt32Type, UInt64Type};

/// In the data file itself.
pub(crate) const INLINE: u8 = 0;
/// In a sidecar, a file beside the data file, together with other blobs.
pub(crate) const PACKED: u8 = 1;
/// In a sidecar of its own.
pub(crate) const DEDICATED: u8 = 2;
/// In a file outside the table.
pub(crate) const EXTERNAL: u8 = 3;
/// In a file of the table that the descriptor names, under the data file's base path.
pub(crate) const MANAGED: u8 = 4;
/// In a file of the table, where the descriptor names both the file and its base path.
pub(crate) const MANAGED_WITH_BASE: u8 = 5;

/// Where one blob's bytes are.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Descriptor {
    pub kind: u8,
    pub position: u64,
    pub size: u64,
    /// The sidecar's number, or the id of the base path that `uri` is relative to.
    pub id: u32,
    pub uri: String,
}

impl Descriptor {
    /// Whether the bytes stay where they are when the data file is rewritten.
    pub(crate) fn is_reference(&self) -> bool {
        self.kind >= EXTERNAL
    }
}

pub(crate) fn descriptor_fields() -> Fields {
    use DataType::*;
    let columns = [("kind", UInt8), ("position", UInt64), ("size", UInt64), ("blob_id", UInt32), ("blob_uri", Utf8)];
    columns.into_iter().map(|(name, data_type)| ArrowField::new(name, data_type, false)).collect()
}

pub(crate) fn descriptor_type() -> DataType {
    DataType::Struct(descriptor_fields())
}

pub(crate) fn descriptors(array: &ArrayRef) -> impl Iterator<Item = Option<Descriptor>> + '_ {
    let columns = array.as_struct().columns();
    (0..array.len()).map(move |row| {
        (array.is_valid(row) && columns[0].is_valid(row)).then(|| Descriptor {
            kind: columns[0].as_primitive::<UInt8Type>().value(row),
            position: columns[1].as_primitive::<UInt64Type>().value(row),
            size: columns[2].as_primitive::<UInt64Type>().value(row),
            id: columns[3].as_primitive::<UInt32Type>().value(row),
            uri: columns[4].as_string::<i32>().value(row).to_owned(),
        })
    })
}

pub(crate) fn to_array(blobs: &[Option<Descriptor>]) -> ArrayRef {
    let blank = Descriptor::default();
    let each = || blobs.iter().map(|blob| blob.as_ref().unwrap_or(&blank));
    let columns: Vec<ArrayRef> = vec![
        Arc::new(UInt8Array::from_iter_values(each().map(|blob| blob.kind))),
        Arc::new(UInt64Array::from_iter_values(each().map(|blob| blob.position))),
        Arc::new(UInt64Array::from_iter_values(each().map(|blob| blob.size))),
        Arc::new(UInt32Array::from_iter_values(each().map(|blob| blob.id))),
        Arc::new(StringArray::from_iter_values(each().map(|blob| &blob.uri))),
    ];
    let nulls = NullBuffer::from_iter(blobs.iter().map(Option::is_some));
    Arc::new(StructArray::new(descriptor_fields(), columns, Some(nulls).filter(|nulls| nulls.null_count() > 0)))
}

/// Describes the values of a legacy file's binary page, where they lie.
pub(crate) fn describe_ranges(offsets: &[u64], nullable: bool) -> ArrayRef {
    let describe = |pair: &[u64]| {
        let blob = Descriptor { position: pair[0], size: pair[1] - pair[0], ..Default::default() };
        (blob.size > 0 || !nullable).then_some(blob)
    };
    to_array(&offsets.windows(2).map(describe).collect::<Vec<_>>())
}
