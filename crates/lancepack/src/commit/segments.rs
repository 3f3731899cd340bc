//! Commits new index segments, all in one version.

use std::collections::HashSet;

use lancepack_plan::{Outcome, SegmentResult, Work};
use lancepack_store::UndoLog;
use lancepack_table::{NewSegment, Snapshot};

use crate::context::Context;
use crate::report::Tally;
use crate::work::Finished;
use crate::{Error, IndexUpdate, Result, SkippedIndex};

/// A segment that waits for its commit.
struct Built {
    segment: NewSegment,
    update: IndexUpdate,
    files: UndoLog,
}

/// Commits the segments in `batch`, and returns the latest version seen. An index that refused its rows is noted in the
/// tally as skipped.
pub(crate) async fn commit_segments(
    context: &Context,
    planned: &Snapshot,
    batch: Vec<Finished>,
    tally: &mut Tally,
) -> Result<Snapshot> {
    let mut built = Vec::new();
    // The indices where a replacement failed. The old segment stays, and may have stale entries for the rows of the
    // index's other new segments, so none of those segments may be committed.
    let mut blocked = HashSet::new();
    for Finished { work, outcome, files } in batch {
        let (Work::Segment(task), Outcome::Segment(result)) = (work, outcome) else {
            return Err(Error::wrong_result(planned));
        };
        let template = planned.segment(task.template).expect("it was planned there");
        let kind = context.kind_of(planned, template).await?;
        tally.indexing.add_skipped(match result {
            SegmentResult::Written(written) => {
                let update = IndexUpdate::of(&task, kind.name(), &written);
                let coverage = task.coverage(planned);
                let segment =
                    NewSegment { template: template.clone(), files: written, coverage, replaces: task.replaces };
                built.push(Built { segment, update, files });
                continue;
            }
            SegmentResult::TooFewVectors { needed } => {
                SkippedIndex::waiting(&task.index, kind.name(), task.new_rows, needed)
            }
            SegmentResult::Unsupported { reason } => {
                SkippedIndex::unsupported(&task.index, kind.name(), task.new_rows, reason)
            }
            _ => return Err(Error::wrong_result(planned)),
        });
        blocked.extend((!task.replaces.is_empty()).then(|| task.index.clone()));
        tally.finished_indices.insert(task.index);
    }

    let (mut latest, mut overtaken) = (planned.clone(), HashSet::new());
    loop {
        for unusable in Vec::from_iter(built.extract_if(.., |one| blocked.contains(&one.update.name))) {
            unusable.files.roll_back().await;
        }
        if built.is_empty() {
            return Ok(latest);
        }
        context.workers.start_stage("committing", 0)?;
        let segments: Vec<_> = built.iter().map(|one| one.segment.clone()).collect();
        let conflict = match planned.replace_segments(&segments).await.map_err(Error::from) {
            Ok(committed) => {
                tracing::info!(version = %committed.version(), segments = built.len(), "committed index segments");
                let updates: Vec<_> = built.into_iter().map(|one| one.update).collect();
                let names = updates.iter().map(|update| update.name.clone());
                tally.finished_indices.extend(names.filter(|name| !overtaken.contains(name)));
                tally.indexing.add_commit(committed.version(), updates);
                return Ok(committed);
            }
            Err(error) if error.is_overtaken() => error,
            Err(error) => return Err(error),
        };
        latest = latest.refreshed().await?;
        for one in std::mem::take(&mut built) {
            match one.segment.check(planned, &latest).await.map_err(Error::from) {
                Err(error) if error.is_overtaken() => {
                    tracing::info!(%error, "dropping a segment");
                    one.files.roll_back().await;
                    tally.indexing.replanned += 1;
                    blocked.extend((!one.segment.replaces.is_empty()).then(|| one.update.name.clone()));
                    overtaken.insert(one.update.name);
                }
                outcome => built.push(outcome.map(|()| one)?),
            }
        }
        if built.len() == segments.len() {
            return Err(conflict);
        }
    }
}
