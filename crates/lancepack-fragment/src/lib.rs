#![doc = include_str!("../README.md")]

mod blob;
mod deletion;
mod error;
mod file;
mod fragment;
mod ids;
mod nested;
mod repack;
mod rewrite;
mod schema;
mod size;
mod store;
mod version;
#[doc(hidden)]
pub mod wire;
mod workers;

pub use arrow;
pub use deletion::{DeletionFormat, DeletionVector};
pub use error::{Error, ErrorKind, Result};
pub use file::{FileReader, FileWriter, WrittenFile};
pub use fragment::{DataFileRef, FragmentFiles, FragmentReader};
pub use ids::{FragmentId, RowAddress, RowId};
pub use object_store;
pub use rewrite::{PathBytes, RewriteOptions, Slice, check_rewrite, dictionary_cuts, rewrite};
pub use roaring;
pub use schema::{Field, Schema};
pub use size::Batch;
pub use store::{Ambient, Entry, Store, StoreOptions};
pub use version::FileVersion;
pub use workers::{Reserved, Workers};

/// What the other lancepack crates share with this one. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use lance_bitpacking::{BitPacker, BitPacker4x, BitPacker8x};

    pub use crate::error::{guarded, guarded_async};
    pub use crate::file::dictionary::gather;
    pub use crate::file::legacy::{load_dictionaries, store_dictionaries};
    pub use crate::store::{Part, Sink, Source};
}
