//! Lance files of every version.

mod array_encoder;
pub(crate) mod array_layout;
mod branch;
mod codec;
mod column_writer;
mod columns;
pub(crate) mod compression;
mod decode;
pub(crate) mod dictionary;
mod fixed_lists;
mod footer;
pub(crate) mod full_zip;
pub(crate) mod legacy;
pub(crate) mod levels;
pub(crate) mod mini_block;
pub(crate) mod page;
mod page_by_page;
mod reader;
mod wide_keys;
mod writer;

pub(crate) use branch::Branch;
pub(crate) use column_writer::ColumnWriter;
pub(crate) use columns::{Body, FileColumns};
pub(crate) use footer::REMOTE_TAIL_BYTES;
pub use reader::FileReader;
pub use writer::{FileWriter, WrittenFile};
