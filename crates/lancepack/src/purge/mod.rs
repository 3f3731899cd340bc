//! Leaves no byte of a deleted or overwritten row under a table: rewrites what may have one, and removes all history.

mod keepers;
mod report;
mod traces;

use std::collections::{BTreeMap, HashSet};

use lancepack_fragment::{FileVersion, roaring::RoaringBitmap};
use lancepack_plan::{IndexOptions, SegmentTask, plan_purge};
use lancepack_table::{Conflict, IndexSegment, Mend, Sibling, Snapshot, Table};

pub use self::report::{PurgeOptions, PurgeReport};
use self::traces::Traces;
pub(crate) use self::traces::marked_clean;
use crate::cleanup::check_stands_alone;
use crate::compact::Compaction;
use crate::files::FileSet;
use crate::index::Indexer;
use crate::index_kinds::IndexKinds;
use crate::repair::EVIDENCE_DIRECTORY;
use crate::{CleanupOptions, Engine, Error, IndexPlan, Report, Result};

/// How often the work that other writers overtook is planned again.
const ROUNDS: u32 = 8;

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

    /// Rewrites fragments and indices, and returns the latest version.
    async fn rewrite_all(
        &self,
        first: Snapshot,
        options: &PurgeOptions,
        kinds: &IndexKinds,
        report: &mut PurgeReport,
    ) -> Result<Snapshot> {
        let rewritten = self.rewrite_fragments(first, options, kinds, report).await?;
        let latest = self.rebuild_indices(rewritten, kinds, report).await?;
        if !report.commits.is_empty() {
            return Ok(latest);
        }
        // The latest version stays, and with it its transaction. That of a delete has the condition that it was given.
        let committed = Mend::of(&latest).commit().await?;
        report.commits.push(committed.version());
        Ok(committed)
    }

    async fn rewrite_fragments(
        &self,
        mut latest: Snapshot,
        options: &PurgeOptions,
        kinds: &IndexKinds,
        report: &mut PurgeReport,
    ) -> Result<Snapshot> {
        let mut survey = self.survey(&latest).await?;
        let mut compaction = Compaction::new(self, kinds, Report::starting(&latest, &survey));
        for _ in 0..ROUNDS {
            let (traces, done) = (Traces::of(&latest), compaction.own_fragments(&latest));
            let plan = plan_purge(&latest, &survey, |each| {
                !done.contains(&each.id()) && (options.force_rewrite || traces.may_be_in(each))
            })?;
            let replanned_before = compaction.report.replanned;
            if !plan.tasks.is_empty() {
                latest.table().check_store().await?;
                latest = compaction.execute(&latest, plan, None).await?;
            }
            if compaction.report.replanned == replanned_before {
                report.commits.extend(compaction.report.commits);
                return Ok(latest);
            }
            survey = self.survey(&latest).await?;
        }
        Err(Error::conflict_over(latest.version(), Conflict::RepeatedlyOvertaken, ROUNDS))
    }

    /// An index may have entries of rows that went long ago, and nothing in the manifest shows that. So each is built again.
    async fn rebuild_indices(
        &self,
        mut latest: Snapshot,
        kinds: &IndexKinds,
        report: &mut PurgeReport,
    ) -> Result<Snapshot> {
        let options = IndexOptions::default();
        // The indices that we cannot add rows to. Their live entries are carried over instead.
        let mut by_entries = HashSet::new();
        let mut done = HashSet::new();
        for _ in 0..ROUNDS {
            let mut tasks = Vec::new();
            for (name, segments) in indices_of(&latest).into_iter().filter(|(name, _)| !done.contains(*name)) {
                let carry =
                    |segment: &&IndexSegment| SegmentTask::new(&latest, segment, &[segment], &RoaringBitmap::new());
                match by_entries.contains(name) {
                    true => tasks.extend(segments.iter().map(carry)),
                    false => tasks.push(SegmentTask::purging(&latest, &segments)),
                }
            }
            if tasks.is_empty() {
                return Ok(latest);
            }
            let names: Vec<_> = tasks.iter().map(|task| task.index.clone()).collect();
            let plan = IndexPlan { table: report.table.clone(), version: latest.version(), tasks, skipped: Vec::new() };
            let mut indexer = Indexer::new(self, &latest, &options, kinds);
            latest = indexer.execute(&latest, plan).await?;
            report.commits.extend(&indexer.report.commits);
            for skipped in &indexer.report.skipped {
                if !by_entries.insert(skipped.name.clone()) {
                    return Err(Error::CannotPurge {
                        reason: format!(
                            "index {:?} cannot be built again, so drop it: {}",
                            skipped.name, skipped.reason
                        ),
                    });
                }
            }
            // Work that was overtaken has been planned again as ordinary upkeep, which keeps old entries.
            let is_done = |name: &String| {
                indexer.report.replanned == 0 && indexer.report.skipped.iter().all(|each| each.name != *name)
            };
            done.extend(names.into_iter().filter(is_done));
        }
        Err(Error::conflict_over(latest.version(), Conflict::RepeatedlyOvertaken, ROUNDS))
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

/// The segments of each index that has any files, by its name.
fn indices_of(snapshot: &Snapshot) -> BTreeMap<&str, Vec<&IndexSegment>> {
    let mut indices = crate::index::indices_of(snapshot);
    indices.retain(|_, segments| {
        segments.iter().any(|segment| !segment.coverage().is_empty() || segment.files().next().is_some())
    });
    indices
}

async fn check_purgeable(snapshot: &Snapshot, kinds: &IndexKinds) -> Result<()> {
    snapshot.check_writable()?;
    check_stands_alone(snapshot)?;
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
