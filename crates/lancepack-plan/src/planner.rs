//! Turns a snapshot into tasks.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use lancepack_fragment::FileVersion;
use lancepack_table::{Fragment, IndexSegment, Migration, Snapshot};

use crate::choose::{Candidate, SizeLimits};
use crate::options::{DEFAULT_MAX_BYTES, DEFAULT_TARGET_ROWS};
use crate::task_file::fingerprint;
use crate::tiers::choose_by_tier;
use crate::{Error, HeldBack, Plan, PlanOptions, Reason, Result, Survey, Task};

/// A compaction commits after about this much work, so that an interruption loses no more.
const SMALLEST_BATCH_BYTES: u64 = 2 << 30;
/// Each commit writes the indices again, so a batch is at least this many times their size.
const DATA_BYTES_PER_INDEX_BYTE: u64 = 20;

/// Chooses what to rewrite. It reads nothing, and the same arguments give the same plan.
pub fn plan(snapshot: &Snapshot, survey: &Survey, options: &PlanOptions) -> Result<Plan> {
    plan_by(Policy::Neighbours, snapshot, survey, options)
}

/// The same for a table that is fed all the time: a small fragment is rewritten only once it has peers of its own size.
pub fn plan_in_tiers(snapshot: &Snapshot, survey: &Survey, options: &PlanOptions) -> Result<Plan> {
    plan_by(Policy::Tiers, snapshot, survey, options)
}

/// Which small fragments merge.
#[derive(Clone, Copy, PartialEq)]
enum Policy {
    Neighbours,
    Tiers,
}

fn plan_by(policy: Policy, snapshot: &Snapshot, survey: &Survey, options: &PlanOptions) -> Result<Plan> {
    let options = options.resolve(snapshot.config())?;
    let asked_for = options.data_storage_version.map(|target| Migration::new(target, survey.balanced));
    let migration = asked_for.filter(|migration| migration.changes(snapshot));
    if migration.is_some_and(|migration| migration.target() == FileVersion::Legacy) {
        return Err(Error::ToLegacy { from: snapshot.file_version() });
    }
    // Each task reads this setting for itself. A bad value is better reported before any task is handed out.
    if asked_for.is_none() {
        PlanOptions::configured_file_version(snapshot)?;
    }
    let target_rows = options.target_rows_per_fragment.unwrap_or(DEFAULT_TARGET_ROWS);
    let max_bytes = options.max_bytes_per_file.unwrap_or(DEFAULT_MAX_BYTES);
    Planner { policy, snapshot, survey, options, migration, target_rows, max_bytes }.plan()
}

struct Planner<'a> {
    policy: Policy,
    snapshot: &'a Snapshot,
    survey: &'a Survey,
    options: PlanOptions,
    migration: Option<Migration>,
    target_rows: u64,
    max_bytes: u64,
}

/// What the planner has worked out about one fragment.
#[derive(Clone)]
struct Assessment<'a> {
    fragment: &'a Fragment,
    size_bytes: u64,
    candidate: Candidate,
    /// Why it has to be rewritten, whatever its neighbours.
    reasons: Vec<Reason>,
    /// The positions of the index segments that cover it, or `None` if it must stay as it is.
    covered_by: Option<Vec<usize>>,
}

/// How much more the plan may read. `None` means no limit.
#[derive(Clone, Copy)]
struct SourceBudget {
    fragments: Option<u64>,
    rows: Option<u64>,
    bytes: Option<u64>,
}

impl SourceBudget {
    /// What is left after reading one more fragment, if that fits.
    fn after(self, fragment: &Assessment) -> Option<Self> {
        let spend = |left: Option<u64>, cost| left.map_or(Some(None), |left| left.checked_sub(cost).map(Some));
        Some(Self {
            fragments: spend(self.fragments, 1)?,
            rows: spend(self.rows, fragment.candidate.live_rows.into())?,
            bytes: spend(self.bytes, fragment.size_bytes)?,
        })
    }

    /// How many of the leading `fragments` fit, and what is left after those.
    fn afford(mut self, fragments: &[Assessment]) -> (usize, Self) {
        for (count, fragment) in fragments.iter().enumerate() {
            let Some(left) = self.after(fragment) else { return (count, self) };
            self = left;
        }
        (fragments.len(), self)
    }
}

impl Planner<'_> {
    fn plan(&self) -> Result<Plan> {
        let (assessments, held_back) = self.assess_all()?;
        let mut tasks = self.choose_tasks(&assessments)?;
        if tasks.is_empty() && self.migration.is_some() {
            // Only the table's default version changes. A commit learns of a migration from a result, so there is one.
            tasks.push(self.task(&[], Vec::new()));
        }
        Ok(Plan {
            table: self.snapshot.table().store().uri(),
            version: self.snapshot.version(),
            migration: self.migration.map(Migration::target),
            changes_order: self.changes_order(&tasks),
            batch_bytes: self.batch_bytes(),
            tasks,
            held_back,
        })
    }

    fn choose_tasks(&self, assessments: &[Assessment]) -> Result<Vec<Task>> {
        let limits = SizeLimits::new(self.target_rows, self.max_bytes);
        let mut budget = SourceBudget {
            fragments: self.options.max_source_fragments,
            rows: self.options.max_source_rows,
            bytes: self.options.max_source_bytes,
        };
        let mut tasks = Vec::new();
        for run in self.runs(assessments, &limits) {
            let candidates: Vec<_> = run.iter().map(|assessment| assessment.candidate).collect();
            for mut group in if self.policy == Policy::Tiers {
                limits.groups_of_all(&candidates)
            } else {
                limits.groups(&candidates)
            } {
                let (affordable, left) = budget.afford(&run[group.clone()]);
                if let Some(beyond) = run[group.clone()].get(affordable).filter(|_| self.migration.is_some()) {
                    return Err(Error::LeftBehind { fragment: beyond.fragment.id(), cause: "a limit on the sources" });
                }
                group.end = group.start + affordable;
                if affordable > 1 || (affordable == 1 && candidates[group.start].must_rewrite) {
                    budget = left;
                    tasks.push(self.task(&run[group.clone()], limits.output_rows(&candidates[group])));
                }
            }
        }
        Ok(tasks)
    }

    /// The fragments that may merge with each other, in scan order. In tiers, those that will.
    fn runs<'f>(&self, assessments: &[Assessment<'f>], limits: &SizeLimits) -> Vec<Vec<Assessment<'f>>> {
        let mut assessments = assessments.to_vec();
        if self.policy == Policy::Tiers {
            let may_move = !self.options.preserve_order;
            if may_move {
                assessments.sort_by(|a, b| a.covered_by.cmp(&b.covered_by));
            }
            let table_rows = assessments.iter().map(|assessment| u64::from(assessment.candidate.live_rows)).sum();
            for class in assessments.chunk_by_mut(|a, b| a.covered_by == b.covered_by) {
                let candidates = Vec::from_iter(class.iter().map(|assessment| assessment.candidate));
                let chosen = choose_by_tier(&candidates, limits, table_rows);
                class
                    .iter_mut()
                    .zip(chosen)
                    .filter(|(_, is_chosen)| !is_chosen)
                    .for_each(|(assessment, _)| assessment.covered_by = None);
            }
            assessments.retain(|assessment| assessment.covered_by.is_some() || !may_move);
        }
        // An index segment covers a fragment wholly or not at all, so only fragments with the same segments merge.
        let may_merge = |first: &Assessment, next: &Assessment| {
            first.covered_by == next.covered_by && !self.survey.dictionary_cuts.contains(&next.fragment.id())
        };
        let mut runs: Vec<_> =
            assessments.chunk_by(may_merge).filter(|run| run[0].covered_by.is_some()).map(<[_]>::to_vec).collect();
        runs.sort_by_key(|run| run[0].fragment.id());
        runs
    }

    /// New fragments get the highest ids, and so overtake any later fragment that is not rewritten.
    fn changes_order(&self, tasks: &[Task]) -> bool {
        let rewritten: HashSet<_> = tasks.iter().flat_map(|task| &task.fragments).collect();
        let ids = self.snapshot.fragments().iter().map(Fragment::id);
        !self.options.preserve_order && ids.skip_while(|id| !rewritten.contains(id)).count() > rewritten.len()
    }

    fn batch_bytes(&self) -> u64 {
        if self.migration.is_some() {
            return u64::MAX;
        }
        let index_files = self.snapshot.segments().iter().flat_map(IndexSegment::files);
        let index_bytes = index_files.map(|(_, size)| size).fold(0, u64::saturating_add);
        index_bytes.saturating_mul(DATA_BYTES_PER_INDEX_BYTE).max(SMALLEST_BATCH_BYTES)
    }

    /// Assesses every fragment, and lists the indices that keep some from being rewritten.
    fn assess_all(&self) -> Result<(Vec<Assessment<'_>>, Vec<HeldBack>)> {
        let segments = self.snapshot.segments().iter().filter(|segment| !segment.is_system());
        let (unremappable, remappable): (Vec<&IndexSegment>, Vec<_>) =
            segments.partition(|segment| self.survey.unremappable.contains(&segment.uuid()));
        let planned = &self.survey.planned_segments;
        let staying =
            remappable.iter().filter(|segment| !planned.iter().any(|task| task.replaces.contains(&segment.uuid())));
        let planned = planned.iter().map(|task| task.coverage(self.snapshot));
        let coverages: Vec<_> = staying.map(|segment| segment.coverage().clone()).chain(planned).collect();
        let excluded: HashSet<_> = self.options.excluded_fragment_ids.iter().collect();
        let mut assessments = Vec::new();
        let mut held_back = BTreeMap::<&str, usize>::new();
        // Keeping the order means giving a new id to every fragment after a rewritten one. A fragment under an index
        // that cannot be remapped must keep its id, and so it also pins all before it. That is why we go backwards.
        let mut pinned_by = None;
        for fragment in self.snapshot.fragments().iter().rev() {
            let id = fragment.id();
            let mut assessment = self.assess(fragment);
            if self.survey.done.contains(&id) {
                assessments.push(assessment);
                continue;
            }
            let blocker = unremappable.iter().find(|segment| !self.options.drop_index_coverage && segment.covers(id));
            if let Some(segment) = blocker {
                *held_back.entry(segment.name()).or_default() += 1;
            }
            pinned_by = blocker.or(pinned_by.filter(|_| self.options.preserve_order));
            if assessment.reasons.contains(&Reason::Migration) {
                if let Some(segment) = pinned_by {
                    return Err(Error::IndexInTheWay { index: segment.name().to_owned() });
                }
                if excluded.contains(&id) {
                    return Err(Error::LeftBehind { fragment: id, cause: "its exclusion" });
                }
            }
            let is_full =
                u64::from(fragment.physical_rows()) >= self.target_rows || assessment.size_bytes >= self.max_bytes;
            if pinned_by.is_none() && !excluded.contains(&id) && (assessment.candidate.must_rewrite || !is_full) {
                let covering = (0..coverages.len()).filter(|&position| coverages[position].contains(id.0));
                assessment.covered_by = Some(covering.collect());
            }
            assessments.push(assessment);
        }
        assessments.reverse();
        let describe = |(index, fragments): (&str, usize)| HeldBack { index: index.to_owned(), fragments };
        Ok((assessments, held_back.into_iter().map(describe).collect()))
    }

    fn assess<'f>(&self, fragment: &'f Fragment) -> Assessment<'f> {
        let size = self.survey.size_of(fragment);
        let exceeds_threshold = |dead: u64, all: u64| dead as f64 > self.options.threshold() * all as f64;
        let has_many_deleted = self.options.materialize_deletions != Some(false)
            && exceeds_threshold(fragment.deleted_rows().into(), fragment.physical_rows().into());
        let reasons = [
            (Reason::Migration, self.migration.is_some_and(|migration| migration.must_rewrite(fragment))),
            (Reason::Deletions, fragment.live_rows() == 0 || has_many_deleted),
            (Reason::DroppedColumns, exceeds_threshold(size.unused_bytes, size.size_bytes)),
            (Reason::Forced, self.options.force_rewrite),
        ];
        let reasons: Vec<_> = reasons.into_iter().filter_map(|(reason, holds)| holds.then_some(reason)).collect();
        let candidate = Candidate {
            live_rows: fragment.live_rows(),
            live_bytes: self.survey.live_bytes(fragment),
            must_rewrite: !reasons.is_empty(),
        };
        Assessment { fragment, size_bytes: size.size_bytes, candidate, reasons, covered_by: None }
    }

    fn task(&self, group: &[Assessment], output_rows: Vec<u32>) -> Task {
        let mut reasons: BTreeSet<_> = group.iter().flat_map(|member| member.reasons.clone()).collect();
        if group.len() > output_rows.len().max(1) || group.iter().any(|member| member.reasons.is_empty()) {
            reasons.insert(Reason::SmallFragments);
        }
        Task {
            table: self.snapshot.table().store().uri(),
            version: self.snapshot.version(),
            fingerprint: fingerprint(self.snapshot),
            // Only the planner needs the excluded ids, and a long list of them would be repeated in every task.
            options: PlanOptions { excluded_fragment_ids: Vec::new(), ..self.options.clone() },
            migration: self.migration.map(Migration::target),
            fragments: group.iter().map(|member| member.fragment.id()).collect(),
            output_rows,
            reasons: reasons.into_iter().collect(),
            source_bytes: group.iter().fold(0, |sum, member| sum.saturating_add(member.size_bytes)),
            live_bytes: group.iter().fold(0, |sum, member| sum.saturating_add(member.candidate.live_bytes)),
        }
    }
}
