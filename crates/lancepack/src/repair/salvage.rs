//! Finds the rows of a damaged data file that still decode, so that a repair gives up no others.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use lancepack_core::ErrorKind;
use lancepack_fragment::{FragmentFiles, FragmentReader, Slice};
use lancepack_rows::DeletionVector;
use roaring::RoaringBitmap;

use crate::Result;
use crate::verify::Checker;

/// Bad rows are found by bisection, with at most this many steps for one file. That finds a few bad rows exactly, and
/// the edges of a large damage to a thousandth of its length.
const MOST_HALVINGS: usize = 2048;
/// A file that needs more slices than this has too few readable rows to be worth salvaging.
const MOST_SLICES: usize = 10_000;

/// The rows of `file`, which is one data file by itself, that do not decode. Returns `None` if no row decodes.
pub(super) async fn unreadable_rows(checker: &Checker, file: &FragmentFiles) -> Result<Option<RoaringBitmap>> {
    let reader = match FragmentReader::open(file.clone()).await {
        Err(error) if error.kind() == ErrorKind::Damaged => return Ok(None),
        reader => reader?,
    };
    let mut unreadable = RoaringBitmap::new();
    let mut waiting = VecDeque::from([0..file.physical_rows; 1]);
    let mut halvings = 0;
    while let Some(rows) = waiting.pop_front() {
        checker.workers.check()?;
        match checker.decode_rows(&reader, file, rows.clone()).await {
            Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
            Err(_) if rows.len() > 1 && halvings < MOST_HALVINGS => {
                let middle = rows.start.midpoint(rows.end);
                waiting.extend([rows.start..middle, middle..rows.end]);
                halvings += 1;
            }
            Err(_) => _ = unreadable.insert_range(rows),
            Ok(()) => {}
        }
    }
    Ok((unreadable.len() < file.physical_rows.into()).then_some(unreadable))
}

/// The rows of a new file in the place of `file`, each at its old offset.
///
/// The `unreadable` rows come from `nulls`, which lacks the file's columns. Without `nulls` they are filled with copies
/// of other rows, and the caller must delete them.
pub(super) fn salvaged_slices(
    file: FragmentFiles,
    unreadable: &RoaringBitmap,
    nulls: Option<FragmentFiles>,
) -> Option<Vec<Slice>> {
    let (rows, file, nulls) = (file.physical_rows, Arc::new(file), nulls.map(Arc::new));
    let readable: Vec<Range<u32>> = DeletionVector::from(unreadable.clone()).live_ranges(rows).collect();
    let longest = readable.iter().max_by_key(|run| run.len())?.clone();
    // Each slice has one run, since the rows between two runs of a slice may be decoded too.
    let slice = |source: &Arc<FragmentFiles>, rows| Slice::new(source.clone(), vec![rows]);
    let mut slices = Vec::new();
    let mut next = 0;
    for run in readable.into_iter().chain([rows..rows; 1]) {
        while next < run.start && slices.len() < MOST_SLICES {
            slices.push(match &nulls {
                Some(nulls) => slice(nulls, next..run.start),
                None => slice(&file, longest.start..longest.end.min(longest.start + (run.start - next))),
            });
            next += slices[slices.len() - 1].row_count() as u32;
        }
        if next < run.start {
            return None;
        }
        next = run.end;
        slices.extend((!run.is_empty()).then(|| slice(&file, run)));
    }
    Some(slices)
}
