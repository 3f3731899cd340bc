//! What a compaction did.

use lancepack_core::FileVersion;
use lancepack_fragment::PathBytes;
use lancepack_plan::{HeldBack, Pinned, Survey};
use lancepack_table::{Metadata, Version};
use serde::Serialize;

/// One version of a table, in figures.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The version.
    pub version: Version,
    /// The version that new data files get.
    pub file_version: FileVersion,
    /// How many fragments the version has.
    pub fragments: u64,
    /// How many data files the fragments have.
    pub data_files: u64,
    /// The rows that a scan returns.
    pub rows: u64,
    /// The deleted rows that files still hold.
    pub deleted_rows: u64,
    /// The size of the data files and their sidecars.
    pub data_bytes: u64,
}

impl Stats {
    pub(crate) fn of(snapshot: &Metadata, survey: &Survey) -> Self {
        let fragments = snapshot.fragments();
        Self {
            version: snapshot.version(),
            file_version: snapshot.file_version(),
            fragments: fragments.len() as u64,
            data_files: fragments.iter().map(|fragment| fragment.versions().count() as u64).sum(),
            rows: snapshot.live_rows(),
            deleted_rows: fragments.iter().map(|fragment| u64::from(fragment.deleted_rows())).sum(),
            data_bytes: fragments.iter().map(|each| survey.size_of(each).size_bytes).fold(0, u64::saturating_add),
        }
    }
}

/// What became of an index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum IndexAction {
    /// The index's files were written anew, without the entries of deleted rows.
    Remapped,
    /// The index was remapped although deferring was asked for, since deferring would break some index, or rows were
    /// sorted.
    RemappedNotDeferred,
    /// The index's files stay, and readers translate their addresses.
    Deferred,
    /// The index's files stay, since they hold stable row ids and few entries are dead.
    Kept,
    /// The index does not cover the new fragments.
    CoverageDropped,
    /// The index was remapped, and in the same write took in new rows or other segments.
    Extended,
}

/// An index that a commit touched.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct IndexReport {
    /// The index's name.
    pub name: String,
    /// The index's type, such as `IVF_PQ`.
    pub kind: String,
    /// What became of the index.
    pub action: IndexAction,
}

/// The outcome of a compaction, a migration or a commit.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The table's name in its catalogue, or else its path or URI.
    pub table: String,
    /// The table at the start.
    pub before: Stats,
    /// The table at the end, with what other writers did meanwhile.
    pub after: Stats,
    /// The versions that hold our rewrites. The list is empty if there was nothing to do.
    pub commits: Vec<Version>,
    /// How many tasks' results were committed.
    pub tasks: u64,
    /// How many results had been committed before.
    pub already_committed: u64,
    /// How many tasks lost to another writer, and were planned again.
    pub replanned: u64,
    /// How many fragments were rewritten.
    pub fragments_removed: u64,
    /// How many new fragments replaced the rewritten fragments.
    pub fragments_added: u64,
    /// How many data files and deletion files the table no longer uses. They stay until a cleanup.
    pub files_removed: u64,
    /// How many data files were added.
    pub files_added: u64,
    /// How many bytes were spliced, repacked and encoded again.
    pub paths: PathBytes,
    /// What became of each index that covers a rewritten fragment.
    pub indices: Vec<IndexReport>,
    /// The indices under which fragments were left as they are.
    pub held_back: Vec<HeldBack>,
    /// The tags and branches for whose sake fragments were left as they are.
    pub pinned: Vec<Pinned>,
    /// Whether rows were sorted, or moved to the end of scan order.
    pub order_changed: bool,
    /// The keys of the order that the new fragments are in, if one was asked for.
    pub order_keys: Option<String>,
    /// How many rows were sorted or clustered.
    pub sorted_rows: u64,
    /// How many fragments had some of their data files folded into one.
    pub fragments_folded: u64,
    /// How many data files were folded.
    pub files_folded: u64,
    /// How many more fragments need work, and wait for a later run because of a `max_source_*` limit.
    pub postponed_fragments: u64,
    /// The size of the new data files, without their blobs' own files, and of the indices that were only remapped.
    pub bytes_written: u64,
    /// The compaction of a balanced table's sibling, if that was asked for.
    pub sibling: Option<Box<Report>>,
}

impl Report {
    pub(crate) fn starting(snapshot: &Metadata, survey: &Survey) -> Self {
        let before = Stats::of(snapshot, survey);
        Self { table: snapshot.name().to_owned(), after: before.clone(), before, ..Self::default() }
    }

    pub(crate) fn add_indices(&mut self, reports: Vec<IndexReport>) {
        for report in reports {
            if !self.indices.contains(&report) {
                self.indices.push(report);
            }
        }
    }

    pub(crate) fn add_result(&mut self, result: &lancepack_plan::TaskResult, group: &lancepack_table::Group) {
        self.tasks += 1;
        self.fragments_removed += result.task.fragments.len() as u64;
        self.fragments_added += result.outputs.len() as u64;
        self.files_removed += group.source_files();
        self.files_added += result.outputs.iter().map(|output| output.files.len() as u64).sum::<u64>();
        self.paths += result.paths;
        let sizes = result.outputs.iter().flat_map(|output| &output.files).filter_map(|file| file.size_bytes);
        self.bytes_written = sizes.fold(self.bytes_written, u64::saturating_add);
        self.order_keys = result.task.options.order_keys().map(str::to_owned).or(self.order_keys.take());
        self.sorted_rows += result.task.sorted_rows();
    }
}
