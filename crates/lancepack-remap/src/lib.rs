#![doc = include_str!("../README.md")]

mod bitmap;
mod btree;
mod error;
mod inverted;
mod job;
mod kind;
mod minhash;
mod remapper;
mod row_map;
mod translation;
mod vector;
mod zones;

pub use error::{Error, Result};
pub use kind::IndexKind;
pub use lancepack_fragment::{self as fragment, Workers};
pub use lancepack_table as table;
pub use remapper::Remapper;
pub use row_map::RowMap;

/// What the other lancepack crates share with this one. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::kind::{file_names, indexed_entries};

    /// Runs bytes through the parsers of posting lists, positions and address sets, for fuzzing.
    pub fn parse_everything(bytes: &[u8]) {
        let _ = crate::bitmap::decode_addresses(bytes);
        crate::inverted::parse_everything(bytes);
    }
}
