//! Creates an index in one commit, or drops one.

use lancepack_index::{CreateIndexOptions, Declaration, Draft};
use lancepack_plan::{IndexOptions, Outcome, SegmentResult, SegmentTask, Work, plan_new_index};
use lancepack_store::UndoLog;
use lancepack_table::Snapshot;
use roaring::RoaringBitmap;

use crate::commit::NewIndex;
use crate::context::Context;
use crate::driver::{Driver, Job, Round};
use crate::planning::check_index_options;
use crate::work::run_all;
use crate::{DropIndexReport, IndexingReport, Result};

pub(crate) struct IndexCreation<'a> {
    column: &'a str,
    kind: &'a str,
    options: &'a CreateIndexOptions,
    /// The files of the drafts that segments are built from, which no version will name.
    drafts: Vec<UndoLog>,
}

impl<'a> IndexCreation<'a> {
    pub(crate) fn new(column: &'a str, kind: &'a str, options: &'a CreateIndexOptions) -> Self {
        Self { column, kind, options, drafts: Vec::new() }
    }

    pub(crate) async fn run(mut self, context: &Context, latest: Snapshot) -> Result<IndexingReport> {
        let mut limits = IndexOptions::default();
        limits.max_rows_per_segment = self.options.max_rows_per_segment;
        limits.check()?;
        let mut driver = Driver::new(context, latest);
        let outcome = driver.drive(&mut self).await;
        for files in self.drafts {
            files.roll_back().await;
        }
        outcome.map(|()| driver.tally.indexing)
    }

    /// Trains a vector index on all of `fragments`, so that its segments have one model and Lance can merge them.
    /// Returns `None` if there are too few vectors.
    async fn train(
        &mut self,
        context: &Context,
        table: &Snapshot,
        mut draft: Draft,
        fragments: &RoaringBitmap,
    ) -> Result<Option<Draft>> {
        draft.training.writes_no_entries = true;
        let mut task = task_for(table, &draft, fragments);
        task.source_bytes = 0;
        let trained = run_all(context, "training", table, vec![Work::Segment(task)], Vec::new()).await?.remove(0);
        self.drafts.push(trained.files);
        let Outcome::Segment(SegmentResult::Written(files)) = trained.outcome else { return Ok(None) };
        Ok(Some(draft.segment.with_files(&files, RoaringBitmap::new()).into()))
    }
}

fn task_for(table: &Snapshot, draft: &Draft, fragments: &RoaringBitmap) -> SegmentTask {
    SegmentTask::new(table, &draft.segment, &[], fragments).with_draft(&draft.to_bytes())
}

impl Job for IndexCreation<'_> {
    async fn plan(&mut self, Driver { context, latest, tally, .. }: &mut Driver<'_>) -> Result<Round> {
        if !tally.indexing.commits.is_empty() {
            return Ok(Round::default());
        }
        context.workers.start_stage("planning", 0)?;
        latest.check_writable()?;
        let declaration = Declaration::new(latest, self.column, self.kind, self.options).await?;
        let files = UndoLog::new(latest.table().store());
        self.drafts.push(files.clone());
        let mut draft = declaration.write_draft(latest, files.store(), &context.workers).await?;
        let machines = context.executor.as_ref().map_or(1, |executor| executor.parallelism());
        let mut parts = plan_new_index(latest, self.options.max_rows_per_segment, machines);
        parts.retain(|_| declaration.takes_rows);
        let all = parts.iter().fold(RoaringBitmap::new(), |all, part| all | part);
        if parts.len() > 1 && declaration.is_trained() {
            match self.train(context, latest, draft.clone(), &all).await? {
                Some(trained) => draft = trained,
                // One task then comes to the same end, and its commit reports that.
                None => parts.clear(),
            }
        }
        parts.extend(parts.is_empty().then_some(all));
        let segments = parts.iter().map(|fragments| task_for(latest, &draft, fragments)).collect();
        let new_index = Some(NewIndex { declaration, replaces: self.options.replace });
        Ok(Round { segments, new_index, ..Round::default() })
    }
}

pub(crate) async fn drop_index(latest: Snapshot, name: &str) -> Result<DropIndexReport> {
    let mut named = IndexOptions::default();
    named.names = Some(vec![name.to_owned()]);
    check_index_options(&latest, &named)?;
    let segments = &latest.indices()[name];
    Ok(DropIndexReport {
        table: latest.name().to_owned(),
        name: name.to_owned(),
        version: latest.drop_index(name).await?.version(),
        segments: segments.len() as u64,
        bytes_to_free: segments.iter().flat_map(|segment| segment.files()).map(|(_, size)| size).sum(),
    })
}
