//! Legacy (v1) files: batches of uncompressed columns, found through one table of pages.

mod layout;
mod reader;
mod writer;

pub(crate) use layout::LegacyFile;
pub(crate) use reader::read_offsets;
pub(crate) use writer::LegacyWriter;
