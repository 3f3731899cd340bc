//! A file that is being written, from memory and straight from other files.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tokio::sync::Mutex;

use crate::local_file::LocalFile;
use crate::part::{SEGMENT_BYTES, Segment};
use crate::upload::{Copying, SMALLEST_COPIED_BYTES, Upload};
use crate::{Part, Result, Source, Store, Workers};

/// A new file. Clones share it, and may append at the same time.
#[derive(Clone)]
pub struct Sink {
    fsync: bool,
    may_copy: bool,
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
        Self::start(store, path, expected_bytes, Copying::Off, workers)
    }

    /// [Creates](Self::create) a file, which `write` fills and finishes. An S3 store copies the long ranges of its
    /// other files into it by itself.
    ///
    /// Not every store that imitates S3 can do that, and some say so only at the end. Then `write` is called again, for
    /// an ordinary upload, and the store is not asked any more.
    pub async fn copying<T, F: Future<Output = Result<T>>>(
        store: &Store,
        path: &str,
        expected_bytes: u64,
        workers: &Workers,
        write: impl Fn(Self) -> F,
    ) -> Result<T> {
        let copying = if store.copies_parts().load(Relaxed) { Copying::Allowed } else { Copying::Off };
        let sink = Self::start(store, path, expected_bytes, copying, workers)?;
        let outcome = write(sink.clone()).await;
        let (Err(error), Target::Remote(upload)) = (&outcome, &sink.target) else { return outcome };
        let mut upload = upload.lock().await;
        if upload.copying != Copying::Refused || workers.check().is_err() {
            return outcome;
        }
        tracing::info!(%error, "the store does not copy parts of files itself");
        store.copies_parts().store(false, Relaxed);
        upload.abort();
        let outcome = write(Self::create(store, path, expected_bytes, workers)?).await;
        store.tidied_up().await;
        // If this has failed too, copying was not the cause.
        outcome.inspect_err(|_| store.copies_parts().store(true, Relaxed))
    }

    fn start(store: &Store, path: &str, expected_bytes: u64, copying: Copying, workers: &Workers) -> Result<Self> {
        let path = store.resolve_new(path)?;
        let target = match store.on_disk(&path) {
            Some(path) => Target::Local(Arc::new(LocalFile::create(store.new_on_disk(path), workers.page_bytes())?)),
            None => Target::Remote(Arc::new(Mutex::new(Upload::new(store, path, expected_bytes, copying, workers)))),
        };
        Ok(Self { fsync: store.options().fsync, may_copy: copying != Copying::Off, workers: workers.clone(), target })
    }

    /// How long a range of another file must be for the store to copy it by itself, if it may do that at all.
    pub fn smallest_copied_bytes(&self) -> Option<u64> {
        self.may_copy.then_some(SMALLEST_COPIED_BYTES)
    }

    /// Writes a copy of all of `source` to `path`, and returns its size.
    pub async fn copy_whole(source: Source, store: &Store, path: &str, workers: &Workers) -> Result<u64> {
        let whole = &Part::Copy(source.clone(), Vec::from([0..source.size_bytes(); 1]));
        let write = |sink: Self| async move {
            sink.append(vec![whole.clone()], 1).await?;
            sink.finish().await
        };
        Self::copying(store, path, source.size_bytes(), workers, write).await
    }

    /// Appends bytes from memory, and returns their position.
    pub async fn append_bytes(&self, bytes: impl Into<Bytes>, alignment: u64) -> Result<u64> {
        self.append(vec![Part::Bytes(bytes.into())], alignment).await
    }

    /// Appends `parts` as one run of bytes at a multiple of `alignment`, and returns its position.
    ///
    /// A range of a remote file is read later, so a failure to read it may come from any later call.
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
            Target::Remote(upload) => {
                let mut upload = upload.lock().await;
                let position = upload.size_bytes().next_multiple_of(alignment);
                let padding = Part::Bytes(vec![0; (position - upload.size_bytes()) as usize].into());
                for part in std::iter::once(padding).chain(parts) {
                    upload.push(part, &self.workers).await?;
                }
                Ok(position)
            }
        }
    }

    /// Completes the file, durably, and returns its size.
    pub async fn finish(&self) -> Result<u64> {
        match &self.target {
            Target::Local(file) => file.finish(self.fsync),
            Target::Remote(upload) => upload.lock().await.finish(&self.workers).await,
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
