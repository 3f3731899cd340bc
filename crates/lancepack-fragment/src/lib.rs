#![doc = include_str!("../README.md")]

mod bits;
mod blob;
mod data_types;
mod file;
mod fragment;
mod nested;
mod ranges;
mod remnants;
mod reorder;
mod repack;
mod rewrite;
mod schema;
mod size;
mod splice;

pub use arrow;
pub use file::dictionary::gather;
pub use file::{FileReader, FileWriter, WrittenFile};
pub use fragment::{DataFileRef, FragmentFiles, FragmentReader};
pub use lancepack_core::{Error, ErrorKind, FileVersion, Result, declare_tags, wire};
pub use lancepack_rows::{DeletionFormat, DeletionVector, FragmentId, RowAddress, RowId};
pub use lancepack_rows::{
    InconsistentMoves, Permutation, PermutationBuilder, RowMap, RowMoves, Share, Survivors, bitmaps_by_fragment,
};
/// The name that [`Environment`] was released under.
pub use lancepack_store::Environment as Ambient;
pub use lancepack_store::{
    Entry, Environment, Reserved, SpillDirectory, Store, StoreOptions, Traffic, UndoLog, Workers, object_store,
};
pub use reorder::{CarriedRows, ReorderedFile, Reordering, Turn, check_reordering};
pub use rewrite::{
    PathBytes, RewriteOptions, Slice, check_rewrite, dictionary_cuts, dictionary_file_rows, rewrite, scan,
};
pub use roaring;
pub use schema::{Field, Schema};
pub use size::Batch;
