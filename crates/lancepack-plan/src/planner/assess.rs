//! What the planner works out about each fragment, how it describes a group as a task, and how much it may read.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use lancepack_table::{Fragment, IndexSegment, Metadata, Migration};

use crate::choose::{Candidate, SizeLimits};
use crate::task_file::fingerprint;
use crate::{BudgetMode, Error, HeldBack, PlanOptions, Reason, Result, Survey, Task};

/// Below this size a fragment costs a read more to open than to fetch, so merging it pays even if a tag keeps its files.
const SMALL_BYTES: u64 = 1 << 20;

pub(super) struct Planner<'a> {
    pub table: &'a Metadata,
    pub survey: &'a Survey,
    pub options: PlanOptions,
    pub migration: Option<Migration>,
    pub target_rows: u64,
    pub max_bytes: u64,
}

/// What the planner has worked out about one fragment.
#[derive(Clone)]
pub(super) struct Assessment<'a> {
    pub fragment: &'a Fragment,
    pub size_bytes: u64,
    pub candidate: Candidate,
    /// Why the fragment has to be rewritten, whatever its neighbours.
    pub reasons: Vec<Reason>,
    /// The positions of the index segments that cover the fragment, or `None` if it must stay as it is.
    pub covered_by: Option<Vec<usize>>,
    is_full: bool,
}

impl Assessment<'_> {
    /// Whether the fragment may take part in a compaction that keeps the order of rows.
    pub(super) fn is_candidate(&self) -> bool {
        self.covered_by.is_some() && (self.candidate.must_rewrite || !self.is_full)
    }
}

impl Planner<'_> {
    /// Assesses every fragment, and lists the indices that keep some from being rewritten.
    pub(super) fn assess_all(&self) -> Result<(Vec<Assessment<'_>>, Vec<HeldBack>)> {
        let segments = self.table.segments().iter().filter(|segment| !segment.is_system());
        let (unremappable, remappable): (Vec<&IndexSegment>, Vec<_>) =
            segments.partition(|segment| self.survey.unremappable.contains(&segment.uuid()));
        let planned = &self.survey.planned_segments;
        let staying =
            remappable.iter().filter(|segment| !planned.iter().any(|task| task.replaces.contains(&segment.uuid())));
        let planned = planned.iter().map(|task| task.coverage(self.table));
        let coverages: Vec<_> = staying.map(|segment| segment.coverage().clone()).chain(planned).collect();
        let excluded: HashSet<_> = self.options.excluded_fragment_ids.iter().collect();
        let mut assessments = Vec::new();
        let mut held_back = BTreeMap::<&str, usize>::new();
        // Keeping the order means giving a new id to every fragment after a rewritten one. A fragment under an index
        // that cannot be remapped must keep its id, and so it also pins all before it. That is why we go backwards.
        let mut pinned_by = None;
        for fragment in self.table.fragments().iter().rev() {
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
            if pinned_by.is_none() && !excluded.contains(&id) {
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
        let live_bytes = self.survey.live_bytes(fragment);
        // A rewrite frees no disk while a tag or a branch keeps the old files, so then it has to pay in reads.
        let is_pinned =
            self.survey.pinned.contains_key(&fragment.id()) && fragment.deleted_rows() < fragment.live_rows();
        let frees_deleted = self.options.materialize_deletions != Some(false) && !is_pinned;
        let managed = size.managed;
        let deleted_bytes = size.deleted_bytes.unwrap_or(0).saturating_add(managed.dead_file_bytes);
        let kept_bytes = live_bytes.saturating_add(managed.live_bytes).saturating_add(managed.trapped_bytes);
        let has_many_deleted = frees_deleted
            && (exceeds_threshold(fragment.deleted_rows().into(), fragment.physical_rows().into())
                || exceeds_threshold(deleted_bytes, deleted_bytes.saturating_add(kept_bytes)));
        let reasons = [
            (Reason::Migration, self.migration.is_some_and(|migration| migration.must_rewrite(fragment))),
            (Reason::Deletions, fragment.live_rows() == 0 || has_many_deleted),
            (Reason::DroppedColumns, !is_pinned && exceeds_threshold(size.unused_bytes, size.size_bytes)),
            (Reason::DeadBlobs, frees_deleted && exceeds_threshold(managed.trapped_bytes, kept_bytes)),
            (Reason::Forced, self.options.force_rewrite),
        ];
        let reasons: Vec<_> = reasons.into_iter().filter_map(|(reason, holds)| holds.then_some(reason)).collect();
        let candidate = Candidate { live_rows: fragment.live_rows(), live_bytes, must_rewrite: !reasons.is_empty() };
        let full_bytes = self.options.min_bytes_per_file.unwrap_or(self.max_bytes);
        let full_bytes = if is_pinned { full_bytes.min(SMALL_BYTES) } else { full_bytes };
        let is_full = u64::from(fragment.physical_rows()) >= self.target_rows || size.size_bytes >= full_bytes;
        Assessment { fragment, size_bytes: size.size_bytes, candidate, reasons, covered_by: None, is_full }
    }

    pub(super) fn size_limits(&self) -> SizeLimits {
        SizeLimits::new(self.target_rows, self.max_bytes)
    }

    pub(super) fn task(&self, group: &[Assessment], output_rows: Vec<u32>) -> Task {
        let mut reasons: BTreeSet<_> = group.iter().flat_map(|member| member.reasons.clone()).collect();
        if group.len() > output_rows.len().max(1) || group.iter().any(|member| member.reasons.is_empty()) {
            reasons.insert(Reason::SmallFragments);
        }
        let (mut source_bytes, mut live_bytes) = (0u64, 0u64);
        for member in group {
            let managed = self.survey.size_of(member.fragment).managed;
            let (copied, released) = match reasons.contains(&Reason::DeadBlobs) {
                true => (managed.live_bytes, managed.live_bytes.saturating_add(managed.dead_bytes())),
                false => (0, managed.dead_file_bytes),
            };
            source_bytes = source_bytes.saturating_add(member.size_bytes).saturating_add(released);
            live_bytes = live_bytes.saturating_add(member.candidate.live_bytes).saturating_add(copied);
        }
        Task {
            table: self.table.uri().to_owned(),
            name: (self.table.name() != self.table.uri()).then(|| self.table.name().to_owned()),
            version: self.table.version(),
            fingerprint: fingerprint(self.table),
            // Only the planner needs the excluded ids, and a long list of them would be repeated in every task.
            options: PlanOptions { excluded_fragment_ids: Vec::new(), ..self.options.clone() },
            migration: self.migration.map(Migration::target),
            fragments: group.iter().map(|member| member.fragment.id()).collect(),
            output_rows,
            place: None,
            sorts: false,
            reasons: reasons.into_iter().collect(),
            source_bytes,
            live_bytes,
        }
    }
}

/// How much more the plan may read. `None` means no limit.
#[derive(Clone, Copy, Default)]
pub(super) struct SourceBudget {
    fragments: Option<u64>,
    rows: Option<u64>,
    bytes: Option<u64>,
    /// Whether the next task is admitted whatever it reads, as the first is under a soft budget.
    may_overrun: bool,
}

impl SourceBudget {
    const EXHAUSTED: Self = Self { fragments: Some(0), rows: None, bytes: None, may_overrun: false };

    pub(super) fn of(options: &PlanOptions) -> Self {
        Self {
            fragments: options.max_source_fragments,
            rows: options.max_source_rows,
            bytes: options.max_source_bytes,
            may_overrun: options.source_budget_mode == Some(BudgetMode::Soft),
        }
    }

    pub(super) fn is_limited(self) -> bool {
        self.fragments.or(self.rows).or(self.bytes).is_some()
    }

    /// What is left after reading `bytes` of one more fragment, if that fits.
    fn after(self, fragment: &Assessment, bytes: u64) -> Option<Self> {
        let spend = |left: Option<u64>, cost| left.map_or(Some(None), |left| left.checked_sub(cost).map(Some));
        Some(Self {
            fragments: spend(self.fragments, 1)?,
            rows: spend(self.rows, fragment.candidate.live_rows.into())?,
            bytes: spend(self.bytes, bytes)?,
            may_overrun: false,
        })
    }

    pub(super) fn covers<'a>(self, mut fragments: impl Iterator<Item = &'a Assessment<'a>>) -> bool {
        fragments.try_fold(self, |left, next| left.after(next, next.size_bytes)).is_some()
    }

    /// How many of the leading `fragments` fit, and what is left after those. A migration needs them all.
    pub(super) fn afford(self, fragments: &[Assessment], is_migration: bool) -> Result<(usize, Self)> {
        let mut left = self;
        for (count, next) in fragments.iter().enumerate() {
            left = match left.after(next, next.size_bytes) {
                Some(left) => left,
                None if self.may_overrun => return Ok((fragments.len(), Self::EXHAUSTED)),
                None if is_migration => {
                    return Err(Error::LeftBehind { fragment: next.fragment.id(), cause: "a limit on the sources" });
                }
                None => return Ok((count, left)),
            };
        }
        Ok((fragments.len(), left))
    }

    /// Spends what it takes to read `bytes` of one fragment, if that fits.
    pub(super) fn spend(&mut self, fragment: &Assessment, bytes: u64) -> bool {
        let left = self.after(fragment, bytes).or(self.may_overrun.then_some(Self::EXHAUSTED));
        left.map(|left| *self = left).is_some()
    }
}
