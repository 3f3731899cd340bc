//! Files, paths and console events on Windows.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::path::{Component, Path, Prefix};
use std::time::Duration;

use tokio::signal::windows::{
    CtrlBreak, CtrlC, CtrlClose, CtrlShutdown, ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown,
};
use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_CANT_RESOLVE_FILENAME, ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED,
    ERROR_SHARING_VIOLATION,
};
use windows_sys::Win32::Storage::FileSystem::FILE_FLAG_BACKUP_SEMANTICS;

/// The characters that would make a part of a path mean more than a name: a directory, a drive or a stream.
pub(crate) const NOT_IN_NAMES: [char; 2] = ['\\', ':'];

/// The key of `\\server\share` is `UNC/server/share`. Every other key starts with a drive, as `C:/data` does.
const SHARE: &str = "UNC/";

/// The absolute path that a store's key stands for, with slashes.
pub(crate) fn path_of(key: &str) -> String {
    match key.strip_prefix(SHARE) {
        Some(share) => format!("//{share}"),
        // `C:` alone would be that drive's current directory.
        None if key.ends_with(':') => format!("{key}/"),
        None if key.get(1..2) == Some(":") => key.to_owned(),
        // The path of a `file` URI may lack the drive.
        None => format!("/{key}"),
    }
}

/// The key of an absolute path.
pub(crate) fn key_of(path: &Path) -> io::Result<String> {
    let text = |name: &std::ffi::OsStr| name.to_str().map(str::to_owned).ok_or("the path is not Unicode");
    let part = |component| match component {
        Component::Prefix(prefix) => match prefix.kind() {
            Prefix::Disk(drive) | Prefix::VerbatimDisk(drive) => Ok(format!("{}:", drive.to_ascii_uppercase() as char)),
            Prefix::UNC(server, share) | Prefix::VerbatimUNC(server, share) => {
                Ok(format!("{SHARE}{}/{}", text(server)?.to_lowercase(), text(share)?.to_lowercase()))
            }
            _ => Err("the path starts with neither a drive letter nor a share"),
        },
        other => text(other.as_os_str()),
    };
    let parts = path.components().filter(|component| *component != Component::RootDir).map(part);
    Ok(parts.collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?.join("/"))
}

/// A position in a file, from which reads and writes go on whatever other threads do to the file's own cursor.
struct At<'a>(&'a File, u64);

impl Read for At<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.seek_read(into, self.1).inspect(|&length| self.1 += length as u64)
    }
}

impl Write for At<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.seek_write(bytes, self.1).inspect(|&length| self.1 += length as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn read_exact_at(file: &File, into: &mut [u8], position: u64) -> io::Result<()> {
    At(file, position).read_exact(into)
}

pub(crate) fn write_all_at(file: &File, bytes: &[u8], position: u64) -> io::Result<()> {
    At(file, position).write_all(bytes)
}

fn has_code(error: &io::Error, codes: &[u32]) -> bool {
    error.raw_os_error().is_some_and(|code| codes.contains(&code.cast_unsigned()))
}

/// Waits until a file is on the disk itself.
pub(crate) fn sync(file: &File) -> io::Result<()> {
    file.sync_all()
}

/// Syncs a file or a directory that is not open. Windows flushes only what is open for writing, and opens a directory
/// only with the flag for backups.
pub(crate) fn sync_path(path: &Path) -> io::Result<()> {
    let open = || File::options().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path);
    match patiently(|| sync(&open()?)) {
        // A share's server keeps its directories by itself, and refuses to flush one.
        Err(error) if has_code(&error, &[ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED]) && path.is_dir() => Ok(()),
        outcome => outcome,
    }
}

/// Syncs many files, the `directories` that hold them and those above. Only an administrator may flush a whole disk.
pub(crate) fn sync_together(files: &[&Path], directories: &BTreeSet<&Path>) -> io::Result<()> {
    files.iter().chain(directories).try_for_each(|path| sync_path(path))?;
    let above = BTreeSet::from_iter(directories.iter().flat_map(|directory| directory.ancestors().skip(1).take(2)));
    above.into_iter().try_for_each(|directory| match sync_path(directory) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        outcome => outcome,
    })
}

/// Closing a file reports no lost write on Windows. Only a sync does.
pub(crate) fn flush_on_close(_: &File) -> io::Result<()> {
    Ok(())
}

/// Renames, removes or syncs a file. A virus scanner or an indexer opens each new file for a moment, in a way that
/// prevents all three, so this tries for half a second. Lance's own readers prevent nothing.
pub(crate) fn patiently(change: impl Fn() -> io::Result<()>) -> io::Result<()> {
    for pause_ms in [1, 4, 16, 64, 128, 256] {
        match change() {
            Err(error) if has_code(&error, &[ERROR_SHARING_VIOLATION]) => {}
            // So Windows answers for a file that is about to go, but also for a lack of rights, which no wait mends.
            Err(error) if has_code(&error, &[ERROR_ACCESS_DENIED]) && pause_ms <= 16 => {}
            outcome => return outcome,
        }
        std::thread::sleep(Duration::from_millis(pause_ms));
    }
    change()
}

/// Whether this user has no permission to look into a directory, or it is a link that leads to itself.
pub(crate) fn is_forbidden(directory: &Path) -> bool {
    std::fs::read_dir(directory)
        .is_err_and(|error| has_code(&error, &[ERROR_ACCESS_DENIED, ERROR_CANT_RESOLVE_FILENAME]))
}

/// How many files and connections the process may have open.
pub(crate) fn descriptor_limit() -> u64 {
    u64::MAX
}

/// The requests to stop the process: Ctrl-C, Ctrl-Break, closing its console, and shutting down.
pub struct Interrupts(CtrlC, CtrlBreak, CtrlClose, CtrlShutdown);

impl Interrupts {
    /// From now on these requests do not end the process at once. Call this inside a Tokio runtime.
    pub fn listen() -> io::Result<Self> {
        Ok(Self(ctrl_c()?, ctrl_break()?, ctrl_close()?, ctrl_shutdown()?))
    }

    /// Waits for the next request.
    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
            _ = self.2.recv() => {}
            _ = self.3.recv() => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Error, Store};

    fn name(location: &str) -> String {
        Store::open(location, &Default::default()).unwrap().name()
    }

    #[test]
    fn every_spelling_of_a_drive_or_a_share_is_one_location() {
        for typed in [r"C:\no such\t", r"c:/no such\x\..\t\", r"\\?\C:\no such\t", "file:///C:/no%20such/t"] {
            assert_eq!(name(typed), "C:/no such/t", "{typed}");
        }
        for typed in [r"\\Server\share\t", r"\\?\UNC\server\share\t", "//server/share/t"] {
            assert_eq!(path_of(&key_of(typed.as_ref()).unwrap()), "//server/share/t", "{typed}");
        }
    }

    #[test]
    fn no_path_leads_above_a_drive_or_out_of_a_table() {
        let store = Store::open(r"C:\no such\t", &Default::default()).unwrap();
        assert_eq!(Vec::from_iter(store.ancestors().map(|above| above.name())), ["C:/no such", "C:/"]);
        for path in [r"..\other", r"data\..\..\other", "D:/other", "file:stream"] {
            assert!(matches!(store.child(path), Err(Error::EscapingPath { .. })), "{path}");
        }
    }

    #[tokio::test]
    async fn a_file_that_another_program_holds_is_waited_for_and_then_named() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path().to_str().unwrap(), &Default::default()).unwrap();
        store.put("held", "x").await.unwrap();
        let held = File::options().read(true).share_mode(0).open(directory.path().join("held")).unwrap();
        let error = store.delete(&["held".into()]).await.unwrap_err();
        assert!(matches!(error, Error::Storage { file, .. } if file.ends_with("held")));
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(10));
            drop(held);
        });
        store.delete(&["held".into()]).await.unwrap();
        assert!(store.list("").await.unwrap().is_empty());
    }
}
