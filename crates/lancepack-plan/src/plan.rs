//! The result of planning.

use lancepack_fragment::FileVersion;
use lancepack_table::Version;
use serde::{Deserialize, Serialize};

use crate::Task;

/// The work that one version of a table needs.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The table's path or URI.
    pub table: String,
    /// The version that was planned on.
    pub version: Version,
    /// The file version that the table moves to. Then all results must be committed together.
    pub migration: Option<FileVersion>,
    /// The tasks, in scan order. They may run anywhere, in any order.
    pub tasks: Vec<Task>,
    /// The indices under which fragments were left as they are.
    pub held_back: Vec<HeldBack>,
    /// Whether committing every task moves rows to the end of scan order.
    pub changes_order: bool,
    /// How many source bytes are worth a commit of their own. Each commit writes the indices again.
    pub batch_bytes: u64,
}

/// An index that cannot be remapped, and so keeps fragments from being compacted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HeldBack {
    /// The index.
    pub index: String,
    /// How many fragments it covers.
    pub fragments: usize,
}
