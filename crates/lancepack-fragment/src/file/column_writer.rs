//! Collects the rows of one field, by whichever path they come, into full pages.

use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use bytes::Bytes;
use lance_encoding::format::pb21::page_layout::Layout as Structure;

use super::array_encoder::ArrayEncoder;
use super::codec::Encoded;
use super::page::{ALIGNMENT, Column, Layout, Page};
use crate::repack::{DecodedPage, Packed, Packer};
use crate::splice::{Shape, SplicedPage};
use crate::{Field, FileVersion, Result, blob, nested};
use lancepack_store::{Part, Sink, Source};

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
    encoder: ArrayEncoder,
    columns: Vec<Column>,
    written_rows: u64,
    expected_rows: u64,
    pending: Pending,
}

impl ColumnWriter {
    pub(crate) fn new(field: Field, version: FileVersion, sink: Sink, page_bytes: u64, fast: bool) -> Result<Self> {
        let encoder = ArrayEncoder::new(&field, version)?;
        let columns = vec![Column::default(); encoder.columns()];
        Ok(Self {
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
        ArrayEncoder::new(field, version).map(drop)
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
            && self.encoder.has_dictionaries()
        {
            let joined = self.encoder.join_dictionaries(arrays)?;
            self.pending = Pending::Arrays(vec![joined.clone()], pending_bytes_of(&joined));
            if self.pending_bytes() < bytes / 2 {
                return Ok(());
            }
        }
        self.flush().await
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
        self.encoder.check_nulls(&array)?;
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
                match packer.finish().map_err(|reason| self.encoder.refusal(reason))? {
                    Packed::Page(layout, buffers) => self.write_rows(rows, layout, in_memory(buffers)).await,
                    Packed::ForCodec(array) => self.encode(vec![array]).await,
                }
            }
        }
    }

    async fn encode(&mut self, arrays: Vec<ArrayRef>) -> Result<()> {
        let rows: u64 = arrays.iter().map(|array| array.len() as u64).sum();
        let pages = self.encoder.encode(arrays, self.written_rows)?;
        self.write_encoded(pages).await?;
        self.written_rows += rows;
        Ok(())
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
            return Err(self.encoder.refusal(format!("it has {} rows instead of {rows}", self.written_rows)));
        }
        let last_pages = self.encoder.finish()?;
        self.write_encoded(last_pages).await?;
        blob::mark_columns(&self.field, self.version, &mut self.columns);
        Ok(self.columns)
    }
}

fn in_memory(buffers: Vec<Bytes>) -> Vec<Vec<Part>> {
    buffers.into_iter().map(|bytes| vec![Part::Bytes(bytes)]).collect()
}

/// Even an array of nulls costs the encoder something for each row.
fn pending_bytes_of(array: &ArrayRef) -> u64 {
    (nested::size_bytes(array) + array.len()) as u64
}
