//! Reads ranges of a file in an object store with one request.

use std::ops::Range;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt};
use tokio::sync::SemaphorePermit;

use crate::{Error, Result, Store};

/// How many reads one job has under way. A request that waits for its turn takes memory too.
const READS_AT_ONCE: usize = 32;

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

/// Fills `into` with the ascending `ranges` of a file of `size_bytes`. The bytes between them are received too, but not
/// kept.
pub(crate) async fn download(
    (store, path, size_bytes): (&Store, &Path, u64),
    ranges: &[Range<u64>],
    into: &mut [u8],
) -> Result<()> {
    if into.is_empty() {
        return Ok(());
    }
    let truncated = || Error::damaged(store.describe(path), "it is truncated");
    let error = match receive(store, path, ranges, into).await {
        Ok(true) => return Ok(()),
        Ok(false) => return Err(truncated()),
        Err(error) => store.failure(path, error),
    };
    // A store refuses a range that starts after the end of the file, in words of its own.
    let is_short = |found: ObjectMeta| found.size < size_bytes;
    let is_cut = matches!(error, Error::Storage { .. }) && store.objects().head(path).await.is_ok_and(is_short);
    Err(if is_cut { truncated() } else { error })
}

/// Returns whether the answer had all the bytes.
async fn receive(
    store: &Store,
    path: &Path,
    mut ranges: &[Range<u64>],
    mut into: &mut [u8],
) -> object_store::Result<bool> {
    let span = ranges[0].start..ranges[ranges.len() - 1].end;
    let mut turn = store.downloads().turn(span.end - span.start).await;
    let options = GetOptions::new().with_range(Some(span.clone()));
    let mut body = store.objects().get_opts(path, options).await?.into_stream();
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
