//! Leaves no byte of a deleted or overwritten row under a table: rewrites what may have one, and removes all history.

mod keepers;
mod report;
mod rewrite;
mod traces;

use std::collections::HashSet;

use lancepack_fragment::FileVersion;
use lancepack_table::{Sibling, Snapshot, Table};

pub use self::report::{PurgeOptions, PurgeReport};
use self::rewrite::indices_of;
use self::traces::Traces;
pub(crate) use self::traces::marked_clean;
use crate::cleanup::check_stands_alone;
use crate::files::FileSet;
use crate::index_kinds::IndexKinds;
use crate::repair::EVIDENCE_DIRECTORY;
use crate::{CleanupOptions, Engine, Error, Result};

impl Engine {
    /// Erases the rows and values that were deleted or overwritten before it began. Only the latest version stays.
    ///
    /// It is complete only if the report's [`kept_by`](PurgeReport::kept_by) is empty. It cannot reach backups, a
    /// bucket's older versions of objects, clones in other directories, or what training learnt from deleted vectors.
    pub async fn purge(&self, table: &Table, options: &PurgeOptions) -> Result<PurgeReport> {
        let started = table.clock().now();
        let first = if options.dry_run { table.latest().await? } else { self.latest_corrected(table).await? };
        let kinds = IndexKinds::default();
        check_purgeable(&first, &kinds).await?;
        let traces = Traces::of(&first);
        let doomed: Vec<_> =
            first.fragments().iter().filter(|each| options.force_rewrite || traces.may_be_in(each)).collect();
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
            false => self.rewrite_all(first.clone(), options, &kinds, &mut report).await?,
        };

        let mut staying = FileSet::default();
        staying.add(&latest).await?;
        let doomed: HashSet<_> = doomed.iter().flat_map(|fragment| fragment.files()).map(|file| file.path).collect();
        let would_go = |path: &str| {
            path.contains("_indices/")
                || path.contains("_deletions/")
                || path.rsplit('/').next().is_some_and(|name| doomed.contains(name))
        };
        let is_clean = |path: &str| staying.may_contain(path) && !(options.dry_run && would_go(path));
        let elsewhere = self.other_locations(&latest, is_clean).await?;
        let clones = self.clones_beside(table).await?;
        let mut cloned = FileSet::default();
        clones.iter().for_each(|clone| cloned.extend(clone.needed.names().map(str::to_owned)));
        let cleanup = CleanupOptions {
            retain_versions: Some(1),
            dry_run: options.dry_run,
            delete_unverified: options.delete_unverified,
            ..Default::default()
        };
        let cleaned = self.cleanup_keeping(table, &cleanup, &cloned).await?;
        report.cleanup = cleaned.report;
        report.kept_by = self.find_keepers(table, &clones, is_clean).await?;
        if !options.dry_run {
            // A table that has been migrated has no more use for its sibling, but a version that is kept may.
            self.remove_side_copies(table, report.kept_by.is_empty() && report.cleanup.versions_kept == 1).await?;
        }
        report.kept_by.extend(elsewhere);
        let unnamed: Vec<_> = cleaned.in_flight.iter().filter(|file| file.modified <= started).collect();
        report.kept_by.extend(unnamed.first().map(|file| {
            format!(
                "No version names {} ({} in all), as after a write that failed. Stop all writers, and purge again with --delete-unverified.",
                file.path,
                unnamed.len()
            )
        }));
        Ok(report)
    }

    /// Removes what a repair has set aside, and perhaps a former sibling dataset. No version names their files.
    async fn remove_side_copies(&self, table: &Table, with_sibling: bool) -> Result<()> {
        let store = table.store();
        let mut files = store.list(EVIDENCE_DIRECTORY).await?;
        for directory in ["data", "_deletions", "_transactions", "_versions"].into_iter().filter(|_| with_sibling) {
            files.extend(store.list(&format!("{}/{directory}", Sibling::DIRECTORY)).await?);
        }
        Ok(store.delete(&Vec::from_iter(files.into_iter().map(|file| file.path))).await?)
    }
}

async fn check_purgeable(snapshot: &Snapshot, kinds: &IndexKinds) -> Result<()> {
    snapshot.check_writable()?;
    check_stands_alone(snapshot).await?;
    let migrate = "run `lancepack migrate --data-storage-version stable` first";
    if snapshot.is_balanced().await? {
        return Err(Error::CannotPurge { reason: format!("its blobs are in a sibling dataset; {migrate}") });
    }
    if snapshot.file_version() == FileVersion::Legacy && Traces::of(snapshot).has_dictionaries_or_managed_blobs() {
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
