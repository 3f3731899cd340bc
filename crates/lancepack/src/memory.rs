//! Estimates what a table's shape costs in memory, and takes that out of the budget before any work starts.
//!
//! The figures are measured peaks with some room to spare. `cargo xtask memory` tests them.

use lancepack_plan::{Task, Work};
use lancepack_store::Workers;
use lancepack_table::{Fragment, Metadata, Snapshot};

use crate::Result;

/// What a commit holds for each row whose id or lineage is read from a data file, or written to one.
const SPILLED_ROW_BYTES: u64 = 40;
/// What a sorted row with a stable id adds to the [metadata](metadata_bytes) of later versions, at most.
const SORTED_MANIFEST_ROW_BYTES: u64 = 400;
/// Each thread's share has this much to spare for the columns of an ordinary table.
const SPARE_THREAD_BYTES: u64 = 1 << 20;
/// A file's entry in a listing, and its name among the files of the versions.
const LISTED_FILE_BYTES: u64 = 600;
/// The encoder and the open page of one column.
const COLUMN_WRITER_BYTES: u64 = 6 << 10;
/// What a sort keeps of each fragment that it reads.
const SORTED_FRAGMENT_BYTES: u64 = 4 << 10;
/// The record of one written page, which stays in memory until its file ends.
const PAGE_RECORD_BYTES: u64 = 400;
/// With more columns than this, their pages are so small and so many that their records count.
const MANY_COLUMNS: u64 = 256;

/// About how much memory a version's metadata takes, together with the copies that a commit makes.
pub(crate) fn metadata_bytes(table: &Metadata) -> u64 {
    let of_fragment = |fragment: &Fragment| 1024 + 40 * fragment.field_ids().count() as u64;
    let decoded = table.fragments().iter().map(of_fragment).sum::<u64>() + 1536 * field_count(table);
    // Versions share their fragments, but each has its own schema and config.
    let size = table.manifest_size();
    decoded + 8 * size.fragment_bytes + 14 * size.other_bytes + 2 * size.file_bytes
}

/// What a commit holds for each sorted row of a table with stable row ids: several copies of its id and its lineage.
pub(crate) fn stable_row_bytes(table: &Metadata) -> u64 {
    if table.may_spill_lineage() { 2 * SPILLED_ROW_BYTES } else { 256 }
}

/// Fails unless there is room to commit `tasks` together.
pub(crate) fn check_commit_fits(workers: &Workers, table: &Metadata, tasks: &[&Task]) -> Result<()> {
    const JOB: &str = "committing to this table";
    let bytes = metadata_bytes(table) + lineage_bytes(table, tasks);
    if workers.remaining_after(bytes, 0, JOB).is_err() {
        // Each batch of a sort adds to the manifest, so the limit that we name allows for all of them.
        let grows = table.has_stable_row_ids() && !table.may_spill_lineage() && tasks.iter().any(|task| task.sorts);
        let growth_bytes = if grows { SORTED_MANIFEST_ROW_BYTES * table.live_rows() } else { 0 };
        workers.remaining_after(bytes + growth_bytes, 0, JOB)?;
    }
    Ok(())
}

/// What the commit of `tasks` holds, besides the metadata, to carry stable row ids and lineage over.
fn lineage_bytes(table: &Metadata, tasks: &[&Task]) -> u64 {
    let (mut sorted_rows, mut most_bytes) = (0, 0);
    for task in tasks.iter().filter(|_| table.has_stable_row_ids()) {
        sorted_rows += task.sorted_rows();
        // The values of one old fragment and of one new one are held at a time.
        let old_rows = task.fragments.iter().filter_map(|&id| table.fragment(id)).map(Fragment::physical_rows).max();
        let new_rows = task.output_rows.iter().copied().max();
        most_bytes = most_bytes.max(8 * u64::from(old_rows.unwrap_or(0)) + 16 * u64::from(new_rows.unwrap_or(0)));
        let old = || task.fragments.iter().filter_map(|&id| table.fragment(id));
        let rows = |fragment: &Fragment| u64::from(fragment.physical_rows());
        let spilled_rows: u64 = old().filter(|each| each.spilled_field_ids().next().is_some()).map(rows).sum();
        match table.may_spill_lineage() {
            true if !task.sorts => most_bytes = most_bytes.max(SPILLED_ROW_BYTES * old().map(rows).sum::<u64>()),
            // What was spilled comes back into the manifest, in the order that a sort once gave it.
            false if !task.sorts => sorted_rows += spilled_rows,
            _ => {}
        }
    }
    most_bytes + stable_row_bytes(table) * sorted_rows
}

/// What is left of `workers` for an operation that only reads the table, and has listed so many of its `files`.
pub(crate) fn workers_for_reading(workers: &Workers, table: &Metadata, files: usize) -> Result<Workers> {
    let held_bytes = metadata_bytes(table) / 2 + LISTED_FILE_BYTES * files as u64;
    // A thread holds the footers of a fragment's files.
    let footer_bytes = (512 * field_count(table)).saturating_sub(SPARE_THREAD_BYTES);
    Ok(workers.remaining_after(held_bytes, footer_bytes, "reading this table")?)
}

/// What is left of `workers` for the pages of `work`, which writes data files.
pub(crate) fn workers_for_rewriting(workers: &Workers, table: &Snapshot, work: &[Work]) -> Result<Workers> {
    const JOB: &str = "rewriting this table";
    let tasks = || work.iter().filter_map(Work::as_rewrite);
    let (fields, mut held_bytes) = (field_count(table), metadata_bytes(table));
    let costliest = Vec::from_iter(tasks().max_by_key(|task| lineage_bytes(table, &[task])));
    check_commit_fits(workers, table, &costliest)?;
    // Other work goes on while a batch is committed, but a sort does not.
    held_bytes += match tasks().filter(|task| task.sorts).map(|task| task.fragments.len() as u64).max() {
        Some(fragments) => SORTED_FRAGMENT_BYTES * fragments + COLUMN_WRITER_BYTES * fields,
        None => lineage_bytes(table, &costliest),
    };
    // Each data file has a copy of the schema.
    let writer_bytes = COLUMN_WRITER_BYTES * fields + 8 * table.manifest_size().other_bytes;
    let (store, writer_bytes) = (table.table().store(), writer_bytes.saturating_sub(SPARE_THREAD_BYTES));
    let mut left = workers.writing_to(store, held_bytes, writer_bytes, JOB)?;
    // More records of pages leave room for smaller pages, and those need more records again.
    let mut page_bytes = u64::MAX;
    while fields > MANY_COLUMNS && left.page_bytes() < page_bytes {
        page_bytes = left.page_bytes();
        let pages = tasks().map(|task| pages_per_column(task, page_bytes)).max().unwrap_or(0);
        left = workers.writing_to(store, held_bytes, writer_bytes + PAGE_RECORD_BYTES * fields * pages, JOB)?;
    }
    Ok(left)
}

/// A task of very many columns ends a page of each whenever it has read a few pages' worth of all of them.
fn pages_per_column(task: &Task, page_bytes: u64) -> u64 {
    let pages = task.live_bytes / task.output_rows.len().max(1) as u64 / (4 * page_bytes);
    if task.sorts { pages } else { pages.min(task.fragments.len() as u64) }
}

fn field_count(table: &Metadata) -> u64 {
    table.schema().all_fields().count() as u64
}
