//! Turns the values of keys into bytes that compare as the rows should be ordered.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{SortOptions, cast, is_null, nullif};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, Rows, SortField};
use lancepack_core::{Error, Result};

use crate::order::Key;

impl Key {
    /// The bytes for each row of `column`, an array of the key's top-level field. No encoded value is a prefix of
    /// another, so the bytes of several keys can be concatenated.
    pub(crate) fn encode(&self, column: &ArrayRef) -> Result<Rows> {
        let options = SortOptions { descending: self.is_descending, nulls_first: false };
        let convert = |values: ArrayRef| {
            RowConverter::new(vec![SortField::new_with_options(values.data_type().clone(), options)])?
                .convert_columns(&[values])
        };
        let bad =
            |error: ArrowError| Error::BadColumn { column: self.path[0].name().into(), problem: error.to_string() };
        self.values_in(column).and_then(|values| self.normalised(values)).and_then(convert).map_err(bad)
    }

    /// A field of a null struct is null, whatever is stored for it.
    fn values_in(&self, column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        self.path.windows(2).try_fold(column.clone(), |parent, step| {
            let position = step[0].children().iter().position(|child| *child == step[1]).expect("it is a path");
            nullif(parent.as_struct().column(position), &is_null(&parent)?)
        })
    }

    /// Arrow's row format orders floats by their bits. But the two zeros are equal, and every NaN comes after the
    /// numbers in both directions, as in pyarrow's sort.
    fn normalised(&self, values: ArrayRef) -> Result<ArrayRef, ArrowError> {
        let sign = if self.is_descending { -1.0f32 } else { 1.0 };
        Ok(match values.data_type() {
            DataType::Dictionary(_, plain) => self.normalised(cast(&values, plain)?)?,
            DataType::Float16 => self.normalised(cast(&values, &DataType::Float32)?)?,
            DataType::Float32 => {
                let normalise = |number: f32| if number.is_nan() { f32::NAN.copysign(sign) } else { number + 0.0 };
                Arc::new(values.as_primitive::<Float32Type>().unary::<_, Float32Type>(normalise))
            }
            DataType::Float64 => {
                let normalise =
                    |number: f64| if number.is_nan() { f64::NAN.copysign(sign.into()) } else { number + 0.0 };
                Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(normalise))
            }
            _ => values,
        })
    }
}
