//! Opens the inputs of a rewrite a window at a time, so that memory does not grow with their number. In a bucket, later
//! windows are fetched while one is being written.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use futures::future::OptionFuture;
use lancepack_store::{ReadAhead, Source, Store, Workers};
use tokio::sync::oneshot;

use super::Slice;
use crate::file::REMOTE_TAIL_BYTES;
use crate::{DataFileRef, Error, FragmentFiles, FragmentReader, Result};

/// A file up to this size is read whole, in one request.
const LOCAL_PRELOAD_BYTES: u64 = 256 << 10;
const WINDOW_FILES: usize = 1024;
/// The memory for open files, and that for the small pages of remote ones, in pages.
const OPEN_PAGES: u64 = 4;
const KEPT_PAGES: u64 = 2;

/// Open fragments, each with the rows that are taken from it.
pub(super) type Window = Vec<(Arc<FragmentReader>, Arc<[Range<u32>]>)>;

type Readers = Vec<Arc<FragmentReader>>;

/// The slices of a rewrite that are still to come.
pub(super) struct Windows<'a> {
    /// Slices of one fragment that follow each other share its open files.
    runs: VecDeque<&'a [Slice]>,
    /// The fragments of `runs` pass through two steps, each of which has memory for only so many of them.
    opening: ReadAhead<Readers, Error>,
    fetching: ReadAhead<Readers, Error>,
    at_once: usize,
    workers: &'a Workers,
}

impl<'a> Windows<'a> {
    pub(super) fn new(slices: &'a [Slice], directory: &Store, workers: &'a Workers) -> Self {
        let runs = VecDeque::from_iter(slices.chunk_by(|a, b| Arc::ptr_eq(&a.fragment, &b.fragment)));
        let at_once = directory.concurrency(workers.threads());
        let (preload_bytes, tail_bytes) =
            if directory.is_local() { (LOCAL_PRELOAD_BYTES, 0) } else { (workers.page_bytes(), REMOTE_TAIL_BYTES) };
        let resident_bytes = |file: &DataFileRef| match (file.size_bytes, file.field_ids.len() as u64) {
            (Some(size), fields) if size > preload_bytes => tail_bytes + 256 * fields + size / 4096,
            (size, fields) => size.unwrap_or(preload_bytes) + 64 * fields,
        };
        let fragments = runs.iter().map(|run| run[0].fragment.clone());
        let weighed = fragments.map(|fragment| (fragment.files.iter().map(resident_bytes).sum(), fragment));
        let open = async move |(fragment, is_last): (Arc<FragmentFiles>, Option<oneshot::Sender<()>>)| {
            drop(is_last);
            FragmentReader::open_preloading((*fragment).clone(), preload_bytes).await.map(Arc::new)
        };
        let mut opening = ReadAhead::new(workers);
        let mut earlier = None;
        for (bytes, fragments) in groups(weighed, OPEN_PAGES * workers.page_bytes()) {
            // A group waits until the last fragment of the group before has begun, or all would arrive at the very end.
            let (last, begun) = oneshot::channel();
            let mut fragments = Vec::from_iter(fragments.into_iter().map(|fragment| (fragment, None)));
            fragments.last_mut().expect("no group is empty").1 = Some(last);
            let (workers, earlier) = (workers.clone(), OptionFuture::from(earlier.replace(begun)));
            opening.push(bytes, async move {
                earlier.await;
                workers.map(at_once, fragments, open).await
            });
        }
        Self { runs, opening, fetching: ReadAhead::new(workers), at_once, workers }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// As many of the next slices as fit in a task's share of memory, and the stored bytes of their rows.
    pub(super) async fn next(&mut self) -> Result<(Window, u64)> {
        if self.fetching.is_empty() {
            let readers = self.opening.next().await?.expect("each run is opened");
            self.fetch_small_pages(readers);
        }
        let readers = self.fetching.next().await?.expect("each open fragment is fetched from");
        let mut window = Window::new();
        let mut bytes = 0;
        for (run, reader) in self.runs.drain(..readers.len()).zip(readers) {
            let rows = |slice: &Slice| slice.rows.iter().filter(|range| !range.is_empty()).cloned().collect();
            window.extend(run.iter().map(|slice| (reader.clone(), rows(slice))));
            bytes += run.iter().map(Slice::share_bytes).sum::<u64>();
        }
        Ok((window, bytes))
    }

    /// Cuts open fragments into windows whose small pages fit in memory, and starts to fetch those.
    ///
    /// Each column would otherwise need a request of its own to each remote file.
    fn fetch_small_pages(&mut self, readers: Readers) {
        let most_bytes = KEPT_PAGES * self.workers.page_bytes();
        let weighed = readers.into_iter().map(|reader| {
            let share_bytes = most_bytes / reader.files.len().max(1) as u64;
            let remote = reader.files.iter().filter(|file| file.source.is_remote());
            let files =
                Vec::from_iter(remote.map(|file| (file.source.clone(), file.spans_of_small_pages(share_bytes))));
            (files.iter().flat_map(|(_, spans)| spans).map(|span| span.end - span.start).sum(), (reader, files))
        });
        for (bytes, group) in groups(weighed, most_bytes) {
            let (readers, files): (Readers, Vec<_>) = group.into_iter().unzip();
            let (workers, at_once) = (self.workers.clone(), self.at_once);
            let fetch = async |(source, spans): (Source, Vec<_>)| source.keep(&spans).await;
            self.fetching
                .push(bytes, async move { workers.map(at_once, files.concat(), fetch).await.map(|_| readers) });
        }
    }
}

/// Cuts items, each given with its bytes, into groups of at most `most_bytes`. A larger item is a group by itself.
fn groups<T>(items: impl Iterator<Item = (u64, T)>, most_bytes: u64) -> Vec<(u64, Vec<T>)> {
    let mut groups: Vec<(u64, Vec<T>)> = Vec::new();
    for (bytes, item) in items {
        match groups.last_mut() {
            Some((sum, group)) if sum.saturating_add(bytes) <= most_bytes && group.len() < WINDOW_FILES => {
                *sum += bytes;
                group.push(item);
            }
            _ => groups.push((bytes, vec![item])),
        }
    }
    groups
}
