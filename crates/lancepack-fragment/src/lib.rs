#![doc = include_str!("../README.md")]

mod bits;
mod blob;
mod data_types;
mod descriptor;
mod file;
mod fragment;
mod nested;
mod ranges;
mod reader;
mod remnants;
mod reorder;
mod repack;
mod rewrite;
mod schema;
mod size;
mod splice;
mod weigh;
mod write;

pub use arrow;
pub use file::dictionary::gather;
pub use fragment::{ColumnBytes, DataFileRef, FragmentFiles, FragmentReader};
pub use lancepack_core::{Error, FileVersion, Result};
pub use lancepack_rows::DeletionVector;
pub use lancepack_store::{Store, StoreOptions, Workers, object_store};
pub use reader::FileReader;
pub use reorder::{CarriedRows, ReorderedFile, Reordering, Turn, check_reordering};
pub use rewrite::{
    PathBytes, RewriteOptions, Slice, check_rewrite, dictionary_cuts, dictionary_file_rows, rewrite, scan,
};
pub use roaring;
pub use schema::{Field, Schema, path};
pub use size::Batch;
pub use weigh::RowWeight;
pub use write::{FileWriter, Sequel, WrittenFile};
