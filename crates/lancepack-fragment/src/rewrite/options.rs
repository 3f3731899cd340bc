//! What a caller tells a rewrite, and what the rewrite reports back.

use std::ops::AddAssign;

use lancepack_core::FileVersion;
use serde::{Deserialize, Serialize};

/// How to write the new file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RewriteOptions {
    /// The new file's version.
    pub version: FileVersion,
    /// Sends everything through the reference codec. The fast paths are tested against this.
    pub reencode_only: bool,
    /// Leaves no trace of rows that are not written: no value in a dictionary or a symbol table, no reference to a
    /// shared file of blobs, and no value beneath a null. Scrubbing is slower, since every page is decoded.
    pub scrubs: bool,
}

impl RewriteOptions {
    /// Writes `version`, by the fastest path for each column.
    pub fn new(version: FileVersion) -> Self {
        Self { version, reencode_only: false, scrubs: false }
    }
}

/// How many input bytes took each path.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PathBytes {
    /// Copied as they were, blobs included.
    pub splice: u64,
    /// Filtered and chunked again by our own kernels.
    pub repack: u64,
    /// Decoded to Arrow and encoded again.
    pub reencode: u64,
}

impl AddAssign for PathBytes {
    fn add_assign(&mut self, other: Self) {
        self.splice += other.splice;
        self.repack += other.repack;
        self.reencode += other.reencode;
    }
}
