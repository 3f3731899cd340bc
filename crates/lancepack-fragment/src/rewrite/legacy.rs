//! Writes a legacy file, which interleaves its columns batch by batch, and so is written by rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use futures::{StreamExt, stream};
use lancepack_core::FileVersion;
use lancepack_store::{Workers, spawn};

use super::Slice;
use super::window::Window;
use crate::file::blobs;
use crate::ranges::row_count;
use crate::size::{RowSizes, total_bytes};
use crate::{Error, Field, FileWriter, FragmentReader, Result, blob};

/// A batch is in memory this many times at most: as pieces, joined, encoded into a buffer that grows, and beside the
/// batch before it, which is being written.
const COPIES: u64 = 5;
/// Other threads read this many pieces of a quarter of a page, while one thread encodes the batches.
const PIECES_AHEAD: usize = 2;

/// The length of the new file's batches, and the bytes of the largest.
///
/// All batches have one length, so it must suit the widest rows of the whole file before the first is written.
pub(crate) async fn batch_size(fields: &[Field], slices: &[Slice], workers: &Workers) -> Result<(u32, u64)> {
    let fields: Vec<_> = fields.iter().map(blobs::loaded_field).collect();
    let piece_bytes = workers.page_bytes() / 4;
    let mut sizes = [RowSizes::new(piece_bytes)];
    let mut largest_piece_bytes = piece_bytes;
    for slice in slices {
        workers.check()?;
        // Legacy files are not compressed, so a small one need not be opened.
        let is_known = slice.fragment.files.iter().all(|file| file.size_bytes.is_some());
        if is_known && slice.file_bytes() <= piece_bytes {
            sizes[0].push(slice.row_count(), slice.share_bytes());
            continue;
        }
        let reader = FragmentReader::open((*slice.fragment).clone()).await?;
        for piece in reader.batches(&fields, &slice.rows, piece_bytes).await? {
            sizes[0].push(row_count(&piece.rows), piece.decoded_bytes);
            largest_piece_bytes = largest_piece_bytes.max(piece.decoded_bytes);
        }
    }
    let rows: u64 = slices.iter().map(Slice::row_count).sum();
    let mut batch_rows = FileWriter::LEGACY_BATCH_ROWS.get() as u32;
    loop {
        let batch = |start| total_bytes(&sizes, start..start + u64::from(batch_rows));
        let largest = (0..rows).step_by(batch_rows as usize).map(batch).max().unwrap_or(0);
        // One huge row must be held whatever the length, so it is no reason for short batches.
        if largest <= workers.page_bytes() + largest_piece_bytes || batch_rows == 1 {
            return Ok((batch_rows, largest));
        }
        batch_rows /= 2;
    }
}

/// Reads rows with the bytes of their blobs, since a legacy file stores a blob as it does any other bytes.
pub(crate) async fn read(reader: &FragmentReader, fields: &[Field], rows: &[Range<u32>]) -> Result<Vec<ArrayRef>> {
    if reader.files.iter().all(|file| file.version == FileVersion::Legacy) {
        return reader.read(&Vec::from_iter(fields.iter().map(blobs::loaded_field)), rows).await;
    }
    let mut arrays = reader.read(fields, rows).await?;
    for (field, array) in fields.iter().zip(&mut arrays).filter(|(field, _)| field.has_blobs()) {
        *array = blob::load(reader, field, array).await?;
    }
    Ok(arrays)
}

/// Writes the rows of a window, and returns about how many bytes they had.
pub(super) async fn write(
    writer: &mut FileWriter,
    window: &Window,
    batch_bytes: u64,
    workers: &Workers,
) -> Result<u64> {
    let fields: Arc<[Field]> = writer.schema.fields().into();
    let loaded: Vec<_> = fields.iter().map(blobs::loaded_field).collect();
    let _memory = workers.reserve(COPIES * batch_bytes.max(workers.page_bytes()), "a batch of a legacy file").await?;
    let mut total_bytes = 0;
    for (reader, rows) in window {
        let pieces = reader.batches(&loaded, rows, workers.page_bytes() / 4).await?;
        // Huge rows are read one at a time.
        let ahead =
            if pieces.iter().all(|piece| piece.decoded_bytes <= workers.page_bytes() / 4) { PIECES_AHEAD } else { 1 };
        let (reader_of_pieces, fields_of_pieces) = (reader.clone(), fields.clone());
        let start = move |piece: crate::Batch| {
            let (reader, fields) = (reader_of_pieces.clone(), fields_of_pieces.clone());
            spawn(async move { Ok::<_, Error>((read(&reader, &fields, &piece.rows).await?, row_count(&piece.rows))) })
        };
        let mut pieces = stream::iter(pieces).map(start).buffered(ahead).boxed();
        while let Some(piece) = pieces.next().await {
            let (arrays, rows) = piece.map_err(|error| Error::WorkerFailed { message: error.to_string() })??;
            writer.write_arrays(arrays).await?;
            let bytes = reader.stored_row_bytes(&fields) * rows;
            workers.advance(bytes);
            total_bytes += bytes;
        }
    }
    Ok(total_bytes)
}
