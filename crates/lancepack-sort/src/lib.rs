#![doc = include_str!("../README.md")]

mod curve;
mod keys;
mod order;
mod records;
mod sort;

pub use curve::push_hilbert_distance;
pub use lancepack_fragment as fragment;
pub use order::{BadKey, Order};
pub use sort::{SortedFiles, sort};
