//! Encodes posting lists, with the bounds on their scores.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, UInt32Array};
use arrow::buffer::OffsetBuffer;

use super::blocks::BlockFormat;
use super::byte_lists::{ByteListBuilder, list};
use super::positions::PositionCodec;
use super::scores::{Scorer, frontier, put_impact};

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
}

/// The columns of a batch of posting lists.
pub(super) struct ListEncoder {
    format: BlockFormat,
    /// How positions are encoded, if the lists have a stream of them.
    stream: Option<PositionCodec>,
    /// How many documents and tokens the whole partition has.
    documents: u32,
    total_tokens: u64,
    postings: ByteListBuilder,
    impacts: ByteListBuilder,
    /// One item for each list.
    streams: ByteListBuilder,
    stream_offsets: Vec<u32>,
    best_scores: Vec<f32>,
    lengths: Vec<u32>,
}

impl ListEncoder {
    pub(super) fn new(format: BlockFormat, stream: Option<PositionCodec>, documents: u32, total_tokens: u64) -> Self {
        Self {
            format,
            stream,
            documents,
            total_tokens,
            postings: ByteListBuilder::default(),
            impacts: ByteListBuilder::default(),
            streams: ByteListBuilder::default(),
            stream_offsets: Vec::new(),
            best_scores: Vec::new(),
            lengths: Vec::new(),
        }
    }

    pub(super) fn size_bytes(&self) -> u64 {
        (self.postings.size_bytes() + self.impacts.size_bytes() + self.streams.size_bytes()) as u64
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
            if let Some(stream) = self.stream {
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

    /// The columns by name. In the first layout, `position_lists` has an item for each posting.
    pub(super) fn finish(mut self, position_lists: Option<ArrayRef>) -> Vec<(&'static str, ArrayRef)> {
        let blocks = self.postings.list_offsets();
        let postings =
            |lists| list(OffsetBuffer::from_lengths(self.lengths.iter().map(|&length| length as usize)), lists);
        let position_lists = position_lists.map(|lists| (POSITION_LISTS, postings(lists)));
        let mut columns: Vec<(_, ArrayRef)> = vec![
            ("_posting", self.postings.finish()),
            ("_max_score", Arc::new(Float32Array::from(self.best_scores))),
            ("_length", Arc::new(UInt32Array::from(self.lengths))),
            ("_impacts", self.impacts.finish()),
        ];
        if self.stream.is_some() {
            columns.push((POSITIONS, self.streams.items()));
            columns.push((POSITION_OFFSETS, list(blocks, Arc::new(UInt32Array::from(self.stream_offsets)))));
        }
        columns.extend(position_lists);
        columns
    }
}
