//! The order that a sort gives to the rows of a group.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use lancepack_store::{SpillFile, Workers};

use crate::Result;

const POSITION_BYTES: usize = size_of::<u32>();
/// How many positions are read from a spill file at a time.
const READ_POSITIONS: u32 = 1 << 16;

/// For each row of a group's new fragments, its position among the survivors of the old ones. Clones share it.
///
/// A permutation has every position exactly once. A long permutation is in a spill file, since a table without indices
/// may never read it.
#[derive(Debug, Clone)]
pub struct Permutation(Arc<Positions>);

/// Little-endian numbers: those in the file, and then those in memory.
#[derive(Debug, Default)]
struct Positions {
    spilled: Option<SpillFile>,
    rest: Vec<u8>,
}

/// Collects a [`Permutation`], one position after another.
#[derive(Debug)]
pub struct PermutationBuilder {
    positions: Positions,
    workers: Workers,
    count: u32,
    /// Each position adds its hash and takes away that of its row, so this is zero if none is missing or repeated.
    balance: u64,
}

impl PermutationBuilder {
    /// A builder that holds at most one page of `workers` in memory, and spills the rest.
    pub fn new(workers: &Workers) -> Self {
        Self { positions: Positions::default(), workers: workers.clone(), count: 0, balance: 0 }
    }

    /// Says where the next row came from.
    pub fn push(&mut self, position: u32) -> Result<()> {
        let hash = |number: u32| foldhash::quality::FixedState::default().hash_one(number);
        self.balance = self.balance.wrapping_add(hash(position)).wrapping_sub(hash(self.count));
        self.count += 1;
        let Positions { spilled, rest } = &mut self.positions;
        rest.extend(position.to_le_bytes());
        if rest.len() as u64 >= self.workers.page_bytes() {
            let file = spilled.take().map_or_else(|| self.workers.spill_directory().create(), Ok)?;
            spilled.insert(file).append(rest)?;
            rest.clear();
        }
        Ok(())
    }

    /// Panics if a position is missing or repeated, since a commit would then lose a row.
    pub fn finish(self) -> Permutation {
        assert_eq!(self.balance, 0, "a sort keeps every row once");
        Permutation(Arc::new(self.positions))
    }
}

impl Permutation {
    /// Parses what [`to_bytes`](Self::to_bytes) gave, unless it has a position twice or one that is out of range.
    pub fn from_bytes(bytes: Vec<u8>) -> Option<Self> {
        let (positions, []) = bytes.as_chunks::<POSITION_BYTES>() else { return None };
        let mut is_seen = vec![false; u32::try_from(positions.len()).ok()? as usize];
        let is_new = |position: &[u8; POSITION_BYTES]| {
            is_seen.get_mut(u32::from_le_bytes(*position) as usize).is_some_and(|seen| !std::mem::replace(seen, true))
        };
        positions.iter().all(is_new).then(|| Self(Arc::new(Positions { spilled: None, rest: bytes })))
    }

    /// Each position as four little-endian bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.bytes_of(0..self.rows())
    }

    /// How many rows the permutation orders.
    pub fn rows(&self) -> u32 {
        ((self.spilled_bytes() + self.0.rest.len()) / POSITION_BYTES) as u32
    }

    fn spilled_bytes(&self) -> usize {
        self.0.spilled.as_ref().map_or(0, |file| file.size_bytes() as usize)
    }

    fn bytes_of(&self, rows: Range<u32>) -> Result<Vec<u8>> {
        let [start, end] = [rows.start, rows.end].map(|row| row as usize * POSITION_BYTES);
        let spilled_bytes = self.spilled_bytes();
        let mut bytes = vec![0; end.min(spilled_bytes).saturating_sub(start)];
        if let Some(file) = &self.0.spilled {
            file.read(start as u64, &mut bytes)?;
        }
        bytes.extend(&self.0.rest[start.saturating_sub(spilled_bytes)..end.saturating_sub(spilled_bytes)]);
        Ok(bytes)
    }

    /// Calls `visit` with each of the new `rows` and its old position, in order.
    pub fn for_each(&self, rows: Range<u32>, mut visit: impl FnMut(u32, u32)) -> Result<()> {
        for first in rows.clone().step_by(READ_POSITIONS as usize) {
            let rows = first..rows.end.min(first.saturating_add(READ_POSITIONS));
            let bytes = self.bytes_of(rows.clone())?;
            rows.zip(bytes.as_chunks().0).for_each(|(row, position)| visit(row, u32::from_le_bytes(*position)));
        }
        Ok(())
    }

    /// The new row of each old position.
    pub(super) fn inverse(&self) -> Result<Vec<u32>> {
        let mut rows = vec![0; self.rows() as usize];
        self.for_each(0..self.rows(), |row, position| rows[position as usize] = row)?;
        Ok(rows)
    }
}

impl PartialEq for Permutation {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || matches!((self.to_bytes(), other.to_bytes()), (Ok(a), Ok(b)) if a == b)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_permutation_that_was_spilled_in_part_reads_back_whole() {
        const ROWS: u32 = 600_001;
        let position = |row: u32| (u64::from(row) * 7919 % u64::from(ROWS)) as u32;
        let mut builder = PermutationBuilder::new(&Workers::new(1, 64 << 20).unwrap());
        (0..ROWS).for_each(|row| builder.push(position(row)).unwrap());
        let permutation = builder.finish();
        assert!(permutation.spilled_bytes() > 0 && !permutation.0.rest.is_empty());
        assert!(permutation.inverse().unwrap().into_iter().map(position).eq(0..ROWS));
        assert!(Permutation::from_bytes(permutation.to_bytes().unwrap()) == Some(permutation));
    }

    #[test]
    fn bytes_that_would_lose_a_row_are_refused() {
        let parse =
            |positions: &[u32]| Permutation::from_bytes(positions.iter().flat_map(|n| n.to_le_bytes()).collect());
        assert_eq!(
            [&[1, 0, 2], &[1, 1, 2], &[1, 0, 3]].map(|positions| parse(positions).is_some()),
            [true, false, false]
        );
        assert!(Permutation::from_bytes(vec![0; 5]).is_none());
    }
}
