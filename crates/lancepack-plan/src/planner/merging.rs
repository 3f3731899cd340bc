//! Chooses the neighbours to merge in a rewrite that keeps the order of their rows.

use std::ops::Range;

use super::assess::{Assessment, Planner, SourceBudget};
use crate::choose::Candidate;
use crate::tiers::choose_by_tier;
use crate::{Result, Task};

/// Which small fragments merge.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Policy {
    Neighbours,
    Tiers,
}

fn candidates(members: &[Assessment]) -> Vec<Candidate> {
    members.iter().map(|member| member.candidate).collect()
}

impl Planner<'_> {
    pub(super) fn choose_merges(
        &self,
        policy: Policy,
        assessments: &[Assessment],
        budget: &mut SourceBudget,
    ) -> Result<Vec<Task>> {
        let mut tasks = Vec::new();
        for members in self.neighbourhoods(policy, assessments) {
            let groups = self.affordable_groups(&members, policy == Policy::Tiers, budget)?;
            tasks.extend(groups.into_iter().map(|group| self.task_that_merges(&members[group])));
        }
        Ok(tasks)
    }

    /// The groups to rewrite among neighbours, within the budget. Without `takes_all`, only merges that pay are chosen.
    pub(super) fn affordable_groups(
        &self,
        members: &[Assessment],
        takes_all: bool,
        budget: &mut SourceBudget,
    ) -> Result<Vec<Range<usize>>> {
        let candidates = candidates(members);
        let limits = self.size_limits();
        let mut groups = Vec::new();
        for group in if takes_all { limits.groups_of_all(&candidates) } else { limits.groups(&candidates) } {
            let (affordable, left) = budget.afford(&members[group.clone()], self.migration.is_some())?;
            if affordable > 1 || (affordable == 1 && candidates[group.start].must_rewrite) {
                *budget = left;
                groups.push(group.start..group.start + affordable);
            }
        }
        Ok(groups)
    }

    pub(super) fn task_that_merges(&self, members: &[Assessment]) -> Task {
        self.task(members, self.size_limits().output_rows(&candidates(members)))
    }

    /// The lists of fragments that may merge with each other, in scan order. In tiers, every listed fragment merges.
    fn neighbourhoods<'f>(&self, policy: Policy, assessments: &[Assessment<'f>]) -> Vec<Vec<Assessment<'f>>> {
        let mut assessments = assessments.to_vec();
        assessments.iter_mut().filter(|assessment| !assessment.is_candidate()).for_each(|full| full.covered_by = None);
        if policy == Policy::Tiers {
            let may_move = !self.options.preserve_order;
            if may_move {
                assessments.sort_by(|a, b| a.covered_by.cmp(&b.covered_by));
            }
            let table_rows = assessments.iter().map(|assessment| u64::from(assessment.candidate.live_rows)).sum();
            for class in assessments.chunk_by_mut(|a, b| a.covered_by == b.covered_by) {
                let candidates = candidates(class);
                let chosen = choose_by_tier(&candidates, &self.size_limits(), table_rows);
                let waiting = class.iter_mut().zip(chosen).filter(|(_, is_chosen)| !is_chosen);
                waiting.for_each(|(assessment, _)| assessment.covered_by = None);
            }
            assessments.retain(|assessment| assessment.covered_by.is_some() || !may_move);
        }
        let neighbours = assessments.chunk_by(|first, next| self.may_merge(first, next));
        let mut neighbourhoods: Vec<_> =
            neighbours.filter(|members| members[0].covered_by.is_some()).map(<[_]>::to_vec).collect();
        neighbourhoods.sort_by_key(|members| members[0].fragment.id());
        neighbourhoods
    }

    /// An index segment covers a fragment wholly or not at all, so only fragments with the same segments merge.
    pub(super) fn may_merge(&self, first: &Assessment, next: &Assessment) -> bool {
        first.covered_by == next.covered_by && !self.survey.dictionary_cuts.contains(&next.fragment.id())
    }
}
