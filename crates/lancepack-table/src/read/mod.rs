//! Reads the rows of a version.

mod cache;
mod scan;
mod take;

pub use scan::Scan;
pub use take::{Keys, RowReader};
