//! Takes one column through one window of inputs, choosing a path for each page.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::splice::Shape;
use super::{PathBytes, RewriteOptions, Window, within};
use crate::blob::Sidecars;
use crate::error::guarded;
use crate::file::ColumnWriter;
use crate::file::page::Page;
use crate::fragment::take_rows;
use crate::repack::DecodedPage;
use crate::store::Source;
use crate::{Field, FileVersion, FragmentReader, Result, Schema, Workers, nested};

/// Splicing less than this between pages of another kind would leave a pile of tiny pages.
const SMALLEST_SPLICE_BYTES: u64 = 256 << 10;
/// The input, the values, the page being filled and the encoder's copies of it.
const PAGES_IN_MEMORY: u64 = 5;
/// Compressed values may be far larger than they look, so the first read of a column is small.
const FIRST_READ_ROWS: u32 = 64;

pub(super) struct Job {
    pub window: Window,
    pub schema: Schema,
    pub options: RewriteOptions,
    pub sidecars: Arc<Sidecars>,
    pub workers: Workers,
    /// How much of an unfinished page a column may keep for the next window.
    pub carry_bytes: u64,
}

/// Some rows of one input, and the way that they will go.
struct Step<'a> {
    reader: &'a FragmentReader,
    /// Counted from the start of the page if there is one, and of the file otherwise.
    rows: Vec<Range<u32>>,
    page: Option<(&'a Source, Page)>,
    shape: Option<Shape>,
    row_bytes: u64,
    bytes: u64,
}

impl Job {
    pub(super) async fn run(
        self: Arc<Self>,
        index: usize,
        mut column: ColumnWriter,
    ) -> Result<(usize, ColumnWriter, PathBytes)> {
        let unit = column.field.clone();
        let mut steps = Vec::new();
        for (reader, rows) in &self.window {
            self.add_steps(&mut steps, reader, rows, &unit)?;
        }
        demote_short_splices(&mut steps, &column);
        let decoded = steps.iter().filter(|step| step.shape.is_none());
        let widest = decoded.map(|step| step.row_bytes).max().unwrap_or(0).max(self.workers.page_bytes());
        let _memory = self.workers.reserve(PAGES_IN_MEMORY * widest, format!("column {:?}", unit.name())).await?;
        column.expect_rows(self.window.iter().flat_map(|(_, rows)| rows).map(|range| range.len() as u64).sum());
        let repacks = column.packer();
        let (mut paths, mut seen_row_bytes) = (PathBytes::default(), None);
        for step in &steps {
            self.workers.check()?;
            match (&step.page, &step.shape) {
                (Some((source, page)), Some(shape)) => {
                    column.push_spliced(source, page, shape, &step.rows).await?;
                    paths.splice += step.bytes;
                }
                (Some((source, page)), None)
                    if page.size_bytes() <= 2 * widest
                        && repacks.as_ref().is_some_and(|packer| packer.accepts(page)) =>
                {
                    column.push_decoded(DecodedPage::read(source, page).await?, &step.rows).await?;
                    paths.repack += step.bytes;
                }
                _ => {
                    paths.splice += self.reencode(step, index, &mut column, &mut seen_row_bytes).await?;
                    paths.reencode += step.bytes;
                }
            }
            self.workers.advance(step.bytes);
        }
        column.release(self.carry_bytes).await?;
        Ok((index, column, paths))
    }

    fn add_steps<'a>(
        &self,
        steps: &mut Vec<Step<'a>>,
        reader: &'a FragmentReader,
        rows: &[Range<u32>],
        unit: &Field,
    ) -> Result<()> {
        let count = |rows: &[Range<u32>]| rows.iter().map(|range| range.len() as u64).sum::<u64>();
        let paged = match unit.leaves()[..] {
            [leaf] if !self.options.reencode_only => reader.holder(leaf).map(|file| (leaf, &reader.files[file])),
            _ => None,
        };
        let Some((leaf, file)) = paged
            .filter(|(_, file)| file.version.is_structural() || (file.version == FileVersion::V2_0 && unit.is_leaf()))
        else {
            let (row_bytes, stored_bytes) = reader.stored_bytes(std::slice::from_ref(unit), self.schema.fields().len());
            let bytes = stored_bytes / u64::from(reader.layout.physical_rows).max(1) * count(rows);
            steps.push(Step { reader, rows: rows.to_vec(), page: None, shape: None, row_bytes, bytes });
            return Ok(());
        };
        let mut first_row = 0;
        for mut page in file.column(leaf)?.pages {
            let span = first_row..first_row + page.rows as u32;
            (page.first_row, first_row) = (span.start.into(), span.end);
            let rows: Vec<_> = within(rows, span).collect();
            let live = count(&rows);
            if live > 0 {
                let shape = Shape::of_page(&page, unit, live == page.rows, self.options.version);
                let row_bytes = page.size_bytes() / page.rows;
                let bytes = (u128::from(page.size_bytes()) * u128::from(live) / u128::from(page.rows)) as u64;
                steps.push(Step { reader, rows, page: Some((&file.source, page)), shape, row_bytes, bytes });
            }
        }
        Ok(())
    }

    /// Decodes a step a batch at a time, and returns the bytes of the blobs that it copied.
    async fn reencode(
        &self,
        step: &Step<'_>,
        index: usize,
        column: &mut ColumnWriter,
        seen_row_bytes: &mut Option<u64>,
    ) -> Result<u64> {
        let first_row = step.page.as_ref().map_or(0, |(_, page)| page.first_row as u32);
        let mut rows: VecDeque<_> =
            step.rows.iter().map(|range| first_row + range.start..first_row + range.end).collect();
        let (unit, mut blob_bytes) = (column.field.clone(), 0);
        while !rows.is_empty() {
            self.workers.check()?;
            let row_bytes = seen_row_bytes.unwrap_or(0).max(step.row_bytes).max(8);
            let most = if seen_row_bytes.is_some() { u32::MAX } else { FIRST_READ_ROWS };
            let count = (self.workers.page_bytes() / 2 / row_bytes).clamp(1, most.into()) as u32;
            let mut array = self.read(step.reader, index, &unit, &take_rows(&mut rows, count)).await?;
            // Remember wide rows for a while: a few narrow ones say little about the next page.
            let decoded_row_bytes = (nested::size_bytes(&array) / array.len().max(1)) as u64;
            *seen_row_bytes = Some(decoded_row_bytes.max(seen_row_bytes.unwrap_or(0) / 2));
            if unit.has_blobs() {
                let (copied, bytes) = self.sidecars.copy(step.reader, &unit, &array).await?;
                (array, blob_bytes) = (copied, blob_bytes + bytes);
                self.workers.advance(bytes);
            }
            column.push_array(array).await?;
        }
        Ok(blob_bytes)
    }

    async fn read(&self, reader: &FragmentReader, index: usize, unit: &Field, rows: &[Range<u32>]) -> Result<ArrayRef> {
        if unit.leaves().into_iter().all(|leaf| reader.holder(leaf).is_some()) {
            return Ok(reader.read(std::slice::from_ref(unit), rows).await?.remove(0));
        }
        // A leaf that was added later is null, but its ancestors are as its siblings say.
        let field = &self.schema.fields()[index];
        let whole = reader.read(std::slice::from_ref(field), rows).await?.remove(0);
        let rows = whole.len();
        guarded(|| nested::merge(unit, &[(field, whole)], rows)).map_err(|problem| reader.damaged(problem))
    }
}

fn demote_short_splices(steps: &mut [Step], column: &ColumnWriter) {
    let total = steps.len();
    for (position, run) in steps.chunk_by_mut(|a, b| a.shape == b.shape).enumerate() {
        let continues = position == 0 && column.splicing() == run[0].shape.as_ref();
        let stands_alone = run.len() == total && column.is_idle();
        if !continues && !stands_alone && run.iter().map(|step| step.bytes).sum::<u64>() < SMALLEST_SPLICE_BYTES {
            run.iter_mut().for_each(|step| step.shape = None);
        }
    }
}
