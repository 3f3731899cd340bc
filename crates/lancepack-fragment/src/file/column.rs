//! Collects the rows of one field, by whichever path they come, into full pages.

use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use bytes::Bytes;
use lance_encoding::format::pb21::page_layout::Layout as Structure;

use super::codec::{Encoded, Encoder};
use super::dictionary::{self, Tally, has_narrow_keys, is_dictionary};
use super::fixed_lists;
use super::page::{ALIGNMENT, Column, Layout, Page};
use crate::error::guarded;
use crate::repack::{DecodedPage, Packed, Packer};
use crate::rewrite::splice::{Shape, SplicedPage};
use crate::store::{Part, Sink, Source};
use crate::{Error, Field, FileVersion, Result, blob, nested};

/// Spliced rows are never in memory, so this many are copied at once, by all threads.
const SPLICED_BYTES: u64 = 16 << 20;
/// Lance scans pages of about this size fastest.
const PAGE_BYTES: u64 = 8 << 20;
/// But a take pays for each page that it touches.
const FEWEST_PAGE_ROWS: u64 = 3072;

#[derive(Default)]
enum Pending {
    #[default]
    Nothing,
    Arrays(Vec<ArrayRef>, u64),
    Packing(Packer),
    Splicing(SplicedPage),
}

pub(crate) struct ColumnWriter {
    pub field: Field,
    version: FileVersion,
    sink: Sink,
    page_bytes: u64,
    /// Whether our own kernels may encode.
    fast: bool,
    encoder: Encoder,
    columns: Vec<Column>,
    written_rows: u64,
    expected_rows: u64,
    pending: Pending,
    /// One for each leaf with narrow dictionary keys.
    tallies: Vec<Tally>,
}

impl ColumnWriter {
    pub(crate) fn new(field: Field, version: FileVersion, sink: Sink, page_bytes: u64, fast: bool) -> Result<Self> {
        let encoder = Self::encoder(&field, version)?;
        let columns = vec![Column::default(); encoder.columns()];
        let tallies =
            field.leaves().into_iter().filter(|leaf| has_narrow_keys(leaf)).map(|_| Tally::default()).collect();
        Ok(Self {
            tallies,
            field,
            version,
            sink,
            page_bytes,
            fast,
            encoder,
            columns,
            written_rows: 0,
            expected_rows: 0,
            pending: Pending::Nothing,
        })
    }

    /// Fails if files of this version cannot have such a field.
    pub(crate) fn check(field: &Field, version: FileVersion) -> Result<()> {
        Self::encoder(field, version).map(drop)
    }

    fn encoder(field: &Field, version: FileVersion) -> Result<Encoder> {
        let needs_2_2 = field.descendants().find_map(|field| match &field.data_type {
            _ if field.is_blob_v2() => Some("blob v2 columns"),
            DataType::Map(..) => Some("maps"),
            DataType::FixedSizeList(item, _) if item.data_type().is_nested() && !field.children.is_empty() => {
                Some("fixed-size lists of structs")
            }
            _ => None,
        });
        let encoder = match needs_2_2.filter(|_| version < FileVersion::V2_2) {
            Some(what) => Err(format!("{what} need version 2.2")),
            None => blob::encoded_field(field, version).and_then(|field| match fixed_lists::mixes_with_lists(&field) {
                true => Encoder::new(&fixed_lists::expanded_field(&field), version),
                false => Encoder::new(&field, version),
            }),
        };
        encoder.map_err(|reason| Error::Unrepresentable { column: field.name().to_owned(), version, reason })
    }

    fn refusal(&self, reason: impl Into<String>) -> Error {
        Error::Unrepresentable { column: self.field.name().to_owned(), version: self.version, reason: reason.into() }
    }

    /// An empty packer, if our kernels can encode this field.
    pub(crate) fn packer(&self) -> Option<Packer> {
        Packer::new(&self.field, self.version).filter(|_| self.fast)
    }

    /// The shape of the page that is being spliced, if one is.
    pub(crate) fn splicing(&self) -> Option<&Shape> {
        if let Pending::Splicing(page) = &self.pending { Some(&page.shape) } else { None }
    }

    pub(crate) fn is_idle(&self) -> bool {
        matches!(self.pending, Pending::Nothing)
    }

    fn pending_bytes(&self) -> u64 {
        match &self.pending {
            Pending::Nothing => 0,
            Pending::Arrays(_, bytes) => *bytes,
            Pending::Packing(packer) => packer.size_bytes(),
            Pending::Splicing(page) => page.size_bytes(),
        }
    }

    async fn flush_at(&mut self, bytes: u64) -> Result<()> {
        if self.pending_bytes() < bytes {
            return Ok(());
        }
        // Each small array brings a whole dictionary, so joined they may be far from a full page.
        if let Pending::Arrays(arrays, _) = &self.pending
            && self.has_dictionaries()
        {
            let joined = self.join_dictionaries(arrays)?;
            self.pending = Pending::Arrays(vec![joined.clone()], pending_bytes_of(&joined));
            if self.pending_bytes() < bytes / 2 {
                return Ok(());
            }
        }
        self.flush().await
    }

    fn has_dictionaries(&self) -> bool {
        self.field.leaves().into_iter().any(is_dictionary)
    }

    fn overflow(&self) -> Error {
        Error::DictionaryOverflow { column: self.field.name().to_owned() }
    }

    fn join_dictionaries(&self, arrays: &[ArrayRef]) -> Result<ArrayRef> {
        let joined = guarded(|| dictionary::join(&self.field, arrays)).map_err(|reason| self.refusal(reason))?;
        joined.ok_or_else(|| self.overflow())
    }

    /// The packer in use, after finishing a page of any other kind.
    async fn packing(&mut self, mut fresh: Packer) -> Result<&mut Packer> {
        if !matches!(self.pending, Pending::Packing(_)) {
            self.flush().await?;
            fresh.reserve(self.expected_rows, self.page_bytes);
            self.pending = Pending::Packing(fresh);
        }
        let Pending::Packing(packer) = &mut self.pending else { unreachable!("it was just set") };
        Ok(packer)
    }

    async fn splice_into(&mut self, shape: &Shape) -> Result<&mut SplicedPage> {
        if self.splicing() != Some(shape) {
            self.flush().await?;
            self.pending = Pending::Splicing(SplicedPage::new(shape.clone()));
        }
        let Pending::Splicing(page) = &mut self.pending else { unreachable!("it was just set") };
        Ok(page)
    }

    pub(crate) async fn push_array(&mut self, array: ArrayRef) -> Result<()> {
        if array.is_empty() {
            return Ok(());
        }
        if self.version == FileVersion::V2_0 && has_null_structs(&self.field, &array) {
            return Err(self.refusal("it has null structs, which need version 2.1"));
        }
        let whole = self.fast && !matches!(self.pending, Pending::Arrays(..));
        if let Some(packer) = self.packer() {
            self.packing(packer).await?.push_array(&array);
        } else if let Some((shape, bytes)) = Shape::of_vectors(&self.field, &array, self.version).filter(|_| whole) {
            self.splice_into(&shape).await?.push_bytes(bytes, array.len() as u64);
        } else {
            if !matches!(self.pending, Pending::Arrays(..)) {
                self.flush().await?;
                self.pending = Pending::Arrays(Vec::new(), 0);
            }
            let Pending::Arrays(arrays, bytes) = &mut self.pending else { unreachable!("it was just set") };
            *bytes += pending_bytes_of(&array);
            arrays.push(array);
        }
        self.flush_at(self.page_bytes).await
    }

    /// Makes room for `rows` more rows of a repacked column, so that its buffer need not grow by copying.
    pub(crate) fn expect_rows(&mut self, rows: u64) {
        self.expected_rows = rows;
    }

    /// Takes `rows` of a mini-block page, and returns the first row that it could not decode, if there is one.
    /// The field must have a [`packer`](Self::packer).
    pub(crate) async fn push_decoded(&mut self, mut page: DecodedPage, rows: &[Range<u32>]) -> Result<Option<u32>> {
        let fresh = self.packer().expect("the caller checked");
        let page_bytes = self.page_bytes;
        if fresh.keeps_symbols(&page, rows) {
            self.flush().await?;
            self.packing(fresh).await?.adopt_symbols(&page);
            while self.packing(self.packer().expect("checked")).await?.push_chunk(&mut page, rows)? {}
            self.flush().await?;
            return Ok(page.declined_from());
        }
        loop {
            let packer = self.packing(self.packer().expect("checked")).await?;
            while packer.size_bytes() < page_bytes {
                if !packer.push_chunk(&mut page, rows)? {
                    return Ok(page.declined_from());
                }
            }
            self.flush().await?;
        }
    }

    /// Takes `rows` of a page whose rows are byte ranges, without reading them. If the page is not laid out as its
    /// shape promises, this takes nothing and returns false.
    pub(crate) async fn push_spliced(
        &mut self,
        source: &Source,
        page: &Page,
        shape: &Shape,
        rows: &[Range<u32>],
    ) -> Result<bool> {
        let pushed = self.splice_into(shape).await?.push_page(source, page, rows).await?;
        // A page's index is in memory, so short rows make a page end sooner.
        let index_is_full = matches!(&self.pending, Pending::Splicing(page) if page.memory_bytes() >= self.page_bytes);
        self.flush_at(if index_is_full { 0 } else { SPLICED_BYTES }).await?;
        Ok(pushed)
    }

    /// Lets go of input files, and of all but `carry_bytes` of memory.
    pub(crate) async fn release(&mut self, carry_bytes: u64) -> Result<()> {
        self.flush_at(carry_bytes).await?;
        if let Pending::Splicing(page) = &mut self.pending { page.load().await } else { Ok(()) }
    }

    pub(crate) async fn flush(&mut self) -> Result<()> {
        match std::mem::take(&mut self.pending) {
            Pending::Nothing => Ok(()),
            Pending::Arrays(arrays, _) => self.encode(arrays).await,
            Pending::Splicing(page) if page.is_empty() => Ok(()),
            Pending::Splicing(page) => {
                let row_bytes = if let Shape::Fixed { row_bytes, .. } = page.shape { Some(row_bytes) } else { None };
                let (rows, layout, buffers) = page.finish();
                self.write_rows(rows, layout, buffers).await?;
                row_bytes.into_iter().for_each(|row_bytes| self.split_last_page(row_bytes));
                Ok(())
            }
            Pending::Packing(packer) if packer.rows() == 0 => Ok(()),
            Pending::Packing(packer) => {
                let rows = packer.rows();
                match packer.finish().map_err(|reason| self.refusal(reason))? {
                    Packed::Page(layout, buffers) => self.write_rows(rows, layout, in_memory(buffers)).await,
                    Packed::ForCodec(array) => self.encode(vec![array]).await,
                }
            }
        }
    }

    async fn encode(&mut self, mut arrays: Vec<ArrayRef>) -> Result<()> {
        if self.has_dictionaries() {
            arrays = vec![self.join_dictionaries(&arrays)?];
        }
        let prepare = |array: &ArrayRef| {
            blob::encoded_array(&self.field, &nested::without_inherited_nulls(&self.field, array)?, self.version)
        };
        let prepared: Result<Vec<_>, _> = arrays.iter().map(prepare).collect();
        let prepared = prepared.map_err(|error| self.refusal(error.to_string()))?;
        let encoded = match fixed_lists::mixes_with_lists(&self.field) {
            true => self.encode_expanded(&prepared),
            false => self.encoder.encode(&prepared, self.written_rows),
        };
        let encoded = encoded.map_err(|reason| self.refusal(reason))?;
        if !self.tallies.is_empty() {
            self.count_dictionary_values(&arrays[0], &encoded)?;
        }
        self.write_encoded(encoded).await?;
        self.written_rows += arrays.iter().map(|array| array.len() as u64).sum::<u64>();
        Ok(())
    }

    /// The codec does not know which of the expanded rows belong together, so where it cuts a page between them, the
    /// rows are encoded again in halves.
    fn encode_expanded(&mut self, arrays: &[ArrayRef]) -> Result<Vec<Encoded>, String> {
        let field = blob::encoded_field(&self.field, self.version)?;
        let repeats = fixed_lists::repeats(&field) as u64;
        let mut waiting = vec![guarded(|| nested::concat(&field.data_type, arrays))?];
        let (mut pages, mut first_row) = (Vec::new(), self.written_rows);
        while let Some(array) = waiting.pop() {
            let encoded =
                self.encoder.encode(&[guarded(|| fixed_lists::expand(&field, &array))?], first_row * repeats)?;
            let half = array.len() / 2;
            if encoded.iter().all(|page| page.rows.is_multiple_of(repeats)) {
                pages.extend(encoded);
                first_row += array.len() as u64;
            } else if half > 0 {
                waiting.extend([array.slice(half, array.len() - half), array.slice(0, half)]);
            } else {
                return Err("one of its rows does not fit in a page".into());
            }
        }
        Ok(pages)
    }

    /// Fails once a reader might be unable to join the dictionaries of the file's pages.
    fn count_dictionary_values(&mut self, array: &ArrayRef, encoded: &[Encoded]) -> Result<()> {
        let stored = super::stored_fields(std::slice::from_ref(&self.field), self.version);
        let leaves = nested::leaves(&self.field, array).into_iter().filter(|(leaf, _)| has_narrow_keys(leaf));
        let mut fits = Ok(true);
        for ((leaf, array), tally) in leaves.zip(&mut self.tallies) {
            let pages = encoded.iter().filter(|page| std::ptr::eq(stored[page.column], leaf)).count();
            fits = fits.and_then(|fits| Ok(fits && tally.add(leaf, &array, pages)?));
        }
        let fits = fits.map_err(|error: arrow::error::ArrowError| self.refusal(error.to_string()))?;
        if fits { Ok(()) } else { Err(self.overflow()) }
    }

    async fn write_encoded(&mut self, pages: Vec<Encoded>) -> Result<()> {
        for Encoded { column, rows, first_row, buffers, layout } in pages {
            let buffers = self.write_buffers(in_memory(buffers)).await?;
            self.columns[column].pages.push(Page { rows, first_row, buffers, layout });
        }
        Ok(())
    }

    async fn write_rows(&mut self, rows: u64, layout: Layout, buffers: Vec<Vec<Part>>) -> Result<()> {
        let buffers = self.write_buffers(buffers).await?;
        self.columns[0].pages.push(Page { rows, first_row: self.written_rows, buffers, layout });
        self.written_rows += rows;
        Ok(())
    }

    /// Rows of one size can be written as one run, and then be described as several pages.
    fn split_last_page(&mut self, row_bytes: u64) {
        let whole = self.columns[0].pages.pop().expect("one was just written");
        let pages = whole.size_bytes().div_ceil(PAGE_BYTES).min(whole.rows / FEWEST_PAGE_ROWS).max(1);
        let page_rows = whole.rows.div_ceil(pages).next_multiple_of(ALIGNMENT);
        for first in (0..whole.rows).step_by(page_rows as usize) {
            let (rows, mut layout) = (page_rows.min(whole.rows - first), whole.layout.clone());
            if let Layout::Structural(Structure::FullZipLayout(zipped)) = &mut layout {
                (zipped.num_items, zipped.num_visible_items) = (rows as u32, rows as u32);
            }
            let start = whole.buffers[0].start + first * row_bytes;
            let bytes = start..start + rows * row_bytes;
            self.columns[0].pages.push(Page { rows, first_row: whole.first_row + first, buffers: vec![bytes], layout });
        }
    }

    async fn write_buffers(&mut self, buffers: Vec<Vec<Part>>) -> Result<Vec<Range<u64>>> {
        let mut places = Vec::with_capacity(buffers.len());
        for parts in buffers {
            let length: u64 = parts.iter().map(Part::length).sum();
            let position = self.sink.append(parts, ALIGNMENT).await?;
            places.push(position..position + length);
        }
        Ok(places)
    }

    /// Writes what is left, checks that the field got exactly `rows` rows, and returns its columns.
    pub(crate) async fn finish(mut self, rows: u64) -> Result<Vec<Column>> {
        self.flush().await?;
        if self.written_rows != rows {
            return Err(self.refusal(format!("it has {} rows instead of {rows}", self.written_rows)));
        }
        let last_pages = self.encoder.finish().map_err(|reason| self.refusal(reason))?;
        self.write_encoded(last_pages).await?;
        blob::mark_columns(&self.field, self.version, &mut self.columns);
        Ok(self.columns)
    }
}

fn in_memory(buffers: Vec<Bytes>) -> Vec<Vec<Part>> {
    buffers.into_iter().map(|bytes| vec![Part::Bytes(bytes)]).collect()
}

fn has_null_structs(field: &Field, array: &ArrayRef) -> bool {
    let is_struct = matches!(field.data_type, DataType::Struct(_));
    let mut children = field.children.iter().zip(nested::children(array));
    // A packed struct has no room for its children's nulls either.
    let lost = |(child, array): (&Field, ArrayRef)| {
        (field.is_packed() && array.null_count() > 0) || has_null_structs(child, &array)
    };
    !field.is_blob() && ((is_struct && array.null_count() > 0) || children.any(lost))
}

/// Even an array of nulls costs the encoder something for each row.
fn pending_bytes_of(array: &ArrayRef) -> u64 {
    (nested::size_bytes(array) + array.len()) as u64
}
