//! The column that an index is built on, which may be a field of a struct.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeListArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field as ArrowField};
use arrow::error::ArrowError;
use lancepack_fragment::Field;
use lancepack_table::{IndexSegment, Snapshot};

use crate::{Error, Result};

/// The fields from a top-level column down to the indexed one.
#[derive(Clone)]
pub(crate) struct IndexedColumn(Vec<Field>);

fn is_struct(field: &Field) -> bool {
    matches!(field.to_arrow().data_type(), DataType::Struct(_))
}

impl IndexedColumn {
    pub(crate) fn of(snapshot: &Snapshot, segment: &IndexSegment) -> Result<Self> {
        let id = segment.field_ids().first().copied();
        let leads_there = |field: &&Field| field.descendants().any(|below| Some(below.id()) == id);
        let mut path: Vec<Field> = snapshot.schema().all_fields().filter(leads_there).cloned().collect();
        // An index of a list's items reads the list.
        if matches!(&path[..], [.., parent, _] if !is_struct(parent)) {
            path.pop();
        }
        let problem = if path.is_empty() { "its column is gone" } else { "its column is inside a list" };
        Self::at(path).ok_or_else(|| Error::cannot_extend(segment, problem))
    }

    /// The column at the end of `path`, if only structs lead there.
    pub(crate) fn at(path: Vec<Field>) -> Option<Self> {
        path.split_last()?.1.iter().all(is_struct).then_some(Self(path))
    }

    fn leaf(&self) -> &Field {
        &self.0[self.0.len() - 1]
    }

    pub(crate) fn is_json(&self) -> bool {
        self.data_type() == DataType::LargeBinary && self.leaf().to_arrow().extension_type_name() == Some("lance.json")
    }

    /// Fails unless the column `fits` an index of the type `kind`, which needs what `expected` says. No blob does.
    pub(crate) fn check_type(&self, kind: &'static str, expected: &'static str, fits: bool) -> Result<()> {
        if fits && !self.has_blobs() { Ok(()) } else { Err(self.wrong_type(kind, expected)) }
    }

    fn has_blobs(&self) -> bool {
        self.0.iter().chain(self.leaf().descendants()).any(|field| field.is_blob() || field.has_blob_storage_class())
    }

    pub(crate) fn wrong_type(&self, kind: &'static str, expected: &'static str) -> Error {
        let column = Vec::from_iter(self.0.iter().map(Field::name)).join(".");
        let found = if self.has_blobs() { "blobs".to_owned() } else { self.data_type().to_string() };
        Error::WrongColumnType { column, kind, expected, found }
    }

    pub(crate) fn top(&self) -> &[Field] {
        &self.0[..1]
    }

    pub(crate) fn data_type(&self) -> DataType {
        self.leaf().to_arrow().data_type().clone()
    }

    /// The plain values of the indexed field in an array of the top-level one, null where a struct around them is.
    pub(crate) fn values_in(&self, mut values: ArrayRef) -> Result<ArrayRef, ArrowError> {
        for field in &self.0[1..] {
            let (fields, mut children) = values.as_struct().flatten();
            values = children.swap_remove(fields.find(field.name()).expect("it was read by this field").0);
        }
        match values.data_type() {
            DataType::Dictionary(_, plain) => cast(&values, plain),
            _ => Ok(values),
        }
    }
}

/// The type of the items, if this is any kind of list.
pub(crate) fn item_type(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => Some(item.data_type()),
        _ => None,
    }
}

/// Lists of any kind as one kind, with items of the type `item`.
pub(crate) fn as_lists(values: &dyn Array, item: &DataType) -> Result<LargeListArray, ArrowError> {
    let lists = DataType::LargeList(Arc::new(ArrowField::new_list_field(item.clone(), true)));
    Ok(cast(values, &lists)?.as_list().clone())
}

/// Where the items of one list are. A null list has none.
pub(crate) fn items_of(lists: &LargeListArray, row: usize) -> Range<usize> {
    if lists.is_null(row) { 0..0 } else { lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize }
}
