//! A table's health at a glance.

use std::collections::BTreeMap;

use lancepack_fragment::{ErrorKind, FileVersion};
use lancepack_plan::{PlanOptions, Survey};
use lancepack_remap::IndexKind;
use lancepack_table::{Fragment, Snapshot, Table};
use serde::Serialize;

use crate::cleanup::files;
use crate::references::References;
use crate::{Engine, Result, Stats};

/// The histogram's first bucket ends here, and each of the others at eight times the one before.
const FIRST_BUCKET_BYTES: u64 = 64 << 10;

/// The state of a table's latest version.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// The table's path or URI.
    pub table: String,
    /// Its size.
    #[serde(flatten)]
    pub stats: Stats,
    /// How many versions it keeps.
    pub versions: u64,
    /// Whether rows keep their ids when they move.
    pub stable_row_ids: bool,
    /// Whether its blobs are in a sibling dataset.
    pub balanced: bool,
    /// The fragments by their size, from the first bucket that has any to the last.
    pub fragment_sizes: Vec<SizeBucket>,
    /// About how many bytes deleted rows take.
    pub deleted_bytes: u64,
    /// The bytes of dropped columns.
    pub dropped_column_bytes: u64,
    /// The bytes of files that the latest version does not need: the most that a cleanup could free.
    pub reclaimable_bytes: u64,
    /// How many data files have each version.
    pub file_versions: BTreeMap<FileVersion, u64>,
    /// The indices.
    pub indices: Vec<IndexHealth>,
    /// How many tasks a compaction with the default options has.
    pub compaction_tasks: u64,
    /// Why lancepack would refuse to change the table, if it would.
    pub refusal: Option<String>,
    /// The command that is worth running next, without the table: `compact`, say.
    pub next_command: Option<String>,
}

/// The fragments of one range of sizes.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct SizeBucket {
    /// They are smaller than this, and not in the bucket before.
    pub below_bytes: u64,
    /// How many there are.
    pub fragments: u64,
}

/// One index, over all of its segments.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct IndexHealth {
    /// Its name.
    pub name: String,
    /// Its type, such as `IVF_PQ`.
    pub kind: String,
    /// How many segments it has.
    pub segments: u64,
    /// The rows that it does not cover.
    pub unindexed_rows: u64,
    /// Whether compaction can carry it along.
    pub remappable: bool,
}

impl Engine {
    /// Describes a table. It writes nothing.
    pub async fn inspect(&self, table: &Table) -> Result<Health> {
        let (latest, store) = (table.latest().await?, table.store());
        let mut survey = self.survey(&latest).await?;
        let (compaction_tasks, refusal) = match self.plan_on(&latest, &mut survey, &PlanOptions::default()).await {
            Err(error) if error.kind() == ErrorKind::Unsupported => (0, Some(error.to_string())),
            plan => (plan?.tasks.len() as u64, None),
        };
        let (mut needed, mut reclaimable_bytes) = (References::default(), 0);
        if latest.check_understood().is_ok() {
            needed.add(&latest).await?;
            let unneeded = files::list(store).await?.files.into_iter().filter(|entry| !needed.may_need(&entry.path));
            reclaimable_bytes = unneeded.map(|entry| entry.size_bytes).sum();
        }
        let mut file_versions = BTreeMap::new();
        latest
            .fragments()
            .iter()
            .flat_map(Fragment::versions)
            .for_each(|version| *file_versions.entry(version).or_default() += 1);
        let total =
            |bytes: &dyn Fn(&Fragment) -> u64| latest.fragments().iter().map(bytes).fold(0, u64::saturating_add);
        let (dropped_column_bytes, live_bytes) =
            (total(&|f| survey.size_of(f).unused_bytes), total(&|f| survey.live_bytes(f)));
        let stats = Stats::of(&latest, &survey);
        let next_command = match () {
            () if refusal.is_some() => None,
            () if survey.balanced || stats.file_version == FileVersion::Legacy => {
                Some("migrate --data-storage-version stable")
            }
            () if compaction_tasks > 0 => Some("compact"),
            () if reclaimable_bytes > stats.data_bytes / 10 => Some("cleanup"),
            () => None,
        };
        Ok(Health {
            table: store.uri(),
            versions: table.versions().await?.len() as u64,
            stable_row_ids: latest.has_stable_row_ids(),
            balanced: survey.balanced,
            fragment_sizes: histogram(&latest, &survey),
            deleted_bytes: stats.data_bytes.saturating_sub(live_bytes).saturating_sub(dropped_column_bytes),
            dropped_column_bytes,
            reclaimable_bytes,
            file_versions,
            indices: indices(&latest).await?,
            compaction_tasks,
            refusal,
            next_command: next_command.map(str::to_owned),
            stats,
        })
    }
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

async fn indices(snapshot: &Snapshot) -> Result<Vec<IndexHealth>> {
    let mut indices: BTreeMap<&str, IndexHealth> = BTreeMap::new();
    for segment in snapshot.segments() {
        if segment.is_system() {
            continue;
        }
        let kind = IndexKind::of(snapshot, segment).await?;
        let (name, unindexed_rows) = (segment.name().to_owned(), snapshot.live_rows());
        let blank = IndexHealth { name, kind: kind.name().to_owned(), segments: 0, unindexed_rows, remappable: true };
        let index = indices.entry(segment.name()).or_insert(blank);
        let covered = snapshot.fragments().iter().filter(|fragment| segment.covers(fragment.id()));
        index.unindexed_rows =
            index.unindexed_rows.saturating_sub(covered.map(|fragment| u64::from(fragment.live_rows())).sum());
        index.segments += 1;
        index.remappable &= kind.is_remappable();
    }
    Ok(indices.into_values().collect())
}
