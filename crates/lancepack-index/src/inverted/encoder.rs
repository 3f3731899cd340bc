//! Encodes posting lists, with the bounds on their scores.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, UInt32Array};
use arrow::buffer::OffsetBuffer;

use super::blocks::{BlockFormat, ByteListBuilder, list, put_varint};
use super::positions::{PositionCodec, put_position_list};

/// Lance stores a score bound, called an impact, for each block, and one more for each run of this many blocks.
const BLOCKS_PER_SUMMARY: usize = 32;
pub(super) const POSITIONS: &str = "_compressed_position";
pub(super) const POSITION_OFFSETS: &str = "_position_block_offset";
/// The first layout has a list of positions for each posting.
pub(super) const POSITION_LISTS: &str = "_position";

/// The documents that have one token. The three columns may have spare room after `count`.
#[derive(Default)]
pub(super) struct Postings {
    pub count: usize,
    pub documents: Vec<u32>,
    pub frequencies: Vec<u32>,
    /// How many tokens each of the documents has in all.
    pub lengths: Vec<u32>,
    /// For each document in turn, the differences between the token's positions in it.
    pub positions: Vec<u32>,
    /// The token's last position in the last document, while postings are being appended.
    pub last_position: u32,
}

/// How a file of posting lists holds positions.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PositionLayout {
    None,
    /// The first layout: a list for each posting.
    Lists,
    /// One stream for each token.
    Stream(PositionCodec),
}

/// The columns of a batch of posting lists.
pub(super) struct ListEncoder {
    format: BlockFormat,
    layout: PositionLayout,
    /// How many documents and tokens the whole partition has.
    documents: u32,
    total_tokens: u64,
    postings: ByteListBuilder,
    impacts: ByteListBuilder,
    position_lists: ByteListBuilder,
    /// One item for each list.
    streams: ByteListBuilder,
    stream_offsets: Vec<u32>,
    best_scores: Vec<f32>,
    lengths: Vec<u32>,
}

impl ListEncoder {
    pub(super) fn new(format: BlockFormat, layout: PositionLayout, documents: u32, total_tokens: u64) -> Self {
        Self {
            format,
            layout,
            documents,
            total_tokens,
            postings: ByteListBuilder::default(),
            impacts: ByteListBuilder::default(),
            position_lists: ByteListBuilder::default(),
            streams: ByteListBuilder::default(),
            stream_offsets: Vec::new(),
            best_scores: Vec::new(),
            lengths: Vec::new(),
        }
    }

    /// Appends a list, which must have a posting.
    pub(super) fn push(&mut self, list: &Postings) {
        let block_len = self.format.block_len;
        let scorer = Scorer::new(list.count, self.documents, self.total_tokens);
        let mut best = f32::MIN;
        let mut positions = &list.positions[..];
        let stream_start = self.streams.bytes.len();
        let mut pairs = Vec::new();
        let mut summaries = Vec::<(u32, Vec<(u32, u32)>)>::new();
        for (number, start) in (0..list.count).step_by(block_len).enumerate() {
            let rows = start..list.count.min(start + block_len);
            let documents = &list.documents[rows.clone()];
            let frequencies = &list.frequencies[rows.clone()];
            let last = list.documents[rows.end - 1];
            frontier(frequencies.iter().copied().zip(list.lengths[rows].iter().copied()), &mut pairs);
            let score = scorer.best(&pairs);
            best = best.max(score);
            self.format.encode(&mut self.postings.bytes, score, documents, frequencies);
            self.postings.end_item();
            put_impact(&mut self.impacts.bytes, last, &pairs);
            self.impacts.end_item();
            summaries.resize_with(number / BLOCKS_PER_SUMMARY + 1, Default::default);
            summaries[number / BLOCKS_PER_SUMMARY].0 = last;
            summaries[number / BLOCKS_PER_SUMMARY].1.extend(&pairs);
            if self.layout == PositionLayout::Lists {
                let of_each_document = frequencies.iter().filter_map(|&count| positions.split_off(..count as usize));
                of_each_document.for_each(|gaps| put_position_list(&mut self.position_lists, gaps));
            } else if let PositionLayout::Stream(stream) = self.layout {
                self.stream_offsets.push((self.streams.bytes.len() - stream_start) as u32);
                let count = frequencies.iter().map(|&frequency| frequency as usize).sum();
                stream.encode(&mut self.streams.bytes, positions.split_off(..count).expect("one for each occurrence"));
            }
        }
        for (last, all_pairs) in summaries {
            frontier(all_pairs.into_iter(), &mut pairs);
            put_impact(&mut self.impacts.bytes, last, &pairs);
            self.impacts.end_item();
        }
        self.postings.end_list();
        self.impacts.end_list();
        self.streams.end_item();
        self.best_scores.push(best);
        self.lengths.push(list.count as u32);
    }

    /// The columns by name.
    pub(super) fn finish(mut self) -> Vec<(&'static str, ArrayRef)> {
        let blocks = self.postings.list_offsets();
        let position_lists = (self.layout == PositionLayout::Lists).then(|| {
            let postings = OffsetBuffer::from_lengths(self.lengths.iter().map(|&length| length as usize));
            (POSITION_LISTS, list(postings, self.position_lists.finish()))
        });
        let mut columns: Vec<(_, ArrayRef)> = vec![
            ("_posting", self.postings.finish()),
            ("_max_score", Arc::new(Float32Array::from(self.best_scores))),
            ("_length", Arc::new(UInt32Array::from(self.lengths))),
            ("_impacts", self.impacts.finish()),
        ];
        if let PositionLayout::Stream(_) = self.layout {
            columns.push((POSITIONS, self.streams.items()));
            columns.push((POSITION_OFFSETS, list(blocks, Arc::new(UInt32Array::from(self.stream_offsets)))));
        }
        columns.extend(position_lists);
        columns
    }
}

/// The two parameters of BM25, as Lance sets them.
const K1: f32 = 1.2;
const B: f32 = 0.75;
/// Frequencies below this are looked up directly.
const COMMON: usize = 32;

/// BM25 for one token in one partition.
#[derive(Clone, Copy)]
pub(super) struct Scorer {
    weight: f32,
    average_length: f32,
}

impl Scorer {
    pub(super) fn new(with_token: usize, documents: u32, total_tokens: u64) -> Self {
        let with_token = with_token as f32;
        let documents = documents as f32;
        let rarity = ((documents - with_token + 0.5) / (with_token + 0.5) + 1.0).ln();
        Self { weight: rarity * (K1 + 1.0), average_length: total_tokens as f32 / documents }
    }

    pub(super) fn best(self, frontier: &[(u32, u32)]) -> f32 {
        let score = |&(frequency, length): &(u32, u32)| {
            frequency as f32 / (frequency as f32 + K1 * (1.0 - B + B * length as f32 / self.average_length))
        };
        frontier.iter().map(score).fold(f32::MIN, f32::max) * self.weight
    }
}

/// The pairs of a frequency and a document length that no other pair beats in both, by ascending frequency.
pub(super) fn frontier(pairs: impl Iterator<Item = (u32, u32)>, out: &mut Vec<(u32, u32)>) {
    let mut shortest = [u32::MAX; COMMON];
    let mut seen = 0u32;
    out.clear();
    for (frequency, length) in pairs {
        match shortest.get_mut(frequency as usize) {
            Some(shortest) => {
                *shortest = length.min(*shortest);
                seen |= 1 << frequency;
            }
            None => out.push((frequency, length)),
        }
    }
    out.sort_unstable_by_key(|&(frequency, length)| (std::cmp::Reverse(frequency), length));
    out.extend((0..32 - seen.leading_zeros()).rev().map(|frequency| (frequency, shortest[frequency as usize])));
    let mut best = u32::MAX;
    out.retain(|&(_, length)| {
        let beats = length < best;
        best = best.min(length);
        beats
    });
    out.reverse();
}

/// A length as a float of one byte, with three bits after the leading one.
fn quantise(length: u32) -> u8 {
    match (32 - length.leading_zeros()).checked_sub(4) {
        None => length as u8,
        Some(shift) => (length >> shift) as u8 & 7 | (shift as u8 + 1) << 3,
    }
}

/// Appends an impact: a block's last document, and then its frontier with the lengths quantised, as differences.
pub(super) fn put_impact(out: &mut Vec<u8>, last_document: u32, frontier: &[(u32, u32)]) {
    let steps = || frontier.chunk_by(|a, b| quantise(a.1) == quantise(b.1)).map(|same| same[same.len() - 1]);
    put_varint(out, last_document.into());
    put_varint(out, steps().count() as u64);
    let mut before = (0, 0);
    for (frequency, length) in steps() {
        let rise = quantise(length) - before.1;
        put_varint(out, u64::from(frequency.saturating_sub(before.0 + 1)) << 1 | u64::from(rise != 1));
        out.extend((rise != 1).then_some(rise));
        before = (frequency, quantise(length));
    }
}
