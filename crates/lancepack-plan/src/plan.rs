//! The result of planning.

use std::collections::{BTreeMap, HashSet};

use lancepack_core::FileVersion;
use lancepack_rows::FragmentId;
use lancepack_table::{Metadata, Version};
use serde::{Deserialize, Serialize};

use crate::task_file::fingerprint;
use crate::{Survey, Task};

/// The work that one version of a table needs.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The table's name in its catalogue, or else its path or URI.
    pub table: String,
    /// The version that was planned on.
    pub version: Version,
    /// The file version that the table moves to. Then all results must be committed together.
    pub migration: Option<FileVersion>,
    /// The tasks, in scan order. They may run anywhere, in any order.
    pub tasks: Vec<Task>,
    /// The indices under which fragments were left as they are.
    pub held_back: Vec<HeldBack>,
    /// The tags and branches for whose sake fragments were left as they are.
    pub pinned: Vec<Pinned>,
    /// Whether committing every task moves rows to the end of scan order.
    pub changes_order: bool,
    /// How many source bytes are worth a commit of their own. Each commit writes the indices again.
    pub batch_bytes: u64,
    /// The data files to fold. A compaction folds them once its tasks are committed. A fold has no task file.
    pub folds: Vec<Fold>,
    /// How many more fragments need work, and wait for a later run because of a `max_source_*` limit.
    pub postponed_fragments: u64,
    /// About how many bytes the tasks, the folds and the remapped indices take on disk.
    pub bytes_to_write: u64,
    /// About how many bytes they replace. A cleanup frees those once no version needs them.
    pub bytes_to_free: u64,
    /// About how large the manifest becomes, if row ids and lineage make it much larger since the table's config does
    /// not let them spill.
    pub manifest_bytes: Option<u64>,
}

impl Fold {
    /// This fold in a later version, where its files are in `fragment`. A commit that keeps scan order changes ids.
    #[must_use]
    pub fn moved_to(self, table: &Metadata, fragment: FragmentId) -> Self {
        Self { version: table.version(), fingerprint: fingerprint(table), fragment, ..self }
    }
}

impl Plan {
    /// Whether there is nothing to do.
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty() && self.folds.is_empty()
    }

    /// Notes what this plan leaves to the references in `survey`, given the plan that did not know of them.
    pub fn note_pinned(&mut self, unpinned: &Self, table: &Metadata, survey: &Survey) {
        let planned: HashSet<_> = self.tasks.iter().flat_map(|task| &task.fragments).collect();
        let mut by_reference = BTreeMap::new();
        for id in unpinned.tasks.iter().flat_map(|task| &task.fragments).filter(|id| !planned.contains(id)) {
            let Some((reference, fragment)) = survey.pinned.get(id).zip(table.fragment(*id)) else { continue };
            let none = || Pinned { reference: reference.clone(), fragments: 0, dead_bytes: 0 };
            let (pinned, size) = (by_reference.entry(reference).or_insert_with(none), survey.size_of(fragment));
            pinned.fragments += 1;
            pinned.dead_bytes += size.size_bytes - survey.live_bytes(fragment) + size.managed.dead_bytes();
        }
        self.pinned = by_reference.into_values().collect();
    }
}

/// A tag or a branch that keeps the files of fragments, so that rewriting those would take more disk and not less.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pinned {
    /// Its kind and its name, as in `tag "epoch-7"`. Of several that keep a fragment, it is the newest.
    pub reference: String,
    /// How many fragments would otherwise have been rewritten.
    pub fragments: u64,
    /// About how many of their bytes no live row needs.
    pub dead_bytes: u64,
}

/// Data files of one fragment whose columns move into one file. The rows stay where they are, so no index changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fold {
    /// The table's name in its catalogue, or else its path or URI.
    pub table: String,
    /// The version to read.
    pub version: Version,
    /// A hash of that version's manifest.
    pub fingerprint: String,
    /// Whether the new file is compared with the old files.
    pub verify: bool,
    /// The fragment.
    pub fragment: FragmentId,
    /// The paths of the files.
    pub files: Vec<String>,
    /// The size of the files, as far as the manifest records it.
    pub source_bytes: u64,
}

/// An index that cannot be remapped, and so keeps fragments from being compacted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HeldBack {
    /// The index.
    pub index: String,
    /// How many fragments the index holds back.
    pub fragments: usize,
}
