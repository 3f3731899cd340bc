//! A directory in an object store.

mod local;
mod open;
mod sink;
mod source;
mod upload;

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use uuid::Uuid;

pub use self::open::{Ambient, StoreOptions};
pub use self::sink::{Part, Sink};
pub use self::source::Source;
use crate::{Error, Result};

/// How many requests to a remote store may be under way.
const REMOTE_REQUESTS: usize = 64;

/// A directory on disk or a prefix in a bucket. Paths are relative to it and cannot leave it.
#[derive(Clone)]
pub struct Store {
    backend: Arc<Backend>,
    root: Path,
    /// What was written through this handle, if it keeps track.
    written: Option<Arc<Mutex<Vec<Path>>>>,
}

struct Backend {
    objects: Arc<dyn ObjectStore>,
    /// `scheme://bucket`, or nothing for the local disk.
    origin: String,
    options: StoreOptions,
    secrets: Vec<String>,
}

/// A file that a listing found.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Entry {
    /// Its path from the store's root.
    pub path: String,
    /// Its size.
    pub size_bytes: u64,
    /// When it was last written.
    pub modified: SystemTime,
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.uri())
    }
}

impl Store {
    /// The absolute path or URI of this directory. It holds no credentials.
    pub fn uri(&self) -> String {
        self.describe(&self.root)
    }

    /// The absolute path or URI of a file, for messages.
    pub fn name_of(&self, path: &str) -> String {
        format!("{}/{path}", self.uri().trim_end_matches('/'))
    }

    fn describe(&self, path: &Path) -> String {
        format!("{}/{path}", self.backend.origin)
    }

    /// Whether this is a directory on a local file system.
    pub fn is_local(&self) -> bool {
        self.backend.origin.is_empty()
    }

    /// How many small requests are worth having under way at once, given the number of threads.
    pub fn concurrency(&self, threads: usize) -> usize {
        if self.is_local() { threads } else { REMOTE_REQUESTS }
    }

    /// The time, by the store's [`Ambient`].
    pub fn now(&self) -> SystemTime {
        self.backend.options.ambient.now()
    }

    /// A new random UUID, by the store's [`Ambient`].
    pub fn new_uuid(&self) -> Uuid {
        uuid::Builder::from_random_bytes(self.backend.options.ambient.random().to_le_bytes()).into_uuid()
    }

    /// Waits for a random time of up to `longest`, by the store's [`Ambient`].
    pub async fn pause(&self, longest: Duration) {
        let ambient = &self.backend.options.ambient;
        ambient.pause(longest.mul_f64(f64::from(ambient.random() as u16) / 65536.0)).await;
    }

    /// A directory inside this one.
    pub fn child(&self, path: &str) -> Result<Self> {
        Ok(Self { root: self.resolve(path)?, ..self.clone() })
    }

    fn resolve(&self, path: &str) -> Result<Path> {
        match Path::parse(path) {
            Ok(relative) if !path.starts_with('/') => Ok(self.root.parts().chain(relative.parts()).collect()),
            _ => Err(Error::EscapingPath { root: self.uri(), path: path.to_owned() }),
        }
    }

    fn on_disk(&self, path: &Path) -> Option<PathBuf> {
        self.is_local().then(|| self.describe(path).into())
    }

    fn failure(&self, path: &Path, error: object_store::Error) -> Error {
        let file = self.describe(path);
        match error {
            object_store::Error::NotFound { .. } => Error::Missing { file },
            object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. } => {
                Error::AlreadyExists { file }
            }
            // A server may echo a request's credentials in its reply.
            other => {
                let hide = |text: String, secret: &String| text.replace(secret, "[redacted]");
                Error::Storage { file, cause: self.backend.secrets.iter().fold(other.to_string(), hide) }
            }
        }
    }

    /// A handle that remembers every file written through it, for [`discard_written`](Self::discard_written).
    pub fn tracked(&self) -> Self {
        Self { written: Some(Arc::default()), ..self.clone() }
    }

    /// Notes a file before it is written, since a write that fails may still leave it behind.
    fn resolve_new(&self, path: &str) -> Result<Path> {
        let path = self.resolve(path)?;
        if let Some(written) = &self.written {
            written.lock().expect("pushing cannot panic").push(path.clone());
        }
        Ok(path)
    }

    /// Removes what was written through a [`tracked`](Self::tracked) handle, as far as the store allows.
    pub async fn discard_written(&self) {
        let Some(written) = &self.written else { return };
        let paths = std::mem::take(&mut *written.lock().expect("pushing cannot panic"));
        // What cannot be removed is harmless, and cleanup finds it later.
        let _ = self.delete_resolved(paths).await;
    }

    /// Reads a whole file.
    pub async fn read(&self, path: &str) -> Result<Bytes> {
        let path = self.resolve(path)?;
        let read = async { self.backend.objects.get(&path).await?.bytes().await };
        read.await.map_err(|error| self.failure(&path, error))
    }

    /// The size of a file.
    pub async fn size(&self, path: &str) -> Result<u64> {
        let path = self.resolve(path)?;
        Ok(self.backend.objects.head(&path).await.map_err(|error| self.failure(&path, error))?.size)
    }

    /// Whether a file exists.
    pub async fn exists(&self, path: &str) -> Result<bool> {
        match self.size(path).await {
            Err(Error::Missing { .. }) => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// Writes a whole file atomically, replacing any other.
    pub async fn put(&self, path: &str, bytes: impl Into<Bytes>) -> Result<()> {
        self.put_resolved(&self.resolve_new(path)?, bytes.into(), PutMode::Overwrite).await
    }

    /// Writes a whole file atomically, or fails with [`Error::AlreadyExists`]. The file is never tracked.
    pub async fn put_if_absent(&self, path: &str, bytes: impl Into<Bytes>) -> Result<()> {
        self.put_resolved(&self.resolve(path)?, bytes.into(), PutMode::Create).await
    }

    async fn put_resolved(&self, path: &Path, bytes: Bytes, mode: PutMode) -> Result<()> {
        let put = self.backend.objects.put_opts(path, bytes.into(), mode.into());
        put.await.map(drop).map_err(|error| self.failure(path, error))
    }

    /// Every file at any depth under `directory`, which need not exist.
    pub async fn list(&self, directory: &str) -> Result<Vec<Entry>> {
        let prefix = self.resolve(directory)?;
        if let Some((root, directory)) = self.on_disk(&self.root).zip(self.on_disk(&prefix)) {
            return local::list(&root, &directory);
        }
        let skip = self.root.as_ref().len();
        let entries = self.backend.objects.list(Some(&prefix)).map_ok(|meta| Entry {
            path: meta.location.as_ref()[skip..].trim_start_matches('/').to_owned(),
            size_bytes: meta.size,
            modified: meta.last_modified.into(),
        });
        entries.try_collect().await.map_err(|error| self.failure(&prefix, error))
    }

    /// The names of the files and directories directly inside `directory`, which need not exist.
    pub async fn names(&self, directory: &str) -> Result<Vec<String>> {
        let prefix = self.resolve(directory)?;
        if let Some(directory) = self.on_disk(&prefix) {
            return local::names(&directory);
        }
        let listing = self.backend.objects.list_with_delimiter(Some(&prefix));
        let listing = listing.await.map_err(|error| self.failure(&prefix, error))?;
        let paths = listing.objects.into_iter().map(|meta| meta.location).chain(listing.common_prefixes);
        Ok(paths.filter_map(|path| path.filename().map(str::to_owned)).collect())
    }

    /// Removes files. One that is already gone is no error.
    pub async fn delete(&self, paths: &[String]) -> Result<()> {
        self.delete_resolved(paths.iter().map(|path| self.resolve(path)).collect::<Result<_>>()?).await
    }

    async fn delete_resolved(&self, paths: Vec<Path>) -> Result<()> {
        let errors: Vec<Error> = match self.is_local() {
            true => paths.iter().filter_map(|path| self.delete_on_disk(path).err()).collect(),
            false => {
                let deletions = self.backend.objects.delete_stream(stream::iter(paths).map(Ok).boxed());
                let outcomes: Vec<_> = deletions.collect().await;
                outcomes.into_iter().filter_map(Result::err).map(|error| self.failure(&self.root, error)).collect()
            }
        };
        errors.into_iter().find(|error| !matches!(error, Error::Missing { .. })).map_or(Ok(()), Err)
    }

    /// object_store would refuse the names of its own unfinished uploads.
    fn delete_on_disk(&self, path: &Path) -> Result<()> {
        let file = PathBuf::from(self.describe(path));
        let removed = std::fs::remove_file(&file).map_err(|error| local::failure(&file, error));
        // An index or a set of sidecars has a directory to itself. Those directly under the root are shared.
        if path.parts().count() > self.root.parts().count() + 2 {
            let _ = file.parent().map(std::fs::remove_dir);
        }
        removed
    }

    /// Duplicates a file without reading it, if the store can, and can make the duplicate look recent.
    pub(crate) async fn try_duplicate(&self, path: &str, from: &Source) -> Result<bool> {
        /// The most that S3 copies in one request.
        const LARGEST_COPY_BYTES: u64 = 5 << 30;
        let (source_store, source_path) = from.location();
        let path = self.resolve_new(path)?;
        if let (Some(new), Some(old)) = (self.on_disk(&path), source_store.on_disk(source_path)) {
            return local::link(&old, &new, self.backend.options.fsync);
        }
        if source_store.backend.origin != self.backend.origin || from.size_bytes() > LARGEST_COPY_BYTES {
            return Ok(false);
        }
        self.backend.objects.copy(source_path, &path).await.map_err(|error| self.failure(&path, error))?;
        Ok(true)
    }
}
