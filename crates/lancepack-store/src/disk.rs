//! What object_store does too slowly on a local disk, or not at all: listings, links and syncing directories.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::entry::Entries;
use crate::staged::Staged;
use crate::{Entry, Error, Result, system};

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
pub(crate) fn list(root: &Path, directory: &Path, entries: &mut Entries) -> Result<()> {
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
            entries.push(Entry { path: system::with_slashes(name), size_bytes: metadata.len(), modified, etag: None });
        }
    }
    Ok(())
}

/// The size of a file, and when it was last written. A directory counts as missing, as it does in a bucket.
pub(crate) fn stat(path: &Path) -> Result<(u64, SystemTime)> {
    let of_file = |found: fs::Metadata| match found.is_dir() {
        true => Err(ErrorKind::NotFound.into()),
        false => Ok((found.len(), found.modified()?)),
    };
    fs::metadata(path).and_then(of_file).map_err(|error| failure(path, error))
}

/// Makes a file's name durable, and those of the two directories above it, which may be new.
pub(crate) fn sync_parents(path: &Path) -> io::Result<()> {
    for (height, directory) in path.ancestors().skip(1).take(3).enumerate() {
        match system::sync_path(directory) {
            // We did not create a directory that we may not list, so its entry for the table is not ours to sync.
            Err(error) if height > 0 && error.kind() == ErrorKind::PermissionDenied => break,
            outcome => outcome?,
        }
    }
    Ok(())
}

/// A local file that is about to be written.
pub(crate) struct NewFile {
    pub path: PathBuf,
    /// A directory above the file that must not be created again if it has been removed.
    pub anchor: Option<PathBuf>,
    pub fsync: bool,
}

impl NewFile {
    /// Calls `create`, and again after making the directories that it has missed. Returns whether it made any.
    pub(crate) fn with_parents<T>(&self, create: impl Fn() -> io::Result<T>) -> io::Result<(T, bool)> {
        match create() {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            outcome => return Ok((outcome?, false)),
        }
        let is_below_anchor = |directory: &&Path| self.anchor.as_deref() != Some(directory);
        let parents = self.path.ancestors().skip(1).take_while(is_below_anchor);
        for directory in Vec::from_iter(parents.take_while(|directory| !directory.exists())).into_iter().rev() {
            match fs::create_dir(directory) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                outcome => outcome?,
            }
        }
        Ok((create()?, true))
    }

    /// Writes the file under another name, and then gives it its own in one step.
    pub(crate) fn put(&self, bytes: &[u8], may_replace: bool) -> Result<()> {
        let mut staged = Staged::beside(&self.path);
        let created = self.with_parents(|| File::create_new(&staged.temporary));
        let (mut file, has_new_parents) = created.map_err(|error| failure(&self.path, error))?;
        let flush = if self.fsync { system::sync } else { system::flush_on_close };
        let written = file.write_all(bytes).and_then(|()| flush(&file)).and_then(|()| staged.publish(may_replace));
        drop((file, staged));
        match written {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Err(Error::AlreadyExists { file: self.path.display().to_string() });
            }
            outcome => outcome.map_err(|error| failure(&self.path, error))?,
        }
        let synced = match self.path.parent().filter(|_| self.fsync) {
            Some(_) if has_new_parents => sync_parents(&self.path),
            parent => parent.map_or(Ok(()), system::sync_path),
        };
        synced.map_err(|error| failure(&self.path, error))
    }
}

/// Hard-links a recent file. Returns false for an old one, and where the file system will not link.
///
/// Two links share one modification time. A cleanup takes an old file that no version names for garbage, so an old
/// link could go before its commit. Renewing the time would change the old file too, and so what its age says.
pub(crate) fn link(old: &Path, file: &NewFile) -> Result<bool> {
    /// This leaves six of the seven days for which cleanups spare a write in flight.
    const OLDEST_LINKED: Duration = Duration::from_secs(24 * 3600);
    let modified = fs::metadata(old).and_then(|metadata| metadata.modified()).map_err(|error| failure(old, error))?;
    if modified.elapsed().is_ok_and(|age| age > OLDEST_LINKED) {
        return Ok(false);
    }
    let new = &file.path;
    let linked = file.with_parents(|| fs::hard_link(old, new));
    if linked.is_ok() && file.fsync {
        let synced = system::sync_path(new).and_then(|()| sync_parents(new));
        synced.map_err(|error| failure(new, error))?;
    }
    Ok(linked.is_ok())
}
