//! Describes a table's health.

mod columns;
mod disk;
mod indices;
mod report;

use std::collections::BTreeMap;

use lancepack_core::{ErrorKind, FileVersion};
use lancepack_plan::{Clustering, Plan, PlanOptions, Survey, Task};
use lancepack_table::{Error as TableError, Fragment, Metadata, Snapshot, Table};

use self::columns::measure_columns;
pub(crate) use self::disk::measure_disk;
use self::disk::{Ledger, account_for_disk};
use self::indices::{describe_indices, outline, unindexed_vector_columns};
pub use self::report::{
    ColumnSize, DiskPart, DiskUsage, DiskUse, Health, IndexHealth, InspectOptions, SizeBucket, WouldFree,
};
use crate::context::Context;
use crate::optimize::Optimization;
use crate::planning::{Goal, plan_compaction, survey, weigh_dead_bytes};
use crate::protocol::check_protocol;
use crate::{CleanupOptions, CleanupReport, OptimizeOptions, OptimizePlan, Result, Stats};

/// The histogram's first bucket ends here, and each of the others at eight times the one before.
const FIRST_BUCKET_BYTES: u64 = 64 << 10;

/// Describes a table. It writes nothing.
pub(crate) async fn inspect(context: &Context, table: &Table, options: &InspectOptions) -> Result<Health> {
    let latest = match table.latest().await {
        Err(refusal @ TableError::UnsupportedFeature { .. }) => return inspect_manifest(table, options, refusal).await,
        latest => latest?,
    };
    let mut survey = weighed_survey(context, &latest).await?;
    let plan = plan_compaction(context, &latest, &mut survey, &PlanOptions::default(), Goal::Compaction).await;
    let (compaction, refusal) = match check_protocol(context, &latest).await.and(plan) {
        // No option was given, so the wrong value is in the table's config.
        Err(error) if [ErrorKind::Unsupported, ErrorKind::Usage].contains(&error.kind()) => {
            (None, Some(error.to_string()))
        }
        plan => (Some(plan?), None),
    };
    let ledger = account_for_disk(&context.workers, &latest, &survey).await?;
    let upkeep = plan_upkeep(context, table).await;
    let freed_by = |plan| would_free(plan, &latest, &survey, &ledger);
    let optimize_would_free = upkeep.as_ref().map_or_else(WouldFree::default, freed_by);
    let (mut shown, earlier) = (latest.clone(), options.version.filter(|&version| version != latest.version()));
    if let Some(version) = earlier {
        shown = table.at(version).await?;
        survey = weighed_survey(context, &shown).await?;
    }
    let mut health = Health {
        reclaimable_bytes: ledger.reclaimable_bytes,
        optimize_would_free,
        disk: ledger.into_parts(),
        columns: measure_columns(&context.workers, &shown, &survey).await?,
        indices: describe_indices(context, &shown, options.recall).await?,
        compaction_tasks: compaction.as_ref().map_or(0, |plan| (plan.tasks.len() + plan.folds.len()) as u64),
        latest_version: latest.version(),
        refusal,
        ..describe(table, &shown, &survey).await?
    };
    let next = next_command(&health, compaction.as_ref(), upkeep.as_ref());
    health.next_command = next.filter(|_| earlier.is_none()).map(str::to_owned);
    Ok(health)
}

async fn weighed_survey(context: &Context, snapshot: &Snapshot) -> Result<Survey> {
    let mut survey = survey(context, snapshot).await?;
    weigh_dead_bytes(context, snapshot, &mut survey, None).await?;
    Ok(survey)
}

/// Describes a table that has a feature which we cannot read, as far as its manifest tells.
async fn inspect_manifest(table: &Table, options: &InspectOptions, refusal: TableError) -> Result<Health> {
    let latest_version = table.latest_version().await?;
    let shown = table.metadata_at(options.version.unwrap_or(latest_version)).await?;
    let bytes = table.store().list("").await?.iter().map(|file| file.size_bytes).sum();
    let disk = vec![DiskPart { kind: DiskUse::Other, name: None, bytes, shared_bytes: 0 }];
    Ok(Health {
        disk,
        latest_version,
        refusal: Some(refusal.to_string()),
        ..describe(table, &shown, &Survey::default()).await?
    })
}

/// The part of a table's health that takes no file but the manifest.
async fn describe(table: &Table, latest: &Metadata, survey: &Survey) -> Result<Health> {
    let mut file_versions = BTreeMap::new();
    for version in latest.fragments().iter().flat_map(Fragment::versions) {
        *file_versions.entry(version).or_default() += 1;
    }
    let total = |bytes: &dyn Fn(&Fragment) -> u64| latest.fragments().iter().map(bytes).fold(0, u64::saturating_add);
    let dropped_column_bytes = total(&|fragment| survey.size_of(fragment).unused_bytes);
    let live_bytes = total(&|fragment| survey.live_bytes(fragment));
    let dead_blob_bytes = total(&|fragment| survey.size_of(fragment).managed.dead_bytes());
    let stats = Stats::of(latest, survey);
    Ok(Health {
        table: table.name(),
        reclaimable_bytes: 0,
        optimize_would_free: WouldFree::default(),
        disk: Vec::new(),
        columns: Vec::new(),
        latest_version: latest.version(),
        most_data_files: latest.fragments().iter().map(|each| each.versions().count() as u64).max().unwrap_or(0),
        versions: table.versions().await?.len() as u64,
        stable_row_ids: latest.has_stable_row_ids(),
        balanced: survey.balanced,
        fragment_sizes: histogram(latest, survey),
        deleted_bytes: stats.data_bytes.saturating_sub(live_bytes).saturating_sub(dropped_column_bytes)
            + dead_blob_bytes,
        dropped_column_bytes,
        file_versions,
        indices: latest.indices().values().map(|segments| outline(latest, segments)).collect(),
        unindexed_vector_columns: unindexed_vector_columns(latest),
        // The refusal says what is wrong with a configured order.
        clustering: Clustering::of(latest).unwrap_or(None),
        compaction_tasks: 0,
        refusal: None,
        next_command: None,
        stats,
    })
}

/// What `optimize` would do, or `None` if planning fails. The refusal, or else `verify`, reports the cause.
async fn plan_upkeep(context: &Context, table: &Table) -> Option<OptimizePlan> {
    let plan = |cleanup| async move {
        Optimization { context, table, options: &OptimizeOptions { cleanup, ..Default::default() } }.dry_run().await
    };
    // A search for clones reads every table beside this one. It is made only where clones may leave a cleanup nothing
    // to do, which is where that would remove files and no version.
    let removes_only_files = |cleanup: &CleanupReport| cleanup.versions_removed == 0 && cleanup.files_removed > 0;
    let outcome = match plan(Some(CleanupOptions { assume_no_clones: true, ..Default::default() })).await {
        Ok(alone) if alone.cleanup.as_ref().is_some_and(removes_only_files) => plan(Some(Default::default())).await,
        outcome => outcome,
    };
    match outcome {
        Ok(plan) => Some(plan),
        Err(_) => plan(None).await.ok(),
    }
}

/// Only what `optimize` would do is worth doing. `compact` is named where it does that, and not much more.
fn next_command(health: &Health, compaction: Option<&Plan>, upkeep: Option<&OptimizePlan>) -> Option<&'static str> {
    let needed = upkeep.map_or(compaction, |upkeep| Some(&upkeep.compaction)).filter(|plan| !plan.is_empty());
    let is_enough = |(needed, all): (&Plan, &Plan)| !all.is_empty() && all.bytes_to_write / 2 <= needed.bytes_to_write;
    if health.refusal.is_some() {
        None
    } else if health.balanced || health.stats.file_version == FileVersion::Legacy {
        Some("migrate --data-storage-version stable")
    } else if upkeep.is_some_and(|plan| !plan.indexing.tasks.is_empty()) {
        Some("optimize")
    } else if needed.is_some() {
        Some(if needed.zip(compaction).is_some_and(is_enough) { "compact" } else { "optimize" })
    } else {
        let WouldFree { now_bytes, later_bytes } = health.optimize_would_free;
        (now_bytes > 0 && now_bytes + later_bytes > health.stats.data_bytes / 10).then_some("cleanup")
    }
}

fn would_free(plan: &OptimizePlan, latest: &Snapshot, survey: &Survey, ledger: &Ledger) -> WouldFree {
    let now_bytes = plan.cleanup.as_ref().map_or(0, |cleanup| cleanup.bytes_freed);
    let tasks = &plan.compaction.tasks;
    // The files of a fragment that a tag keeps stay beside the new ones, so compacting it takes more room and not less.
    let is_pinned = |each: &&Fragment| each.files().any(|file| !ledger.unpinned.contains(&file.path_in_table()));
    let released = |task: &Task| {
        let pinned = task.fragments.iter().filter_map(|&id| latest.fragment(id)).filter(is_pinned);
        pinned.map(|fragment| survey.size_of(fragment).size_bytes).fold(task.source_bytes, u64::saturating_sub)
    };
    let freed = tasks.iter().map(released).fold(ledger.expiring_bytes(), u64::saturating_add);
    let written = tasks.iter().map(|task| task.live_bytes).fold(0, u64::saturating_add);
    WouldFree { now_bytes, later_bytes: freed.saturating_sub(written).saturating_sub(now_bytes) }
}

fn histogram(snapshot: &Metadata, survey: &Survey) -> Vec<SizeBucket> {
    let bucket = |fragment| {
        (survey.size_of(fragment).size_bytes / FIRST_BUCKET_BYTES).checked_ilog(8).map_or(0, |power| power + 1)
    };
    let buckets: Vec<u32> = snapshot.fragments().iter().map(bucket).collect();
    let (Some(&first), Some(&last)) = (buckets.iter().min(), buckets.iter().max()) else { return Vec::new() };
    let describe = |bucket| SizeBucket {
        below_bytes: FIRST_BUCKET_BYTES.saturating_mul(8u64.saturating_pow(bucket)),
        fragments: buckets.iter().filter(|&&found| found == bucket).count() as u64,
    };
    (first..=last).map(describe).collect()
}
