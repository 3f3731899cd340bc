//! Leaves no byte of a deleted or overwritten row under a table: rewrites what may have one, and removes all history.

mod blockers;
mod report;
mod rewrite;

use std::collections::HashSet;

use lancepack_core::FileVersion;
use lancepack_store::Entry;
use lancepack_table::{IndexSegment, Snapshot, Table};

use self::blockers::{find_blockers, find_latecomers};
pub(crate) use self::blockers::{
    find_foreign_files, find_orphans, find_write_ahead_log, other_locations, remove_side_copies,
};
pub use self::report::{PurgeOptions, PurgeReport};
pub(crate) use self::rewrite::has_remnants;
use self::rewrite::{Traces, indices_with_files, rewrite_all, sharing_field_ids};
use crate::cleanup::{Cleanup, check_stands_alone};
use crate::context::Context;
use crate::database::{CloneSearch, TableClone};
use crate::files::{FileSet, Listing, list_table};
use crate::planning::{survey, weigh_dead_bytes};
use crate::repair::latest_corrected;
use crate::{CleanupOptions, CleanupReport, Error, Result};

pub(crate) struct Purge<'a> {
    pub context: &'a Context,
    pub table: &'a Table,
    pub options: &'a PurgeOptions,
}

/// What a purge has found out before it changes anything.
struct Start {
    snapshot: Snapshot,
    files: Vec<Entry>,
    clones: Vec<TableClone>,
    /// The names of the data files that may have traces.
    doomed: HashSet<String>,
}

impl Purge<'_> {
    pub(crate) async fn run(&self) -> Result<PurgeReport> {
        let Self { context, table, options } = *self;
        let workers = &context.workers;
        let first = if options.dry_run { table.latest().await? } else { latest_corrected(context, table).await? };
        check_purgeable(context, &first).await?;
        let Listing { files, nested_tables, .. } = list_table(table).await?;
        let mut search = CloneSearch::new(&context.catalog);
        // What may be a clone and cannot be read is better refused before the work than after it.
        let clones = if options.assume_no_clones {
            Vec::new()
        } else {
            search.clones_of(workers, table, &nested_tables).await?
        };
        let mut traces = Traces::new(&first, options).await?;
        let found = traces.find(workers, &first).await?;
        let doomed: Vec<_> = first.fragments().iter().filter(|each| found.contains(&each.id())).collect();
        let names = doomed.iter().flat_map(|fragment| fragment.files()).map(|file| file.stored_name()).collect();
        let start = Start { snapshot: first.clone(), files, clones, doomed: names };
        let mut report = PurgeReport { table: table.name(), dry_run: options.dry_run, ..Default::default() };
        self.clean_up(&start, None, &mut search, &mut report).await?;
        if report.was_blocked && !options.dry_run {
            return Ok(PurgeReport { cleanup: CleanupReport { table: table.name(), ..Default::default() }, ..report });
        }
        report.deleted_rows = doomed.iter().map(|fragment| u64::from(fragment.deleted_rows())).sum();
        report.fragments_rewritten = doomed.len() as u64;
        report.indices_rebuilt = indices_with_files(&first).into_keys().map(str::to_owned).collect();
        let freed_bytes;
        if options.dry_run {
            let mut survey = survey(context, &first).await?;
            weigh_dead_bytes(context, &first, &mut survey, None).await?;
            let index_bytes: u64 = first.segments().iter().flat_map(IndexSegment::files).map(|(_, size)| size).sum();
            let (mut written, mut replaced) = (index_bytes, index_bytes);
            for fragment in doomed {
                let size = survey.size_of(fragment);
                written += survey.live_bytes(fragment) + size.managed.live_bytes;
                replaced += size.size_bytes + size.managed.live_bytes + size.managed.dead_bytes();
            }
            (report.bytes_written, freed_bytes) = (written, replaced + report.cleanup.bytes_freed);
        } else {
            let latest;
            (latest, report.commits) = rewrite_all(context, first.clone(), &mut traces).await?;
            let old: HashSet<_> = start.files.iter().map(|file| &file.path).collect();
            let new = list_table(table).await?.files.into_iter().filter(|file| !old.contains(&file.path));
            report.bytes_written = new.map(|file| file.size_bytes).sum();
            self.clean_up(&start, Some(&latest), &mut search, &mut report).await?;
            (report.was_blocked, freed_bytes) = (false, report.cleanup.bytes_freed);
        }
        report.disk_change_bytes = report.bytes_written as i64 - freed_bytes as i64;
        Ok(report)
    }

    /// Removes all versions before `rewritten`, and reports what stays out of reach. Before the rewrite, this removes
    /// nothing, and foresees that.
    async fn clean_up(
        &self,
        start: &Start,
        rewritten: Option<&Snapshot>,
        search: &mut CloneSearch,
        report: &mut PurgeReport,
    ) -> Result<()> {
        let Self { context, table, options } = *self;
        let Start { files: old_files, clones, doomed, .. } = start;
        let dry_run = rewritten.is_none();
        let mut staying = FileSet::default();
        staying.add(rewritten.unwrap_or(&start.snapshot)).await?;
        let would_go = |path: &str| {
            path.contains("_indices/")
                || path.contains("_deletions/")
                || path.rsplit('/').next().is_some_and(|name| doomed.contains(name))
        };
        let is_clean = |path: &str| staying.may_contain(path) && !(dry_run && would_go(path));
        let all_but_the_latest = CleanupOptions {
            retain_versions: Some(1),
            dry_run,
            delete_unverified: options.delete_unverified,
            assume_no_clones: options.assume_no_clones,
            ..Default::default()
        };
        let mut cleanup = Cleanup::new(context, &all_but_the_latest);
        std::mem::swap(&mut cleanup.clones, search);
        let cleaned = cleanup.run(table).await?;
        *search = cleanup.clones;
        report.cleanup = cleaned.report;
        let mut kept_by = find_blockers(table, clones, is_clean).await?;
        // These do not stop a purge. A write soon ends, and a clone or a branch has to be purged before its source can.
        let mut passing = find_latecomers(table, &report.cleanup, clones, old_files, is_clean).await?;
        if !dry_run {
            // A table that has been migrated has no more use for its sibling, but a version that is kept may.
            let is_alone = kept_by.is_empty() && passing.is_empty() && report.cleanup.versions_kept == 1;
            remove_side_copies(table, is_alone).await?;
        }
        passing.extend(other_locations(&cleaned.outside, is_clean));
        let mut unnamed = cleaned.in_flight;
        unnamed.retain(|file| clones.iter().all(|clone| !clone.needed.may_contain(&file.path)));
        let orphans = find_orphans(&context.workers, table, unnamed).await?;
        report.has_unverified_files = orphans.is_some();
        kept_by.extend(orphans);
        // A remaining sibling dataset is reported only if no other blocker explains why it stays.
        let names_sibling = !dry_run && kept_by.is_empty() && passing.is_empty();
        kept_by.extend(find_foreign_files(table, names_sibling).await?);
        report.was_blocked = !kept_by.is_empty();
        report.kept_by = [kept_by, passing].concat();
        Ok(())
    }
}

pub(crate) async fn check_purgeable(context: &Context, snapshot: &Snapshot) -> Result<()> {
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
                    "lancepack cannot build the {kind} index {name:?}; drop it, and create it again afterwards"
                ),
            });
        }
    }
    Ok(())
}
