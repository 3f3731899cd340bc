//! The build of one new segment from an old one and from new rows, and the helpers that every family of indices builds
//! with.

use std::fmt::Display;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::DataType;
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use lancepack_core::{Error as FileError, FileVersion};
use lancepack_fragment::{FileReader, FileWriter, Schema};
use lancepack_store::{Reserved, Sink, Source, Store, Workers};
use lancepack_table::{Fragment, IndexSegment, Snapshot};
use lancepack_vector::Threads;

use crate::files::{filtered, in_memory, numbers};
use crate::{Additions, Assessment, Error, Result, Translation};

/// A family: the types of index that lay their files out in the same way.
#[async_trait]
pub(crate) trait Family: Sync {
    /// Writes the segment's files anew, with each entry translated, dead rows left out, and any new rows added.
    async fn rebuild(&self, build: &Arc<SegmentBuild>) -> Result<()>;

    /// Passes the id of each entry through the build's translation, which keeps none, so a rebuild writes little.
    async fn visit_ids(&self, build: &Arc<SegmentBuild>) -> Result<()> {
        self.rebuild(build).await
    }

    /// How many rows have an entry, dead ones included.
    async fn entries(&self, directory: &Store, names: &[String]) -> Result<u64>;

    /// Looks at the segments of an index that has rows to take in, and fails if we cannot add rows to it.
    async fn assess(&self, _: &Snapshot, _: &[IndexSegment], _: &Workers) -> Result<Assessment> {
        Ok(Assessment::default())
    }
}

pub(crate) struct SegmentBuild {
    pub snapshot: Snapshot,
    /// The old segment, whose settings the new one takes.
    pub segment: IndexSegment,
    /// Whether entries name rows by their address, and not by a stable id.
    pub stores_addresses: bool,
    pub additions: Additions,
    /// The type of the values that a JSON index holds, if its files show that. Its family sets it before reading rows.
    pub json_type: OnceLock<DataType>,
    /// The directory of the old segment.
    pub from: Store,
    /// The directory of the new segment.
    pub to: Store,
    pub translation: Translation,
    /// The fragments that the new segment covers.
    pub covered: Vec<Fragment>,
    pub workers: Workers,
    /// The version of the new segment's layout, if that is not the old one's.
    pub index_version: OnceLock<i32>,
    /// The name and the size of each file that has been finished.
    pub written: Mutex<Vec<(String, u64)>>,
}

impl SegmentBuild {
    /// A build that keeps no entry of `segment`, covers no fragment and writes to memory. Callers set what differs.
    pub(crate) fn new(snapshot: &Snapshot, segment: &IndexSegment, workers: &Workers) -> Result<Self> {
        Ok(Self {
            snapshot: snapshot.clone(),
            segment: segment.clone(),
            stores_addresses: true,
            additions: Additions::default(),
            json_type: OnceLock::new(),
            index_version: OnceLock::new(),
            from: snapshot.directory_of(segment)?,
            to: in_memory(snapshot),
            translation: Translation::of_row_ids(Default::default()),
            covered: Vec::new(),
            workers: workers.clone(),
            written: Mutex::default(),
        })
    }

    pub(crate) async fn open(&self, name: &str) -> Result<FileReader> {
        let file = FileReader::open(&self.from, name).await?;
        Ok(if self.additions.keeps_entries { file.for_all_rows(&self.workers) } else { file })
    }

    /// Starts a file with the schema, the metadata and the version of `template`, so that whoever could read that file
    /// can read this one.
    pub(crate) fn create(&self, name: &str, template: &FileReader) -> Result<FileWriter> {
        Ok(FileWriter::create(&self.to, name, template.schema().clone(), self.version_like(template), &self.workers)?)
    }

    /// The version of a new file in place of `template`. New rows may have nulls, which a legacy file cannot hold.
    pub(crate) fn version_like(&self, template: &FileReader) -> FileVersion {
        if self.adds_rows() { template.version().max(FileVersion::V2_0) } else { template.version() }
    }

    /// Starts a file that has no template.
    pub(crate) fn create_for(
        &self,
        name: &str,
        version: FileVersion,
        schema: &arrow::datatypes::Schema,
    ) -> Result<FileWriter> {
        Ok(FileWriter::create(&self.to, name, Schema::from_arrow(schema)?, version, &self.workers)?)
    }

    /// Writes a whole file that has no template.
    pub(crate) async fn write_file(
        &self,
        name: &str,
        version: FileVersion,
        rows: RecordBatch,
        metadata: &[(&str, String)],
    ) -> Result<()> {
        let mut writer = self.create_for(name, version, &rows.schema())?;
        metadata.iter().for_each(|(key, value)| writer.set_metadata(key, value));
        writer.write(&rows).await?;
        self.close(writer).await
    }

    /// Whether the build does more than carry the old entries over.
    pub(crate) fn adds_rows(&self) -> bool {
        !self.additions.fragments.is_empty() || !self.additions.keeps_entries
    }

    /// Whether a build that adds rows takes the entries of an old file. A legacy file's entries may have lost their
    /// nulls.
    pub(crate) fn carries(&self, file: &FileReader) -> bool {
        self.additions.keeps_entries && file.version() != FileVersion::Legacy
    }

    /// The fragments whose rows must be read, given whether the old entries are carried over.
    pub(crate) fn unindexed(&self, carries: bool) -> Vec<Fragment> {
        let is_old =
            |fragment: &&Fragment| !carries && self.additions.keeps_entries && self.segment.covers(fragment.id());
        self.snapshot.fragments().iter().filter(is_old).chain(&self.additions.fragments).cloned().collect()
    }

    /// Fails if an index with an entry for each row has fewer than the rows that it claims to cover.
    pub(crate) fn check_entry_count(&self, entries: u64) -> Result<()> {
        let rows = live_rows(&self.unindexed(false));
        if entries < rows {
            let problem = format!("index {:?} would cover {rows} rows with {entries} entries", self.segment.name());
            return Err(FileError::damaged(self.from.name(), problem).into());
        }
        Ok(())
    }

    /// Ends a file with the global buffers of `template`. `replaced` gives the index and the new bytes of one of them.
    pub(crate) async fn finish(
        &self,
        mut writer: FileWriter,
        template: &FileReader,
        replaced: Option<(usize, Vec<u8>)>,
    ) -> Result<()> {
        for index in 1..template.buffer_count() {
            let bytes = match &replaced {
                Some((at, bytes)) if *at == index => Bytes::copy_from_slice(bytes),
                _ => template.buffer(index).await?,
            };
            writer.add_buffer(bytes).await?;
        }
        self.close(writer).await
    }

    pub(crate) async fn close(&self, writer: FileWriter) -> Result<()> {
        let file = writer.finish().await?;
        self.add_file(&file.path, file.size_bytes);
        Ok(())
    }

    pub(crate) fn add_file(&self, name: &str, size_bytes: u64) {
        self.written.lock().expect("pushing cannot panic").push((name.to_owned(), size_bytes));
    }

    pub(crate) async fn copy(&self, name: &str) -> Result<()> {
        let source = Source::open(&self.from, name, None, self.workers.page_bytes()).await?;
        self.add_file(name, Sink::copy_whole(source, &self.to, name, &self.workers).await?);
        Ok(())
    }

    pub(crate) fn unsupported(&self, reason: impl Display) -> Error {
        Error::Unsupported { index: self.segment.name().to_owned(), reason: reason.to_string() }
    }

    pub(crate) fn cannot_extend(&self, reason: impl Display) -> Error {
        Error::cannot_extend(&self.segment, reason)
    }

    /// What to call the build in a message about memory.
    pub(crate) fn job(&self) -> String {
        format!("{} index {:?}", if self.adds_rows() { "building" } else { "remapping" }, self.segment.name())
    }

    /// How much the external sort may hold.
    pub(crate) fn sort_bytes(&self) -> u64 {
        self.workers.sorter_bytes()
    }

    /// How much one step of a [`pipeline`](Self::pipeline) should read.
    pub(crate) fn step_bytes(&self) -> u64 {
        self.workers.page_bytes() / 4
    }

    /// Waits until there is room for a pipeline whose largest step reads `step_bytes`, and for `held_bytes` more.
    pub(crate) async fn reserve(&self, step_bytes: u64, held_bytes: u64) -> Result<Reserved> {
        let in_flight = 3 * self.workers.threads() as u64 * step_bytes.max(self.step_bytes());
        let bytes = held_bytes.saturating_add(in_flight + 2 * self.workers.page_bytes());
        Ok(self.workers.reserve(bytes, self.job()).await?)
    }

    /// Cuts a file into steps, and says what the largest decodes to.
    pub(crate) async fn steps(&self, file: &FileReader) -> Result<(Vec<Range<u32>>, u64)> {
        let batches = file.batches(self.step_bytes()).await?;
        let largest_bytes = batches.iter().map(|batch| batch.memory_bytes(1)).max().unwrap_or(0);
        Ok((batches.into_iter().flat_map(|batch| batch.rows).collect(), largest_bytes))
    }

    /// Runs `step` on several threads, and yields its results in order. A step may outlive a build that has failed, so it
    /// must create no file.
    pub(crate) fn pipeline<T: Send + 'static, R: Send + 'static, F: Future<Output = Result<R>> + Send + 'static>(
        self: &Arc<Self>,
        items: Vec<T>,
        step: impl Fn(Arc<Self>, T) -> F + Send + 'static,
    ) -> BoxStream<'static, Result<R>> {
        self.pipeline_of(stream::iter(items).boxed(), step)
    }

    /// Like [`pipeline`](Self::pipeline), for a stream of items that are not all known yet.
    pub(crate) fn pipeline_of<T: Send + 'static, R: Send + 'static, F: Future<Output = Result<R>> + Send + 'static>(
        self: &Arc<Self>,
        items: BoxStream<'static, T>,
        step: impl Fn(Arc<Self>, T) -> F + Send + 'static,
    ) -> BoxStream<'static, Result<R>> {
        let build = self.clone();
        let start = move |item| {
            let stopped = build.workers.check();
            let task = lancepack_store::spawn(step(build.clone(), item));
            let name = build.from.name();
            async move {
                stopped?;
                // Arrow's kernels panic on arrays that contradict each other.
                task.await.map_err(|error| FileError::damaged(name, error))?
            }
        };
        items.map(start).buffered(self.workers.threads()).boxed()
    }

    /// Reads a file in steps, with the ids in `column` translated and dead rows gone. Also says which rows stayed.
    pub(crate) fn translated(
        self: &Arc<Self>,
        file: &FileReader,
        steps: Vec<Range<u32>>,
        column: &str,
    ) -> BoxStream<'static, Result<(RecordBatch, BooleanArray)>> {
        let reader = file.clone();
        let column = column.to_owned();
        self.pipeline(steps, move |build, rows| {
            let file = reader.clone();
            let column = column.clone();
            async move { build.translate(&file, &file.read(rows).await?, &column) }
        })
    }

    pub(crate) fn translate(
        &self,
        file: &FileReader,
        batch: &RecordBatch,
        column: &str,
    ) -> Result<(RecordBatch, BooleanArray)> {
        let (ids, is_live) = self.translation.apply(numbers::<arrow::datatypes::UInt64Type>(file, batch, column)?);
        Ok((filtered(file, batch, &is_live, &[(column, ids)])?, is_live))
    }
}

/// Cuts `rows` into ranges of `step` rows.
pub(crate) fn split_range(rows: Range<u32>, step: u32) -> Vec<Range<u32>> {
    let step = step.max(1);
    rows.clone().step_by(step as usize).map(|start| start..rows.end.min(start.saturating_add(step))).collect()
}

pub(crate) fn live_rows(fragments: &[Fragment]) -> u64 {
    fragments.iter().map(|fragment| u64::from(fragment.live_rows())).sum()
}

/// Runs `job`, which is worth `progress_bytes`. Fails if the build was cancelled meanwhile, which leaves the result
/// unfinished.
pub(super) fn with_threads<R>(build: &SegmentBuild, progress_bytes: u64, job: impl FnOnce(Threads) -> R) -> Result<R> {
    let (is_cancelled, unreported) = (|| build.workers.check().is_err(), Mutex::new(progress_bytes));
    let advance = |share: f64| {
        let mut unreported = unreported.lock().expect("nothing panics under the lock");
        let bytes = ((share * progress_bytes as f64).ceil() as u64).min(*unreported);
        *unreported -= bytes;
        build.workers.advance(bytes);
    };
    let result = job(Threads::new(build.workers.threads()).stopping_when(&is_cancelled).reporting_to(&advance));
    advance(1.0);
    build.workers.check()?;
    Ok(result)
}
