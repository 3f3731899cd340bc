//! Turns a table's metadata into tasks.

mod assess;
mod folding;
mod merging;
mod sorting;

use std::collections::HashSet;

use lancepack_core::FileVersion;
use lancepack_sort::Order;
use lancepack_table::{Fragment, IndexSegment, Metadata, Migration};

use self::assess::{Assessment, Planner, SourceBudget};
use self::merging::Policy;
use crate::options::{DEFAULT_MAX_BYTES, DEFAULT_TARGET_ROWS};
use crate::{Error, Fold, HeldBack, Plan, PlanOptions, Reason, Result, RunPlace, Scope, Stamps, Survey, Task};

/// A compaction commits after about this much work, so that an interruption loses no more.
const SMALLEST_BATCH_BYTES: u64 = 2 << 30;
/// Each commit writes the indices again, so a batch is at least this many times their size.
const DATA_BYTES_PER_INDEX_BYTE: u64 = 20;

/// Chooses what to rewrite. It reads nothing, and the same arguments give the same plan.
pub fn plan(table: &Metadata, survey: &Survey, options: &PlanOptions) -> Result<Plan> {
    plan_by(Policy::Neighbours, table, survey, options)
}

/// Chooses what to rewrite in a table with frequent appends. Fragments merge in size tiers, so that a small append
/// never rewrites a large fragment.
pub fn plan_in_tiers(table: &Metadata, survey: &Survey, options: &PlanOptions) -> Result<Plan> {
    plan_by(Policy::Tiers, table, survey, options)
}

/// Rewrites each fragment that `has_traces` by itself, so that no row moves to another fragment.
pub fn plan_purge(
    table: &Metadata,
    survey: &Survey,
    preserve_order: bool,
    has_traces: impl Fn(&Fragment) -> bool,
) -> Result<Plan> {
    // The table's config is for its compactions. None of its limits, and no deferred remap, may apply here.
    let options = PlanOptions { preserve_order, ..PlanOptions::default() };
    let planner = Planner { table, survey, options, migration: None, target_rows: u64::MAX, max_bytes: u64::MAX };
    let (assessments, held_back) = planner.assess_all()?;
    let task = |member: &Assessment| {
        let rows = Vec::from_iter(Some(member.fragment.live_rows()).filter(|&rows| rows > 0));
        let stamped = member.fragment.files().find_map(|file| Stamps::of(&file.path).place);
        let order = stamped.and_then(|place| Order::from_code(&place.order, table.schema()));
        let place = order.and_then(|order| RunPlace::of(member.fragment, &order));
        Task { place, reasons: vec![Reason::Purge], ..planner.task(std::slice::from_ref(member), rows) }
    };
    let tasks = assessments.iter().filter(|member| has_traces(member.fragment)).map(task).collect();
    Ok(planner.plan_of(tasks, held_back).weighed(table))
}

fn plan_by(policy: Policy, table: &Metadata, survey: &Survey, options: &PlanOptions) -> Result<Plan> {
    let mut options = options.resolve(table.config())?;
    // A balanced table cannot be sorted, so its config must not block the migration that makes it sortable.
    if !(survey.balanced && options.data_storage_version.is_some()) {
        options = options.with_configured_order(table.config());
    }
    let order = options.order(table.schema())?;
    if order.is_some() && survey.balanced {
        return Err(Error::SortingBalanced);
    }
    let asked_for = options.data_storage_version.map(|target| Migration::new(target, survey.balanced));
    let migration = asked_for.filter(|migration| migration.changes(table));
    if migration.is_some_and(|migration| migration.target() == FileVersion::Legacy) {
        return Err(Error::ToLegacy { from: table.file_version() });
    }
    // Each task reads this setting for itself. A bad value is better reported before any task is handed out.
    if asked_for.is_none() {
        PlanOptions::configured_file_version(table)?;
    }
    let target_rows = options.target_rows_per_fragment.unwrap_or(DEFAULT_TARGET_ROWS);
    let max_bytes = options.max_bytes_per_file.unwrap_or(DEFAULT_MAX_BYTES);
    Planner { table, survey, options, migration, target_rows, max_bytes }.plan(policy, order)
}

impl Planner<'_> {
    fn plan(&self, policy: Policy, order: Option<Order>) -> Result<Plan> {
        let (assessments, held_back) = self.assess_all()?;
        let budget = SourceBudget::of(&self.options);
        let (mut tasks, folds) = self.choose(policy, order.as_ref(), &assessments, budget)?;
        let count = |tasks: &[Task], folds: &[Fold]| {
            (tasks.iter().map(|task| task.fragments.len()).sum::<usize>() + folds.len()) as u64
        };
        let mut postponed_fragments = 0;
        if budget.is_limited() {
            let (all_tasks, all_folds) = self.choose(policy, order.as_ref(), &assessments, SourceBudget::default())?;
            postponed_fragments = count(&all_tasks, &all_folds).saturating_sub(count(&tasks, &folds));
        }
        if tasks.is_empty() && self.migration.is_some() {
            // Only the table's default version changes. A commit learns of a migration from a result, so add an empty
            // task.
            tasks.push(self.task(&[], Vec::new()));
        }
        Ok(Plan { folds, postponed_fragments, ..self.plan_of(tasks, held_back) }.weighed(self.table))
    }

    /// Rewrites come first, and folds get what they leave of the budget.
    fn choose(
        &self,
        policy: Policy,
        order: Option<&Order>,
        assessments: &[Assessment],
        mut budget: SourceBudget,
    ) -> Result<(Vec<Task>, Vec<Fold>)> {
        let scope = self.options.scope.unwrap_or_default();
        let tasks = match order {
            _ if scope == Scope::RepackColumns => Vec::new(),
            Some(order) => self.choose_sorts(order, assessments, &mut budget)?,
            None => self.choose_merges(policy, assessments, &mut budget)?,
        };
        if scope == Scope::RewriteFragments {
            return Ok((tasks, Vec::new()));
        }
        let rewritten = tasks.iter().flat_map(|task| task.fragments.iter().copied()).collect();
        Ok((tasks, self.choose_folds(assessments, &rewritten, &mut budget)))
    }

    fn plan_of(&self, tasks: Vec<Task>, held_back: Vec<HeldBack>) -> Plan {
        Plan {
            table: self.table.name().to_owned(),
            version: self.table.version(),
            migration: self.migration.map(Migration::target),
            changes_order: self.changes_order(&tasks) || tasks.iter().any(|task| task.sorts),
            batch_bytes: self.batch_bytes(),
            tasks,
            held_back,
            pinned: Vec::new(),
            folds: Vec::new(),
            postponed_fragments: 0,
            bytes_to_write: 0,
            bytes_to_free: 0,
            manifest_bytes: None,
        }
    }

    /// New fragments get the highest ids, and so overtake any later fragment that is not rewritten.
    fn changes_order(&self, tasks: &[Task]) -> bool {
        let rewritten: HashSet<_> = tasks.iter().flat_map(|task| &task.fragments).collect();
        let ids = self.table.fragments().iter().map(Fragment::id);
        !self.options.preserve_order && ids.skip_while(|id| !rewritten.contains(id)).count() > rewritten.len()
    }

    fn batch_bytes(&self) -> u64 {
        if self.migration.is_some() {
            return u64::MAX;
        }
        let index_files = self.table.segments().iter().flat_map(IndexSegment::files);
        let index_bytes = index_files.map(|(_, size)| size).fold(0, u64::saturating_add);
        index_bytes.saturating_mul(DATA_BYTES_PER_INDEX_BYTE).max(SMALLEST_BATCH_BYTES)
    }
}
