//! What a caller has found out about a table by reading its files, so that the planner need not.

use std::collections::{HashMap, HashSet};

use lancepack_rows::FragmentId;
use lancepack_table::Fragment;
use uuid::Uuid;

use crate::SegmentTask;

/// What the planner needs to know and a manifest does not say. The default says that there is nothing more.
#[derive(Debug, Clone, Default)]
pub struct Survey {
    /// The fragments whose size is not in the manifest, or that have dropped columns or rows of uneven size.
    pub measured: HashMap<FragmentId, Measured>,
    /// The fragments whose files a tag or a branch keeps, each with the name of one. They are rewritten only where
    /// reads gain.
    pub pinned: HashMap<FragmentId, String>,
    /// The index segments that cannot be remapped.
    pub unremappable: HashSet<Uuid>,
    /// Whether blobs are in a sibling dataset, which a migration folds into every fragment.
    pub balanced: bool,
    /// The fragments that this run has rewritten already, committed or not.
    pub done: HashSet<FragmentId>,
    /// The fragments that cannot share a file with those before them, since the keys of a dictionary column could
    /// not number all their values.
    pub dictionary_cuts: HashSet<FragmentId>,
    /// The index segments that will be written before the rewrite or with it. Fragments that share one may merge.
    pub planned_segments: Vec<SegmentTask>,
    /// The most rows that one task may sort, if a commit will have to hold something for each of them in memory.
    pub max_sort_rows: Option<u64>,
}

/// A fragment's size, by its files.
#[derive(Debug, Clone, Copy, Default)]
pub struct Measured {
    /// All of the fragment's bytes, with those of its blobs unless they are managed.
    pub size_bytes: u64,
    /// The bytes of columns that were dropped.
    pub unused_bytes: u64,
    /// The bytes of deleted rows, unless their share of the rows stands for that.
    pub deleted_bytes: Option<u64>,
    /// The fragment's part of the files of managed blobs.
    pub managed: ManagedBlobs,
}

/// A fragment's part of the files of managed blobs, which fragments share and a rewrite normally only refers to.
#[derive(Debug, Clone, Copy, Default)]
pub struct ManagedBlobs {
    /// The blobs of the live rows.
    pub live_bytes: u64,
    /// The dead bytes in files that also have live blobs. Only copying those blobs out frees them.
    pub trapped_bytes: u64,
    /// The files that only deleted rows refer to.
    pub dead_file_bytes: u64,
}

impl ManagedBlobs {
    /// The bytes that no live row reads.
    pub fn dead_bytes(&self) -> u64 {
        self.trapped_bytes.saturating_add(self.dead_file_bytes)
    }
}

impl Survey {
    /// The size of a fragment: as measured, or else as recorded.
    pub fn size_of(&self, fragment: &Fragment) -> Measured {
        let recorded = || Measured { size_bytes: fragment.size_bytes().unwrap_or(0), ..Measured::default() };
        self.measured.get(&fragment.id()).copied().unwrap_or_else(recorded)
    }

    /// The bytes of a fragment that are neither deleted rows nor dropped columns, by an estimate.
    pub fn live_bytes(&self, fragment: &Fragment) -> u64 {
        let size = self.size_of(fragment);
        let used = size.size_bytes.saturating_sub(size.unused_bytes);
        let by_rows = u128::from(used) * u128::from(fragment.live_rows()) / u128::from(fragment.physical_rows().max(1));
        size.deleted_bytes.map_or(by_rows as u64, |deleted| used.saturating_sub(deleted))
    }
}
