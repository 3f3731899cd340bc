//! The remap of one segment, and what every family needs for it.

use std::fmt::Display;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::FilterBuilder;
use arrow::datatypes::ArrowPrimitiveType;
use bytes::Bytes;
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use lancepack_fragment::internal::{Part, Sink, Source};
use lancepack_fragment::{Error as FileError, FileReader, FileWriter, Reserved, Store, Workers};
use lancepack_table::{Fragment, IndexSegment, Snapshot};

use crate::translation::Translation;
use crate::{Error, Result};

/// A way to lay out an index in files.
pub(crate) trait Family: Sync {
    /// Writes the segment's new files.
    fn remap<'a>(&self, job: &'a Arc<Job>) -> BoxFuture<'a, Result<()>>;

    /// How many rows have an entry, dead ones included.
    fn entries<'a>(&self, directory: &'a Store, names: &'a [String]) -> BoxFuture<'a, Result<u64>>;
}

pub(crate) struct Job {
    pub snapshot: Snapshot,
    pub segment: IndexSegment,
    pub from: Store,

    pub to: Store,
    pub rows: Translation,
    /// The fragments that the new segment covers.
    pub covered: Vec<Fragment>,
    pub workers: Workers,
    pub written: Mutex<Vec<(String, u64)>>,
}

impl Job {
    pub(crate) async fn open(&self, name: &str) -> Result<FileReader> {
        Ok(FileReader::open(&self.from, name).await?)
    }

    /// Starts a file with the schema, the metadata and the version of `like`, which every reader of it understands.
    pub(crate) fn create(&self, name: &str, like: &FileReader) -> Result<FileWriter> {
        Ok(FileWriter::create(&self.to, name, like.schema().clone(), like.version(), &self.workers)?)
    }

    /// Ends a file with the global buffers of `like`, but for one that is replaced.
    pub(crate) async fn finish(
        &self,
        mut writer: FileWriter,
        like: &FileReader,
        replaced: Option<(usize, Vec<u8>)>,
    ) -> Result<()> {
        for index in 1..like.buffer_count() {
            let bytes = match &replaced {
                Some((at, bytes)) if *at == index => Bytes::copy_from_slice(bytes),
                _ => like.buffer(index).await?,
            };
            writer.add_buffer(bytes).await?;
        }
        let file = writer.finish().await?;
        self.record(&file.path, file.size_bytes);
        Ok(())
    }

    pub(crate) fn record(&self, name: &str, size_bytes: u64) {
        self.written.lock().expect("pushing cannot panic").push((name.to_owned(), size_bytes));
    }

    pub(crate) async fn copy(&self, name: &str) -> Result<()> {
        let source = Source::open(&self.from, name, None, 0).await?;
        let (sink, whole) = (Sink::create(&self.to, name, source.size_bytes(), &self.workers)?, 0..source.size_bytes());
        sink.append(vec![Part::Copy(source, vec![whole])], 1).await?;
        self.record(name, sink.finish().await?);
        Ok(())
    }

    pub(crate) fn unsupported(&self, reason: impl Display) -> Error {
        Error::Unsupported { index: self.segment.name().to_owned(), reason: reason.to_string() }
    }

    /// How much one step of a [`pipeline`](Self::pipeline) should read.
    pub(crate) fn step_bytes(&self) -> u64 {
        self.workers.page_bytes() / 4
    }

    /// Waits until there is room for a pipeline whose largest step reads `step_bytes`, beside `held_bytes`.
    pub(crate) async fn reserve(&self, step_bytes: u64, held_bytes: u64) -> Result<Reserved> {
        let in_flight = 3 * self.workers.threads() as u64 * step_bytes.max(self.step_bytes());
        let bytes = held_bytes.saturating_add(in_flight + 2 * self.workers.page_bytes());
        Ok(self.workers.reserve(bytes, format!("remapping index {:?}", self.segment.name())).await?)
    }

    /// Cuts a file into steps, and says what the largest decodes to.
    pub(crate) async fn steps(&self, file: &FileReader) -> Result<(Vec<Range<u32>>, u64)> {
        let batches = file.batches(self.step_bytes()).await?;
        let largest_bytes = batches.iter().map(|batch| batch.memory_bytes(1)).max().unwrap_or(0);
        Ok((batches.into_iter().flat_map(|batch| batch.rows).collect(), largest_bytes))
    }

    /// Runs `step` on several threads, and yields its results in order. A step must only read.
    pub(crate) fn pipeline<T: Send + 'static, R: Send + 'static, F: Future<Output = Result<R>> + Send + 'static>(
        self: &Arc<Self>,
        items: Vec<T>,
        step: impl Fn(Arc<Self>, T) -> F + Send + 'static,
    ) -> BoxStream<'static, Result<R>> {
        let job = self.clone();
        let start = move |item| {
            let (stopped, task) = (job.workers.check(), tokio::spawn(step(job.clone(), item)));
            let name = job.from.uri();
            async move {
                stopped?;
                // Arrow's kernels panic on arrays that contradict each other.
                task.await.map_err(|error| FileError::damaged(name, error))?
            }
        };
        stream::iter(items).map(start).buffered(self.workers.threads()).boxed()
    }

    /// Reads a file in steps, with the ids in `column` translated and dead rows gone. Also says which rows stayed.
    pub(crate) fn translated(
        self: &Arc<Self>,
        file: &FileReader,
        steps: Vec<Range<u32>>,
        column: &str,
    ) -> BoxStream<'static, Result<(RecordBatch, BooleanArray)>> {
        let (reader, column) = (file.clone(), column.to_owned());
        self.pipeline(steps, move |job, rows| {
            let (file, column) = (reader.clone(), column.clone());
            async move { job.translate(&file, &file.read(rows).await?, &column) }
        })
    }

    pub(crate) fn translate(
        &self,
        file: &FileReader,
        batch: &RecordBatch,
        column: &str,
    ) -> Result<(RecordBatch, BooleanArray)> {
        let (ids, stays) = self.rows.apply(numbers::<arrow::datatypes::UInt64Type>(file, batch, column)?);
        Ok((filtered(file, batch, &stays, &[(column, ids)])?, stays))
    }
}

pub(crate) fn cut(rows: Range<u32>, step: u32) -> Vec<Range<u32>> {
    let step = step.max(1);
    rows.clone().step_by(step as usize).map(|start| start..rows.end.min(start.saturating_add(step))).collect()
}

/// The rows of `batch` that stay, with some columns replaced by arrays of just those rows.
pub(crate) fn filtered(
    file: &FileReader,
    batch: &RecordBatch,
    stays: &BooleanArray,
    new: &[(&str, ArrayRef)],
) -> Result<RecordBatch> {
    let (filter, schema) = (FilterBuilder::new(stays).build(), batch.schema());
    let columns = schema.fields().iter().zip(batch.columns()).map(|(field, old)| {
        new.iter()
            .find(|(name, _)| name == field.name())
            .map_or_else(|| filter.filter(old), |(_, array)| Ok(array.clone()))
    });
    let batch = columns.collect::<Result<_, _>>().and_then(|columns| RecordBatch::try_new(schema.clone(), columns));
    Ok(batch.map_err(|error| file.damaged(error))?)
}

/// A batch of the file's schema, from its columns by name.
pub(crate) fn assemble(file: &FileReader, columns: &[(&str, ArrayRef)]) -> Result<RecordBatch> {
    let schema = Arc::new(file.schema().to_arrow());
    let find = |field: &Arc<arrow::datatypes::Field>| {
        let unknown =
            || FileError::UnsupportedFile { file: file.name(), feature: format!("the column {:?}", field.name()) };
        let (_, array) = columns.iter().find(|(name, _)| name == field.name()).ok_or_else(unknown)?;
        arrow::compute::cast(array, field.data_type()).map_err(|error| file.damaged(error))
    };
    let columns = schema.fields().iter().map(find).collect::<Result<_, _>>()?;
    Ok(RecordBatch::try_new(schema, columns).map_err(|error| file.damaged(error))?)
}

pub(crate) fn column<'a>(file: &FileReader, batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    Ok(batch.column_by_name(name).ok_or_else(|| file.damaged(format_args!("it has no column {name:?}")))?)
}

/// The values of a column of numbers.
pub(crate) fn numbers<'a, T: ArrowPrimitiveType>(
    file: &FileReader,
    batch: &'a RecordBatch,
    name: &str,
) -> Result<&'a [T::Native]> {
    let array = column(file, batch, name)?.as_primitive_opt::<T>().filter(|array| array.null_count() == 0);
    Ok(array.ok_or_else(|| file.damaged(format_args!("its column {name:?} is not all {}", T::DATA_TYPE)))?.values())
}

/// A value of the file's metadata, parsed, if it has that key.
pub(crate) fn setting<T: std::str::FromStr>(file: &FileReader, key: &str) -> Result<Option<T>> {
    let parse = |text: &str| text.parse().map_err(|_| file.damaged(format_args!("its {key} is {text:?}")));
    Ok(file.schema().metadata(key).map(parse).transpose()?)
}

pub(crate) fn required<T: std::str::FromStr>(file: &FileReader, key: &str) -> Result<T> {
    Ok(setting(file, key)?.ok_or_else(|| file.damaged(format_args!("its metadata has no {key}")))?)
}

/// The rows of every file whose name ends so.
pub(crate) async fn rows_in(directory: &Store, names: &[String], ending: &str) -> Result<u64> {
    let mut rows = 0;
    for name in names {
        if name.ends_with(ending) {
            rows += u64::from(FileReader::open(directory, name).await?.rows());
        }
    }
    Ok(rows)
}
