//! Reads the versions that may have expired, each once, on several threads.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use lancepack_fragment::{Error as FileError, Workers};
use lancepack_plan::Retention;
use lancepack_table::{Snapshot, Version};

use super::latest::UnchangedParts;
use crate::engine::snapshot_memory_bytes;
use crate::files::{FileSet, unless_removed};
use crate::{Engine, Error, Result};

/// A thread decodes its first version whole, so it needs this many to be worth starting.
const SHORTEST_STRETCH: usize = 16;
/// Each thread holds versions of its own. Together those should not take more than about this.
const STRETCHES_BYTES: u64 = 32 << 20;

/// The oldest versions, up to the first that the retention keeps.
pub(super) struct Expired {
    /// Those that a tag or a branch refers to are among them, but count for neither `files` nor `unchanged`.
    pub versions: BTreeSet<Version>,
    pub files: FileSet,
    pub unchanged: UnchangedParts,
    /// Whether a version was found that is too recent.
    has_ended: bool,
    /// When that version was committed, if it says.
    pub next_to_expire: Option<SystemTime>,
}

struct Criteria {
    latest: Snapshot,
    /// What the versions are judged by, unless they have been chosen already.
    retention: Option<Retention>,
    now: SystemTime,
    referenced: Vec<Version>,
    workers: Workers,
}

impl Engine {
    pub(super) async fn read_expired(
        &self,
        latest: &Snapshot,
        versions: &[Version],
        referenced: Vec<Version>,
        retention: &Retention,
        now: SystemTime,
    ) -> Result<Expired> {
        let mut candidates = retention.candidates(versions, latest.version());
        let thins = !retention.keep_one.is_empty();
        if thins {
            let times = self.read_times(latest, candidates).await?;
            candidates = retention.thin(&times, latest.committed_at().unwrap_or(SystemTime::UNIX_EPOCH), now);
        }
        let retention = (!thins).then(|| retention.clone());
        let threads = (STRETCHES_BYTES / snapshot_memory_bytes(latest).max(1)).clamp(1, self.threads() as u64) as usize;
        let stretches = candidates.chunks(candidates.len().div_ceil(threads).max(SHORTEST_STRETCH));
        let criteria =
            Arc::new(Criteria { latest: latest.clone(), retention, now, referenced, workers: self.workers.clone() });
        let read = move |stretch| {
            let criteria = criteria.clone();
            // A failure counts only if no earlier stretch has ended the expired versions.
            async move { Ok::<_, Error>(criteria.read(stretch).await) }
        };
        let mut expired = Expired::none(latest);
        for stretch in self.workers.map(threads, stretches.map(<[_]>::to_vec).collect(), read).await? {
            let stretch = stretch?;
            expired.versions.extend(stretch.versions);
            expired.files.absorb(stretch.files, |_| true);
            expired.unchanged.intersect(&stretch.unchanged);
            if stretch.has_ended {
                expired.next_to_expire = stretch.next_to_expire;
                break;
            }
        }
        Ok(expired)
    }

    /// When each version was committed. One that does not say is left out, and so stays.
    async fn read_times(&self, latest: &Snapshot, versions: Vec<Version>) -> Result<Vec<(Version, SystemTime)>> {
        let mut times = Vec::new();
        let mut reader = latest.table().read_versions(versions);
        while let Some((version, outcome)) = reader.next().await {
            self.workers.check()?;
            let snapshot = unless_removed(latest.table(), version, outcome.map_err(Into::into)).await?;
            times.extend(snapshot.and_then(|snapshot| snapshot.committed_at()).map(|time| (version, time)));
        }
        Ok(times)
    }
}

impl Expired {
    fn none(latest: &Snapshot) -> Self {
        Self {
            versions: BTreeSet::new(),
            files: FileSet::default(),
            unchanged: UnchangedParts::all_of(latest),
            has_ended: false,
            next_to_expire: None,
        }
    }
}

impl Criteria {
    async fn read(&self, versions: Vec<Version>) -> Result<Expired> {
        let table = self.latest.table();
        let mut expired = Expired::none(&self.latest);
        let mut reader = table.read_versions(versions);
        while let Some((version, outcome)) = reader.next().await {
            self.workers.check()?;
            let snapshot = unless_removed(table, version, outcome.map_err(Into::into)).await?;
            if let Some((retention, recent)) = self.retention.as_ref().zip(snapshot.as_ref())
                && !retention.is_old_enough(recent.committed_at(), self.now)
            {
                expired.has_ended = true;
                expired.next_to_expire = snapshot.and_then(|snapshot| snapshot.committed_at());
                break;
            }
            expired.versions.insert(version);
            let Some(snapshot) = snapshot.filter(|_| !self.referenced.contains(&version)) else { continue };
            expired.unchanged.narrow_to(&snapshot);
            match expired.files.add(&snapshot).await {
                // Lance removes files before manifests, so an expired version may have lost some already. And a
                // repair leaves a damaged file to the versions before it.
                Err(Error::File { source: FileError::Missing { .. } | FileError::Damaged { .. } }) => {}
                outcome => outcome?,
            }
        }
        Ok(expired)
    }
}
