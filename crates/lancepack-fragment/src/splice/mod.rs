//! The splice path. Where a row is a byte range, a new page is the live ranges of old pages, with a new index.

mod codes;
mod ends;
mod items;
mod layout;
mod page;
mod plain;
mod runs;
mod whole;

pub(crate) use ends::StoredEnds;
pub(crate) use layout::SpliceLayout;
pub(crate) use page::SplicedPage;
pub(crate) use whole::{WholePages, is_worth_copying};
