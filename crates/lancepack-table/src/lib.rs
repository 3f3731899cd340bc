#![doc = include_str!("../README.md")]

mod base_paths;
mod committer;
mod conflict;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod hint;
mod history;
mod manifest;
mod metadata;
mod migration;
mod operations;
mod read;
mod references;
mod repair;
mod reuse;
mod rewrite;
mod row_ids;
mod sibling;
mod snapshot;
mod summaries;
mod table;
mod transaction;
mod version;

pub use committer::{Committer, ManifestDirectory, PlainCommitter, Protocol, Publication, VersionListing};
pub use conflict::Conflict;
pub use error::{Error, Result};
pub use lancepack_core::FileVersion;
pub use lancepack_fragment::{self as fragment, Schema};
pub use lancepack_rows::{FragmentId, RowAddress};
pub use lancepack_store::{Store, StoreOptions};
pub use manifest::{DataFile, Fragment, IndexFiles, IndexSegment};
pub use metadata::Metadata;
pub use migration::Migration;
pub use operations::{CreateOptions, FoldedFiles, NewSegment, Reservation};
pub use read::{Keys, Scan};
pub use references::{Pin, PinKind};
pub use repair::{LostManifest, Mend, Origin, RebuiltManifest, Surroundings};
pub use rewrite::{Group, IndexChange, MovedRows, Rewrite};
pub use sibling::{Sibling, SiblingLink};
pub use snapshot::{Snapshot, VersionReader};
pub use table::Table;
pub use transaction::WriteInFlight;
pub use version::Version;
