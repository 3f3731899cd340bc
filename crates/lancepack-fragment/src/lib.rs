#![doc = include_str!("../README.md")]

mod bits;
mod blob;
mod data_types;
mod deletion;
mod file;
mod fragment;
mod ids;
mod nested;
mod ranges;
mod reorder;
mod repack;
mod rewrite;
mod row_map;
mod schema;
mod size;
mod splice;
pub mod wire;

pub use arrow;
pub use deletion::{DeletionFormat, DeletionVector};
pub use file::dictionary::gather;
pub use file::{FileReader, FileWriter, WrittenFile};
pub use fragment::{DataFileRef, FragmentFiles, FragmentReader};
pub use ids::{FragmentId, RowAddress, RowId};
pub use lancepack_core::{Error, ErrorKind, FileVersion, Result};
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
pub use row_map::{
    InconsistentMoves, Permutation, PermutationBuilder, RowMap, RowMoves, Share, Survivors, bitmaps_by_fragment,
};
pub use schema::{Field, Schema};
pub use size::Batch;
