//! A local file that several threads fill at once, which object_store cannot do.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use bytes::Bytes;

use crate::disk::{NewFile, failure, sync_parents};
use crate::part::Segment;
use crate::system::fast_write::{self, FileSystem};
use crate::system::{flush_on_close, read_exact_at, sync, write_all_at};
use crate::{Part, Result};

/// Below this a mapping costs more than waiting for the other writer.
const SMALLEST_MAPPING_BYTES: u64 = 512 << 10;

/// A new file that any number of threads fill, each its own region.
///
/// The file has its final name from the start, since nothing reads a file before a manifest names it.
pub(crate) struct LocalFile {
    path: PathBuf,
    file: File,
    end: AtomicU64,
    /// Held by whoever is in `write`. File systems let one thread at a time write to a file.
    writer: tokio::sync::Mutex<Vec<u8>>,
    /// Bytes, with their positions, that other threads have queued for the writing thread instead of waiting for the
    /// lock.
    queue: Mutex<Vec<(u64, Bytes)>>,
    most_queued_bytes: u64,
    /// How much of the file has disk space.
    allocated: AtomicU64,
    file_system: OnceLock<FileSystem>,
}

impl LocalFile {
    pub(crate) fn create(new: NewFile, most_queued_bytes: u64) -> Result<Self> {
        let open = || File::options().read(true).write(true).create_new(true).open(&new.path);
        let (file, _) = new.with_parents(open).map_err(|error| failure(&new.path, error))?;
        Ok(Self {
            path: new.path,
            file,
            end: AtomicU64::new(0),
            writer: Default::default(),
            queue: Mutex::default(),
            most_queued_bytes,
            allocated: AtomicU64::new(0),
            file_system: OnceLock::new(),
        })
    }

    /// Claims the next `length` bytes at a multiple of `alignment`.
    pub(crate) fn claim(&self, length: u64, alignment: u64) -> u64 {
        let claim = |end: u64| Some(end.next_multiple_of(alignment) + length);
        self.end.fetch_update(Relaxed, Relaxed, claim).expect("never refused").next_multiple_of(alignment)
    }

    pub(crate) async fn write(&self, segment: Segment) -> Result<()> {
        let allocated = segment.length >= SMALLEST_MAPPING_BYTES && self.allocate(&segment);
        let mut buffer = match self.writer.try_lock() {
            Ok(buffer) => buffer,
            Err(_) if self.enqueue(&segment) => return Ok(()),
            Err(_) if allocated && self.fill_through_mapping(&segment).await? => return Ok(()),
            Err(_) => self.writer.lock().await,
        };
        let bytes = match &segment.parts[..] {
            [Part::Bytes(bytes)] => &bytes[..],
            _ if self.copy_in_kernel(&segment) => &[],
            _ => {
                let length = segment.length as usize;
                if buffer.len() < length {
                    buffer.resize(length, 0);
                }
                segment.fill(&mut buffer[..length]).await?;
                &buffer[..length]
            }
        };
        let written = write_all_at(&self.file, bytes, segment.position).and_then(|()| self.write_queued());
        written.map_err(|error| failure(&self.path, error))
    }

    fn enqueue(&self, segment: &Segment) -> bool {
        let [Part::Bytes(bytes)] = &segment.parts[..] else { return false };
        let mut queue = self.queue.lock().expect("nothing panics under the lock");
        let fits =
            queue.iter().map(|(_, bytes)| bytes.len() as u64).sum::<u64>() + segment.length <= self.most_queued_bytes;
        queue.extend(fits.then(|| (segment.position, bytes.clone())));
        fits
    }

    fn write_queued(&self) -> io::Result<()> {
        let queued = std::mem::take(&mut *self.queue.lock().expect("nothing panics under the lock"));
        queued.into_iter().try_for_each(|(position, bytes)| write_all_at(&self.file, &bytes, position))
    }

    pub(crate) fn finish(&self, fsync: bool) -> Result<u64> {
        let size = self.end.load(Relaxed);
        let sync = || if fsync { sync(&self.file).and_then(|()| sync_parents(&self.path)) } else { Ok(()) };
        let written = self.write_queued().and_then(|()| self.file.set_len(size)).and_then(|()| sync());
        written.and_then(|()| flush_on_close(&self.file)).map_err(|error| failure(&self.path, error))?;
        Ok(size)
    }

    fn file_system(&self) -> FileSystem {
        *self.file_system.get_or_init(|| fast_write::file_system(&self.file))
    }

    /// Makes sure that the segment has disk space. Allocates ahead, because each allocation waits for the thread that
    /// is writing. `finish` frees what was not used.
    fn allocate(&self, segment: &Segment) -> bool {
        const MOST_AHEAD_BYTES: u64 = 64 << 20;
        let start = self.allocated.load(Relaxed);
        let end = segment.position + segment.length;
        if end <= start {
            return true;
        }
        let allocated = fast_write::allocate(&self.file, start..end, end.min(MOST_AHEAD_BYTES));
        allocated.map(|end| self.allocated.fetch_max(end, Relaxed)).is_some()
    }

    /// A mapping lets a second thread fill the file while the first is inside `write`.
    ///
    /// A store to a page that a full disk cannot back raises SIGBUS, and a copy-on-write file system may need space
    /// even for a region that was allocated. On such a file system only the kernel writes to the mapping, and returns
    /// an error instead.
    async fn fill_through_mapping(&self, segment: &Segment) -> Result<bool> {
        if !self.file_system().overwrites_in_place {
            return Ok(self.read_into_mapping(segment));
        }
        match self.map(segment) {
            Some(mut mapping) => segment.fill(&mut mapping).await.map(|()| true),
            None => Ok(false),
        }
    }

    fn read_into_mapping(&self, segment: &Segment) -> bool {
        /// Shorter runs are not worth a system call each.
        const SHORTEST_RUN_BYTES: u64 = 1 << 10;
        let Some(runs) = runs_on_disk(segment, SHORTEST_RUN_BYTES) else { return false };
        let Some(mut mapping) = self.map(segment) else { return false };
        let mut rest = &mut mapping[..];
        runs.into_iter().all(|(file, run)| {
            let into = rest.split_off_mut(..(run.end - run.start) as usize).expect("the lengths add up");
            read_exact_at(file, into, run.start).is_ok()
        })
    }

    fn map(&self, segment: &Segment) -> Option<memmap2::MmapMut> {
        fast_write::map(&self.file, segment.position..segment.position + segment.length)
    }

    /// Returns false if the segment has to go through a buffer.
    fn copy_in_kernel(&self, segment: &Segment) -> bool {
        /// Shorter runs are faster through a buffer.
        const SHORTEST_RUN_BYTES: u64 = 128 << 10;
        if !self.file_system().copies_fast {
            return false;
        }
        let Some(runs) = runs_on_disk(segment, SHORTEST_RUN_BYTES) else { return false };
        let mut position = segment.position;
        runs.into_iter().all(|(file, run)| {
            let start = position;
            position += run.end - run.start;
            fast_write::copy(file, run, &self.file, start)
        })
    }
}

/// The ranges of open files that make up a segment, if it has nothing else and they are long enough on average.
fn runs_on_disk(segment: &Segment, shortest_bytes: u64) -> Option<Vec<(&File, Range<u64>)>> {
    let mut runs = Vec::new();
    for part in &segment.parts {
        let Part::Copy(source, ranges) = part else { return None };
        let file = source.open_file()?;
        runs.extend(ranges.iter().map(|range| (file, range.clone())));
    }
    (runs.len() as u64 * shortest_bytes <= segment.length).then_some(runs)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::{Source, Store};

    /// A page beyond the end of a file faults in the same way as one that a full disk cannot back.
    #[tokio::test]
    async fn a_mapping_without_disk_space_is_declined_and_raises_no_signal() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path().to_str().unwrap(), &Default::default()).unwrap();
        store.put("input", vec![7; 1 << 20]).await.unwrap();
        let source = Source::open(&store, "input", None, 0).await.unwrap();
        let segment = Segment { position: 0, length: 1 << 20, parts: vec![Part::Copy(source, vec![0..1 << 20; 1])] };
        let output = LocalFile::create(store.new_on_disk(directory.path().join("output")), 0).unwrap();

        output.file.set_len(1 << 19).unwrap();
        assert!(!output.read_into_mapping(&segment) && !output.fill_through_mapping(&segment).await.unwrap());
        output.file.set_len(1 << 20).unwrap();
        assert!(output.read_into_mapping(&segment));
        assert_eq!(store.read("output").await.unwrap(), vec![7; 1 << 20]);
    }

    /// The tests of `Sink` do not reach this path if they run on ext4.
    #[tokio::test]
    async fn the_kernel_copies_long_runs_to_their_places_except_on_ext4() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path().to_str().unwrap(), &Default::default()).unwrap();
        let input: Vec<u8> = (0..1 << 20).map(|position| (position % 251) as u8).collect();
        let expected = [&[0; 5], &input[9..200_009], &input[500_000..900_000]].concat();
        store.put("input", input).await.unwrap();
        let source = Source::open(&store, "input", None, 0).await.unwrap();
        let parts = vec![Part::Copy(source, vec![9..200_009, 500_000..900_000])];
        let segment = Segment { position: 5, length: 600_000, parts };
        let mut output = LocalFile::create(store.new_on_disk(directory.path().join("output")), 0).unwrap();

        output.file_system = FileSystem { overwrites_in_place: true, copies_fast: false }.into();
        assert!(!output.copy_in_kernel(&segment));
        output.file_system = FileSystem { overwrites_in_place: false, copies_fast: true }.into();
        assert!(output.copy_in_kernel(&segment));
        assert!(store.read("output").await.unwrap() == expected);
    }
}
