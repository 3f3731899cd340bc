//! Plans a compaction or a migration.

use std::collections::HashSet;

use lancepack_core::FileVersion;
use lancepack_fragment::FileWriter;
use lancepack_plan::{Plan, PlanOptions, Survey};
use lancepack_table::{IndexSegment, Snapshot};

use super::dead_bytes::weigh_dead_bytes;
use super::pins::find_pinned;
use super::survey::find_dictionary_cuts;
use crate::Result;
use crate::context::Context;

/// What a plan is for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Goal {
    /// Everything that the options call for.
    Compaction,
    /// A compaction in which small fragments merge only with fragments of about their own size, and those that a tag or
    /// a branch keeps are rewritten only where reads gain.
    Tiers,
    /// Only a migration. If the table is at the target version already, the plan is empty.
    Migration,
}

/// Plans on one version. Facts that are read during planning are added to `survey`.
pub(crate) async fn plan_compaction(
    context: &Context,
    snapshot: &Snapshot,
    survey: &mut Survey,
    options: &PlanOptions,
    goal: Goal,
) -> Result<Plan> {
    let workers = &context.workers;
    workers.start_stage("planning", 0)?;
    snapshot.check_writable()?;
    // Only the commit needs this setting, and a bad value is better reported before the work is done.
    snapshot.inline_lineage_limit()?;
    let plan_by = if goal == Goal::Tiers { lancepack_plan::plan_in_tiers } else { lancepack_plan::plan };
    let plan_with = |snapshot: &Snapshot, survey: &Survey, options: &PlanOptions| {
        let mut plan = plan_by(snapshot, survey, options)?;
        plan.folds.retain(|_| goal != Goal::Migration);
        Ok::<_, crate::Error>(plan)
    };
    if !options.force_rewrite && goal != Goal::Migration {
        weigh_dead_bytes(context, snapshot, survey, Some(options.resolve(snapshot.config())?.threshold())).await?;
    }
    let mut plan = plan_with(snapshot, survey, options)?;
    let mut pinned = Vec::new();
    // Tags and index files are opened only when there is work, so that an idle run reads next to nothing.
    if goal == Goal::Tiers && !plan.tasks.is_empty() {
        find_pinned(workers, snapshot, survey).await?;
        if !survey.pinned.is_empty() {
            let unpinned = std::mem::replace(&mut plan, plan_with(snapshot, survey, options)?);
            plan.note_pinned(&unpinned, snapshot, survey);
            pinned.clone_from(&plan.pinned);
        }
    }
    if plan.tasks.is_empty() {
        return Ok(plan.weighed(snapshot));
    }
    let rewritten =
        Vec::from_iter(plan.tasks.iter().flat_map(|task| &task.fragments).filter_map(|&id| snapshot.fragment(id)));
    let is_touched =
        |segment: &&IndexSegment| !segment.is_system() && rewritten.iter().any(|old| segment.covers(old.id()));
    let touched = Vec::from_iter(snapshot.segments().iter().filter(is_touched));
    if !touched.is_empty() {
        context.prefetched.lock().await.add(snapshot, &touched, &[], &rewritten).await?;
    }
    for segment in snapshot.segments() {
        if !segment.is_system() && !context.kind_of(snapshot, segment).await?.is_remappable() {
            survey.unremappable.insert(segment.uuid());
        }
    }
    if !survey.unremappable.is_empty() {
        plan = plan_with(snapshot, survey, options)?;
    }
    // Each cut moves the edges of later tasks, which may then need cuts of their own.
    let mut checked = HashSet::new();
    while snapshot.schema().has_narrow_dictionary_keys() {
        let tasks = plan.tasks.iter().filter(|task| task.fragments.len() > 1 && checked.insert(task.fragments.clone()));
        let cuts = find_dictionary_cuts(workers, snapshot, tasks.cloned().collect()).await?;
        if cuts.is_empty() {
            break;
        }
        survey.dictionary_cuts.extend(cuts);
        plan = plan_with(snapshot, survey, options)?;
    }
    match plan.migration {
        // Every task would fail on a column that the target cannot hold, or on a sibling that cannot be found.
        Some(version) => {
            FileWriter::check(&snapshot.schema_for(version), version)?;
            snapshot.sibling().await?;
        }
        None if goal == Goal::Migration => plan.tasks.clear(),
        None => {}
    }
    plan.pinned = pinned;
    Ok(plan.weighed(snapshot))
}

pub(crate) fn migrating_to(version: FileVersion, options: &PlanOptions) -> PlanOptions {
    let mut options = options.clone();
    options.data_storage_version = Some(version);
    options
}
