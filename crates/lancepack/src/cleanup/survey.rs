//! Reads which versions have expired, and which files they and the other versions name.

use std::collections::BTreeSet;

use lancepack_fragment::ErrorKind;
use lancepack_plan::Retention;
use lancepack_table::{Conflict, PinKind, Sibling, Snapshot, Version};

use super::CleanupOptions;
use super::expired::Expired;
use super::plan::CleanupSurvey;
use crate::files::{FileSet, Listing, read_unless_removed};
use crate::{Engine, Error, Result};

impl Engine {
    pub(super) async fn survey_for_cleanup(
        &self,
        latest: &Snapshot,
        listing: Listing,
        versions: &[Version],
        options: &CleanupOptions,
        retention: &Retention,
    ) -> Result<CleanupSurvey> {
        let table = latest.table();
        let now = table.clock().now();
        check_stands_alone(latest).await?;
        let pins = table.pins().await?;
        let mut kept_for_references = Vec::from_iter(pins.iter().map(|pin| pin.version));
        let Expired { versions: mut expired, files: named_by_expired, unchanged, next_to_expire, .. } =
            self.read_expired(latest, versions, kept_for_references.clone(), retention, now).await?;
        let tagged = pins.iter().filter(|pin| pin.kind == PinKind::Tag && expired.contains(&pin.version));
        let tagged = BTreeSet::from_iter(tagged.map(|pin| pin.version.0));
        if options.error_if_tagged_old_versions && !tagged.is_empty() {
            return Err(Error::TaggedVersionsExpired { versions: Vec::from_iter(tagged) });
        }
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
        self.add_files_of_other_branches(&mut needed, table).await?;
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

/// Refuses a sibling dataset, and a branch that is not where its table has it. Nothing says which of their files are needed.
pub(crate) async fn check_stands_alone(latest: &Snapshot) -> Result<()> {
    let table = latest.table().store().uri();
    let is_sibling = table.ends_with(&format!("/{}", Sibling::DIRECTORY));
    let is_misplaced = latest.table().main_directory().await?.1.as_deref() != latest.branch();
    match is_sibling.then_some("the sibling").or(is_misplaced.then_some("a branch, or in the place of one,")) {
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
    let after_gaps = versions.windows(2).filter(|pair| expired.contains(&pair[0]) && !expired.contains(&pair[1]));
    let starts: Vec<_> = after_gaps.map(|pair| &pair[1]).chain(referenced).copied().chain([latest.version()]).collect();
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
