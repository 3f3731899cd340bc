//! A file that is being written, from memory and straight from other files.

use std::sync::Arc;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use tokio::sync::Mutex;

use crate::local_file::LocalFile;
use crate::part::{SEGMENT_BYTES, Segment};
use crate::upload::Upload;
use crate::{Part, Result, Source, Store, Workers};

/// How many reads may run ahead of an upload: a few of the longest pieces, or more short pieces such as blobs.
const READS_AHEAD: u64 = 3;
const MOST_READS_AHEAD: u64 = 32;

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
            Some(path) => Target::Local(Arc::new(LocalFile::create(store.new_on_disk(path), workers.page_bytes())?)),
            None => {
                Target::Remote(Arc::new(Mutex::new(Upload::new(store, path, expected_bytes, workers.page_bytes()))))
            }
        };
        Ok(Self { fsync: store.options().fsync, workers: workers.clone(), target })
    }

    /// Writes a copy of all of `source` to `path`, and returns its size.
    pub async fn copy_whole(source: Source, store: &Store, path: &str, workers: &Workers) -> Result<u64> {
        let sink = Self::create(store, path, source.size_bytes(), workers)?;
        let whole = 0..source.size_bytes();
        sink.append(vec![Part::Copy(source, vec![whole])], 1).await?;
        sink.finish().await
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
                let segments = Segment::cut(position, parts, SEGMENT_BYTES);
                if length <= SEGMENT_BYTES {
                    for segment in segments {
                        file.write(segment).await?;
                    }
                } else {
                    let file = file.clone();
                    let write = async move |segment| file.write(segment).await;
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
        // Each request is paid for, and Lance's pages are a little larger than ours. So allow some slack, and read such
        // a page in one request.
        let longest = SEGMENT_BYTES.max(self.workers.page_bytes() * 5 / 4);
        let cut_evenly = |part: Part| {
            let length = part.length().max(1);
            Segment::cut(0, vec![part], length.div_ceil(length.div_ceil(longest)))
        };
        let pieces: Vec<_> = parts.into_iter().flat_map(cut_evenly).collect();
        let largest = pieces.iter().map(|piece| piece.length).fold(1, u64::max);
        let at_once = (READS_AHEAD * longest / largest).min(MOST_READS_AHEAD);
        let loads: Vec<_> = pieces.into_iter().map(|piece| Part::load(piece.parts).boxed()).collect();
        let mut loaded = stream::iter(loads).buffered(at_once as usize);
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

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Source;

    const INPUT_BYTES: u64 = 6 << 20;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 12, ..Default::default() })]

        #[test]
        fn a_file_holds_exactly_the_ranges_that_were_copied_into_it(
            edges in prop::collection::btree_set(0..INPUT_BYTES, 2..40),
            is_local: bool,
        ) {
            let input: Vec<u8> = (0..INPUT_BYTES).map(|position| (position % 251) as u8).collect();
            let ranges: Vec<_> = Vec::from_iter(edges).chunks_exact(2).map(|pair| pair[0]..pair[1]).collect();
            let mut expected = b"abc\0\0\0\0\0".to_vec();
            for range in ranges.iter().chain(&ranges) {
                expected.extend(&input[range.start as usize..range.end as usize]);
            }
            let directory = tempfile::tempdir().unwrap();
            let store = match is_local {
                true => Store::open(directory.path().to_str().unwrap(), &Default::default()).unwrap(),
                false => Store::new(Arc::new(InMemory::new()), "memory://", &Default::default()),
            };
            let written = tokio::runtime::Runtime::new().unwrap().block_on(async {
                store.put("input", input).await?;
                let part = Part::Copy(Source::open(&store, "input", None, 0).await?, ranges);
                let sink = Sink::create(&store, "output", 0, &Workers::default())?;
                sink.append_bytes("abc", 1).await?;
                sink.append(vec![part.clone(), part], 8).await?;
                sink.finish().await?;
                store.read("output").await
            });
            prop_assert!(written.unwrap() == expected);
        }
    }
}
