//! The structs and lists above a leaf, and the levels that stand for them.
//!
//! A page numbers only the nulls and empty lists that it has, so the same definition level means different things in
//! different pages. While rows are collected they use the *full* numbering instead, in which every layer can be null
//! and every list empty.

use std::borrow::Cow;
use std::ops::Range;

use arrow::datatypes::DataType;
use lance_encoding::format::pb21::RepDefLayer;

use super::slices::{append_ranges, count_where};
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

#[derive(Default)]
pub(super) struct RowLevels {
    /// How many levels of each kind there are, stored or not.
    pub count: usize,
    /// The repetition levels, or nothing if the leaf is in no list.
    pub repetition: Vec<u8>,
    /// The definition levels, or nothing while all would be 0, which means that no value is null and no list is empty.
    pub definition: Vec<u8>,
}

impl RowLevels {
    pub(super) fn size_bytes(&self) -> usize {
        self.repetition.len() + self.definition.len()
    }

    pub(super) fn truncate(&mut self, count: usize) {
        self.count = count;
        self.repetition.truncate(count);
        self.definition.truncate(count);
    }

    pub(super) fn append(&mut self, other: &Self, ranges: &[Range<usize>]) {
        if !other.repetition.is_empty() {
            append_ranges(&mut self.repetition, &other.repetition, ranges);
        }
        if !other.definition.is_empty() {
            self.definition.resize(self.count, 0);
            append_ranges(&mut self.definition, &other.definition, ranges);
        }
        self.count_more(ranges.iter().map(Range::len).sum());
    }

    /// Counts levels that were added. Levels that were added without a definition level get 0.
    pub(super) fn count_more(&mut self, added: usize) {
        self.count += added;
        if !self.definition.is_empty() {
            self.definition.resize(self.count, 0);
        }
    }

    /// How many of the levels in `range` have a slot among the leaf's values.
    pub(super) fn slots_in(&self, range: Range<usize>, nesting: &Nesting) -> usize {
        let highest = nesting.leaf().highest_with_element;
        match self.definition.is_empty() || !nesting.has_lists() {
            true => range.len(),
            false => count_where(&self.definition[range], |level| level <= highest),
        }
    }

    /// The definition level of each of the leaf's values, if any of them is null.
    pub(super) fn of_null_values(&self, nesting: &Nesting) -> Option<Cow<'_, [u8]>> {
        let highest = nesting.leaf().highest_with_element;
        match count_where(&self.definition, |level| (level > 0) & (level <= highest)) {
            0 => None,
            _ if !nesting.has_lists() => Some(Cow::Borrowed(&self.definition)),
            _ => Some(self.definition.iter().copied().filter(|&level| level <= highest).collect()),
        }
    }
}
