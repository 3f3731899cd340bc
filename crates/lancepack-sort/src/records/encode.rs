//! Writes rows of an array into records.

use std::ops::Range;

use arrow::array::{Array, ArrayData, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::error::ArrowError;

use super::layout::{Layout, write_length};

pub(crate) struct Encoder {
    nulls: Option<NullBuffer>,
    values: Values,
    children: Vec<Encoder>,
}

enum Values {
    Bits(BooleanBuffer),
    Fixed(Buffer, usize),
    /// Offsets into these bytes or, for lists, into the child.
    Variable(Vec<usize>, Option<Buffer>),
    Children(usize),
}

impl Encoder {
    pub(crate) fn new(data: &ArrayData) -> Result<Self, ArrowError> {
        // A typed array passes its offset on to its buffers and children. Only booleans keep an offset.
        let data = make_array(data.clone()).to_data();
        let offsets = |is_large| match is_large {
            true => data.buffer::<i64>(0).iter().map(|&offset| offset as usize).collect(),
            false => data.buffer::<i32>(0).iter().map(|&offset| offset as usize).collect(),
        };
        let buffer = |index: usize| data.buffers()[index].clone();
        let values = match Layout::of(data.data_type())?.0 {
            Layout::Nulls => Values::Children(0),
            Layout::Bits => Values::Bits(BooleanBuffer::new(buffer(0), data.offset(), data.len())),
            Layout::Fixed(bytes) => Values::Fixed(buffer(0), bytes),
            Layout::Bytes { is_large } => Values::Variable(offsets(is_large), Some(buffer(1))),
            Layout::Lists { is_large } => Values::Variable(offsets(is_large), None),
            Layout::Children(count) => Values::Children(count),
        };
        let children = data.child_data().iter().map(Self::new).collect::<Result<_, _>>()?;
        Ok(Self { nulls: data.nulls().cloned(), values, children })
    }

    pub(crate) fn write(&self, rows: Range<usize>, out: &mut Vec<u8>) {
        let nulls = self.nulls.as_ref().filter(|nulls| rows.clone().any(|row| nulls.is_null(row)));
        out.push(nulls.is_some().into());
        if let Some(nulls) = nulls {
            out.extend(rows.clone().map(|row| u8::from(nulls.is_valid(row))));
        }
        match &self.values {
            Values::Bits(bits) => out.extend(rows.map(|row| u8::from(bits.value(row)))),
            Values::Fixed(bytes, width) => out.extend_from_slice(&bytes[rows.start * width..rows.end * width]),
            Values::Variable(offsets, bytes) => {
                offsets[rows.start..=rows.end].windows(2).for_each(|pair| write_length(pair[1] - pair[0], out));
                let items = offsets[rows.start]..offsets[rows.end];
                match bytes {
                    Some(bytes) => out.extend_from_slice(&bytes[items]),
                    None => self.children[0].write(items, out),
                }
            }
            Values::Children(count) => {
                self.children.iter().for_each(|child| child.write(rows.start * count..rows.end * count, out))
            }
        }
    }
}
