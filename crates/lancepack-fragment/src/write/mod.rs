//! Writes Lance files of every version.

mod array_encoder;
mod column;
mod file;
mod legacy;
mod pages;

pub(crate) use column::ColumnWriter;
pub use file::{FileWriter, Sequel, WrittenFile};
