#![doc = include_str!("../README.md")]

mod remapper;
mod row_map;

pub use lancepack_fragment::{self as fragment, Workers};
pub use lancepack_index::{Additions, Error, IndexKind, ModelChange, Result};
pub use lancepack_table as table;
pub use remapper::Remapper;
pub use row_map::RowMap;
