//! The lowest and the highest value of a zone, and how many are null or not a number.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, NullArray, UInt32Array, make_comparator, new_null_array};
use arrow::compute::{SortOptions, cast, concat, take};
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;
use lancepack_fragment::FileReader;

const NEGATIVE_NANS: &str = "negative_nan_count";

#[derive(Default)]
pub(super) struct Extremes {
    /// The lowest and the highest value so far, unless there was none.
    ends: Option<ArrayRef>,
    nulls: u32,
    nans: u32,
    negative_nans: u32,
}

fn ends_of(values: &ArrayRef, rows: impl Iterator<Item = usize>) -> Result<Option<ArrayRef>, ArrowError> {
    let compare = make_comparator(values, values, SortOptions::default())?;
    let widen = |(low, high): (usize, usize), (row, _)| {
        (if compare(row, low).is_lt() { row } else { low }, if compare(row, high).is_gt() { row } else { high })
    };
    let ends = rows.map(|row| (row, row)).reduce(widen);
    ends.map(|(low, high)| take(values, &UInt32Array::from(vec![low as u32, high as u32]), None)).transpose()
}

/// Null ends for `zones` zones, if the zone map is on a dictionary column. Lance cannot compare a dictionary's ends
/// with a `LIKE` pattern and would skip the zone, so Lance omits these ends too.
pub(super) fn withheld_ends(template: &FileReader, zones: usize) -> Vec<(&'static str, ArrayRef)> {
    let nulls = |name| {
        let field = template.schema().field(name)?.to_arrow();
        matches!(field.data_type(), DataType::Dictionary(..)).then(|| (name, new_null_array(field.data_type(), zones)))
    };
    ["min", "max"].into_iter().filter_map(nulls).collect()
}

impl Extremes {
    pub(super) fn add(&mut self, values: &ArrayRef) -> Result<(), ArrowError> {
        self.nulls += values.logical_null_count() as u32;
        if values.data_type().is_nested() || values.data_type().is_null() {
            return Ok(());
        }
        let floats = values.data_type().is_floating().then(|| cast(values, &DataType::Float64)).transpose()?;
        let floats = floats.as_ref().map(|floats| floats.as_primitive::<Float64Type>());
        for nan in floats.into_iter().flatten().flatten().filter(|value| value.is_nan()) {
            self.nans += 1;
            self.negative_nans += u32::from(nan.is_sign_negative());
        }
        let numbers = (0..values.len())
            .filter(|&row| values.is_valid(row) && floats.is_none_or(|floats| !floats.value(row).is_nan()));
        self.ends = match (self.ends.take(), ends_of(values, numbers)?) {
            (Some(before), Some(new)) => ends_of(&concat(&[&before, &new])?, 0..4)?,
            (before, new) => before.or(new),
        };
        Ok(())
    }

    pub(super) fn columns(&self, template: &FileReader) -> Vec<(&'static str, ArrayRef)> {
        let end = |which: usize| {
            self.ends.as_ref().map_or_else(|| Arc::new(NullArray::new(1)) as ArrayRef, |ends| ends.slice(which, 1))
        };
        let count = |count: u32| Arc::new(UInt32Array::from(vec![count])) as ArrayRef;
        // In the older layout, which does not count NaNs by sign, a NaN counts as the highest value.
        let max_is_nan = self.nans > 0 && template.schema().field(NEGATIVE_NANS).is_none();
        let max = if max_is_nan { Arc::new(Float64Array::from(vec![f64::NAN])) } else { end(1) };
        let counts = [("null_count", self.nulls), ("nan_count", self.nans), (NEGATIVE_NANS, self.negative_nans)];
        let withheld = withheld_ends(template, 1);
        let ends = if withheld.is_empty() { vec![("min", end(0)), ("max", max)] } else { withheld };
        ends.into_iter().chain(counts.map(|(name, value)| (name, count(value)))).collect()
    }
}
