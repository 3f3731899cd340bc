//! The layout of values in a record, on which the encoder and the decoder must agree.

use arrow::datatypes::DataType;
use arrow::error::ArrowError;

/// How Arrow lays out the values of a type.
#[derive(Clone, Copy)]
pub(super) enum Layout {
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
    pub(super) fn of(data_type: &DataType) -> Result<(Self, Vec<&DataType>), ArrowError> {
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
pub(super) fn write_length(mut length: usize, out: &mut Vec<u8>) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

#[inline]
pub(super) fn read_length(input: &mut &[u8]) -> usize {
    let count = 1 + input.iter().take_while(|&&byte| byte >= 0x80).count();
    read_bytes(input, count).iter().rev().fold(0, |length, byte| length << 7 | usize::from(byte & 0x7f))
}

#[inline]
pub(super) fn read_bytes<'a>(input: &mut &'a [u8], count: usize) -> &'a [u8] {
    input.split_off(..count).expect("we wrote the record")
}
