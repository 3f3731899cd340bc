//! Lance files of every version.

mod codec;
mod column;
mod footer;
pub(crate) mod legacy;
mod legacy_writer;
pub(crate) mod page;
mod reader;
mod writer;

pub(crate) use column::ColumnWriter;
pub use reader::FileReader;
pub(crate) use reader::{FileColumns, stored_fields};
pub use writer::{FileWriter, WrittenFile};
