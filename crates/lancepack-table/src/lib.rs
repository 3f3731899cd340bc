#![doc = include_str!("../README.md")]

mod base_paths;
mod conflict;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod hint;
mod history;
mod listing;
mod manifest;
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
mod table;
mod transaction;
mod version;

pub use conflict::Conflict;
pub use error::{Error, Result};
pub use lancepack_fragment::{
    self as fragment, DeletionVector, ErrorKind, Field, FileVersion, FragmentId, RowAddress, RowId, RowMoves, Schema,
    Store, StoreOptions, arrow,
};
pub use manifest::{DataFile, Fragment, IndexFiles, IndexSegment};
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
