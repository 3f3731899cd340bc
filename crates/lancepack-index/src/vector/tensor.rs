//! Vectors as Lance stores them, in any of its number types, and as the floats that we compute with.
//!
//! Bytes are strings of bits. Each bit becomes a float, 0 or 1, so that the L2 distance is the Hamming distance.

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, Float32Array, make_array};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, UInt8Type};
use arrow::error::ArrowError;
use bytes::Bytes;
use lancepack_core::messages;

/// The types of a tensor's values, by their numbers from 1 on.
const TYPES: [DataType; 4] = [DataType::Float16, DataType::Float32, DataType::Float64, DataType::UInt8];

messages! {
    /// A matrix, row by row.
    pub(super) struct Tensor {
        1 => data_type: i32 = [int32],
        2 => shape: Vec<u32> = [uint32, repeated],
        3 => data: Bytes = [bytes = "bytes"],
    }
}

impl Tensor {
    /// A matrix of `rows` rows, whose values are rounded to `element`, which must be [supported](is_supported).
    pub(super) fn new(values: &[f32], rows: usize, element: &DataType) -> Self {
        let data = to_bytes(values, element);
        let columns = data.len() / element.primitive_width().unwrap_or(1) / rows;
        let data_type = TYPES.iter().position(|known| known == element).map_or(0, |position| position as i32 + 1);
        Self { data_type, shape: vec![rows as u32, columns as u32], data: data.into() }
    }

    pub(super) fn element(&self) -> Option<DataType> {
        TYPES.get(usize::try_from(self.data_type).ok()?.checked_sub(1)?).cloned()
    }

    pub(super) fn rows(&self) -> usize {
        self.shape.first().map_or(0, |&rows| rows as usize)
    }

    pub(super) fn floats(&self) -> Option<Vec<f32>> {
        to_floats(&array_of(self.data.to_vec(), &self.element()?).ok()?).ok()
    }
}

pub(super) fn is_supported(element: &DataType) -> bool {
    TYPES.contains(element)
}

/// How many floats stand for one stored value.
pub(super) fn floats_per_value(element: &DataType) -> usize {
    if *element == DataType::UInt8 { 8 } else { 1 }
}

/// An array of numbers, from their bytes.
pub(super) fn array_of(bytes: Vec<u8>, element: &DataType) -> Result<ArrayRef, ArrowError> {
    let length = bytes.len() / element.primitive_width().unwrap_or(1);
    let data = ArrayData::builder(element.clone()).len(length).add_buffer(Buffer::from_vec(bytes));
    data.align_buffers(true).build().map(make_array)
}

/// The bytes of an array of numbers.
pub(super) fn bytes_of(array: &dyn Array) -> Buffer {
    let width = array.data_type().primitive_width().expect("it is an array of numbers");
    let data = array.to_data();
    data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
}

pub(super) fn to_floats(values: &ArrayRef) -> Result<Vec<f32>, ArrowError> {
    if let Some(bytes) = values.as_primitive_opt::<UInt8Type>() {
        return Ok(bytes.values().iter().flat_map(|byte| (0..8).map(move |bit| f32::from(byte >> bit & 1))).collect());
    }
    Ok(cast(values, &DataType::Float32)?.as_primitive::<Float32Type>().values().to_vec())
}

pub(super) fn to_bytes(values: &[f32], element: &DataType) -> Vec<u8> {
    if *element == DataType::UInt8 {
        let byte_of = |bits: &[f32]| bits.iter().rev().fold(0, |byte, &bit| byte << 1 | u8::from(bit >= 0.5));
        return values.chunks(8).map(byte_of).collect();
    }
    bytes_of(&cast(&Float32Array::from(values.to_vec()), element).expect("floats convert to each other")).to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_keeps_values_that_it_can_hold() {
        let values = [1.0, 0.0, 0.0, 1.0, 1.0, 1.0, 0.0, 0.0].repeat(4);
        for element in TYPES {
            let tensor = Tensor::new(&values, 2, &element);
            assert_eq!(tensor.shape, [2, 16 / floats_per_value(&element) as u32]);
            assert_eq!((tensor.element(), tensor.floats()), (Some(element), Some(values.clone())));
        }
    }
}
