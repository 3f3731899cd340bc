//! The description of a v2 column and its pages.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::DataType;
use lance_encoding::decoder::{ColumnInfo, PageEncoding, PageInfo};
use lance_encoding::format::pb21::compressive_encoding::Compression;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lance_encoding::format::pb21::{CompressiveEncoding, Flat, PageLayout};
use lance_encoding::format::{pb, pb21};
use lance_file::format::pbfile;
use lancepack_core::FileVersion;
use lancepack_store::Source;
use prost::{Message, Name};
use prost_types::Any;

pub(crate) use super::footer::ALIGNMENT;
use crate::data_types::member_widths;
use crate::{Error, Result};

pub(crate) const ALL_VALID: i32 = pb21::RepDefLayer::RepdefAllValidItem as i32;
pub(crate) const NULLABLE: i32 = pb21::RepDefLayer::RepdefNullableItem as i32;

/// How a page's bytes are arranged.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Layout {
    /// Version 2.0.
    Array(pb::ArrayEncoding),
    /// Versions 2.1 and later.
    Structural(Structure),
}

impl Layout {
    /// What the levels of a page say of its leaf, and then of each struct or list above that.
    pub(crate) fn layers(&self) -> &[i32] {
        match self {
            Self::Structural(Structure::MiniBlockLayout(layout)) => &layout.layers,
            Self::Structural(Structure::FullZipLayout(layout)) => &layout.layers,
            Self::Structural(Structure::ConstantLayout(layout)) => &layout.layers,
            Self::Structural(Structure::BlobLayout(layout)) => &layout.layers,
            Self::Array(_) => &[],
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Page {
    pub rows: u64,
    /// The file's row at which the page starts.
    pub first_row: u64,
    pub buffers: Vec<Range<u64>>,
    pub layout: Layout,
}

impl Page {
    pub(crate) fn size_bytes(&self) -> u64 {
        self.buffers.iter().map(|buffer| buffer.end - buffer.start).sum()
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Column {
    pub pages: Vec<Page>,
    pub buffers: Vec<Range<u64>>,
    pub encoding: pb::ColumnEncoding,
}

impl Default for Column {
    fn default() -> Self {
        let encoding = pb::ColumnEncoding { column_encoding: Some(pb::column_encoding::ColumnEncoding::Values(())) };
        Self { pages: Vec::new(), buffers: Vec::new(), encoding }
    }
}

pub(crate) fn encoding(compression: Compression) -> CompressiveEncoding {
    CompressiveEncoding { compression: Some(compression) }
}

pub(crate) fn flat(bits_per_value: usize) -> CompressiveEncoding {
    encoding(Compression::Flat(Flat { bits_per_value: bits_per_value as u64, data: None }))
}

/// The encoding of a packed struct whose members are all of one size each, in versions 2.1 and later.
pub(crate) fn packed_structs(data_type: &DataType) -> Option<CompressiveEncoding> {
    let widths = member_widths(data_type)?;
    let values = Some(Box::new(flat(8 * widths.iter().sum::<usize>())));
    let bits_per_value = widths.into_iter().map(|width| 8 * width as u64).collect();
    Some(encoding(Compression::PackedStruct(Box::new(pb21::PackedStruct { bits_per_value, values }))))
}

fn decode_encoding<M: Message + Name + Default>(wrapped: Option<pbfile::Encoding>, source: &Source) -> Result<M> {
    let Some(pbfile::encoding::Location::Direct(direct)) = wrapped.and_then(|wrapped| wrapped.location) else {
        return Err(source.damaged("a column or page does not say how it is encoded"));
    };
    Any::decode(&*direct.encoding).and_then(|any| any.to_msg()).map_err(|error| source.damaged(error))
}

fn encode_encoding<M: Message + Name>(message: &M) -> Option<pbfile::Encoding> {
    let encoding = Any { type_url: M::type_url(), value: message.encode_to_vec() }.encode_to_vec();
    Some(pbfile::Encoding { location: Some(pbfile::encoding::Location::Direct(pbfile::DirectEncoding { encoding })) })
}

fn spans(positions: &[u64], sizes: &[u64], source: &Source) -> Result<Vec<Range<u64>>> {
    if positions.len() != sizes.len() {
        return Err(source.damaged("a page has more buffer positions than sizes, or fewer"));
    }
    positions.iter().zip(sizes).map(|(&position, &size)| source.span(position, size)).collect()
}

fn positions_and_sizes(buffers: &[Range<u64>]) -> impl Iterator<Item = (u64, u64)> {
    buffers.iter().map(|buffer| (buffer.start, buffer.end - buffer.start))
}

/// The row count that the page's own layout records, for the layouts that record one.
fn claimed_rows(layout: &Layout) -> Option<u64> {
    match layout {
        Layout::Structural(Structure::MiniBlockLayout(page)) if page.rep_compression.is_none() => {
            page.layers.iter().all(|layer| [ALL_VALID, NULLABLE].contains(layer)).then_some(page.num_items)
        }
        Layout::Structural(Structure::FullZipLayout(page)) if page.layers.len() == 1 => Some(page.num_items.into()),
        _ => None,
    }
}

impl Column {
    /// Parses a column's metadata, and checks that its buffers lie inside the file.
    pub(crate) fn parse(bytes: &[u8], version: FileVersion, source: &Source) -> Result<Self> {
        let column = pbfile::ColumnMetadata::decode(bytes).map_err(|error| source.damaged(error))?;
        let parse_page = |page: pbfile::column_metadata::Page| {
            let layout = match version.is_structural() {
                true => Layout::Structural(decode_encoding::<PageLayout>(page.encoding, source)?.layout.ok_or_else(
                    || Error::UnsupportedFile { file: source.name(), feature: "an unknown page layout".into() },
                )?),
                false => Layout::Array(decode_encoding(page.encoding, source)?),
            };
            // The items of fixed-size lists of structs outnumber their rows.
            if page.length > 1 << 40 || claimed_rows(&layout).is_some_and(|rows| rows < page.length || rows >> 32 > 0) {
                return Err(source.damaged("a page's row counts disagree"));
            }
            let buffers = spans(&page.buffer_offsets, &page.buffer_sizes, source)?;
            Ok(Page { rows: page.length, first_row: page.priority, buffers, layout })
        };
        Ok(Self {
            buffers: spans(&column.buffer_offsets, &column.buffer_sizes, source)?,
            encoding: decode_encoding(column.encoding, source)?,
            pages: column.pages.into_iter().map(parse_page).collect::<Result<_>>()?,
        })
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let describe = |page: &Page| {
            let (buffer_offsets, buffer_sizes) = positions_and_sizes(&page.buffers).unzip();
            let encoding = match &page.layout {
                Layout::Array(layout) => encode_encoding(layout),
                Layout::Structural(layout) => encode_encoding(&PageLayout { layout: Some(layout.clone()) }),
            };
            let length = page.rows;
            let priority = page.first_row;
            pbfile::column_metadata::Page { buffer_offsets, buffer_sizes, length, encoding, priority }
        };
        let (buffer_offsets, buffer_sizes) = positions_and_sizes(&self.buffers).unzip();
        let pages = self.pages.iter().map(describe).collect();
        pbfile::ColumnMetadata { encoding: encode_encoding(&self.encoding), pages, buffer_offsets, buffer_sizes }
            .encode_to_vec()
    }

    pub(crate) fn to_codec(&self, index: u32) -> Arc<ColumnInfo> {
        let describe = |page: &Page| PageInfo {
            num_rows: page.rows,
            priority: page.first_row,
            encoding: match &page.layout {
                Layout::Array(layout) => PageEncoding::Legacy(layout.clone()),
                Layout::Structural(layout) => PageLayout { layout: Some(layout.clone()) }.into(),
            },
            buffer_offsets_and_sizes: positions_and_sizes(&page.buffers).collect(),
        };
        let pages = self.pages.iter().map(describe).collect();
        Arc::new(ColumnInfo::new(index, pages, positions_and_sizes(&self.buffers).collect(), self.encoding.clone()))
    }

    pub(crate) fn rows(&self) -> u64 {
        self.pages.iter().map(|page| page.rows).sum()
    }

    pub(crate) fn size_bytes(&self) -> u64 {
        self.pages.iter().map(Page::size_bytes).sum()
    }
}
