//! All that differs between Linux, macOS and Windows. No other code asks which system it runs on.
//!
//! | Need | Linux | macOS | Windows |
//! |---|---|---|---|
//! | Positioned I/O | `pread`, `pwrite` | as Linux | `ReadFile` and `WriteFile` with an offset |
//! | Create if absent | a hard link | as Linux | as Linux, on NTFS and ReFS |
//! | Sync a file or a directory | `fsync` | `F_FULLFSYNC` | `FlushFileBuffers` |
//! | Sync many files | `syncfs` | `fsync` each, then one `F_FULLFSYNC` | one by one |
//! | A file without a name | `O_TMPFILE` | unlinked at once | deleted when its process ends |

mod memory;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(target_os = "linux")]
pub(crate) mod fast_write;
#[cfg(not(target_os = "linux"))]
#[path = "plain_write.rs"]
pub(crate) mod fast_write;

use std::fs::File;
use std::io;
use std::path::Path;

pub use self::memory::memory_bytes;
#[cfg(unix)]
pub use self::unix::*;
#[cfg(windows)]
pub use self::windows::*;

/// A file in `directory` that is gone once it is closed, even if the process is killed.
pub(crate) fn nameless_file(directory: &Path) -> io::Result<File> {
    tempfile::tempfile_in(directory)
}

/// How much more this user can write to the disk that holds `directory`. Some file systems do not say.
pub(crate) fn free_bytes(directory: &Path) -> Option<u64> {
    fs4::statvfs(directory).ok().filter(|disk| disk.total_space() > 0).map(|disk| disk.available_space())
}

/// A path or a pattern with this system's separators as slashes, which is how stores and manifests spell paths.
pub fn with_slashes(path: &str) -> String {
    path.replace(std::path::MAIN_SEPARATOR, "/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_read_and_write_one_file_at_their_own_positions() {
        let directory = tempfile::tempdir().unwrap();
        let file = &nameless_file(directory.path()).unwrap();
        std::thread::scope(|scope| {
            for number in (0..8u8).rev() {
                scope.spawn(move || {
                    let (position, mut read) = (u64::from(number) * 10_000, [9; 10_000]);
                    write_all_at(file, &[number; 10_000], position).unwrap();
                    read_exact_at(file, &mut read, position).unwrap();
                    assert!(read == [number; 10_000]);
                });
            }
        });
        assert_eq!(read_exact_at(file, &mut [0; 2], 79_999).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }

    #[test]
    fn a_file_that_is_open_can_be_synced_and_removed_and_is_still_read() {
        let directory = tempfile::tempdir().unwrap();
        let paths = Vec::from_iter((0..20).map(|number| directory.path().join(number.to_string())));
        paths.iter().for_each(|path| std::fs::write(path, "content").unwrap());
        let (file, mut read) = (File::open(&paths[0]).unwrap(), [0; 7]);
        sync_path(&paths[0]).and_then(|()| sync_path(directory.path())).unwrap();
        sync_together(&Vec::from_iter(paths.iter().map(|path| &**path)), &[directory.path()].into()).unwrap();
        patiently(|| std::fs::remove_file(&paths[0])).unwrap();
        read_exact_at(&file, &mut read, 0).unwrap();
        assert_eq!(&read, b"content");
        drop(file);
        assert_eq!(sync_path(&paths[0]).unwrap_err().kind(), io::ErrorKind::NotFound);
    }

    #[test]
    fn the_machine_says_how_much_disk_and_memory_it_has() {
        assert!(free_bytes(&std::env::temp_dir()).unwrap() > 0 && memory_bytes() > 16 << 20);
    }
}
