//! The parts of remote files that are kept in memory, so that reading them needs no request.

use std::ops::Range;
use std::sync::RwLock;

use bytes::Bytes;
use futures::FutureExt;

use super::Source;
use crate::content::{Access, Content};
use crate::download::{all_of, download};
use crate::{Reserved, Result, Store, Workers};

/// A whole file is fetched in pieces of this size, side by side.
const PIECE_BYTES: usize = 4 << 20;

/// Keeps all of a remote file in memory until it is dropped.
#[derive(Debug)]
pub struct KeptWhole {
    source: Source,
    _memory: Reserved,
}

impl Drop for KeptWhole {
    fn drop(&mut self) {
        self.source.forget(&[0..self.source.size_bytes(); 1]);
    }
}

impl Source {
    /// Opens a file that never changes, and fetches its last `end_bytes`. Until the result is dropped, whoever opens or
    /// reads that file in the store gets what has been fetched, without a request.
    pub async fn share(store: &Store, path: &str, end_bytes: u64) -> Result<Self> {
        let source = Self::open(store, path, None, end_bytes).await?;
        store.shared_files().insert(source.path().clone(), &source.0.content);
        Ok(source)
    }

    /// Whether reading `ranges` takes a request to an object store.
    pub(crate) fn needs_request(&self, ranges: &[Range<u64>]) -> bool {
        self.is_remote() && ranges.iter().any(|range| self.kept(range).is_none())
    }

    /// This remote file, without the parts of it that are in memory.
    pub(crate) fn without_kept(&self) -> Self {
        let content = Content { size_bytes: self.size_bytes(), access: Access::Remote(RwLock::default()) };
        Self::new(self.store(), self.path().clone(), content.into())
    }

    /// Fetches ascending `ranges` of a remote file now, so that later reads inside any of them need no request. Returns
    /// the spans that it has fetched.
    pub async fn keep(&self, ranges: &[Range<u64>]) -> Result<Vec<Range<u64>>> {
        let Access::Remote(kept) = &self.0.content.access else { return Ok(Vec::new()) };
        let missing: Vec<_> = ranges.iter().filter(|range| self.kept(range).is_none()).cloned().collect();
        let spans = Vec::from_iter(self.coalesce(&missing)?.into_iter().map(|(span, _)| span));
        let fetched = all_of(spans.iter().map(|span| self.read(span.clone()).boxed()).collect()).await?;
        kept.write().expect("extending cannot panic").extend(spans.iter().map(|span| span.start).zip(fetched));
        Ok(spans)
    }

    /// Fetches all of a remote file now, if `workers` have spare memory for it.
    pub async fn keep_whole(&self, workers: &Workers) -> Result<Option<KeptWhole>> {
        let Access::Remote(kept) = &self.0.content.access else { return Ok(None) };
        let Some(_memory) = workers.spare().try_take_for_reading(self.size_bytes()) else { return Ok(None) };
        let mut bytes = vec![0; self.size_bytes() as usize];
        let pieces = bytes.chunks_mut(PIECE_BYTES).zip((0u64..).step_by(PIECE_BYTES));
        let fetches = pieces.map(|(into, start)| {
            async move { download(self.remote(), &[start..start + into.len() as u64; 1], into).await }.boxed()
        });
        all_of(fetches.collect()).await?;
        kept.write().expect("extending cannot panic").push((0, bytes.into()));
        Ok(Some(KeptWhole { source: self.clone(), _memory }))
    }

    /// Frees the spans that [`keep`](Self::keep) has returned.
    pub fn forget(&self, spans: &[Range<u64>]) {
        if let Access::Remote(kept) = &self.0.content.access {
            let is_wanted = |(start, bytes): &(u64, Bytes)| !spans.contains(&(*start..start + bytes.len() as u64));
            kept.write().expect("extending cannot panic").retain(is_wanted);
        }
    }

    pub(super) fn kept(&self, range: &Range<u64>) -> Option<Bytes> {
        let Access::Remote(kept) = &self.0.content.access else { return None };
        let kept = kept.read().expect("extending cannot panic");
        let (start, bytes) =
            kept.iter().find(|(start, bytes)| *start <= range.start && range.end <= start + bytes.len() as u64)?;
        Some(bytes.slice((range.start - start) as usize..(range.end - start) as usize))
    }
}
