//! Describes a table's health.

mod report;

use std::collections::BTreeMap;

use lancepack_fragment::{ErrorKind, FileVersion};
use lancepack_plan::{Clustering, IndexOptions, PlanOptions, Survey};
use lancepack_table::{Fragment, Snapshot, Table};

pub use self::report::{Health, IndexHealth, SizeBucket};
use crate::files::{FileSet, list_table};
use crate::index_kinds::IndexKinds;
use crate::plan::Goal;
use crate::{Engine, Result, Stats};

/// The histogram's first bucket ends here, and each of the others at eight times the one before.
const FIRST_BUCKET_BYTES: u64 = 64 << 10;

impl Engine {
    /// Describes a table. It writes nothing.
    pub async fn inspect(&self, table: &Table) -> Result<Health> {
        let latest = table.latest().await?;
        let mut survey = self.survey(&latest).await?;
        let kinds = IndexKinds::default();
        let plan = self.plan_on(&latest, &mut survey, &PlanOptions::default(), Goal::Compaction, &kinds).await;
        let (compaction_tasks, refusal) = match plan {
            // No option was given, so a wrong one is in the table's config.
            Err(error) if [ErrorKind::Unsupported, ErrorKind::Usage].contains(&error.kind()) => {
                (0, Some(error.to_string()))
            }
            plan => (plan?.tasks.len() as u64, None),
        };
        let mut file_versions = BTreeMap::new();
        for version in latest.fragments().iter().flat_map(Fragment::versions) {
            *file_versions.entry(version).or_default() += 1;
        }
        let total =
            |bytes: &dyn Fn(&Fragment) -> u64| latest.fragments().iter().map(bytes).fold(0, u64::saturating_add);
        let dropped_column_bytes = total(&|fragment| survey.size_of(fragment).unused_bytes);
        let live_bytes = total(&|fragment| survey.live_bytes(fragment));
        let stats = Stats::of(&latest, &survey);
        let mut health = Health {
            table: table.store().uri(),
            reclaimable_bytes: reclaimable_bytes(&latest).await?,
            versions: table.versions().await?.len() as u64,
            stable_row_ids: latest.has_stable_row_ids(),
            balanced: survey.balanced,
            fragment_sizes: histogram(&latest, &survey),
            deleted_bytes: stats.data_bytes.saturating_sub(live_bytes).saturating_sub(dropped_column_bytes),
            dropped_column_bytes,
            file_versions,
            indices: describe_indices(&latest, &kinds).await?,
            // The refusal says what is wrong with a configured order.
            clustering: Clustering::of(&latest).unwrap_or(None),
            compaction_tasks,
            refusal,
            next_command: None,
            stats,
        };
        let can_index = health.refusal.is_none() && {
            // A damaged index is for `verify` to report.
            let plan = self.plan_indices_on(&latest, &IndexOptions::default(), |_| true, &kinds).await;
            plan.is_ok_and(|plan| !plan.tasks.is_empty())
        };
        health.next_command = next_command(&health, can_index).map(str::to_owned);
        Ok(health)
    }
}

fn next_command(health: &Health, can_index: bool) -> Option<&'static str> {
    if health.refusal.is_some() {
        None
    } else if health.balanced || health.stats.file_version == FileVersion::Legacy {
        Some("migrate --data-storage-version stable")
    } else if can_index {
        Some("optimize")
    } else if health.compaction_tasks > 0 {
        Some("compact")
    } else {
        (health.reclaimable_bytes > health.stats.data_bytes / 10).then_some("cleanup")
    }
}

/// The size of the files that the latest version does not need. With an unknown feature, we cannot name any.
async fn reclaimable_bytes(latest: &Snapshot) -> Result<u64> {
    if latest.check_understood().is_err() {
        return Ok(0);
    }
    let mut needed = FileSet::default();
    needed.add(latest).await?;
    let files = list_table(latest.table().store()).await?.files;
    Ok(files.iter().filter(|file| !needed.may_contain(&file.path)).map(|file| file.size_bytes).sum())
}

fn histogram(snapshot: &Snapshot, survey: &Survey) -> Vec<SizeBucket> {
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

async fn describe_indices(snapshot: &Snapshot, kinds: &IndexKinds) -> Result<Vec<IndexHealth>> {
    let mut indices: BTreeMap<&str, IndexHealth> = BTreeMap::new();
    for segment in snapshot.segments() {
        if segment.is_system() {
            continue;
        }
        let kind = kinds.of(snapshot, segment).await?;
        let index = indices.entry(segment.name()).or_insert_with(|| IndexHealth {
            name: segment.name().to_owned(),
            kind: kind.name().to_owned(),
            segments: 0,
            unindexed_rows: snapshot.live_rows(),
            remappable: true,
        });
        index.unindexed_rows = index.unindexed_rows.saturating_sub(snapshot.live_rows_under(segment));
        index.segments += 1;
        index.remappable &= kind.is_remappable();
    }
    Ok(indices.into_values().collect())
}
