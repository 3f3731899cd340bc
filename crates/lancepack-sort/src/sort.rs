//! Takes rows through the external sort. A record's key ends in the row's old position, and its value is the row.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::{Array, ArrayRef, make_array};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use lancepack_core::{Error, Result};
use lancepack_fragment::{
    CarriedRows, PathBytes, ReorderedFile, Reordering, RewriteOptions, Schema, Slice, Turn, WrittenFile,
};
use lancepack_rows::{Permutation, PermutationBuilder};
use lancepack_store::{Sorted, Sorter, Store, Workers};

use crate::Order;
use crate::curve::Curve;
use crate::records::{Decoder, Encoder};

/// A batch is in memory as records, as arrays, in an open page and as the encoder's copies of that.
const COPIES: u64 = 5;
/// A row that is a batch by itself is also held by the merge, beside the next keys.
const COPIES_OF_HUGE_ROW: u64 = 8;

/// What a sort wrote.
#[derive(Debug)]
pub struct SortedFiles {
    /// The files, in the order of their rows.
    pub files: Vec<WrittenFile>,
    /// Where each written row was among the rows of the input slices.
    pub permutation: Permutation,
    /// How many bytes took each path.
    pub paths: PathBytes,
}

/// Writes the fields of `schema` for the rows of `slices` to new files in `directory`, in `order`. `outputs` are the
/// path and the number of rows of each. They must add up to those of the slices, and to fewer than 2³².
///
/// The sort uses all the threads and memory of `workers`. On failure the files written so far stay; pass the directory
/// of an [`UndoLog`](lancepack_store::UndoLog) to remove them. A file with more dictionary values than their keys can
/// number is an error.
pub async fn sort(
    directory: &Store,
    outputs: &[(String, u32)],
    schema: &Schema,
    slices: &[Slice],
    order: &Order,
    options: &RewriteOptions,
    workers: &Workers,
) -> Result<SortedFiles> {
    let rows: u64 = slices.iter().map(Slice::row_count).sum();
    let output_rows = outputs.iter().try_fold(0u32, |sum, (_, rows)| sum.checked_add(*rows));
    assert_eq!(output_rows.map(u64::from), Some(rows), "the outputs have the rows of the slices");
    let reordering = Reordering::prepare(directory, schema, &order.columns(), slices, options, workers).await?;
    let curve = if order.is_clustered() { Some(Curve::sample(directory, order, slices, workers).await?) } else { None };
    let input = Arc::new(Input {
        order: order.clone(),
        curve,
        workers: workers.clone(),
        idle_sorters: Mutex::default(),
        largest_row_bytes: 0.into(),
    });
    let shared = input.clone();
    reordering.read(move |rows| shared.add(&rows)).await?;
    let sorters = std::mem::take(&mut *lock(&input.idle_sorters));
    let memory_bytes = (COPIES * workers.page_bytes()).max(COPIES_OF_HUGE_ROW * input.largest_row_bytes.load(Relaxed));
    // The merge starts before the first batch has reserved its memory.
    workers.budget().check(memory_bytes, "a batch of sorted rows")?;
    let merge =
        Merge { sorted: Sorter::finish_together(sorters)?, permutation: PermutationBuilder::new(workers), file: None };
    let output = Arc::new(Output {
        merge: Mutex::new(merge),
        types: reordering.carried_types(),
        memory_bytes,
        workers: workers.clone(),
    });
    let mut files = Vec::new();
    let mut paths = PathBytes::default();
    for (path, rows) in outputs {
        let (file, bytes) = output.fill(reordering.create_file(path, *rows)?, *rows).await?.finish().await?;
        assert_eq!(file.rows, u64::from(*rows), "a file has the rows that it was given");
        files.push(file);
        paths += bytes;
    }
    let permutation =
        std::mem::replace(&mut lock(&output.merge).permutation, PermutationBuilder::new(workers)).finish();
    Ok(SortedFiles { files, permutation, paths })
}

/// A thread that panics is reported by the workers, so the others need not panic too.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unsortable(error: ArrowError) -> Error {
    Error::UnsupportedFile { file: "the table".into(), feature: format!("rows that cannot be sorted ({error})") }
}

/// Turns rows into records, and feeds them to one sorter for each thread.
struct Input {
    order: Order,
    curve: Option<Curve>,
    workers: Workers,
    idle_sorters: Mutex<Vec<Sorter>>,
    largest_row_bytes: AtomicU64,
}

impl Input {
    fn add(&self, rows: &CarriedRows) -> Result<()> {
        let keys = self.order.keys.iter().zip(&rows.keys).map(|(key, column)| key.encode(column));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let encoders: Result<Vec<_>, _> = rows.columns.iter().map(|column| Encoder::new(&column.to_data())).collect();
        let encoders = encoders.map_err(unsortable)?;
        let mut sorter = lock(&self.idle_sorters).pop().unwrap_or_else(|| self.workers.sorter());
        let mut key = Vec::new();
        let mut value = Vec::new();
        let mut point = Vec::new();
        let mut largest_bytes = 0;
        for row in 0..keys[0].num_rows() {
            key.clear();
            if let Some(curve) = &self.curve {
                curve.push_distance(&keys, row, &mut point, &mut key);
            }
            keys.iter().for_each(|values| key.extend_from_slice(values.row(row).data()));
            key.extend((rows.first_row as u32 + row as u32).to_be_bytes());
            value.clear();
            encoders.iter().for_each(|encoder| encoder.write(row..row + 1, &mut value));
            largest_bytes = largest_bytes.max(key.len() + value.len());
            sorter.push(&key, &value)?;
        }
        self.largest_row_bytes.fetch_max(largest_bytes as u64, Relaxed);
        lock(&self.idle_sorters).push(sorter);
        Ok(())
    }
}

/// Writes the sorted records to files. Each thread takes the next batch of records in turn, and then decodes and writes
/// it by itself.
struct Output {
    merge: Mutex<Merge>,
    types: Vec<DataType>,
    /// What writing one batch takes.
    memory_bytes: u64,
    workers: Workers,
}

struct Merge {
    sorted: Sorted,
    permutation: PermutationBuilder,
    /// The file that is being written, and how many more rows it takes.
    file: Option<(ReorderedFile, u32)>,
}

impl Merge {
    /// Puts the next rows of the file into `records`, and returns the turn to write them in, unless there are none.
    fn next_batch(&mut self, records: &mut Vec<u8>, target_bytes: usize) -> Result<Option<Turn>> {
        let Some((file, rows_left @ 1..)) = &mut self.file else { return Ok(None) };
        records.clear();
        while *rows_left > 0 && records.len() < target_bytes {
            let (key, value) = self.sorted.peek().expect("every row was sorted");
            self.permutation.push(u32::from_be_bytes(*key.last_chunk().expect("a key ends in a position")))?;
            records.extend_from_slice(value);
            self.sorted.advance()?;
            *rows_left -= 1;
        }
        Ok(Some(file.next_turn()))
    }
}

impl Output {
    /// Writes the next `rows` to `file`.
    async fn fill(self: &Arc<Self>, file: ReorderedFile, rows: u32) -> Result<ReorderedFile> {
        lock(&self.merge).file = Some((file, rows));
        let output = self.clone();
        // After a failure the other threads find no file, and stop.
        let write = async move |()| output.write_batches().await.inspect_err(|_| lock(&output.merge).file = None);
        self.workers.map(self.workers.threads(), vec![(); self.workers.threads()], write).await?;
        Ok(lock(&self.merge).file.take().expect("nothing has failed").0)
    }

    async fn write_batches(&self) -> Result<()> {
        // Memory comes before a turn, since threads with later turns hold their memory while they wait for this turn.
        let _memory = self.workers.reserve(self.memory_bytes, "a batch of sorted rows").await?;
        // The allocator gives the copies of a larger batch back to the system, and faults them in for the next.
        let target_bytes = self.workers.page_bytes() as usize / 2;
        let mut records = Vec::new();
        loop {
            self.workers.check()?;
            let turn = lock(&self.merge).next_batch(&mut records, target_bytes)?;
            let Some(turn) = turn else { return Ok(()) };
            turn.write(self.decode(&records).map_err(unsortable)?).await?;
        }
    }

    fn decode(&self, mut records: &[u8]) -> Result<Vec<ArrayRef>, ArrowError> {
        let mut decoders = self.types.iter().map(Decoder::new).collect::<Result<Vec<_>, _>>()?;
        while !records.is_empty() {
            decoders.iter_mut().for_each(|decoder| decoder.read(1, &mut records));
        }
        decoders.into_iter().map(|decoder| decoder.finish().map(make_array)).collect()
    }
}
