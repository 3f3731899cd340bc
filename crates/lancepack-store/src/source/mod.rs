//! A file that is open for ranged reads.

mod kept;

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, RwLock};

use bytes::Bytes;
use futures::FutureExt;
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectStoreExt};

pub use self::kept::KeptWhole;
use crate::cloud::wait_for_copy;
use crate::content::{Access, Content, OPEN_FILES};
use crate::download::{all_of, download, download_whole};
use crate::location::is_azure;
use crate::{Error, Result, Store, disk, system};

/// Beyond this many descriptors, files are opened again for each read. The rest of the process's limit is for new
/// files, spill files and connections, and for the program around us.
static MOST_OPEN_FILES: LazyLock<usize> = LazyLock::new(|| {
    let limit = system::descriptor_limit();
    (limit / 2).min(limit.saturating_sub(192)).min(512) as usize
});

/// When neighbouring ranges become one read.
struct Coalescing {
    gap_bytes: u64,
    span_bytes: u64,
}
const LOCAL: Coalescing = Coalescing { gap_bytes: 4 << 10, span_bytes: 256 << 10 };
const REMOTE: Coalescing = Coalescing { gap_bytes: 256 << 10, span_bytes: 12 << 20 };
/// On disk, a range of this size is worth a system call of its own.
const DIRECT_READ_BYTES: u64 = 4 << 10;

/// The span of one read, and the ranges that it serves.
type Coalesced<'a> = (Range<u64>, &'a [Range<u64>]);

/// An open file. Clones share it.
#[derive(Clone, derive_more::Debug)]
#[debug("{}", self.name())]
pub struct Source(Arc<Opened>);

struct Opened {
    store: Store,
    path: Path,
    content: Arc<Content>,
}

impl Source {
    fn new(store: &Store, path: Path, content: Arc<Content>) -> Self {
        Self(Arc::new(Opened { store: store.clone(), path, content }))
    }

    /// Opens a file, and reads it whole if it has at most `preload_bytes`. A known size is checked.
    pub async fn open(store: &Store, path: &str, expected_bytes: Option<u64>, preload_bytes: u64) -> Result<Self> {
        let resolved = store.resolve(path)?;
        let content = match store.shared_files().get(&resolved) {
            Some(shared) => shared,
            None => {
                let (size_bytes, access) = match store.on_disk(&resolved) {
                    Some(path) => open_local(&path, preload_bytes).map_err(|error| disk::failure(&path, error))?,
                    None => open_remote(store, path, expected_bytes, preload_bytes).await?,
                };
                Arc::new(Content { size_bytes, access })
            }
        };
        let source = Self::new(store, resolved, content);
        let size_bytes = source.size_bytes();
        match expected_bytes {
            Some(expected) if expected != size_bytes => {
                Err(source.damaged(format!("it has {size_bytes} bytes instead of {expected}")))
            }
            _ => Ok(source),
        }
    }

    /// A file whose `bytes` are at hand already.
    pub fn in_memory(store: &Store, path: &str, bytes: Bytes) -> Result<Self> {
        let content = Content { size_bytes: bytes.len() as u64, access: Access::Memory(bytes) };
        Ok(Self::new(store, store.resolve(path)?, content.into()))
    }

    /// The file's absolute path or URI.
    pub fn name(&self) -> String {
        self.0.store.describe(&self.0.path)
    }

    /// The file's size.
    pub fn size_bytes(&self) -> u64 {
        self.0.content.size_bytes
    }

    /// Fails unless the store's [budget](crate::StoreOptions::budget) has room for `bytes` of this file.
    pub fn check_room(&self, bytes: u64) -> Result<()> {
        let Opened { store, path, .. } = &*self.0;
        store.options().budget.check(bytes, format_args!("reading {}", store.describe(path)))
    }

    /// An error that names this file.
    pub fn damaged(&self, problem: impl Into<lancepack_core::Cause>) -> Error {
        Error::damaged(self.name(), problem)
    }

    /// Whether each read is a request to an object store.
    pub fn is_remote(&self) -> bool {
        matches!(self.0.content.access, Access::Remote(_))
    }

    pub(crate) fn store(&self) -> &Store {
        &self.0.store
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0.path
    }

    /// The file as a download names it.
    fn remote(&self) -> (&Store, &Path, u64) {
        (self.store(), self.path(), self.size_bytes())
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.content, &other.0.content)
            || (self.is_remote() && self.path() == other.path() && self.store().has_same_origin(other.store()))
    }

    /// Duplicates the file as `path` in `to` without reading it, by a link or a copy inside the store.
    ///
    /// Returns false if the store cannot do that, or if the duplicate would not look recently written.
    pub async fn try_duplicate(&self, to: &Store, path: &str) -> Result<bool> {
        let Opened { store: from, path: old, .. } = &*self.0;
        let new = to.resolve_new(path)?;
        if let Some((old, new)) = from.on_disk(old).zip(to.on_disk(&new)) {
            return disk::link(&old, &to.new_on_disk(new));
        }
        if !to.can_copy_from(from) || self.size_bytes() > to.largest_copy_bytes().load(Relaxed) {
            return Ok(false);
        }
        let copied = match to.s3().filter(|_| !from.has_same_origin(to)) {
            // Whatever a store answers to a copy between its buckets, it may mean that it makes none.
            Some(s3) => async { s3.bucket().await?.copy((from.bucket_name(), old), &new).await }
                .await
                .map_err(|error| Error::Storage { file: to.describe(&new), source: to.cause(error) }),
            None => to.objects().copy(old, &new).await.map_err(|error| to.failure(&new, error)),
        };
        match copied {
            // A large copy can outlast any request's time. If it lands later all the same, it writes the same bytes.
            Err(error @ Error::Storage { .. }) => {
                tracing::info!(%error, "the store does not copy so large a file itself");
                to.largest_copy_bytes().fetch_min(self.size_bytes() / 2, Relaxed);
                return Ok(false);
            }
            outcome => outcome?,
        }
        crate::Run::current().count_traffic(|traffic| traffic.bytes_copied += self.size_bytes());
        if is_azure(&to.uri())
            && let Some(status) =
                wait_for_copy(&**to.objects(), &new, to.options()).await.map_err(|error| to.failure(&new, error))?
        {
            let cause = format!("the copy to it did not finish, and its status is {status:?}");
            return Err(Error::Storage { file: to.describe(&new), source: cause.into() });
        }
        Ok(true)
    }

    pub(crate) fn open_file(&self) -> Option<&File> {
        if let Access::Disk(file) = &self.0.content.access { file.as_ref() } else { None }
    }

    /// The range of `length` bytes at `position`, if the file has them.
    pub fn span(&self, position: u64, length: u64) -> Result<Range<u64>> {
        match position.checked_add(length) {
            Some(end) if end <= self.size_bytes() => Ok(position..end),
            _ => Err(self.damaged(format!("it should have {length} bytes at {position}, but ends earlier"))),
        }
    }

    /// Reads one range. The range is checked before anything is allocated.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.span(range.start, range.end.wrapping_sub(range.start))?;
        let length = (range.end - range.start) as usize;
        match &self.0.content.access {
            _ if length == 0 => Ok(Bytes::new()),
            Access::Memory(bytes) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            Access::Disk(_) => {
                let mut bytes = vec![0; length];
                self.read_disk(range.start, &mut bytes)?;
                Ok(bytes.into())
            }
            Access::Remote(_) => {
                if let Some(bytes) = self.kept(&range) {
                    return Ok(bytes);
                }
                let mut bytes = vec![0; length];
                download(self.remote(), &[range], &mut bytes).await?;
                Ok(bytes.into())
            }
        }
    }

    fn read_disk(&self, position: u64, into: &mut [u8]) -> Result<()> {
        let read = match self.open_file() {
            Some(file) => system::read_exact_at(file, into, position),
            None => File::open(self.name()).and_then(|file| system::read_exact_at(&file, into, position)),
        };
        read.map_err(|error| disk::failure(self.name().as_ref(), error))
    }

    /// Splits `ranges` into groups that one read can serve, each with the span to read.
    fn coalesce<'a>(&self, mut ranges: &'a [Range<u64>]) -> Result<Vec<Coalesced<'a>>> {
        let limits = if self.is_remote() { REMOTE } else { LOCAL };
        ranges.iter().try_for_each(|range| self.span(range.start, range.end.wrapping_sub(range.start)).map(drop))?;
        let mut groups = Vec::new();
        while let Some(mut span) = ranges.first().cloned() {
            let joins = |next: &&Range<u64>| {
                // The answer to a request is used as it arrives, so its ranges must ascend.
                let first = if self.is_remote() { span.end } else { span.start };
                let near = (first..=span.end + limits.gap_bytes).contains(&next.start);
                let fits = near && next.end - span.start <= limits.span_bytes;
                span.end = if fits { span.end.max(next.end) } else { span.end };
                fits
            };
            let count = 1 + ranges[1..].iter().take_while(joins).count();
            groups.push((span, &ranges[..count]));
            ranges = &ranges[count..];
        }
        Ok(groups)
    }

    /// Reads several ranges, near ones together.
    pub async fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let groups = self.coalesce(ranges)?;
        let mut spans = Vec::with_capacity(groups.len());
        if self.is_remote() {
            spans = all_of(groups.iter().map(|(span, _)| self.read(span.clone()).boxed()).collect()).await?;
        } else {
            for (span, _) in &groups {
                spans.push(self.read(span.clone()).await?);
            }
        }
        let pieces = groups.iter().zip(&spans).flat_map(|((span, ranges), bytes)| {
            ranges
                .iter()
                .map(|range| bytes.slice((range.start - span.start) as usize..(range.end - span.start) as usize))
        });
        Ok(pieces.collect())
    }

    /// Reads `ranges`, one after another, into `into`, which has their total length.
    pub(crate) async fn gather(&self, ranges: &[Range<u64>], mut into: &mut [u8]) -> Result<()> {
        let on_disk = matches!(self.0.content.access, Access::Disk(_));
        let (mut scratch, mut requests) = (Vec::new(), Vec::new());
        for (span, ranges) in self.coalesce(ranges)? {
            if self.needs_request(std::slice::from_ref(&span)) {
                let length = ranges.iter().map(|range| range.end - range.start).sum::<u64>() as usize;
                requests.push(download(self.remote(), ranges, into.split_off_mut(..length).expect("fits")).boxed());
                continue;
            }
            let span_bytes = span.end - span.start;
            let mut next = |range: &Range<u64>| into.split_off_mut(..(range.end - range.start) as usize).expect("fits");
            if on_disk && (ranges.len() == 1 || span_bytes >= ranges.len() as u64 * DIRECT_READ_BYTES) {
                ranges.iter().try_for_each(|range| self.read_disk(range.start, next(range)))?;
                continue;
            }
            let fetched;
            let bytes = if on_disk {
                scratch.resize(scratch.len().max(span_bytes as usize), 0);
                self.read_disk(span.start, &mut scratch[..span_bytes as usize])?;
                &scratch[..]
            } else {
                fetched = self.read(span.clone()).await?;
                &fetched[..]
            };
            for range in ranges {
                next(range)
                    .copy_from_slice(&bytes[(range.start - span.start) as usize..(range.end - span.start) as usize]);
            }
        }
        all_of(requests).await.map(drop)
    }
}

async fn open_remote(
    store: &Store,
    path: &str,
    expected_bytes: Option<u64>,
    preload_bytes: u64,
) -> Result<(u64, Access)> {
    // The reply to a request for a file's end also gives its size. Azure takes no such request, and S3 refuses it for
    // an empty file. After any failure, asking for the size finds the file or the true error.
    if expected_bytes.is_none()
        && preload_bytes > 0
        && let Ok((start, end)) = read_end(store, &store.resolve(path)?, preload_bytes).await
    {
        let size = start + end.len() as u64;
        return Ok((size, if start == 0 { Access::Memory(end) } else { Access::Remote(vec![(start, end)].into()) }));
    }
    let size = match expected_bytes {
        Some(size) => size,
        None => store.size(path).await?,
    };
    match size <= preload_bytes {
        true => download_whole(store, path, size).await.map(|bytes| (bytes.len() as u64, Access::Memory(bytes))),
        false => Ok((size, Access::Remote(RwLock::default()))),
    }
}

/// The last `bytes` of a file, or all of a shorter one, and where they start.
async fn read_end(store: &Store, path: &Path, bytes: u64) -> object_store::Result<(u64, Bytes)> {
    let range = GetRange::Suffix(bytes.min(i32::MAX as u64));
    let reply = store.objects().get_opts(path, GetOptions::new().with_range(Some(range))).await?;
    Ok((reply.range.start, reply.bytes().await?))
}

fn open_local(path: &std::path::Path, preload_bytes: u64) -> std::io::Result<(u64, Access)> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    if size <= preload_bytes {
        let mut bytes = vec![0; size as usize];
        system::read_exact_at(&file, &mut bytes, 0)?;
        return Ok((size, Access::Memory(bytes.into())));
    }
    let keep = OPEN_FILES.fetch_update(Relaxed, Relaxed, |open| (open < *MOST_OPEN_FILES).then_some(open + 1));
    Ok((size, Access::Disk(keep.is_ok().then_some(file))))
}
