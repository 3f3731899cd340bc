//! A file on its way to an object store. A small file takes one request, and a large file a multipart upload.
//!
//! Each part is a job of its own, which reads the ranges of other files that the part needs and then sends it. So the
//! writer waits only for memory, and reads overlap with uploads.

mod cut;
mod multipart;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt};
use object_store::multipart::PartId;
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutMode, PutPayload};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

pub(crate) use self::cut::SMALLEST_COPIED_BYTES;
use self::cut::{Cut, Cutter};
use self::multipart::{Multipart, Place};
use crate::allowance::Allowance;
use crate::download::all_of;
use crate::options::SMALLEST_PART_BYTES;
use crate::part::{SEGMENT_BYTES, Segment};
use crate::run::in_current_run;
use crate::{Error, Part, Result, Store, Workers, spawn};

/// Without spare memory, this many pages' worth of parts are under way at once, and at least three of the smallest parts.
const IN_FLIGHT_PAGES: u64 = 5;
/// Parts that the store copies take no memory, so their number has a limit of its own.
const MOST_PARTS_IN_FLIGHT: usize = 96;

type SharedCause = Arc<dyn std::error::Error + Send + Sync>;
type Started = Shared<BoxFuture<'static, Result<Arc<Multipart>, SharedCause>>>;

/// What has become of an upload's wish to let the store copy parts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Copying {
    Off,
    Allowed,
    Used,
    /// The upload has failed in a way that copied parts may be the cause of.
    Refused,
}

pub(crate) struct Upload {
    store: Store,
    path: Path,
    size_bytes: u64,
    pub copying: Copying,
    cutter: Cutter,
    memory: Allowance,
    multipart: Option<Started>,
    started_parts: usize,
    last_part: Option<oneshot::Receiver<()>>,
    in_flight: JoinSet<Finished>,
    finished: BTreeMap<usize, Option<PartId>>,
}

struct Finished {
    index: usize,
    is_copied: bool,
    outcome: Result<Option<PartId>>,
}

impl Upload {
    pub(crate) fn new(store: &Store, path: Path, expected_bytes: u64, copying: Copying, workers: &Workers) -> Self {
        let own_bytes = (IN_FLIGHT_PAGES * workers.page_bytes()).max(3 * SMALLEST_PART_BYTES);
        let mut upload = Self {
            store: store.clone(),
            path,
            size_bytes: 0,
            copying,
            cutter: Cutter::new(store.options().smallest_part_bytes.get(), expected_bytes),
            memory: Allowance::new(own_bytes, &workers.spare().writing),
            multipart: None,
            started_parts: 0,
            last_part: None,
            in_flight: JoinSet::new(),
            finished: BTreeMap::new(),
        };
        // Starting takes a round trip, which a copied part has no read to hide behind.
        if copying == Copying::Allowed && expected_bytes > 2 * upload.cutter.part_bytes() {
            drop(upload.multipart());
        }
        upload
    }

    pub(crate) fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    pub(crate) async fn push(&mut self, part: Part, workers: &Workers) -> Result<()> {
        self.size_bytes += part.length();
        match part {
            Part::Bytes(bytes) => self.cutter.push_bytes(bytes),
            Part::Copy(source, ranges) if source.needs_request(&ranges) => {
                let may_copy = self.copying != Copying::Off && self.store.can_copy_from(source.store());
                // A part may wait for long, and must not keep alive what the file holds in memory.
                let source = source.without_kept();
                for range in ranges {
                    source.span(range.start, range.end.wrapping_sub(range.start))?;
                    self.cutter.push_range(&source, range, may_copy);
                }
            }
            at_hand => {
                for segment in Segment::cut(0, vec![at_hand], SEGMENT_BYTES) {
                    self.cutter.push_bytes(Part::load(segment.parts).await?);
                    self.start_ready_parts(workers).await?;
                }
            }
        }
        self.start_ready_parts(workers).await
    }

    /// The multipart upload, which the first call starts.
    fn multipart(&mut self) -> Started {
        let Self { store, path, .. } = self;
        let start = || {
            let (store, path) = (store.clone(), path.clone());
            let started = spawn(async move {
                Multipart::start(&store, &path).await.map(Arc::new).map_err(|error| store.cause(error).into())
            });
            started.unwrap_or_else(|error| Err(Arc::new(error) as _)).boxed().shared()
        };
        self.multipart.get_or_insert_with(start).clone()
    }

    async fn start_ready_parts(&mut self, workers: &Workers) -> Result<()> {
        while let Some(cut) = self.cutter.ready.pop_front() {
            workers.check()?;
            let bytes = if let Cut::Sent(parts) = &cut { parts.iter().map(Part::length).sum() } else { 0 };
            let memory = loop {
                match self.memory.try_take(bytes).filter(|_| self.in_flight.len() < MOST_PARTS_IN_FLIGHT) {
                    None if self.wait_for_a_part().await? => {}
                    memory => break memory,
                }
            };
            let (own, next) = oneshot::channel();
            let place = Place { index: self.started_parts, previous: self.last_part.replace(next), own };
            let (index, is_copied) = (place.index, matches!(cut, Cut::Copied(..)));
            if is_copied && self.copying == Copying::Allowed {
                self.copying = Copying::Used;
            }
            let sent = send(self.store.clone(), self.path.clone(), self.multipart(), place, cut);
            self.in_flight.spawn(in_current_run(async move {
                let _memory = memory;
                Finished { index, is_copied, outcome: sent.await }
            }));
            self.started_parts += 1;
        }
        Ok(())
    }

    /// Waits until one part has arrived. Returns false if none is under way.
    async fn wait_for_a_part(&mut self) -> Result<bool> {
        let Some(joined) = self.in_flight.join_next().await else { return Ok(false) };
        let Finished { index, is_copied, outcome } =
            joined.map_err(|error| Error::WorkerFailed { message: error.to_string() })?;
        if is_copied && outcome.is_err() {
            self.copying = Copying::Refused;
        }
        self.finished.insert(index, outcome?);
        Ok(true)
    }

    pub(crate) async fn finish(&mut self, workers: &Workers) -> Result<u64> {
        self.cutter.finish();
        if let (None, [Cut::Sent(parts)]) = (&self.multipart, self.cutter.ready.make_contiguous()) {
            let whole = load(std::mem::take(parts)).await?;
            let put = self.store.objects().put_opts(&self.path, whole, PutMode::Overwrite.into()).await;
            return put.map(|_| self.size_bytes).map_err(|error| self.store.failure(&self.path, error));
        }
        self.start_ready_parts(workers).await?;
        while self.wait_for_a_part().await? {}
        self.complete().await.map_err(|source| {
            if self.copying == Copying::Used {
                self.copying = Copying::Refused;
            }
            Error::Storage { file: self.store.describe(&self.path), source }
        })?;
        self.multipart = None;
        Ok(self.size_bytes)
    }

    async fn complete(&mut self) -> Result<(), lancepack_core::Cause> {
        if self.finished.len() != self.started_parts {
            return Err("one of its parts has failed".into());
        }
        let parts = std::mem::take(&mut self.finished).into_values().flatten().collect();
        let completed = self.multipart().await?.complete(&self.path, parts).await;
        if completed.is_ok() && self.copying != Copying::Used {
            return Ok(());
        }
        // If the first answer was lost, the request that was sent again finds no upload, but the file is there. And a
        // store that ignores the range of a copy reports no failure at all.
        match (self.store.objects().head(&self.path).await, completed) {
            (Ok(file), _) if file.size == self.size_bytes => Ok(()),
            (_, Err(error)) | (Err(error), _) => Err(self.store.cause(error)),
            (Ok(file), _) => Err(format!("it has {} bytes instead of {}", file.size, self.size_bytes).into()),
        }
    }

    /// Stops the parts that are under way, and has the store forget the others, which are billed until then.
    pub(crate) fn abort(&mut self) {
        if let Some(multipart) = self.multipart.take() {
            let (path, mut in_flight) = (self.path.clone(), std::mem::take(&mut self.in_flight));
            self.store.tidy_up_later(async move {
                in_flight.shutdown().await;
                if let Ok(multipart) = multipart.await {
                    let _ = multipart.abort(&path).await;
                }
            });
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.abort();
    }
}

async fn load(parts: Vec<Part>) -> Result<PutPayload> {
    Ok(all_of(parts.into_iter().map(|part| Part::load(vec![part]).boxed()).collect()).await?.into_iter().collect())
}

async fn send(store: Store, path: Path, multipart: Started, place: Place, cut: Cut) -> Result<Option<PartId>> {
    let multipart = multipart.map_err(|cause| Error::Storage { file: store.describe(&path), source: cause.into() });
    let sent = match cut {
        Cut::Sent(parts) => {
            let payload = load(parts).await?;
            multipart.await?.put(&path, place, payload).await
        }
        Cut::Copied(source, range) => {
            let bytes = range.end - range.start;
            let copied =
                multipart.await?.copy(&path, place, (source.store().bucket_name(), source.path()), range).await;
            copied.inspect(|_| crate::Run::current().count_traffic(|traffic| traffic.bytes_copied += bytes)).map(Some)
        }
    };
    sent.map_err(|error| store.failure(&path, error))
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;

    use super::*;

    #[tokio::test]
    async fn parts_that_grow_keep_every_byte_in_order() {
        let (store, workers) =
            (Store::new(Arc::new(InMemory::new()), "memory://", &Default::default()), Workers::default());
        let mut upload = Upload::new(&store, "file".into(), 0, Copying::Off, &workers);
        upload.cutter = Cutter::new(3, 0);
        let content: Vec<u8> = (0..100_000u32).map(|n| (n % 251) as u8).collect();
        for piece in content.chunks(1000) {
            upload.push(Part::Bytes(piece.to_vec().into()), &workers).await.unwrap();
        }
        assert_eq!(upload.finish(&workers).await.unwrap(), 100_000);
        assert!(upload.started_parts < 10_000, "at their first size there would be 33,334 parts");
        assert_eq!(store.read("file").await.unwrap(), content);
    }
}
