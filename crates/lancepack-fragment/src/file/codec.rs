//! The reference codec, driven over our own storage. It may panic on bad bytes, so every call is guarded.

use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};

use arrow::array::ArrayRef;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use lance_core::cache::LanceCache;
use lance_encoding::EncodingsIo;
use lance_encoding::decoder::{self, PageEncoding, RequestedRows};
use lance_encoding::encoder::{self, EncodedPage, EncodingOptions, FieldEncoder, OutOfLineBuffers};
use lance_encoding::format::pb21::PageLayout;
use lance_file::versions;
use lancepack_core::{FileVersion, catch_panics, catch_panics_async};
use lancepack_store::Source;
use tokio::runtime::Runtime;

use super::compression::{CompressedBuffer, IMPOSSIBLE_SIZE};
use super::page::{ALIGNMENT, Column, Layout};
use crate::{Error, Field, Result, nested};

static NO_CACHE: LazyLock<Arc<LanceCache>> = LazyLock::new(|| Arc::new(LanceCache::no_cache()));

/// The 2.0 encoders spawn tasks. On the caller's runtime the tasks could starve, since its threads [`wait`] for them.
///
/// Threads do not survive a `fork`, so a child process starts its own. The parent's runtime is leaked there: dropping
/// it would wait for threads that do not exist.
fn encoder_runtime() -> &'static Runtime {
    static STARTED: Mutex<Option<(u32, &'static Runtime)>> = Mutex::new(None);
    let mut started = STARTED.lock().expect("threads can be started");
    let process = std::process::id();
    let start = || {
        let runtime = tokio::runtime::Builder::new_multi_thread().thread_name("lancepack-codec").build();
        (process, &*Box::leak(Box::new(runtime.expect("threads can be started"))))
    };
    started.take_if(|(owner, _)| *owner != process);
    started.get_or_insert_with(start).1
}

#[derive(Debug)]
struct Io {
    source: Source,
    /// The buffers whose claimed sizes are checked as their bytes pass through.
    compressed: Arc<Vec<CompressedBuffer>>,
    /// Our own error, which would otherwise come back from the codec as text and be taken for damage.
    failure: Arc<Mutex<Option<Error>>>,
}

impl EncodingsIo for Io {
    fn submit_request(&self, ranges: Vec<Range<u64>>, _: u64) -> BoxFuture<'static, lance_core::Result<Vec<Bytes>>> {
        let source = self.source.clone();
        let failure = self.failure.clone();
        let compressed = self.compressed.clone();
        let checked_read = async move {
            let pieces = source.read_ranges(&ranges).await?;
            let is_possible = |(range, bytes): (&Range<u64>, &Bytes)| {
                compressed.iter().all(|buffer| buffer.allows(range.start, bytes))
            };
            if ranges.iter().zip(&pieces).all(is_possible) { Ok(pieces) } else { Err(source.damaged(IMPOSSIBLE_SIZE)) }
        };
        let read = async move {
            checked_read.await.map_err(|error: Error| {
                let message = error.to_string();
                *failure.lock().expect("assigning cannot panic") = Some(error);
                lance_core::Error::io(message)
            })
        };
        if !self.source.is_remote() {
            return read.boxed();
        }
        // The codec asks for everything first and awaits one reply at a time, so the requests must start now.
        lancepack_store::spawn(read)
            .map(|joined| joined.map_err(|error| lance_core::Error::io(error.to_string()))?)
            .boxed()
    }
}

/// The columns that some fields are decoded from.
#[derive(Default)]
pub(super) struct Projection {
    pub columns: Vec<Column>,
    /// For each field that has a column, the position of that column.
    pub field_columns: Vec<u32>,
}

/// Decodes `rows` of `fields`.
pub(super) async fn decode(
    source: &Source,
    fields: &[Field],
    Projection { columns, field_columns }: Projection,
    rows: &[Range<u32>],
) -> Result<Vec<ArrayRef>> {
    let failure = Arc::new(Mutex::new(None));
    let compressed = columns.iter().flat_map(|column| &column.pages).flat_map(CompressedBuffer::all_of).collect();
    let columns = columns.iter().zip(0..).map(|(column, index)| column.to_codec(index)).collect();
    let schema = lance_core::datatypes::Schema {
        fields: fields.iter().map(Field::to_codec).collect(),
        metadata: Default::default(),
    };
    let count: u32 = rows.iter().map(|range| range.end - range.start).sum();
    let config = decoder::SchedulerDecoderConfig {
        decoder_plugins: Default::default(),
        batch_size: count,
        io: Arc::new(Io { source: source.clone(), compressed: Arc::new(compressed), failure: failure.clone() }),
        cache: NO_CACHE.clone(),
        decoder_config: decoder::DecoderConfig {
            cache_repetition_index: false,
            validate_on_decode: true,
            inline_scheduling: Some(true),
        },
        batch_size_bytes: None,
    };
    let rows = RequestedRows::Ranges(rows.iter().map(|range| range.start.into()..range.end.into()).collect());
    let decoding = async move {
        let filter = decoder::FilterExpression::no_filter();
        let mut tasks =
            decoder::schedule_and_decode(columns, rows, filter, field_columns, Arc::new(schema), config).await?;
        let mut batches = Vec::new();
        while let Some(task) = tasks.next().await {
            batches.push(task.task.await?);
        }
        Ok::<_, lance_core::Error>(batches)
    };
    let batches = catch_panics_async(decoding).await.and_then(|batches| batches.map_err(|error| error.to_string()));
    let ours = failure.lock().expect("assigning cannot panic").take();
    let batches = batches.map_err(|problem| ours.unwrap_or_else(|| source.damaged(problem)))?;
    let join = |(index, field): (usize, &Field)| {
        let pieces: Vec<_> = batches.iter().map(|batch| batch.column(index).clone()).collect();
        let array =
            catch_panics(|| nested::concat(&field.data_type, &pieces)).map_err(|problem| source.damaged(problem))?;
        match array.len() == count as usize {
            true => Ok(array),
            false => Err(source.damaged(format!("column {:?} has too few rows", field.name()))),
        }
    };
    fields.iter().enumerate().map(join).collect()
}

/// A page that is encoded but not yet written.
pub(crate) struct Encoded {
    pub rows: u64,
    pub first_row: u64,
    pub buffers: Vec<Bytes>,
    pub layout: Layout,
}

/// The codec's encoder for one column.
pub(crate) struct Encoder(Box<dyn FieldEncoder>);

type Problem = Box<dyn std::error::Error>;

impl Encoder {
    pub(crate) fn new(field: &Field, version: FileVersion) -> Result<Self, String> {
        let strategy = match version {
            FileVersion::Legacy | FileVersion::V2_0 => versions::v2_0::encoding_strategy(),
            FileVersion::V2_1 => versions::v2_1::encoding_strategy(Default::default()),
            FileVersion::V2_2 => versions::v2_2::encoding_strategy(Default::default()),
            _ => return Err("the codec does not write that version".into()),
        };
        // The column writer decides when a page is full, so the codec must never flush by itself.
        let options = EncodingOptions { cache_bytes_per_column: 1 << 30, ..Default::default() };
        let schema = lance_core::datatypes::Schema { fields: vec![field.to_codec()], metadata: Default::default() };
        let mut batch = catch_panics(|| encoder::BatchEncoder::try_new(&schema, &*strategy, &options))?;
        Ok(Self(batch.field_encoders.remove(0)))
    }

    /// Encodes `arrays`, which start at the file's row `first_row`, into one page or a few.
    pub(crate) fn encode(&mut self, arrays: &[ArrayRef], mut first_row: u64) -> Result<Vec<Encoded>, String> {
        catch_panics(|| -> Result<_, Problem> {
            let _spawning = encoder_runtime().enter();
            // Only the blob encoders write outside pages, and we place blobs ourselves.
            let mut outside = OutOfLineBuffers::new(0, ALIGNMENT);
            let mut tasks = Vec::new();
            for array in arrays {
                let rows = array.len() as u64;
                let array = self.0.prepare_array(array.clone())?;
                tasks.extend(self.0.maybe_encode(array, &mut outside, Default::default(), first_row, rows)?);
                first_row += rows;
            }
            tasks.extend(self.0.flush(&mut outside)?);
            tasks.into_iter().map(|task| convert(wait(task)?)).collect()
        })
    }

    /// Returns the pages that the codec writes only at the end of a file, as it does for an empty struct in version
    /// 2.0.
    pub(crate) fn finish(&mut self) -> Result<Vec<Encoded>, String> {
        catch_panics(|| -> Result<_, Problem> {
            let _spawning = encoder_runtime().enter();
            let columns = wait(self.0.finish(&mut OutOfLineBuffers::new(0, ALIGNMENT)))?;
            columns.into_iter().flat_map(|column| column.final_pages).map(convert).collect()
        })
    }
}

/// The codec encodes on threads of its own. Blocking our thread meanwhile keeps the number of busy threads, and so the
/// memory in use, within the run's bounds, and keeps a simulation repeatable.
fn wait<T>(task: impl Future<Output = T>) -> T {
    futures::executor::block_on(tokio::task::unconstrained(task))
}

fn convert(page: EncodedPage) -> Result<Encoded, Problem> {
    let layout = match page.description {
        PageEncoding::Legacy(layout) => Layout::Array(layout),
        PageEncoding::Structural(layout) => {
            Layout::Structural(PageLayout::try_from(layout)?.layout.ok_or("no layout")?)
        }
        PageEncoding::Planar(_) => return Err("the codec chose a layout of a later version".into()),
    };
    let buffers = page.data.into_iter().map(Bytes::from_owner).collect();
    Ok(Encoded { rows: page.num_rows, first_row: page.row_number, buffers, layout })
}
