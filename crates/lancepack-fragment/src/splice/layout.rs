//! Recognises the pages whose rows are byte ranges.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use bytes::Bytes;
use lance_encoding::format::pb::{self, array_encoding::ArrayEncoding, nullable::Nullability};
use lance_encoding::format::pb21::compressive_encoding::Compression;
use lance_encoding::format::pb21::full_zip_layout::Details;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lance_encoding::format::pb21::{self, CompressiveEncoding, FullZipLayout};

use crate::data_types::fixed_width;
use crate::file::levels::is_list;
use crate::file::page::{ALL_VALID, Layout, Page, encoding, flat};
use crate::{Field, FileVersion};

/// Narrower vectors read better from mini-block pages.
const NARROWEST_VECTOR_BYTES: u64 = 32;

/// The layout that a spliced page will have, without its counts. Pages can be spliced into one if theirs are equal.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum SpliceLayout {
    /// Rows of one size, and no index.
    Fixed { layout: Layout, row_bytes: u64 },
    /// A full-zip page, whose second buffer says where each row starts.
    Indexed(FullZipLayout),
    /// A 2.0 binary page, whose first buffer says where each row ends and whether it is null.
    Binary,
}

/// The bytes in a row of plain values or vectors, and those in one item.
fn plain_widths(data_type: &DataType) -> Option<(u64, usize)> {
    let (item, count) = match data_type {
        DataType::FixedSizeList(item, count) => (item.data_type(), u64::try_from(*count).ok()?),
        other => (other, 1),
    };
    fixed_width(item).map(|width| (width as u64 * count, width)).filter(|(row_bytes, _)| *row_bytes > 0)
}

fn array_encoding(encoding: ArrayEncoding) -> pb::ArrayEncoding {
    pb::ArrayEncoding { array_encoding: Some(encoding) }
}

fn flat_2_0(bytes: usize, buffer_index: u32) -> pb::ArrayEncoding {
    let buffer = Some(pb::Buffer { buffer_index, buffer_type: 0 });
    array_encoding(ArrayEncoding::Flat(pb::Flat { bits_per_value: bytes as u64 * 8, buffer, compression: None }))
}

fn no_nulls_2_0(values: pb::ArrayEncoding) -> pb::ArrayEncoding {
    let nullability = Some(Nullability::NoNulls(Box::new(pb::nullable::NoNull { values: Some(Box::new(values)) })));
    array_encoding(ArrayEncoding::Nullable(Box::new(pb::Nullable { nullability })))
}

/// The 2.0 encoding of plain values or vectors without nulls.
fn plain_2_0(data_type: &DataType) -> Option<pb::ArrayEncoding> {
    let items = no_nulls_2_0(flat_2_0(plain_widths(data_type)?.1, 0));
    let DataType::FixedSizeList(_, count) = data_type else { return Some(items) };
    let list = pb::FixedSizeList { dimension: *count as u32, has_validity: false, items: Some(Box::new(items)) };
    Some(no_nulls_2_0(array_encoding(ArrayEncoding::FixedSizeList(Box::new(list)))))
}

pub(super) fn binary_2_0(null_adjustment: u64) -> pb::ArrayEncoding {
    let indices = Some(Box::new(no_nulls_2_0(flat_2_0(8, 0))));
    let bytes = Some(Box::new(flat_2_0(1, 1)));
    array_encoding(ArrayEncoding::Binary(Box::new(pb::Binary { indices, bytes, null_adjustment })))
}

pub(super) fn null_adjustment(page: &Page) -> Option<u64> {
    let Layout::Array(layout @ pb::ArrayEncoding { array_encoding: Some(ArrayEncoding::Binary(binary)) }) =
        &page.layout
    else {
        return None;
    };
    (*layout == binary_2_0(binary.null_adjustment)).then_some(binary.null_adjustment).filter(|&value| value > 0)
}

fn plain_vectors(data_type: &DataType) -> Option<CompressiveEncoding> {
    let DataType::FixedSizeList(_, count) = data_type else { return None };
    let values = Some(Box::new(flat(plain_widths(data_type)?.1 * 8)));
    let list = pb21::FixedSizeList { items_per_value: *count as u64, has_validity: false, values };
    Some(encoding(Compression::FixedSizeList(Box::new(list))))
}

/// Whether each value is compressed by itself, in a way that 2.1 and 2.2 share.
fn is_per_value(encoding: Option<&CompressiveEncoding>) -> bool {
    match encoding.and_then(|encoding| encoding.compression.as_ref()) {
        Some(Compression::Flat(flat)) => flat.data.is_none(),
        Some(Compression::FixedSizeList(list)) => is_per_value(list.values.as_deref()),
        Some(Compression::Variable(variable)) => variable.values.is_none() && is_per_value(variable.offsets.as_deref()),
        Some(Compression::Fsst(fsst)) => is_per_value(fsst.values.as_deref()),
        Some(Compression::General(general)) => is_per_value(general.values.as_deref()),
        _ => false,
    }
}

pub(super) fn has_lists(layers: &[i32]) -> bool {
    layers.iter().any(is_list)
}

impl SpliceLayout {
    pub(crate) fn has_lists(&self) -> bool {
        matches!(self, Self::Indexed(layout) if has_lists(&layout.layers))
    }

    /// The layout of plain rows of `leaf`, under `layers` structs, in a file of `version`.
    fn plain(leaf: &Field, layers: usize, version: FileVersion) -> Option<Self> {
        let (row_bytes, _) = plain_widths(&leaf.data_type).filter(|_| !leaf.has_encoding_hints())?;
        if version == FileVersion::V2_0 {
            return Some(Self::Fixed { layout: Layout::Array(plain_2_0(&leaf.data_type)?), row_bytes });
        }
        let layout = FullZipLayout {
            details: Some(Details::BitsPerValue(u32::try_from(row_bytes * 8).ok()?)),
            value_compression: Some(plain_vectors(&leaf.data_type)?),
            layers: vec![ALL_VALID; layers],
            ..Default::default()
        };
        let layout = Layout::Structural(Structure::FullZipLayout(layout));
        (row_bytes >= NARROWEST_VECTOR_BYTES).then_some(Self::Fixed { layout, row_bytes })
    }

    /// The layout and the bytes of an array of vectors without nulls. Those bytes are a page without any encoding.
    pub(crate) fn of_vectors(field: &Field, array: &ArrayRef, version: FileVersion) -> Option<(Self, Bytes)> {
        let items = array.as_fixed_size_list_opt()?.values().to_data();
        let splice = Self::plain(field, 1, version).filter(|_| array.null_count() + items.null_count() == 0)?;
        let width = fixed_width(items.data_type())?;
        let bytes = items.buffers()[0].slice_with_length(items.offset() * width, items.len() * width);
        Some((splice, Bytes::from_owner(lance_encoding::buffer::LanceBuffer::from(bytes))))
    }

    /// How `page` can be spliced into a file of `version`, if it can.
    pub(crate) fn of_page(page: &Page, subfield: &Field, version: FileVersion) -> Option<Self> {
        let leaf = *subfield.leaves().first()?;
        // Under a fixed-size list of structs a row is several values.
        let mut ancestors = subfield.descendants().filter(|field| !field.is_leaf());
        if leaf.is_blob() || ancestors.any(|field| matches!(field.data_type, DataType::FixedSizeList(..))) {
            return None;
        }
        match &page.layout {
            Layout::Array(layout) if Some(layout) == plain_2_0(&leaf.data_type).as_ref() => {
                Self::plain(leaf, 1, version)
            }
            Layout::Array(_) => {
                let is_binary = null_adjustment(page).is_some() && !matches!(leaf.data_type, DataType::Dictionary(..));
                (is_binary && version == FileVersion::V2_0).then_some(Self::Binary)
            }
            Layout::Structural(_) if !version.is_structural() => None,
            Layout::Structural(Structure::MiniBlockLayout(layout)) => {
                let plain = layout.layers.iter().all(|&layer| layer == ALL_VALID)
                    && (&layout.rep_compression, &layout.def_compression, &layout.dictionary) == (&None, &None, &None)
                    && layout.num_buffers == 1
                    && layout.value_compression == plain_vectors(&leaf.data_type);
                Self::plain(leaf, layout.layers.len(), version).filter(|_| plain)
            }
            Layout::Structural(Structure::FullZipLayout(layout)) => Self::of_full_zip(layout, page, leaf),
            Layout::Structural(_) => None,
        }
    }

    fn of_full_zip(layout: &FullZipLayout, page: &Page, leaf: &Field) -> Option<Self> {
        if !is_per_value(layout.value_compression.as_ref()) {
            return None;
        }
        // Lance does not compress a small page of text. Merged with its neighbours, it may be worth compressing.
        let compression = layout.value_compression.as_ref()?.compression.as_ref()?;
        let is_text = matches!(leaf.data_type, DataType::Utf8 | DataType::LargeUtf8);
        let uncompressed = matches!(compression, Compression::Variable(_)) && (is_text || leaf.has_encoding_hints());
        if uncompressed && page.size_bytes() < 2 * fsst::fsst::FSST_LEAST_INPUT_SIZE as u64 {
            return None;
        }
        let without_counts = FullZipLayout { num_items: 0, num_visible_items: 0, ..layout.clone() };
        match (layout.details?, page.buffers.len()) {
            (_, 2) => Some(Self::Indexed(without_counts)),
            (Details::BitsPerValue(bits), 1) if bits % 8 == 0 && !has_lists(&layout.layers) && layout.bits_def <= 8 => {
                let row_bytes = u64::from(bits / 8) + u64::from(layout.bits_def > 0);
                Some(Self::Fixed { layout: Layout::Structural(Structure::FullZipLayout(without_counts)), row_bytes })
            }
            _ => None,
        }
    }
}
