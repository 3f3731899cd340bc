//! Converts packed structs, whose members lie together in each row, to and from Arrow's column for each member.

use std::ops::Range;

use arrow::array::{ArrayData, ArrayDataBuilder};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;

use crate::data_types::member_widths;

/// The width of a row, and where each member lies in it.
fn member_places(data_type: &DataType) -> (usize, Vec<Range<usize>>) {
    let mut end = 0;
    let place = |width| {
        end += width;
        end - width..end
    };
    let places = member_widths(data_type).into_iter().flatten().map(place).collect();
    (end, places)
}

/// Appends the rows of `structs` to `out`.
pub(super) fn zip(structs: &ArrayData, out: &mut Vec<u8>) {
    let (row_bytes, places) = member_places(structs.data_type());
    let start = out.len();
    out.resize(start + structs.len() * row_bytes, 0);
    for (member, place) in structs.child_data().iter().zip(places) {
        let values = &member.buffers()[0][(structs.offset() + member.offset()) * place.len()..];
        for (row, value) in out[start..].chunks_exact_mut(row_bytes).zip(values.chunks_exact(place.len())) {
            row[place.clone()].copy_from_slice(value);
        }
    }
}

pub(super) fn unzip(rows: &[u8], data_type: &DataType) -> Result<ArrayDataBuilder, String> {
    let DataType::Struct(members) = data_type else { unreachable!("only structs are packed") };
    let (row_bytes, places) = member_places(data_type);
    let len = rows.len() / row_bytes;
    let mut structs = ArrayData::builder(data_type.clone()).len(len);
    for (member, place) in members.iter().zip(places) {
        let values: Vec<_> = rows.chunks_exact(row_bytes).flat_map(|row| &row[place.clone()]).copied().collect();
        let values = ArrayData::builder(member.data_type().clone()).len(len).add_buffer(Buffer::from_vec(values));
        structs = structs.add_child_data(values.align_buffers(true).build().map_err(|error| error.to_string())?);
    }
    Ok(structs)
}
