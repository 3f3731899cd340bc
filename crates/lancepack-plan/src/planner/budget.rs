//! The limits on how much one plan reads.

use super::assess::Assessment;
use crate::{Error, PlanOptions, Result};

/// How much more the plan may read. `None` means no limit.
#[derive(Clone, Copy)]
pub(super) struct SourceBudget {
    fragments: Option<u64>,
    rows: Option<u64>,
    bytes: Option<u64>,
}

impl SourceBudget {
    pub(super) fn of(options: &PlanOptions) -> Self {
        Self { fragments: options.max_source_fragments, rows: options.max_source_rows, bytes: options.max_source_bytes }
    }

    /// What is left after reading one more fragment, if that fits.
    fn after(self, fragment: &Assessment) -> Option<Self> {
        let spend = |left: Option<u64>, cost| left.map_or(Some(None), |left| left.checked_sub(cost).map(Some));
        Some(Self {
            fragments: spend(self.fragments, 1)?,
            rows: spend(self.rows, fragment.candidate.live_rows.into())?,
            bytes: spend(self.bytes, fragment.size_bytes)?,
        })
    }

    pub(super) fn covers<'a>(self, mut fragments: impl Iterator<Item = &'a Assessment<'a>>) -> bool {
        fragments.try_fold(self, Self::after).is_some()
    }

    /// How many of the leading `fragments` fit, and what is left after those. A migration needs them all.
    pub(super) fn afford(mut self, fragments: &[Assessment], is_migration: bool) -> Result<(usize, Self)> {
        for (count, next) in fragments.iter().enumerate() {
            self = match self.after(next) {
                Some(left) => left,
                None if is_migration => {
                    return Err(Error::LeftBehind { fragment: next.fragment.id(), cause: "a limit on the sources" });
                }
                None => return Ok((count, self)),
            };
        }
        Ok((fragments.len(), self))
    }
}
