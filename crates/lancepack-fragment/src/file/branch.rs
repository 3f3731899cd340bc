//! Divides a field among the columns of a file, so that each column can be written by itself.
//!
//! From version 2.1 on, each leaf has a column, which also records the structs and lists above it. In version 2.0,
//! structs and lists have columns of their own, and the rows of the column below a list are that list's items.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder};
use arrow::datatypes::DataType;
use lancepack_core::{FileVersion, catch_panics};

use super::fixed_lists;
use crate::{Field, nested};

pub(crate) const NULL_STRUCTS: &str = "it has null structs, which need version 2.1";

/// The part of a top-level field that one column holds.
#[derive(Clone)]
pub(crate) struct Branch {
    /// The way from the top-level field down to one leaf.
    pub path: Field,
    /// How many structs and lists of the path lie above the column.
    pub depth: usize,
    /// The rest of the path, [expanded](fixed_lists). Errors should name the top-level field, so this field has that
    /// name.
    pub stored: Field,
    /// How many rows the column stores for each row of the file: more than one under a fixed-size list of structs.
    /// Readers need these repeats of a row to be in one page.
    pub repeats: u64,
    /// Whether the column only says where lists end.
    pub is_offsets: bool,
}

impl Branch {
    /// The branches of a top-level field, in the order of their columns. A struct's column needs none.
    pub(crate) fn all_of(field: &Field, version: FileVersion) -> Vec<Self> {
        // A map is split like the list that it is stored as. Before 2.2 a map stays whole, so that the codec refuses
        // it.
        let mut branches = match version >= FileVersion::V2_2 {
            true => Self::below(&field.with_maps_as_lists(), version),
            false => Self::below(field, version),
        };
        for branch in branches.iter_mut().filter(|branch| branch.depth > 0) {
            branch.stored = branch.stored.edited(|record| record.name = field.name().to_owned());
        }
        branches
    }

    fn whole(field: Field) -> Self {
        let repeats = fixed_lists::repeats(&field) as u64;
        Self { stored: fixed_lists::expanded_field(&field), path: field, depth: 0, repeats, is_offsets: false }
    }

    fn below(field: &Field, version: FileVersion) -> Vec<Self> {
        let comes_apart = match field.data_type {
            DataType::Map(..) => false,
            DataType::FixedSizeList(..) => version.is_structural(),
            _ => true,
        };
        if field.is_leaf() || !comes_apart {
            return vec![Self::whole(field.clone())];
        }
        let extend = |branch: Self| match field.with_children(vec![branch.path.clone()]) {
            path if version.is_structural() => Self::whole(path),
            path => Self { path, depth: branch.depth + 1, ..branch },
        };
        let mut branches: Vec<_> =
            field.children.iter().flat_map(|child| Self::below(child, version)).map(extend).collect();
        if field.is_list() && !version.is_structural() {
            branches.insert(0, Self { is_offsets: true, ..Self::whole(branches[0].path.clone()) });
        }
        branches
    }

    /// The column's rows in an array of its path.
    pub(crate) fn stored_rows(&self, mut array: ArrayRef) -> Result<ArrayRef, String> {
        if self.depth == 0 && self.stored.data_type != self.path.data_type {
            return catch_panics(|| fixed_lists::expand(&self.path, &array));
        }
        for _ in 0..self.depth {
            array = match array.as_struct_opt() {
                Some(structs) if structs.null_count() > 0 => return Err(NULL_STRUCTS.into()),
                Some(structs) => structs.column(0).clone(),
                None => items_of_valid_lists(&array)?,
            };
        }
        Ok(array)
    }
}

/// Arrow lets a null list span items. Such items are left out, since two reads of one row may disagree on them.
fn items_of_valid_lists(lists: &ArrayRef) -> Result<ArrayRef, String> {
    let offsets = nested::list_offsets(lists);
    let items = nested::children(lists)[0].slice(offsets[0], offsets[lists.len()] - offsets[0]);
    let length = |row: usize| offsets[row + 1] - offsets[row];
    let Some(nulls) = lists.nulls().filter(|nulls| (!nulls.inner()).set_indices().any(|row| length(row) > 0)) else {
        return Ok(items);
    };
    let mut kept = BooleanBufferBuilder::new(items.len());
    nulls.iter().enumerate().for_each(|(row, is_valid)| kept.append_n(length(row), is_valid));
    arrow::compute::filter(&items, &BooleanArray::new(kept.finish(), None)).map_err(|error| error.to_string())
}
