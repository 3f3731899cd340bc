//! Chooses what to rewrite in a table that is kept in an order.
//!
//! Fragments that are in no run are sorted into a new one. Runs merge in tiers of size, so a table has a few, and a row
//! is rewritten a logarithmic number of times. Within a run that stays, neighbours are compacted as in any table.

use std::collections::{BTreeMap, HashSet};

use lancepack_rows::FragmentId;
use lancepack_sort::Order;

use super::assess::{Assessment, Planner, SourceBudget};
use crate::choose::Candidate;
use crate::options::DEFAULT_MAX_SORT_BYTES;
use crate::tiers::{Tiered, merge_in_tiers};
use crate::{Reason, Result, RunPlace, Task};

/// A run merges once it has at most this many times the rows of all smaller ones. Merging rewrites every column, which
/// costs far more than one more run costs a query, so this is lower than for index segments.
const TIER_RATIO: f64 = 2.0;

/// Fragments that are one run, or will be.
#[derive(Default)]
struct Part<'a> {
    unsorted: Vec<Assessment<'a>>,
    sorted: Vec<Assessment<'a>>,
    /// How many runs the sorted ones are in.
    runs: usize,
    rows: u64,
    bytes: u64,
}

impl<'a> Part<'a> {
    fn push(&mut self, member: &Assessment<'a>, is_sorted: bool) {
        self.rows += u64::from(member.candidate.live_rows);
        self.bytes = self.bytes.saturating_add(member.candidate.live_bytes);
        if is_sorted { &mut self.sorted } else { &mut self.unsorted }.push(member.clone());
    }

    fn members(&self) -> impl Iterator<Item = &Assessment<'a>> {
        self.sorted.iter().chain(&self.unsorted)
    }
}

impl Tiered for Part<'_> {
    fn rows(&self) -> u64 {
        self.rows
    }

    fn merged(parts: Vec<Self>) -> Self {
        let mut all = Self::default();
        for part in parts {
            part.unsorted.iter().for_each(|member| all.push(member, false));
            part.sorted.iter().for_each(|member| all.push(member, true));
            all.runs += part.runs;
        }
        all
    }
}

impl Planner<'_> {
    pub(super) fn choose_sorts(
        &self,
        order: &Order,
        assessments: &[Assessment],
        budget: &mut SourceBudget,
    ) -> Result<Vec<Task>> {
        let place_of =
            |member: &Assessment| RunPlace::of(member.fragment, order).filter(|_| !self.options.force_rewrite);
        let placed: Vec<_> = assessments.iter().map(|member| (member, place_of(member))).collect();
        let mut tasks = Vec::new();
        for parts in self.parts_that_may_merge(&placed) {
            // A merged run leaves room to grow, so that a second plan does not merge what a first had to keep apart.
            let fits = |parts: &[Part]| {
                self.fits_in_one_sort(parts.iter(), 2) && budget.covers(parts.iter().flat_map(Part::members))
            };
            for part in merge_in_tiers(self.pack_unsorted(parts), TIER_RATIO, fits) {
                tasks.extend(self.sort_task(order, part, budget)?);
            }
        }
        let taken: HashSet<_> = tasks.iter().flat_map(|task| task.fragments.clone()).collect();
        tasks.extend(self.compact_within_runs(&placed, &taken, budget)?);
        Ok(tasks)
    }

    /// Makes a part of each run and of each unsorted fragment. The parts in one list may merge into one run.
    fn parts_that_may_merge<'a>(&self, placed: &[(&Assessment<'a>, Option<RunPlace>)]) -> Vec<Vec<Part<'a>>> {
        // An index segment covers a fragment wholly or not at all, so only fragments with the same segments merge.
        let mut classes = BTreeMap::<&[usize], Vec<Part>>::new();
        let mut position_of_run = BTreeMap::new();
        for (member, place) in placed {
            let Some(class) = member.covered_by.as_deref() else { continue };
            let parts = classes.entry(class).or_default();
            let position = place
                .as_ref()
                .map_or(parts.len(), |place| *position_of_run.entry((class, place.run)).or_insert(parts.len()));
            if position == parts.len() {
                parts.push(Part { runs: place.is_some().into(), ..Default::default() });
            }
            parts[position].push(member, place.is_some());
        }
        let mut lists: Vec<Vec<Part>> = Vec::new();
        for (position, part) in classes.into_values().flat_map(|parts| parts.into_iter().enumerate()) {
            if position == 0 || part.members().any(|member| self.survey.dictionary_cuts.contains(&member.fragment.id()))
            {
                lists.push(Vec::new());
            }
            lists.last_mut().expect("the first part starts one").push(part);
        }
        lists
    }

    /// Whether one task could sort `times` as much as `parts` have.
    fn fits_in_one_sort<'p>(&self, parts: impl Iterator<Item = &'p Part<'p>>, times: u64) -> bool {
        let (rows, bytes) =
            parts.fold((0, 0u64), |(rows, bytes), part| (rows + part.rows, bytes.saturating_add(part.bytes)));
        rows <= self.survey.max_sort_rows.unwrap_or(u64::MAX).min(u32::MAX.into()) / times
            && bytes <= self.options.max_sort_bytes.unwrap_or(DEFAULT_MAX_SORT_BYTES) / times
    }

    /// Joins the fragments that are in no run into as few parts as can be sorted.
    fn pack_unsorted<'a>(&self, parts: Vec<Part<'a>>) -> Vec<Part<'a>> {
        let (mut runs, unsorted): (Vec<_>, Vec<_>) = parts.into_iter().partition(|part| part.runs > 0);
        for part in unsorted {
            let has_room = |last: &Part| last.runs == 0 && self.fits_in_one_sort([last, &part].into_iter(), 1);
            match runs.last_mut().filter(|last| has_room(last)) {
                Some(last) => last.push(&part.unsorted[0], false),
                None => runs.push(part),
            }
        }
        runs
    }

    /// The task that makes one run of `part`, or of as many of its unsorted fragments as the budget allows.
    fn sort_task(&self, order: &Order, part: Part, budget: &mut SourceBudget) -> Result<Option<Task>> {
        let merges_runs = part.runs > usize::from(part.unsorted.is_empty()) && budget.covers(part.members());
        let has_unsorted = !part.unsorted.is_empty();
        let mut members = if merges_runs { [part.sorted, part.unsorted].concat() } else { part.unsorted };
        members.sort_by_key(|member| member.fragment.id());
        let (affordable, left) = budget.afford(&members, self.migration.is_some())?;
        *budget = left;
        members.truncate(affordable);
        let Some(first) = members.first() else { return Ok(None) };
        let place = RunPlace { order: order.code(), run: first.fragment.id().0, rank: 0 };
        let mut task = self.task_that_sorts(&members, place);
        task.reasons.retain(|reason| *reason != Reason::SmallFragments);
        task.reasons.extend(has_unsorted.then_some(Reason::Unsorted));
        task.reasons.extend(merges_runs.then_some(Reason::SortedRuns));
        Ok(Some(task))
    }

    fn task_that_sorts(&self, members: &[Assessment], place: RunPlace) -> Task {
        // Any row may go to any output, so all count as equally wide.
        let all = Candidate {
            live_rows: members.iter().map(|member| member.candidate.live_rows).sum(),
            live_bytes: members.iter().fold(0, |sum, member| sum.saturating_add(member.candidate.live_bytes)),
            must_rewrite: true,
        };
        let task = self.task(members, self.size_limits().output_rows(&[all]));
        Task { place: Some(place), sorts: all.live_rows > 0, ..task }
    }

    /// Merges small fragments and drops deleted rows in the runs that stay. `taken` are the fragments that a sort
    /// rewrites.
    fn compact_within_runs(
        &self,
        placed: &[(&Assessment, Option<RunPlace>)],
        taken: &HashSet<FragmentId>,
        budget: &mut SourceBudget,
    ) -> Result<Vec<Task>> {
        let mut sorted: Vec<_> = placed.iter().filter_map(|(member, place)| Some((*member, place.as_ref()?))).collect();
        sorted.sort_by_key(|(_, place)| (place.run, place.rank));
        let is_candidate = |member: &Assessment| member.is_candidate() && !taken.contains(&member.fragment.id());
        let may_merge = |(first, before): &(&Assessment, &RunPlace), (next, after): &(&Assessment, &RunPlace)| {
            before.run == after.run && is_candidate(first) && is_candidate(next) && self.may_merge(first, next)
        };
        let mut tasks = Vec::new();
        for neighbours in sorted.chunk_by(may_merge).filter(|neighbours| is_candidate(neighbours[0].0)) {
            let members = Vec::from_iter(neighbours.iter().map(|(member, _)| (*member).clone()));
            for group in self.affordable_groups(&members, false, budget)? {
                let place = neighbours[group.start].1.clone();
                let mut members = members[group].to_vec();
                // Readers take the rows of a rewrite that has no permutation to be in order of old fragment id.
                tasks.push(if members.is_sorted_by_key(|member| member.fragment.id()) {
                    Task { place: Some(place), ..self.task_that_merges(&members) }
                } else {
                    members.sort_by_key(|member| member.fragment.id());
                    self.task_that_sorts(&members, place)
                });
            }
        }
        Ok(tasks)
    }
}
