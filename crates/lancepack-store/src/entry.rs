//! What a listing says about a file.

use std::time::SystemTime;

/// A file that a listing found.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Entry {
    /// Its path from the store's root.
    pub path: String,
    /// Its size.
    pub size_bytes: u64,
    /// When it was last written.
    pub modified: SystemTime,
}
