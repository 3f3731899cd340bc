//! What a listing says about a file.

use std::time::SystemTime;

/// A file that a listing found.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// The file's path from the store's root.
    pub path: String,
    /// The file's size.
    pub size_bytes: u64,
    /// When the file was last written.
    pub modified: SystemTime,
    /// The file's ETag, if the store gives one.
    pub etag: Option<ETag>,
}

/// An object store's name for the content of a file. While a path keeps its ETag, the file has not changed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ETag(String);

impl ETag {
    /// Azure quotes an ETag in a header, but not in a listing.
    pub(crate) fn parse(text: Option<String>) -> Option<Self> {
        text.map(|text| Self(text.trim_matches('"').to_owned())).filter(|etag| !etag.0.is_empty())
    }
}
