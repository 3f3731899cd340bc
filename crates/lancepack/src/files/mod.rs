//! Which files a table has, and which of them its versions need.

mod listing;
mod set;
mod versions;

pub(crate) use self::listing::{Listing, is_known, list_table, owner};
pub(crate) use self::set::{FileSet, blob_files, check_blobs};
pub(crate) use self::versions::{
    add_files_of_clone, add_files_of_other_branches, add_needed_files, listed_and_missing_versions,
    read_unless_removed, released_pins, unless_removed, unless_unreadable,
};
