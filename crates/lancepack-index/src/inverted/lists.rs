//! Renumbers posting lists.

use std::ops::Range;

use arrow::array::*;
use arrow::datatypes::UInt32Type;
use lancepack_fragment::FileReader;

use super::blocks::{BlockFormat, LARGEST_BLOCK};
use super::encoder::{ListEncoder, POSITION_LISTS, POSITION_OFFSETS, POSITIONS, PositionLayout, Postings};
use super::positions::{PositionCodec, read_position_list};
use crate::Result;
use crate::build::SegmentBuild;
use crate::files::{batch_of, column, numbers};

/// The new number of a document whose row is dead.
const DROPPED: u32 = u32::MAX;
const BROKEN: &str = "a posting list is broken";

/// The new numbers of a partition's documents.
#[derive(Default)]
pub(super) struct Renumbering {
    /// For each old document, its new number and its length.
    table: Vec<(u32, u32)>,
    pub documents: u32,
    pub total_tokens: u64,
}

impl Renumbering {
    /// Numbers the next old documents. `lengths` has the length of each document that stays.
    pub(super) fn extend(&mut self, is_live: &BooleanArray, lengths: &[u32]) {
        let mut live = (self.documents..).zip(lengths.iter().copied());
        self.table.extend(
            is_live.values().iter().map(|is_live| is_live.then(|| live.next()).flatten().unwrap_or((DROPPED, 0))),
        );
        self.documents += lengths.len() as u32;
        self.total_tokens += lengths.iter().copied().map(u64::from).sum::<u64>();
    }
}

/// The columns of a batch of old lists.
struct OldColumns<'a> {
    lengths: &'a [u32],
    postings: &'a ListArray,
    streams: Option<(&'a LargeBinaryArray, &'a ListArray)>,
    position_lists: Option<&'a ListArray>,
}

struct ListRewriter<'a> {
    format: BlockFormat,
    stream: PositionCodec,
    renumbering: &'a Renumbering,
    old: OldColumns<'a>,
    /// The postings of one list that stay.
    live: Postings,
    /// What the renumbering says of each document of one block.
    block_entries: [(u32, u32); LARGEST_BLOCK],
    block_positions: Vec<u32>,
}

/// Calls `visit` with the postings that stay of each list in turn. It returns `None` for a list that is broken.
pub(super) fn each_live_list(
    file: &FileReader,
    batch: &RecordBatch,
    renumbering: &Renumbering,
    mut visit: impl FnMut(&Postings) -> Option<()>,
) -> Result<()> {
    let mut lists = ListRewriter::new(file, batch, renumbering)?;
    let outcome = (0..batch.num_rows()).try_for_each(|row| lists.read(row).and_then(|()| visit(&lists.live)));
    Ok(outcome.ok_or_else(|| file.damaged(BROKEN))?)
}

/// The batch with its documents renumbered, and the rows that are gone because no posting of theirs stayed.
pub(super) fn renumber(
    file: &FileReader,
    batch: &RecordBatch,
    renumbering: &Renumbering,
) -> Result<(RecordBatch, Vec<u32>)> {
    let mut lists = ListRewriter::new(file, batch, renumbering)?;
    let layout = match (lists.old.streams, lists.old.position_lists) {
        (Some(_), _) => PositionLayout::Stream(lists.stream),
        (_, Some(_)) => PositionLayout::Lists,
        _ => PositionLayout::None,
    };
    let mut encoder = ListEncoder::new(lists.format, layout, renumbering.documents, renumbering.total_tokens);
    let mut emptied = Vec::new();
    for row in 0..batch.num_rows() {
        lists.read(row).ok_or_else(|| file.damaged(BROKEN))?;
        if lists.live.count == 0 { emptied.push(row as u32) } else { encoder.push(&lists.live) }
    }
    Ok((batch_of(file, &encoder.finish())?, emptied))
}

impl<'a> ListRewriter<'a> {
    fn new(file: &FileReader, batch: &'a RecordBatch, renumbering: &'a Renumbering) -> Result<Self> {
        let as_list = |name| batch.column_by_name(name).and_then(|array| array.as_list_opt::<i32>());
        let old = OldColumns {
            lengths: numbers::<UInt32Type>(file, batch, "_length")?,
            postings: column(file, batch, "_posting")?.as_list_opt().ok_or_else(|| file.damaged(BROKEN))?,
            streams: batch
                .column_by_name(POSITIONS)
                .and_then(|array| array.as_binary_opt())
                .zip(as_list(POSITION_OFFSETS)),
            position_lists: as_list(POSITION_LISTS),
        };
        Ok(Self {
            format: BlockFormat::of(file)?,
            stream: PositionCodec::of(file)?,
            renumbering,
            old,
            live: Postings::default(),
            block_entries: [(0, 0); LARGEST_BLOCK],
            block_positions: Vec::new(),
        })
    }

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
            // A large table is not in the processor's cache. In a loop of their own, its reads need not wait for each
            // other.
            for (entry, &document) in self.block_entries.iter_mut().zip(&documents[..in_block]) {
                *entry = *table.get(document as usize)?;
            }
            for (&(number, document_length), &frequency) in self.block_entries.iter().zip(&frequencies[..in_block]) {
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
                let count = postings.clone().map(|(_, frequency)| *frequency as usize).sum();
                self.stream.decode(bytes, count, &mut self.block_positions)?;
                let mut rest = &self.block_positions[..];
                for (document, &frequency) in postings {
                    let positions = rest.split_off(..frequency as usize)?;
                    live.positions.extend_from_slice(if is_live(document) { positions } else { &[] });
                }
            } else if let Some(lists) = old.position_lists {
                let of_postings = lists.values().as_list_opt::<i32>()?;
                let items = of_postings.values().as_binary_opt::<i64>()?;
                let spans = of_postings.offsets()[span(lists).start + first..].windows(2);
                for (span, (_, &frequency)) in spans.zip(postings).filter(|(_, (document, _))| is_live(document)) {
                    let items = (span[0]..span[1]).map(|item| items.value(item as usize));
                    read_position_list(items, frequency as usize, &mut live.positions)?;
                }
            }
        }
        live.count = count;
        Some(())
    }
}

/// Cuts the posting lists into steps of about equal size, and returns the size of the largest.
pub(super) async fn steps(build: &SegmentBuild, lists: &FileReader) -> Result<(Vec<Range<u32>>, u64)> {
    /// Even an empty list takes as much room as this many postings.
    const OVERHEAD: u64 = 32;
    let lengths = lists.read_column("_length", 0..lists.rows()).await?;
    let lengths =
        lengths.as_primitive_opt::<UInt32Type>().ok_or_else(|| lists.damaged("its lengths are no numbers"))?;
    let weights = || lengths.values().iter().map(|&length| u64::from(length) + OVERHEAD);
    let posting_bytes = lists.size_bytes() / weights().sum::<u64>().max(1) + 1;
    let mut steps = Vec::new();
    let mut start = 0;
    let mut bytes = 0;
    let mut largest = 0;
    for (row, weight) in (1..).zip(weights()) {
        bytes += weight * posting_bytes;
        if bytes >= build.step_bytes() / 2 || row == lists.rows() {
            steps.push(start..row);
            start = row;
            largest = largest.max(bytes);
            bytes = 0;
        }
    }
    Ok((steps, largest))
}
