//! Opens the inputs of a rewrite a window at a time, so that memory does not grow with their number.

use std::ops::Range;
use std::sync::Arc;

use super::Slice;
use crate::{FragmentReader, Result, Store, Workers};

/// A file up to this size is read whole, in one request.
const LOCAL_PRELOAD_BYTES: u64 = 256 << 10;
const WINDOW_FILES: usize = 1024;

/// Open fragments, each with the rows that are taken from it.
pub(super) type Window = Vec<(Arc<FragmentReader>, Arc<[Range<u32>]>)>;

/// Opens as many of the leading slices as fit in a task's share of memory.
pub(super) async fn open_window(rest: &mut &[Slice], directory: &Store, workers: &Workers) -> Result<Window> {
    let preload_bytes = if directory.is_local() { LOCAL_PRELOAD_BYTES } else { workers.page_bytes() };
    let resident_bytes = |slice: &Slice| -> u64 {
        let of_file = |file: &crate::DataFileRef| match file.size_bytes {
            Some(size) if size > preload_bytes => 256 * file.field_ids.len() as u64 + size / 4096,
            size => size.unwrap_or(preload_bytes),
        };
        slice.fragment.files.iter().map(of_file).sum()
    };
    // Slices of one fragment that follow each other share its open files.
    let mut runs: Vec<&[Slice]> = Vec::new();
    let mut bytes = 0;
    for run in rest.chunk_by(|a, b| Arc::ptr_eq(&a.fragment, &b.fragment)).take(WINDOW_FILES) {
        bytes += resident_bytes(&run[0]);
        if bytes > 4 * workers.page_bytes() && !runs.is_empty() {
            break;
        }
        runs.push(run);
    }
    *rest = &rest[runs.iter().map(|run| run.len()).sum()..];
    let fragments = runs.iter().map(|run| (*run[0].fragment).clone()).collect();
    let open =
        move |fragment| async move { FragmentReader::open_preloading(fragment, preload_bytes).await.map(Arc::new) };
    let readers = workers.map(directory.concurrency(workers.threads()), fragments, open).await?;
    let pair = |(run, reader): (&[Slice], Arc<FragmentReader>)| -> Vec<_> {
        let rows = |slice: &Slice| slice.rows.iter().filter(|range| !range.is_empty()).cloned().collect();
        run.iter().map(|slice| (reader.clone(), rows(slice))).collect()
    };
    Ok(runs.into_iter().zip(readers).flat_map(pair).collect())
}
