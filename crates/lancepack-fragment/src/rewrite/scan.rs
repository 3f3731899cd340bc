//! Reads slices a batch at a time, with every thread.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use lancepack_store::{Store, Workers};

use super::Slice;
use super::window::Windows;
use crate::ranges::row_count;
use crate::{Field, FragmentReader, Result};

/// A batch and all that is made from it take about this many pages.
const PAGES_IN_MEMORY: u64 = 2;
/// The codec pays for each column in each batch, so a batch has this much of a column however many there are.
const LEAST_COLUMN_BYTES: u64 = 64;
/// A scan holds a batch as it was stored, as it was decoded, without its deleted rows, and as the caller copies it.
pub(crate) const SCAN_COPIES: u64 = 4;
/// A row that is larger than a page is copied whole by each step that would otherwise hold a part of a batch.
const COPIES_OF_HUGE_ROW: u64 = 16;

/// One batch of a slice, which has not been read yet.
pub(crate) struct Piece {
    pub reader: Arc<FragmentReader>,
    /// The position of the piece's slice.
    pub slice: usize,
    /// How many rows of all the slices come before the piece.
    pub first_row: u64,
    pub rows: Vec<Range<u32>>,
}

/// Runs `job` on each piece of `slices`, in any order. A job may hold `copies` of the piece's `fields`.
pub(crate) async fn for_each_piece<F: Future<Output = Result<()>> + Send + 'static>(
    directory: &Store,
    (fields, copies): (&[Field], u64),
    slices: &[Slice],
    workers: &Workers,
    job: impl Fn(Piece) -> F + Send + Sync + 'static,
) -> Result<()> {
    let shared = Arc::new((fields.to_vec(), workers.clone(), job));
    let columns = fields.iter().flat_map(Field::descendants).count() as u64;
    let target_bytes = (PAGES_IN_MEMORY * workers.page_bytes() / copies).max(LEAST_COLUMN_BYTES * columns);
    let mut windows = Windows::new(slices, directory, workers);
    let mut slice = 0;
    let mut first_row = 0;
    while !windows.is_empty() {
        let (window, _) = windows.next().await?;
        let state = shared.clone();
        let measure = async move |(reader, rows): (Arc<FragmentReader>, Arc<[_]>)| {
            reader.batches(&state.0, &rows, target_bytes).await.map(|batches| (reader, batches))
        };
        let mut pieces = Vec::new();
        for (reader, batches) in workers.map(workers.threads(), window, measure).await? {
            for batch in batches {
                let next_row = first_row + row_count(&batch.rows);
                let is_huge = batch.decoded_bytes > workers.page_bytes();
                let memory_bytes = batch.memory_bytes(if is_huge { copies.max(COPIES_OF_HUGE_ROW) } else { copies });
                pieces.push((memory_bytes, Piece { reader: reader.clone(), slice, first_row, rows: batch.rows }));
                first_row = next_row;
            }
            slice += 1;
        }
        let state = shared.clone();
        let run = async move |(memory_bytes, piece)| {
            let (_, workers, job) = &*state;
            let _memory = workers.reserve(memory_bytes, "a batch of whole rows").await?;
            job(piece).await
        };
        workers.map(workers.threads(), pieces, run).await?;
    }
    Ok(())
}

/// Gives `visit` each batch of `fields` in `slices`, after the number of rows that come before it. Batches come in any
/// order, and from several threads. `directory` is where most of the files are.
pub async fn scan(
    directory: &Store,
    fields: &[Field],
    slices: &[Slice],
    workers: &Workers,
    visit: impl Fn(u64, Vec<ArrayRef>) -> Result<()> + Send + Sync + 'static,
) -> Result<()> {
    let shared = Arc::new((fields.to_vec(), visit));
    let read = move |piece: Piece| {
        let shared = shared.clone();
        async move { shared.1(piece.first_row, piece.reader.read_survivors_of(&shared.0, &piece.rows).await?) }
    };
    for_each_piece(directory, (fields, SCAN_COPIES), slices, workers, read).await
}
