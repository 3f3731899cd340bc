//! Lance files of every version.

mod array_encoder;
mod codec;
mod column;
pub(crate) mod compression;
pub(crate) mod dictionary;
mod fixed_lists;
mod footer;
pub(crate) mod full_zip;
pub(crate) mod legacy;
mod legacy_writer;
pub(crate) mod levels;
pub(crate) mod mini_block;
pub(crate) mod page;
mod page_by_page;
mod reader;
mod wide_keys;
mod writer;

pub(crate) use column::ColumnWriter;
pub use reader::FileReader;
pub(crate) use reader::{FileColumns, stored_fields};
pub use writer::{FileWriter, WrittenFile};
