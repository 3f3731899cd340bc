//! Repetition and definition levels, by which files of version 2.1 and later describe lists and nulls.
//!
//! A leaf column has one level of each kind for every value, and for every empty or null list. The repetition level
//! says which lists start there, and the definition level which ancestor is null or empty, if any is.

use lance_encoding::format::pb21::RepDefLayer;

use super::page::{ALL_VALID, NULLABLE};

/// What the levels of one page mean.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Levels {
    /// The repetition level at which a row starts.
    pub row_start: u16,
    /// The highest definition level that takes a slot among the leaf's values. Above it a list is null or empty.
    pub highest_with_slot: u16,
}

pub(crate) fn is_list(layer: &i32) -> bool {
    ![ALL_VALID, NULLABLE].contains(layer)
}

impl Levels {
    /// `layers` has one entry for the leaf and for each of its ancestors, innermost first.
    pub(crate) fn of(layers: &[i32]) -> Self {
        let inside_lists = layers.iter().take_while(|layer| !is_list(layer));
        Self {
            row_start: layers.iter().filter(|layer| is_list(layer)).count() as u16,
            highest_with_slot: inside_lists.filter(|&&layer| layer == NULLABLE).count() as u16,
        }
    }
}

/// Whether Lance would take the null or empty lists above a struct for rows of that struct. That happens if the struct
/// has nulls, and some list inside it is never null or empty.
pub(crate) fn are_miscounted(layers: &[i32]) -> bool {
    const ALL_VALID_LIST: i32 = RepDefLayer::RepdefAllValidList as i32;
    let mut outwards = layers.iter();
    outwards.any(|&layer| layer == ALL_VALID_LIST)
        && outwards.any(|&layer| layer == RepDefLayer::RepdefNullableItem as i32)
        && outwards.any(|layer| is_list(layer) && *layer != ALL_VALID_LIST)
}
