//! Brings a table's indices up to date: adds the new rows, and merges segments.

use std::collections::HashSet;

use lancepack_core::Error as FileError;
use lancepack_plan::IndexOptions;
use lancepack_table::Snapshot;

use crate::commit::can_build_in_rewrite;
use crate::context::Context;
use crate::driver::{Driver, Job, Round};
use crate::planning::{add_tasks_for_stale_entries, check_index_options, plan_indices};
use crate::{Error, IndexPlan, IndexingReport, Result};

#[derive(Clone, Copy)]
pub(crate) struct Indexing<'a> {
    options: &'a IndexOptions,
    precedes_compaction: bool,
}

impl<'a> Indexing<'a> {
    pub(crate) fn new(options: &'a IndexOptions) -> Self {
        Self { options, precedes_compaction: false }
    }

    /// Only the work that cannot wait for a compaction: the indices whose segments must merge so that their fragments
    /// can, and that a compaction's commit cannot build.
    pub(crate) fn before_compaction(self) -> Self {
        Self { precedes_compaction: true, ..self }
    }

    pub(crate) async fn dry_run(self, context: &Context, latest: &Snapshot) -> Result<IndexPlan> {
        check_index_options(latest, self.options)?;
        self.plan_without(context, latest, &HashSet::new()).await
    }

    pub(crate) async fn run(self, context: &Context, latest: Snapshot) -> Result<IndexingReport> {
        check_index_options(&latest, self.options)?;
        let update = |latest| async move {
            let mut driver = Driver::new(context, latest);
            driver.drive(&mut { self }).await.map(|()| driver.tally.indexing)
        };
        passing_over_damage(context, latest, update).await
    }

    async fn plan_without(self, context: &Context, latest: &Snapshot, finished: &HashSet<String>) -> Result<IndexPlan> {
        let mut plan = plan_indices(context, latest, self.options, finished).await?;
        let mut urgent = HashSet::new();
        for task in &plan.tasks {
            if self.precedes_compaction
                && task.rows > task.new_rows
                && !can_build_in_rewrite(context, latest, task).await?
            {
                urgent.insert(task.index.clone());
            }
        }
        let is_wanted = |name: &str| match self.precedes_compaction {
            true => urgent.contains(name),
            false => self.options.includes(name) && !finished.contains(name),
        };
        plan.tasks.retain(|task| is_wanted(&task.index));
        add_tasks_for_stale_entries(context, latest, &mut plan.tasks, is_wanted).await?;
        Ok(plan.weighed(latest))
    }
}

impl Job for Indexing<'_> {
    async fn plan(&mut self, Driver { context, latest, tally, .. }: &mut Driver<'_>) -> Result<Round> {
        let plan = self.plan_without(context, latest, &tally.finished_indices).await?;
        plan.skipped.into_iter().for_each(|skipped| tally.indexing.add_skipped(skipped));
        Ok(Round { segments: plan.tasks, ..Round::default() })
    }
}

/// Runs `work` on the latest version. If `work` meets a damaged index, runs it again with that index treated as one
/// that cannot be remapped. The damage is reported after the other indices have their new rows.
pub(crate) async fn passing_over_damage<T, F: Future<Output = Result<T>>>(
    context: &Context,
    mut latest: Snapshot,
    work: impl Fn(Snapshot) -> F,
) -> Result<T> {
    let mut names = Vec::new();
    let mut first_damage = None;
    loop {
        let error = match work(latest.clone()).await {
            Ok(done) => return first_damage.map_or(Ok(done), |source| Err(Error::IndicesDamaged { names, source })),
            Err(error) => error,
        };
        let Some(FileError::Missing { file } | FileError::Damaged { file, .. }) = error.file_error() else {
            return Err(error);
        };
        latest = latest.refreshed().await?;
        let damaged = latest.indices().into_iter().find(|(name, segments)| {
            !names.iter().any(|known| known == name)
                && segments.iter().any(|segment| file.contains(&segment.uuid().to_string()))
        });
        let Some((name, segments)) = damaged else { return Err(error) };
        tracing::warn!(%error, index = name, "passing over a damaged index");
        segments.into_iter().for_each(|segment| context.mark_damaged(segment));
        names.push(name.to_owned());
        first_damage.get_or_insert(Box::new(error));
    }
}
