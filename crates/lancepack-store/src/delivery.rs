//! Writes many files under given names, so that a file which is there is whole, even after a kill or a power cut.
//!
//! A bucket gives that by itself. On a disk each file is written under a temporary name. All of them are then synced
//! together, which for small files is many times faster than one by one, and only then get their names.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use crate::disk::{failure, sync_parents};
use crate::staged::Staged;
use crate::{Error, Result, Sink, Source, Store, Workers, system};

/// A copy looks for a cancellation after this many bytes.
const STEP_BYTES: u64 = 64 << 20;

/// Files on their way to a store. Clones share them, and what is not [finished](Self::finish) is removed again.
#[derive(Clone)]
pub struct Delivery {
    store: Store,
    workers: Workers,
    /// Each local file, and whether it may replace another.
    staged: Arc<Mutex<Vec<(Staged, bool)>>>,
}

impl Delivery {
    /// Starts a delivery to `store`.
    pub fn to(store: &Store, workers: &Workers) -> Self {
        Self { store: store.clone(), workers: workers.clone(), staged: Arc::default() }
    }

    /// Copies a file to `path`, in the place of any other, and returns its size. Fails unless it has `expected_bytes`.
    ///
    /// Inside one bucket, between buckets of one S3 service, and on local disks, the bytes do not pass through this process. The copy is never a link.
    pub async fn copy(&self, from: &Store, name: &str, expected_bytes: Option<u64>, path: &str) -> Result<u64> {
        let Self { store, workers, .. } = self;
        let on_disk = from.on_disk(&from.resolve(name)?).filter(|_| store.is_local());
        let open = |path: &Path| File::open(path).and_then(|file| Ok((file.metadata()?.len(), Some(file))));
        let (size, local) = match on_disk {
            Some(path) => open(&path).map_err(|error| failure(&path, error))?,
            None => (from.size(name).await?, None),
        };
        let wrong_size = |size, expected| format!("it has {size} bytes instead of {expected}");
        if let Some(expected) = expected_bytes.filter(|&expected| expected != size) {
            return Err(Error::damaged(from.name_of(name), wrong_size(size, expected)));
        }
        let written = if let Some(old) = local {
            self.stage(path, true, |new| self.copy_in_kernel(&old, size, new))?
        } else {
            let source = Source::open(from, name, Some(size), 0).await?;
            let written = if store.is_local() {
                let temporary = self.add(path, true)?;
                let name = temporary.file_name().unwrap_or_default().to_string_lossy();
                let directory = path.rsplit_once('/').map_or("", |(directory, _)| directory);
                Sink::copy_whole(source, &store.child(directory)?, &name, workers).await?
            } else {
                if size == 0 || !source.try_duplicate(store, path).await? {
                    Sink::copy_whole(source, store, path, workers).await?;
                }
                store.size(path).await?
            };
            workers.advance(size);
            written
        };
        workers.check()?;
        match written == size {
            true => Ok(size),
            false => Err(Error::Storage { file: store.name_of(path), source: wrong_size(written, size).into() }),
        }
    }

    /// Creates a file. If there is one with other content, this or [`finish`](Self::finish) fails with
    /// [`Error::AlreadyExists`].
    pub async fn create(&self, path: &str, bytes: Bytes) -> Result<()> {
        let store = &self.store;
        if store.is_local() {
            self.stage(path, false, |mut new| new.write_all(&bytes))
        } else if store.ensure(path, bytes.clone()).await? || store.read(path).await? == bytes {
            Ok(())
        } else {
            Err(Error::AlreadyExists { file: store.name_of(path) })
        }
    }

    /// Gives the files so far their names, durably.
    pub fn finish(&self) -> Result<()> {
        let mut staged = std::mem::take(&mut *self.staged.lock().expect("pushing cannot panic"));
        self.sync(Vec::from_iter(staged.iter().map(|(file, _)| &*file.temporary)))?;
        for (file, may_replace) in &mut staged {
            match file.publish(*may_replace) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    let read = |file| fs::read(file).map_err(|error| failure(file, error));
                    if read(&file.temporary)? != read(&file.path)? {
                        return Err(Error::AlreadyExists { file: file.path.display().to_string() });
                    }
                }
                outcome => outcome.map_err(|error| failure(&file.path, error))?,
            }
        }
        self.sync(Vec::from_iter(staged.iter().map(|(file, _)| &*file.path)))
    }

    /// Returns the temporary name of a new local file.
    fn add(&self, path: &str, may_replace: bool) -> Result<PathBuf> {
        let staged = Staged::beside(&self.store.on_disk(&self.store.resolve(path)?).expect("the store is local"));
        let temporary = staged.temporary.clone();
        self.staged.lock().expect("pushing cannot panic").push((staged, may_replace));
        Ok(temporary)
    }

    fn stage<T>(&self, path: &str, may_replace: bool, write: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        let new = self.store.new_on_disk(self.add(path, may_replace)?);
        let written = new.with_parents(|| File::create_new(&new.path)).and_then(|(file, _)| {
            let written = write(&file)?;
            system::flush_on_close(&file).map(|()| written)
        });
        written.map_err(|error| failure(&new.path, error))
    }

    /// Stops short if the file ends early, or once the run has been cancelled.
    fn copy_in_kernel(&self, old: &File, size: u64, mut new: &File) -> io::Result<u64> {
        let mut written = 0;
        while written < size && self.workers.check().is_ok() {
            let step = io::copy(&mut old.take(STEP_BYTES.min(size - written)), &mut new)?;
            if step == 0 {
                break;
            }
            self.workers.advance(step);
            written += step;
        }
        Ok(written)
    }

    fn sync(&self, paths: Vec<&Path>) -> Result<()> {
        if !self.store.options().fsync {
            return Ok(());
        }
        // Syncing a whole file system also waits for what others have written, so a few files go one by one.
        if paths.len() > 8 {
            let directories = BTreeSet::from_iter(paths.iter().filter_map(|path| path.parent()));
            return system::sync_together(&paths, &directories)
                .map_err(|error| failure(self.store.name().as_ref(), error));
        }
        let sync = |path| system::sync_path(path).and_then(|()| sync_parents(path));
        paths.into_iter().try_for_each(|path| sync(path).map_err(|error| failure(path, error)))
    }
}
