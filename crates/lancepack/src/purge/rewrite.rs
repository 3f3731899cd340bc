//! Finds the fragments that may hold traces of deleted rows, and writes them and every index again.

use std::collections::{BTreeMap, HashMap, HashSet};

use arrow::datatypes::DataType;
use lancepack_fragment::{Field, FragmentFiles, FragmentReader};
use lancepack_index::BlankSegment;
use lancepack_plan::{SegmentTask, Stamps, plan_purge};
use lancepack_rows::FragmentId;
use lancepack_store::{UndoLog, Workers};
use lancepack_table::{DataFile, Fragment, IndexSegment, Mend, Metadata, Snapshot, Version};
use roaring::RoaringBitmap;

use super::report::PurgeOptions;
use crate::context::Context;
use crate::driver::{Driver, Job, Round};
use crate::files::read_unless_removed;
use crate::planning::survey;
use crate::work::roll_back_on_failure;
use crate::{Error, Result, SkipCause, SkippedIndex};

/// Returns the latest version, and the versions that were committed.
pub(super) async fn rewrite_all(
    context: &Context,
    first: Snapshot,
    traces: &mut Traces,
) -> Result<(Snapshot, Vec<Version>)> {
    let mut driver = Driver::new(context, first);
    driver.drive(traces).await?;
    let mut rebuild = IndexRebuild::default();
    driver.drive(&mut rebuild).await?;
    let Driver { mut latest, tally, .. } = driver;
    let mut commits = [tally.compaction.commits, tally.indexing.commits].concat();
    for name in rebuild.untrainable {
        latest = make_untrained(&context.workers, &latest, &name).await?;
        commits.push(latest.version());
    }
    if commits.is_empty() {
        // The latest version survives the purge, and its transaction may hold the condition of a delete. So commit an
        // empty version after it.
        latest = match Mend::of(&latest).commit().await.map_err(Error::from) {
            // Another writer's version comes after it already.
            Err(error) if error.is_overtaken() => latest.refreshed().await?,
            committed => committed.inspect(|committed| commits.push(committed.version()))?,
        };
    }
    Ok((latest, commits))
}

/// Rewrites each fragment that has traces.
impl Job for Traces {
    async fn plan(&mut self, Driver { context, latest, tally, .. }: &mut Driver<'_>) -> Result<Round> {
        let survey = survey(context, latest).await?;
        let found = self.find(&context.workers, latest).await?;
        let plan = plan_purge(latest, &survey, self.preserves_order, |each| {
            found.contains(&each.id()) && !tally.is_own(each)
        })?;
        Ok(Round { compaction: Some(plan), ..Round::default() })
    }
}

/// Builds every index again. An index may have entries of long-deleted rows, which the manifest does not show.
#[derive(Default)]
struct IndexRebuild {
    /// The indices that we cannot add rows to. Their live entries are carried over instead.
    by_entries: HashSet<String>,
    /// The vector indices that have too few vectors left to be trained on.
    untrainable: Vec<String>,
}

impl Job for IndexRebuild {
    async fn plan(&mut self, Driver { context, latest, tally, .. }: &mut Driver<'_>) -> Result<Round> {
        let indices = indices_with_files(latest);
        for SkippedIndex { name, cause, reason, .. } in std::mem::take(&mut tally.indexing.skipped) {
            if cause == SkipCause::TooFewVectors {
                self.untrainable.push(name);
                continue;
            }
            // Carrying entries over would keep what a model has learnt from deleted vectors, or a dropped field.
            let kind = match indices.get(&*name) {
                Some(segments) => Some(context.kind_of(latest, segments[0]).await?),
                None => None,
            };
            let keeps_traces = kind.is_some_and(|kind| kind.is_trained() || kind.has_lost_a_key());
            if keeps_traces || !self.by_entries.insert(name.clone()) {
                let reason = format!("index {name:?} cannot be built again, so drop it: {reason}");
                return Err(Error::CannotPurge { reason });
            }
            tally.finished_indices.remove(&name);
        }
        let mut tasks = Vec::new();
        for (name, segments) in indices.into_iter().filter(|(name, _)| !tally.finished_indices.contains(*name)) {
            let carry = |segment: &&IndexSegment| SegmentTask::new(latest, segment, &[segment], &RoaringBitmap::new());
            match self.by_entries.contains(name) {
                true => tasks.extend(segments.iter().map(carry)),
                false => tasks.push(SegmentTask::purging(latest, &segments)),
            }
        }
        Ok(Round { segments: tasks, plans_again: true, ..Round::default() })
    }
}

/// Leaves a vector index with its settings and no files, so that it waits for enough vectors to be trained on.
async fn make_untrained(workers: &Workers, latest: &Snapshot, name: &str) -> Result<Snapshot> {
    let segments = indices_with_files(latest).remove(name).unwrap_or_default();
    let Some((first, others)) = segments.split_first() else { return Ok(latest.clone()) };
    let files = UndoLog::new(latest.table().store());
    let commit = async {
        let blank = BlankSegment::like(latest, first).await?;
        let mut mend = Mend::of(latest);
        mend.empty_segment(first.uuid(), &blank.write(latest, files.store(), workers).await?, blank.details());
        others.iter().for_each(|other| mend.remove_segment(other.uuid()));
        Ok(mend.commit().await?)
    };
    roll_back_on_failure(commit.await, vec![files.clone()]).await
}

/// The segments of each index that has any files, by the index's name.
pub(super) fn indices_with_files(table: &Metadata) -> BTreeMap<&str, Vec<&IndexSegment>> {
    let mut indices = table.indices();
    indices.retain(|_, segments| {
        segments.iter().any(|segment| !segment.coverage().is_empty() || segment.files().next().is_some())
    });
    indices
}

/// The ids of the fields whose files may keep values that no row has. A dictionary keeps unused values, and a managed
/// blob shares its file with other blobs.
pub(super) fn sharing_field_ids(snapshot: &Snapshot) -> HashSet<i32> {
    let shares = |field: &&Field| {
        matches!(field.to_arrow().data_type(), DataType::Dictionary(..))
            || (field.is_blob() && snapshot.has_managed_blobs())
    };
    snapshot.schema().all_fields().filter(shares).flat_map(Field::descendants).map(Field::id).collect()
}

/// What one purge has found out about data files.
pub(super) struct Traces {
    /// Whether every fragment counts as one with traces.
    are_everywhere: bool,
    preserves_order: bool,
    /// For each searched file, whether it has remnants of values beneath its nulls or in its symbol tables.
    has_remnants: HashMap<String, bool>,
}

impl Traces {
    pub(super) async fn new(snapshot: &Snapshot, options: &PurgeOptions) -> Result<Self> {
        // The first version's files were written before any value was deleted, so they have no remnants.
        let first = read_unless_removed(snapshot.table(), Version(1)).await?;
        let files = first.iter().flat_map(|each| each.fragments()).flat_map(Fragment::files);
        let files = files.filter(|file| file.base_id.is_none());
        Ok(Self {
            are_everywhere: options.force_rewrite,
            preserves_order: options.preserve_order,
            has_remnants: files.map(|file| (file.path, false)).collect(),
        })
    }

    /// The fragments of `snapshot` that may have traces. Where the manifest cannot tell, the fragment's files are
    /// decoded.
    pub(super) async fn find(&mut self, workers: &Workers, snapshot: &Snapshot) -> Result<HashSet<FragmentId>> {
        let live: HashSet<_> = snapshot.stored_schema().all_fields().map(Field::id).collect();
        let sharing = sharing_field_ids(snapshot);
        // A column that was dropped, or written again to another file, leaves an id that the schema does not have.
        let is_plain_to_see = |fragment: &&Fragment| {
            self.are_everywhere
                || fragment.deleted_rows() > 0
                || fragment.field_ids().any(|id| !live.contains(&id))
                || fragment.files().any(|file| {
                    !Stamps::of(&file.path).is_purged && file.field_ids.iter().any(|id| sharing.contains(id))
                })
        };
        let (mut found, others): (Vec<_>, Vec<_>) = snapshot.fragments().iter().partition(is_plain_to_see);
        let mut unknown = Vec::new();
        for fragment in &others {
            let alone = fragment.files().zip(snapshot.files_of(fragment)?.each_alone());
            let is_known = |path: &String| Stamps::of(path).is_purged || self.has_remnants.contains_key(path);
            unknown.extend(alone.filter(|(file, _)| !is_known(&file.path)));
        }
        workers.start_stage("looking for traces", unknown.iter().filter_map(|(file, _)| file.size_bytes).sum())?;
        let (read, shared) = (snapshot.clone(), workers.clone());
        let search = async move |(file, alone): (DataFile, _)| {
            has_remnants(&shared, &read, alone).await.map(|has| (file.path, has))
        };
        self.has_remnants.extend(workers.map_reads(snapshot.table().store(), unknown, search).await?);
        found.extend(
            others.into_iter().filter(|each| each.files().any(|file| self.has_remnants.get(&file.path) == Some(&true))),
        );
        Ok(found.into_iter().map(Fragment::id).collect())
    }
}

/// Whether the one file of `alone` keeps bytes beneath its nulls, or a symbol that none of its values has.
pub(crate) async fn has_remnants(workers: &Workers, table: &Snapshot, alone: FragmentFiles) -> Result<bool> {
    let (schema, size_bytes) = (table.schema().stored_in(&alone.files[0].field_ids), alone.files[0].size_bytes);
    let reader = FragmentReader::open(alone).await?;
    let mut has_remnants = false;
    for field in schema.fields() {
        workers.check()?;
        has_remnants = has_remnants || reader.has_remnants(field, workers).await?;
    }
    workers.advance(size_bytes.unwrap_or(0));
    Ok(has_remnants)
}
