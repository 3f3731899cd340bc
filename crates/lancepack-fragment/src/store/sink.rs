//! A file that is being written, from memory and straight from other files.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutMode, WriteMultipart};
use tokio::sync::Mutex;

use super::local::LocalFile;
use super::{Source, Store};
use crate::{Result, Workers};

/// How much one thread copies at a time.
const SEGMENT_BYTES: u64 = 4 << 20;
const SMALLEST_UPLOAD_PART_BYTES: u64 = 8 << 20;
/// S3 allows 10,000 parts. Half of that leaves room for a file twice as large as expected.
const PLANNED_UPLOAD_PARTS: u64 = 5_000;

/// Bytes to be written.
#[derive(Debug, Clone)]
pub enum Part {
    /// Bytes in memory.
    Bytes(Bytes),
    /// Ranges of another file, one after another.
    Copy(Source, Vec<Range<u64>>),
}

impl Part {
    pub(crate) fn length(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Copy(_, ranges) => ranges.iter().map(|range| range.end - range.start).sum(),
        }
    }

    /// Adds a range of `source` to `parts`, joining it to the last one where it can.
    pub(crate) fn push_range(parts: &mut Vec<Self>, source: &Source, range: Range<u64>) {
        match parts.last_mut() {
            _ if range.is_empty() => {}
            Some(Self::Copy(last, ranges)) if last.is_same(source) => match ranges.last_mut() {
                Some(previous) if previous.end == range.start => previous.end = range.end,
                _ => ranges.push(range),
            },
            _ => parts.push(Self::Copy(source.clone(), vec![range])),
        }
    }

    /// Reads parts into memory.
    pub(crate) async fn load(parts: Vec<Self>) -> Result<Bytes> {
        let segment = Segment { position: 0, length: parts.iter().map(Self::length).sum(), parts };
        if let [Self::Bytes(bytes)] = &segment.parts[..] {
            return Ok(bytes.clone());
        }
        let mut bytes = vec![0; segment.length as usize];
        segment.fill(&mut bytes).await?;
        Ok(bytes.into())
    }
}

/// The parts that fall into one region of the file.
pub(super) struct Segment {
    pub position: u64,
    pub length: u64,
    pub parts: Vec<Part>,
}

impl Segment {
    /// Cuts `parts`, which start at `position`, wherever the file's position is a multiple of the segment size.
    fn cut(position: u64, parts: Vec<Part>) -> Vec<Self> {
        let mut segments = vec![Self { position, length: 0, parts: Vec::new() }];
        let mut place = |mut piece: Range<u64>, add: &mut dyn FnMut(&mut Vec<Part>, Range<u64>)| {
            while !piece.is_empty() {
                let last = segments.last_mut().expect("starts with one");
                let end = last.position + last.length;
                if last.length > 0 && end.is_multiple_of(SEGMENT_BYTES) {
                    segments.push(Self { position: end, length: 0, parts: Vec::new() });
                    continue;
                }
                let length = (SEGMENT_BYTES - end % SEGMENT_BYTES).min(piece.end - piece.start);
                add(&mut last.parts, piece.start..piece.start + length);
                last.length += length;
                piece.start += length;
            }
        };
        for part in parts {
            match part {
                Part::Bytes(bytes) => place(0..bytes.len() as u64, &mut |parts, piece| {
                    parts.push(Part::Bytes(bytes.slice(piece.start as usize..piece.end as usize)));
                }),
                Part::Copy(source, ranges) => ranges
                    .into_iter()
                    .for_each(|range| place(range, &mut |parts, piece| Part::push_range(parts, &source, piece))),
            }
        }
        segments
    }

    pub(super) async fn fill(&self, mut into: &mut [u8]) -> Result<()> {
        for part in &self.parts {
            let into = into.split_off_mut(..part.length() as usize).expect("the lengths add up");
            match part {
                Part::Bytes(bytes) => into.copy_from_slice(bytes),
                Part::Copy(source, ranges) => source.gather(ranges, into).await?,
            }
        }
        Ok(())
    }
}

/// A new file. Clones share it, and may append at the same time.
#[derive(Clone)]
pub struct Sink {
    store: Store,
    path: Path,
    workers: Workers,
    target: Target,
}

#[derive(Clone)]
enum Target {
    Local(Arc<LocalFile>),
    Remote(Arc<Mutex<Upload>>),
}

/// A small file is one request. A larger one becomes a multipart upload.
struct Upload {
    end: u64,
    part_bytes: u64,
    first_part: Vec<u8>,
    multipart: Option<WriteMultipart>,
}

impl Sink {
    /// Starts a file of roughly `expected_bytes`, which sets the size of an upload's parts.
    pub fn create(store: &Store, path: &str, expected_bytes: u64, workers: &Workers) -> Result<Self> {
        let path = store.resolve_new(path)?;
        let target = match store.on_disk(&path) {
            Some(path) => Target::Local(Arc::new(LocalFile::create(path, workers.page_bytes())?)),
            None => {
                let part_bytes = SMALLEST_UPLOAD_PART_BYTES.max(expected_bytes / PLANNED_UPLOAD_PARTS);
                let upload = Upload { end: 0, part_bytes, first_part: Vec::new(), multipart: None };
                Target::Remote(Arc::new(Mutex::new(upload)))
            }
        };
        Ok(Self { store: store.clone(), path, workers: workers.clone(), target })
    }

    /// Appends bytes from memory, and returns their position.
    pub async fn append_bytes(&self, bytes: impl Into<Bytes>, alignment: u64) -> Result<u64> {
        self.append(vec![Part::Bytes(bytes.into())], alignment).await
    }

    /// Appends `parts` as one run of bytes at a multiple of `alignment`, and returns its position.
    pub async fn append(&self, parts: Vec<Part>, alignment: u64) -> Result<u64> {
        self.workers.check()?;
        match &self.target {
            Target::Local(file) => {
                let length = parts.iter().map(Part::length).sum();
                let position = file.claim(length, alignment);
                let segments = Segment::cut(position, parts);
                if length <= SEGMENT_BYTES {
                    for segment in segments {
                        file.write(segment).await?;
                    }
                } else {
                    let file = file.clone();
                    let write = move |segment| {
                        let file = file.clone();
                        async move { file.write(segment).await }
                    };
                    self.workers.map(self.workers.threads(), segments, write).await?;
                }
                Ok(position)
            }
            Target::Remote(upload) => self.upload(&mut *upload.lock().await, parts, alignment).await,
        }
    }

    async fn upload(&self, upload: &mut Upload, mut parts: Vec<Part>, alignment: u64) -> Result<u64> {
        let failure = |error| self.store.failure(&self.path, error);
        let position = upload.end.next_multiple_of(alignment);
        parts.insert(0, Part::Bytes(vec![0; (position - upload.end) as usize].into()));
        let loads: Vec<_> = Segment::cut(upload.end, parts).into_iter().map(|s| Part::load(s.parts).boxed()).collect();
        let mut loaded = stream::iter(loads).buffered(3);
        while let Some(bytes) = loaded.next().await {
            let bytes = bytes?;
            self.workers.check()?;
            upload.end += bytes.len() as u64;
            if upload.multipart.is_none() && upload.end > upload.part_bytes {
                let started = self.store.backend.objects.put_multipart(&self.path).await.map_err(failure)?;
                let multipart = WriteMultipart::new_with_chunk_size(started, upload.part_bytes as usize);
                upload.multipart.insert(multipart).put(std::mem::take(&mut upload.first_part).into());
            }
            match &mut upload.multipart {
                Some(multipart) => {
                    multipart.wait_for_capacity(2).await.map_err(failure)?;
                    multipart.put(bytes);
                }
                None => upload.first_part.extend_from_slice(&bytes),
            }
        }
        Ok(position)
    }

    /// Completes the file, durably, and returns its size.
    pub async fn finish(&self) -> Result<u64> {
        match &self.target {
            Target::Local(file) => file.finish(self.store.backend.options.fsync),
            Target::Remote(upload) => {
                let mut upload = upload.lock().await;
                match upload.multipart.take() {
                    Some(multipart) => drop(multipart.finish().await.map_err(|e| self.store.failure(&self.path, e))?),
                    None => {
                        let bytes = std::mem::take(&mut upload.first_part).into();
                        self.store.put_resolved(&self.path, bytes, PutMode::Overwrite).await?;
                    }
                }
                Ok(upload.end)
            }
        }
    }
}

impl Drop for Upload {
    /// The parts of an abandoned upload are billed until it is aborted.
    fn drop(&mut self) {
        if let (Some(multipart), Ok(runtime)) = (self.multipart.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(multipart.abort());
        }
    }
}
