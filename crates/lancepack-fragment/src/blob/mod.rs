//! Finds, reads and copies the bytes of blobs: large values that are stored outside their column's pages.

mod copy;
mod locate;

pub(crate) use copy::Sidecars;
pub(crate) use locate::{Locator, load};
