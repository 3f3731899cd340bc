//! Divides a plan's work among several commits, so that an interruption loses little of it.

use lancepack_plan::Work;
use lancepack_table::Metadata;

use crate::context::Context;
use crate::planning::max_sort_rows;

/// The work of a plan that is in no batch yet.
pub(super) struct Batches {
    source_bytes: Vec<u64>,
    sorted_rows: Vec<u64>,
    batch_bytes: u64,
}

pub(super) struct Batch {
    /// How many units the commit takes.
    pub length: usize,
    /// How many units after the batch may run while it is being committed.
    pub ahead: usize,
}

impl Batches {
    /// `batch_bytes` is how much work on one machine is worth a commit. With `u64::MAX` there is one batch.
    pub(super) fn new(work: &[Work], batch_bytes: u64) -> Self {
        let each = |measure| work.iter().map(measure).collect();
        let (source_bytes, sorted_rows) = (each(Work::source_bytes as fn(_) -> _), each(Work::sorted_rows));
        Self { source_bytes, sorted_rows, batch_bytes }
    }

    /// Each batch is cut only when it is due, since a cluster may grow or shrink during the work.
    pub(super) fn next(&mut self, context: &Context, planned: &Metadata) -> Option<Batch> {
        let batch = self.first(context, planned)?;
        self.source_bytes.drain(..batch.length);
        self.sorted_rows.drain(..batch.length);
        Some(batch)
    }

    fn first(&self, context: &Context, planned: &Metadata) -> Option<Batch> {
        let Self { source_bytes, sorted_rows, batch_bytes } = self;
        if *batch_bytes == u64::MAX {
            return (!source_bytes.is_empty()).then_some(Batch { length: source_bytes.len(), ahead: 0 });
        }
        let executor = context.executor.as_deref();
        // A batch must be large enough to keep a whole cluster busy.
        let machines = executor.map_or(1, |executor| executor.parallelism().max(1));
        let chosen_bytes = executor.and_then(|executor| executor.batch_bytes());
        let batch_bytes = chosen_bytes.unwrap_or(batch_bytes.saturating_mul(machines as u64));
        let mut lengths = batch_lengths(source_bytes, batch_bytes, context.workers.threads().max(machines));
        if let Some(max_rows) = max_sort_rows(context, planned, executor.is_some()) {
            lengths = within_sorted_rows(lengths, sorted_rows, max_rows);
        }
        // A sort in this process takes all of the memory, and would leave none for the commit.
        let sorts_here = executor.is_none() && sorted_rows.iter().any(|&rows| rows > 0);
        let ahead = if sorts_here { 0 } else { lengths.iter().copied().fold(machines, usize::max) };
        Some(Batch { length: *lengths.first()?, ahead })
    }
}

/// How many tasks each commit takes, given the bytes that each task reads.
///
/// A batch reads at least `batch_bytes`, and the last at least half that. It also has a task for every thread, unless
/// that would make it more than four times as large.
fn batch_lengths(source_bytes: &[u64], batch_bytes: u64, threads: usize) -> Vec<usize> {
    let mut bytes_left = source_bytes.iter().copied().fold(0, u64::saturating_add);
    let mut lengths = Vec::new();
    let mut length = 0;
    let mut bytes = 0u64;
    for &task_bytes in source_bytes {
        length += 1;
        bytes = bytes.saturating_add(task_bytes);
        bytes_left = bytes_left.saturating_sub(task_bytes);
        let is_large_enough = bytes >= batch_bytes && (length >= threads || bytes / 4 >= batch_bytes);
        if is_large_enough && bytes_left >= batch_bytes / 2 {
            lengths.push(std::mem::take(&mut length));
            bytes = 0;
        }
    }
    lengths.extend((length > 0).then_some(length));
    lengths
}

/// Cuts batches further, so that none with several tasks sorts more than `max_rows`. `sorted_rows` are each task's.
fn within_sorted_rows(lengths: Vec<usize>, sorted_rows: &[u64], max_rows: u64) -> Vec<usize> {
    let mut tasks = sorted_rows.iter();
    let mut cut = Vec::new();
    for length in lengths {
        let mut rows = 0;
        for (position, &more) in tasks.by_ref().take(length).enumerate() {
            rows += more;
            if position == 0 || (more > 0 && rows > max_rows) {
                cut.push(0);
                rows = more;
            }
            *cut.last_mut().expect("the first task starts one") += 1;
        }
    }
    cut
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_keep_the_threads_busy_and_leave_no_small_one_for_the_end() {
        assert_eq!(batch_lengths(&[100, 100, 100, 10], 100, 1), [1, 1, 2]);
        assert_eq!(batch_lengths(&[100; 5], 100, 2), [2, 2, 1]);
        assert_eq!(batch_lengths(&[500, 500], 100, 8), [1, 1]);
        assert_eq!(batch_lengths(&[500, 500], u64::MAX, 1), [2]);
    }

    #[test]
    fn a_batch_sorts_no_more_rows_than_its_commit_has_memory_for() {
        assert_eq!(within_sorted_rows(vec![5, 1], &[60, 30, 20, 500, 0, 5], 100), [2, 1, 2, 1]);
    }
}
