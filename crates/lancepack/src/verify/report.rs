//! The options of a verification, and its report.

use lancepack_table::Version;
use serde::Serialize;

use super::Finding;

/// How closely to look.
#[derive(Debug, Clone, Default, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// Also decodes every page of every data and index file.
    pub deep: bool,
}

/// What a verification found.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct VerifyReport {
    /// The table's path or URI.
    pub table: String,
    /// The version whose files were checked. Of older versions without a tag, only the manifests were checked.
    pub version: Version,
    /// Whether every page was decoded.
    pub deep: bool,
    /// How many fragments were checked.
    pub fragments: u64,
    /// How many index segments were checked.
    pub index_segments: u64,
    /// The message of each finding, which names its file. The list is empty if the table is whole.
    pub problems: Vec<String>,
    /// The findings behind `problems`, as values to match on.
    #[serde(skip)]
    pub findings: Vec<Finding>,
}
