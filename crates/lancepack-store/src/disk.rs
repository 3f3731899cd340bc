//! What object_store does too slowly on a local disk, or not at all: listings, links and syncing directories.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use crate::{Entry, Error, Result};

pub(crate) fn failure(path: &Path, error: io::Error) -> Error {
    let file = path.display().to_string();
    match error.kind() {
        ErrorKind::NotFound => Error::Missing { file },
        ErrorKind::UnexpectedEof => Error::damaged(file, "it is truncated"),
        _ => Error::Storage { file, source: error.into() },
    }
}

/// Listing through object_store would also `stat` each file, which loses the race to commit on a long history.
pub(crate) fn names(directory: &Path) -> Result<Vec<String>> {
    names_where(directory, |_| true)
}

/// The names of the directories inside `directory`, and of the links that lead to one or may do so.
pub(crate) fn directories(directory: &Path) -> Result<Vec<String>> {
    names_where(directory, |entry| match entry.file_type() {
        Ok(kind) if !kind.is_symlink() => kind.is_dir(),
        _ => fs::metadata(entry.path()).map_or_else(
            |error| !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
            |found| found.is_dir(),
        ),
    })
}

fn names_where(directory: &Path, is_wanted: impl Fn(&fs::DirEntry) -> bool) -> Result<Vec<String>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(Vec::new()),
        entries => entries.map_err(|error| failure(directory, error))?,
    };
    let wanted = entries.filter(|entry| entry.as_ref().map_or(true, &is_wanted));
    let names = wanted.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    names.collect::<io::Result<_>>().map_err(|error| failure(directory, error))
}

/// Every file under `directory`, named from `root`. object_store would hide its own unfinished uploads, `name#1`.
pub(crate) fn list(root: &Path, directory: &Path) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for found in walkdir::WalkDir::new(directory).min_depth(1).follow_links(true) {
        let (path, metadata) = match found.and_then(|found| found.metadata().map(|metadata| (found, metadata))) {
            Ok((found, metadata)) => (found.into_path(), metadata),
            // The directory need not exist, and a cleanup may remove a file while we list.
            Err(error) if error.io_error().is_some_and(|error| error.kind() == ErrorKind::NotFound) => continue,
            Err(error) => return Err(failure(directory, error.into())),
        };
        // No manifest can name a file whose name is not UTF-8.
        if let Some(name) = path.strip_prefix(root).ok().and_then(Path::to_str).filter(|_| metadata.is_file()) {
            let modified = metadata.modified().map_err(|error| failure(&path, error))?;
            entries.push(Entry { path: name.to_owned(), size_bytes: metadata.len(), modified, etag: None });
        }
    }
    Ok(entries)
}

/// Reports the writes to `file` that were lost. NFS reports them only when a descriptor is synced or closed, and
/// dropping a `File` ignores that error.
pub fn flush_on_close(file: &File) -> io::Result<()> {
    Ok(nix::unistd::close(file.try_clone()?)?)
}

/// Makes a file's name durable, and those of the two directories above it, which may be new.
pub(crate) fn sync_parents(path: &Path) -> io::Result<()> {
    for (height, directory) in path.ancestors().skip(1).take(3).enumerate() {
        match File::open(directory) {
            // We did not create a directory that we may not list, so its entry for the table is not ours to sync.
            Err(error) if height > 0 && error.kind() == ErrorKind::PermissionDenied => break,
            opened => opened?.sync_all()?,
        }
    }
    Ok(())
}

pub(crate) fn create_parents(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Hard-links a recent file. Returns false for an old one, and where the file system will not link.
///
/// Two links share one modification time. A cleanup takes an old file that no version names for garbage, so an old
/// link could go before its commit. Renewing the time would change the old file too, and so what its age says.
pub(crate) fn link(old: &Path, new: &Path, fsync: bool) -> Result<bool> {
    /// This leaves six of the seven days for which cleanups spare a write in flight.
    const OLDEST_LINKED: Duration = Duration::from_secs(24 * 3600);
    let modified = fs::metadata(old).and_then(|metadata| metadata.modified()).map_err(|error| failure(old, error))?;
    if modified.elapsed().is_ok_and(|age| age > OLDEST_LINKED) {
        return Ok(false);
    }
    let linked = create_parents(new).and_then(|()| fs::hard_link(old, new));
    if linked.is_ok() && fsync {
        let synced = File::open(new).and_then(|file| file.sync_all()).and_then(|()| sync_parents(new));
        synced.map_err(|error| failure(new, error))?;
    }
    Ok(linked.is_ok())
}
