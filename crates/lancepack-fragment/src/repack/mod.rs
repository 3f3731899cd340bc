//! The repack path: pages of small values, filtered and chunked again without becoming Arrow arrays.
//!
//! A leaf is its values and their [levels](crate::file::levels), so a run of kept rows is a run of both, whatever
//! structs and lists the leaf is in.

mod arrays;
mod booleans;
mod chunks;
mod constant;
mod decode;
mod distinct;
mod hinted;
mod input;
mod level_chunks;
mod level_decoder;
mod mini_block;
mod nesting;
mod numbers;
mod packer;
mod select;
mod shape;
mod slices;
mod strings;
mod symbols;
mod text;
mod values;
mod wide;

pub(crate) use self::input::InputPage;
pub(crate) use self::packer::{Packed, Packer, Stop};
pub(crate) use self::shape::Shape;
pub(crate) use self::symbols::symbols_of;
