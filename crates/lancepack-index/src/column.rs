//! The column that an index is built on, which may be a field of a struct. For full text, that may be within lists.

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

fn is_list(field: &Field) -> bool {
    matches!(field.to_arrow().data_type(), DataType::List(_) | DataType::LargeList(_))
}

fn lists_of(item: &DataType) -> DataType {
    DataType::new_large_list(item.clone(), true)
}

impl IndexedColumn {
    pub(crate) fn of(snapshot: &Snapshot, segment: &IndexSegment) -> Result<Self> {
        let id = segment.field_ids().first().copied();
        let leads_there = |field: &&Field| field.descendants().any(|below| Some(below.id()) == id);
        let mut path: Vec<Field> = snapshot.schema().all_fields().filter(leads_there).cloned().collect();
        // An index of a list's items reads the list.
        while matches!(&path[..], [.., parent, _] if !is_struct(parent)) {
            path.pop();
        }
        let problem = if path.is_empty() { "its column is gone" } else { "its column is inside a list" };
        let is_text = segment.type_url().is_some_and(|url| url.ends_with(".InvertedIndexDetails"));
        Self::at(path, is_text).ok_or_else(|| Error::cannot_extend(segment, problem))
    }

    /// The column at the end of `path`, if only structs lead there, or lists of them where that is allowed.
    pub(crate) fn at(path: Vec<Field>, allows_lists: bool) -> Option<Self> {
        let above = path.split_last()?.1;
        let leads_on = |field: &Field| is_struct(field) || (allows_lists && is_list(field));
        (above.iter().all(leads_on) && above.last().is_none_or(is_struct)).then_some(Self(path))
    }

    /// The name of the column at the end of `path`, as Lance spells it: without the items of lists.
    pub(crate) fn name_of(path: &[Field]) -> String {
        let named = path.windows(2).filter(|pair| !is_list(&pair[0])).map(|pair| &pair[1]);
        Vec::from_iter(path.first().into_iter().chain(named).map(Field::name)).join(".")
    }

    pub(crate) fn field(&self) -> ArrowField {
        self.leaf().to_arrow()
    }

    fn leaf(&self) -> &Field {
        &self.0[self.0.len() - 1]
    }

    /// The fields of each element, if the column is a list of structs.
    pub(crate) fn element_fields(&self) -> &[Field] {
        match self.leaf().children() {
            [item] if is_list(self.leaf()) && is_struct(item) => item.children(),
            _ => &[],
        }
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
        let column = Self::name_of(&self.0);
        let found = if self.has_blobs() { "blobs".to_owned() } else { self.data_type().to_string() };
        Error::WrongColumnType { column, kind, expected, found }
    }

    pub(crate) fn top(&self) -> &[Field] {
        &self.0[..1]
    }

    /// The type of the indexed field, in a list for each list on the way to it.
    pub(crate) fn data_type(&self) -> DataType {
        let lists = self.0[..self.0.len() - 1].iter().filter(|field| is_list(field));
        lists.fold(self.field().data_type().clone(), |item, _| lists_of(&item))
    }

    /// The plain values of the indexed field in an array of the top-level one, null where a struct around them is.
    pub(crate) fn values_in(&self, values: ArrayRef) -> Result<ArrayRef, ArrowError> {
        descend(values, &self.0[1..])
    }
}

fn descend(values: ArrayRef, path: &[Field]) -> Result<ArrayRef, ArrowError> {
    let Some((field, rest)) = path.split_first() else {
        return if let DataType::Dictionary(_, plain) = values.data_type() { cast(&values, plain) } else { Ok(values) };
    };
    if let Some(item) = item_type(values.data_type()) {
        let (_, offsets, items, nulls) = as_lists(&values, item)?.into_parts();
        let items = descend(items, rest)?;
        let item = Arc::new(ArrowField::new_list_field(items.data_type().clone(), true));
        return Ok(Arc::new(LargeListArray::try_new(item, offsets, items, nulls)?));
    }
    let (fields, mut children) = values.as_struct().flatten();
    descend(children.swap_remove(fields.find(field.name()).expect("it was read by this field").0), rest)
}

/// How many levels of lists a type has, and the type of the innermost items.
pub(crate) fn innermost(data_type: &DataType) -> (usize, &DataType) {
    let types = std::iter::successors(Some(data_type), |outer| item_type(outer));
    types.enumerate().last().expect("it starts with one")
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
    Ok(cast(values, &lists_of(item))?.as_list().clone())
}

/// Where the items of one list are. A null list has none.
pub(crate) fn items_of(lists: &LargeListArray, row: usize) -> Range<usize> {
    if lists.is_null(row) { 0..0 } else { lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize }
}
