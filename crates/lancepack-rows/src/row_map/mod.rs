//! The row map: where a rewrite puts each row.
//!
//! A rewrite keeps the order of the rows that survive, so the k-th survivor of the old fragments is the k-th row of the
//! new ones. After a sort, a [`Permutation`] says which survivor that is instead. Those rules are written down here
//! alone. Data, deletions, row ids, lineage, the fragment reuse index and index entries all move by them: [`RowMoves`]
//! carries whole fragments over, and [`RowMap`] looks one row up.

mod lookup;
mod moves;
mod permutation;
mod survivors;

pub use lookup::{RowMap, bitmaps_by_fragment};
pub use moves::{RowMoves, Share};
pub use permutation::{Permutation, PermutationBuilder};
pub use survivors::Survivors;
