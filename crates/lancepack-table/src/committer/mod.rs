//! The committer: whoever decides which manifest is which version of a table.

mod directory;
mod plain;
mod protocol;

pub use directory::{ManifestDirectory, VersionListing};
pub use plain::PlainCommitter;
pub use protocol::{Committer, Publication};
