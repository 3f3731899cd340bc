//! Runs tasks that write index segments. Like the others, they commit nothing.

use std::cmp::Reverse;
use std::sync::Arc;

use lancepack_fragment::{Error as FileError, Store, UndoLog, Workers};
use lancepack_index::{Additions, Error as IndexError, IndexKind, ModelChange};
use lancepack_plan::{ModelWork, SegmentResult, SegmentTask};
use lancepack_remap::Remapper;
use lancepack_table::{IndexChange, IndexSegment, MovedRows, Snapshot, Table};

use super::finished::roll_back_on_failure;
use super::planned::{explain_missing_files, planned_snapshot};
use crate::engine::snapshot_memory_bytes;
use crate::error::refusal_reason;
use crate::executor::{Executor, run_elsewhere};
use crate::index_kinds::IndexKinds;
use crate::{Engine, Error, Result};

/// The task results and the groups hold the same deletion bitmaps as the row map, in other forms.
const COPIES_OF_ROW_MAP: u64 = 4;

/// The result of a task, and the log of its files.
pub(crate) type BuiltSegment = (SegmentResult, UndoLog);

impl Engine {
    /// Runs a task of `table` that builds or remaps an index segment. If it fails, it removes its files.
    pub async fn run_segment(&self, table: &Table, task: &SegmentTask) -> Result<SegmentResult> {
        let snapshot = planned_snapshot(table, &task.table, task.version, &task.fingerprint, None).await?;
        snapshot.check_writable()?;
        self.start_stage("indexing", task.source_bytes)?;
        let mut built =
            self.build_here(&snapshot, std::slice::from_ref(task), task.moves()?, &IndexKinds::default()).await?;
        Ok(built.remove(0).0)
    }

    /// Runs tasks that were planned on `snapshot`, for a commit with the rewrite `moves`. If one fails, no file stays.
    pub(crate) async fn build_segments(
        &self,
        snapshot: &Snapshot,
        tasks: &[SegmentTask],
        moves: Vec<MovedRows>,
        kinds: &IndexKinds,
    ) -> Result<Vec<BuiltSegment>> {
        match &self.executor {
            _ if tasks.is_empty() => Ok(Vec::new()),
            Some(executor) => self.build_elsewhere(&**executor, snapshot, tasks, &moves).await,
            None => self.build_here(snapshot, tasks, moves, kinds).await,
        }
    }

    async fn build_here(
        &self,
        snapshot: &Snapshot,
        tasks: &[SegmentTask],
        moves: Vec<MovedRows>,
        kinds: &IndexKinds,
    ) -> Result<Vec<BuiltSegment>> {
        let store = snapshot.table().store();
        let job = "writing this table's indices";
        // The map of sorted rows is large, so it is built only if it fits. It has no copies: long permutations are spilled.
        let permutations = moves.iter().filter_map(|group| group.moves.permutation.as_ref());
        let sorted_bytes =
            permutations.map(|permutation| u64::from(permutation.rows())).sum::<u64>() * size_of::<u32>() as u64;
        self.workers_for(store, sorted_bytes, job)?;
        // The indexer looks for stale entries before every build, and only a rewrite builds without it.
        let rules_out_stale_entries = moves.is_empty();
        let remapper = Remapper::from_moves(snapshot, moves)?;
        let map_bytes = COPIES_OF_ROW_MAP * (remapper.map().size_bytes() - sorted_bytes) + sorted_bytes;
        let workers = self.workers_for(store, map_bytes + snapshot_memory_bytes(snapshot), job)?;
        let logs: Vec<_> = tasks.iter().map(|_| UndoLog::new(store)).collect();
        let mut builds = Vec::new();
        for (position, (task, files)) in tasks.iter().zip(&logs).enumerate() {
            let bad = |problem| Error::BadTask { version: task.version, problem };
            let segment = snapshot.segments().iter().find(|segment| segment.uuid() == task.template);
            let segment = segment.ok_or_else(|| bad("it names a segment that is not there"))?.clone();
            let mut additions =
                additions_of(task, snapshot).ok_or_else(|| bad("it names a fragment that is not there"))?;
            additions.rules_out_stale_entries = rules_out_stale_entries;
            let kind = kinds.of(snapshot, &segment).await?;
            builds
                .push((position, Build { segment, kind, additions, threshold: task.threshold, files: files.clone() }));
        }
        // The largest starts first, so that no thread is left alone with it at the end.
        builds.sort_by_key(|(_, build)| {
            Reverse(build.segment.files().map(|(_, size)| size).fold(0, u64::saturating_add))
        });
        // Each segment is written in order, which leaves gaps that one more fills. Taking in new rows needs too much memory for that.
        let only_remaps = builds.iter().all(|(_, build)| build.additions.fragments.is_empty());
        let at_once = workers.threads() + usize::from(only_remaps && workers.threads() > 1);
        let shared = Arc::new((remapper, workers.clone()));
        let run = move |(position, build): (usize, Build)| {
            let shared = shared.clone();
            async move { Ok::<_, Error>((position, build.run(&shared.0, &shared.1).await?)) }
        };
        let outcome = roll_back_on_failure(workers.map(at_once, builds, run).await, logs.clone()).await;
        let mut results = explain_missing_files(outcome, snapshot).await?;
        results.sort_by_key(|(position, _)| *position);
        Ok(results.into_iter().map(|(_, result)| result).zip(logs).collect())
    }

    async fn build_elsewhere(
        &self,
        executor: &dyn Executor,
        snapshot: &Snapshot,
        tasks: &[SegmentTask],
        moves: &[MovedRows],
    ) -> Result<Vec<BuiltSegment>> {
        let with_moves = |task: &SegmentTask| {
            let coverage = task.coverage(snapshot);
            // A group whose fragments were all emptied since still tells a segment that their rows are gone.
            let concerns = |group: &&MovedRows| group.moves.old.iter().any(|(id, ..)| coverage.contains(id.0));
            let mut task = task.clone();
            task.set_moves(moves.iter().filter(concerns)).map(|()| task.to_json())
        };
        let files = tasks.iter().map(with_moves).collect::<Result<_, _>>()?;
        let results = run_elsewhere(executor, files, SegmentResult::from_json).await?;
        self.workers.advance(tasks.iter().map(|task| task.source_bytes).sum());
        let store = snapshot.table().store();
        let built: Vec<_> = results.into_iter().map(|result| (result, UndoLog::new(store))).collect();
        let logs = built.iter().map(|(_, files)| files.clone()).collect();
        roll_back_on_failure(adopt_files(store, &built).await, logs).await.map(|()| built)
    }
}

/// Logs the files that other machines wrote, and checks that they arrived whole.
async fn adopt_files(store: &Store, built: &[BuiltSegment]) -> Result<()> {
    let mut expected = Vec::new();
    for (result, log) in built {
        let SegmentResult::Written(segment) = result else { continue };
        for (name, size_bytes) in &segment.files {
            let path = format!("_indices/{}/{name}", segment.uuid);
            log.add(&path)?;
            expected.push((path, *size_bytes));
        }
    }
    if let Some((SegmentResult::Damaged { file, problem }, _)) =
        built.iter().find(|(result, _)| matches!(result, SegmentResult::Damaged { .. }))
    {
        return Err(FileError::damaged(file, problem).into());
    }
    for (path, size_bytes) in expected {
        if store.size(&path).await? != size_bytes {
            return Err(FileError::damaged(store.name_of(&path), "it is not as long as its worker wrote it").into());
        }
    }
    Ok(())
}

fn additions_of(task: &SegmentTask, snapshot: &Snapshot) -> Option<Additions> {
    let mut additions = Additions::default();
    additions.fragments = task.fragments.iter().map(|&id| snapshot.fragment(id).cloned()).collect::<Option<_>>()?;
    additions.keeps_entries = task.keeps_entries();
    additions.model = match task.model {
        ModelWork::Retrain | ModelWork::Purge => ModelChange::Retrain,
        ModelWork::Rebalance => ModelChange::Rebalance,
        _ => ModelChange::Keep,
    };
    Some(additions)
}

struct Build {
    segment: IndexSegment,
    kind: IndexKind,
    additions: Additions,
    threshold: f64,
    files: UndoLog,
}

impl Build {
    async fn run(self, remapper: &Remapper, workers: &Workers) -> Result<SegmentResult> {
        let table = self.files.store();
        if remapper.touches(&self.segment) && self.additions.fragments.is_empty() {
            let remapper = remapper.clone().with_threshold(self.threshold);
            return Ok(match remapper.remap_as(&self.segment, &self.kind, table, workers).await? {
                IndexChange::Replace(files) => SegmentResult::Written(files),
                _ => SegmentResult::Kept,
            });
        }
        let refusal = match remapper.extend(&self.segment, &self.kind, self.additions, table, workers).await {
            Ok(files) => return Ok(SegmentResult::Written(files)),
            Err(IndexError::TooFewVectors { needed, .. }) => SegmentResult::TooFewVectors { needed },
            Err(error) => SegmentResult::Unsupported { reason: refusal_reason(error)? },
        };
        self.files.roll_back().await;
        Ok(refusal)
    }
}
