//! Renumbers posting lists.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{Field, UInt32Type};
use lancepack_fragment::FileReader;

use super::blocks::{Format, LARGEST_BLOCK};
use super::positions::Stream;
use super::scores::{Scorer, frontier, put_impact};
use crate::Result;
use crate::files::{batch_of, column, numbers};

const GONE: u32 = u32::MAX;
/// The impacts of this many blocks are also summed up in one entry.
const BLOCKS_PER_SUMMARY: usize = 32;
const POSITIONS: &str = "_compressed_position";
const POSITION_OFFSETS: &str = "_position_block_offset";
/// The first layout has a list of positions for each posting.
const POSITION_LISTS: &str = "_position";

/// What becomes of a partition's documents.
#[derive(Default)]
pub(super) struct Renumbering {
    /// For each old document, its new number and its length.
    table: Vec<(u32, u32)>,
    pub documents: u32,
    pub total_tokens: u64,
}

impl Renumbering {
    /// `lengths` are those of the documents that stay.
    pub(super) fn extend(&mut self, stays: &BooleanArray, lengths: &[u32]) {
        let mut kept = (self.documents..).zip(lengths.iter().copied());
        self.table.extend(stays.values().iter().map(|stays| stays.then(|| kept.next()).flatten().unwrap_or((GONE, 0))));
        self.documents += lengths.len() as u32;
        self.total_tokens += lengths.iter().copied().map(u64::from).sum::<u64>();
    }
}

/// A column of lists of byte strings, being written.
struct Nested {
    bytes: Vec<u8>,
    item_ends: Vec<i64>,
    list_ends: Vec<i32>,
}

impl Default for Nested {
    fn default() -> Self {
        Self { bytes: Vec::new(), item_ends: vec![0], list_ends: vec![0] }
    }
}

impl Nested {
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
struct Old<'a> {
    lengths: &'a [u32],
    postings: &'a ListArray,
    streams: Option<(&'a LargeBinaryArray, &'a ListArray)>,
    position_lists: Option<&'a ListArray>,
}

/// The postings of one list that stay.
#[derive(Default)]
struct Kept {
    count: usize,
    documents: Vec<u32>,
    frequencies: Vec<u32>,
    lengths: Vec<u32>,
    positions: Vec<u32>,
    block_positions: Vec<u32>,
}

#[derive(Default)]
struct New {
    postings: Nested,
    impacts: Nested,
    /// One item for each list.
    streams: Nested,
    stream_offsets: Vec<u32>,
    /// Which of the old lists of positions stay.
    position_lists: Vec<u32>,
    best_scores: Vec<f32>,
    lengths: Vec<u32>,
}

struct Lists<'a> {
    format: Format,
    stream: Stream,
    renumbering: &'a Renumbering,
    old: Old<'a>,
    kept: Kept,
    new: New,
}

/// The batch with its documents renumbered, and the rows that are gone because no posting of theirs stayed.
pub(super) fn renumber(
    file: &FileReader,
    batch: &RecordBatch,
    renumbering: &Renumbering,
) -> Result<(RecordBatch, Vec<u32>)> {
    let broken = || file.damaged("a posting list is broken");
    let as_list = |name| batch.column_by_name(name).and_then(|array| array.as_list_opt::<i32>());
    let old = Old {
        lengths: numbers::<UInt32Type>(file, batch, "_length")?,
        postings: column(file, batch, "_posting")?.as_list_opt().ok_or_else(broken)?,
        streams: batch.column_by_name(POSITIONS).and_then(|array| array.as_binary_opt()).zip(as_list(POSITION_OFFSETS)),
        position_lists: as_list(POSITION_LISTS),
    };
    let mut lists = Lists {
        format: Format::of(file)?,
        stream: Stream::of(file)?,
        renumbering,
        old,
        kept: Kept::default(),
        new: New::default(),
    };
    let mut emptied = Vec::new();
    for row in 0..batch.num_rows() {
        lists.read(row).ok_or_else(broken)?;
        if lists.kept.count == 0 { emptied.push(row as u32) } else { lists.write() }
    }
    let Lists { old, mut new, .. } = lists;
    let mut columns: Vec<(_, ArrayRef)> = Vec::new();
    if old.streams.is_some() {
        let offsets = list(new.postings.list_ends.clone(), Arc::new(UInt32Array::from(new.stream_offsets)));
        columns.extend([(POSITIONS, new.streams.items()), (POSITION_OFFSETS, offsets)]);
    }
    if let Some(lists) = old.position_lists {
        let kept =
            take(lists.values(), &UInt32Array::from(new.position_lists), None).map_err(|error| file.damaged(error))?;
        let ends = OffsetBuffer::<i32>::from_lengths(new.lengths.iter().map(|&length| length as usize));
        columns.push((POSITION_LISTS, list(ends.to_vec(), kept)));
    }
    columns.extend([("_posting", new.postings.finish()), ("_impacts", new.impacts.finish())]);
    columns.push(("_max_score", Arc::new(Float32Array::from(new.best_scores))));
    columns.push(("_length", Arc::new(UInt32Array::from(new.lengths))));
    Ok((batch_of(file, &columns)?, emptied))
}

impl Lists<'_> {
    fn read(&mut self, row: usize) -> Option<()> {
        let (old, kept, table) = (&self.old, &mut self.kept, &self.renumbering.table[..]);
        let span = |lists: &ListArray| lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize;
        let (blocks, all_blocks) = (span(old.postings), old.postings.values().as_binary_opt::<i64>()?);
        let length = old.lengths[row] as usize;
        let has_its_positions = old.position_lists.is_none_or(|lists| span(lists).len() == length);
        (blocks.len() == length.div_ceil(self.format.block_len) && length <= table.len() && has_its_positions)
            .then_some(())?;
        for column in [&mut kept.documents, &mut kept.frequencies, &mut kept.lengths] {
            column.resize(column.len().max(length + 1), 0);
        }
        kept.positions.clear();
        let (mut documents, mut frequencies, mut count) = ([0; LARGEST_BLOCK], [0; LARGEST_BLOCK], 0);
        for (number, block) in blocks.enumerate() {
            let first = number * self.format.block_len;
            let in_block = self.format.block_len.min(length - first);
            self.format.decode(all_blocks.value(block), in_block, &mut documents, &mut frequencies)?;
            let postings = documents[..in_block].iter().zip(&frequencies);
            for (&document, &frequency) in postings.clone() {
                let (number, document_length) = *table.get(document as usize)?;
                (kept.documents[count], kept.frequencies[count], kept.lengths[count]) =
                    (number, frequency, document_length);
                count += usize::from(number != GONE);
            }
            let stays = |document: &u32| table[*document as usize].0 != GONE;
            if let Some((streams, offsets)) = old.streams {
                let (stream, offsets) = (
                    streams.value(row),
                    offsets.values().as_primitive_opt::<UInt32Type>()?.values().get(span(offsets))?,
                );
                let bytes = stream.get(
                    *offsets.get(number)? as usize..offsets.get(number + 1).map_or(stream.len(), |end| *end as usize),
                )?;
                self.stream.decode(
                    bytes,
                    postings.clone().map(|(_, frequency)| *frequency as usize).sum(),
                    &mut kept.block_positions,
                )?;
                let mut rest = &kept.block_positions[..];
                for (document, &frequency) in postings {
                    let positions = rest.split_off(..frequency as usize)?;
                    kept.positions.extend_from_slice(if stays(document) { positions } else { &[] });
                }
            } else if let Some(lists) = old.position_lists {
                let numbered = (span(lists).start + first..).zip(&documents[..in_block]);
                self.new
                    .position_lists
                    .extend(numbered.filter(|(_, document)| stays(document)).map(|(list, _)| list as u32));
            }
        }
        kept.count = count;
        Some(())
    }

    fn write(&mut self) {
        let (kept, new, block_len) = (&self.kept, &mut self.new, self.format.block_len);
        let scorer = Scorer::new(kept.count, self.renumbering.documents, self.renumbering.total_tokens);
        let (mut best, mut positions, stream_start) = (f32::MIN, &kept.positions[..], new.streams.bytes.len());
        let (mut pairs, mut summaries) = (Vec::new(), Vec::<(u32, Vec<(u32, u32)>)>::new());
        for (number, start) in (0..kept.count).step_by(block_len).enumerate() {
            let rows = start..kept.count.min(start + block_len);
            let (documents, frequencies, last) =
                (&kept.documents[rows.clone()], &kept.frequencies[rows.clone()], kept.documents[rows.end - 1]);
            frontier(frequencies.iter().copied().zip(kept.lengths[rows].iter().copied()), &mut pairs);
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
        new.lengths.push(kept.count as u32);
    }
}
