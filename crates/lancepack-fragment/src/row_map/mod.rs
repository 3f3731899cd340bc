//! The row map: where a rewrite puts each row.
//!
//! A rewrite keeps the order of the rows that survive, so the k-th survivor of the old fragments is the k-th row of the
//! new ones. That rule is written down here alone. Data, deletions, row ids, lineage, the fragment reuse index and
//! index entries all move by it: [`RowMoves::shares`] lists the rows in their new order, and [`RowMap`] looks one up.

mod lookup;
mod moves;
mod survivors;

pub use lookup::{InconsistentMoves, RowMap, bitmaps_by_fragment};
pub use moves::{RowMoves, Share};
pub use survivors::Survivors;
