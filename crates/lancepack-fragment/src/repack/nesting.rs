//! The structs and lists above a leaf, and the levels that stand for them.
//!
//! A page numbers only the nulls and empty lists that it has, so the same definition level means different things in
//! different pages. While rows are collected they use the *full* numbering instead, in which every layer can be null
//! and every list empty.

use arrow::datatypes::DataType;
use lance_encoding::format::pb21::RepDefLayer;

use crate::Field;
use crate::file::page::{ALL_VALID, NULLABLE};

/// Deeper nesting would need so many bits for a level that a chunk might not fit the format.
const MOST_LAYERS: usize = 14;

/// The leaf or one of its ancestors.
#[derive(Debug, Clone)]
pub(super) struct Layer {
    pub data_type: DataType,
    pub is_list: bool,
    /// The definition level of a null. In a list, the next level means that it is empty.
    pub null: u8,
    /// The lists at this layer and inside it. A repetition level of at least this starts an element of the layer.
    pub lists: u8,
    /// Above this definition level, an enclosing list is null or empty, so the layer has no element.
    pub highest_with_element: u8,
}

#[derive(Debug, Clone)]
pub(super) struct Nesting {
    /// The layers from the leaf outwards.
    pub layers: Vec<Layer>,
}

/// How one page numbers its definition levels.
pub(super) struct Numbering {
    /// What the page's layout records.
    pub layers: Vec<i32>,
    /// The full level that each of the page's levels stands for, in ascending order.
    pub full_levels: Vec<u8>,
}

impl Nesting {
    /// The nesting of a field with a single leaf, if all of its ancestors are structs and lists of varying length.
    pub(super) fn of(field: &Field) -> Option<Self> {
        let mut path = vec![field];
        while let Some(parent) = path.last().filter(|field| !field.is_leaf()) {
            let is_known = matches!(parent.data_type, DataType::Struct(_)) || parent.is_list();
            let [child] = &parent.children[..] else { return None };
            (is_known && path.len() < MOST_LAYERS).then_some(())?;
            path.push(child);
        }
        let mut layers: Vec<Layer> = Vec::new();
        let mut null = 1;
        let mut lists = 0;
        for field in path.into_iter().rev() {
            let is_list = field.is_list();
            if is_list {
                lists += 1;
                for inner in &mut layers {
                    inner.highest_with_element = inner.highest_with_element.min(null - 1);
                }
            }
            let data_type = field.data_type.clone();
            layers.push(Layer { data_type, is_list, null, lists, highest_with_element: u8::MAX });
            null += 1 + u8::from(is_list);
        }
        Some(Self { layers })
    }

    pub(super) fn leaf(&self) -> &Layer {
        &self.layers[0]
    }

    /// The repetition level at which a row starts, which is 0 without lists.
    pub(super) fn row_start(&self) -> u8 {
        self.layers[self.layers.len() - 1].lists
    }

    pub(super) fn has_lists(&self) -> bool {
        self.row_start() > 0
    }

    /// The numbering of a page that records `recorded` layers, if they describe this nesting.
    pub(super) fn numbering_of(&self, recorded: &[i32]) -> Option<Numbering> {
        (recorded.len() == self.layers.len()).then_some(())?;
        let mut full_levels = vec![0];
        for (layer, &recorded) in self.layers.iter().zip(recorded) {
            let (has_nulls, has_empty) = match (layer.is_list, RepDefLayer::try_from(recorded).ok()?) {
                (false, RepDefLayer::RepdefAllValidItem) | (true, RepDefLayer::RepdefAllValidList) => (false, false),
                (false, RepDefLayer::RepdefNullableItem) | (true, RepDefLayer::RepdefNullableList) => (true, false),
                (true, RepDefLayer::RepdefEmptyableList) => (false, true),
                (true, RepDefLayer::RepdefNullAndEmptyList) => (true, true),
                _ => return None,
            };
            full_levels.extend(has_nulls.then_some(layer.null));
            full_levels.extend(has_empty.then_some(layer.null + 1));
        }
        Some(Numbering { layers: recorded.to_vec(), full_levels })
    }

    /// The shortest numbering that Lance reads correctly, where `occurs` says which full levels the page has.
    pub(super) fn shortest_numbering(&self, occurs: impl Fn(u8) -> bool) -> Numbering {
        let mut recorded = Vec::new();
        let mut parent_is_null = false;
        let mut is_under_null_struct = false;
        for layer in self.layers.iter().rev() {
            // The members of a null struct must be null too, since a filter looks at the member alone.
            let has_nulls = parent_is_null || occurs(layer.null);
            parent_is_null = has_nulls && !layer.is_list;
            is_under_null_struct |= parent_is_null;
            recorded.push(match (layer.is_list, has_nulls, layer.is_list && occurs(layer.null + 1)) {
                (false, false, _) => ALL_VALID,
                (false, true, _) => NULLABLE,
                // Lance miscounts the nulls of a struct that has a list without any definition level inside it.
                (true, false, false) if !is_under_null_struct => RepDefLayer::RepdefAllValidList.into(),
                (true, _, false) => RepDefLayer::RepdefNullableList.into(),
                (true, false, true) => RepDefLayer::RepdefEmptyableList.into(),
                (true, true, true) => RepDefLayer::RepdefNullAndEmptyList.into(),
            });
        }
        recorded.reverse();
        self.numbering_of(&recorded).expect("the layers were made for this nesting")
    }
}

impl Numbering {
    /// Whether each of the page's levels is the same number as the full level that it stands for.
    pub(super) fn is_full(&self) -> bool {
        self.highest_level() == self.full_levels[self.full_levels.len() - 1]
    }

    pub(super) fn highest_level(&self) -> u8 {
        self.full_levels.len() as u8 - 1
    }
}
