//! Divides a plan's tasks among several commits, so that an interruption loses little work.

/// How many tasks each commit takes, given the bytes that each task reads.
///
/// A batch reads at least `batch_bytes`, and the last at least half that. It also has a task for every thread, unless
/// that would make it more than four times as large.
pub(super) fn batch_lengths(source_bytes: &[u64], batch_bytes: u64, threads: usize) -> Vec<usize> {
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
pub(super) fn within_sorted_rows(lengths: Vec<usize>, sorted_rows: &[u64], max_rows: u64) -> Vec<usize> {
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
