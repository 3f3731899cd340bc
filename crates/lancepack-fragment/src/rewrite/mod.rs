//! Writes chosen rows of many fragments into one new data file.
//!
//! Inputs are opened a window at a time, and each column works through a window by itself, so memory follows
//! neither the number of files nor the number of columns.

mod check;
mod column;
mod inputs;
mod items;
pub(crate) mod legacy;
mod request;
mod scan;
mod split;
mod window;

use std::num::NonZeroUsize;
use std::sync::Arc;

use lancepack_core::FileVersion;
use lancepack_store::{Sink, Store, Workers};
use tokio::sync::Semaphore;

pub use self::check::check_rewrite;
pub use self::request::{PathBytes, RewriteOptions, Slice};
pub use self::scan::scan;
pub(crate) use self::scan::{Piece, SCAN_COPIES, for_each_piece};
pub use self::split::{dictionary_cuts, dictionary_file_rows};
use self::window::Windows;
use crate::blob::Sidecars;
use crate::ranges::row_count;
use crate::{Field, FileWriter, Result, Schema, WrittenFile};

/// In a bucket, this many columns for each thread fetch their pages while they wait for their turn.
const REMOTE_COLUMNS_PER_THREAD: usize = 4;

/// Writes the fields of `schema` for the rows of `slices`, in order, to a new file in `directory`.
///
/// Blobs get new sidecars beside it. On failure the files written so far stay; pass the directory of an
/// [`UndoLog`](lancepack_store::UndoLog) to remove them. Rows whose dictionary values do not fit in one file are an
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
    let expected_bytes = slices.iter().map(Slice::share_bytes).sum();
    let write = |sink| write(sink, directory, path, schema, slices, options, workers);
    // A second attempt could give a sidecar's name to other blobs, while a request of the first is still under way.
    match schema.all_fields().any(Field::is_blob_v2) {
        true => write(Sink::create(directory, path, expected_bytes, workers)?).await,
        false => Sink::copying(directory, path, expected_bytes, workers, write).await,
    }
}

async fn write(
    sink: Sink,
    directory: &Store,
    path: &str,
    schema: &Schema,
    slices: &[Slice],
    options: &RewriteOptions,
    workers: &Workers,
) -> Result<(WrittenFile, PathBytes)> {
    let copies_managed = options.scrubs || options.copies_managed_blobs;
    let sidecars = Arc::new(Sidecars::new(directory, path, sink.clone(), copies_managed, workers));
    let mut writer =
        FileWriter::with_sink(sink, path, schema.clone(), options.version, workers, !options.reencode_only)?;
    let mut legacy_batch_bytes = 0;
    if options.version == FileVersion::Legacy {
        let (rows, bytes) = legacy::batch_size(schema.fields(), slices, workers).await?;
        writer.set_legacy_batch_rows(NonZeroUsize::new(rows as usize).expect("a batch has a row"));
        legacy_batch_bytes = bytes;
    }
    let rows = slices.iter().map(Slice::row_count).sum();
    let output = Arc::new(inputs::Output::new(schema, options, rows, &writer.sink));
    let columns_at_once = workers.threads() * if directory.is_local() { 1 } else { REMOTE_COLUMNS_PER_THREAD };
    let mut windows = Windows::new(slices, directory, workers);
    let mut paths = PathBytes::default();
    while !windows.is_empty() {
        let (window, input_bytes) = windows.next().await?;
        if options.version == FileVersion::Legacy {
            paths.reencode += legacy::write(&mut writer, &window, legacy_batch_bytes, workers).await?;
            continue;
        }
        writer.rows += window.iter().map(|(_, rows)| row_count(rows)).sum::<u64>();
        let job = Arc::new(column::WindowRewrite {
            window,
            output: output.clone(),
            sidecars: sidecars.clone(),
            workers: workers.clone(),
            max_buffered_bytes: if windows.is_empty() { 0 } else { writer.max_buffered_bytes },
            input_bytes,
            turns: Semaphore::new(workers.threads()),
        });
        let columns = std::mem::take(&mut writer.columns);
        let run = move |(index, column)| job.clone().run(index, column);
        for (index, column, bytes) in workers.map(columns_at_once, columns, run).await? {
            writer.columns.push((index, column));
            paths += bytes;
        }
    }
    sidecars.finish().await?;
    Ok((writer.finish().await?, paths))
}
