//! Sorted runs of records on disk, and their merge into one sequence.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;
use std::sync::Arc;

use super::held::{Held, Prefix, prefix_of};
use crate::{Result, SpillFile};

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

/// How much of each run a merge holds.
pub(super) const READ_BYTES: usize = 32 << 10;
const WRITE_BYTES: usize = 256 << 10;
const HEADER_BYTES: usize = 2 * size_of::<u32>();

/// Runs of about one size. The runs share one file, so that a large sort does not run out of file descriptors.
#[derive(Debug)]
pub(super) struct Level {
    file: SpillFile,
    run_ends: Vec<u64>,
    unwritten: Vec<u8>,
}

impl Level {
    pub(super) fn new(file: SpillFile) -> Self {
        Self { file, run_ends: Vec::new(), unwritten: Vec::new() }
    }

    pub(super) fn run_count(&self) -> usize {
        self.run_ends.len()
    }

    /// Adds a record to the last run.
    pub(super) fn push(&mut self, (key, value): (&[u8], &[u8])) -> Result<()> {
        for part in [key, value] {
            self.unwritten.extend((part.len() as u32).to_le_bytes());
        }
        for part in [key, value] {
            let (buffered, direct) = part.split_at(part.len().min(WRITE_BYTES));
            self.unwritten.extend_from_slice(buffered);
            if self.unwritten.len() >= WRITE_BYTES {
                self.file.append(&self.unwritten)?;
                self.file.append(direct)?;
                self.unwritten.clear();
            }
        }
        Ok(())
    }

    /// Adds the merge of `runs` as one run.
    pub(super) fn push_merged(&mut self, runs: Vec<Run>) -> Result<()> {
        let mut merged = Sorted::new(runs)?;
        while let Some(record) = merged.peek() {
            self.push(record)?;
            merged.advance()?;
        }
        self.end_run()
    }

    pub(super) fn end_run(&mut self) -> Result<()> {
        self.file.append(&std::mem::take(&mut self.unwritten))?;
        self.run_ends.push(self.file.size_bytes());
        Ok(())
    }

    /// A reader for each run, oldest first.
    pub(super) fn into_readers(self) -> impl Iterator<Item = RunReader> {
        let file = Arc::new(self.file);
        let mut start = 0;
        self.run_ends.into_iter().map(move |end| RunReader {
            file: file.clone(),
            unread: std::mem::replace(&mut start, end)..end,
            buffer: Vec::new(),
            start: 0,
            key_bytes: 0,
            record_bytes: 0,
        })
    }
}

/// Walks through one run. A value is read only on request, since a merge could not hold a huge one for each run.
#[derive(Debug)]
pub(super) struct RunReader {
    file: Arc<SpillFile>,
    unread: Range<u64>,
    buffer: Vec<u8>,
    /// Where the current record starts in the buffer.
    start: usize,
    key_bytes: usize,
    record_bytes: usize,
}

impl RunReader {
    /// Makes the buffer hold the first `bytes` of the current record.
    #[inline]
    fn fill(&mut self, bytes: usize) -> Result<()> {
        if self.start + bytes <= self.buffer.len() { Ok(()) } else { self.read_more(bytes) }
    }

    fn read_more(&mut self, bytes: usize) -> Result<()> {
        let kept = self.buffer.len() - self.start;
        let more = ((bytes.max(READ_BYTES) - kept) as u64).min(self.unread.end - self.unread.start) as usize;
        self.buffer.copy_within(std::mem::take(&mut self.start).., 0);
        self.buffer.resize(kept + more, 0);
        self.buffer.shrink_to(READ_BYTES);
        self.file.read(self.unread.start, &mut self.buffer[kept..])?;
        self.unread.start += more as u64;
        Ok(())
    }

    /// Moves to the first record, or on from one that has been [loaded](Self::load), and returns its key.
    pub(super) fn next_key(&mut self) -> Result<Option<&[u8]>> {
        self.start += std::mem::take(&mut self.record_bytes);
        if self.start == self.buffer.len() && self.unread.is_empty() {
            self.buffer = Vec::new();
            return Ok(None);
        }
        self.fill(HEADER_BYTES)?;
        let (lengths, _) = self.buffer[self.start..].as_chunks();
        self.key_bytes = u32::from_le_bytes(lengths[0]) as usize;
        self.record_bytes = HEADER_BYTES + self.key_bytes + u32::from_le_bytes(lengths[1]) as usize;
        self.fill(HEADER_BYTES + self.key_bytes)?;
        Ok(Some(&self.buffer[self.start + HEADER_BYTES..][..self.key_bytes]))
    }

    pub(super) fn load(&mut self) -> Result<()> {
        self.fill(self.record_bytes)
    }

    /// The key and the value of the record that has been loaded.
    pub(super) fn record(&self) -> (&[u8], &[u8]) {
        self.buffer[self.start + HEADER_BYTES..self.start + self.record_bytes].split_at(self.key_bytes)
    }
}
