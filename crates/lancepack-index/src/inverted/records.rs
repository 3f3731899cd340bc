//! The compact form in which postings go through the external sort.
//!
//! A posting is varints: the gap from the document before, the frequency, and then the gaps between positions if the
//! index has those. A long document is inverted in pieces, so it may have several postings for one term.

use lancepack_core::wire::little_endian;

use super::blocks::{put_varint, varint};
use super::encoder::Postings;
use crate::analyser::{Occurrence, Terms};

/// Terms, each with some postings. A term may come again, with later ones.
#[derive(Default)]
pub(super) struct PostingRecords(Vec<u8>);

impl PostingRecords {
    /// Adds a term, unless it has no postings.
    pub(super) fn push(&mut self, term: &str, postings: &[u8]) {
        for part in [term.as_bytes(), postings].into_iter().filter(|_| !postings.is_empty()) {
            put_varint(&mut self.0, part.len() as u64);
            self.0.extend_from_slice(part);
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = &self.0[..];
        let mut part = move || {
            let length = varint(&mut rest)? as usize;
            rest.split_off(..length)
        };
        std::iter::from_fn(move || part().zip(part()))
    }
}

/// Gathers the postings of documents by the numbers of their terms.
pub(super) struct OpenPostings {
    has_positions: bool,
    /// For each term, its last document and its postings.
    lists: Vec<(u32, Vec<u8>)>,
    records: PostingRecords,
}

impl OpenPostings {
    pub(super) fn new(has_positions: bool) -> Self {
        Self { has_positions, lists: Vec::new(), records: PostingRecords::default() }
    }

    /// Adds a piece of a document, and has `terms` forgotten if they are full.
    pub(super) fn add(&mut self, document: u32, found: &mut [Occurrence], terms: &mut Terms) {
        found.sort_unstable_by_key(|&(term, position)| u64::from(term) << 32 | u64::from(position));
        let count = found.last().map_or(0, |&(highest, _)| highest as usize + 1);
        self.lists.resize(self.lists.len().max(count), (0, Vec::new()));
        for occurrences in found.chunk_by(|a, b| a.0 == b.0) {
            let (last_document, bytes) = &mut self.lists[occurrences[0].0 as usize];
            put_varint(bytes, (document - std::mem::replace(last_document, document)).into());
            put_varint(bytes, occurrences.len() as u64);
            let mut last = 0;
            for &(_, position) in occurrences.iter().filter(|_| self.has_positions) {
                put_varint(bytes, (position - std::mem::replace(&mut last, position)).into());
            }
        }
        if terms.is_full() {
            self.close_lists(terms);
            terms.forget();
        }
    }

    fn close_lists(&mut self, terms: &Terms) {
        for (term, (_, postings)) in (0..).zip(self.lists.drain(..)) {
            self.records.push(terms.text(term), &postings);
        }
    }

    pub(super) fn finish(mut self, terms: &Terms) -> PostingRecords {
        self.close_lists(terms);
        self.records
    }
}

impl Postings {
    pub(super) fn clear(&mut self) {
        self.count = 0;
        [&mut self.documents, &mut self.frequencies, &mut self.lengths, &mut self.positions]
            .into_iter()
            .for_each(Vec::clear);
    }

    /// Appends one record of the sort: the number of a first document, and postings that count from that one.
    pub(super) fn append(&mut self, mut record: &[u8], lengths: &[u32], has_positions: bool) -> Option<()> {
        let mut document = little_endian(record.split_off(..size_of::<u32>())?) as u32;
        while !record.is_empty() {
            document += varint(&mut record)?;
            let frequency = varint(&mut record)?;
            // The first position of a piece counts from the start of its document.
            let mut counted = 0;
            if self.documents.last() == Some(&document) {
                *self.frequencies.last_mut()? += frequency;
                counted = self.last_position;
            } else {
                self.documents.push(document);
                self.frequencies.push(frequency);
                self.lengths.push(lengths[document as usize]);
                self.last_position = 0;
            }
            for _ in 0..if has_positions { frequency } else { 0 } {
                let gap = varint(&mut record)?.saturating_sub(std::mem::take(&mut counted));
                self.last_position = self.last_position.wrapping_add(gap);
                self.positions.push(gap);
            }
        }
        self.count = self.documents.len();
        Some(())
    }
}

/// Replaces `out` by the postings of `list`. It returns `None` if the list is broken.
pub(super) fn put_postings(out: &mut Vec<u8>, list: &Postings, has_positions: bool) -> Option<()> {
    out.clear();
    let mut last = 0;
    let mut positions = &list.positions[..];
    for (&document, &frequency) in list.documents[..list.count].iter().zip(&list.frequencies) {
        put_varint(out, document.checked_sub(std::mem::replace(&mut last, document))?.into());
        put_varint(out, frequency.into());
        if has_positions {
            positions.split_off(..frequency as usize)?.iter().for_each(|&gap| put_varint(out, gap.into()));
        }
    }
    Some(())
}
