//! Copies the files that versions need, unless the destination has them.

use std::collections::{BTreeMap, HashMap};

use lancepack_core::ErrorKind;
use lancepack_store::{Delivery, Store, Workers};
use lancepack_table::{Relocation, Snapshot};

use super::report::CopyReport;
use crate::{Error, Result};

/// About this much is synced together, and is copied again after a kill.
const BATCH_BYTES: u64 = 4 << 30;
const BATCH_FILES: usize = 20_000;

struct Wanted {
    /// The absolute name of the file, or of the index directory that it is in.
    name: String,
    base: Store,
    path: String,
    size_bytes: Option<u64>,
    path_in_copy: String,
}

pub(super) struct Files {
    pub workers: Workers,
    pub destination: Store,
    pub dry_run: bool,
    /// How many files are copied at once.
    pub at_once: usize,
    /// The size of each file of the copy, from when there first was something to copy.
    present: Option<HashMap<String, u64>>,
    /// The files that have been copied since the last batch was handed over.
    delivery: Delivery,
    waiting: Vec<Wanted>,
    waiting_bytes: u64,
    /// What is missing or damaged in the source, each with its error.
    pub damaged: BTreeMap<String, String>,
}

impl Files {
    pub(super) fn new(workers: &Workers, (source, destination): (&Store, &Store), dry_run: bool) -> Result<Self> {
        let workers = workers.writing_to(destination, 0, 0, "copying")?;
        // A bucket that copies by itself needs no memory of ours. Otherwise each thread has room for a few files.
        let most_requests = source.concurrency(workers.threads()).max(destination.concurrency(workers.threads()));
        let at_once = most_requests.min(workers.threads() + (workers.pool_bytes() >> 26) as usize);
        let (destination, (present, waiting, waiting_bytes, damaged)) = (destination.clone(), Default::default());
        let delivery = Delivery::to(&destination, &workers);
        Ok(Self { workers, destination, dry_run, at_once, present, delivery, waiting, waiting_bytes, damaged })
    }

    pub(super) fn is_full(&self) -> bool {
        self.waiting_bytes >= BATCH_BYTES || self.waiting.len() >= BATCH_FILES
    }

    /// Queues the files and the index directories that are `new` in `snapshot`.
    pub(super) async fn add(&mut self, snapshot: &Snapshot, relocation: &Relocation, new: New<'_>) -> Result<()> {
        let mut sizes = HashMap::new();
        for fragment in new.previous.map_or(Vec::from_iter(snapshot.fragments()), |old| snapshot.fragments_unlike(old))
        {
            let files = snapshot.files_of(fragment)?.files;
            sizes.extend(files.iter().filter_map(|file| Some((file.directory.name_of(&file.path), file.size_bytes?))));
        }
        let mut indices = HashMap::new();
        for segment in snapshot.segments() {
            indices.insert(snapshot.directory_of(segment)?.name(), segment);
        }
        for name in new.names {
            let (base, path, path_in_copy) = relocation.place(snapshot, &name)?;
            let is_directory = path.rsplit('/').next().is_some_and(|last| uuid::Uuid::try_parse(last).is_ok());
            let mut parts = BTreeMap::from_iter((!is_directory).then(|| (String::new(), sizes.get(&name).copied())));
            if is_directory {
                let listed = base.child(&path)?.list("").await?;
                parts.extend(listed.into_iter().map(|file| (format!("/{}", file.path), Some(file.size_bytes))));
                let recorded = indices.get(&name).into_iter().flat_map(|segment| segment.files());
                parts.extend(recorded.map(|(file, size)| (format!("/{file}"), Some(size))));
            }
            for (end, size_bytes) in parts {
                let (path, path_in_copy) = (format!("{path}{end}"), format!("{path_in_copy}{end}"));
                self.want(Wanted { name: name.clone(), base: base.clone(), path, size_bytes, path_in_copy }).await?;
            }
        }
        Ok(())
    }

    async fn want(&mut self, file: Wanted) -> Result<()> {
        if self.present.is_none() {
            let listed = self.destination.list("").await?;
            self.present = Some(listed.into_iter().map(|entry| (entry.path, entry.size_bytes)).collect());
        }
        // A file that the copy has is whole. The source's takes its place only if the manifest shows that it is not.
        let found = self.present.as_ref().and_then(|present| present.get(&file.path_in_copy));
        if found.is_none_or(|&size| file.size_bytes.is_some_and(|recorded| recorded != size)) {
            self.waiting_bytes += file.size_bytes.unwrap_or(0);
            self.waiting.push(file);
        }
        Ok(())
    }

    /// The files that have been copied. The caller finishes their delivery before any manifest names them.
    pub(super) fn take_delivery(&mut self) -> Delivery {
        std::mem::replace(&mut self.delivery, Delivery::to(&self.destination, &self.workers))
    }

    /// Copies the files that have been queued.
    pub(super) async fn flush(&mut self, report: &mut CopyReport) -> Result<()> {
        self.workers.start_stage("copying", std::mem::take(&mut self.waiting_bytes))?;
        let mut waiting = std::mem::take(&mut self.waiting);
        while !waiting.is_empty() {
            let (mut count, mut bytes) = (0, 0);
            while count < waiting.len().min(BATCH_FILES) && bytes < BATCH_BYTES {
                (count, bytes) = (count + 1, bytes + waiting[count].size_bytes.unwrap_or(0));
            }
            self.copy(Vec::from_iter(waiting.drain(..count)), report).await?;
            if !waiting.is_empty() {
                self.delivery.finish()?;
            }
        }
        Ok(())
    }

    async fn copy(&mut self, files: Vec<Wanted>, report: &mut CopyReport) -> Result<()> {
        let (delivery, dry_run) = (self.delivery.clone(), self.dry_run);
        let copy = async move |file: Wanted| {
            let outcome = match dry_run {
                true => file.base.size(&file.path).await,
                false => delivery.copy(&file.base, &file.path, file.size_bytes, &file.path_in_copy).await,
            };
            match outcome {
                Err(error) if error.kind() != ErrorKind::Damaged => Err(Error::from(error)),
                outcome => Ok((file, outcome)),
            }
        };
        for (file, outcome) in self.workers.map(self.at_once, files, copy).await? {
            match outcome {
                Ok(size) => {
                    (report.files_copied, report.bytes_copied) = (report.files_copied + 1, report.bytes_copied + size);
                    self.present.get_or_insert_default().insert(file.path_in_copy, size);
                }
                // No reader needs a version's transaction.
                Err(_) if file.path.starts_with("_transactions/") => {}
                Err(error) => drop(self.damaged.insert(file.name, error.to_string())),
            }
        }
        Ok(())
    }
}

/// What a version needs, and the version before it did not.
pub(super) struct New<'a> {
    pub names: Vec<String>,
    pub previous: Option<&'a Snapshot>,
}
