//! Removes expired versions, and the files that only they need.

pub(crate) mod files;
mod retention;
mod whole;

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use lancepack_fragment::{Entry, Error as FileError, ErrorKind};
use lancepack_table::internal::SIBLING_DIRECTORY;
use lancepack_table::{Snapshot, Table, Version};
use serde::Serialize;

use self::retention::{referenced_versions, retain_referenced_versions};
use self::whole::Shared;
use crate::references::{References, branch_tables, read_unless_removed};
use crate::{Engine, Error, Result};

const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);
/// A file that no version names may belong to a write in flight for this long. Lance waits as long.
const IN_FLIGHT: Duration = WEEK;
const DELETES_AT_ONCE: usize = 1000;
/// How often a cleanup starts over because the version that it took for the latest is gone.
const ROUNDS: u32 = 8;

/// Which versions to remove. With both limits, a version must be past both; with neither, older than seven days.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct CleanupOptions {
    /// Keeps the versions that were committed within this time.
    pub older_than: Option<Duration>,
    /// Keeps this many of the latest versions.
    pub retain_versions: Option<u64>,
    /// Only reports what would go.
    pub dry_run: bool,
}

/// What a cleanup removed, or would remove.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct CleanupReport {
    /// The table's path or URI.
    pub table: String,
    /// Whether nothing was removed in fact.
    pub dry_run: bool,
    /// How many versions went.
    pub versions_removed: u64,
    /// How many stay.
    pub versions_kept: u64,
    /// The expired versions that stay for a tag or a branch.
    pub kept_for_references: Vec<Version>,
    /// The expired versions that stay because a migration needs them to find a balanced table's blobs.
    pub kept_for_sibling: Vec<Version>,
    /// How many files went, manifests included.
    pub files_removed: u64,
    /// Their size.
    pub bytes_freed: u64,
    /// The size of the files that no version names, and that are too young to be sure of.
    pub bytes_in_flight: u64,
}

/// What a cleanup is about to remove.
struct CleanupPlan {
    expired: BTreeSet<Version>,
    /// The versions that have been read, expired or not.
    seen: BTreeSet<Version>,
    garbage: Vec<Entry>,
    report: CleanupReport,
}

impl Engine {
    /// Removes expired versions and what only they need. It cannot see shallow clones of the table elsewhere.
    pub async fn cleanup(&self, table: &Table, options: &CleanupOptions) -> Result<CleanupReport> {
        self.cleanup_keeping(table, options, &References::default()).await
    }

    /// The same, but it also keeps `foreign`, the files that other tables need.
    pub(crate) async fn cleanup_keeping(
        &self,
        table: &Table,
        options: &CleanupOptions,
        foreign: &References,
    ) -> Result<CleanupReport> {
        for _ in 0..ROUNDS {
            self.enter("reading versions", 0)?;
            // Files first: whatever is written from here on is no candidate.
            let listing = files::list(table.store()).await?;
            let latest = table.latest().await?;
            let plan = self.plan_cleanup(&latest, listing, options, foreign).await;
            // Another cleanup may have removed that version meanwhile, or the table have been created anew.
            if plan.as_ref().is_err_and(|error| error.kind() != ErrorKind::Damaged) || latest.is_stored().await? {
                return if options.dry_run { Ok(plan?.report) } else { self.remove(table, plan?).await };
            }
        }
        Err(lancepack_table::Error::Contended { attempts: ROUNDS }.into())
    }

    async fn plan_cleanup(
        &self,
        latest: &Snapshot,
        listing: files::Listing,
        options: &CleanupOptions,
        foreign: &References,
    ) -> Result<CleanupPlan> {
        let table = latest.table();
        let (store, now) = (table.store(), table.store().now());
        let is_sibling = store.uri().ends_with(&format!("/{SIBLING_DIRECTORY}"));
        if let Some(part) = is_sibling.then_some("the sibling").or(latest.branch().map(|_| "a branch")) {
            return Err(Error::PartOfAnother { table: store.uri(), part });
        }
        let versions = table.versions().await?;
        let mut report = CleanupReport { table: store.uri(), dry_run: options.dry_run, ..Default::default() };
        let mut expired = self.past_the_limits(latest, &versions, options, now).await?;
        retain_referenced_versions(latest, &versions, &mut expired, &mut report).await?;

        let mut released = References::default();
        let mut shared = Shared::all_of(latest);
        for &version in &expired {
            self.workers.check()?;
            let Some(snapshot) = read_unless_removed(table, version).await? else { continue };
            shared.narrow_to(&snapshot);
            match released.add(&snapshot).await {
                // Lance removes files before manifests, so an expired version may have lost some already.
                Err(Error::File { source: FileError::Missing { .. } }) => {}
                outcome => outcome?,
            }
        }
        if !expired.is_empty() {
            self.check_latest_is_whole(shared).await?;
        }
        let mut needed = References::default();
        let mut seen = expired.clone();
        self.add_versions(&mut needed, table, &mut seen, |_| true).await?;
        for branch in branch_tables(store).await? {
            self.add_versions(&mut needed, &branch, &mut BTreeSet::new(), |_| true).await?;
        }
        if referenced_versions(store).await?.iter().any(|version| expired.contains(version)) {
            return Err(Error::conflict(latest.version(), "an expired version was tagged during the cleanup"));
        }

        let is_unneeded = |entry: &Entry| !needed.may_need(&entry.path) && !foreign.may_need(&entry.path);
        let is_garbage = |entry: &Entry| {
            released.names(store, &entry.path) || now.duration_since(entry.modified).is_ok_and(|age| age > IN_FLIGHT)
        };
        let (garbage, young): (Vec<_>, Vec<_>) = listing.files.into_iter().filter(is_unneeded).partition(is_garbage);
        let expired_paths: HashSet<_> = expired.iter().map(|&version| table.manifest_path(version)).collect();
        let manifests = listing.manifests.iter().filter(|entry| expired_paths.contains(&entry.path));
        report.versions_removed = expired.len() as u64;
        report.versions_kept = (versions.len() - expired.len()) as u64;
        report.files_removed = (garbage.len() + expired.len()) as u64;
        report.bytes_freed = garbage.iter().chain(manifests).map(|entry| entry.size_bytes).sum();
        report.bytes_in_flight = young.iter().map(|entry| entry.size_bytes).sum();
        Ok(CleanupPlan { expired, seen, garbage, report })
    }

    async fn remove(&self, table: &Table, plan: CleanupPlan) -> Result<CleanupReport> {
        let CleanupPlan { expired, mut seen, garbage, mut report } = plan;
        let store = table.store();
        self.enter("removing versions", 0)?;
        if !expired.is_empty() {
            table.refresh_hint(table.latest_version().await?).await?;
        }
        // Oldest first and one by one, so that an interruption leaves no gap in the history.
        for &version in &expired {
            self.workers.check()?;
            store.delete(&[table.manifest_path(version)]).await?;
        }
        // A restore that was committed meanwhile needs old files again.
        let mut needed = References::default();
        self.add_versions(&mut needed, table, &mut seen, |_| true).await?;
        let (revived, garbage): (Vec<_>, Vec<_>) = garbage.into_iter().partition(|entry| needed.may_need(&entry.path));
        report.files_removed -= revived.len() as u64;
        report.bytes_freed -= revived.iter().map(|entry| entry.size_bytes).sum::<u64>();
        for entries in garbage.chunks(DELETES_AT_ONCE) {
            self.enter("removing files", 0)?;
            store.delete(&Vec::from_iter(entries.iter().map(|entry| entry.path.clone()))).await?;
        }
        Ok(report)
    }
}
