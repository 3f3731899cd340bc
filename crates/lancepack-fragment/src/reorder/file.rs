//! Writes one file of a reordering, a batch of whole rows at a time, from several threads.
//!
//! A column that takes a large share of a batch becomes a page of its own, which the batch's thread encodes at once. A
//! small column needs many batches to fill a page, so its writer is passed from batch to batch.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::UInt32Type;
use lancepack_store::Sink;
use tokio::sync::oneshot;
use tokio::sync::oneshot::{Receiver, Sender};

use super::carry::Shared;
use crate::blob::Sidecars;
use crate::file::Branch;
use crate::write::ColumnWriter;
use crate::{Error, FileWriter, PathBytes, Result, WrittenFile, nested};

/// A column's part of a batch is a page of its own if it fills at least one in this many parts of a page.
const OWN_PAGE_SHARE: u64 = 8;
/// The unfinished pages of all columns together take about as much memory as this many full pages.
const BUFFERED_PAGES: u64 = 4;

/// A new file of a [`Reordering`](crate::Reordering).
pub struct ReorderedFile {
    output: Arc<Output>,
    writer: Relay<FileWriter>,
    columns: Vec<Relay<ColumnWriter>>,
}

struct Output {
    shared: Arc<Shared>,
    sink: Sink,
    sidecars: Sidecars,
    /// The branch of each column, after the index of its top-level field.
    branches: Vec<(usize, Branch)>,
    /// Whether each top-level field has blobs, and narrow dictionary keys. To ask a wide struct for each of its
    /// branches would take long.
    has_blobs: Vec<bool>,
    has_narrow_keys: Vec<bool>,
    spliced_bytes: AtomicU64,
    blob_bytes: AtomicU64,
}

/// The right to write the next rows of a [`ReorderedFile`]. Later turns may run at the same time, and wait for this
/// turn where order matters.
#[must_use]
pub struct Turn {
    output: Arc<Output>,
    writer: Leg<FileWriter>,
    columns: Vec<Leg<ColumnWriter>>,
}

impl ReorderedFile {
    pub(super) fn create(shared: Arc<Shared>, path: &str, rows: u32) -> Result<Self> {
        let Shared { directory, schema, options, workers, .. } = &*shared;
        let sink = Sink::create(directory, path, (shared.row_bytes * f64::from(rows)) as u64, workers)?;
        let sidecars = Sidecars::new(directory, path, sink.clone(), options.copies_managed_blobs, workers);
        let is_fast = !options.reencode_only;
        let mut writer = FileWriter::with_sink(sink.clone(), path, schema.clone(), options.version, workers, is_fast)?;
        if let Some(rows) = NonZeroUsize::new(shared.legacy_batch_rows as usize) {
            writer.set_legacy_batch_rows(rows);
        }
        let relayed = |(index, column): (usize, ColumnWriter)| ((index, column.branch.clone()), Relay::new(column));
        let (branches, columns) = writer.columns.drain(..).map(relayed).unzip();
        let (has_blobs, has_narrow_keys) =
            schema.fields().iter().map(|field| (field.has_blobs(), field.contains_narrow_keys())).unzip();
        let (spliced_bytes, blob_bytes) = Default::default();
        let output = Output { shared, sink, sidecars, branches, has_blobs, has_narrow_keys, spliced_bytes, blob_bytes };
        Ok(Self { output: Arc::new(output), writer: Relay::new(writer), columns })
    }

    /// The turn for the rows that follow those of all earlier turns.
    pub fn next_turn(&mut self) -> Turn {
        let columns = self.columns.iter_mut().map(Relay::next_leg).collect();
        Turn { output: self.output.clone(), writer: self.writer.next_leg(), columns }
    }

    /// Writes the rest of the file, once every turn has been used.
    pub async fn finish(self) -> Result<(WrittenFile, PathBytes)> {
        let incomplete = || Error::WorkerFailed { message: "some rows of a file were not written".into() };
        let mut writer = self.writer.finish().await.ok_or_else(incomplete)?;
        for (column, (index, _)) in self.columns.into_iter().zip(&self.output.branches) {
            writer.columns.push((*index, column.finish().await.ok_or_else(incomplete)?));
        }
        self.output.sidecars.finish().await?;
        let Output { shared, spliced_bytes, blob_bytes, .. } = &*self.output;
        let splice = spliced_bytes.load(Relaxed) + blob_bytes.load(Relaxed);
        let reencode = ((shared.row_bytes * writer.rows as f64) as u64).saturating_sub(splice);
        Ok((writer.finish().await?, PathBytes { splice, reencode, ..Default::default() }))
    }
}

impl Turn {
    /// Writes rows that [`Reordering::read`](crate::Reordering::read) gave out, in arrays of the same types.
    ///
    /// If an earlier turn has failed, this turn does nothing, so that the first error gets reported.
    pub async fn write(self, mut arrays: Vec<ArrayRef>) -> Result<()> {
        let output = &*self.output;
        let shared = &*output.shared;
        let fields = shared.schema.fields();
        let slices = arrays.pop().expect("the last array has the slices");
        let slices = slices.as_primitive::<UInt32Type>().values();
        for (field, array) in fields.iter().zip(&mut arrays) {
            *array = shared.dictionaries.unpack(&shared.as_read(field), array)?;
        }
        let mut own_pages = Vec::new();
        let is_large = Vec::from_iter(arrays.iter().map(|array| output.is_large(array)));
        for (index, branch) in &output.branches {
            shared.workers.check()?;
            own_pages.push(match is_large[*index] {
                true => output.write_own_page(*index, branch, &arrays[*index]).await?,
                false => None,
            });
        }
        let mut blobs_copied_of = None;
        for ((leg, (index, _)), own_page) in self.columns.into_iter().zip(&output.branches).zip(own_pages) {
            let Some((mut column, pass_on)) = leg.start().await else { return Ok(()) };
            shared.workers.check()?;
            // Readers need blobs to lie in the order of their rows, so they too are copied in turn.
            if output.has_blobs[*index] && blobs_copied_of.replace(index) != Some(index) {
                let locator = |slice, leaf: &_| shared.sources.locator(slice, leaf);
                let (copied, bytes) =
                    output.sidecars.copy_from(&fields[*index], &arrays[*index], slices, locator).await?;
                arrays[*index] = copied;
                output.blob_bytes.fetch_add(bytes, Relaxed);
            }
            match own_page {
                Some(sequel) => column.continue_with(sequel).await?,
                None => output.append(&mut column, *index, &arrays[*index], slices).await?,
            }
            pass_on(column);
        }
        let Some((mut writer, pass_on)) = self.writer.start().await else { return Ok(()) };
        // Only a legacy file's rows are written here. For any other version the columns were written above, and the
        // file writer just counts the rows.
        writer.write_arrays(arrays).await?;
        pass_on(writer);
        shared.advance(slices.len() as u64);
        Ok(())
    }
}

impl Output {
    /// Whether rows are worth a page of their own. A single thread gains nothing by such pages.
    fn is_large(&self, array: &ArrayRef) -> bool {
        let workers = &self.shared.workers;
        workers.threads() > 1 && OWN_PAGE_SHARE * nested::size_bytes(array) as u64 >= workers.page_bytes()
    }

    /// Writes a column's part of a batch as a page, if it is large enough, and returns the writer that has the page.
    async fn write_own_page(&self, index: usize, branch: &Branch, array: &ArrayRef) -> Result<Option<ColumnWriter>> {
        let Shared { schema, options, workers, sources, .. } = &*self.shared;
        let field = &schema.fields()[index];
        if sources.splice(field).is_some() || !branch.path.has_independent_pages() {
            return Ok(None);
        }
        let sink = self.sink.clone();
        let mut column =
            ColumnWriter::new(branch.clone(), options.version, sink, workers.page_bytes(), !options.reencode_only)?;
        let rows = column.rows_in(field, array)?;
        if branch.is_offsets || !self.is_large(&rows) {
            return Ok(None);
        }
        column.expect_rows(rows.len() as u64);
        column.push_array(rows).await?;
        column.flush().await?;
        Ok(Some(column))
    }

    async fn append(&self, column: &mut ColumnWriter, index: usize, array: &ArrayRef, slices: &[u32]) -> Result<()> {
        let Shared { schema, workers, sources, .. } = &*self.shared;
        let field = &schema.fields()[index];
        if let Some(splice) = sources.splice(field) {
            for (source, bytes) in sources.values(field, array, slices) {
                self.spliced_bytes.fetch_add(bytes.end - bytes.start, Relaxed);
                column.push_spliced_row(splice, source, bytes).await?;
            }
            return Ok(());
        }
        column.push_array(column.rows_in(field, array)?).await?;
        // The more pages a column of narrow dictionary keys has, the fewer values a file can have.
        let shares = if self.has_narrow_keys[index] { 1 } else { self.branches.len() as u64 };
        column.release(BUFFERED_PAGES * workers.page_bytes() / shares).await
    }
}

/// Where the value will be after the last leg that has been handed out.
pub(super) struct Relay<T>(Receiver<T>);

/// One job's turn with the value.
pub(super) struct Leg<T>(Receiver<T>, Sender<T>);

impl<T> Relay<T> {
    pub(super) fn new(value: T) -> Self {
        let (sender, receiver) = oneshot::channel();
        let _ = sender.send(value);
        Self(receiver)
    }

    pub(super) fn next_leg(&mut self) -> Leg<T> {
        let (sender, receiver) = oneshot::channel();
        Leg(std::mem::replace(&mut self.0, receiver), sender)
    }

    /// The value, unless a job has failed and dropped it.
    pub(super) async fn finish(self) -> Option<T> {
        self.0.await.ok()
    }
}

impl<T> Leg<T> {
    /// Waits for the value, unless an earlier job has failed, and returns it with a function that passes it on.
    pub(super) async fn start(self) -> Option<(T, impl FnOnce(T))> {
        let pass_on = |value| {
            drop(self.1.send(value));
            // Tokio reserves the last woken task for the waking thread, which is about to be busy for long. Spawning an
            // empty task takes that slot, so that an idle thread can steal the next job.
            tokio::spawn(async {});
        };
        Some((self.0.await.ok()?, pass_on))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn the_next_job_runs_while_the_one_before_keeps_its_thread_busy() {
        let mut relay = Relay::new(7);
        let (first, second) = (relay.next_leg(), relay.next_leg());
        let (report, reports) = std::sync::mpsc::channel();
        let (say_waiting, is_waiting) = oneshot::channel();
        tokio::spawn(async move {
            let mut start = Box::pin(second.start());
            assert!(futures::FutureExt::now_or_never(&mut start).is_none());
            say_waiting.send(()).unwrap();
            report.send(start.await.unwrap().0).unwrap();
        });
        is_waiting.await.unwrap();
        let busy = tokio::spawn(async move {
            let (value, pass_on) = first.start().await.unwrap();
            pass_on(value + 1);
            reports.recv_timeout(Duration::from_secs(60))
        });
        assert_eq!(busy.await.unwrap(), Ok(8));
    }
}
