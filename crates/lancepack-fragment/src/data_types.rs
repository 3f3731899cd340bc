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

/// The bytes of each member of a struct, if it has members and all are values of one size.
pub(crate) fn member_widths(data_type: &DataType) -> Option<Vec<usize>> {
    let DataType::Struct(members) = data_type else { return None };
    let widths = members.iter().map(|member| fixed_width(member.data_type()).filter(|&width| width > 0));
    widths.collect::<Option<Vec<_>>>().filter(|widths| !widths.is_empty())
}
