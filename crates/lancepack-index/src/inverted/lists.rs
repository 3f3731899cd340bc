//! Renumbers posting lists.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{Field, UInt32Type};
use lancepack_fragment::FileReader;

use super::blocks::{BlockFormat, LARGEST_BLOCK};
use super::positions::PositionCodec;
use super::scores::{Scorer, frontier, put_impact};
use crate::Result;
use crate::files::{batch_of, column, numbers};

/// The new number of a document whose row is dead.
const DROPPED: u32 = u32::MAX;
/// Lance stores a score bound, called an impact, for each block, and one more for each run of this many blocks.
const BLOCKS_PER_SUMMARY: usize = 32;
const POSITIONS: &str = "_compressed_position";
const POSITION_OFFSETS: &str = "_position_block_offset";
/// The first layout has a list of positions for each posting.
const POSITION_LISTS: &str = "_position";

/// The new numbers of a partition's documents.
#[derive(Default)]
pub(super) struct Renumbering {
    /// For each old document, its new number and its length.
    table: Vec<(u32, u32)>,
    pub documents: u32,
    pub total_tokens: u64,
}

impl Renumbering {
    /// `lengths` are those of the documents that stay.
    pub(super) fn extend(&mut self, is_live: &BooleanArray, lengths: &[u32]) {
        let mut live = (self.documents..).zip(lengths.iter().copied());
        self.table.extend(
            is_live.values().iter().map(|is_live| is_live.then(|| live.next()).flatten().unwrap_or((DROPPED, 0))),
        );
        self.documents += lengths.len() as u32;
        self.total_tokens += lengths.iter().copied().map(u64::from).sum::<u64>();
    }
}

/// A column of lists of byte strings, being written.
struct ByteListBuilder {
    bytes: Vec<u8>,
    item_ends: Vec<i64>,
    list_ends: Vec<i32>,
}

impl Default for ByteListBuilder {
    fn default() -> Self {
        Self { bytes: Vec::new(), item_ends: vec![0], list_ends: vec![0] }
    }
}

impl ByteListBuilder {
    fn end_item(&mut self) {
        self.item_ends.push(self.bytes.len() as i64);
    }

    fn end_list(&mut self) {
        self.list_ends.push(self.item_ends.len() as i32 - 1);
    }

    fn items(&mut self) -> ArrayRef {
        let ends = OffsetBuffer::new(std::mem::take(&mut self.item_ends).into());
        Arc::new(LargeBinaryArray::new(ends, std::mem::take(&mut self.bytes).into(), None))
    }

    fn finish(mut self) -> ArrayRef {
        let items = self.items();
        list(self.list_ends, items)
    }
}

fn list(ends: Vec<i32>, items: ArrayRef) -> ArrayRef {
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Arc::new(ListArray::new(field, OffsetBuffer::new(ends.into()), items, None))
}

/// The columns of a batch of old lists.
struct OldColumns<'a> {
    lengths: &'a [u32],
    postings: &'a ListArray,
    streams: Option<(&'a LargeBinaryArray, &'a ListArray)>,
    position_lists: Option<&'a ListArray>,
}

/// The postings of one list that stay.
#[derive(Default)]
struct LivePostings {
    count: usize,
    documents: Vec<u32>,
    frequencies: Vec<u32>,
    lengths: Vec<u32>,
    positions: Vec<u32>,
    block_positions: Vec<u32>,
}

/// The columns of the renumbered lists.
#[derive(Default)]
struct NewColumns {
    postings: ByteListBuilder,
    impacts: ByteListBuilder,
    /// One item for each list.
    streams: ByteListBuilder,
    stream_offsets: Vec<u32>,
    /// Which of the old lists of positions stay.
    position_lists: Vec<u32>,
    best_scores: Vec<f32>,
    lengths: Vec<u32>,
}

struct ListRewriter<'a> {
    format: BlockFormat,
    stream: PositionCodec,
    renumbering: &'a Renumbering,
    old: OldColumns<'a>,
    live: LivePostings,
    new: NewColumns,
}

/// The batch with its documents renumbered, and the rows that are gone because no posting of theirs stayed.
pub(super) fn renumber(
    file: &FileReader,
    batch: &RecordBatch,
    renumbering: &Renumbering,
) -> Result<(RecordBatch, Vec<u32>)> {
    let broken = || file.damaged("a posting list is broken");
    let as_list = |name| batch.column_by_name(name).and_then(|array| array.as_list_opt::<i32>());
    let old = OldColumns {
        lengths: numbers::<UInt32Type>(file, batch, "_length")?,
        postings: column(file, batch, "_posting")?.as_list_opt().ok_or_else(broken)?,
        streams: batch.column_by_name(POSITIONS).and_then(|array| array.as_binary_opt()).zip(as_list(POSITION_OFFSETS)),
        position_lists: as_list(POSITION_LISTS),
    };
    let mut lists = ListRewriter {
        format: BlockFormat::of(file)?,
        stream: PositionCodec::of(file)?,
        renumbering,
        old,
        live: LivePostings::default(),
        new: NewColumns::default(),
    };
    let mut emptied = Vec::new();
    for row in 0..batch.num_rows() {
        lists.read(row).ok_or_else(broken)?;
        if lists.live.count == 0 { emptied.push(row as u32) } else { lists.write() }
    }
    let ListRewriter { old, mut new, .. } = lists;
    let mut columns: Vec<(_, ArrayRef)> = Vec::new();
    if old.streams.is_some() {
        let offsets = list(new.postings.list_ends.clone(), Arc::new(UInt32Array::from(new.stream_offsets)));
        columns.extend([(POSITIONS, new.streams.items()), (POSITION_OFFSETS, offsets)]);
    }
    if let Some(lists) = old.position_lists {
        let live =
            take(lists.values(), &UInt32Array::from(new.position_lists), None).map_err(|error| file.damaged(error))?;
        let ends = OffsetBuffer::<i32>::from_lengths(new.lengths.iter().map(|&length| length as usize));
        columns.push((POSITION_LISTS, list(ends.to_vec(), live)));
    }
    columns.extend([("_posting", new.postings.finish()), ("_impacts", new.impacts.finish())]);
    columns.push(("_max_score", Arc::new(Float32Array::from(new.best_scores))));
    columns.push(("_length", Arc::new(UInt32Array::from(new.lengths))));
    Ok((batch_of(file, &columns)?, emptied))
}

impl ListRewriter<'_> {
    /// Decodes the list in `row`, and keeps its live postings. It returns `None` if the list is broken.
    fn read(&mut self, row: usize) -> Option<()> {
        let old = &self.old;
        let live = &mut self.live;
        let table = &self.renumbering.table[..];
        let span = |lists: &ListArray| lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize;
        let blocks = span(old.postings);
        let all_blocks = old.postings.values().as_binary_opt::<i64>()?;
        let length = old.lengths[row] as usize;
        let has_its_positions = old.position_lists.is_none_or(|lists| span(lists).len() == length);
        (blocks.len() == length.div_ceil(self.format.block_len) && length <= table.len() && has_its_positions)
            .then_some(())?;
        for column in [&mut live.documents, &mut live.frequencies, &mut live.lengths] {
            column.resize(column.len().max(length + 1), 0);
        }
        live.positions.clear();
        let mut documents = [0; LARGEST_BLOCK];
        let mut frequencies = [0; LARGEST_BLOCK];
        let mut count = 0;
        for (number, block) in blocks.enumerate() {
            let first = number * self.format.block_len;
            let in_block = self.format.block_len.min(length - first);
            self.format.decode(all_blocks.value(block), in_block, &mut documents, &mut frequencies)?;
            let postings = documents[..in_block].iter().zip(&frequencies);
            for (&document, &frequency) in postings.clone() {
                let (number, document_length) = *table.get(document as usize)?;
                live.documents[count] = number;
                live.frequencies[count] = frequency;
                live.lengths[count] = document_length;
                count += usize::from(number != DROPPED);
            }
            let is_live = |document: &u32| table[*document as usize].0 != DROPPED;
            if let Some((streams, offsets)) = old.streams {
                let stream = streams.value(row);
                let offsets = offsets.values().as_primitive_opt::<UInt32Type>()?.values().get(span(offsets))?;
                let bytes = stream.get(
                    *offsets.get(number)? as usize..offsets.get(number + 1).map_or(stream.len(), |end| *end as usize),
                )?;
                self.stream.decode(
                    bytes,
                    postings.clone().map(|(_, frequency)| *frequency as usize).sum(),
                    &mut live.block_positions,
                )?;
                let mut rest = &live.block_positions[..];
                for (document, &frequency) in postings {
                    let positions = rest.split_off(..frequency as usize)?;
                    live.positions.extend_from_slice(if is_live(document) { positions } else { &[] });
                }
            } else if let Some(lists) = old.position_lists {
                let numbered = (span(lists).start + first..).zip(&documents[..in_block]);
                self.new
                    .position_lists
                    .extend(numbered.filter(|(_, document)| is_live(document)).map(|(list, _)| list as u32));
            }
        }
        live.count = count;
        Some(())
    }

    /// Encodes the live postings as a new list, with new score bounds.
    fn write(&mut self) {
        let live = &self.live;
        let new = &mut self.new;
        let block_len = self.format.block_len;
        let scorer = Scorer::new(live.count, self.renumbering.documents, self.renumbering.total_tokens);
        let mut best = f32::MIN;
        let mut positions = &live.positions[..];
        let stream_start = new.streams.bytes.len();
        let mut pairs = Vec::new();
        let mut summaries = Vec::<(u32, Vec<(u32, u32)>)>::new();
        for (number, start) in (0..live.count).step_by(block_len).enumerate() {
            let rows = start..live.count.min(start + block_len);
            let documents = &live.documents[rows.clone()];
            let frequencies = &live.frequencies[rows.clone()];
            let last = live.documents[rows.end - 1];
            frontier(frequencies.iter().copied().zip(live.lengths[rows].iter().copied()), &mut pairs);
            let score = scorer.best(&pairs);
            best = best.max(score);
            self.format.encode(&mut new.postings.bytes, score, documents, frequencies);
            new.postings.end_item();
            put_impact(&mut new.impacts.bytes, last, &pairs);
            new.impacts.end_item();
            summaries.resize_with(number / BLOCKS_PER_SUMMARY + 1, Default::default);
            summaries[number / BLOCKS_PER_SUMMARY].0 = last;
            summaries[number / BLOCKS_PER_SUMMARY].1.extend(&pairs);
            if self.old.streams.is_some() {
                new.stream_offsets.push((new.streams.bytes.len() - stream_start) as u32);
                let count = frequencies.iter().map(|&frequency| frequency as usize).sum();
                self.stream
                    .encode(&mut new.streams.bytes, positions.split_off(..count).expect("one for each occurrence"));
            }
        }
        for (last, all_pairs) in summaries {
            frontier(all_pairs.into_iter(), &mut pairs);
            put_impact(&mut new.impacts.bytes, last, &pairs);
            new.impacts.end_item();
        }
        new.postings.end_list();
        new.impacts.end_list();
        new.streams.end_item();
        new.best_scores.push(best);
        new.lengths.push(live.count as u32);
    }
}
