#![doc = include_str!("../README.md")]

mod deletion;
mod ids;
mod row_map;

pub use deletion::{DeletionFormat, DeletionVector};
pub use ids::{FragmentId, RowAddress, RowId};
pub use lancepack_core::{Error, Result};
pub use roaring;
pub use row_map::{Permutation, PermutationBuilder, RowMap, RowMoves, Share, Survivors, bitmaps_by_fragment};
