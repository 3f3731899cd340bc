//! Plans the work on a table's indices: reads what the pure planner needs to know, and calls it.

use std::collections::BTreeMap;

use lancepack_fragment::Workers;
use lancepack_index::{Assessment, ModelChange, SegmentReader};
use lancepack_plan::{IndexOptions, IndexSurvey, ModelWork, SegmentTask, plan_segments};
use lancepack_table::{IndexSegment, Snapshot};

use super::{IndexPlan, SkippedIndex};
use crate::error::refusal_reason;
use crate::index_kinds::IndexKinds;
use crate::{Engine, Error, Result};

/// The segments of each index, by its name.
pub(crate) fn indices_of(snapshot: &Snapshot) -> BTreeMap<&str, Vec<&IndexSegment>> {
    let mut indices = BTreeMap::<_, Vec<_>>::new();
    for segment in snapshot.segments().iter().filter(|segment| !segment.is_system()) {
        indices.entry(segment.name()).or_default().push(segment);
    }
    indices
}

/// How many live rows the `segments` of one index lack.
pub(crate) fn unindexed_rows(snapshot: &Snapshot, segments: &[&IndexSegment]) -> u64 {
    snapshot.live_rows().saturating_sub(segments.iter().map(|segment| snapshot.live_rows_under(segment)).sum())
}

/// Whether the options ask for the index `name`.
pub(crate) fn is_named(options: &IndexOptions, name: &str) -> bool {
    options.names.as_ref().is_none_or(|names| names.iter().any(|named| named == name))
}

/// Fails if the options name an index that the table does not have, or are impossible.
pub(crate) fn check_options(snapshot: &Snapshot, options: &IndexOptions) -> Result<()> {
    options.check()?;
    let indices = indices_of(snapshot);
    match options.names.iter().flatten().find(|name| !indices.contains_key(name.as_str())) {
        Some(name) => {
            Err(Error::NoSuchIndex { name: name.clone(), known: indices.keys().map(|&name| name.to_owned()).collect() })
        }
        None => Ok(()),
    }
}

impl Engine {
    /// Plans on one version, for the indices that the options name and `is_wanted` accepts.
    pub(crate) async fn plan_indices_on(
        &self,
        snapshot: &Snapshot,
        options: &IndexOptions,
        is_wanted: impl Fn(&str) -> bool,
        kinds: &IndexKinds,
    ) -> Result<IndexPlan> {
        self.start_stage("planning", 0)?;
        snapshot.check_writable()?;
        let table = snapshot.table().store().uri();
        let mut plan = IndexPlan { table, version: snapshot.version(), tasks: Vec::new(), skipped: Vec::new() };
        for (name, segments) in indices_of(snapshot) {
            // Index files are opened only when there may be work, so that an idle run reads nothing but a manifest.
            if is_named(options, name)
                && is_wanted(name)
                && !plan_segments(snapshot, name, &IndexSurvey::default(), options).is_empty()
            {
                match plan_index(snapshot, &segments, options, kinds, &self.workers).await? {
                    Ok(tasks) => plan.tasks.extend(tasks),
                    Err(skipped) => plan
                        .skipped
                        .extend(Some(skipped).filter(|skipped| skipped.unindexed_rows > 0 || options.retrain)),
                }
            }
        }
        Ok(plan)
    }
}

async fn plan_index(
    snapshot: &Snapshot,
    segments: &[&IndexSegment],
    options: &IndexOptions,
    kinds: &IndexKinds,
    workers: &Workers,
) -> Result<Result<Vec<SegmentTask>, SkippedIndex>> {
    let name = segments[0].name();
    let kind = kinds.of(snapshot, segments[0]).await?;
    let unindexed_rows = unindexed_rows(snapshot, segments);
    let assessment = match assess(snapshot, segments, kinds, workers).await {
        Err(Error::Index { source }) => {
            return Ok(Err(SkippedIndex::unsupported(name, kind.name(), unindexed_rows, refusal_reason(source)?)));
        }
        assessment => assessment?,
    };
    let mut survey = IndexSurvey::default();
    survey.is_graph = kind.is_graph();
    survey.is_text = kind.is_text();
    survey.max_rows = assessment.max_rows;
    survey.model = match assessment.model {
        ModelChange::Retrain => ModelWork::Retrain,
        ModelChange::Rebalance => ModelWork::Rebalance,
        _ => ModelWork::Keep,
    };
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

async fn assess(
    snapshot: &Snapshot,
    segments: &[&IndexSegment],
    kinds: &IndexKinds,
    workers: &Workers,
) -> Result<Assessment> {
    let mut readers = Vec::new();
    for segment in segments {
        readers.push(SegmentReader::new(snapshot, segment, &kinds.of(snapshot, segment).await?)?);
    }
    Ok(readers[0].assess(workers).await?)
}
