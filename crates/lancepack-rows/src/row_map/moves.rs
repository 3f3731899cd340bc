//! Describes the moves of one group of fragments, and lists the rows in their new order.

use std::ops::Range;

use roaring::{RoaringBitmap, RoaringTreemap};

use super::{Permutation, Survivors};
use crate::{DeletionVector, Error, FragmentId, Result};

/// Fragments whose surviving rows became the rows of other fragments.
#[derive(Debug, Clone, PartialEq)]
pub struct RowMoves {
    /// Each old fragment, with its physical rows and those of them that did not survive.
    pub old: Vec<(FragmentId, u32, DeletionVector)>,
    /// Each new fragment, with its rows.
    pub new: Vec<(FragmentId, u32)>,
    /// The new order of the rows, if they were sorted. Otherwise they keep their order.
    pub permutation: Option<Permutation>,
}

/// The rows that one old fragment gives to one new fragment.
#[derive(Debug, Clone, PartialEq)]
pub struct Share {
    /// The position of the old fragment in [`RowMoves::old`].
    pub source: usize,
    /// Ascending ranges of the old fragment's physical rows.
    pub rows: Vec<Range<u32>>,
}

impl RowMoves {
    /// The rows of `old` that are not deleted become, in order, the rows of `new`.
    pub fn new(old: Vec<(FragmentId, u32, DeletionVector)>, new: Vec<(FragmentId, u32)>) -> Self {
        Self { old, new, permutation: None }
    }

    /// Each new fragment's rows among those of all the new ones.
    fn new_spans(&self) -> impl Iterator<Item = Range<u32>> + '_ {
        self.new.iter().scan(0, |end, (_, rows)| Some(std::mem::replace(end, *end + rows)..*end))
    }

    /// Carries one number for each row over the rewrite. `read` gives the numbers of an old fragment's physical rows,
    /// and `write` takes the numbers of each new fragment. Unless rows were sorted, only one old and one new fragment
    /// are held.
    pub fn carry_values<E: From<Error>>(
        &self,
        read: impl Fn(usize) -> Result<Vec<u64>, E>,
        mut write: impl FnMut(usize, &[u64]),
    ) -> Result<(), E> {
        let mut loaded_source = None;
        let mut loaded = Vec::new();
        let mut survivors = Vec::new();
        for (output, shares) in self.shares().enumerate() {
            for share in shares {
                if loaded_source.replace(share.source) != Some(share.source) {
                    loaded = read(share.source)?;
                }
                share.rows.iter().for_each(|rows| survivors.extend(&loaded[rows.start as usize..rows.end as usize]));
            }
            if self.permutation.is_none() {
                write(output, &std::mem::take(&mut survivors));
            }
        }
        let Some(permutation) = &self.permutation else { return Ok(()) };
        for (output, rows) in self.new_spans().enumerate() {
            let mut values = Vec::with_capacity(rows.len());
            permutation.for_each(rows, |_, position| values.push(survivors[position as usize]))?;
            write(output, &values);
        }
        Ok(())
    }

    /// Carries a set of rows over: given some survivors of each old fragment, it returns their offsets in each new one.
    pub fn carry_rows<'a>(&self, rows: impl IntoIterator<Item = &'a RoaringBitmap>) -> Result<Vec<RoaringBitmap>> {
        let mut positions = RoaringTreemap::new();
        let mut first = 0;
        for ((_, physical_rows, dropped), rows) in self.old.iter().zip(rows) {
            if !rows.is_empty() {
                let survivors = Survivors::without(dropped.offsets());
                positions.extend(
                    rows.iter().map(|row| first + u64::from(survivors.position(row).expect("the row was kept"))),
                );
            }
            first += u64::from(*physical_rows) - dropped.count();
        }
        if let Some(permutation) = self.permutation.as_ref().filter(|_| !positions.is_empty()) {
            let old = std::mem::take(&mut positions);
            permutation.for_each(0..permutation.rows(), |row, position| {
                if old.contains(position.into()) {
                    positions.insert(row.into());
                }
            })?;
        }
        let mut positions = positions.into_iter().peekable();
        let mut end = 0;
        let of_fragment = |&(_, rows): &(FragmentId, u32)| {
            let start = end;
            end += u64::from(rows);
            std::iter::from_fn(|| positions.next_if(|&position| position < end))
                .map(|position| (position - start) as u32)
                .collect()
        };
        Ok(self.new.iter().map(of_fragment).collect())
    }

    /// For each new fragment in turn, the rows that fill it. If the old rows run out, the last ones get too few.
    ///
    /// The shares are those before any permutation.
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
