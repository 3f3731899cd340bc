//! Plans a compaction or a migration: reads what the pure planner needs to know, and calls it.

mod survey;

use std::collections::HashSet;

use lancepack_fragment::{FileVersion, FileWriter};
use lancepack_plan::{Plan, PlanOptions, Storage, Survey};
use lancepack_table::{Error as TableError, Snapshot, Table};

use crate::index_kinds::IndexKinds;
use crate::{Engine, Result};

/// What a plan is for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Goal {
    /// Everything that the options call for.
    Compaction,
    /// The same, but small fragments wait for peers of their own size.
    Tiers,
    /// A compaction if the table has to be migrated, and nothing otherwise.
    Migration,
}

impl Engine {
    /// Plans a compaction, or a migration if the options name a file version, as tasks to [run](Self::run) anywhere.
    /// It writes nothing.
    ///
    /// The order of sorted rows then travels in the results, which takes memory at the commit. So a sort may get smaller
    /// tasks than it does in one process.
    pub async fn plan(&self, table: &Table, options: &PlanOptions) -> Result<Plan> {
        self.plan_latest(table, options, Goal::Compaction, true).await
    }

    /// The plan that [`compact`](Self::compact) carries out. It writes nothing.
    pub async fn plan_compaction(&self, table: &Table, options: &PlanOptions) -> Result<Plan> {
        self.plan_latest(table, options, Goal::Compaction, self.executor.is_some()).await
    }

    /// The plan that [`migrate`](Self::migrate) carries out. It has no tasks if the table is at `version` already.
    pub async fn plan_migration(&self, table: &Table, version: FileVersion, options: &PlanOptions) -> Result<Plan> {
        self.plan_latest(table, &migrating_to(version, options), Goal::Migration, self.executor.is_some()).await
    }

    async fn plan_latest(&self, table: &Table, options: &PlanOptions, goal: Goal, are_sent: bool) -> Result<Plan> {
        if options.storage != Storage::Default {
            let instead = "use `compact`, which rewrites the sibling in one process";
            return Err(TableError::Balanced { operation: "planning tasks for the sibling", instead }.into());
        }
        let snapshot = table.latest().await?;
        let mut survey = self.survey(&snapshot).await?;
        survey.max_sort_rows = self.max_sort_rows(&snapshot, are_sent);
        self.plan_on(&snapshot, &mut survey, options, goal, &IndexKinds::default()).await
    }

    /// Plans on one version. What it finds out on the way is added to `survey`.
    pub(crate) async fn plan_on(
        &self,
        snapshot: &Snapshot,
        survey: &mut Survey,
        options: &PlanOptions,
        goal: Goal,
        kinds: &IndexKinds,
    ) -> Result<Plan> {
        self.start_stage("planning", 0)?;
        snapshot.check_writable()?;
        let plan_by = if goal == Goal::Tiers { lancepack_plan::plan_in_tiers } else { lancepack_plan::plan };
        let plan_with = |snapshot: &Snapshot, survey: &Survey, options: &PlanOptions| {
            let mut plan = plan_by(snapshot, survey, options)?;
            plan.folds.retain(|_| goal != Goal::Migration);
            Ok::<_, crate::Error>(plan)
        };
        let mut plan = plan_with(snapshot, survey, options)?;
        // Index files are opened only when there is work, so that an idle run reads nothing but a manifest.
        if plan.tasks.is_empty() {
            return Ok(plan);
        }
        for segment in snapshot.segments() {
            if !segment.is_system() && !kinds.of(snapshot, segment).await?.is_remappable() {
                survey.unremappable.insert(segment.uuid());
            }
        }
        if !survey.unremappable.is_empty() {
            plan = plan_with(snapshot, survey, options)?;
        }
        if drops_coverage(&plan, snapshot, survey) {
            snapshot.check_coverage_may_shrink()?;
        }
        // Each cut moves the edges of later tasks, which may then need cuts of their own.
        let mut checked = HashSet::new();
        while snapshot.schema().has_narrow_dictionary_keys() {
            let tasks =
                plan.tasks.iter().filter(|task| task.fragments.len() > 1 && checked.insert(task.fragments.clone()));
            let cuts = self.find_dictionary_cuts(snapshot, tasks.cloned().collect()).await?;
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
        Ok(plan)
    }
}

pub(crate) fn migrating_to(version: FileVersion, options: &PlanOptions) -> PlanOptions {
    let mut options = options.clone();
    options.data_storage_version = Some(version);
    options
}

/// Whether the plan rewrites a fragment under an index that cannot be remapped.
fn drops_coverage(plan: &Plan, snapshot: &Snapshot, survey: &Survey) -> bool {
    let rewritten = || plan.tasks.iter().flat_map(|task| &task.fragments);
    let mut unremappable = snapshot.segments().iter().filter(|segment| survey.unremappable.contains(&segment.uuid()));
    unremappable.any(|segment| rewritten().any(|&id| segment.covers(id)))
}
