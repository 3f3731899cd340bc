//! Files, paths and signals on Linux and macOS.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::io::Errno;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The characters that would make a part of a path mean more than a name.
pub(crate) const NOT_IN_NAMES: [char; 0] = [];

/// The absolute path that a store's key stands for.
pub(crate) fn path_of(key: &str) -> String {
    format!("/{key}")
}

/// The key of an absolute path.
pub(crate) fn key_of(path: &Path) -> io::Result<String> {
    Ok(path.to_str().ok_or_else(|| io::Error::other("the path is not UTF-8"))?.trim_matches('/').to_owned())
}

pub(crate) fn read_exact_at(file: &File, into: &mut [u8], position: u64) -> io::Result<()> {
    file.read_exact_at(into, position)
}

pub(crate) fn write_all_at(file: &File, bytes: &[u8], position: u64) -> io::Result<()> {
    file.write_all_at(bytes, position)
}

/// Waits until a file is on the disk itself. On macOS `sync_all` is `F_FULLFSYNC`, which empties the drive's cache.
pub(crate) fn sync(file: &File) -> io::Result<()> {
    match file.sync_all() {
        // A network share has no such cache, and refuses that request.
        Err(error)
            if cfg!(target_os = "macos")
                && matches!(Errno::from_io_error(&error), Some(Errno::NOTSUP | Errno::NOTTY | Errno::INVAL)) =>
        {
            Ok(rustix::fs::fsync(file)?)
        }
        outcome => outcome,
    }
}

/// Syncs a file or a directory that is not open.
pub(crate) fn sync_path(path: &Path) -> io::Result<()> {
    sync(&File::open(path)?)
}

/// Syncs many files, the `directories` that hold them and those above, with one wait for each disk.
pub(crate) fn sync_together(files: &[&Path], directories: &BTreeSet<&Path>) -> io::Result<()> {
    if cfg!(not(target_os = "linux")) {
        // A plain `fsync` only hands the bytes to the drive. The one full sync below then covers them all.
        let parents = BTreeSet::from_iter(directories.iter().flat_map(|directory| directory.ancestors().take(3)));
        for path in files.iter().copied().chain(parents.into_iter().filter(|parent| !is_forbidden(parent))) {
            rustix::fs::fsync(File::open(path)?)?;
        }
    }
    let mut devices = HashSet::new();
    for directory in directories {
        let opened = File::open(directory)?;
        if devices.insert(opened.metadata()?.dev()) {
            #[cfg(target_os = "linux")]
            rustix::fs::syncfs(&opened)?;
            #[cfg(not(target_os = "linux"))]
            sync(&opened)?;
        }
    }
    Ok(())
}

/// Reports the writes to `file` that were lost. NFS reports them only when a descriptor is synced or closed, and
/// dropping a `File` ignores that error.
pub(crate) fn flush_on_close(file: &File) -> io::Result<()> {
    Ok(nix::unistd::close(file.try_clone()?)?)
}

/// Renames or removes a file. Here no program that has the file open can prevent that.
pub(crate) fn patiently(change: impl Fn() -> io::Result<()>) -> io::Result<()> {
    change()
}

/// Whether this user has no permission to look into a directory, or it is a link that leads to itself.
pub(crate) fn is_forbidden(directory: &Path) -> bool {
    use rustix::fs::{Access, access};
    matches!(access(directory, Access::READ_OK | Access::EXEC_OK), Err(Errno::ACCESS | Errno::LOOP))
}

/// How many files and connections the process may have open.
pub(crate) fn descriptor_limit() -> u64 {
    rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// The requests to stop the process: SIGINT and SIGTERM.
pub struct Interrupts(Signal, Signal);

impl Interrupts {
    /// From now on these requests do not end the process. Call this inside a Tokio runtime.
    pub fn listen() -> io::Result<Self> {
        Ok(Self(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
    }

    /// Waits for the next request.
    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
