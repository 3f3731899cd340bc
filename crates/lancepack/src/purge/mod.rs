//! Leaves no byte of a deleted or overwritten row under a table: rewrites what may have one, and removes all history.

mod keepers;
mod report;
mod rewrite;
mod strays;
mod traces;

use std::collections::HashSet;

use lancepack_fragment::FileVersion;
use lancepack_table::{Snapshot, Table};

use self::keepers::find_latecomers;
pub use self::report::{PurgeOptions, PurgeReport};
use self::rewrite::indices_of;
use self::strays::{find_foreign_files, remove_side_copies};
pub(crate) use self::traces::marked_purged;
use self::traces::{Traces, sharing_field_ids};
use crate::cleanup::check_stands_alone;
use crate::database::CloneSearch;
use crate::files::{FileSet, Listing, list_table};
use crate::index_kinds::IndexKinds;
use crate::{CleanupOptions, Engine, Error, Result};

impl Engine {
    /// Erases the rows and values that were deleted or overwritten before it began. Only the latest version stays.
    ///
    /// It is complete only if the report's [`kept_by`](PurgeReport::kept_by) is empty. It cannot reach backups, or what a
    /// bucket keeps out of sight: older versions of objects, soft-deleted objects and unfinished uploads.
    pub async fn purge(&self, table: &Table, options: &PurgeOptions) -> Result<PurgeReport> {
        let first = if options.dry_run { table.latest().await? } else { self.latest_corrected(table).await? };
        let kinds = IndexKinds::default();
        check_purgeable(&first, &kinds).await?;
        let Listing { files: old_files, nested_tables, .. } = list_table(table.store()).await?;
        let mut search = CloneSearch::default();
        // What may be a clone and cannot be read is better refused before the work than after it.
        let clones =
            if options.assume_no_clones { Vec::new() } else { search.clones_of(self, table, &nested_tables).await? };
        let mut traces = Traces::new(&first, options.force_rewrite).await?;
        let found = traces.find(self, &first).await?;
        let doomed: Vec<_> = first.fragments().iter().filter(|each| found.contains(&each.id())).collect();
        let mut report = PurgeReport {
            table: table.store().uri(),
            dry_run: options.dry_run,
            deleted_rows: doomed.iter().map(|fragment| u64::from(fragment.deleted_rows())).sum(),
            fragments_rewritten: doomed.len() as u64,
            indices_rebuilt: indices_of(&first).into_keys().map(str::to_owned).collect(),
            ..Default::default()
        };
        let latest = match options.dry_run {
            true => first.clone(),
            false => self.rewrite_all(first.clone(), &mut traces, &kinds, &mut report).await?,
        };

        let mut staying = FileSet::default();
        staying.add(&latest).await?;
        let doomed: HashSet<_> =
            doomed.iter().flat_map(|fragment| fragment.files()).map(|file| file.stored_name()).collect();
        let would_go = |path: &str| {
            path.contains("_indices/")
                || path.contains("_deletions/")
                || path.rsplit('/').next().is_some_and(|name| doomed.contains(name))
        };
        let is_clean = |path: &str| staying.may_contain(path) && !(options.dry_run && would_go(path));
        let elsewhere = self.other_locations(&latest, is_clean).await?;
        let cleanup = CleanupOptions {
            retain_versions: Some(1),
            dry_run: options.dry_run,
            delete_unverified: options.delete_unverified,
            assume_no_clones: options.assume_no_clones,
            ..Default::default()
        };
        let cleaned = self.cleanup_beside(table, &cleanup, &mut search).await?;
        report.cleanup = cleaned.report;
        report.kept_by = self.find_keepers(table, &clones, is_clean).await?;
        report.kept_by.extend(find_latecomers(table, &report.cleanup, &clones, &old_files, is_clean).await?);
        if !options.dry_run {
            // A table that has been migrated has no more use for its sibling, but a version that is kept may.
            remove_side_copies(table, report.kept_by.is_empty() && report.cleanup.versions_kept == 1).await?;
        }
        report.kept_by.extend(elsewhere);
        let mut unnamed = cleaned.in_flight;
        unnamed.retain(|file| clones.iter().all(|clone| !clone.needed.may_contain(&file.path)));
        report.kept_by.extend(self.find_orphans(table, unnamed).await?);
        // A sibling that stays is named only if nothing else explains that.
        let names_sibling = !options.dry_run && report.kept_by.is_empty();
        report.kept_by.extend(find_foreign_files(table, names_sibling).await?);
        Ok(report)
    }
}

async fn check_purgeable(snapshot: &Snapshot, kinds: &IndexKinds) -> Result<()> {
    snapshot.check_writable()?;
    check_stands_alone(snapshot).await?;
    let migrate = "run `lancepack migrate --data-storage-version stable` first";
    if snapshot.is_balanced().await? {
        return Err(Error::CannotPurge { reason: format!("its blobs are in a sibling dataset; {migrate}") });
    }
    if snapshot.file_version() == FileVersion::Legacy && !sharing_field_ids(snapshot).is_empty() {
        return Err(Error::CannotPurge {
            reason: format!("the legacy format has dictionaries in its manifests; {migrate}"),
        });
    }
    for segment in snapshot.segments().iter().filter(|segment| !segment.is_system()) {
        let kind = kinds.of(snapshot, segment).await?;
        if !kind.is_remappable() {
            let (name, kind) = (segment.name(), kind.name());
            return Err(Error::CannotPurge {
                reason: format!(
                    "lancepack cannot build the {kind} index {name:?}; drop it, purge, and create it again"
                ),
            });
        }
    }
    Ok(())
}
