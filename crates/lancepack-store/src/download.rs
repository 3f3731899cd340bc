//! Reads ranges of a file in an object store with one request.

use std::ops::Range;
use std::sync::LazyLock;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{Error, Result, Source, Store, Workers};

/// A smaller read takes a round trip and little else, so it never waits for larger reads.
const SMALL_KIB: u32 = 256;
const LARGE_KIB: u32 = 8 << 10;
/// How many reads one job has under way. A request that waits for its turn takes memory too.
const READS_AT_ONCE: usize = 32;
/// This much that has been asked for and has not arrived, for each core, fills a machine's link. With more, all reads
/// would end late and together, and nothing could be done with their bytes before then.
const KIB_PER_THREAD: usize = 24 << 10;
static KIB_IN_FLIGHT: LazyLock<usize> = LazyLock::new(|| KIB_PER_THREAD * Workers::default().threads().max(2));

/// Lets the large reads from one store start in their order, a few at a time.
#[derive(Default)]
pub(crate) struct Downloads(std::sync::OnceLock<Semaphore>);

impl Downloads {
    async fn turn(&self, bytes: u64) -> Option<SemaphorePermit<'_>> {
        let kib = Some((bytes / 1024).min(LARGE_KIB.into()) as u32).filter(|kib| *kib > SMALL_KIB)?;
        let turns = self.0.get_or_init(|| Semaphore::new(*KIB_IN_FLIGHT));
        Some(turns.acquire_many(kib).await.expect("it is never closed"))
    }
}

/// Gives back the part of a turn whose bytes have arrived. So the next read starts before this one has ended, and the
/// link is busy during its round trip.
fn keep_only(turn: &mut Option<SemaphorePermit<'_>>, left_bytes: u64) {
    if let Some(turn) = turn {
        drop(turn.split(turn.num_permits().saturating_sub((left_bytes / 1024) as usize)));
    }
}

/// Reads all of a file that should have `expected_bytes`.
pub(crate) async fn download_whole(store: &Store, path: &str, expected_bytes: u64) -> Result<Bytes> {
    let path = store.resolve(path)?;
    let mut turn = store.downloads().turn(expected_bytes).await;
    let reply = store.objects().get(&path).await.map_err(|error| store.failure(&path, error))?;
    let size_bytes = reply.meta.size;
    if size_bytes != expected_bytes {
        return Err(Error::damaged(
            store.describe(&path),
            format!("it has {size_bytes} bytes instead of {expected_bytes}"),
        ));
    }
    let (mut body, mut bytes) = (reply.into_stream(), Vec::with_capacity(size_bytes as usize));
    while let Some(chunk) = body.try_next().await.map_err(|error| store.failure(&path, error))? {
        bytes.extend_from_slice(&chunk);
        keep_only(&mut turn, size_bytes.saturating_sub(bytes.len() as u64));
    }
    Ok(bytes.into())
}

/// Runs reads side by side, and returns their answers in order.
pub(crate) async fn all_of<T>(reads: Vec<BoxFuture<'_, Result<T>>>) -> Result<Vec<T>> {
    stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await
}

/// Fills `into` with the ascending `ranges`. The bytes between them are received too, but not kept.
pub(crate) async fn download(source: &Source, ranges: &[Range<u64>], into: &mut [u8]) -> Result<()> {
    if into.is_empty() {
        return Ok(());
    }
    let (store, path) = (source.store(), source.path());
    let error = match receive(source, ranges, into).await {
        Ok(true) => return Ok(()),
        Ok(false) => return Err(source.damaged("it is truncated")),
        Err(error) => store.failure(path, error),
    };
    // A store refuses a range that starts after the end of the file, in words of its own.
    let is_short = |found: ObjectMeta| found.size < source.size_bytes();
    let is_cut = matches!(error, Error::Storage { .. }) && store.objects().head(path).await.is_ok_and(is_short);
    Err(if is_cut { source.damaged("it is truncated") } else { error })
}

/// Returns whether the answer had all the bytes.
async fn receive(source: &Source, mut ranges: &[Range<u64>], mut into: &mut [u8]) -> object_store::Result<bool> {
    let span = ranges[0].start..ranges[ranges.len() - 1].end;
    let mut turn = source.store().downloads().turn(span.end - span.start).await;
    let options = GetOptions::new().with_range(Some(span.clone()));
    let mut body = source.store().objects().get_opts(source.path(), options).await?.into_stream();
    let mut position = span.start;
    while let Some(chunk) = body.try_next().await? {
        let end = position + chunk.len() as u64;
        while let Some(range) = ranges.first().filter(|range| range.start < end) {
            let wanted =
                &chunk[(range.start.max(position) - position) as usize..(range.end.min(end) - position) as usize];
            into.split_off_mut(..wanted.len()).expect("the lengths add up").copy_from_slice(wanted);
            if range.end > end {
                break;
            }
            ranges = &ranges[1..];
        }
        position = end;
        keep_only(&mut turn, span.end.saturating_sub(end));
    }
    Ok(position == span.end)
}
