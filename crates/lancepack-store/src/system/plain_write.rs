//! What stands in for `fast_write.rs` on macOS and Windows. Everything declines, so a plain write does the job.

use std::fs::File;
use std::ops::Range;

#[derive(Clone, Copy)]
pub(crate) struct FileSystem {
    pub overwrites_in_place: bool,
    pub copies_fast: bool,
}

pub(crate) fn file_system(_: &File) -> FileSystem {
    FileSystem { overwrites_in_place: false, copies_fast: false }
}

pub(crate) fn allocate(_: &File, _: Range<u64>, _: u64) -> Option<u64> {
    None
}

pub(crate) fn map(_: &File, _: Range<u64>) -> Option<memmap2::MmapMut> {
    None
}

pub(crate) fn copy(_: &File, _: Range<u64>, _: &File, _: u64) -> bool {
    false
}
