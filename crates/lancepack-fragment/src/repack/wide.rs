//! Packs values that are of one size but no machine word: decimals, fixed-size binaries, short vectors and
//! packed structs.

use std::ops::Range;

use arrow::array::{ArrayData, ArrayDataBuilder};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::DataType;
use lance_encoding::format::pb21::CompressiveEncoding;
use lancepack_core::FileVersion;

use super::chunks::{ChunkWriter, Entries};
use super::decode::{Decoded, PageDictionary};
use super::distinct::{dictionary, repeat_over_nulls};
use super::shape::ValueKind;
use super::values::{Form, Values};
use crate::bits::Bits;
use crate::data_types::member_widths;

/// Lance keeps a chunk of plain values below this.
const CHUNK_BYTES: usize = 8186;
/// The one size of wide value that Lance puts in a dictionary.
const DICTIONARY_VALUE_BYTES: usize = 16;

pub(super) struct Wide {
    kind: ValueKind,
    width: usize,
    /// How many items a vector has.
    items: usize,
    bytes: Vec<u8>,
    /// Which items are valid. Items past the end of the bitmap are valid.
    item_validity: Bits,
}

impl Wide {
    pub(super) fn new(kind: ValueKind) -> Self {
        let items = if let ValueKind::Vectors { items, .. } = kind { items } else { 1 };
        Self { kind, width: kind.value_bytes(), items, bytes: Vec::new(), item_validity: Bits::default() }
    }

    /// Adds the validity of the items of the values that come next.
    fn push_validity(&mut self, bitmap: &[u8], items: Range<usize>) {
        self.item_validity.fill_to(self.len() * self.items, true);
        self.item_validity.push_range(bitmap, items);
    }

    /// Makes the validity cover every item if some item is null, and none otherwise.
    fn settle_validity(&mut self) {
        match self.item_validity.count_set() == self.item_validity.len() {
            true => self.item_validity = Bits::default(),
            false => self.item_validity.fill_to(self.len() * self.items, true),
        }
    }
}

impl Values for Wide {
    fn len(&self) -> usize {
        self.bytes.len() / self.width
    }

    fn size_bytes(&self) -> usize {
        self.bytes.len() + self.item_validity.size_bytes()
    }

    fn reserve(&mut self, values: usize) {
        self.bytes.reserve(values * self.width);
    }

    fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len * self.width);
        self.item_validity.truncate(len * self.items);
    }

    fn push_array(&mut self, array: &ArrayData) {
        if matches!(self.kind, ValueKind::Members(_)) {
            return zip(array, &mut self.bytes);
        }
        let items = match array.child_data().first() {
            Some(items) => &items.slice(array.offset() * self.items, array.len() * self.items),
            None => array,
        };
        if let Some(nulls) = items.nulls().filter(|_| !array.child_data().is_empty()) {
            self.push_validity(nulls.validity(), nulls.offset()..nulls.offset() + nulls.len());
        }
        let start = items.offset() * (self.width / self.items);
        self.bytes.extend_from_slice(&items.buffers()[0][start..start + array.len() * self.width]);
    }

    fn push_ranges(&mut self, chunk: &Decoded, ranges: &[Range<usize>]) -> Result<(), String> {
        for range in ranges {
            if let Some(bitmap) = &chunk.item_validity {
                self.push_validity(bitmap, range.start * self.items..range.end * self.items);
            }
            self.bytes.extend_from_slice(&chunk.bytes[range.start * self.width..range.end * self.width]);
        }
        Ok(())
    }

    fn push_entries(&mut self, dictionary: &mut PageDictionary, indices: &[u32]) {
        for &index in indices {
            self.bytes.extend_from_slice(&dictionary.entries.bytes[index as usize * self.width..][..self.width]);
        }
    }

    fn is_constant(&self) -> bool {
        matches!(self.kind, ValueKind::Numbers(_))
            && self.bytes[self.width..] == self.bytes[..self.bytes.len() - self.width]
    }

    fn choose_form(&mut self, nulls: Option<&[u8]>, _: FileVersion) -> Result<Form, String> {
        self.settle_validity();
        if self.kind != ValueKind::Numbers(DICTIONARY_VALUE_BYTES) {
            return Ok(Form::Chunks);
        }
        let plain_bytes = self.bytes.len();
        let (values, _) = self.bytes.as_chunks_mut::<DICTIONARY_VALUE_BYTES>();
        nulls.inspect(|nulls| repeat_over_nulls(values, nulls));
        Ok(dictionary(values, || plain_bytes).map_or(Form::Chunks, |(entries, indices)| {
            let entries =
                Entries { count: entries.len(), encoding: self.kind.plain(false), bytes: entries.into_flattened() };
            Form::Dictionary(entries, indices)
        }))
    }

    fn write(&self, writer: &mut ChunkWriter) -> Result<CompressiveEncoding, String> {
        writer.reserve(self.size_bytes());
        let has_validity = self.item_validity.len() > 0;
        for chunk in writer.even_chunks(1 << (CHUNK_BYTES / self.width).ilog2()) {
            let values = &self.bytes[chunk.start * self.width..chunk.end * self.width];
            let items = chunk.start * self.items..chunk.end * self.items;
            match has_validity {
                true => writer.push(chunk.len(), &[self.item_validity.bytes(items), values]),
                false => writer.push(chunk.len(), &[values]),
            }
        }
        Ok(self.kind.plain(has_validity))
    }

    fn into_array(mut self: Box<Self>, data_type: &DataType) -> Result<ArrayDataBuilder, String> {
        if matches!(self.kind, ValueKind::Members(_)) {
            return unzip(&self.bytes, data_type);
        }
        self.settle_validity();
        let len = self.len();
        let array = ArrayData::builder(data_type.clone()).len(len);
        let Self { bytes, item_validity, items, .. } = *self;
        let bytes = Buffer::from_vec(bytes);
        let DataType::FixedSizeList(item, _) = data_type else { return Ok(array.add_buffer(bytes)) };
        let nulls = (item_validity.len() > 0).then(|| NullBuffer::new(item_validity.into_buffer()));
        let items = ArrayData::builder(item.data_type().clone()).len(len * items).nulls(nulls).add_buffer(bytes);
        Ok(array.add_child_data(items.align_buffers(true).build().map_err(|error| error.to_string())?))
    }
}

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
