//! Plans the work on a table's indices.

use std::collections::HashSet;

use lancepack_index::{Assessment, ModelChange, SegmentReader};
use lancepack_plan::{IndexOptions, IndexSurvey, ModelWork, SegmentTask, plan_segments};
use lancepack_rows::FragmentId;
use lancepack_table::{IndexSegment, Metadata, Snapshot};
use roaring::RoaringBitmap;

use crate::context::Context;
use crate::error::refusal_reason;
use crate::{Error, IndexPlan, Result, SkippedIndex};

/// Fails if the options name an index that the table does not have, or are impossible.
pub(crate) fn check_index_options(table: &Metadata, options: &IndexOptions) -> Result<()> {
    options.check()?;
    let indices = table.indices();
    match options.names.iter().flatten().find(|name| !indices.contains_key(name.as_str())) {
        Some(name) => {
            Err(Error::NoSuchIndex { name: name.clone(), known: indices.keys().map(|&name| name.to_owned()).collect() })
        }
        None => Ok(()),
    }
}

/// Plans on one version, for the indices that the options name and that are not `finished`.
pub(crate) async fn plan_indices(
    context: &Context,
    snapshot: &Snapshot,
    options: &IndexOptions,
    finished: &HashSet<String>,
) -> Result<IndexPlan> {
    context.workers.start_stage("planning", 0)?;
    snapshot.check_writable()?;
    let mut plan = IndexPlan::empty(snapshot);
    // Index files are opened only when there may be work, so that an idle run reads nothing but a manifest.
    let mut indices = snapshot.indices();
    let mut likely = Vec::new();
    indices.retain(|name, _| {
        let known = likely.len();
        if options.includes(name) && !finished.contains(*name) {
            likely.extend(plan_segments(snapshot, name, &IndexSurvey::default(), options));
        }
        likely.len() > known
    });
    prefetch(context, snapshot, &Vec::from_iter(indices.values().flatten().copied()), &likely).await?;
    for segments in indices.values() {
        match plan_index(context, snapshot, segments, options).await? {
            Ok(tasks) => plan.tasks.extend(tasks),
            Err(skipped) => {
                plan.skipped.extend(Some(skipped).filter(|skipped| skipped.unindexed_rows > 0 || options.retrain))
            }
        }
    }
    Ok(plan)
}

async fn prefetch(
    context: &Context,
    snapshot: &Snapshot,
    segments: &[&IndexSegment],
    tasks: &[SegmentTask],
) -> Result<()> {
    let fragments = |ids: RoaringBitmap| Vec::from_iter(ids.iter().filter_map(|id| snapshot.fragment(FragmentId(id))));
    let read = fragments(tasks.iter().flat_map(|task| &task.fragments).map(|id| id.0).collect());
    let covered = fragments(tasks.iter().fold(RoaringBitmap::new(), |all, task| all | task.coverage(snapshot)));
    context.prefetched.lock().await.add(snapshot, segments, &read, &covered).await
}

async fn plan_index(
    context: &Context,
    snapshot: &Snapshot,
    segments: &[&IndexSegment],
    options: &IndexOptions,
) -> Result<Result<Vec<SegmentTask>, SkippedIndex>> {
    let name = segments[0].name();
    let kind = context.kind_of(snapshot, segments[0]).await?;
    let unindexed_rows = snapshot.unindexed_rows(segments);
    let assessment = match assess(context, snapshot, segments).await {
        Err(Error::Index { source }) => {
            return Ok(Err(SkippedIndex::unsupported(name, kind.name(), unindexed_rows, refusal_reason(source)?)));
        }
        assessment => assessment?,
    };
    let model = match assessment.model {
        ModelChange::Retrain => ModelWork::Retrain,
        ModelChange::Rebalance => ModelWork::Rebalance,
        ModelChange::Keep => ModelWork::Keep,
    };
    let survey =
        IndexSurvey { is_graph: kind.is_graph(), is_text: kind.is_text(), model, max_rows: assessment.max_rows };
    let has_model = assessment.least_rows > 0;
    if options.max_rows_to_consolidate.is_some() && !has_model {
        return Ok(Ok(Vec::new()));
    }
    let mut options = options.clone();
    options.retrain &= has_model;
    let mut tasks = plan_segments(snapshot, name, &survey, &options);
    if tasks.iter().any(|task| task.model == ModelWork::Retrain && task.rows < assessment.least_rows) {
        return Ok(Err(SkippedIndex::waiting(name, kind.name(), unindexed_rows, assessment.least_rows)));
    }
    tasks.iter_mut().filter(|_| !has_model).for_each(|task| task.model = ModelWork::Keep);
    Ok(Ok(tasks))
}

async fn assess(context: &Context, snapshot: &Snapshot, segments: &[&IndexSegment]) -> Result<Assessment> {
    let mut readers = Vec::new();
    for segment in segments {
        readers.push(SegmentReader::new(snapshot, segment, &context.kind_of(snapshot, segment).await?)?);
    }
    Ok(readers[0].assess(&context.workers).await?)
}
