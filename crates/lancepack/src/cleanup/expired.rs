//! Reads the versions that may have expired, each once, on several threads.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use lancepack_core::Error as FileError;
use lancepack_plan::Retention;
use lancepack_store::Workers;
use lancepack_table::{Snapshot, Version};

use super::checks::{Copies, UnchangedParts};
use crate::files::{FileSet, Listing, unless_removed};
use crate::{Error, Result};

/// A thread has to decode its first manifest in full, so it is worth starting only for this many versions.
const SHORTEST_STRETCH: usize = 16;
/// A thread holds a manifest's bytes and three decoded versions, which is up to this many times the size of the file.
const MANIFEST_COPIES: u64 = 24;

/// The oldest versions, up to the first that the retention keeps.
pub(super) struct Expired {
    /// Versions that a tag or a branch names are included here, but left out of `files` and `unchanged`.
    pub versions: BTreeSet<Version>,
    pub files: FileSet,
    pub unchanged: UnchangedParts,
    pub copies: Copies,
    /// Whether a version was found that is too recent.
    has_ended: bool,
    /// When the first version that is too recent was replaced, if known.
    pub next_to_expire: Option<SystemTime>,
}

struct Criteria {
    latest: Snapshot,
    /// Every version of the table, ascending.
    versions: Vec<Version>,
    /// The limit on age, or `None` if thinning has chosen the expired versions already.
    retention: Option<Retention>,
    now: SystemTime,
    referenced: Vec<Version>,
    workers: Workers,
}

pub(super) async fn read_expired(
    workers: &Workers,
    latest: &Snapshot,
    Listing { versions, manifests, .. }: &Listing,
    referenced: Vec<Version>,
    retention: &Retention,
    now: SystemTime,
) -> Result<Expired> {
    let mut candidates = retention.candidates(versions, latest.version());
    let thins = !retention.keep_one.is_empty();
    if thins {
        let times = read_times(workers, latest, with_successors(&candidates, versions), &candidates).await?;
        candidates = retention.thin(&times, latest.committed_at().unwrap_or(SystemTime::UNIX_EPOCH), now);
    }
    let retention = (!thins).then(|| retention.clone());
    let stretch_bytes = MANIFEST_COPIES * manifests.iter().map(|file| file.size_bytes).fold(1, u64::max);
    let threads = (workers.pool_bytes() / stretch_bytes).clamp(1, workers.threads() as u64) as usize;
    let stretches = candidates.chunks(candidates.len().div_ceil(threads).max(SHORTEST_STRETCH));
    let (versions, workers_of_threads) = (versions.to_vec(), workers.clone());
    let criteria = Arc::new(Criteria {
        latest: latest.clone(),
        versions,
        retention,
        now,
        referenced,
        workers: workers_of_threads,
    });
    // A failure matters only if every version before its stretch has expired.
    let read = async move |stretch| Ok::<_, Error>(criteria.read(stretch).await);
    let mut expired = Expired::none(latest);
    for stretch in workers.map(threads, stretches.map(<[_]>::to_vec).collect(), read).await? {
        let stretch = stretch?;
        expired.versions.extend(stretch.versions);
        expired.files.absorb(stretch.files, |_| true);
        expired.unchanged.intersect(&stretch.unchanged);
        expired.copies.absorb(stretch.copies);
        if stretch.has_ended {
            expired.next_to_expire = stretch.next_to_expire;
            break;
        }
    }
    Ok(expired)
}

/// When each of the `candidates` among `versions` was committed and replaced. A version without a time is left out, and
/// so stays.
async fn read_times(
    workers: &Workers,
    latest: &Snapshot,
    versions: Vec<Version>,
    candidates: &[Version],
) -> Result<Vec<(Version, Range<SystemTime>)>> {
    let mut times = Vec::new();
    let mut previous: Option<Snapshot> = None;
    let mut reader = latest.table().read_versions(versions);
    while let Some((version, outcome)) = reader.next().await {
        workers.check()?;
        let Some(next) = unless_removed(latest.table(), version, outcome).await? else {
            continue;
        };
        let candidate = previous.replace(next.clone()).filter(|each| candidates.binary_search(&each.version()).is_ok());
        times.extend(
            candidate.and_then(|each| Some((each.version(), each.committed_at()?..replaced_at(&each, &next)?))),
        );
    }
    Ok(times)
}

/// The ascending `candidates`, and the version after each among `all`, which says when that candidate was replaced.
fn with_successors(candidates: &[Version], all: &[Version]) -> Vec<Version> {
    let successor = |version: &Version| all.get(all.partition_point(|other| other <= version));
    Vec::from_iter(candidates.iter().chain(candidates.iter().filter_map(successor)).copied().collect::<BTreeSet<_>>())
}

/// The latest time at which `version` can have been replaced. The clock of the writer of `next` may be behind.
fn replaced_at(version: &Snapshot, next: &Snapshot) -> Option<SystemTime> {
    Some(version.committed_at()?.max(next.committed_at()?))
}

impl Expired {
    fn none(latest: &Snapshot) -> Self {
        Self {
            versions: BTreeSet::new(),
            files: FileSet::default(),
            unchanged: UnchangedParts::all_of(latest),
            copies: Copies::default(),
            has_ended: false,
            next_to_expire: None,
        }
    }
}

impl Criteria {
    async fn read(&self, candidates: Vec<Version>) -> Result<Expired> {
        let table = self.latest.table();
        let mut expired = Expired::none(&self.latest);
        // The candidate that waits for the next version to be read.
        let mut waiting: Option<Snapshot> = None;
        let mut reader = table.read_versions(with_successors(&candidates, &self.versions));
        while let Some((version, outcome)) = reader.next().await {
            self.workers.check()?;
            let is_candidate = candidates.binary_search(&version).is_ok();
            let Some(next) = unless_removed(table, version, outcome).await? else {
                expired.versions.extend(is_candidate.then_some(version));
                continue;
            };
            if let Some(candidate) = waiting.take() {
                self.judge(&candidate, &next, &mut expired).await?;
            }
            if expired.has_ended {
                return Ok(expired);
            }
            waiting = is_candidate.then_some(next);
        }
        // Another cleanup has removed the candidate's successor.
        if let Some(candidate) = waiting {
            self.judge(&candidate, &self.latest, &mut expired).await?;
        }
        Ok(expired)
    }

    async fn judge(&self, candidate: &Snapshot, next: &Snapshot, expired: &mut Expired) -> Result<()> {
        let replaced_at = replaced_at(candidate, next);
        if self.retention.as_ref().is_some_and(|retention| !retention.is_old_enough(replaced_at, self.now)) {
            (expired.has_ended, expired.next_to_expire) = (true, replaced_at);
            return Ok(());
        }
        expired.versions.insert(candidate.version());
        if self.referenced.contains(&candidate.version()) {
            return Ok(());
        }
        expired.unchanged.narrow_to(candidate);
        expired.copies.add_between(candidate, next);
        match expired.files.add(candidate).await {
            // Lance removes files before manifests, so an expired version may have lost some already. And a
            // repair leaves a damaged file to the versions before it.
            Err(Error::File { source: FileError::Missing { .. } | FileError::Damaged { .. } }) => Ok(()),
            outcome => outcome,
        }
    }
}
