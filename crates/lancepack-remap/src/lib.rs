#![doc = include_str!("../README.md")]

mod remapper;

pub use lancepack_fragment as fragment;
pub use lancepack_index::{Error, Result};
pub use lancepack_store::Workers;
pub use lancepack_table as table;
pub use remapper::Remapper;
