//! The options of a repair, and its report.

use lancepack_table::Version;
use serde::Serialize;

/// What a repair may do.
#[derive(Debug, Clone, Default, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RepairOptions {
    /// Only reports what would be done, losses included.
    pub dry_run: bool,
    /// Goes ahead even where rows or values are lost, or deleted rows come back.
    pub accept_data_loss: bool,
    /// Decodes no page, and so finds only the damage that a verification finds without `deep`.
    pub quick: bool,
}

/// What a repair found and did, or would do. Each entry of its lists is a sentence.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct RepairReport {
    /// The table's path or URI.
    pub table: String,
    /// Whether this was a dry run, which changes nothing.
    pub dry_run: bool,
    /// The damage that was found. The list is empty if the table was whole.
    pub problems: Vec<String>,
    /// The steps that mend the damage.
    pub actions: Vec<String>,
    /// The rows and values that the repair loses, and the deleted rows that come back.
    pub losses: Vec<String>,
    /// The damage that stays, because we know no way to mend it.
    pub remaining: Vec<String>,
    /// The paths in the table under which the damaged files are kept.
    pub set_aside: Vec<String>,
    /// The versions that were committed.
    pub commits: Vec<Version>,
}
