//! The compact form in which postings go through the external sort.
//!
//! A posting is varints. The first is twice the gap from the document before, plus one if a frequency follows; without
//! that the frequency is one. Then come the gaps between positions, if the index has those. A document may have
//! several postings for one term, and a new one has a posting for each occurrence, which spares it a sort.

use lancepack_core::wire::little_endian;

use super::blocks::{put_varint, varint};
use super::encoder::Postings;
use crate::analyser::{Occurrence, Terms};

/// Terms, each with some postings. A term may come again, with later ones.
#[derive(Default)]
pub(super) struct PostingRecords(Vec<u8>);

impl PostingRecords {
    /// Adds a term, unless it has no postings.
    pub(super) fn push(&mut self, term: &[u8], postings: &[u8]) {
        for part in [term, postings].into_iter().filter(|_| !postings.is_empty()) {
            put_varint(&mut self.0, part.len() as u64);
            self.0.extend_from_slice(part);
        }
    }

    pub(super) fn size_bytes(&self) -> u64 {
        self.0.len() as u64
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

/// Gathers the postings of documents by the numbers of their terms. Its lists keep their memory for the next step.
pub(super) struct OpenPostings {
    has_positions: bool,
    /// For each term, its last document and its postings.
    lists: Vec<(u32, Vec<u8>)>,
    records: PostingRecords,
}

impl OpenPostings {
    /// A list keeps this much memory however little of it is used.
    const KEPT_BYTES: usize = 32;

    pub(super) fn new(has_positions: bool) -> Self {
        Self { has_positions, lists: Vec::new(), records: PostingRecords::default() }
    }

    /// Adds a piece of a document, and has `terms` forgotten if they are full.
    pub(super) fn add(&mut self, document: u32, found: &[Occurrence], terms: &mut Terms) {
        if self.lists.len() < terms.count() {
            self.lists.resize(terms.count(), (0, Vec::new()));
        }
        for &(term, position) in found {
            let (last_document, bytes) = &mut self.lists[term as usize];
            put_unpredictable_varint(bytes, u64::from(document - std::mem::replace(last_document, document)) << 1);
            if self.has_positions {
                put_varint(bytes, position.into());
            }
        }
        if terms.is_full() {
            self.close_lists(terms);
            terms.forget();
        }
    }

    fn close_lists(&mut self, terms: &Terms) {
        for (term, (last_document, postings)) in (0..).zip(&mut self.lists) {
            if !postings.is_empty() {
                self.records.push(terms.text(term).as_bytes(), postings);
            }
            if postings.capacity() > 4 * postings.len() + Self::KEPT_BYTES {
                *postings = Vec::new();
            }
            postings.clear();
            *last_document = 0;
        }
    }

    /// Takes out all that has been added.
    pub(super) fn take(&mut self, terms: &Terms) -> PostingRecords {
        self.close_lists(terms);
        std::mem::take(&mut self.records)
    }
}

/// Gaps take one byte about as often as two, so a branch on that would often be mispredicted.
#[inline(always)]
fn put_unpredictable_varint(out: &mut Vec<u8>, value: u64) {
    if value >> 14 > 0 {
        return put_varint(out, value);
    }
    let is_long = value >= 0x80;
    out.extend_from_slice(&[value as u8 & 0x7f | u8::from(is_long) << 7, (value >> 7) as u8]);
    out.truncate(out.len() - usize::from(!is_long));
}

#[inline(always)]
fn unpredictable_varint(bytes: &mut &[u8]) -> Option<u32> {
    let Some(&[first, second]) = bytes.first_chunk().filter(|[first, second]| first & second < 0x80) else {
        return varint(bytes);
    };
    let is_long = first >> 7;
    *bytes = &bytes[1 + usize::from(is_long)..];
    Some(u32::from(first & 0x7f) | u32::from(second * is_long) << 7)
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
            let first = unpredictable_varint(&mut record)?;
            document += first >> 1;
            let frequency = if first & 1 == 1 { varint(&mut record)? } else { 1 };
            // The first position of a posting counts from the start of its document.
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
        put_varint(out, u64::from(document.checked_sub(std::mem::replace(&mut last, document))?) << 1 | 1);
        put_varint(out, frequency.into());
        if has_positions {
            positions.split_off(..frequency as usize)?.iter().for_each(|&gap| put_varint(out, gap.into()));
        }
    }
    Some(())
}
