//! Opens the inputs of a rewrite a window at a time, so that memory does not grow with their number.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use lancepack_store::{Source, Store, Workers};

use super::Slice;
use crate::file::REMOTE_TAIL_BYTES;
use crate::{DataFileRef, FragmentReader, Result};

/// A file up to this size is read whole, in one request.
const LOCAL_PRELOAD_BYTES: u64 = 256 << 10;
const WINDOW_FILES: usize = 1024;
/// The memory for open files, and that for the small pages of remote ones, in pages.
const OPEN_PAGES: u64 = 4;
const KEPT_PAGES: u64 = 2;

/// Open fragments, each with the rows that are taken from it.
pub(super) type Window = Vec<(Arc<FragmentReader>, Arc<[Range<u32>]>)>;

/// The slices of a rewrite that are still to come.
pub(super) struct Windows<'a> {
    unopened: &'a [Slice],
    /// Slices of one fragment that follow each other share its open files.
    opened: VecDeque<(&'a [Slice], Arc<FragmentReader>)>,
    directory: &'a Store,
    workers: &'a Workers,
}

impl<'a> Windows<'a> {
    pub(super) fn new(slices: &'a [Slice], directory: &'a Store, workers: &'a Workers) -> Self {
        Self { unopened: slices, opened: VecDeque::new(), directory, workers }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unopened.is_empty() && self.opened.is_empty()
    }

    /// As many of the next slices as fit in a task's share of memory, and the stored bytes of their rows.
    pub(super) async fn next(&mut self) -> Result<(Window, u64)> {
        if self.opened.is_empty() {
            self.open_more().await?;
        }
        let count = self.fetch_small_pages().await?;
        let mut window = Window::new();
        let mut bytes = 0;
        for (run, reader) in self.opened.drain(..count) {
            let rows = |slice: &Slice| slice.rows.iter().filter(|range| !range.is_empty()).cloned().collect();
            window.extend(run.iter().map(|slice| (reader.clone(), rows(slice))));
            bytes += run.iter().map(Slice::share_bytes).sum::<u64>();
        }
        Ok((window, bytes))
    }

    async fn open_more(&mut self) -> Result<()> {
        let is_local = self.directory.is_local();
        let preload_bytes = if is_local { LOCAL_PRELOAD_BYTES } else { self.workers.page_bytes() };
        let tail_bytes = if is_local { 0 } else { REMOTE_TAIL_BYTES };
        let resident_bytes = |file: &DataFileRef| match (file.size_bytes, file.field_ids.len() as u64) {
            (Some(size), fields) if size > preload_bytes => tail_bytes + 256 * fields + size / 4096,
            (size, fields) => size.unwrap_or(preload_bytes) + 64 * fields,
        };
        let mut runs: Vec<&[Slice]> = Vec::new();
        let mut bytes = 0;
        for run in self.unopened.chunk_by(|a, b| Arc::ptr_eq(&a.fragment, &b.fragment)).take(WINDOW_FILES) {
            bytes += run[0].fragment.files.iter().map(resident_bytes).sum::<u64>();
            if bytes > OPEN_PAGES * self.workers.page_bytes() && !runs.is_empty() {
                break;
            }
            runs.push(run);
        }
        self.unopened = &self.unopened[runs.iter().map(|run| run.len()).sum()..];
        let fragments = runs.iter().map(|run| (*run[0].fragment).clone()).collect();
        let open =
            move |fragment| async move { FragmentReader::open_preloading(fragment, preload_bytes).await.map(Arc::new) };
        let readers = self.workers.map(self.at_once(), fragments, open).await?;
        self.opened.extend(runs.into_iter().zip(readers));
        Ok(())
    }

    /// Fetches the small pages of the leading open fragments, and returns how many of those there was room for.
    ///
    /// Each column would otherwise wait for a request of its own to each remote file.
    async fn fetch_small_pages(&self) -> Result<usize> {
        let most_bytes = KEPT_PAGES * self.workers.page_bytes();
        let mut wanted: Vec<(Source, Vec<Range<u64>>)> = Vec::new();
        let mut bytes = 0;
        let mut count = 0;
        for (_, reader) in &self.opened {
            let share_bytes = most_bytes / reader.files.len().max(1) as u64;
            let remote = reader.files.iter().filter(|file| file.source.is_remote());
            let files: Vec<_> =
                remote.map(|file| (file.source.clone(), file.spans_of_small_pages(share_bytes))).collect();
            bytes += files.iter().flat_map(|(_, spans)| spans).map(|span| span.end - span.start).sum::<u64>();
            if bytes > most_bytes && count > 0 {
                break;
            }
            wanted.extend(files);
            count += 1;
        }
        let fetch = |(source, spans): (Source, Vec<_>)| async move { source.keep(&spans).await };
        self.workers.map(self.at_once(), wanted, fetch).await?;
        Ok(count)
    }

    fn at_once(&self) -> usize {
        self.directory.concurrency(self.workers.threads())
    }
}
