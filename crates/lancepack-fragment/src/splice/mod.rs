//! The splice path. Where a row is a byte range, a new page is the live ranges of old pages, with a new index.

mod layout;
mod page;

pub(crate) use layout::SpliceLayout;
pub(crate) use page::SplicedPage;
