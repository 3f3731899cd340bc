//! The feature flags of a manifest.

use crate::{Error, Result};

pub(crate) const DELETION_FILES: u64 = 1;
pub(crate) const STABLE_ROW_IDS: u64 = 1 << 1;
pub(crate) const OBSOLETE_V2_MARKER: u64 = 1 << 2;
pub(crate) const CONFIG: u64 = 1 << 3;
pub(crate) const NO_TRANSACTION_FILE: u64 = 1 << 5;
pub(crate) const COVERING_INDICES: u64 = 1 << 7;
pub(crate) const MIXED_VERSIONS: u64 = 1 << 8;
pub(crate) const TAGGED_REUSE: u64 = 1 << 10;
pub(crate) const SPILLED_LINEAGE: u64 = 1 << 11;
pub(crate) const MANAGED_BLOBS: u64 = 1 << 14;
/// Data files may have summaries of their zones in a newer layout. We read none, and write none.
pub(crate) const ZONE_SEEDS: u64 = 1 << 16;
/// Some fragment or index segment has metadata of its own, which a writer must keep.
pub(crate) const OBJECT_METADATA: u64 = 1 << 17;
/// Some index stores addresses although row ids are stable, so a writer that moves rows must remap that index.
pub(crate) const ADDRESS_INDICES: u64 = 1 << 18;
pub(crate) const INLINE_DELETIONS: u64 = 1 << 19;
pub(crate) const NAMED_DELETIONS: u64 = 1 << 21;

/// Once set, these stay set, even through a restore.
pub(crate) const STICKY: u64 = MIXED_VERSIONS | MANAGED_BLOBS | ZONE_SEEDS;
pub(crate) const STICKY_FOR_WRITERS: u64 = STICKY | NAMED_DELETIONS;
/// Bits 0 to 5, the field id mark (15), and those named here.
pub(crate) const WRITABLE: u64 = 0b11_1111
    | 1 << 15
    | STICKY_FOR_WRITERS
    | COVERING_INDICES
    | SPILLED_LINEAGE
    | OBJECT_METADATA
    | ADDRESS_INDICES
    | INLINE_DELETIONS;
/// A tagged reuse index changes neither the rows nor which files are in use, so such a table can be read.
pub(crate) const READABLE: u64 = WRITABLE | TAGGED_REUSE;

/// Fails with the name of each of `flags` that is not `allowed`.
pub(crate) fn check(flags: u64, allowed: u64, file: &str) -> Result<()> {
    let name = |bit: u32| {
        let meaning = match bit {
            6 => "data overlays",
            9 => "a fragment reuse index with stable row ids",
            10 => "a tagged fragment reuse index",
            12 => "a fragment tree",
            13 => "independent covering fields",
            _ => "unknown",
        };
        format!("feature flag {bit} ({meaning})")
    };
    let refused: Vec<_> = (0..64).filter(|bit| (flags & !allowed) >> bit & 1 == 1).map(name).collect();
    match refused.is_empty() {
        true => Ok(()),
        false => Err(Error::UnsupportedFeature { file: file.to_owned(), feature: refused.join(", ") }),
    }
}

pub(crate) fn set(word: &mut u64, flag: u64, on: bool) {
    *word = if on { *word | flag } else { *word & !flag };
}
