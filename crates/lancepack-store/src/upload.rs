//! A file on its way to an object store. A small file takes one request, and a large file a multipart upload.

use bytes::Bytes;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt, PutMode, PutPayloadMut};
use tokio::task::JoinSet;

use crate::options::SMALLEST_PART_BYTES;
use crate::run::in_current_run;
use crate::{Error, Result, Store};

const LARGEST_PART_BYTES: u64 = 5 << 30;
/// S3 allows 10,000 parts. A file of the expected size takes this many at most.
const PLANNED_PARTS: u64 = 5_000;
/// Some stores want parts of one size, so parts grow only after this many, when a file is clearly larger than expected.
const EQUAL_PARTS: u64 = 6_000;
const PARTS_PER_DOUBLING: u64 = 400;
/// One connection cannot fill a network, so this many pages' worth of parts are uploaded at once, and at least two of
/// the smallest parts.
const IN_FLIGHT_PAGES: u64 = 5;

pub(crate) struct Upload {
    store: Store,
    path: Path,
    size_bytes: u64,
    first_part_bytes: u64,
    in_flight_bytes: u64,
    sent_parts: u64,
    next_part: PutPayloadMut,
    multipart: Option<Box<dyn MultipartUpload>>,
    in_flight: JoinSet<object_store::Result<()>>,
}

/// The size of the part that follows `sent_parts` others.
fn part_bytes(first_part_bytes: u64, sent_parts: u64) -> u64 {
    let doublings = sent_parts.checked_sub(EQUAL_PARTS).map_or(0, |beyond| 1 + beyond / PARTS_PER_DOUBLING);
    first_part_bytes.saturating_mul(1 << doublings.min(32)).min(LARGEST_PART_BYTES)
}

impl Upload {
    pub(crate) fn new(store: &Store, path: Path, expected_bytes: u64, page_bytes: u64) -> Self {
        Self {
            store: store.clone(),
            path,
            size_bytes: 0,
            first_part_bytes: store.options().smallest_part_bytes.get().max(expected_bytes / PLANNED_PARTS),
            in_flight_bytes: (IN_FLIGHT_PAGES * page_bytes).max(2 * SMALLEST_PART_BYTES),
            sent_parts: 0,
            next_part: PutPayloadMut::new(),
            multipart: None,
            in_flight: JoinSet::new(),
        }
    }

    pub(crate) fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    pub(crate) async fn push(&mut self, mut bytes: Bytes) -> Result<()> {
        self.size_bytes += bytes.len() as u64;
        loop {
            let room = part_bytes(self.first_part_bytes, self.sent_parts) as usize - self.next_part.content_length();
            self.next_part.push(bytes.split_to(room.min(bytes.len())));
            if bytes.is_empty() {
                return Ok(());
            }
            self.send_part().await?;
        }
    }

    async fn send_part(&mut self) -> Result<()> {
        if self.multipart.is_none() {
            let started = self.store.objects().put_multipart(&self.path).await;
            self.multipart = Some(started.map_err(|error| self.store.failure(&self.path, error))?);
        }
        let part = std::mem::take(&mut self.next_part).freeze();
        let parts_at_once = (self.in_flight_bytes / part_bytes(self.first_part_bytes, self.sent_parts)).max(1);
        self.wait_until_in_flight(parts_at_once as usize - 1).await?;
        self.in_flight.spawn(in_current_run(self.multipart.as_mut().expect("it was just started").put_part(part)));
        self.sent_parts += 1;
        Ok(())
    }

    async fn wait_until_in_flight(&mut self, parts: usize) -> Result<()> {
        while self.in_flight.len() > parts
            && let Some(sent) = self.in_flight.join_next().await
        {
            let sent = sent.map_err(|error| Error::WorkerFailed { message: error.to_string() })?;
            sent.map_err(|error| self.store.failure(&self.path, error))?;
        }
        Ok(())
    }

    pub(crate) async fn finish(&mut self) -> Result<u64> {
        if self.multipart.is_none() {
            let whole = std::mem::take(&mut self.next_part).freeze();
            let put = self.store.objects().put_opts(&self.path, whole, PutMode::Overwrite.into()).await;
            return put.map(|_| self.size_bytes).map_err(|error| self.store.failure(&self.path, error));
        }
        self.send_part().await?;
        self.wait_until_in_flight(0).await?;
        if let Err(error) = self.multipart.as_mut().expect("a part was sent").complete().await {
            // If the first answer was lost, the request that was sent again finds no upload. The file is there then.
            if !self.store.objects().head(&self.path).await.is_ok_and(|file| file.size == self.size_bytes) {
                return Err(Error::Storage { file: self.store.describe(&self.path), source: self.store.cause(error) });
            }
        }
        self.multipart = None;
        Ok(self.size_bytes)
    }
}

impl Drop for Upload {
    /// The parts of an abandoned upload are billed until it is aborted.
    fn drop(&mut self) {
        if let (Some(mut multipart), Ok(runtime)) = (self.multipart.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(in_current_run(async move { multipart.abort().await }));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use object_store::memory::InMemory;

    use super::*;

    #[test]
    fn a_file_of_unknown_size_can_reach_terabytes_in_the_parts_that_s3_allows() {
        assert!((0..10_000).map(|part| part_bytes(SMALLEST_PART_BYTES, part)).sum::<u64>() > 4 << 40);
        assert_eq!(part_bytes(SMALLEST_PART_BYTES, PLANNED_PARTS), SMALLEST_PART_BYTES);
    }

    #[tokio::test]
    async fn parts_that_grow_keep_every_byte_in_order() {
        let store = Store::new(Arc::new(InMemory::new()), "memory://", &Default::default());
        let mut upload = Upload::new(&store, "file".into(), 0, 0);
        upload.first_part_bytes = 3;
        let content: Vec<u8> = (0..100_000u32).map(|n| (n % 251) as u8).collect();
        for piece in content.chunks(1000) {
            upload.push(Bytes::copy_from_slice(piece)).await.unwrap();
        }
        assert_eq!(upload.finish().await.unwrap(), 100_000);
        assert!(upload.sent_parts < 10_000, "at their first size there would be 33,334 parts");
        assert_eq!(store.read("file").await.unwrap(), content);
    }
}
