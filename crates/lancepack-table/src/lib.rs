#![doc = include_str!("../README.md")]

mod commit;
mod confirm;
mod error;
mod flags;
mod fragment_record;
mod group;
mod history;
mod index;
mod manifest;
mod proto;
mod refs;
mod reserve;
mod reuse;
mod rewrite;
mod scan;
mod sequence;
mod sibling;
mod snapshot;
mod table;
mod take;
mod write;

pub use error::{Error, Result};
pub use fragment_record::{DataFile, Fragment};
pub use group::Group;
pub use index::{IndexChange, IndexFiles, IndexSegment};
pub use lancepack_fragment::{
    self as fragment, DeletionVector, ErrorKind, Field, FileVersion, FragmentId, RowAddress, RowId, Schema, Store,
    StoreOptions, arrow,
};
pub use reserve::Reservation;
pub use reuse::RowMoves;
pub use rewrite::Rewrite;
pub use scan::Scan;
pub use snapshot::Snapshot;
pub use table::{Table, Version};
pub use take::Keys;
pub use write::CreateOptions;

/// What the other lancepack crates share with this one. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::refs::{Reference, branches, tags};
    pub use crate::sequence::RowIdIndex;
    pub use crate::sibling::{SIBLING_DIRECTORY, Sibling, link_history};

    /// Runs bytes through the parsers of manifests, transactions and row id sequences, for fuzzing.
    pub fn parse_everything(bytes: &[u8]) {
        let _ = crate::manifest::Parsed::decode(bytes, "fuzz");
        let _ = crate::history::Change::decode(bytes);
        let _ = crate::sequence::RowIds::decode(bytes, 1000).map(|ids| ids.iter().count());
        let _ = crate::sequence::decode_versions(bytes, 1000);
    }
}
