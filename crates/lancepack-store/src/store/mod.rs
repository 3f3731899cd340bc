//! A directory on a local disk or in an object store.

mod listing;
mod removal;

use std::collections::HashMap;
use std::io::Read;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use lancepack_core::Cause;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tokio::task::JoinHandle;

use crate::cloud::DeferredStore;
use crate::content::{Access, SharedFiles};
use crate::disk::NewFile;
use crate::throttle::{Downloads, most_requests};
use crate::{AwsService, ETag, Error, Result, Run, StoreOptions, cloud, disk, location, system};

/// The open part of an upload, and the parts that are under way.
const UPLOAD_BYTES: u64 = 40 << 20;
/// A file that is read whole is held as bytes and as what they decode to, beside a few others like it.
const WHOLE_FILE_COPIES: u64 = 4;
/// The most that S3 copies in one request.
const LARGEST_COPY_BYTES: u64 = 5 << 30;
/// How long another writer's unfinished write may keep a name from us.
const RIVAL_WRITE: Duration = Duration::from_secs(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// A directory on disk or a prefix in a bucket. Paths are relative to it and cannot leave it.
#[derive(Clone, derive_more::Debug)]
#[debug("{}", self.uri())]
pub struct Store {
    backend: Arc<Backend>,
    root: Path,
    /// The directory, at or above this one, that no write through this handle creates.
    anchor: Option<Path>,
    /// Where this handle reports each file that it creates, if it belongs to an [`UndoLog`](crate::UndoLog).
    new_files: Option<Arc<Mutex<Vec<Path>>>>,
}

type BucketKey = (String, Option<u32>);

struct Backend {
    objects: Arc<dyn ObjectStore>,
    /// The same store, if it is S3.
    s3: Option<DeferredStore>,
    /// Whether the store is asked to copy parts of files by itself.
    copies_parts: AtomicBool,
    downloads: Downloads,
    shared_files: SharedFiles,
    tidying: Mutex<Vec<JoinHandle<()>>>,
    /// `scheme://bucket`, or nothing for the local disk.
    origin: String,
    options: StoreOptions,
    /// The size of the largest file that the bucket is trusted to copy by itself.
    largest_copy_bytes: AtomicU64,
    /// The location that was opened, and the directory in which it was named, if that is on the local disk.
    typed_in: Option<(Path, Path)>,
    /// The buckets that were opened from here, by origin and by the base path that has options of its own. Every
    /// version of a table opens its base paths again, and must not fetch credentials again for that.
    others: Mutex<HashMap<BucketKey, Arc<Backend>>>,
}

impl Store {
    /// Opens a local path, or a `file`, `s3`, `gs` or `az` URI. Nothing need exist there yet.
    pub fn open(uri: &str, options: &StoreOptions) -> Result<Self> {
        let (origin, root) = location::parse(uri)?;
        let options = &mut options.clone();
        options.fsync = options.syncs();
        let objects = match origin.is_empty() {
            // The module `disk` does all local I/O, so this store is never asked.
            true => (Arc::new(InMemory::new()) as _, None),
            false => cloud::connect(&origin, options)?,
        };
        let typed_in = location::directory_as_typed(uri)?.map(|directory| (root.clone(), directory));
        Ok(Self::from_parts(objects, origin, root, typed_in, options))
    }

    /// The whole of an object store of your own. `origin`, such as `memory://test`, names it in messages.
    pub fn new(objects: Arc<dyn ObjectStore>, origin: &str, options: &StoreOptions) -> Self {
        let origin = if origin.contains("://") { origin.to_owned() } else { format!("custom://{origin}") };
        Self::from_parts((objects, None), origin, Path::default(), None, options)
    }

    /// Opens another location with this one's options, sharing connections where it is the same bucket.
    pub fn open_other(&self, uri: &str) -> Result<Self> {
        self.open_with(uri, None)
    }

    /// Opens the base path `id` of a table. Options such as `base_1.account_key` override the others there.
    pub fn open_base(&self, id: u32, uri: &str) -> Result<Self> {
        self.open_with(&location::without_file_host(uri), self.options().of_base(id).map(|options| (id, options)))
    }

    fn open_with(&self, uri: &str, base: Option<(u32, StoreOptions)>) -> Result<Self> {
        let uri = &location::without_dynamodb(uri);
        let (origin, root) = location::parse(uri)?;
        let (id, options) = base.unzip();
        if id.is_none() && origin == self.backend.origin {
            return Ok(Self { backend: self.backend.clone(), root, anchor: None, new_files: None });
        }
        let mut others = self.backend.others.lock().expect("nothing panics under the lock");
        let key = (origin, id);
        if !others.contains_key(&key) {
            others.insert(key.clone(), Self::open(uri, options.as_ref().unwrap_or(self.options()))?.backend);
        }
        Ok(Self { backend: others[&key].clone(), root, anchor: None, new_files: None })
    }

    fn from_parts(
        (objects, s3): (Arc<dyn ObjectStore>, Option<DeferredStore>),
        origin: String,
        root: Path,
        typed_in: Option<(Path, Path)>,
        options: &StoreOptions,
    ) -> Self {
        let backend = Backend {
            objects,
            // A bucket of S3 Express would need a new session for each copied part.
            copies_parts: (s3.is_some() && !cloud::is_express(&origin)).into(),
            s3,
            downloads: Downloads::default(),
            shared_files: SharedFiles::default(),
            tidying: Mutex::default(),
            origin,
            options: options.clone(),
            largest_copy_bytes: LARGEST_COPY_BYTES.into(),
            typed_in,
            others: Mutex::default(),
        };
        Self { backend: Arc::new(backend), root, anchor: None, new_files: None }
    }

    /// This directory, which exists. If someone removes it from a local disk, a write fails and does not bring it back.
    #[must_use]
    pub fn existing(self) -> Self {
        Self { anchor: Some(self.root.clone()), ..self }
    }

    pub(crate) fn new_on_disk(&self, path: PathBuf) -> NewFile {
        let anchor = self.anchor.as_ref().and_then(|anchor| self.on_disk(anchor));
        NewFile { path, anchor, fsync: self.options().fsync }
    }

    pub(crate) fn largest_copy_bytes(&self) -> &AtomicU64 {
        &self.backend.largest_copy_bytes
    }

    pub(crate) fn copies_parts(&self) -> &AtomicBool {
        &self.backend.copies_parts
    }

    pub(crate) fn s3(&self) -> Option<&DeferredStore> {
        self.backend.s3.as_ref()
    }

    /// Stops [sharing](crate::Source::share) files, here and in the buckets that were opened from here. Call this
    /// before a check of what the store holds now.
    pub fn stop_sharing(&self) {
        self.backend.shared_files.clear();
        let others = self.backend.others.lock().expect("nothing panics under the lock");
        others.values().for_each(|other| other.shared_files.clear());
    }

    pub(crate) fn shared_files(&self) -> &SharedFiles {
        &self.backend.shared_files
    }

    pub(crate) fn downloads(&self) -> &Downloads {
        &self.backend.downloads
    }

    /// The options that the store was opened with.
    pub fn options(&self) -> &StoreOptions {
        &self.backend.options
    }

    /// The AWS service `name`, which is called with this bucket's credentials. The option `NAME_endpoint`, or that
    /// variable in capitals, says where it is.
    pub fn aws_service(&self, name: &'static str) -> AwsService {
        AwsService::new(name, &self.backend.origin, self.options())
    }

    pub(crate) fn objects(&self) -> &Arc<dyn ObjectStore> {
        &self.backend.objects
    }

    /// Whether both stores are on the local disk, or in one bucket.
    pub(crate) fn has_same_origin(&self, other: &Self) -> bool {
        self.backend.origin == other.backend.origin && self.has_same_settings(other)
    }

    /// Two endpoints may each have a bucket of one name.
    fn has_same_settings(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.options(), other.options());
        (&ours.storage_options, &ours.base_options) == (&theirs.storage_options, &theirs.base_options)
    }

    /// Whether this bucket may be asked to copy a file of `other` by itself. S3 also copies between its buckets.
    pub(crate) fn can_copy_from(&self, other: &Self) -> bool {
        let is_plain_s3 = |store: &Self| store.s3().is_some() && !cloud::is_express(&store.backend.origin);
        self.has_same_origin(other) || (is_plain_s3(self) && is_plain_s3(other) && self.has_same_settings(other))
    }

    pub(crate) fn bucket_name(&self) -> &str {
        cloud::bucket_name(&self.backend.origin)
    }

    /// The absolute path or URI that [opens](Self::open) this directory. Holds no credentials.
    pub fn uri(&self) -> String {
        if self.is_local() { self.name() } else { location::remote_uri(&self.backend.origin, &self.root) }
    }

    /// The absolute name of this directory, for messages and comparisons. Unlike a URI, it escapes nothing.
    pub fn name(&self) -> String {
        self.describe(&self.root)
    }

    /// The absolute [name](Self::name) of a file.
    pub fn name_of(&self, path: &str) -> String {
        let name = self.name();
        format!("{}/{path}", name.strip_suffix('/').unwrap_or(&name))
    }

    /// Whether `other` is this directory, or lies inside it.
    pub fn contains(&self, other: &Self) -> bool {
        self.backend.origin == other.backend.origin && other.root.prefix_matches(&self.root)
    }

    pub(crate) fn describe(&self, path: &Path) -> String {
        if self.is_local() { system::path_of(path.as_ref()) } else { format!("{}/{path}", self.backend.origin) }
    }

    /// Whether this is a directory on a local file system.
    pub fn is_local(&self) -> bool {
        self.backend.origin.is_empty()
    }

    /// How much more this user can write to a local disk. A bucket has no such figure, and nor has every file system.
    pub fn free_bytes(&self) -> Option<u64> {
        system::free_bytes(&self.on_disk(&self.root)?)
    }

    /// How many small requests are worth having under way at once, given the number of threads.
    pub fn concurrency(&self, threads: usize) -> usize {
        if self.is_local() { threads } else { most_requests(self.options().budget) }
    }

    /// The memory that each file takes while it is being written here.
    pub(crate) fn upload_bytes(&self) -> u64 {
        if self.is_local() { 0 } else { UPLOAD_BYTES }
    }

    /// A directory inside this one.
    pub fn child(&self, path: &str) -> Result<Self> {
        Ok(Self { root: self.resolve(path)?, ..self.clone() })
    }

    /// The directory that this one is in, and its name there. The root of a disk or a bucket has neither.
    pub fn parent(&self) -> Option<(Self, String)> {
        if self.on_disk(&self.root).is_some_and(|directory| directory.parent().is_none()) {
            return None;
        }
        Some((Self { root: self.root.parent()?, ..self.clone() }, self.root.filename()?.to_owned()))
    }

    /// Every directory above this directory, the nearest first.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(self.parent(), |(each, _)| each.parent()).map(|(each, _)| each)
    }

    /// The directories that this one is in: its parent, and that of the link through which it was opened.
    pub fn enclosing(&self) -> Vec<Self> {
        let parent = self.parent().map(|(parent, _)| parent.root);
        let as_typed = self.backend.typed_in.iter().filter(|(opened, _)| *opened == self.root);
        let of_link = as_typed.filter(|(_, typed_in)| Some(typed_in) != parent.as_ref());
        let roots = parent.iter().chain(of_link.map(|(_, typed_in)| typed_in));
        roots.map(|root| Self { root: root.clone(), ..self.clone() }).collect()
    }

    /// Whether this is a local directory that this user has no permission to look into, or a link that leads to itself.
    pub fn is_forbidden(&self) -> bool {
        self.on_disk(&self.root).is_some_and(|directory| system::is_forbidden(&directory))
    }

    /// Whether this is a prefix in a bucket that the credentials do not reach. A failure for any other reason is not
    /// taken for that.
    pub async fn is_denied(&self) -> bool {
        // Only the failure of a request for one file says why it failed.
        let probe = self.root.clone().join("lancepack-probe");
        !self.is_local()
            && self.backend.objects.list_with_delimiter(Some(&self.root)).await.is_err()
            && matches!(self.backend.objects.head(&probe).await, Err(object_store::Error::PermissionDenied { .. }))
    }

    /// The path from this directory to `inner`, if `inner` is this directory or lies inside it.
    pub fn path_to(&self, inner: &Self) -> Option<String> {
        self.contains(inner).then(|| self.relative(&inner.root))
    }

    pub(crate) fn resolve(&self, path: &str) -> Result<Path> {
        let is_plain = !(path.starts_with('/') || (self.is_local() && path.contains(system::NOT_IN_NAMES)));
        match Path::parse(path) {
            Ok(relative) if is_plain => Ok(self.root.parts().chain(relative.parts()).collect()),
            _ => Err(Error::EscapingPath { root: self.uri(), path: path.to_owned() }),
        }
    }

    pub(crate) fn on_disk(&self, path: &Path) -> Option<PathBuf> {
        self.is_local().then(|| self.describe(path).into())
    }

    pub(crate) fn failure(&self, path: &Path, error: object_store::Error) -> Error {
        let file = self.describe(path);
        match error {
            object_store::Error::NotFound { .. } => Error::Missing { file },
            object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. } => {
                Error::AlreadyExists { file }
            }
            _ if Run::current().is_out_of_patience() => Error::Cancelled,
            other => Error::Storage { file, source: self.cause(other) },
        }
    }

    pub(crate) fn cause(&self, error: object_store::Error) -> Cause {
        self.options().redacted_cause(error)
    }

    pub(crate) fn recording_new_files(&self) -> Self {
        Self { new_files: Some(Arc::default()), ..self.clone() }
    }

    /// Resolves the path of a file that is about to be written. It is recorded first, since a write that fails may
    /// still leave the file behind.
    pub(crate) fn resolve_new(&self, path: &str) -> Result<Path> {
        let path = self.resolve(path)?;
        if let Some(new_files) = &self.new_files {
            new_files.lock().expect("pushing cannot panic").push(path.clone());
        }
        Ok(path)
    }

    /// The path from this directory to `path`, which lies inside it.
    pub(crate) fn relative(&self, path: &Path) -> String {
        path.as_ref()[self.root.as_ref().len()..].trim_start_matches('/').to_owned()
    }

    pub(crate) fn take_new_files(&self) -> Vec<Path> {
        let Some(new_files) = &self.new_files else { return Vec::new() };
        std::mem::take(&mut *new_files.lock().expect("pushing cannot panic"))
    }

    /// Reads a whole file, if the [budget](StoreOptions::budget) has room for it.
    pub async fn read(&self, path: &str) -> Result<Bytes> {
        match self.shared_files().get(&self.resolve(path)?).as_ref().map(|shared| &shared.access) {
            Some(Access::Memory(bytes)) => Ok(bytes.clone()),
            _ => Ok(self.read_with_etag(path).await?.0),
        }
    }

    /// Reads a whole file, with its ETag. A local file has none.
    pub async fn read_with_etag(&self, path: &str) -> Result<(Bytes, Option<ETag>)> {
        let path = self.resolve(path)?;
        let check = |size_bytes: u64| {
            let job = std::fmt::from_fn(|text| write!(text, "reading {}", self.describe(&path)));
            self.options().budget.check(size_bytes.saturating_mul(WHOLE_FILE_COPIES), job)
        };
        if let Some(name) = self.on_disk(&path) {
            // object_store would hand the work to another thread twice, which takes longer than reading a small file.
            let failure = |error| disk::failure(&name, error);
            let file = std::fs::File::open(&name).map_err(failure)?;
            let size_bytes = file.metadata().map_err(failure)?.len();
            check(size_bytes)?;
            let mut bytes = Vec::with_capacity(size_bytes as usize);
            file.take(size_bytes).read_to_end(&mut bytes).map_err(failure)?;
            return Ok((bytes.into(), None));
        }
        let reply = self.backend.objects.get(&path).await.map_err(|error| self.failure(&path, error))?;
        check(reply.meta.size)?;
        let etag = ETag::parse(reply.meta.e_tag.clone());
        Ok((reply.bytes().await.map_err(|error| self.failure(&path, error))?, etag))
    }

    /// The size of a file.
    pub async fn size(&self, path: &str) -> Result<u64> {
        Ok(self.stat(path).await?.0)
    }

    /// When a file was last written.
    pub async fn modified(&self, path: &str) -> Result<SystemTime> {
        Ok(self.stat(path).await?.1)
    }

    async fn stat(&self, path: &str) -> Result<(u64, SystemTime)> {
        let path = self.resolve(path)?;
        if let Some(file) = self.on_disk(&path) {
            return disk::stat(&file);
        }
        let found = self.backend.objects.head(&path).await.map_err(|error| self.failure(&path, error))?;
        Ok((found.size, found.last_modified.into()))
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
        self.put_resolved(&self.resolve_new(path)?, bytes.into(), PutMode::Overwrite).await.map(drop)
    }

    /// Writes a whole file atomically, or fails with [`Error::AlreadyExists`]. Returns its ETag, if it has one.
    ///
    /// No undo log records the file, since it may turn out to be another writer's.
    pub async fn put_if_absent(&self, path: &str, bytes: impl Into<Bytes>) -> Result<Option<ETag>> {
        self.put_resolved(&self.resolve(path)?, bytes.into(), PutMode::Create).await
    }

    /// Writes a whole file atomically, unless a file is there. Returns whether it wrote.
    ///
    /// Some stores answer "it exists" while another write to the name is under way, even if that write then fails. So
    /// unlike [`put_if_absent`](Self::put_if_absent), this takes only the file itself for an answer.
    pub async fn ensure(&self, path: &str, bytes: Bytes) -> Result<bool> {
        let clock = &self.options().environment;
        let deadline = clock.now() + RIVAL_WRITE;
        loop {
            match self.put_if_absent(path, bytes.clone()).await {
                Err(Error::AlreadyExists { .. }) if self.is_local() || self.exists(path).await? => return Ok(false),
                Err(Error::AlreadyExists { .. }) if clock.now() < deadline => clock.back_off(LONGEST_PAUSE).await,
                Err(Error::AlreadyExists { file }) => {
                    return Err(Error::Storage { file, source: "the store says that it exists, and lacks it".into() });
                }
                outcome => return outcome.map(|_| true),
            }
        }
    }

    async fn put_resolved(&self, path: &Path, bytes: Bytes, mode: PutMode) -> Result<Option<ETag>> {
        // object_store would create the anchor.
        if let Some(file) = self.on_disk(path) {
            return self.new_on_disk(file).put(&bytes, mode == PutMode::Overwrite).map(|()| None);
        }
        let put = self.backend.objects.put_opts(path, bytes.into(), mode.into());
        put.await.map(|reply| ETag::parse(reply.e_tag)).map_err(|error| self.failure(path, error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_directory_that_existed_is_not_created_again() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path().to_str().unwrap(), &StoreOptions::default()).unwrap().existing();
        store.child("a").unwrap().put("b/file", "x").await.unwrap();
        std::fs::remove_dir_all(directory.path()).unwrap();
        assert!(matches!(store.child("a").unwrap().put("b/file", "x").await, Err(Error::Missing { .. })));
        assert!(crate::Sink::create(&store, "a/file", 0, &Default::default()).is_err() && !directory.path().exists());
    }

    #[tokio::test]
    async fn a_disk_and_a_bucket_behave_alike() {
        let directory = tempfile::tempdir().unwrap();
        let options = StoreOptions::default();
        let disk = Store::open(directory.path().to_str().unwrap(), &options).unwrap();
        for store in [disk, Store::new(Arc::new(InMemory::new()), "memory://", &options)] {
            store.put_if_absent("a/b/file", "first").await.unwrap();
            assert!(matches!(store.put_if_absent("a/b/file", "second").await, Err(Error::AlreadyExists { .. })));
            assert_eq!(store.child("a").unwrap().read("b/file").await.unwrap(), "first");
            assert_eq!(store.name_of("a/b"), store.child("a/b").unwrap().name());
            assert_eq!(
                (store.directories().await.unwrap(), store.child("a/b").unwrap().directories().await.unwrap()),
                (vec!["a".into()], vec![])
            );
            assert_eq!(store.names("a").await.unwrap(), ["b"]);
            assert_eq!(store.list("a").await.unwrap()[0].path, "a/b/file");
            assert!(store.list("absent").await.unwrap().is_empty());
            for path in ["../outside", "/outside", "a/../../outside"] {
                assert!(matches!(store.read(path).await, Err(Error::EscapingPath { .. })), "{path}");
            }
            store.delete(&["a/b/file".into(), "absent".into()]).await.unwrap();
            assert!(matches!(store.read("a/b/file").await, Err(Error::Missing { .. })));
        }
    }
}
