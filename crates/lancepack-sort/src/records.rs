//! Whole rows as bytes, which is how they go through the external sort.
//!
//! Arrow's row format would do, but it escapes every value so that rows compare, at several times the cost. Here a
//! range of an array's values is written as: whether any is null, and if so a byte for each; then the lengths, if they
//! vary; then the values' own bytes, or the range of each child.

use std::ops::Range;

use arrow::array::{Array, ArrayData, NullBufferBuilder, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

/// How Arrow lays out the values of a type.
#[derive(Clone, Copy)]
enum Layout {
    Nulls,
    Bits,
    /// Each value has this many bytes.
    Fixed(usize),
    /// Offsets into bytes. Large offsets have 64 bits, and the others 32.
    Bytes {
        is_large: bool,
    },
    /// Offsets into the values of a child.
    Lists {
        is_large: bool,
    },
    /// Each value is this many values of each child: one in a struct, and more in a fixed-size list.
    Children(usize),
}

impl Layout {
    /// The layout of a type, and the types of its children.
    fn of(data_type: &DataType) -> Result<(Self, Vec<&DataType>), ArrowError> {
        let unknown = || ArrowError::NotYetImplemented(format!("sorting rows that have values of type {data_type}"));
        Ok(match data_type {
            DataType::Null => (Self::Nulls, Vec::new()),
            DataType::Boolean => (Self::Bits, Vec::new()),
            DataType::FixedSizeBinary(bytes) => (Self::Fixed(*bytes as usize), Vec::new()),
            DataType::Utf8 | DataType::Binary => (Self::Bytes { is_large: false }, Vec::new()),
            DataType::LargeUtf8 | DataType::LargeBinary => (Self::Bytes { is_large: true }, Vec::new()),
            DataType::List(item) | DataType::Map(item, _) => (Self::Lists { is_large: false }, vec![item.data_type()]),
            DataType::LargeList(item) => (Self::Lists { is_large: true }, vec![item.data_type()]),
            DataType::FixedSizeList(item, size) => (Self::Children(*size as usize), vec![item.data_type()]),
            DataType::Struct(fields) => (Self::Children(1), fields.iter().map(|field| field.data_type()).collect()),
            other => (Self::Fixed(other.primitive_width().ok_or_else(unknown)?), Vec::new()),
        })
    }
}

/// Writes seven bits in each byte, lowest first. The high bit says that more follow.
#[inline]
fn write_length(mut length: usize, out: &mut Vec<u8>) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

#[inline]
fn read_length(input: &mut &[u8]) -> usize {
    let count = 1 + input.iter().take_while(|&&byte| byte >= 0x80).count();
    read_bytes(input, count).iter().rev().fold(0, |length, byte| length << 7 | usize::from(byte & 0x7f))
}

#[inline]
fn read_bytes<'a>(input: &mut &'a [u8], count: usize) -> &'a [u8] {
    input.split_off(..count).expect("we wrote the record")
}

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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::*;
    use arrow::buffer::NullBuffer;
    use arrow::compute::take;
    use arrow::datatypes::{Field, Int16Type};

    use super::*;

    #[test]
    fn rows_of_every_layout_come_back_in_the_order_of_their_records() {
        let lists = || [Some(vec![Some(1), None]), None, Some(vec![]), Some(vec![Some(4); 300]), Some(vec![Some(5)])];
        let flags: ArrayRef = Arc::new(BooleanArray::from(vec![Some(true), Some(true), None, Some(false), Some(true)]));
        let text = [Some("a".into()), Some("é".repeat(200)), None, Some(String::new()), Some("e".into())];
        let pairs = [Some(vec![Some(0), Some(1)]), None, Some(vec![None, Some(5)]), Some(vec![Some(6); 2]), None];
        let names = StringArray::from(vec!["v", "w", "x", "y"]);
        let mut columns: Vec<ArrayRef> = vec![
            flags,
            Arc::new(NullArray::new(5)),
            Arc::new(Decimal128Array::from(vec![1, 2, 3, 4, 5])),
            Arc::new(StringArray::from_iter(text.clone())),
            Arc::new(LargeStringArray::from_iter(text)),
            Arc::new(FixedSizeBinaryArray::try_from_iter([b"ab", b"cd", b"ef", b"gh", b"ij"].into_iter()).unwrap()),
            Arc::new(ListArray::from_iter_primitive::<Int16Type, _, _>(lists())),
            Arc::new(LargeListArray::from_iter_primitive::<Int16Type, _, _>(lists())),
            Arc::new(FixedSizeListArray::from_iter_primitive::<Int16Type, _, _>(pairs, 2)),
            Arc::new(
                MapArray::new_from_strings(["a", "b", "c", "d"].into_iter(), &names, &[0, 1, 1, 3, 3, 4]).unwrap(),
            ),
        ];
        let fields = columns.iter().map(|column| Field::new("member", column.data_type().clone(), true)).collect();
        let nulls = NullBuffer::from(vec![true, true, true, false, true]);
        columns.push(Arc::new(StructArray::new(fields, columns.clone(), Some(nulls))));

        let order = UInt32Array::from(vec![3, 0, 2, 1, 0]);
        for column in columns.iter().map(|column| column.slice(1, 4)) {
            let encoder = Encoder::new(&column.to_data()).unwrap();
            let mut records = Vec::new();
            order.values().iter().for_each(|&row| encoder.write(row as usize..row as usize + 1, &mut records));
            let mut decoder = Decoder::new(column.data_type()).unwrap();
            let mut records = &records[..];
            order.iter().for_each(|_| decoder.read(1, &mut records));
            assert_eq!(&make_array(decoder.finish().unwrap()), &take(&column, &order, None).unwrap());
            assert!(records.is_empty());
        }
    }
}
