//! The splice path. Where a row is a byte range, a new page is the live ranges of old ones and a new index.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use bytes::Bytes;
use lance_encoding::format::pb::{self, array_encoding::ArrayEncoding, nullable::Nullability};
use lance_encoding::format::pb21::compressive_encoding::Compression;
use lance_encoding::format::pb21::full_zip_layout::Details;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lance_encoding::format::pb21::{self, CompressiveEncoding, FullZipLayout};

use crate::file::full_zip;
use crate::file::legacy::fixed_width;
use crate::file::levels::is_list;
use crate::file::mini_block::chunk_table;
use crate::file::page::{ALL_VALID, Layout, Page, encoding, flat};
use crate::store::{Part, Source};
use crate::wire::little_endian;
use crate::{Field, FileVersion, Result};

/// Narrower vectors read better from mini-block pages.
const NARROWEST_VECTOR_BYTES: u64 = 32;
/// The header of a mini-block chunk that has one buffer and no levels.
const CHUNK_HEADER_BYTES: u64 = 8;

/// What pages must have in common to be spliced into one: the layout that the result will have, less its counts.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Shape {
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

fn binary_2_0(null_adjustment: u64) -> pb::ArrayEncoding {
    let (indices, bytes) = (Some(Box::new(no_nulls_2_0(flat_2_0(8, 0)))), Some(Box::new(flat_2_0(1, 1))));
    array_encoding(ArrayEncoding::Binary(Box::new(pb::Binary { indices, bytes, null_adjustment })))
}

fn null_adjustment(page: &Page) -> Option<u64> {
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

fn has_lists(layers: &[i32]) -> bool {
    layers.iter().any(is_list)
}

impl Shape {
    /// The shape of plain rows of `leaf`, under `layers` structs, in a file of `version`.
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

    /// The shape and the bytes of an array of vectors without nulls, which are a page as they stand.
    pub(crate) fn of_vectors(field: &Field, array: &ArrayRef, version: FileVersion) -> Option<(Self, Bytes)> {
        let items = array.as_fixed_size_list_opt()?.values().to_data();
        let shape = Self::plain(field, 1, version).filter(|_| array.null_count() + items.null_count() == 0)?;
        let width = fixed_width(items.data_type())?;
        let bytes = items.buffers()[0].slice_with_length(items.offset() * width, items.len() * width);
        Some((shape, Bytes::from_owner(lance_encoding::buffer::LanceBuffer::from(bytes))))
    }

    /// How `page` can be spliced into a file of `version`, if it can. `whole` says that no row of it is left out.
    pub(crate) fn of_page(page: &Page, unit: &Field, whole: bool, version: FileVersion) -> Option<Self> {
        let leaf = *unit.leaves().first()?;
        // Under a fixed-size list of structs a row is several values.
        let mut ancestors = unit.descendants().filter(|field| !field.is_leaf());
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
            Layout::Structural(Structure::FullZipLayout(layout)) => Self::of_full_zip(layout, page, leaf, whole),
            Layout::Structural(_) => None,
        }
    }

    fn of_full_zip(layout: &FullZipLayout, page: &Page, leaf: &Field, whole: bool) -> Option<Self> {
        // The items of the lists that stay could only be counted by reading them.
        if !is_per_value(layout.value_compression.as_ref()) || (has_lists(&layout.layers) && !whole) {
            return None;
        }
        // The writer leaves little text uncompressed. Together with its neighbours it may be worth compressing.
        let compression = layout.value_compression.as_ref()?.compression.as_ref()?;
        let is_text = matches!(leaf.data_type, DataType::Utf8 | DataType::LargeUtf8);
        let uncompressed = matches!(compression, Compression::Variable(_)) && (is_text || leaf.has_encoding_hints());
        if uncompressed && page.size_bytes() < 2 * fsst::fsst::FSST_LEAST_INPUT_SIZE as u64 {
            return None;
        }
        let bare = FullZipLayout { num_items: 0, num_visible_items: 0, ..layout.clone() };
        match (layout.details?, page.buffers.len()) {
            (_, 2) => Some(Self::Indexed(bare)),
            (Details::BitsPerValue(bits), 1) if bits % 8 == 0 && !has_lists(&layout.layers) && layout.bits_def <= 8 => {
                let row_bytes = u64::from(bits / 8) + u64::from(layout.bits_def > 0);
                Some(Self::Fixed { layout: Layout::Structural(Structure::FullZipLayout(bare)), row_bytes })
            }
            _ => None,
        }
    }
}

/// A page that is being put together from byte ranges.
pub(crate) struct SplicedPage {
    pub shape: Shape,
    parts: Vec<Part>,
    rows: u64,
    bytes: u64,
    /// Where each row ends, if the shape has an index.
    ends: Vec<u64>,
    /// The null rows of a binary page.
    nulls: Vec<usize>,
    /// The levels and the values of a page of lists.
    items: (u64, u64),
}

impl SplicedPage {
    pub(crate) fn new(shape: Shape) -> Self {
        Self { shape, parts: Vec::new(), rows: 0, bytes: 0, ends: Vec::new(), nulls: Vec::new(), items: (0, 0) }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub(crate) fn size_bytes(&self) -> u64 {
        self.bytes + self.memory_bytes()
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        8 * self.ends.len() as u64
    }

    pub(crate) fn push_bytes(&mut self, bytes: Bytes, rows: u64) {
        self.bytes += bytes.len() as u64;
        self.rows += rows;
        self.items = (self.rows, self.rows);
        self.parts.push(Part::Bytes(bytes));
    }

    fn copy(&mut self, source: &Source, base: u64, range: Range<u64>) {
        self.bytes += range.end - range.start;
        Part::push_range(&mut self.parts, source, base + range.start..base + range.end);
    }

    /// Adds ascending `rows` of a page of this shape. If its size or index does not match, this adds nothing and says so.
    pub(crate) async fn push_page(&mut self, source: &Source, page: &Page, rows: &[Range<u32>]) -> Result<bool> {
        let count: u64 = rows.iter().map(|range| range.len() as u64).sum();
        let mut items = (count, count);
        // The first buffer of a mini-block or binary page says where rows start.
        let index = match (&self.shape, &page.buffers[..]) {
            (Shape::Indexed(_), _) => 0..0,
            (_, [index, _]) => index.clone(),
            _ => 0..0,
        };
        let index = source.read(index).await?;
        let pushed = match (&self.shape, &page.layout, &page.buffers[..]) {
            (&Shape::Fixed { row_bytes, .. }, Layout::Structural(Structure::MiniBlockLayout(layout)), [_, data]) => {
                let chunks = chunk_table(&index, layout, data.end - data.start);
                chunks.and_then(|chunks| self.push_chunks(source, data.start, &chunks, row_bytes, rows))
            }
            (&Shape::Fixed { row_bytes, .. }, _, [data])
                if page.rows.checked_mul(row_bytes) == Some(data.end - data.start) =>
            {
                let bytes = |range: &Range<u32>| u64::from(range.start) * row_bytes..u64::from(range.end) * row_bytes;
                rows.iter().for_each(|range| self.copy(source, data.start, bytes(range)));
                Some(())
            }
            (Shape::Indexed(_), Layout::Structural(Structure::FullZipLayout(layout)), [data, _]) => {
                if has_lists(&layout.layers) {
                    items = (layout.num_items.into(), layout.num_visible_items.into());
                }
                let starts = full_zip::row_starts(source, page, 0..page.rows).await?;
                starts.and_then(|starts| self.push_indexed(source, data, &starts, rows))
            }
            (Shape::Binary, _, [_, data]) if index.len() as u64 == 8 * page.rows => {
                let adjustment = null_adjustment(page).expect("the shape was checked");
                let ends: Vec<_> = index.chunks_exact(8).map(little_endian).collect();
                let kept = rows.iter().flat_map(Range::clone).zip(self.ends.len()..);
                let nulls = kept.filter(|(old, _)| ends[*old as usize] >= adjustment).map(|(_, new)| new);
                let starts: Vec<_> = [0].into_iter().chain(ends.iter().map(|end| end % adjustment)).collect();
                self.push_indexed(source, data, &starts, rows).map(|()| self.nulls.extend(nulls))
            }
            _ => None,
        };
        if pushed.is_some() {
            self.rows += count;
            self.items = (self.items.0 + items.0, self.items.1 + items.1);
        }
        Ok(pushed.is_some())
    }

    fn push_indexed(&mut self, source: &Source, data: &Range<u64>, starts: &[u64], rows: &[Range<u32>]) -> Option<()> {
        (starts.is_sorted() && *starts.last()? <= data.end - data.start).then_some(())?;
        for range in rows {
            let (starts, base) = (&starts[range.start as usize..=range.end as usize], self.bytes);
            self.ends.extend(starts[1..].iter().map(|end| base + end - starts[0]));
            self.copy(source, data.start, starts[0]..starts[starts.len() - 1]);
        }
        Some(())
    }

    fn push_chunks(
        &mut self,
        source: &Source,
        base: u64,
        chunks: &[(Range<u32>, Range<u64>)],
        row_bytes: u64,
        rows: &[Range<u32>],
    ) -> Option<()> {
        let size = |rows: &Range<u32>| (CHUNK_HEADER_BYTES + rows.len() as u64 * row_bytes).next_multiple_of(8);
        chunks.iter().all(|(rows, bytes)| size(rows) == bytes.end - bytes.start).then_some(())?;
        for (chunk_rows, bytes) in chunks {
            for range in super::within(rows, chunk_rows.clone()) {
                let range = u64::from(range.start) * row_bytes..u64::from(range.end) * row_bytes;
                self.copy(source, base + bytes.start + CHUNK_HEADER_BYTES, range);
            }
        }
        Some(())
    }

    /// Reads the page into memory, so that its sources can be closed.
    pub(crate) async fn load(&mut self) -> Result<()> {
        if let Some(first) = self.parts.iter().position(|part| matches!(part, Part::Copy(..))) {
            let loaded = Part::load(self.parts.split_off(first)).await?;
            self.parts.push(Part::Bytes(loaded));
        }
        Ok(())
    }

    /// The page's rows, layout and buffers.
    pub(crate) fn finish(mut self) -> (u64, Layout, Vec<Vec<Part>>) {
        let (num_items, num_visible_items) = (self.items.0 as u32, self.items.1 as u32);
        let counted = |layout| {
            Layout::Structural(Structure::FullZipLayout(FullZipLayout { num_items, num_visible_items, ..layout }))
        };
        let index = |ends: &[u64], width: usize| {
            let mut bytes = Vec::with_capacity(ends.len() * width);
            ends.iter().for_each(|end| bytes.extend_from_slice(&end.to_le_bytes()[..width]));
            vec![Part::Bytes(bytes.into())]
        };
        let (layout, buffers) = match self.shape {
            Shape::Fixed { layout: Layout::Structural(Structure::FullZipLayout(bare)), .. } => {
                (counted(bare), vec![self.parts])
            }
            Shape::Fixed { layout, .. } => (layout, vec![self.parts]),
            Shape::Indexed(bare) => {
                let width = [1, 2, 4].into_iter().find(|width| self.bytes >> (8 * width) == 0).unwrap_or(8);
                self.ends.insert(0, 0);
                (counted(bare), vec![self.parts, index(&self.ends, width)])
            }
            Shape::Binary => {
                self.nulls.iter().for_each(|&row| self.ends[row] += self.bytes + 1);
                (Layout::Array(binary_2_0(self.bytes + 1)), vec![index(&self.ends, 8), self.parts])
            }
        };
        (self.rows, layout, buffers)
    }
}
