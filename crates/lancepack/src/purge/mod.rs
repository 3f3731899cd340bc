//! Leaves no byte of a deleted or overwritten row under a table: rewrites what may have one, and removes all history.

mod blockers;
mod rewrite;

use std::collections::HashSet;

use lancepack_core::FileVersion;
use lancepack_table::{Snapshot, Table, Version};
use serde::Serialize;

use self::blockers::{
    find_blockers, find_foreign_files, find_latecomers, find_orphans, other_locations, remove_side_copies,
};
use self::rewrite::{Traces, indices_with_files, rewrite_all, sharing_field_ids};
use crate::cleanup::{Cleanup, check_stands_alone};
use crate::context::Context;
use crate::database::CloneSearch;
use crate::files::{FileSet, Listing, list_table};
use crate::repair::latest_corrected;
use crate::{CleanupOptions, CleanupReport, Error, Result};

pub(crate) struct Purge<'a> {
    pub context: &'a Context,
    pub table: &'a Table,
    pub options: &'a PurgeOptions,
}

impl Purge<'_> {
    pub(crate) async fn run(&self) -> Result<PurgeReport> {
        let Self { context, table, options } = *self;
        let workers = &context.workers;
        let first = if options.dry_run { table.latest().await? } else { latest_corrected(context, table).await? };
        check_purgeable(context, &first).await?;
        let Listing { files: old_files, nested_tables, .. } = list_table(table).await?;
        let mut search = CloneSearch::new(&context.catalog);
        // What may be a clone and cannot be read is better refused before the work than after it.
        let clones = if options.assume_no_clones {
            Vec::new()
        } else {
            search.clones_of(workers, table, &nested_tables).await?
        };
        let mut traces = Traces::new(&first, options.force_rewrite).await?;
        let found = traces.find(workers, &first).await?;
        let doomed: Vec<_> = first.fragments().iter().filter(|each| found.contains(&each.id())).collect();
        let mut report = PurgeReport {
            table: table.name(),
            dry_run: options.dry_run,
            deleted_rows: doomed.iter().map(|fragment| u64::from(fragment.deleted_rows())).sum(),
            fragments_rewritten: doomed.len() as u64,
            indices_rebuilt: indices_with_files(&first).into_keys().map(str::to_owned).collect(),
            ..Default::default()
        };
        let mut latest = first.clone();
        if !options.dry_run {
            (latest, report.commits) = rewrite_all(context, latest, &mut traces).await?;
        }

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
        let all_but_the_latest = CleanupOptions {
            retain_versions: Some(1),
            dry_run: options.dry_run,
            delete_unverified: options.delete_unverified,
            assume_no_clones: options.assume_no_clones,
            ..Default::default()
        };
        let mut cleanup = Cleanup::new(context, &all_but_the_latest);
        cleanup.clones = search;
        let cleaned = cleanup.run(table).await?;
        report.cleanup = cleaned.report;
        report.kept_by = find_blockers(table, &clones, is_clean).await?;
        report.kept_by.extend(find_latecomers(table, &report.cleanup, &clones, &old_files, is_clean).await?);
        if !options.dry_run {
            // A table that has been migrated has no more use for its sibling, but a version that is kept may.
            remove_side_copies(table, report.kept_by.is_empty() && report.cleanup.versions_kept == 1).await?;
        }
        report.kept_by.extend(other_locations(&cleaned.outside, is_clean));
        let mut unnamed = cleaned.in_flight;
        unnamed.retain(|file| clones.iter().all(|clone| !clone.needed.may_contain(&file.path)));
        let orphans = find_orphans(workers, table, unnamed).await?;
        report.has_unverified_files = orphans.is_some();
        report.kept_by.extend(orphans);
        // A remaining sibling dataset is reported only if no other blocker explains why it stays.
        let names_sibling = !options.dry_run && report.kept_by.is_empty();
        report.kept_by.extend(find_foreign_files(table, names_sibling).await?);
        Ok(report)
    }
}

async fn check_purgeable(context: &Context, snapshot: &Snapshot) -> Result<()> {
    snapshot.check_writable()?;
    check_stands_alone(snapshot).await?;
    let migrate = "migrate it to the stable file version first";
    if snapshot.is_balanced().await? {
        return Err(Error::CannotPurge { reason: format!("its blobs are in a sibling dataset; {migrate}") });
    }
    if snapshot.file_version() == FileVersion::Legacy && !sharing_field_ids(snapshot).is_empty() {
        return Err(Error::CannotPurge {
            reason: format!("the legacy format has dictionaries in its manifests; {migrate}"),
        });
    }
    for segment in snapshot.segments().iter().filter(|segment| !segment.is_system()) {
        let kind = context.kind_of(snapshot, segment).await?;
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

/// What a purge may do.
#[derive(Debug, Clone, Default, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PurgeOptions {
    /// Only reports what would be done.
    pub dry_run: bool,
    /// As for a [cleanup](crate::CleanupOptions::delete_unverified).
    pub delete_unverified: bool,
    /// As for a [cleanup](crate::CleanupOptions::assume_no_clones).
    pub assume_no_clones: bool,
    /// Rewrites every fragment, and not only those that may have traces of deleted rows.
    pub force_rewrite: bool,
}

/// What a purge did, or would do.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct PurgeReport {
    /// The table's name in its catalogue, or else its path or URI.
    pub table: String,
    /// Whether this was a dry run, which changes nothing.
    pub dry_run: bool,
    /// How many deleted rows the latest version's files still had.
    pub deleted_rows: u64,
    /// How many fragments were rewritten.
    pub fragments_rewritten: u64,
    /// The names of the indices, which were all built again.
    pub indices_rebuilt: Vec<String>,
    /// The versions that were committed.
    pub commits: Vec<Version>,
    /// The removal of the older versions. A dry run counts only what exists already and is not needed now.
    pub cleanup: CleanupReport,
    /// What may still hold deleted rows, each with what to do about it. The purge is complete only if this is empty.
    pub kept_by: Vec<String>,
    /// Whether `kept_by` lists recent files that no version names. [`PurgeOptions::delete_unverified`] removes them.
    #[serde(skip)]
    pub has_unverified_files: bool,
}
