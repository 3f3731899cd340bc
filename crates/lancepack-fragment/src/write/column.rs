//! Collects the rows of one column, by whichever path they come, into full pages.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use bytes::Bytes;
use lancepack_core::FileVersion;
use lancepack_store::{Sink, Source};

use super::array_encoder::ArrayEncoder;
use super::pages::{PAGE_BYTES, WrittenPages, in_memory};
use crate::file::branch::Branch;
use crate::file::page::{ALIGNMENT, Column, Page};
use crate::file::{array_layout, blobs};
use crate::repack::{InputPage, Packed, Packer, Shape, Stop};
use crate::splice::{SpliceLayout, SplicedPage, WholePages};
use crate::{Error, Field, Result, nested};

/// Spliced rows never pass through memory, so this many bytes can be collected and then copied by all threads at once.
const SPLICED_BYTES: u64 = 16 << 20;

/// The page that is being filled, in the form that its path needs.
#[derive(Default)]
enum OpenPage {
    #[default]
    Nothing,
    Arrays(Vec<ArrayRef>, u64),
    Packing(Packer),
    Splicing(Box<SplicedPage>),
    Copying(WholePages),
}

/// Writes the pages of one column.
pub(crate) struct ColumnWriter {
    pub branch: Branch,
    version: FileVersion,
    page_bytes: u64,
    /// Whether rows may be repacked or spliced. If not, the codec encodes them all.
    use_fast_paths: bool,
    /// What our own kernels need to know, if they can encode this field.
    pub shape: Option<Arc<Shape>>,
    encoder: ArrayEncoder,
    written: WrittenPages,
    expected_rows: u64,
    open_page: OpenPage,
}

impl ColumnWriter {
    pub(crate) fn new(
        branch: Branch,
        version: FileVersion,
        sink: Sink,
        page_bytes: u64,
        use_fast_paths: bool,
    ) -> Result<Self> {
        Ok(Self {
            encoder: ArrayEncoder::new(&branch, version)?,
            shape: Shape::of(&branch.stored, branch.repeats, version).filter(|_| use_fast_paths),
            branch,
            version,
            page_bytes,
            use_fast_paths,
            written: WrittenPages { sink, column: Column::default(), rows: 0 },
            expected_rows: 0,
            open_page: OpenPage::Nothing,
        })
    }

    /// Fails if files of this version cannot have such a column.
    pub(crate) fn check(branch: &Branch, version: FileVersion) -> Result<()> {
        ArrayEncoder::new(branch, version).map(drop)
    }

    /// A second writer for the column's later rows, which can work concurrently. The field's pages must be independent.
    pub(crate) fn sequel(&self) -> Result<Self> {
        Self::new(self.branch.clone(), self.version, self.written.sink.clone(), self.page_bytes, self.use_fast_paths)
    }

    /// Puts the rows of a [sequel](Self::sequel) after this writer's own.
    pub(crate) async fn continue_with(&mut self, sequel: Self) -> Result<()> {
        self.flush().await?;
        for page in sequel.written.column.pages {
            self.written.add_page(page.rows, page.layout, page.buffers);
        }
        self.open_page = sequel.open_page;
        Ok(())
    }

    /// The layout of the open page, if that page is being spliced.
    pub(crate) fn splice_layout(&self) -> Option<&SpliceLayout> {
        if let OpenPage::Splicing(page) = &self.open_page { Some(&page.splice) } else { None }
    }

    pub(crate) fn is_idle(&self) -> bool {
        matches!(self.open_page, OpenPage::Nothing)
    }

    fn open_page_bytes(&self) -> u64 {
        match &self.open_page {
            OpenPage::Nothing => 0,
            OpenPage::Arrays(_, bytes) => *bytes,
            OpenPage::Packing(packer) => packer.size_bytes(),
            OpenPage::Splicing(page) => page.size_bytes(),
            OpenPage::Copying(pages) => pages.bytes,
        }
    }

    async fn flush_if_at_least(&mut self, bytes: u64) -> Result<()> {
        if self.open_page_bytes() < bytes {
            return Ok(());
        }
        // Each small array brings a whole dictionary, so the joined arrays may still be far from a full page.
        if let OpenPage::Arrays(arrays, _) = &self.open_page
            && self.encoder.has_dictionaries()
        {
            let joined = self.encoder.join_dictionaries(arrays)?;
            self.open_page = OpenPage::Arrays(vec![joined.clone()], buffered_bytes_of(&joined));
            if self.open_page_bytes() < bytes / 2 {
                return Ok(());
            }
        }
        self.flush().await
    }

    /// Returns the open page's packer. A page of any other kind is written first.
    async fn open_packer(&mut self, shape: &Arc<Shape>, symbols: Option<Bytes>) -> Result<&mut Packer> {
        if !matches!(self.open_page, OpenPage::Packing(_)) {
            self.flush().await?;
            self.open_page =
                OpenPage::Packing(Packer::new(shape.clone(), self.page_bytes, self.expected_rows, symbols));
        }
        let OpenPage::Packing(packer) = &mut self.open_page else { unreachable!("it was just set") };
        Ok(packer)
    }

    async fn open_spliced_page(&mut self, splice: &SpliceLayout) -> Result<&mut SplicedPage> {
        if self.splice_layout() != Some(splice) {
            self.flush().await?;
            self.open_page = OpenPage::Splicing(Box::new(SplicedPage::new(splice.clone())));
        }
        let OpenPage::Splicing(page) = &mut self.open_page else { unreachable!("it was just set") };
        Ok(page)
    }

    /// The column's rows in an array of its branch's path.
    pub(crate) fn stored_rows(&self, array: ArrayRef) -> Result<ArrayRef> {
        self.branch.stored_rows(array).map_err(|reason| self.encoder.refusal(reason))
    }

    /// The column's rows in an array of `field`, the top-level field that it is a part of.
    pub(crate) fn rows_in(&self, field: &Field, array: &ArrayRef) -> Result<ArrayRef> {
        let part = nested::merge(&self.branch.path, &[(field, array.clone())], array.len());
        self.stored_rows(
            part.map_err(|error| Error::BadColumn { column: field.name().to_owned(), problem: error.to_string() })?,
        )
    }

    pub(crate) async fn push_array(&mut self, array: ArrayRef) -> Result<()> {
        if array.is_empty() {
            return Ok(());
        }
        if self.branch.is_offsets {
            self.open_spliced_page(&SpliceLayout::Lists).await?.push_lists(&array);
            return self.flush_if_at_least(self.page_bytes).await;
        }
        self.encoder.check_nulls(&array)?;
        let may_splice = self.use_fast_paths && !matches!(self.open_page, OpenPage::Arrays(..) | OpenPage::Packing(_));
        if let Some((splice, bytes)) =
            SpliceLayout::of_vectors(&self.branch.stored, &array, self.version).filter(|_| may_splice)
        {
            self.open_spliced_page(&splice).await?.push_bytes(bytes, array.len() as u64);
        } else if let Some(shape) = self.shape.clone() {
            self.open_packer(&shape, None).await?.push_array(&array);
        } else {
            if !matches!(self.open_page, OpenPage::Arrays(..)) {
                self.flush().await?;
                self.open_page = OpenPage::Arrays(Vec::new(), 0);
            }
            let OpenPage::Arrays(arrays, bytes) = &mut self.open_page else { unreachable!("it was just set") };
            *bytes += buffered_bytes_of(&array);
            arrays.push(array);
        }
        self.flush_if_at_least(self.page_bytes).await
    }

    /// Makes room for `rows` more rows of a repacked column, so that its buffer need not grow by copying.
    pub(crate) fn expect_rows(&mut self, rows: u64) {
        self.expected_rows = rows;
    }

    /// Takes `rows` of a page, and returns the first row that it leaves to the codec, if there is one. The field
    /// must have a [`shape`](Self::shape).
    ///
    /// With `symbols`, the page's own FSST table, its strings stay compressed and share no page with others.
    pub(crate) async fn push_repacked(
        &mut self,
        mut page: InputPage,
        rows: &[Range<u32>],
        symbols: Option<Bytes>,
    ) -> Result<Option<u32>> {
        let shape = self.shape.clone().expect("the caller checked");
        let mut first = 0;
        loop {
            if symbols.is_some() {
                self.flush().await?;
            }
            let stop = self.open_packer(&shape, symbols.clone()).await?.push_page(&mut page, rows, first).await?;
            if symbols.is_some() || matches!(stop, Stop::Full(_)) {
                self.flush().await?;
            }
            match stop {
                Stop::End => return Ok(None),
                Stop::Declined(row) => return Ok(Some(row)),
                Stop::Full(row) => first = row,
            }
        }
    }

    /// Takes a page as it is.
    pub(crate) async fn push_whole(&mut self, source: &Source, page: &Page, with_padding: bool) -> Result<()> {
        if !matches!(self.open_page, OpenPage::Copying(_)) {
            self.flush().await?;
            self.open_page = OpenPage::Copying(WholePages::default());
        }
        let OpenPage::Copying(pages) = &mut self.open_page else { unreachable!("it was just set") };
        pages.push(source, page, with_padding);
        self.flush_if_at_least(SPLICED_BYTES).await
    }

    /// Takes `rows` of a page whose rows are byte ranges, without reading them. If the page is not laid out as its
    /// description promises, this takes nothing and returns false.
    pub(crate) async fn push_spliced(
        &mut self,
        source: &Source,
        page: &Page,
        splice: &SpliceLayout,
        rows: &[Range<u32>],
    ) -> Result<bool> {
        if matches!(&self.open_page, OpenPage::Splicing(open) if !open.has_room_for(page)) {
            self.flush().await?;
        }
        let pushed = self.open_spliced_page(splice).await?.push_page(source, page, rows).await?;
        // A page's index is in memory, so short rows make a page end sooner.
        let index_is_full =
            matches!(&self.open_page, OpenPage::Splicing(page) if page.memory_bytes() >= self.page_bytes);
        let full_bytes = if splice.has_lists() { PAGE_BYTES } else { SPLICED_BYTES };
        self.flush_if_at_least(if index_is_full { 0 } else { full_bytes }).await?;
        Ok(pushed)
    }

    /// Takes one row, whose place [`SpliceLayout::row_starts`] has given, without reading it.
    pub(crate) async fn push_spliced_row(
        &mut self,
        splice: &SpliceLayout,
        source: &Source,
        bytes: Range<u64>,
    ) -> Result<()> {
        self.open_spliced_page(splice).await?.push_row(source, bytes);
        self.flush_if_at_least(SPLICED_BYTES).await
    }

    /// Stops depending on the input files, and writes the open page if it holds `max_buffered_bytes` or more.
    pub(crate) async fn release(&mut self, max_buffered_bytes: u64) -> Result<()> {
        let is_full = matches!(self.open_page, OpenPage::Copying(_));
        self.flush_if_at_least(if is_full { 0 } else { max_buffered_bytes }).await?;
        if let OpenPage::Splicing(page) = &mut self.open_page { page.load().await } else { Ok(()) }
    }

    pub(crate) async fn flush(&mut self) -> Result<()> {
        match std::mem::take(&mut self.open_page) {
            OpenPage::Nothing => Ok(()),
            OpenPage::Arrays(arrays, _) => self.encode(arrays).await,
            OpenPage::Splicing(page) if page.is_empty() => Ok(()),
            OpenPage::Splicing(page) => {
                let row_bytes = page.splice.row_bytes();
                let (rows, layout, buffers) = page.finish();
                let row_bytes = row_bytes.filter(|_| buffers.len() == 1);
                self.written.write_rows(rows, layout, buffers).await?;
                row_bytes.into_iter().for_each(|bytes| self.written.split_last_page(bytes, self.branch.repeats));
                Ok(())
            }
            OpenPage::Copying(WholePages { pages, parts, .. }) => {
                let start = self.written.sink.append(parts, ALIGNMENT).await?;
                for page in pages {
                    let buffers = page.buffers.iter().map(|buffer| start + buffer.start..start + buffer.end).collect();
                    self.written.add_page(page.rows, page.layout, buffers);
                }
                Ok(())
            }
            OpenPage::Packing(packer) if packer.rows() == 0 => Ok(()),
            OpenPage::Packing(packer) => {
                let rows = packer.rows();
                match packer.finish().map_err(|reason| self.encoder.refusal(reason))? {
                    Packed::Page(layout, buffers) => self.written.write_rows(rows, layout, in_memory(buffers)).await,
                    Packed::ForCodec(array) => self.encode(vec![array]).await,
                }
            }
        }
    }

    async fn encode(&mut self, arrays: Vec<ArrayRef>) -> Result<()> {
        let rows: u64 = arrays.iter().map(|array| array.len() as u64).sum();
        let pages = self.encoder.encode(arrays, self.written.rows)?;
        self.written.write_encoded(pages).await?;
        self.written.rows += rows;
        Ok(())
    }

    /// Writes what is left, and checks that the column got exactly `rows` rows of its branch.
    pub(crate) async fn finish(mut self, rows: u64) -> Result<Column> {
        let rows = rows * self.branch.repeats;
        self.flush().await?;
        if self.written.rows != rows {
            return Err(self.encoder.refusal(format!("it has {} rows instead of {rows}", self.written.rows)));
        }
        if !self.branch.is_offsets {
            let last_pages = self.encoder.finish()?;
            self.written.write_encoded(last_pages).await?;
        }
        if self.written.column.pages.is_empty() && self.branch.depth > 0 {
            // Every list above this column is empty. Readers still need a page, since they learn the column's encoding
            // from it.
            let field = &self.branch.stored;
            let (layout, buffers) = match field.data_type {
                _ if self.branch.is_offsets => (array_layout::lists(0, 1), 1),
                DataType::Struct(_) => (array_layout::packed_structs(&field.data_type), 1),
                _ => (array_layout::all_null(), 0),
            };
            self.written.write_rows(0, layout, in_memory(vec![Bytes::new(); buffers])).await?;
        }
        // Readers fetch the pages of all columns in the order of the file's rows.
        self.written.column.pages.iter_mut().for_each(|page| page.first_row /= self.branch.repeats);
        blobs::mark_column(&self.branch.stored, self.version, &mut self.written.column);
        Ok(self.written.column)
    }
}

/// Even an array of nulls costs the encoder something for each row.
fn buffered_bytes_of(array: &ArrayRef) -> u64 {
    (nested::size_bytes(array) + array.len()) as u64
}
