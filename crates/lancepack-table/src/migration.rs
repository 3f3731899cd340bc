//! What a migration has to rewrite.

use lancepack_core::FileVersion;

use crate::{Fragment, Metadata, Result, Snapshot};

/// The move of a whole table to one file version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Migration {
    target: FileVersion,
    /// Whether the table is balanced, so that the blobs in its sibling dataset have to move into every fragment.
    absorbs_sibling: bool,
}

impl Migration {
    /// The migration to `target` of a table that is or is not [balanced](Snapshot::is_balanced).
    pub fn new(target: FileVersion, is_balanced: bool) -> Self {
        Self { target, absorbs_sibling: is_balanced }
    }

    /// The migration of `snapshot` to `target`.
    pub async fn of(snapshot: &Snapshot, target: FileVersion) -> Result<Self> {
        Ok(Self::new(target, snapshot.is_balanced().await?))
    }

    /// The file version that the table moves to.
    pub fn target(self) -> FileVersion {
        self.target
    }

    /// Whether one of the table's fragments has to be rewritten.
    pub fn must_rewrite(self, fragment: &Fragment) -> bool {
        self.absorbs_sibling || !self.has_target_version(fragment)
    }

    /// Whether the migration would change anything, if only the version that new files get.
    pub fn changes(self, table: &Metadata) -> bool {
        self.absorbs_sibling
            || table.file_version() != self.target
            || table.fragments().iter().any(|fragment| self.must_rewrite(fragment))
    }

    pub(crate) fn has_target_version(self, fragment: &Fragment) -> bool {
        fragment.versions().all(|version| version == self.target)
    }
}
