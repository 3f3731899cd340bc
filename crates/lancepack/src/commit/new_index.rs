//! Commits all the segments of a new index, in one version.
//!
//! A build may take hours, and a compaction of a few small fragments meanwhile must not void it. So the commit drops the
//! entries of the fragments that are gone, adds the rows that the index then lacks, and tries again.

use lancepack_index::{Declaration, Draft};
use lancepack_plan::{Outcome, SegmentResult, SegmentTask, Work};
use lancepack_store::UndoLog;
use lancepack_table::{Conflict, IndexFiles, NewSegment, Snapshot};
use roaring::RoaringBitmap;

use crate::context::{Context, ROUNDS};
use crate::report::Tally;
use crate::work::{Finished, roll_back_on_failure, run_all};
use crate::{Error, IndexUpdate, Result, SkippedIndex};

/// The index that the segments of a round make up.
pub(crate) struct NewIndex {
    pub declaration: Declaration,
    /// Whether it takes the place of an index of its name.
    pub replaces: bool,
}

struct IndexCommit<'a> {
    context: &'a Context,
    index: &'a NewIndex,
    /// The version that the segments hold for.
    read: Snapshot,
    built: Vec<(NewSegment, UndoLog)>,
    /// The files of every segment that has been written for this commit.
    logs: Vec<UndoLog>,
    /// How many vectors a vector index needs, if it has too few to be trained.
    needed_vectors: Option<u64>,
}

/// Commits the segments in `batch`, and returns the new version.
pub(crate) async fn commit_new_index(
    context: &Context,
    planned: &Snapshot,
    index: &NewIndex,
    batch: Vec<Finished>,
    tally: &mut Tally,
) -> Result<Snapshot> {
    let (built, logs, needed_vectors) = Default::default();
    let mut commit = IndexCommit { context, index, read: planned.clone(), built, logs, needed_vectors };
    let outcome = commit.land(batch, tally).await;
    roll_back_on_failure(outcome, commit.logs).await
}

impl IndexCommit<'_> {
    async fn land(&mut self, batch: Vec<Finished>, tally: &mut Tally) -> Result<Snapshot> {
        self.accept(batch, Vec::new())?;
        for _ in 0..ROUNDS {
            self.context.workers.start_stage("committing", 0)?;
            let segments = Vec::from_iter(self.built.iter().map(|(segment, _)| segment.clone()));
            let replaced = self.read.indices().get(self.name()).map_or(0, Vec::len);
            match self.read.create_index(&segments, self.index.replaces).await.map_err(Error::from) {
                Ok(committed) => {
                    tracing::info!(version = %committed.version(), segments = segments.len(), "committed an index");
                    self.report(&committed, replaced, tally);
                    return Ok(committed);
                }
                Err(error) if matches!(error.conflict_reason(), Some(Conflict::FragmentCompacted { .. })) => {
                    tracing::info!(%error, "catching up");
                    tally.indexing.replanned += self.catch_up().await?;
                }
                Err(error) => return Err(error),
            }
        }
        Err(Error::conflict(self.read.version(), Conflict::RepeatedlyOvertaken { rounds: ROUNDS }))
    }

    fn name(&self) -> &str {
        self.index.declaration.segment.name()
    }

    /// Takes finished work as segments. `carried` has, for each, the fragments that it took over from its template.
    fn accept(&mut self, batch: Vec<Finished>, carried: Vec<RoaringBitmap>) -> Result<()> {
        self.logs.extend(batch.iter().map(|finished| finished.files.clone()));
        let mut carried = carried.into_iter();
        for Finished { work, outcome, files: log } in batch {
            let (Work::Segment(task), Outcome::Segment(result)) = (work, outcome) else {
                return Err(Error::wrong_result(&self.read));
            };
            let coverage = carried.next().unwrap_or_default() | task.coverage(&self.read);
            let (files, coverage) = match result {
                SegmentResult::Written(files) => (files, coverage),
                // As in Lance, the index is then only declared. A later run trains it.
                SegmentResult::TooFewVectors { needed } => {
                    self.needed_vectors = Some(needed);
                    (IndexFiles::new(self.read.table().randomness().uuid(), Vec::new()), RoaringBitmap::new())
                }
                SegmentResult::Unsupported { reason } => {
                    return Err(lancepack_index::Error::CannotExtend { index: task.index, reason }.into());
                }
                SegmentResult::Kept => return Err(Error::wrong_result(&self.read)),
            };
            let template = self.index.declaration.segment.clone();
            self.built.push((NewSegment { template, files, coverage, replaces: Vec::new() }, log));
        }
        Ok(())
    }

    /// Writes each segment that has lost fragments again, for the latest version. Returns how many those are.
    async fn catch_up(&mut self) -> Result<u64> {
        let latest = self.read.refreshed().await?;
        let mut lacking: RoaringBitmap = latest.fragments().iter().map(|fragment| fragment.id().0).collect();
        let mut outdated = Vec::new();
        for (segment, log) in std::mem::take(&mut self.built) {
            let surviving = segment.surviving_coverage(&self.read, &latest).await?;
            lacking -= &surviving;
            match surviving == segment.coverage {
                true => self.built.push((segment, log)),
                false => outdated.push((segment.template.with_files(&segment.files, surviving), log)),
            }
        }
        let mut work = Vec::new();
        for (old, _) in &outdated {
            let task = SegmentTask::new(&latest, old, &[old], &std::mem::take(&mut lacking));
            work.push(Work::Segment(task.with_draft(&Draft::from(old.clone()).to_bytes())));
        }
        let batch = run_all(self.context, "indexing", &latest, work, Vec::new()).await?;
        self.read = latest;
        self.accept(batch, outdated.iter().map(|(old, _)| old.coverage().clone()).collect())?;
        for (_, log) in &outdated {
            log.roll_back().await;
        }
        Ok(outdated.len() as u64)
    }

    fn report(&self, committed: &Snapshot, replaced: usize, tally: &mut Tally) {
        let (declaration, segments) = (&self.index.declaration, &committed.indices()[self.name()]);
        let update = IndexUpdate {
            name: self.name().to_owned(),
            kind: declaration.kind.to_owned(),
            rows_added: segments.iter().map(|segment| committed.live_rows_under(segment)).sum(),
            segments_written: segments.len() as u64,
            segments_replaced: replaced as u64,
            bytes_written: segments.iter().flat_map(|segment| segment.files()).map(|(_, size)| size).sum(),
            trained: declaration.is_trained() && self.needed_vectors.is_none(),
        };
        tally.indexing.add_commit(committed.version(), vec![update]);
        if let Some(needed) = self.needed_vectors.filter(|_| declaration.takes_rows) {
            let waiting = SkippedIndex::waiting(self.name(), declaration.kind, committed.live_rows(), needed);
            tally.indexing.add_skipped(waiting);
        }
    }
}
