//! What a listing says about a file.

use std::time::SystemTime;

use crate::{Budget, Result};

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

/// The entries of a listing, as many as the memory limit has room for. The rest are only counted, for the refusal.
pub(crate) struct Entries {
    pub kept: Vec<Entry>,
    bytes: u64,
    budget: Budget,
}

impl Entries {
    /// What an entry takes besides its path, in a list that grows.
    const ENTRY_BYTES: u64 = 160;

    pub(crate) fn within(budget: Budget) -> Self {
        Self { kept: Vec::new(), bytes: 0, budget }
    }

    pub(crate) fn push(&mut self, entry: Entry) {
        self.bytes += Self::ENTRY_BYTES + entry.path.len() as u64;
        self.kept.extend((self.bytes <= self.budget.free_bytes()).then_some(entry));
    }

    pub(crate) fn finish(self, directory: &str) -> Result<Vec<Entry>> {
        self.budget.check(self.bytes, format_args!("listing {directory}")).map(|()| self.kept)
    }
}
