//! Faster ways to write on Linux. Each may decline, and a plain write then does the job or reports what is wrong.

use std::fs::File;
use std::ops::Range;

use memmap2::{Advice, MmapMut, MmapOptions};

/// What a file system does that decides how to write to it.
#[derive(Clone, Copy)]
pub(crate) struct FileSystem {
    /// ext4 and tmpfs overwrite blocks in place, so an allocated block needs no more space. Others may copy on write.
    pub overwrites_in_place: bool,
    /// Some file systems copy by sharing blocks, or on their server. ext4 does neither: it moves 64 KiB at a time
    /// through a pipe, which is slower than reading a whole segment and writing it at once.
    pub copies_fast: bool,
}

pub(crate) fn file_system(file: &File) -> FileSystem {
    const EXT4_MAGIC: u64 = 0xef53;
    const TMPFS_MAGIC: u64 = 0x0102_1994;
    let magic = rustix::fs::fstatfs(file).map(|stats| stats.f_type as u64);
    FileSystem {
        overwrites_in_place: matches!(magic, Ok(EXT4_MAGIC | TMPFS_MAGIC)),
        copies_fast: magic != Ok(EXT4_MAGIC),
    }
}

/// Gives a range of the file its disk space, and up to `most_ahead_bytes` after it. Returns where that space ends.
pub(crate) fn allocate(file: &File, range: Range<u64>, most_ahead_bytes: u64) -> Option<u64> {
    /// Space that one file holds in reserve is lacking for the others, so it holds at most this part of what is free.
    const PARTS: u64 = 256;
    let disk = rustix::fs::fstatvfs(file).ok()?;
    let spare_bytes = disk.f_bavail.saturating_mul(disk.f_frsize).checked_sub(range.end - range.start)?;
    let end = range.end + most_ahead_bytes.min(spare_bytes / PARTS);
    rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), range.start, end - range.start).ok().map(|()| end)
}

/// Maps a range of a new file for writing, unless the disk cannot back all of its pages. No one else may touch the range.
pub(crate) fn map(file: &File, range: Range<u64>) -> Option<MmapMut> {
    let mut options = MmapOptions::new();
    options.offset(range.start).len((range.end - range.start) as usize);
    // SAFETY: the one caller, `LocalFile`, created the file and nothing names it yet, so no other process changes it,
    // and `claim` gave this range to one segment alone. `fill_through_mapping` says why a full disk raises no signal.
    // docs/performance.md has the gain.
    let mapping = unsafe { options.map_mut(file) }.ok()?;
    let _ = mapping.advise(Advice::HugePage);
    mapping.advise(Advice::PopulateWrite).ok()?;
    Some(mapping)
}

/// Has the kernel copy a range of one file to a position in another.
pub(crate) fn copy(from: &File, mut range: Range<u64>, to: &File, mut position: u64) -> bool {
    while !range.is_empty() {
        let length = (range.end - range.start) as usize;
        if !matches!(
            rustix::fs::copy_file_range(from, Some(&mut range.start), to, Some(&mut position), length),
            Ok(1..)
        ) {
            return false;
        }
    }
    true
}
