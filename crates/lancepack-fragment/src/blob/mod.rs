//! Blob columns, whose large values are stored outside the column's pages.
//!
//! Whatever its encoding on disk, we hold a blob as the descriptor of Lance's second blob format, "blob v2".

mod copy;
mod descriptor;
mod encoding;
mod locate;

pub(crate) use copy::Sidecars;
pub(crate) use descriptor::{Descriptor, describe_ranges, descriptor_type, descriptors};
pub(crate) use encoding::{
    encoded_array, encoded_field, loaded_field, mark_column, recorded_field, stored_field, to_descriptors,
};
pub(crate) use locate::{Locator, load};
