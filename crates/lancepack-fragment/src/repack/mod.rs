//! The repack path: mini-block pages of plain columns, filtered and chunked again without becoming Arrow arrays.

mod bit_packing;
mod chunks;
mod decode;
mod distinct;
mod numbers;
mod text;

use std::ops::Range;

use arrow::array::{Array, ArrayRef, NullBufferBuilder};
use arrow::datatypes::DataType;

pub(crate) use self::chunks::Packed;
pub(crate) use self::decode::DecodedPage;
use self::decode::{Chunk, ValueKind};
use self::numbers::Numbers;
use self::text::Text;
use crate::file::page::Page;
use crate::ranges::ranges_within;
use crate::{Field, FileVersion, Result};

/// A page of compressed strings this large keeps its symbol table. Smaller ones are merged under a new one.
const SMALLEST_KEPT_PAGE_BYTES: u64 = 128 << 10;

enum Buffered {
    U8(Numbers<u8>),
    U16(Numbers<u16>),
    U32(Numbers<u32>),
    U64(Numbers<u64>),
    Text(Text),
}

macro_rules! with_values {
    ($buffered:expr, $values:ident => $body:expr) => {
        match $buffered {
            Buffered::U8($values) => $body,
            Buffered::U16($values) => $body,
            Buffered::U32($values) => $body,
            Buffered::U64($values) => $body,
            Buffered::Text($values) => $body,
        }
    };
}

/// The values of the next page of one column.
pub(crate) struct Packer {
    data_type: DataType,
    version: FileVersion,
    kind: ValueKind,
    validity: NullBufferBuilder,
    values: Buffered,
}

impl Packer {
    /// A packer for a top-level column of numbers or strings whose encoding the user left to us.
    pub(crate) fn new(field: &Field, version: FileVersion) -> Option<Self> {
        if !version.is_structural() || field.has_encoding_hints() || field.is_blob() {
            return None;
        }
        let (kind, values) = match (&field.data_type, field.data_type.primitive_width()) {
            (DataType::Utf8 | DataType::Binary, _) => (ValueKind::Strings(4), Buffered::Text(Text::default())),
            (DataType::LargeUtf8 | DataType::LargeBinary, _) => {
                (ValueKind::Strings(8), Buffered::Text(Text::default()))
            }
            (_, Some(1)) => (ValueKind::Numbers(1), Buffered::U8(Numbers::default())),
            (_, Some(2)) => (ValueKind::Numbers(2), Buffered::U16(Numbers::default())),
            (_, Some(4)) => (ValueKind::Numbers(4), Buffered::U32(Numbers::default())),
            (_, Some(8)) => (ValueKind::Numbers(8), Buffered::U64(Numbers::default())),
            _ => return None,
        };
        Some(Self { data_type: field.data_type.clone(), version, kind, validity: NullBufferBuilder::new(0), values })
    }

    /// Whether `page` is encoded in a way that we know exactly.
    pub(crate) fn accepts(&self, page: &Page) -> bool {
        decode::recognises(page, self.kind)
    }

    /// Makes room for `rows` numbers, or for a page of them if that is less.
    pub(crate) fn reserve(&mut self, rows: u64, page_bytes: u64) {
        if let ValueKind::Numbers(width) = self.kind {
            let rows = rows.min(page_bytes / width as u64 + decode::MOST_CHUNK_ROWS) as usize;
            with_values!(&mut self.values, values => values.reserve(rows));
        }
    }

    pub(crate) fn rows(&self) -> u64 {
        self.validity.len() as u64
    }

    pub(crate) fn size_bytes(&self) -> u64 {
        with_values!(&self.values, values => values.size_bytes()) as u64
    }

    /// Whether `rows` of `page` should become a page of their own, still compressed.
    pub(crate) fn keeps_symbols(&self, page: &DecodedPage, rows: &[Range<u32>]) -> bool {
        page.symbols.is_some() && page.share_bytes(rows) >= SMALLEST_KEPT_PAGE_BYTES
    }

    /// Makes an empty packer take the strings of `page` as they are compressed.
    pub(crate) fn adopt_symbols(&mut self, page: &DecodedPage) {
        if let (Buffered::Text(text), Some(symbols)) = (&mut self.values, &page.symbols) {
            text.adopt(symbols.clone());
        }
    }

    pub(crate) fn push_array(&mut self, array: &ArrayRef) {
        match array.nulls() {
            Some(nulls) => self.validity.append_buffer(nulls),
            None => self.validity.append_n_non_nulls(array.len()),
        }
        with_values!(&mut self.values, values => values.push_array(&array.to_data()));
    }

    /// Adds what `rows` select from the page's next chunk. Returns false once there is none that we can decode.
    pub(crate) fn push_chunk(&mut self, page: &mut DecodedPage, rows: &[Range<u32>]) -> Result<bool> {
        let Some(span) = page.next_span() else { return Ok(false) };
        let rows: Vec<_> = ranges_within(rows, span).map(|range| range.start as usize..range.end as usize).collect();
        if rows.is_empty() {
            return Ok(true);
        }
        let Some((levels, values)) = page.decode_chunk(self.kind) else { return Ok(false) };
        match &levels {
            Some(levels) => {
                rows.iter().flat_map(|range| &levels[range.clone()]).for_each(|&l| self.validity.append(l == 0))
            }
            None => self.validity.append_n_non_nulls(rows.iter().map(ExactSizeIterator::len).sum()),
        }
        let chunk = Chunk { values, levels: levels.as_deref(), rows: &rows };
        with_values!(&mut self.values, values => values.push_chunk(&chunk, page))
            .map_err(|problem| page.source.damaged(problem))?;
        Ok(true)
    }

    pub(crate) fn finish(mut self) -> Result<Packed, String> {
        let nulls = self.validity.finish().filter(|nulls| nulls.null_count() > 0);
        let writer = chunks::ChunkWriter::new(self.version, nulls, self.kind);
        with_values!(self.values, values => values.finish(writer, &self.data_type))
    }
}
