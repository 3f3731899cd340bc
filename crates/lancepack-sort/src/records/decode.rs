//! Builds an array from the rows in records.

use arrow::array::{ArrayData, NullBufferBuilder};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::layout::{Layout, read_bytes, read_length};

pub(crate) struct Decoder {
    data_type: DataType,
    layout: Layout,
    nulls: NullBufferBuilder,
    /// The bytes of the values. A boolean takes a whole byte until `finish` packs the bits.
    bytes: Vec<u8>,
    offsets: Vec<i64>,
    children: Vec<Decoder>,
}

impl Decoder {
    pub(crate) fn new(data_type: &DataType) -> Result<Self, ArrowError> {
        let (layout, children) = Layout::of(data_type)?;
        Ok(Self {
            data_type: data_type.clone(),
            layout,
            nulls: NullBufferBuilder::new(0),
            bytes: Vec::new(),
            offsets: vec![0],
            children: children.into_iter().map(Self::new).collect::<Result<_, _>>()?,
        })
    }

    /// Takes `count` values, which were written together, off `input`.
    pub(crate) fn read(&mut self, count: usize, input: &mut &[u8]) {
        match read_bytes(input, 1) {
            [0] => self.nulls.append_n_non_nulls(count),
            _ => read_bytes(input, count).iter().for_each(|&is_valid| self.nulls.append(is_valid != 0)),
        }
        match self.layout {
            Layout::Nulls => {}
            Layout::Bits => self.bytes.extend_from_slice(read_bytes(input, count)),
            Layout::Fixed(width) => self.bytes.extend_from_slice(read_bytes(input, count * width)),
            Layout::Bytes { .. } => {
                let bytes = self.read_lengths(count, input);
                self.bytes.extend_from_slice(read_bytes(input, bytes));
            }
            Layout::Lists { .. } => {
                let items = self.read_lengths(count, input);
                self.children[0].read(items, input);
            }
            Layout::Children(each) => self.children.iter_mut().for_each(|child| child.read(count * each, input)),
        }
    }

    /// Takes the lengths of `count` values off `input`, and returns their sum.
    fn read_lengths(&mut self, count: usize, input: &mut &[u8]) -> usize {
        let start = self.offsets[self.offsets.len() - 1];
        let mut sum = 0;
        for _ in 0..count {
            sum += read_length(input);
            self.offsets.push(start + sum as i64);
        }
        sum
    }

    pub(crate) fn finish(mut self) -> Result<ArrayData, ArrowError> {
        let last = self.offsets[self.offsets.len() - 1];
        let offsets = |is_large| match is_large {
            true => Ok(Buffer::from_vec(self.offsets)),
            false if last > i32::MAX.into() => Err(ArrowError::OffsetOverflowError(last as usize)),
            false => Ok(Buffer::from_iter(self.offsets.iter().map(|&offset| offset as i32))),
        };
        let buffers = match self.layout {
            Layout::Nulls | Layout::Children(_) => Vec::new(),
            Layout::Bits => {
                vec![BooleanBuffer::collect_bool(self.bytes.len(), |row| self.bytes[row] != 0).into_inner()]
            }
            Layout::Fixed(_) => vec![self.bytes.into()],
            Layout::Bytes { is_large } => vec![offsets(is_large)?, self.bytes.into()],
            Layout::Lists { is_large } => vec![offsets(is_large)?],
        };
        let children = self.children.into_iter().map(Self::finish).collect::<Result<_, _>>()?;
        let data = ArrayData::builder(self.data_type).len(self.nulls.len()).nulls(self.nulls.finish());
        data.buffers(buffers).child_data(children).align_buffers(true).build()
    }
}
