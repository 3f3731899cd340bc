//! The limits on how much one plan reads.

use super::assess::Assessment;
use crate::{BudgetMode, Error, PlanOptions, Result};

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
