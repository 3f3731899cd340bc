//! Stable row ids, which a row keeps when it moves, and lineage: the versions that created and last updated it.

mod carry;
mod encoding;
mod lineage;
mod weight;

use std::ops::Range;

use lancepack_rows::{RowAddress, RowId};

pub use self::encoding::RowIds;
use self::encoding::Segment;
#[cfg(any(test, fuzzing))]
pub(crate) use self::encoding::decode_versions;
pub(crate) use self::encoding::encode_versions;
use crate::{Result, Snapshot};

/// Finds the rows that have an id. An updated row keeps its id, so all but one of the rows with an id are deleted.
#[derive(Debug)]
pub(crate) struct RowIdIndex {
    /// Sorted by their lowest id.
    pieces: Vec<Piece>,
}

#[derive(Debug)]
struct Piece {
    bounds: Range<u64>,
    /// The highest end among the bounds of this piece and all before it. A search can stop where this is too low.
    reach: u64,
    first: RowAddress,
    segment: Segment,
}

impl RowIdIndex {
    /// Indexes every fragment of a snapshot. Scattered ids are costly, and are left out unless they are `wanted`.
    pub(crate) async fn new(snapshot: &Snapshot, wanted: impl Fn(u64) -> bool) -> Result<Self> {
        let budget = snapshot.table().store().options().budget;
        let mut pieces = Vec::new();
        for fragment in snapshot.fragments() {
            let mut first = RowAddress::new(fragment.id(), 0).0;
            let mut add = |segment: Segment| {
                let piece = Piece { bounds: segment.bounds(), reach: 0, first: RowAddress(first), segment };
                first += piece.segment.len();
                if piece.segment.len() > 1 || wanted(piece.bounds.start) {
                    pieces.push(piece);
                }
                // The pieces are sorted through a copy. How many will follow is not known, so a refusal asks for more.
                let bytes = 2 * size_of_val(&pieces[..]) as u64;
                budget.check(if bytes > budget.free_bytes() { 2 * bytes } else { 0 }, "finding rows by their ids")
            };
            for segment in snapshot.row_ids(fragment).await?.0 {
                match segment {
                    Segment::List(ids, _) => ids.into_iter().try_for_each(|id| add(Segment::Range(id..id + 1)))?,
                    other => add(other)?,
                }
            }
        }
        pieces.sort_by_key(|piece| piece.bounds.start);
        pieces.iter_mut().fold(0, |reach, piece| {
            piece.reach = piece.bounds.end.max(reach);
            piece.reach
        });
        Ok(Self { pieces })
    }

    /// The address of each row that has this id, deleted or not.
    pub(crate) fn candidates(&self, RowId(id): RowId) -> impl Iterator<Item = RowAddress> + '_ {
        let before = &self.pieces[..self.pieces.partition_point(|piece| piece.bounds.start <= id)];
        let spanning =
            before.iter().rev().take_while(move |piece| piece.reach > id).filter(move |piece| piece.bounds.end > id);
        spanning.filter_map(move |piece| {
            let offset = id - piece.bounds.start;
            let position = match &piece.segment {
                Segment::Set(_, offsets) => offsets.contains(offset as u32).then(|| offsets.rank(offset as u32) - 1)?,
                _ => offset,
            };
            Some(RowAddress(piece.first.0 + position))
        })
    }
}
