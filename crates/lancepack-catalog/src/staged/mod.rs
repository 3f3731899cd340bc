//! Commits through a record: stages the manifest under a name of its own, claims the version, and only then gives the
//! manifest its usual name. The claim decides the race. Whoever finds the latest version still staged finishes it.

mod claim;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use lancepack_core::Error as FileError;
use lancepack_store::Store;
use lancepack_table::{
    Committer, Error as TableError, ManifestDirectory, Protocol, Publication, Result, Version, VersionListing,
};

use self::claim::{claim, read_if_there};
use crate::error::unless;
use crate::retry::{Retries, patiently};
use crate::{Error, FailureKind, Record, Recorded};

/// A commit leaves a staged or a finished manifest, so a listing shows when the record must be asked again. Only a
/// name that has passed to another table does not show there, so an answer is trusted for no longer than this.
const ANSWER_LIFETIME: Duration = Duration::from_secs(10);
/// Lance's own namespace removes at most a million versions in one request.
const LONGEST_RANGE: u64 = 10_000;
const RANGES_AT_ONCE: usize = 100;

/// The committer of a table whose versions a [`Record`] decides.
#[derive(Debug)]
pub struct StagedCommitter<R> {
    record: R,
    /// What the record said last, by the name of the table's or the branch's directory.
    known: Mutex<HashMap<String, Known>>,
}

#[derive(Debug, Clone, Copy)]
struct Known {
    /// This version has its usual name.
    latest: Version,
    /// Whether a plain put has committed that version, and the record still ends before it.
    is_unrecorded: bool,
    answered_at: SystemTime,
}

impl<R: Record> StagedCommitter<R> {
    /// A committer that has not asked `record` anything yet.
    pub fn new(record: R) -> Self {
        Self { record, known: Mutex::default() }
    }

    fn known(&self) -> MutexGuard<'_, HashMap<String, Known>> {
        self.known.lock().expect("nothing panics under the lock")
    }

    fn note(&self, table: &Store, latest: Version, is_unrecorded: bool) {
        let answered_at = table.options().environment.now();
        self.known().insert(table.name(), Known { latest, is_unrecorded, answered_at });
    }

    fn is_as_known(&self, table: &Store, listing: &VersionListing) -> bool {
        self.known().get(&table.name()).is_some_and(|known| {
            let age = table.options().environment.now().duration_since(known.answered_at);
            age.is_ok_and(|age| age < ANSWER_LIFETIME)
                && listing.latest() == Some(known.latest)
                && !listing.has_staged_after(known.latest)
        })
    }

    /// Finishes the commit of another writer, if its manifest is still staged.
    async fn finish_theirs(&self, table: &Store, recorded: &Recorded) -> Result<()> {
        let Some(usual) = ManifestDirectory::unstaged(&recorded.path) else { return Ok(()) };
        // A staged file is deleted only once the commit has been finished.
        let Some(manifest) = read_if_there(table, &recorded.path).await? else { return Ok(()) };
        if recorded.size_bytes.is_some_and(|size| size != manifest.len() as u64) {
            return Err(FileError::damaged(table.name_of(&recorded.path), "its catalogue recorded another size").into());
        }
        if read_if_there(table, usual).await?.as_ref() != Some(&manifest) {
            table.put(usual, manifest).await?;
        }
        self.unstage(table, recorded, usual).await;
        Ok(())
    }

    /// Points the record at the usual name and removes the staged file. If either fails, readers do it again.
    async fn unstage(&self, table: &Store, staged: &Recorded, usual: &str) {
        let finished = Recorded { path: usual.to_owned(), ..staged.clone() };
        match unless(
            FailureKind::Unsupported,
            patiently(table.options(), || self.record.repoint(table, &finished)).await,
        ) {
            Ok(Some(())) => discard(table, staged).await,
            Ok(None) => {}
            Err(failure) => tracing::warn!(%failure, "the record still names the staged manifest"),
        }
    }

    /// Records the latest version, if a plain put has committed it. DynamoDB's writers build on such a version too.
    /// Returns false if another writer has recorded a version under that number first.
    async fn adopt(&self, manifests: &ManifestDirectory) -> Result<bool> {
        let table = manifests.store();
        let unrecorded = self.known().get(&table.name()).filter(|known| known.is_unrecorded).map(|known| known.latest);
        let Some(version) = unrecorded else { return Ok(true) };
        let path = manifests.path_of(version);
        let found = Recorded { version, size_bytes: Some(table.size(&path).await?), path };
        let claimed =
            unless(FailureKind::Taken, patiently(table.options(), || self.record.claim(manifests, &found)).await)?;
        self.known().remove(&table.name());
        Ok(claimed.is_some())
    }
}

#[async_trait]
impl<R: Record> Committer for StagedCommitter<R> {
    fn protocol(&self) -> Protocol {
        self.record.protocol()
    }

    async fn publish(&self, manifests: &ManifestDirectory, version: Version, manifest: Bytes) -> Result<Publication> {
        let table = manifests.store();
        if !self.adopt(manifests).await? {
            return Ok(Publication::Lost);
        }
        let ours =
            Recorded { version, path: manifests.staged_path_of(version), size_bytes: Some(manifest.len() as u64) };
        let staged_and_claimed = async {
            table.put(&ours.path, manifest.clone()).await?;
            claim(&self.record, manifests, &ours, &manifest).await
        };
        let recorded = match staged_and_claimed.await {
            Ok(Some(recorded)) => recorded,
            Err(error @ TableError::CommitUnknown { .. }) => return Err(error),
            not_ours => {
                discard(table, &ours).await;
                self.known().remove(&table.name());
                return not_ours.map(|_| Publication::Lost);
            }
        };
        if let Some(usual) = ManifestDirectory::unstaged(&recorded.path) {
            // The version is committed whatever fails now, since the next reader finishes it.
            if let Err(error) = table.put(usual, manifest).await {
                tracing::warn!(%error, "the manifest stays staged");
                return Ok(Publication::Won(None));
            }
            self.unstage(table, &Recorded { size_bytes: ours.size_bytes, ..recorded.clone() }, usual).await;
        }
        self.note(table, version, false);
        Ok(Publication::Won(None))
    }

    async fn latest(&self, manifests: &ManifestDirectory, mut listing: VersionListing) -> Result<VersionListing> {
        let table = manifests.store();
        if self.is_as_known(table, &listing) {
            return Ok(listing);
        }
        let mut retries = Retries::new(table.options());
        loop {
            match (patiently(table.options(), || self.record.latest(table)).await?, listing.latest()) {
                (None, listed) => listed.into_iter().for_each(|listed| self.note(table, listed, false)),
                (Some(recorded), Some(listed)) if listed > recorded.version => {
                    if self.protocol() != Protocol::Namespace {
                        self.note(table, listed, true);
                    // A server may store a manifest a moment before it records it.
                    } else if retries.wait().await {
                        continue;
                    } else {
                        return Err(Error::Unrecorded { table: table.uri(), listed, recorded: recorded.version }.into());
                    }
                }
                (Some(recorded), listed) => {
                    self.finish_theirs(table, &recorded).await?;
                    let usual = ManifestDirectory::unstaged(&recorded.path);
                    if usual.is_some() || listed != Some(recorded.version) {
                        listing.add(usual.unwrap_or(&recorded.path));
                    }
                    self.note(table, recorded.version, false);
                }
            }
            return Ok(listing);
        }
    }

    async fn locate(&self, manifests: &ManifestDirectory, version: Version) -> Result<Option<String>> {
        if version.is_detached() {
            return Ok(None);
        }
        let table = manifests.store();
        Ok(patiently(table.options(), || self.record.get(table, version)).await?.map(|recorded| recorded.path))
    }

    async fn allow_removal(&self, manifests: &ManifestDirectory) -> Result<()> {
        // The version that readers take for the latest must not be among those that go.
        if !self.adopt(manifests).await? {
            return Err(TableError::Contended { attempts: 1 });
        }
        // No table has a version 0, so this only shows whether the catalogue lets the caller remove versions.
        let (table, nothing) = (manifests.store(), [Version(0)..Version(1)]);
        match patiently(table.options(), || self.record.forget(table, &nothing)).await {
            Err(failure) if failure.kind == FailureKind::Denied || failure.kind.may_pass() => Err(failure.into()),
            _ => Ok(()),
        }
    }

    async fn forget(&self, manifests: &ManifestDirectory, versions: &[Range<Version>]) -> Result<()> {
        let table = manifests.store();
        let pieces = |range: &Range<Version>| {
            let end = range.end.0;
            let starts = (range.start.0..end).step_by(LONGEST_RANGE as usize);
            starts.map(move |start| Version(start)..Version(end.min(start + LONGEST_RANGE)))
        };
        for ranges in Vec::from_iter(versions.iter().flat_map(pieces)).chunks(RANGES_AT_ONCE) {
            match patiently(table.options(), || self.record.forget(table, ranges)).await {
                // Lance's own cleanup leaves the records of the versions that it removes, and readers bear that.
                Err(failure) if matches!(failure.kind, FailureKind::Unsupported | FailureKind::Missing) => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn amend(&self, manifests: &ManifestDirectory, version: Version, manifest: &Bytes) -> Result<()> {
        let table = manifests.store();
        let Some(recorded) = patiently(table.options(), || self.record.get(table, version)).await? else {
            return Ok(());
        };
        let amended = Recorded { version, path: manifests.path_of(version), size_bytes: Some(manifest.len() as u64) };
        let repointed = patiently(table.options(), || self.record.repoint(table, &amended)).await;
        // Readers copy a staged manifest over the usual one.
        if unless(FailureKind::Unsupported, repointed)?.is_none() && recorded.path != amended.path {
            table.put(&recorded.path, manifest.clone()).await?;
        }
        Ok(())
    }
}

/// Removes a staged manifest that no record names. If that fails, a cleanup removes it later.
async fn discard(table: &Store, staged: &Recorded) {
    let _ = table.delete(std::slice::from_ref(&staged.path)).await;
}
