//! Writes chosen rows of many fragments into one new data file.
//!
//! Inputs are opened a window at a time, and each column works through a window by itself, so memory follows
//! neither the number of files nor the number of columns.

mod check;
mod column;
mod legacy;
pub(crate) mod splice;
mod split;

use std::num::NonZeroUsize;
use std::ops::{AddAssign, Range};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::check::check_rewrite;
pub use self::split::dictionary_cuts;
use crate::blob::Sidecars;
use crate::store::Sink;
use crate::{FileVersion, FileWriter, FragmentFiles, FragmentReader, Result, Schema, Store, Workers, WrittenFile};

/// A file up to this size is read whole, in one request.
const LOCAL_PRELOAD_BYTES: u64 = 256 << 10;
const WINDOW_FILES: usize = 1024;

/// Some rows of one fragment.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Slice {
    /// The fragment's files.
    pub fragment: Arc<FragmentFiles>,
    /// Ascending ranges of physical rows that do not overlap.
    pub rows: Vec<Range<u32>>,
}

impl Slice {
    /// The given rows of a fragment.
    pub fn new(fragment: impl Into<Arc<FragmentFiles>>, rows: Vec<Range<u32>>) -> Self {
        Self { fragment: fragment.into(), rows }
    }

    /// How many rows the slice has.
    pub fn row_count(&self) -> u64 {
        self.rows.iter().map(|range| range.len() as u64).sum()
    }

    fn file_bytes(&self) -> u64 {
        self.fragment.files.iter().filter_map(|file| file.size_bytes).sum()
    }

    /// The share of the fragment's bytes that the slice's rows take.
    fn share_bytes(&self) -> u64 {
        (u128::from(self.file_bytes()) * u128::from(self.row_count()) / u128::from(self.fragment.physical_rows.max(1)))
            as u64
    }
}

/// How to write the new file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RewriteOptions {
    /// The new file's version.
    pub version: FileVersion,
    /// Sends everything through the reference codec. The fast paths are tested against this.
    pub reencode_only: bool,
}

impl RewriteOptions {
    /// Writes `version`, by the fastest path for each column.
    pub fn new(version: FileVersion) -> Self {
        Self { version, reencode_only: false }
    }
}

/// How many input bytes took each path.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PathBytes {
    /// Copied as they were, blobs included.
    pub splice: u64,
    /// Filtered and chunked again by our own kernels.
    pub repack: u64,
    /// Decoded to Arrow and encoded again.
    pub reencode: u64,
}

impl AddAssign for PathBytes {
    fn add_assign(&mut self, other: Self) {
        self.splice += other.splice;
        self.repack += other.repack;
        self.reencode += other.reencode;
    }
}

/// The parts of ascending `rows` that fall in `span`, counted from its start.
pub(crate) fn within(rows: &[Range<u32>], span: Range<u32>) -> impl Iterator<Item = Range<u32>> + '_ {
    let rows = &rows[rows.partition_point(|range| range.end <= span.start)..];
    let overlapping = rows.iter().take_while(move |range| range.start < span.end);
    overlapping.map(move |range| range.start.max(span.start) - span.start..range.end.min(span.end) - span.start)
}

/// Open slices.
type Window = Vec<(Arc<FragmentReader>, Vec<Range<u32>>)>;

/// Writes the fields of `schema` for the rows of `slices`, in order, to a new file in `directory`.
///
/// Blobs get new sidecars beside it. On failure the files written so far stay; pass a
/// [`tracked`](Store::tracked) directory to remove them. Rows whose dictionary values do not fit in one file are an
/// error, which [`dictionary_cuts`] avoids.
pub async fn rewrite(
    directory: &Store,
    path: &str,
    schema: &Schema,
    slices: &[Slice],
    options: &RewriteOptions,
    workers: &Workers,
) -> Result<(WrittenFile, PathBytes)> {
    for Slice { fragment, rows } in slices {
        let bounds = rows.iter().flat_map(|range| [range.start, range.end]).chain([fragment.physical_rows]);
        assert!(bounds.is_sorted(), "a slice's rows must ascend and lie inside its fragment");
    }
    FileWriter::check(schema, options.version)?;
    let sink = Sink::create(directory, path, slices.iter().map(Slice::share_bytes).sum(), workers)?;
    let sidecars = Arc::new(Sidecars::new(directory, path, sink.clone(), workers));
    let mut writer = FileWriter::over(sink, path, schema.clone(), options.version, workers, !options.reencode_only)?;
    let mut legacy_batch_bytes = 0;
    if options.version == FileVersion::Legacy {
        let (rows, bytes) = legacy::batch_size(schema.fields(), slices, workers).await?;
        writer.set_legacy_batch_rows(NonZeroUsize::new(rows as usize).expect("a batch has a row"));
        legacy_batch_bytes = bytes;
    }
    let (mut rest, mut paths) = (slices, PathBytes::default());
    while !rest.is_empty() {
        let window = open_window(&mut rest, directory, workers).await?;
        if options.version == FileVersion::Legacy {
            paths.reencode += legacy::write(&mut writer, &window, legacy_batch_bytes, workers).await?;
            continue;
        }
        writer.rows += window.iter().flat_map(|(_, rows)| rows).map(|range| range.len() as u64).sum::<u64>();
        let job = Arc::new(column::Job {
            window,
            schema: schema.clone(),
            options: options.clone(),
            sidecars: sidecars.clone(),
            workers: workers.clone(),
            carry_bytes: if rest.is_empty() { 0 } else { writer.carry_bytes },
        });
        let columns = std::mem::take(&mut writer.columns);
        let run = move |(index, column)| job.clone().run(index, column);
        for (index, column, bytes) in workers.map(workers.threads(), columns, run).await? {
            writer.columns.push((index, column));
            paths += bytes;
        }
    }
    sidecars.finish().await?;
    Ok((writer.finish().await?, paths))
}

/// Opens as many of the leading slices as fit in a task's share of memory.
async fn open_window(rest: &mut &[Slice], directory: &Store, workers: &Workers) -> Result<Window> {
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
