//! A file that is being written, from memory and straight from other files.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use tokio::sync::Mutex;

use super::local::LocalFile;
use super::upload::Upload;
use super::{Source, Store};
use crate::{Result, Workers};

/// How much one thread copies at a time.
const SEGMENT_BYTES: u64 = 4 << 20;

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
    fsync: bool,
    workers: Workers,
    target: Target,
}

#[derive(Clone)]
enum Target {
    Local(Arc<LocalFile>),
    Remote(Arc<Mutex<Upload>>),
}

impl Sink {
    /// Starts a file of roughly `expected_bytes`, which sets the size of an upload's parts.
    pub fn create(store: &Store, path: &str, expected_bytes: u64, workers: &Workers) -> Result<Self> {
        let path = store.resolve_new(path)?;
        let target = match store.on_disk(&path) {
            Some(path) => Target::Local(Arc::new(LocalFile::create(path, workers.page_bytes())?)),
            None => Target::Remote(Arc::new(Mutex::new(Upload::new(store, path, expected_bytes)))),
        };
        Ok(Self { fsync: store.backend.options.fsync, workers: workers.clone(), target })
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
        let end = upload.size_bytes();
        let position = end.next_multiple_of(alignment);
        parts.insert(0, Part::Bytes(vec![0; (position - end) as usize].into()));
        let loads: Vec<_> = Segment::cut(end, parts).into_iter().map(|s| Part::load(s.parts).boxed()).collect();
        let mut loaded = stream::iter(loads).buffered(3);
        while let Some(bytes) = loaded.next().await {
            self.workers.check()?;
            upload.push(bytes?).await?;
        }
        Ok(position)
    }

    /// Completes the file, durably, and returns its size.
    pub async fn finish(&self) -> Result<u64> {
        match &self.target {
            Target::Local(file) => file.finish(self.fsync),
            Target::Remote(upload) => upload.lock().await.finish().await,
        }
    }
}
