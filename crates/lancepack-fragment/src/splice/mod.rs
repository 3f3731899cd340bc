//! The splice path. Where a row is a byte range, a new page is the live ranges of old pages, with a new index.

mod page;
mod shape;

pub(crate) use page::SplicedPage;
pub(crate) use shape::Shape;
