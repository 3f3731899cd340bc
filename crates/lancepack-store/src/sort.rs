//! The external sort: records of bytes, sorted within a budget of memory.
//!
//! What does not fit is written in sorted runs to temporary files. Those have no name, so a killed process leaves
//! none behind.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use crate::{Error, Result};

/// This many runs of one size are merged into one, which bounds the open files and their buffers.
const RUNS_PER_MERGE: usize = 32;
const BUFFER_BYTES: usize = 32 << 10;
/// Sorting needs room for up to one more copy of each record's place.
const OVERHEAD_BYTES: usize = 2 * size_of::<Place>();

/// Gathers records, each a key and a value, to return them in the order of their keys. Equal keys keep their order.
#[derive(Debug)]
pub struct Sorter {
    budget_bytes: usize,
    held: Held,
    /// The runs on disk, oldest first, each with how often its records have been merged.
    runs: Vec<(File, u32)>,
}

/// The records of a [`Sorter`], in order.
#[derive(Debug)]
pub struct Sorted {
    /// If nothing was spilled, the records and the position of the next.
    held: Held,
    position: usize,
    /// Otherwise the next record of each run.
    heads: BinaryHeap<Reverse<Head>>,
    runs: Vec<BufReader<File>>,
}

/// Records in memory.
#[derive(Debug, Default)]
struct Held {
    bytes: Vec<u8>,
    places: Vec<Place>,
}

#[derive(Debug, Clone, Copy)]
struct Place {
    /// The key's first bytes, which decide most comparisons without a look at the rest.
    prefix: u64,
    start: usize,
    key_bytes: u32,
    value_bytes: u32,
}

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    key: Vec<u8>,
    run: usize,
    value: Vec<u8>,
}

fn failure(error: io::Error) -> Error {
    let file = format!("a temporary file in {} (TMPDIR names another directory)", std::env::temp_dir().display());
    Error::Storage { file, cause: error.to_string() }
}

impl Place {
    fn record<'a>(&self, bytes: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let (key, rest) = bytes[self.start..].split_at(self.key_bytes as usize);
        (key, &rest[..self.value_bytes as usize])
    }
}

impl Held {
    fn sorted(mut self) -> Sorted {
        let bytes = &self.bytes;
        self.places.sort_by(|a, b| {
            a.prefix.cmp(&b.prefix).then_with(|| match a.key_bytes.max(b.key_bytes) {
                ..=8 => a.key_bytes.cmp(&b.key_bytes),
                _ => a.record(bytes).0.cmp(b.record(bytes).0),
            })
        });
        Sorted { held: self, position: 0, heads: BinaryHeap::new(), runs: Vec::new() }
    }
}

impl Sorter {
    /// A sorter that holds about `budget_bytes` at most.
    pub fn new(budget_bytes: u64) -> Self {
        Self { budget_bytes: budget_bytes.try_into().unwrap_or(usize::MAX), held: Held::default(), runs: Vec::new() }
    }

    /// Adds a record. Its key and its value must each be under 4 GiB.
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let length = |bytes: &[u8]| u32::try_from(bytes.len()).expect("a record is under 4 GiB");
        let mut prefix = [0; 8];
        prefix.iter_mut().zip(key).for_each(|(to, from)| *to = *from);
        let Held { bytes, places } = &mut self.held;
        let prefix = u64::from_be_bytes(prefix);
        places.push(Place { prefix, start: bytes.len(), key_bytes: length(key), value_bytes: length(value) });
        bytes.extend_from_slice(key);
        bytes.extend_from_slice(value);
        if bytes.len() + OVERHEAD_BYTES * places.len() >= self.budget_bytes {
            self.spill().map_err(failure)?;
        }
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        self.runs.push((std::mem::take(&mut self.held).sorted().write()?, 0));
        while let Some(first) = self.runs.len().checked_sub(RUNS_PER_MERGE)
            && self.runs[first].1 == self.runs[self.runs.len() - 1].1
        {
            let merges = self.runs[first].1 + 1;
            let merged = Sorted::merging(self.runs.split_off(first))?.write()?;
            self.runs.push((merged, merges));
        }
        Ok(())
    }

    /// Sorts what was added.
    pub fn finish(mut self) -> Result<Sorted> {
        if self.runs.is_empty() {
            return Ok(self.held.sorted());
        }
        self.spill().and_then(|()| Sorted::merging(self.runs)).map_err(failure)
    }
}

impl Head {
    /// Reads the next record of its run, and returns whether there was one.
    fn read(&mut self, run: &mut BufReader<File>) -> io::Result<bool> {
        if run.fill_buf()?.is_empty() {
            return Ok(false);
        }
        for part in [&mut self.key, &mut self.value] {
            let mut length = [0; 4];
            run.read_exact(&mut length)?;
            part.resize(u32::from_le_bytes(length) as usize, 0);
            run.read_exact(part)?;
        }
        Ok(true)
    }
}

impl Sorted {
    fn merging(files: Vec<(File, u32)>) -> io::Result<Self> {
        let mut sorted = Held::default().sorted();
        for (run, (file, _)) in files.into_iter().enumerate() {
            let mut reader = BufReader::with_capacity(BUFFER_BYTES, file);
            let mut head = Head { run, ..Default::default() };
            if head.read(&mut reader)? {
                sorted.heads.push(Reverse(head));
            }
            sorted.runs.push(reader);
        }
        Ok(sorted)
    }

    /// The key and the value of the next record, unless all have been read.
    pub fn peek(&self) -> Option<(&[u8], &[u8])> {
        match self.heads.peek() {
            Some(Reverse(head)) => Some((&head.key, &head.value)),
            None => self.held.places.get(self.position).map(|place| place.record(&self.held.bytes)),
        }
    }

    /// Moves past the next record.
    pub fn advance(&mut self) -> Result<()> {
        self.step().map_err(failure)
    }

    fn step(&mut self) -> io::Result<()> {
        self.position += 1;
        if let Some(mut head) = self.heads.peek_mut() {
            let run = &mut self.runs[head.0.run];
            if !head.0.read(run)? {
                PeekMut::pop(head);
            }
        }
        Ok(())
    }

    /// Writes the records as one run.
    fn write(mut self) -> io::Result<File> {
        let mut writer = BufWriter::with_capacity(8 * BUFFER_BYTES, tempfile::tempfile()?);
        while let Some((key, value)) = self.peek() {
            for part in [key, value] {
                writer.write_all(&(part.len() as u32).to_le_bytes())?;
                writer.write_all(part)?;
            }
            self.step()?;
        }
        let mut file = writer.into_inner()?;
        file.rewind()?;
        Ok(file)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 48, ..Default::default() })]

        #[test]
        fn records_come_back_as_a_stable_sort_in_memory_gives_them(
            keys in prop::collection::vec(prop::collection::vec(0..2u8, 0..12), 0..1200),
            budget_bytes in prop::sample::select(vec![1u64, 900, 1 << 20]),
        ) {
            let mut expected: Vec<_> = keys.into_iter().zip((0u32..).map(|n| n.to_le_bytes().to_vec())).collect();
            let mut sorter = Sorter::new(budget_bytes);
            for (key, value) in &expected {
                sorter.push(key, value).unwrap();
                prop_assert!(sorter.runs.len() < 3 * RUNS_PER_MERGE);
            }
            expected.sort_by(|a, b| a.0.cmp(&b.0));
            let mut sorted = sorter.finish().unwrap();
            for (key, value) in &expected {
                prop_assert_eq!(sorted.peek(), Some((&key[..], &value[..])));
                sorted.advance().unwrap();
            }
            prop_assert_eq!(sorted.peek(), None);
        }
    }
}
