//! Converts between nested Arrow arrays and a leaf with its levels, for rows that come from the codec or go to it.

use std::ops::Range;

use arrow::array::{Array, ArrayData, ArrayDataBuilder, ArrayRef, AsArray, make_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::nesting::{Layer, Nesting, RowLevels};
use crate::nested;

/// Appends the levels of `array`, and returns the slices of its leaf that they have slots for.
pub(super) fn flatten(array: &ArrayRef, nesting: &Nesting, levels: &mut RowLevels) -> Vec<ArrayRef> {
    let mut arrays = vec![array.clone()];
    while arrays.len() < nesting.layers.len() {
        arrays.insert(0, nested::children(&arrays[0]).remove(0));
    }
    let mut walk = Walk { nesting, arrays: &arrays, levels, slots: Vec::new() };
    let starts = Starts { first: nesting.row_start(), rest: nesting.row_start() };
    walk.elements(arrays.len() - 1, 0..array.len(), starts);
    walk.slots.into_iter().map(|slots| arrays[0].slice(slots.start, slots.len())).collect()
}

/// The repetition levels of neighbouring elements. The first element may also start the lists that enclose it.
#[derive(Clone, Copy)]
struct Starts {
    first: u8,
    rest: u8,
}

struct Walk<'a> {
    nesting: &'a Nesting,
    /// The array of each layer.
    arrays: &'a [ArrayRef],
    levels: &'a mut RowLevels,
    slots: Vec<Range<usize>>,
}

impl Walk<'_> {
    fn elements(&mut self, depth: usize, elements: Range<usize>, starts: Starts) {
        let layer = &self.nesting.layers[depth];
        let array = &self.arrays[depth];
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        if depth == 0 {
            return self.values(elements, nulls, starts);
        }
        if !layer.is_list && nulls.is_none() {
            return self.elements(depth - 1, elements, starts);
        }
        let short = array.as_list_opt::<i32>().map(|list| list.value_offsets());
        let long = array.as_list_opt::<i64>().map(|list| list.value_offsets());
        let mut first = starts.first;
        for element in elements {
            let inside = match (short, long) {
                (Some(offsets), _) => offsets[element] as usize..offsets[element + 1] as usize,
                (_, Some(offsets)) => offsets[element] as usize..offsets[element + 1] as usize,
                _ => element..element + 1,
            };
            if nulls.is_some_and(|nulls| nulls.is_null(element)) {
                self.absent(first, layer.null, element);
            } else if inside.is_empty() {
                self.absent(first, layer.null + 1, element);
            } else {
                self.elements(depth - 1, inside, Starts { first, rest: layer.lists.saturating_sub(1) });
            }
            first = starts.rest;
        }
    }

    fn values(&mut self, values: Range<usize>, nulls: Option<&NullBuffer>, starts: Starts) {
        if self.nesting.has_lists() {
            self.levels.repetition.push(starts.first);
            self.levels.repetition.resize(self.levels.count + values.len(), starts.rest);
        }
        if let Some(nulls) = nulls {
            self.levels.definition.resize(self.levels.count, 0);
            self.levels.definition.extend(values.clone().map(|value| u8::from(nulls.is_null(value))));
        }
        self.levels.count_more(values.len());
        self.take_slots(values);
    }

    /// Adds a null or an empty list. A null struct still takes a slot, unless there is a list inside it.
    fn absent(&mut self, repetition: u8, definition: u8, element: usize) {
        self.levels.repetition.extend(self.nesting.has_lists().then_some(repetition));
        self.levels.definition.resize(self.levels.count, 0);
        self.levels.definition.push(definition);
        self.levels.count_more(1);
        if definition <= self.nesting.leaf().highest_with_element {
            self.take_slots(element..element + 1);
        }
    }

    fn take_slots(&mut self, slots: Range<usize>) {
        match self.slots.last_mut() {
            Some(last) if last.end == slots.start => last.end = slots.end,
            _ => self.slots.push(slots),
        }
    }
}

/// Builds the nested array that `levels` describe. `leaf` lacks only its nulls.
pub(super) fn assemble(leaf: ArrayDataBuilder, nesting: &Nesting, levels: &RowLevels) -> Result<ArrayRef, ArrowError> {
    let definition = |position: usize| levels.definition.get(position).copied().unwrap_or(0);
    let starts_element = |layer: &Layer, position: usize| {
        levels.repetition.get(position).is_none_or(|&level| level >= layer.lists)
            && definition(position) <= layer.highest_with_element
    };
    let nulls_of = |layer: &Layer| {
        let is_valid = |level: u8| level < layer.null || (layer.is_list && level == layer.null + 1);
        let elements = (0..levels.count).filter(|&position| starts_element(layer, position));
        (!levels.definition.is_empty()).then(|| elements.map(|position| is_valid(definition(position))).collect())
    };
    let mut data = leaf.nulls(nulls_of(nesting.leaf())).align_buffers(true).build()?;
    for (inner, layer) in nesting.layers.iter().zip(&nesting.layers[1..]) {
        let mut builder = ArrayData::builder(layer.data_type.clone()).len(data.len());
        if layer.is_list {
            let mut offsets = Vec::new();
            let mut items = 0i64;
            for position in 0..levels.count {
                offsets.extend(starts_element(layer, position).then_some(items));
                items += i64::from(starts_element(inner, position));
            }
            offsets.push(items);
            builder = builder.len(offsets.len() - 1).add_buffer(match layer.data_type {
                DataType::LargeList(_) => Buffer::from_vec(offsets),
                _ => offsets.into_iter().map(|offset| offset as i32).collect(),
            });
        }
        data = builder.nulls(nulls_of(layer)).add_child_data(data).build()?;
    }
    Ok(make_array(data))
}
