//! Takes one column through one window of inputs, choosing a path for each page.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use lancepack_core::catch_panics;
use lancepack_store::{ReadAhead, Reserved, Workers, share_last_task};
use tokio::sync::Semaphore;

use super::PathBytes;
use super::inputs::{self, InputRun, Output, can_be_read_alone};
use super::items::wrong_length;
use super::window::Window;
use crate::blob::Sidecars;
use crate::file::Branch;
use crate::file::dictionary::{is_dictionary, without_unused_values};
use crate::ranges::{ranges_within, row_count};
use crate::remnants::blanked;
use crate::repack::InputPage;
use crate::write::ColumnWriter;
use crate::{Error, Field, Result, nested};

/// A column holds this many pages at most: the input, its values, the open page and the encoder's copies of that.
const PAGES_IN_MEMORY: u64 = 5;
/// With a few stripes for each thread, no thread is left to finish a long stripe alone.
const STRIPES_PER_THREAD: u64 = 4;
/// Compressing strings anew takes over ten times as long as copying them, so we do it for at most one in this many of
/// the input's bytes.
const MINOR_SHARE: u64 = 50;

/// What all columns share while they rewrite one window.
pub(super) struct WindowRewrite {
    pub window: Window,
    pub output: Arc<Output>,
    pub sidecars: Arc<Sidecars>,
    pub workers: Workers,
    /// How much of an unfinished page a column may keep for the next window.
    pub max_buffered_bytes: u64,
    /// The stored bytes of all columns' rows.
    pub input_bytes: u64,
    /// A permit for each thread. A column or a stripe holds a permit while it writes, which bounds the memory in use.
    pub turns: Semaphore,
}

/// The memory that one column holds, which grows when a batch needs more.
struct ColumnMemory<'a> {
    workers: &'a Workers,
    job: String,
    held: Option<(u64, Reserved)>,
}

impl ColumnMemory<'_> {
    async fn grow_to(&mut self, bytes: u64) -> Result<()> {
        if self.held.as_ref().is_none_or(|(held, _)| *held < bytes) {
            // Release first: two columns that each waited for more memory while holding some would deadlock.
            self.held = None;
            self.held = Some((bytes, self.workers.reserve(bytes, &self.job).await?));
        }
        Ok(())
    }
}

impl WindowRewrite {
    /// Writes the window's rows to `column`, which has a part of the schema's field `index` or all of it.
    pub(super) async fn run(
        self: Arc<Self>,
        index: usize,
        column: ColumnWriter,
    ) -> Result<(usize, ColumnWriter, PathBytes)> {
        let field = &self.output.schema.fields()[index];
        let mut inputs =
            inputs::of_branch(&self.window, &self.output, field, &column.branch, column.shape.as_deref()).await?;
        inputs::avoid_short_splices(&mut inputs, &column);
        let is_minor = self.is_minor(&inputs);
        let mut stripes = self.stripes(inputs, &column);
        if stripes.len() == 1 {
            let (column, paths) =
                self.write(index, column, stripes.remove(0), is_minor, self.max_buffered_bytes).await?;
            return Ok((index, column, paths));
        }
        let last = stripes.len() - 1;
        let mut writers = (0..last).map(|_| column.sequel()).collect::<Result<Vec<_>>>()?;
        writers.insert(0, column);
        let job = self.clone();
        let write = async move |(position, (column, inputs))| {
            let max_buffered_bytes = if position == last { job.max_buffered_bytes } else { 0 };
            job.write(index, column, inputs, is_minor, max_buffered_bytes).await
        };
        let stripes = writers.into_iter().zip(stripes).enumerate().collect();
        let mut written = self.workers.map(self.workers.threads(), stripes, write).await?.into_iter();
        let (mut column, mut paths) = written.next().expect("there are several");
        for (sequel, more) in written {
            column.continue_with(sequel).await?;
            paths += more;
        }
        Ok((index, column, paths))
    }

    /// Whether a column of strings is a small enough share of the work to be compressed anew. All columns of strings
    /// share one allowance equally, so that many small columns do not add up to a slow rewrite.
    fn is_minor(&self, inputs: &[InputRun]) -> bool {
        let bytes: u64 = inputs.iter().map(|input| input.bytes).sum();
        bytes <= self.input_bytes / MINOR_SHARE / self.output.string_columns.max(1)
    }

    /// Cuts the inputs of a column that is a large share of the work into stripes, which threads write side by side.
    /// Each stripe ends in a page that is not full, so there are no more than it takes to keep the threads busy.
    fn stripes(&self, inputs: Vec<InputRun>, column: &ColumnWriter) -> Vec<Vec<InputRun>> {
        let threads = self.workers.threads() as u64;
        let work: u64 = inputs.iter().map(InputRun::work).sum();
        let smallest = (self.input_bytes.max(work) / (STRIPES_PER_THREAD * threads)).max(self.workers.page_bytes());
        let count = work / smallest;
        if count < 2 || threads == 1 || !column.branch.stored.has_independent_pages() {
            return vec![inputs];
        }
        let mut stripes: Vec<Vec<InputRun>> = Vec::new();
        let mut done = 0;
        for input in inputs {
            if done >= work / count * stripes.len() as u64 && (stripes.len() as u64) < count {
                stripes.push(Vec::new());
            }
            done += input.work();
            stripes.last_mut().expect("the first input starts one").push(input);
        }
        stripes
    }

    /// Starts to fetch the pages of remote inputs. There is an answer for each input, unless none is remote.
    fn read_ahead(&self, inputs: &[InputRun]) -> ReadAhead<Vec<Range<u64>>, Error> {
        let mut ahead = ReadAhead::new(&self.workers);
        let is_any_remote = inputs.iter().flat_map(|input| &input.page).any(|(source, _)| source.is_remote());
        for input in inputs.iter().filter(|_| is_any_remote) {
            let buffers = input.buffers_to_read();
            let bytes = buffers.iter().map(|buffer| buffer.end - buffer.start).sum();
            // Lance's pages are a little larger than ours. A much larger page is read piece by piece.
            match input.page.as_ref().filter(|_| bytes <= self.workers.page_bytes() * 3 / 2) {
                Some((source, _)) => {
                    let source = source.clone();
                    ahead.push(bytes, async move { source.keep(&buffers).await });
                }
                None => ahead.push(0, async { Ok(Vec::new()) }),
            }
        }
        ahead
    }

    async fn write(
        &self,
        index: usize,
        mut column: ColumnWriter,
        inputs: Vec<InputRun>,
        is_minor: bool,
        max_buffered_bytes: u64,
    ) -> Result<(ColumnWriter, PathBytes)> {
        let mut ahead = self.read_ahead(&inputs);
        let _turn = self.turns.acquire().await.expect("it is never closed");
        let field = &self.output.schema.fields()[index];
        let mut memory = ColumnMemory { workers: &self.workers, job: format!("column {:?}", field.name()), held: None };
        memory.grow_to(PAGES_IN_MEMORY * self.workers.page_bytes()).await?;
        // Another column may have waited for a file's settings while this one read them.
        share_last_task();
        column.expect_rows(inputs.iter().map(|input| row_count(&input.rows)).sum());
        let shape = column.shape.clone();
        let mut paths = PathBytes::default();
        for input in &inputs {
            self.workers.check()?;
            let fetched = ahead.next().await?;
            // A fast path may decline a page halfway through. The codec then takes the rows that are left.
            let (path, left_from) = match (&input.page, &input.splice, &shape) {
                (Some((source, page)), Some(splice), _) => {
                    (&mut paths.splice, (!column.push_spliced(source, page, splice, &input.rows).await?).then_some(0))
                }
                (Some((source, page)), ..) if input.is_whole => {
                    column.push_whole(source, page, input.copies_padding).await?;
                    (&mut paths.splice, None)
                }
                (Some((source, page)), _, Some(shape)) if shape.accepts(page) && !input.is_outdated => {
                    match InputPage::open(source, page, shape, self.workers.page_bytes()).await? {
                        Some(page) => {
                            let symbols = page.symbols_to_keep(&input.rows, shape, is_minor);
                            (&mut paths.repack, column.push_repacked(page, &input.rows, symbols).await?)
                        }
                        None => (&mut paths.repack, Some(0)),
                    }
                }
                _ => (&mut paths.reencode, Some(0)),
            };
            match left_from {
                None => *path += input.bytes,
                Some(_) if column.branch.is_offsets && input.page.is_some() => {
                    return Err(wrong_length(&input.reader.files[0], field));
                }
                Some(first) => {
                    paths.splice += self.reencode(input, first, field, &mut column, &mut memory).await?;
                    paths.reencode += input.bytes;
                }
            }
            input.page.iter().zip(fetched).for_each(|((source, _), spans)| source.forget(&spans));
            self.workers.advance(input.bytes);
        }
        column.release(max_buffered_bytes).await?;
        Ok((column, paths))
    }

    /// Decodes a run from its row `first` on, a batch at a time, and returns the bytes of the blobs that it copied.
    async fn reencode(
        &self,
        input: &InputRun,
        first: u32,
        field: &Field,
        column: &mut ColumnWriter,
        memory: &mut ColumnMemory<'_>,
    ) -> Result<u64> {
        let branch = column.branch.clone();
        let (base, repeats) = match &input.page {
            Some((_, page)) => (first + page.first_row as u32, branch.repeats as u32),
            None => (first, 1),
        };
        let in_reader = |rows: Range<u32>| (base + rows.start) / repeats..(base + rows.end) / repeats;
        let rows: Vec<_> = ranges_within(&input.rows, first..u32::MAX).map(in_reader).collect();
        let reader = &input.reader;
        // For a nested page of version 2.0 the reader holds only that page's column, so it returns stored rows
        // directly.
        let is_stored = input.page.is_some() && branch.depth > 0;
        let (read, wanted) = match &branch {
            Branch { stored, .. } if is_stored => (stored, stored),
            Branch { path, .. } if can_be_read_alone(reader, field, path) => (path, path),
            Branch { path, .. } => (field, path),
        };
        let mut blob_bytes = 0;
        for batch in reader.batches(std::slice::from_ref(read), &rows, self.workers.page_bytes() / 2).await? {
            self.workers.check()?;
            let pending_bytes = PAGES_IN_MEMORY * self.workers.page_bytes().saturating_sub(batch.decoded_bytes);
            memory.grow_to(batch.memory_bytes(PAGES_IN_MEMORY).saturating_add(pending_bytes)).await?;
            let array = reader.read_survivors(read, &batch.rows).await?;
            let count = array.len();
            let mut array: ArrayRef = catch_panics(|| nested::merge(wanted, &[(read, array)], count))
                .map_err(|problem| reader.damaged(problem))?;
            if self.output.options.scrubs {
                array =
                    catch_panics(|| blanked(&array, None)).map_err(|problem| reader.damaged(problem))?.unwrap_or(array);
            }
            if !is_stored {
                array = column.stored_rows(array)?;
            }
            if self.output.options.scrubs && !branch.is_offsets && branch.stored.descendants().any(is_dictionary) {
                array = catch_panics(|| without_unused_values(&branch.stored, &array))
                    .map_err(|problem| reader.damaged(problem))?;
            }
            if branch.stored.has_blobs() && !branch.is_offsets {
                let (copied, bytes) = self.sidecars.copy(reader, &branch.stored, &array).await?;
                array = copied;
                blob_bytes += bytes;
                self.workers.advance(bytes);
            }
            column.push_array(array).await?;
        }
        Ok(blob_bytes)
    }
}
