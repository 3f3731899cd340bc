//! Describes the moves of one group of fragments, and lists the rows in their new order.

use std::ops::Range;

use crate::{DeletionVector, FragmentId};

/// Fragments whose surviving rows, in order, became the rows of other fragments.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct RowMoves {
    /// Each old fragment, with its physical rows and those of them that did not survive.
    pub old: Vec<(FragmentId, u32, DeletionVector)>,
    /// Each new fragment, with its rows.
    pub new: Vec<(FragmentId, u32)>,
}

/// The rows that one old fragment gives to one new fragment.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Share {
    /// The position of the old fragment in [`RowMoves::old`].
    pub source: usize,
    /// Ascending ranges of its physical rows.
    pub rows: Vec<Range<u32>>,
}

impl RowMoves {
    /// The rows of `old` that are not deleted become, in order, the rows of `new`.
    pub fn new(old: Vec<(FragmentId, u32, DeletionVector)>, new: Vec<(FragmentId, u32)>) -> Self {
        Self { old, new }
    }

    /// For each new fragment in turn, the rows that fill it. If the old rows run out, the last ones get too few.
    pub fn shares(&self) -> impl Iterator<Item = Vec<Share>> + Send + '_ {
        let sources = self.old.iter().enumerate();
        let mut runs = sources
            .flat_map(|(source, (_, rows, dropped))| dropped.live_ranges(*rows).map(move |run| (source, run)))
            .peekable();
        self.new.iter().map(move |&(_, mut room)| {
            let mut shares: Vec<Share> = Vec::new();
            while room > 0
                && let Some((source, run)) = runs.peek_mut()
            {
                let taken = run.start..run.end.min(run.start.saturating_add(room));
                run.start = taken.end;
                room -= taken.end - taken.start;
                match shares.last_mut().filter(|last| last.source == *source) {
                    Some(last) => last.rows.push(taken),
                    None => shares.push(Share { source: *source, rows: vec![taken] }),
                }
                runs.next_if(|(_, run)| run.is_empty());
            }
            shares
        })
    }
}
