//! The entry point of the fuzz target for manifests.

use crate::history::Change;
use crate::manifest::ParsedManifest;
use crate::row_ids::{RowIds, decode_versions};

/// Runs bytes through the parsers of manifests, transactions and row id sequences.
pub fn parse_everything(bytes: &[u8]) {
    let _ = ParsedManifest::decode(bytes, None, "fuzz");
    let _ = Change::decode(bytes);
    let _ = RowIds::decode(bytes, 1000).map(|ids| ids.iter().count());
    let _ = decode_versions(bytes, 1000);
}
