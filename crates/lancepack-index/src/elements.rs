//! LIST_ELEMENT: a B-tree over a list of structs. Each element has an entry, whose value is some of its fields, the
//! keys, in Arrow's row format. A null list has one null entry, and an empty list has none.

use arrow::array::{Array, AsArray, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use lancepack_core::messages;
use lancepack_fragment::Field;
use lancepack_table::{IndexSegment, Snapshot};
use prost::Message;

use crate::column::{IndexedColumn, as_lists, item_type, items_of};
use crate::json::Wrapped;
use crate::parameters::bad;
use crate::rows::Rows;
use crate::{Error, Result};

pub(crate) const TYPE_URL: &str = "/lance.index.pb.ListElementIndexDetails";
pub(crate) const BTREE_URL: &str = "/lance.table.BTreeIndexDetails";
const ARROW_ROWS: i32 = 1;
/// The version of a B-tree that stores addresses.
const TARGET_VERSION: u32 = 1;

messages! {
    pub(crate) struct ElementKeys {
        1 => field_ids: Vec<i32> = [int32, repeated],
        /// Only for display: a rename does not change them.
        2 => names: Vec<String> = [string, repeated],
        3 => types: Vec<String> = [string, repeated],
        4 => encoding: i32 = [int32],
        5 => target: Option<Wrapped> = [message, optional],
        6 => target_version: u32 = [uint32],
    }
}

fn can_be_key(field: &Field) -> bool {
    use DataType::*;
    let data_type = field.to_arrow().data_type().clone();
    data_type.is_integer()
        || matches!(data_type, Boolean | Float32 | Float64 | Date32 | Date64 | Timestamp(..))
        || matches!(data_type, Utf8 | LargeUtf8 | Binary | LargeBinary)
}

impl ElementKeys {
    /// The details of a segment, if it is an index of list elements.
    pub(crate) fn of(segment: &IndexSegment) -> Option<Self> {
        (segment.type_url()? == TYPE_URL).then(|| Self::decode(segment.details()).unwrap_or_default())
    }

    /// The details of a new index whose keys are the fields `names`.
    pub(crate) fn declare(column: &IndexedColumn, names: Vec<String>) -> Result<Self> {
        let members = column.element_fields();
        column.check_type("LIST_ELEMENT", "a list of structs", !members.is_empty())?;
        let usable = Vec::from_iter(members.iter().filter(|member| can_be_key(member)));
        let keys = Vec::from_iter(names.iter().filter_map(|name| usable.iter().find(|key| key.name() == name)));
        let is_repeated = (1..names.len()).any(|at| names[..at].contains(&names[at]));
        if keys.is_empty() || keys.len() < names.len() || is_repeated {
            let usable = Vec::from_iter(usable.iter().map(|member| member.name())).join(", ");
            return Err(bad("keys", names.join(","), format_args!("some of these fields, each once: {usable}")));
        }
        Ok(Self {
            field_ids: keys.iter().map(|key| key.id()).collect(),
            types: keys.iter().map(|key| key.logical_type().to_owned()).collect(),
            names,
            encoding: ARROW_ROWS,
            target: Some(Wrapped { url: BTREE_URL.to_owned(), details: Vec::new() }),
            target_version: TARGET_VERSION,
        })
    }

    /// Whether the entries are laid out in the one way that we know.
    pub(crate) fn is_known(&self) -> bool {
        let is_btree = self.target.as_ref().is_some_and(|target| target.url == BTREE_URL);
        is_btree && self.encoding == ARROW_ROWS && self.target_version == TARGET_VERSION
    }

    /// Where the keys are among an element's fields. Fails if one was dropped or cast, since Lance then ignores the index.
    pub(crate) fn positions(&self, snapshot: &Snapshot, segment: &IndexSegment) -> Result<Vec<usize>> {
        let column = IndexedColumn::of(snapshot, segment)?;
        let find = |(id, logical_type): (&i32, &String)| {
            column.element_fields().iter().position(|field| field.id() == *id && field.logical_type() == logical_type)
        };
        let found: Option<Vec<_>> = self.field_ids.iter().zip(&self.types).map(find).collect();
        let found = found.filter(|found| !found.is_empty() && found.len() == self.field_ids.len());
        found.ok_or_else(|| Error::cannot_extend(segment, "one of its keys was dropped or has another type now"))
    }
}

/// The entries of rows of lists, for the keys at `positions`.
pub(crate) fn entries_of(rows: Rows, positions: &[usize]) -> Result<Rows, ArrowError> {
    let lists = as_lists(&rows.values, item_type(rows.values.data_type()).expect("it has keys, so it is a list"))?;
    // Every key of a null element is null.
    let (_, members) = lists.values().as_struct().flatten();
    let keys = Vec::from_iter(positions.iter().map(|&position| members[position].clone()));
    let converter = RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
    let tuples = converter.convert_columns(&keys)?.try_into_binary()?;
    let (mut ids, mut elements) = (Vec::new(), Vec::new());
    for (row, &id) in rows.ids.iter().enumerate() {
        elements.extend(items_of(&lists, row).map(|item| Some(item as u64)).chain(lists.is_null(row).then_some(None)));
        ids.resize(elements.len(), id);
    }
    Ok(Rows { ids, values: take(&tuples, &UInt64Array::from(elements), None)? })
}
