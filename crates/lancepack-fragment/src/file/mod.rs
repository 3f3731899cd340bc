//! The layout of Lance files of every version, and the decoding of their columns.

pub(crate) mod array_layout;
pub(crate) mod blobs;
pub(crate) mod branch;
pub(crate) mod codec;
mod columns;
pub(crate) mod compression;
pub(crate) mod decode;
pub(crate) mod dictionary;
mod fixed_lists;
pub(crate) mod footer;
pub(crate) mod full_zip;
pub(crate) mod legacy_layout;
pub(crate) mod legacy_reader;
pub(crate) mod levels;
pub(crate) mod mini_block;
pub(crate) mod page;
pub(crate) mod page_by_page;
mod settings;
mod wide_keys;

pub(crate) use branch::Branch;
pub(crate) use columns::{Body, FileColumns};
pub(crate) use footer::REMOTE_TAIL_BYTES;
