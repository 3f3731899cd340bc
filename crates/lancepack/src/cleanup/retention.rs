//! Which versions have expired.

use std::collections::BTreeSet;
use std::time::SystemTime;

use lancepack_fragment::{ErrorKind, Store};
use lancepack_table::internal::{SIBLING_DIRECTORY, branches, link_history, tags};
use lancepack_table::{Snapshot, Version};

use super::{CleanupOptions, CleanupReport, WEEK};
use crate::references::read_unless_removed;
use crate::{Engine, Result};

impl Engine {
    /// The oldest versions, up to the first that a limit keeps.
    pub(super) async fn past_the_limits(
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
            if let Some(age) = age.filter(|age| !age.is_zero())
                && let Some(snapshot) = read_unless_removed(latest.table(), version).await?
                && !snapshot
                    .committed_at()
                    .is_some_and(|time| now.duration_since(time).is_ok_and(|elapsed| elapsed >= age))
            {
                break;
            }
            expired.insert(version);
        }
        Ok(expired)
    }
}

/// The versions of the main branch that a tag names or a branch starts from.
pub(super) async fn referenced_versions(store: &Store) -> Result<Vec<Version>> {
    let tags = tags(store).await?;
    let all = branches(store).await?.into_iter().map(|(_, start)| start).chain(tags);
    Ok(all
        .filter(|reference| reference.branch.as_deref().is_none_or(|name| name == "main"))
        .map(|reference| reference.version)
        .collect())
}

/// Takes the versions that must stay whatever their age out of `expired`.
pub(super) async fn retain_referenced_versions(
    latest: &Snapshot,
    versions: &[Version],
    expired: &mut BTreeSet<Version>,
    report: &mut CleanupReport,
) -> Result<()> {
    report.kept_for_references = referenced_versions(latest.table().store()).await?;
    report.kept_for_references.retain(|version| expired.remove(version));
    report.kept_for_references.sort_unstable();
    if latest.table().store().names(&format!("{SIBLING_DIRECTORY}/_versions")).await?.is_empty() {
        return Ok(());
    }
    // A balanced table finds its blobs by walking back to the last version that names the sibling. Every kept version's
    // walk leads through one of these, so keep their chains.
    let oldest_kept =
        versions.iter().find(|version| !expired.contains(version) && !report.kept_for_references.contains(version));
    let starts: Vec<_> =
        oldest_kept.into_iter().chain(&report.kept_for_references).copied().chain([latest.version()]).collect();
    for start in starts {
        let Some(snapshot) = read_unless_removed(latest.table(), start).await? else { continue };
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
