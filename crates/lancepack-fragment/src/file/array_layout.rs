//! The page layouts of file version 2.0, which are close to Arrow's own.

use arrow::datatypes::DataType;
use lance_encoding::format::pb::array_encoding::ArrayEncoding as Encoding;
use lance_encoding::format::pb::nullable::{AllNull, NoNull, Nullability, SomeNull};
use lance_encoding::format::pb::{self, ArrayEncoding};

use super::page::{Layout, Page};
use crate::data_types::{fixed_width, member_widths};

/// Which rows of a page, or which items of its vectors, are null.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Nulls {
    None,
    /// A bitmap says which values are valid. The bitmap comes before the buffers of the values.
    Some,
    /// Every value is null, and the page has no buffers.
    All,
}

fn wrap(encoding: Encoding) -> ArrayEncoding {
    ArrayEncoding { array_encoding: Some(encoding) }
}

fn buffer(buffer_index: u32) -> Option<pb::Buffer> {
    Some(pb::Buffer { buffer_index, buffer_type: 0 })
}

fn flat(bits: usize, buffer_index: u32) -> ArrayEncoding {
    wrap(Encoding::Flat(pb::Flat { bits_per_value: bits as u64, buffer: buffer(buffer_index), compression: None }))
}

/// Wraps the encoding `values` in one that adds `nulls`. `values` is given the index of its first buffer.
fn nullable(nulls: Nulls, first_buffer: u32, values: impl FnOnce(u32) -> ArrayEncoding) -> ArrayEncoding {
    let nullability = match nulls {
        Nulls::None => Nullability::NoNulls(Box::new(NoNull { values: Some(values(first_buffer).into()) })),
        Nulls::Some => Nullability::SomeNulls(Box::new(SomeNull {
            validity: Some(flat(1, first_buffer).into()),
            values: Some(values(first_buffer + 1).into()),
        })),
        Nulls::All => Nullability::AllNulls(AllNull {}),
    };
    wrap(Encoding::Nullable(Box::new(pb::Nullable { nullability: Some(nullability) })))
}

fn numbers(bits: usize, buffer_index: u32) -> ArrayEncoding {
    nullable(Nulls::None, buffer_index, |index| flat(bits, index))
}

fn nulls_in(encoding: &ArrayEncoding) -> Option<(Nulls, Option<&ArrayEncoding>)> {
    let Some(Encoding::Nullable(nullable)) = &encoding.array_encoding else { return None };
    Some(match nullable.nullability.as_ref()? {
        Nullability::NoNulls(none) => (Nulls::None, none.values.as_deref()),
        Nullability::SomeNulls(some) => (Nulls::Some, some.values.as_deref()),
        Nullability::AllNulls(_) => (Nulls::All, None),
    })
}

fn encoding_of(page: &Page) -> Option<&Encoding> {
    if let Layout::Array(layout) = &page.layout { layout.array_encoding.as_ref() } else { None }
}

/// Booleans, values of one size, or vectors of either, which a page stores end to end.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Plain {
    pub item_bits: usize,
    /// How many items a row has, if it is a vector.
    pub dimension: Option<usize>,
}

impl Plain {
    pub(crate) fn of(data_type: &DataType) -> Option<Self> {
        let (item, dimension) = match data_type {
            DataType::FixedSizeList(item, size) => (item.data_type(), Some(usize::try_from(*size).ok()?)),
            other => (other, None),
        };
        let item_bits = if *item == DataType::Boolean { 1 } else { 8 * fixed_width(item)? };
        Some(Self { item_bits, dimension }).filter(|plain| (1..1 << 32).contains(&plain.row_bits()))
    }

    pub(crate) fn items(self) -> usize {
        self.dimension.unwrap_or(1)
    }

    pub(crate) fn row_bits(self) -> u64 {
        (self.item_bits as u64).saturating_mul(self.items() as u64)
    }

    pub(crate) fn layout(self, [rows, items]: [Nulls; 2]) -> Layout {
        let values = |index| flat(self.item_bits, index);
        Layout::Array(nullable(rows, 0, |index| match self.dimension {
            None => values(index),
            Some(dimension) => wrap(Encoding::FixedSizeList(Box::new(pb::FixedSizeList {
                dimension: dimension as u32,
                has_validity: false,
                items: Some(nullable(items, index, values).into()),
            }))),
        }))
    }

    /// The nulls of a page's rows and of their items, if it has this layout.
    pub(crate) fn nulls_of(self, page: &Page) -> Option<[Nulls; 2]> {
        let Layout::Array(layout) = &page.layout else { return None };
        let (rows, values) = nulls_in(layout)?;
        let items = match values.and_then(|values| values.array_encoding.as_ref()) {
            Some(Encoding::FixedSizeList(list)) => nulls_in(list.items.as_deref()?)?.0,
            _ => Nulls::None,
        };
        Some([rows, items]).filter(|&nulls| page.layout == self.layout(nulls))
    }
}

pub(crate) fn all_null() -> Layout {
    Layout::Array(nullable(Nulls::All, 0, |_| unreachable!("there are no values")))
}

fn strings_from(first_buffer: u32, null_adjustment: u64) -> ArrayEncoding {
    let indices = Some(numbers(64, first_buffer).into());
    let bytes = Some(flat(8, first_buffer + 1).into());
    wrap(Encoding::Binary(Box::new(pb::Binary { indices, bytes, null_adjustment })))
}

/// A buffer that says where each string ends, and one with their bytes. `null_adjustment` is added to a null's end.
pub(crate) fn strings(null_adjustment: u64) -> Layout {
    Layout::Array(strings_from(0, null_adjustment))
}

/// The null adjustment of a page of [`strings`].
pub(crate) fn as_strings(page: &Page) -> Option<u64> {
    let Encoding::Binary(binary) = encoding_of(page)? else { return None };
    Some(binary.null_adjustment).filter(|&adjustment| adjustment > 0 && page.layout == strings(adjustment))
}

/// The layout of dictionary strings: a buffer with a code for each row, and then the two buffers of `entries`
/// [`strings`]. Code 0 is a null, and code 1 the first entry.
pub(crate) fn coded_strings(entries: u8, null_adjustment: u64) -> Layout {
    Layout::Array(wrap(Encoding::Dictionary(Box::new(pb::Dictionary {
        indices: Some(numbers(8, 0).into()),
        items: Some(strings_from(1, null_adjustment).into()),
        num_dictionary_items: entries.into(),
    }))))
}

/// The number of entries and the null adjustment of a page of [`coded_strings`].
pub(crate) fn as_coded_strings(page: &Page) -> Option<(u8, u64)> {
    let Encoding::Dictionary(dictionary) = encoding_of(page)? else { return None };
    let Some(Encoding::Binary(binary)) = &dictionary.items.as_ref()?.array_encoding else { return None };
    let entries = u8::try_from(dictionary.num_dictionary_items).ok()?;
    (page.layout == coded_strings(entries, binary.null_adjustment)).then_some((entries, binary.null_adjustment))
}

/// A buffer that says where each list ends, as for [`strings`]. The `items` are the rows of the next column.
pub(crate) fn lists(items: u64, null_adjustment: u64) -> Layout {
    let offsets = Some(numbers(64, 0).into());
    let list = pb::List { offsets, null_offset_adjustment: null_adjustment, num_items: items };
    Layout::Array(wrap(Encoding::List(Box::new(list))))
}

/// The number of items and the null adjustment of a page of [`lists`].
pub(crate) fn as_lists(page: &Page) -> Option<(u64, u64)> {
    let Encoding::List(list) = encoding_of(page)? else { return None };
    let (items, adjustment) = (list.num_items, list.null_offset_adjustment);
    (items < adjustment && page.layout == lists(items, adjustment)).then_some((items, adjustment))
}

/// The one page of a struct's column, which only counts its rows.
pub(crate) fn structs() -> Layout {
    Layout::Array(wrap(Encoding::Struct(pb::SimpleStruct {})))
}

/// A buffer in which the members of each struct lie together.
pub(crate) fn packed_structs(data_type: &DataType) -> Layout {
    let inner = member_widths(data_type).into_iter().flatten().map(|width| numbers(8 * width, 0)).collect();
    Layout::Array(wrap(Encoding::PackedStruct(pb::PackedStruct { inner, buffer: buffer(0) })))
}
