//! Recognises the pages whose rows are byte ranges.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use bytes::Bytes;
use lance_encoding::format::pb21::compressive_encoding::Compression;
use lance_encoding::format::pb21::full_zip_layout::Details;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lance_encoding::format::pb21::{self, CompressiveEncoding, FullZipLayout};
use lancepack_core::FileVersion;
use lancepack_store::Source;

use crate::data_types::{fixed_width, member_widths};
use crate::file::array_layout::{self, Nulls, Plain};
use crate::file::full_zip;
use crate::file::levels::is_list;
use crate::file::page::{ALL_VALID, Layout, Page, encoding, flat, packed_structs};
use crate::{Field, Result};

/// Narrower vectors read better from mini-block pages.
const NARROWEST_VECTOR_BYTES: u64 = 32;
/// A version 2.0 page of nothing but nulls takes no room. It is merged with others only if that adds less than this.
const MOST_FILLER_BYTES: u64 = 256 << 10;

/// The layout that a spliced page will have, without its counts. Pages with equal layouts can be spliced into one page.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum SpliceLayout {
    /// Rows of one size, and no index.
    Fixed {
        layout: Layout,
        row_bytes: u64,
    },
    /// A full-zip page, whose second buffer says where each row starts.
    Indexed(FullZipLayout),
    /// This variant and those below are the layouts of version 2.0, which [`array_layout`] describes.
    Plain(Plain),
    Nulls,
    Strings,
    CodedStrings,
    Lists,
}

/// The encoding and the bytes of a vector of numbers, in versions 2.1 and later.
fn plain_vectors(data_type: &DataType) -> Option<(CompressiveEncoding, u64)> {
    let plain = Plain::of(data_type).filter(|plain| plain.item_bits > 1)?;
    let values = Some(Box::new(flat(plain.item_bits)));
    let list = pb21::FixedSizeList { items_per_value: plain.dimension? as u64, has_validity: false, values };
    Some((encoding(Compression::FixedSizeList(Box::new(list))), plain.row_bits() / 8))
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

/// Whether a page of packed structs has the members that `leaf` has now. A member may have been dropped since.
pub(super) fn has_members_of(page: &Page, leaf: &Field) -> bool {
    let values = match &page.layout {
        Layout::Array(_) => return page.layout == array_layout::packed_structs(&leaf.data_type),
        Layout::Structural(Structure::MiniBlockLayout(layout)) => &layout.value_compression,
        Layout::Structural(Structure::FullZipLayout(layout)) => &layout.value_compression,
        Layout::Structural(_) => return false,
    };
    match values.as_ref().and_then(|values| values.compression.as_ref()) {
        Some(Compression::VariablePackedStruct(packed)) => {
            packed.fields.len() == leaf.children.len()
                && packed.fields.iter().all(|member| is_per_value(member.value.as_ref()))
        }
        _ => values.is_some() && *values == packed_structs(&leaf.data_type),
    }
}

pub(super) fn has_lists(layers: &[i32]) -> bool {
    layers.iter().any(is_list)
}

impl SpliceLayout {
    pub(crate) fn has_lists(&self) -> bool {
        matches!(self, Self::Indexed(layout) if has_lists(&layout.layers))
    }

    /// The bytes of a row, if every row has as many and takes nothing else but a bit of validity.
    pub(crate) fn row_bytes(&self) -> Option<u64> {
        match self {
            Self::Fixed { row_bytes, .. } => Some(*row_bytes),
            Self::Plain(plain) if plain.item_bits > 1 => Some(plain.row_bits() / 8),
            _ => None,
        }
    }

    /// Where each of `rows` of a page of this layout starts in its file, and where the last ends. Returns `None` unless
    /// those bytes are all that a row has, so that rows can be spliced one by one.
    pub(crate) async fn row_starts(&self, source: &Source, page: &Page, rows: Range<u64>) -> Result<Option<Vec<u64>>> {
        let has_bitmaps = matches!(self, Self::Plain(plain) if plain.nulls_of(page) != Some([Nulls::None; 2]));
        Ok(match (self, self.row_bytes(), &page.buffers[..]) {
            (Self::Indexed(_), _, [data, _]) if !self.has_lists() => {
                let starts = full_zip::row_starts(source, page, rows).await?;
                starts.map(|starts| starts.into_iter().map(|start| data.start + start).collect())
            }
            (_, Some(row_bytes), [data])
                if !has_bitmaps && page.rows.checked_mul(row_bytes) == Some(data.end - data.start) =>
            {
                Some((rows.start..=rows.end).map(|row| data.start + row * row_bytes).collect())
            }
            _ => None,
        })
    }

    /// The layout of vectors without nulls, under `layers` structs, in a file of `version`.
    fn vectors(leaf: &Field, layers: usize, version: FileVersion) -> Option<Self> {
        let (vectors, row_bytes) = plain_vectors(&leaf.data_type).filter(|_| !leaf.has_encoding_hints())?;
        if version == FileVersion::V2_0 {
            return Plain::of(&leaf.data_type).map(Self::Plain);
        }
        let layout = FullZipLayout {
            details: Some(Details::BitsPerValue(u32::try_from(row_bytes * 8).ok()?)),
            value_compression: Some(vectors),
            layers: vec![ALL_VALID; layers],
            ..Default::default()
        };
        let layout = Layout::Structural(Structure::FullZipLayout(layout));
        (row_bytes >= NARROWEST_VECTOR_BYTES).then_some(Self::Fixed { layout, row_bytes })
    }

    /// The layout and the bytes of an array of vectors without nulls. Those bytes are a page without any encoding.
    pub(crate) fn of_vectors(field: &Field, array: &ArrayRef, version: FileVersion) -> Option<(Self, Bytes)> {
        let items = array.as_fixed_size_list_opt()?.values().to_data();
        let splice = Self::vectors(field, 1, version).filter(|_| array.null_count() + items.null_count() == 0)?;
        let width = fixed_width(items.data_type())?;
        let bytes = items.buffers()[0].slice_with_length(items.offset() * width, items.len() * width);
        Some((splice, Bytes::from_owner(lance_encoding::buffer::LanceBuffer::from(bytes))))
    }

    /// How `page` can be spliced into a column of `field` in a file of `version`, if it can.
    pub(crate) fn of_page(page: &Page, field: &Field, version: FileVersion) -> Option<Self> {
        let leaf = *field.leaves().first()?;
        if leaf.is_blob() {
            return None;
        }
        match &page.layout {
            Layout::Array(_) if version == FileVersion::V2_0 => Self::within_2_0(page, field),
            Layout::Array(_) => {
                let nulls = Plain::of(&leaf.data_type)?.nulls_of(page)?;
                Self::vectors(leaf, 1, version).filter(|_| nulls == [Nulls::None; 2])
            }
            Layout::Structural(_) if !version.is_structural() => None,
            Layout::Structural(Structure::MiniBlockLayout(layout)) => {
                let plain = layout.layers.iter().all(|&layer| layer == ALL_VALID)
                    && (&layout.rep_compression, &layout.def_compression, &layout.dictionary) == (&None, &None, &None)
                    && layout.num_buffers == 1
                    && layout.value_compression == Some(plain_vectors(&leaf.data_type)?.0);
                Self::vectors(leaf, layout.layers.len(), version).filter(|_| plain)
            }
            // Lance refuses to open a file of version 2.1 that has such a page.
            Layout::Structural(Structure::FullZipLayout(_)) if leaf.is_packed() && version < FileVersion::V2_2 => None,
            Layout::Structural(Structure::FullZipLayout(layout)) => Self::of_full_zip(layout, page, leaf),
            Layout::Structural(_) => None,
        }
    }

    fn within_2_0(page: &Page, field: &Field) -> Option<Self> {
        match &field.data_type {
            DataType::Null => (page.layout == array_layout::all_null()).then_some(Self::Nulls),
            DataType::List(_) | DataType::LargeList(_) => array_layout::as_lists(page).map(|_| Self::Lists),
            DataType::Utf8 if array_layout::as_coded_strings(page).is_some() => Some(Self::CodedStrings),
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary | DataType::LargeBinary => {
                array_layout::as_strings(page).map(|_| Self::Strings)
            }
            DataType::Struct(_) => {
                let row_bytes = member_widths(&field.data_type)?.into_iter().sum::<usize>() as u64;
                let layout = array_layout::packed_structs(&field.data_type);
                (page.layout == layout).then_some(Self::Fixed { layout, row_bytes })
            }
            other => {
                let plain = Plain::of(other)?;
                let is_large = page.rows.saturating_mul(plain.row_bits()) / 8 >= MOST_FILLER_BYTES;
                match plain.nulls_of(page)? {
                    [Nulls::All, _] if is_large => Some(Self::Nulls),
                    [_, Nulls::All] if is_large => None,
                    _ => Some(Self::Plain(plain)),
                }
            }
        }
    }

    fn of_full_zip(layout: &FullZipLayout, page: &Page, leaf: &Field) -> Option<Self> {
        // Lance cannot read a page of packed structs whose lists are all empty, which a splice could leave.
        let is_known = match leaf.is_packed() {
            true => has_members_of(page, leaf) && !has_lists(&layout.layers),
            false => is_per_value(layout.value_compression.as_ref()),
        };
        if !is_known {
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
