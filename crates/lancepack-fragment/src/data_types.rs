//! How wide the values and offsets of Arrow types are.

use arrow::datatypes::DataType;

pub(crate) fn offset_width(data_type: &DataType) -> usize {
    if matches!(data_type, DataType::LargeList(_) | DataType::LargeUtf8 | DataType::LargeBinary) { 8 } else { 4 }
}

pub(crate) fn fixed_width(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::FixedSizeBinary(width) => usize::try_from(*width).ok(),
        other => other.primitive_width(),
    }
}
