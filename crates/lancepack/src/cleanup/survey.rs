//! Reads which versions have expired, and which files they and the other versions name.

use std::collections::BTreeSet;

use lancepack_fragment::ErrorKind;
use lancepack_plan::Retention;
use lancepack_table::{Conflict, Sibling, Snapshot, Version};

use super::CleanupOptions;
use super::expired::Expired;
use super::plan::CleanupSurvey;
use crate::files::{FileSet, Listing, branch_tables, read_unless_removed};
use crate::{Engine, Error, Result};

impl Engine {
    pub(super) async fn survey_for_cleanup(
        &self,
        latest: &Snapshot,
        listing: Listing,
        versions: &[Version],
        options: &CleanupOptions,
    ) -> Result<CleanupSurvey> {
        let table = latest.table();
        let now = table.clock().now();
        check_stands_alone(latest)?;
        let retention = Retention::new(options.older_than, options.retain_versions);
        let mut kept_for_references = table.referenced_versions().await?;
        let Expired { versions: mut expired, files: named_by_expired, unchanged, next_to_expire, .. } =
            self.read_expired(latest, versions, kept_for_references.clone(), retention, now).await?;
        kept_for_references.retain(|version| expired.remove(version));
        kept_for_references.sort_unstable();
        let kept_for_sibling = match listing.has_sibling {
            true => retain_sibling_links(latest, versions, &kept_for_references, &mut expired).await?,
            false => Vec::new(),
        };
        if !expired.is_empty() {
            self.check_latest_is_whole(unchanged).await?;
        }

        let mut needed = FileSet::default();
        let mut seen = expired.clone();
        needed.add(latest).await?;
        seen.insert(latest.version());
        self.add_needed_files(&mut needed, table, &mut seen, |_| true).await?;
        for branch in branch_tables(table.store()).await? {
            self.add_needed_files(&mut needed, &branch, &mut BTreeSet::new(), |_| true).await?;
        }
        if table.referenced_versions().await?.iter().any(|version| expired.contains(version)) {
            return Err(Error::conflict(latest.version(), Conflict::ExpiredVersionTagged));
        }
        Ok(CleanupSurvey {
            table: table.store().uri(),
            now,
            deletes_unverified: options.delete_unverified,
            listing,
            version_count: versions.len(),
            expired: expired.into_iter().map(|version| (version, table.manifest_path(version))).collect(),
            next_to_expire,
            kept_for_references,
            kept_for_sibling,
            named_by_expired,
            needed,
            seen,
        })
    }
}

/// Refuses a branch or a sibling dataset, whose own versions do not say which of its files are needed.
pub(crate) fn check_stands_alone(latest: &Snapshot) -> Result<()> {
    let table = latest.table().store().uri();
    let is_sibling = table.ends_with(&format!("/{}", Sibling::DIRECTORY));
    match is_sibling.then_some("the sibling").or(latest.branch().map(|_| "a branch")) {
        Some(part) => Err(Error::PartOfAnother { table, part }),
        None => Ok(()),
    }
}

/// A balanced table finds its blobs by walking back to the last version that names its sibling. This takes the versions
/// on that way out of `expired`, and returns them.
async fn retain_sibling_links(
    latest: &Snapshot,
    versions: &[Version],
    referenced: &[Version],
    expired: &mut BTreeSet<Version>,
) -> Result<Vec<Version>> {
    let mut retained = Vec::new();
    // The walk from any version that stays leads through one of these, so only theirs need to be made.
    let oldest_kept = versions.iter().find(|version| !expired.contains(version) && !referenced.contains(version));
    let starts: Vec<_> = oldest_kept.into_iter().chain(referenced).copied().chain([latest.version()]).collect();
    for start in starts {
        let Some(snapshot) = read_unless_removed(latest.table(), start).await? else { continue };
        if !snapshot.is_balanced().await? {
            continue;
        }
        match snapshot.sibling_link().await {
            Ok(link) if link.version.is_some() => {
                retained.extend(link.walked.into_iter().filter(|version| expired.remove(version)));
            }
            Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error.into()),
            // There is no link, or it has been lost already.
            _ => {}
        }
    }
    retained.sort_unstable();
    Ok(retained)
}
