//! Reads what the planner needs to know and a manifest does not say.

use std::collections::{HashMap, HashSet};

use lancepack_core::ErrorKind;
use lancepack_fragment::{Field, FragmentReader, dictionary_cuts};
use lancepack_plan::{Measured, Survey, Task};
use lancepack_rows::FragmentId;
use lancepack_store::Workers;
use lancepack_table::{Fragment, Metadata, Snapshot};

use crate::context::Context;
use crate::memory::{metadata_bytes, stable_row_bytes};
use crate::{Report, Result, Stats};

/// The memory that a commit needs for each sorted row: to remap indices, and in result files.
const INDEXED_ROW_BYTES: u64 = 4;
const SENT_ROW_BYTES: u64 = 32;

/// The most sorted rows that one commit has memory for, or `None` if sorted rows cost the commit no memory. `are_sent`
/// says whether tasks run in other processes.
pub(crate) fn max_sort_rows(context: &Context, snapshot: &Metadata, are_sent: bool) -> Option<u64> {
    let has_indices = snapshot.segments().iter().any(|segment| !segment.is_system());
    let costs = [
        (has_indices, INDEXED_ROW_BYTES),
        (are_sent, SENT_ROW_BYTES),
        (snapshot.has_stable_row_ids(), stable_row_bytes(snapshot)),
    ];
    let row_bytes =
        costs.iter().filter(|(applies, _)| *applies).map(|(_, bytes)| *bytes).reduce(u64::saturating_add)?;
    Some((context.workers.pool_bytes().saturating_sub(metadata_bytes(snapshot) / 2) / row_bytes).max(1))
}

/// Adds the figures of `after`, the table at the end of the work, to a compaction's report.
pub(crate) async fn finish_report(context: &Context, report: &mut Report, after: &Snapshot) {
    if !report.commits.is_empty() {
        // The work is committed, so a failure to measure it must not be reported as its failure.
        report.after = Stats::of(after, &survey(context, after).await.unwrap_or_default());
    }
}

/// Measures the fragments whose size the manifest does not tell, or that have dropped columns.
pub(crate) async fn survey(context: &Context, snapshot: &Snapshot) -> Result<Survey> {
    let workers = &context.workers;
    let mut survey = Survey::default();
    let store = snapshot.table().store();
    survey.balanced = snapshot.is_balanced().await?;
    survey.max_sort_rows = max_sort_rows(context, snapshot, context.executor.is_some());
    let live: HashSet<i32> = snapshot.stored_schema().all_fields().map(Field::id).collect();
    let has_dropped = |fragment: &Fragment| fragment.field_ids().any(|id| !live.contains(&id));
    let unmeasured =
        snapshot.fragments().iter().filter(|fragment| fragment.size_bytes().is_none() || has_dropped(fragment));
    let unmeasured: Vec<_> = unmeasured.map(|fragment| (fragment.clone(), has_dropped(fragment))).collect();
    let may_have_sidecars = snapshot.schema().all_fields().any(Field::is_blob_v2);
    let any_dropped = unmeasured.iter().any(|(_, dropped)| *dropped);
    let read = snapshot.clone();
    let measure = async move |(fragment, has_dropped): (Fragment, bool)| {
        measure(&read, &fragment, has_dropped).await.map(|measured| (fragment.id(), measured))
    };
    survey.measured = workers.map_reads(store, unmeasured, measure).await?.into_iter().collect();
    if may_have_sidecars || any_dropped {
        add_sidecars(snapshot, &mut survey, may_have_sidecars).await?;
    }
    Ok(survey)
}

/// The fragments of `tasks` that must start a task of their own, or a dictionary column would outgrow its keys.
///
/// A task would split such rows by itself, but then every later run would try to merge them again.
pub(super) async fn find_dictionary_cuts(
    workers: &Workers,
    snapshot: &Snapshot,
    tasks: Vec<Task>,
) -> Result<Vec<FragmentId>> {
    let (read, shared) = (snapshot.clone(), workers.clone());
    let cuts_of = async move |task: Task| {
        let mut slices = Vec::new();
        for fragment in task.fragments.iter().filter_map(|&id| read.fragment(id)) {
            slices.push(read.live_slice(fragment).await?);
        }
        let cuts = dictionary_cuts(read.schema(), &slices, &shared).await?;
        Ok::<_, crate::Error>(Vec::from_iter(cuts.into_iter().map(|position| task.fragments[position])))
    };
    match workers.map_reads(snapshot.table().store(), tasks, cuts_of).await {
        // The task will report the damage. A plan, and so `inspect`, can do without the cuts.
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(Vec::new()),
        cuts => Ok(cuts?.concat()),
    }
}

/// Adds the files that hold large blobs to their fragments' sizes. Without a blob column, the files belong to a dropped
/// column.
async fn add_sidecars(snapshot: &Snapshot, survey: &mut Survey, has_blob_column: bool) -> Result<()> {
    let mut sidecar_bytes: HashMap<String, u64> = HashMap::new();
    let data_files = snapshot.table().store().child("data")?.list("").await?;
    for entry in data_files.into_iter().filter(|entry| entry.path.ends_with(".blob")) {
        let stem = entry.path.rsplit_once('/').map_or("", |(stem, _)| stem);
        *sidecar_bytes.entry(format!("{stem}.lance")).or_default() += entry.size_bytes;
    }
    for fragment in snapshot.fragments() {
        let bytes: u64 = fragment.files().filter_map(|file| sidecar_bytes.get(&file.stored_name()).copied()).sum();
        let mut size = survey.size_of(fragment);
        size.size_bytes += bytes;
        size.unused_bytes += if has_blob_column { 0 } else { bytes };
        survey.measured.insert(fragment.id(), size);
    }
    Ok(())
}

async fn measure(snapshot: &Snapshot, fragment: &Fragment, has_dropped: bool) -> Result<Measured> {
    let mut files = snapshot.files_of(fragment)?;
    let mut measured = Measured::default();
    for file in &mut files.files {
        if file.size_bytes.is_none() {
            file.size_bytes = Some(file.directory.size(&file.path).await?);
        }
        measured.size_bytes = measured.size_bytes.saturating_add(file.size_bytes.unwrap_or(0));
    }
    if has_dropped {
        measured.unused_bytes =
            FragmentReader::open(files).await?.unused_bytes(snapshot.stored_schema().fields()).await?;
    }
    Ok(measured)
}
