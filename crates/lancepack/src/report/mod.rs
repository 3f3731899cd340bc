//! What the driver has committed, as compactions and index updates report it.

mod compaction;
mod indexing;

use std::collections::HashSet;

use lancepack_plan::Survey;
use lancepack_rows::FragmentId;
use lancepack_table::{Fragment, Metadata};

pub use self::compaction::{IndexAction, IndexReport, Report, Stats};
pub use self::indexing::{DropIndexReport, IndexPlan, IndexUpdate, IndexingReport, SkipCause, SkippedIndex};

pub(crate) struct Tally {
    pub compaction: Report,
    pub indexing: IndexingReport,
    /// The paths of the data files that the operation's rewrites have committed.
    pub own_files: HashSet<String>,
    /// The indices that need nothing more from this operation. An index must not be trained twice, nor tried again once
    /// it has been refused.
    pub finished_indices: HashSet<String>,
}

impl Tally {
    pub(crate) fn new(first: &Metadata) -> Self {
        Self {
            compaction: Report::starting(first, &Survey::default()),
            indexing: IndexingReport { table: first.name().to_owned(), ..Default::default() },
            own_files: HashSet::new(),
            finished_indices: HashSet::new(),
        }
    }

    /// How many units of work other writers have made obsolete.
    pub(crate) fn overtaken(&self) -> u64 {
        self.compaction.replanned + self.indexing.replanned
    }

    pub(crate) fn is_own(&self, fragment: &Fragment) -> bool {
        !self.own_files.is_empty() && fragment.files().any(|file| self.own_files.contains(&file.path))
    }

    /// The fragments of `table` that this operation wrote, and must not rewrite again.
    pub(crate) fn own_fragments(&self, table: &Metadata) -> HashSet<FragmentId> {
        table.fragments().iter().filter(|fragment| self.is_own(fragment)).map(Fragment::id).collect()
    }
}
