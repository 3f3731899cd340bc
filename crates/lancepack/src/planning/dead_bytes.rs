//! Counts in bytes what deleted rows take, and what no row needs any more of the files of managed blobs.

use std::collections::{HashMap, HashSet};

use lancepack_fragment::{Field, FragmentReader};
use lancepack_plan::{ManagedBlobs, Survey};
use lancepack_rows::{DeletionVector, FragmentId};
use lancepack_store::Workers;
use lancepack_table::{Fragment, Sibling, Snapshot};

use crate::Result;
use crate::context::{Context, Weighed};
use crate::files::{owner, unless_unreadable};

/// In a smaller fragment, the share of deleted rows stands for the share of bytes.
const LEAST_BYTES: u64 = 1 << 20;
/// The sizes of one column's blocks of rows, or a batch of descriptors.
const WEIGHING_BYTES: u64 = 4 << 20;
/// Each range of rows is held as a range, and in a batch.
const RANGE_BYTES: u64 = 24;

/// Adds the dead bytes of each fragment to `survey`, unless they are sure to be below `threshold` of its bytes, or its
/// deleted rows are above that share already. With no threshold, every fragment counts.
pub(crate) async fn weigh_dead_bytes(
    context: &Context,
    snapshot: &Snapshot,
    survey: &mut Survey,
    threshold: Option<f64>,
) -> Result<()> {
    let fixed = Vec::from_iter(snapshot.schema().fields().iter().map(Field::fixed_bytes));
    let has_managed = snapshot.has_managed_blobs();
    let may_mislead = |fragment: &&Fragment| {
        let (bytes, rows) = (survey.size_of(fragment).size_bytes, u64::from(fragment.physical_rows()));
        let varying_bytes = bytes.saturating_sub(rows.saturating_mul(fixed.iter().flatten().sum()));
        let share = f64::from(fragment.deleted_rows()) / rows as f64;
        let may_pass = |threshold| share <= threshold && share + varying_bytes as f64 / bytes as f64 > threshold;
        share > 0.0 && bytes >= LEAST_BYTES && fixed.contains(&None) && threshold.is_none_or(may_pass)
    };
    let wanted = Vec::from_iter(snapshot.fragments().iter().filter(|each| has_managed || may_mislead(each)));
    let is_known =
        |fragment: &&&Fragment| context.weighed().get(&fragment.id()).is_some_and(|(old, _)| old == **fragment);
    let unknown = Vec::from_iter(wanted.iter().filter(|each| !is_known(each)).map(|&each| each.clone()));
    let (read, workers) = (snapshot.clone(), context.workers.clone());
    // A rewrite reports damage. A plan can do without the weights.
    let weigh = async move |fragment: Fragment| {
        let weighed = unless_unreadable(weigh(&workers, &read, &fragment).await)?;
        Ok::<_, crate::Error>((fragment.id(), (fragment, weighed)))
    };
    let found = context.workers.map_reads(snapshot.table().store(), unknown, weigh).await?;
    context.weighed().extend(found);
    let weighed = Vec::from_iter(wanted.into_iter().map(|each| (each, context.weighed()[&each.id()].1.clone())));
    let managed = if has_managed { share_out(&weighed, &managed_files(snapshot).await?) } else { HashMap::new() };
    for (fragment, Weighed { deleted, .. }) in weighed {
        let mut size = survey.size_of(fragment);
        size.deleted_bytes = deleted.map(|weight| weight.own_bytes);
        size.managed = managed.get(&fragment.id()).copied().unwrap_or_default();
        survey.measured.insert(fragment.id(), size);
    }
    Ok(())
}

async fn weigh(workers: &Workers, snapshot: &Snapshot, fragment: &Fragment) -> Result<Weighed> {
    let (fields, rows) = (snapshot.schema().fields(), fragment.physical_rows());
    let deleted = snapshot.deletions(fragment).await?;
    let bytes = WEIGHING_BYTES + RANGE_BYTES * deleted.live_ranges(rows).count() as u64;
    if bytes > workers.pool_bytes() / 2 {
        return Ok(Weighed::default());
    }
    let _memory = workers.reserve(bytes, "weighing deleted rows").await?;
    let reader = FragmentReader::open(snapshot.files_of(fragment)?).await?;
    let mut weighed = Weighed::default();
    if deleted.count() > 0 {
        let ranges = Vec::from_iter(DeletionVector::keeping(deleted.offsets(), rows).live_ranges(rows));
        weighed.deleted = Some(reader.weigh(fields, &ranges).await?);
    }
    if snapshot.has_managed_blobs() {
        weighed.live = reader.weigh_blobs(fields, &Vec::from_iter(deleted.live_ranges(rows))).await?;
    }
    Ok(weighed)
}

/// The size of each file of blobs under the table, by its absolute name, unless it is a sidecar of a live data file.
async fn managed_files(snapshot: &Snapshot) -> Result<HashMap<String, u64>> {
    let store = snapshot.table().store();
    let live: HashSet<_> =
        snapshot.fragments().iter().flat_map(Fragment::files).map(|file| file.path_in_table()).collect();
    let files = [store.list(Sibling::DIRECTORY).await?, store.list("data").await?].concat();
    let is_managed = |path: &str| path.ends_with(".blob") && owner(path).is_none_or(|owner| !live.contains(&owner));
    Ok(files
        .iter()
        .filter(|file| is_managed(&file.path))
        .map(|file| (store.name_of(&file.path), file.size_bytes))
        .collect())
}

/// Shares each file's dead bytes out among the fragments that keep the file, by how much of it they read.
fn share_out(weighed: &[(&Fragment, Weighed)], sizes: &HashMap<String, u64>) -> HashMap<FragmentId, ManagedBlobs> {
    let mut live_bytes = HashMap::<&str, u64>::new();
    for (name, bytes) in weighed.iter().flat_map(|(_, weighed)| &weighed.live.managed_bytes) {
        *live_bytes.entry(name).or_default() += bytes.min(sizes.get(name).unwrap_or(&0));
    }
    let mut counted = HashSet::new();
    let mut shares = HashMap::<_, ManagedBlobs>::new();
    for (fragment, Weighed { deleted, live }) in weighed {
        let share = shares.entry(fragment.id()).or_default();
        for (name, &bytes) in &live.managed_bytes {
            let Some(&size) = sizes.get(name) else { continue };
            let (bytes, all_live) = (bytes.min(size), live_bytes[name.as_str()]);
            share.live_bytes += bytes;
            share.trapped_bytes +=
                (size.saturating_sub(all_live) as f64 * bytes as f64 / all_live.max(1) as f64) as u64;
        }
        let names = deleted.iter().flat_map(|weight| weight.managed_bytes.keys());
        let unread = names.filter(|name| !live_bytes.contains_key(name.as_str()) && counted.insert(*name));
        share.dead_file_bytes = unread.filter_map(|name| sizes.get(name)).sum();
    }
    shares
}
