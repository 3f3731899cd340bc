//! Removes expired versions, and the files that only they need.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use lancepack_fragment::{Entry, ErrorKind, Store};
use lancepack_table::internal::{SIBLING_DIRECTORY, branches, link_history, tags};
use lancepack_table::{Snapshot, Table, Version};
use serde::Serialize;

use crate::references::{References, branch_tables};
use crate::{Engine, Error, Result};

const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);
/// A file that no version names may belong to a write in flight for this long. Lance waits as long.
const IN_FLIGHT: Duration = WEEK;
const DIRECTORIES: [&str; 5] = ["data", "_deletions", "_transactions", "_indices", SIBLING_DIRECTORY];
const DELETES_AT_ONCE: usize = 1000;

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

/// The name under which a manifest would refer to a file, if we know its kind. Sidecars go with their data file.
pub(crate) fn owner(path: &str) -> Option<String> {
    let (directory, rest) = path.split_once('/')?;
    let (extension, is_direct) = (rest.rsplit_once('.').map_or("", |(_, extension)| extension), !rest.contains('/'));
    match (directory, extension) {
        ("_indices", _) => rest
            .split_once('/')
            .filter(|(uuid, _)| uuid::Uuid::try_parse(uuid).is_ok())
            .map(|(uuid, _)| format!("_indices/{uuid}")),
        ("data", "blob") => rest.rsplit_once('/').map(|(stem, _)| format!("data/{stem}.lance")),
        ("data", "lance") => Some(path.to_owned()),
        ("_deletions", "arrow" | "bin") | ("_transactions", "txn") | (SIBLING_DIRECTORY, "blob") if is_direct => {
            Some(path.to_owned())
        }
        _ => None,
    }
}

pub(crate) fn is_needed(references: &References, store: &Store, path: &str) -> bool {
    references.contains(&store.name_of(path))
        || owner(path).is_some_and(|owner| references.contains(&store.name_of(&owner)))
}

/// The files of the kinds that cleanup knows.
pub(crate) async fn known_files(store: &Store) -> Result<Vec<Entry>> {
    let mut files = Vec::new();
    for directory in DIRECTORIES {
        files.extend(store.list(directory).await?.into_iter().filter(|entry| owner(&entry.path).is_some()));
    }
    Ok(files)
}

impl Engine {
    /// Removes expired versions and what only they need. It cannot see shallow clones of the table elsewhere.
    pub async fn cleanup(&self, table: &Table, options: &CleanupOptions) -> Result<CleanupReport> {
        self.cleanup_keeping(table, options, &References::default()).await
    }

    pub(crate) async fn cleanup_keeping(
        &self,
        table: &Table,
        options: &CleanupOptions,
        foreign: &References,
    ) -> Result<CleanupReport> {
        self.enter("reading versions", 0)?;
        let (store, now) = (table.store(), table.store().now());
        // Files first: whatever is written from here on is no candidate.
        let (files, manifests) = (known_files(store).await?, store.list("_versions").await?);
        let (latest, versions) = (table.latest().await?, table.versions().await?);
        let part = if store.uri().ends_with(&format!("/{SIBLING_DIRECTORY}")) {
            Some("the sibling")
        } else {
            latest.branch().map(|_| "a branch")
        };
        if let Some(part) = part {
            return Err(Error::PartOfAnother { table: store.uri(), part });
        }
        let mut report = CleanupReport { table: store.uri(), dry_run: options.dry_run, ..Default::default() };
        let mut expired = self.expired(&latest, &versions, options, now).await?;
        spare(&latest, &versions, &mut expired, &mut report).await?;

        let (mut needed, mut released) = (References::default(), References::default());
        for &version in &versions {
            self.workers.check()?;
            let snapshot = table.at(version).await?;
            if !expired.contains(&version) {
                needed.add(&snapshot).await?;
                continue;
            }
            match released.add(&snapshot).await {
                // Lance removes files before manifests, so an expired version may have lost some already.
                Err(Error::File { source: lancepack_fragment::Error::Missing { .. } }) => {}
                outcome => outcome?,
            }
        }
        for branch in branch_tables(store).await? {
            self.add_versions(&mut needed, &branch, |_| true).await?;
        }
        if references(store).await?.iter().any(|version| expired.contains(version)) {
            return Err(Error::conflict(latest.version(), "an expired version was tagged during the cleanup"));
        }

        self.enter("removing versions", 0)?;
        let doomed: Vec<_> = expired.iter().map(|&version| table.manifest_path(version)).collect();
        if !options.dry_run && !doomed.is_empty() {
            table.refresh_hint(table.latest_version().await?).await?;
            // Oldest first and one by one, so that a writer can tell a gap in history from its end.
            for path in &doomed {
                self.workers.check()?;
                store.delete(std::slice::from_ref(path)).await?;
            }
            // A restore that was committed meanwhile needs old files again.
            for version in table
                .versions()
                .await?
                .into_iter()
                .filter(|version| versions.binary_search(version).is_err())
                .collect::<Vec<_>>()
            {
                needed.add(&table.at(version).await?).await?;
            }
        }
        let doomed: BTreeSet<_> = doomed.into_iter().collect();
        let is_garbage = |entry: &Entry| {
            is_needed(&released, store, &entry.path)
                || now.duration_since(entry.modified).is_ok_and(|age| age > IN_FLIGHT)
        };
        let unneeded = files
            .into_iter()
            .filter(|entry| ![&needed, foreign].iter().any(|kept| is_needed(kept, store, &entry.path)));
        let (garbage, young): (Vec<_>, Vec<_>) = unneeded.partition(is_garbage);
        (report.versions_removed, report.versions_kept) =
            (expired.len() as u64, (versions.len() - expired.len()) as u64);
        report.files_removed = (garbage.len() + doomed.len()) as u64;
        let manifests = manifests.iter().filter(|entry| doomed.contains(&entry.path));
        report.bytes_freed = garbage.iter().chain(manifests).map(|entry| entry.size_bytes).sum();
        report.bytes_in_flight = young.iter().map(|entry| entry.size_bytes).sum();
        if !options.dry_run {
            for entries in garbage.chunks(DELETES_AT_ONCE) {
                self.enter("removing files", 0)?;
                store.delete(&Vec::from_iter(entries.iter().map(|entry| entry.path.clone()))).await?;
            }
        }
        Ok(report)
    }

    /// The oldest versions, up to the first that a limit keeps.
    async fn expired(
        &self,
        latest: &Snapshot,
        versions: &[Version],
        options: &CleanupOptions,
        now: SystemTime,
    ) -> Result<BTreeSet<Version>> {
        let up_to_latest = &versions[..versions.partition_point(|version| *version <= latest.version())];
        let retained = usize::try_from(options.retain_versions.unwrap_or(1).max(1)).unwrap_or(usize::MAX);
        let age = options.older_than.or(options.retain_versions.is_none().then_some(WEEK));
        let mut expired = BTreeSet::new();
        for &version in &up_to_latest[..up_to_latest.len().saturating_sub(retained)] {
            self.workers.check()?;
            if let Some(age) = age.filter(|age| !age.is_zero()) {
                let committed = latest.table().at(version).await?.committed_at();
                if !committed.is_some_and(|time| now.duration_since(time).is_ok_and(|elapsed| elapsed >= age)) {
                    break;
                }
            }
            expired.insert(version);
        }
        Ok(expired)
    }
}

/// The versions of the main branch that a tag names or a branch starts from.
async fn references(store: &Store) -> Result<Vec<Version>> {
    let tags = tags(store).await?;
    let all = branches(store).await?.into_iter().map(|(_, start)| start).chain(tags);
    Ok(all
        .filter(|reference| reference.branch.as_deref().is_none_or(|name| name == "main"))
        .map(|reference| reference.version)
        .collect())
}

/// Takes the versions that must stay whatever their age out of `expired`.
async fn spare(
    latest: &Snapshot,
    versions: &[Version],
    expired: &mut BTreeSet<Version>,
    report: &mut CleanupReport,
) -> Result<()> {
    report.kept_for_references = references(latest.table().store()).await?;
    report.kept_for_references.retain(|version| expired.remove(version));
    report.kept_for_references.sort_unstable();
    if latest.table().store().names(&format!("{SIBLING_DIRECTORY}/_versions")).await?.is_empty() {
        return Ok(());
    }
    // Each later version's way back leads through one of these.
    let oldest_kept =
        versions.iter().find(|version| !expired.contains(version) && !report.kept_for_references.contains(version));
    let starts: Vec<_> =
        oldest_kept.into_iter().chain(&report.kept_for_references).copied().chain([latest.version()]).collect();
    for start in starts {
        let snapshot = latest.table().at(start).await?;
        if !snapshot.is_balanced().await? {
            continue;
        }
        match link_history(&snapshot).await {
            Ok((history, Some(_))) => {
                report.kept_for_sibling.extend(history.into_iter().filter(|version| expired.remove(version)))
            }
            Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error.into()),
            // The way back is gone already.
            _ => {}
        }
    }
    report.kept_for_sibling.sort_unstable();
    Ok(())
}
