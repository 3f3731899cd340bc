//! Merges sorted runs into one sequence.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use super::held::{Held, Prefix, prefix_of};
use super::runs::RunReader;
use crate::Result;

#[derive(Debug)]
pub(super) enum Run {
    /// Sorted records, and how many of them the merge has read.
    Memory(Held, usize),
    Disk(RunReader),
}

/// The records of one [`Sorter`](crate::Sorter) or more, in order.
#[derive(Debug)]
pub struct Sorted {
    heads: BinaryHeap<Reverse<Head>>,
    runs: Vec<Run>,
}

/// The next key of a run. Of equal keys, that of the older run comes first.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    prefix: Prefix,
    key: Vec<u8>,
    run: usize,
}

impl Head {
    /// Moves to the next record of its run, and returns whether there was one.
    fn advance(&mut self, runs: &mut [Run]) -> Result<bool> {
        let is_compared = runs.len() > 1;
        let key = match &mut runs[self.run] {
            Run::Memory(held, reached) => held.get(std::mem::replace(reached, *reached + 1)).map(|(key, _)| key),
            Run::Disk(reader) => reader.next_key()?,
        };
        if let Some(key) = key.filter(|_| is_compared) {
            self.prefix = prefix_of(key);
            key.clone_into(&mut self.key);
        }
        Ok(key.is_some())
    }
}

impl Sorted {
    /// Merges `runs`, which are given oldest first.
    pub(super) fn new(runs: Vec<Run>) -> Result<Self> {
        let mut sorted = Self { heads: BinaryHeap::new(), runs };
        for run in 0..sorted.runs.len() {
            let mut head = Head { run, ..Default::default() };
            if head.advance(&mut sorted.runs)? {
                sorted.heads.push(Reverse(head));
            }
        }
        sorted.load_next().map(|()| sorted)
    }

    /// The key and the value of the next record, unless all have been read.
    #[inline]
    pub fn peek(&self) -> Option<(&[u8], &[u8])> {
        match &self.runs[self.heads.peek()?.0.run] {
            Run::Memory(held, reached) => held.get(reached - 1),
            Run::Disk(reader) => Some(reader.record()),
        }
    }

    /// Moves past the next record.
    pub fn advance(&mut self) -> Result<()> {
        if let Some(mut head) = self.heads.peek_mut()
            && !head.0.advance(&mut self.runs)?
        {
            PeekMut::pop(head);
        }
        self.load_next()
    }

    fn load_next(&mut self) -> Result<()> {
        match self.heads.peek().map(|head| &mut self.runs[head.0.run]) {
            Some(Run::Disk(reader)) => reader.load(),
            _ => Ok(()),
        }
    }
}
