//! Copies the new versions of one branch, in batches.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use lancepack_core::{Error as FileError, ErrorKind};
use lancepack_store::{share_last_task, spawn};
use lancepack_table::{Error as TableError, Relocation, Snapshot, Table, Version};
use tokio::task::JoinHandle;

use super::batch::Batch;
use super::files::{Files, New};
use super::lineage::{Note, check_descent};
use super::report::CopyReport;
use crate::Result;
use crate::files::{FileSet, read_unless_removed, unless_removed};

/// How often a cleanup may remove the source's latest version before that has been copied.
const ATTEMPTS: u32 = 16;
/// The manifests of one batch have about this size at most, and less under a low memory limit. Two batches are held.
const BATCH_BYTES: u64 = 32 << 20;

/// The batch that is being published, if there is one.
type Publishing = Option<JoinHandle<Result<()>>>;

pub(super) struct BranchCopy {
    source: Table,
    copy: Table,
    relocation: Relocation,
    only: Option<Version>,
    tagged: BTreeSet<Version>,
    /// The versions that the copy has.
    copied: BTreeSet<Version>,
    /// The copy's latest version, and its fingerprint.
    latest: Option<(Version, u64)>,
    /// The versions that a killed run had begun to publish.
    unfinished: BTreeSet<Version>,
    needed: FileSet,
    previous: Option<Snapshot>,
    /// The manifests whose files are being copied.
    waiting: BTreeMap<Version, Bytes>,
    waiting_bytes: u64,
}

impl BranchCopy {
    /// Fails if the destination has a history of its own.
    pub(super) async fn prepare(
        source: Table,
        relocation: Relocation,
        tagged: BTreeSet<Version>,
        only: Option<Version>,
    ) -> Result<Self> {
        let (copy, copied) = relocation.open_copy(&source).await?;
        let (note, mut needed) = (Note::read(&copy).await?, FileSet::of_each_file());
        let (mut latest, mut previous) = (None, None);
        if !copied.is_empty() {
            let snapshot = copy.latest().await?;
            latest = Some((snapshot.version(), snapshot.fingerprint()));
            // An erasure may have given a tag's rows to that version since.
            previous = check_descent(&source, &snapshot, &note).await?.filter(|old| has_same_files(old, &snapshot));
            previous.iter().try_for_each(|original| needed.pass_over(original))?;
        }
        let (copied, unfinished) = (copied.into_iter().collect(), note.versions.into_keys().collect());
        let (waiting, waiting_bytes) = Default::default();
        Ok(Self {
            source,
            copy,
            relocation,
            only,
            tagged,
            copied,
            latest,
            unfinished,
            needed,
            previous,
            waiting,
            waiting_bytes,
        })
    }

    pub(super) fn has(&self, version: Version) -> bool {
        self.copied.contains(&version)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.copied.is_empty()
    }

    /// The size of a version's manifest in the copy. In a dry run it may not be there.
    pub(super) async fn manifest_bytes(&self, version: Version) -> Result<Option<u64>> {
        match self.copy.store().size(&self.copy.manifest_path(version)).await {
            Err(FileError::Missing { .. }) => Ok(None),
            size => Ok(Some(size?)),
        }
    }

    pub(super) async fn run(&mut self, files: &mut Files, report: &mut CopyReport) -> Result<()> {
        let floor = self.latest.map(|(version, _)| version);
        let (stale, mut tried) = (self.stale_tagged_versions().await?, BTreeSet::new());
        for _ in 0..ATTEMPTS {
            let listed = match self.only {
                Some(version) => vec![self.source.at(version).await?.version()],
                None => self.source.versions().await?,
            };
            let newest = listed.iter().copied().rfind(|version| !version.is_detached());
            // Older versions that the copy lacks were cleaned up there, and do not come back unless a tag needs them.
            let is_asked_for =
                |version| self.only.is_some() || self.tagged.contains(version) || self.unfinished.contains(version);
            let is_new = |version| !self.copied.contains(version) && (floor < Some(*version) || is_asked_for(version));
            let wanted =
                listed.iter().filter(|&version| (is_new(version) || stale.contains(version)) && tried.insert(*version));
            let wanted = Vec::from_iter(wanted.copied());
            // The last batch is awaited after a failure too, so that it leaves no temporary file behind.
            let mut publishing = None;
            let copied = self.copy_versions(wanted, &mut publishing, files, report).await;
            copied.and(finish(&mut publishing).await)?;
            // If the latest was removed, the listing has missed the later versions that replaced it.
            if let Some(newest) = newest
                && (self.has(newest) || self.source.has_version(newest).await?)
            {
                return self.conclude(!tried.is_empty() || self.unfinished.len() > 1, files).await;
            }
        }
        Err(TableError::Contended { attempts: ATTEMPTS }.into())
    }

    /// The tagged versions that were copied while they were an erasure's empty commits, and have had other rows since.
    async fn stale_tagged_versions(&self) -> Result<BTreeSet<Version>> {
        let mut stale = BTreeSet::new();
        let known = self.copy.stored_references().await?;
        let is_known = |version| known.iter().any(|tag| tag.declares.is_none() && tag.version == version);
        for version in Vec::from_iter(self.tagged.intersection(&self.copied).copied().filter(|&each| !is_known(each))) {
            let pair =
                read_unless_removed(&self.source, version).await?.zip(read_unless_removed(&self.copy, version).await?);
            stale.extend(pair.filter(|(original, copy)| !has_same_files(original, copy)).map(|_| version));
        }
        Ok(stale)
    }

    async fn copy_versions(
        &mut self,
        versions: Vec<Version>,
        publishing: &mut Publishing,
        files: &mut Files,
        report: &mut CopyReport,
    ) -> Result<()> {
        let mut reader = self.source.read_versions(versions);
        while let Some((version, snapshot)) = reader.next().await {
            files.workers.check()?;
            let stored = reader.manifest();
            let queued = async { self.queue(&snapshot?, stored, files).await }.await;
            if queued.is_err() {
                // The set must not take a file for queued that was not.
                self.forget_needed();
                files.flush(report).await?;
            }
            match unless_removed(&self.source, version, queued).await {
                Err(error) if error.kind() == ErrorKind::Damaged => self.leave_out(version, error, report),
                outcome => drop(outcome?),
            }
            if files.is_full() || self.waiting_bytes >= BATCH_BYTES.min(files.workers.pool_bytes() / 8) {
                self.publish(publishing, files, report).await?;
            }
        }
        self.publish(publishing, files, report).await
    }

    async fn queue(&mut self, snapshot: &Snapshot, stored: &Bytes, files: &mut Files) -> Result<()> {
        let manifest = self.relocation.manifest(snapshot, stored)?;
        self.needed.add(snapshot).await?;
        let new = New { names: self.needed.take_new(), previous: self.previous.as_ref() };
        files.add(snapshot, &self.relocation, new).await?;
        self.previous = Some(snapshot.clone());
        self.waiting_bytes += manifest.len() as u64;
        self.waiting.insert(snapshot.version(), manifest);
        Ok(())
    }

    /// Has the next version name all of its files again.
    fn forget_needed(&mut self) {
        (self.needed, self.previous) = (FileSet::of_each_file(), None);
    }

    fn leave_out(&self, version: Version, cause: impl std::fmt::Display, report: &mut CopyReport) {
        report.problems.push(format!("Version {version} of {} was left out: {cause}", self.source.name()));
    }

    /// Copies the files that the waiting versions need, and starts to publish those versions that are whole.
    async fn publish(&mut self, publishing: &mut Publishing, files: &mut Files, report: &mut CopyReport) -> Result<()> {
        files.flush(report).await?;
        let manifests = self.take_whole(files, report).await?;
        report.versions_copied += manifests.len() as u64;
        report.bytes_copied += manifests.values().map(|manifest| manifest.len() as u64).sum::<u64>();
        if !files.dry_run {
            let batch = self.batch_of(&manifests, files);
            finish(publishing).await?;
            *publishing = Some(spawn(batch.publish()));
            share_last_task();
        }
        self.copied.extend(manifests.keys());
        Ok(())
    }

    /// Takes the waiting manifests, less those whose versions have been removed or lack a file.
    async fn take_whole(&mut self, files: &Files, report: &mut CopyReport) -> Result<BTreeMap<Version, Bytes>> {
        let (mut manifests, _) = (std::mem::take(&mut self.waiting), std::mem::take(&mut self.waiting_bytes));
        if manifests.is_empty() {
            return Ok(manifests);
        }
        // A cleanup removes a manifest before its files. So if the manifest is still there, no listing has missed a file.
        let remaining = BTreeSet::from_iter(self.source.versions().await?);
        if !manifests.keys().all(|version| remaining.contains(version)) {
            self.forget_needed();
        }
        manifests.retain(|version, _| remaining.contains(version));
        for version in Vec::from_iter(manifests.keys().copied().filter(|_| !files.damaged.is_empty())) {
            let mut own = FileSet::of_each_file();
            let is_read = async { own.add(&self.source.at(version).await?).await }.await;
            let is_there = unless_removed(&self.source, version, is_read).await?.is_some();
            let cause = own.names().filter_map(|name| files.damaged.get(name)).min();
            cause.filter(|_| is_there).into_iter().for_each(|cause| self.leave_out(version, cause, report));
            if cause.is_some() || !is_there {
                manifests.remove(&version);
            }
        }
        Ok(manifests)
    }

    fn batch_of(&mut self, manifests: &BTreeMap<Version, Bytes>, files: &mut Files) -> Batch {
        let fingerprints = manifests.iter().map(|(version, bytes)| (*version, Table::fingerprint_of(bytes)));
        let versions = BTreeMap::from_iter(self.latest.into_iter().chain(fingerprints));
        self.latest =
            versions.iter().rfind(|(version, _)| !version.is_detached()).map(|(version, hash)| (*version, *hash));
        // What a killed run left unfinished stays noted until it has been published.
        let unpublished = self.unfinished.difference(&self.copied).map(|version| (*version, 0));
        let note = Note { source: self.source.store().name(), versions: unpublished.chain(versions).collect() };
        let with_paths = |is_stale| {
            let path = |version| format!("{}{}", self.relocation.prefix(), self.copy.manifest_path(version));
            let chosen = manifests.iter().filter(|(version, _)| self.has(**version) == is_stale);
            chosen.map(|(version, bytes)| (path(*version), bytes.clone())).collect()
        };
        Batch {
            files: files.take_delivery(),
            copy: self.copy.clone(),
            note,
            new: with_paths(false),
            replacing: with_paths(true),
            destination: files.destination.clone(),
            workers: files.workers.clone(),
            at_once: files.at_once,
        }
    }

    /// Notes that no version is on its way any more.
    async fn conclude(&self, has_changed: bool, files: &Files) -> Result<()> {
        if let Some(latest) = self.latest.filter(|_| has_changed && !files.dry_run) {
            Note { source: self.source.store().name(), versions: [latest].into() }.write(&self.copy).await?;
            self.copy.refresh_hint(latest.0).await?;
        }
        Ok(())
    }
}

async fn finish(publishing: &mut Publishing) -> Result<()> {
    match publishing.take() {
        Some(batch) => batch.await.map_err(|error| FileError::WorkerFailed { message: error.to_string() })?,
        None => Ok(()),
    }
}

fn has_same_files(original: &Snapshot, copy: &Snapshot) -> bool {
    let files = |snapshot: &Snapshot| {
        let fragments = snapshot.fragments().iter();
        Vec::from_iter(fragments.map(|each| (each.deleted_rows(), Vec::from_iter(each.files().map(|file| file.path)))))
    };
    let segments = |snapshot: &Snapshot| Vec::from_iter(snapshot.segments().iter().map(|segment| segment.uuid()));
    files(original) == files(copy) && segments(original) == segments(copy)
}
