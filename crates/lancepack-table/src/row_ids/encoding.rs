//! How a manifest encodes a fragment's row ids, and the versions that created and last updated its rows.

use std::ops::Range;

use bytes::Bytes;
use lancepack_core::wire::little_endian;
use lancepack_rows::{DeletionVector, RowId};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use roaring::RoaringBitmap;

use crate::manifest::proto;

/// Fewer ascending ids than this are not worth a segment.
const SHORTEST_STRETCH: usize = 16;
/// A wider gap costs more in a bitmap than a new segment does.
const WIDEST_GAP: u64 = 1024;

/// The field in which a fragment's lineage repeats its runs.
const RUNS_TAG: u32 = 1;

/// The ids of some neighbouring rows.
#[derive(Debug)]
pub(super) enum Segment {
    Range(Range<u64>),
    /// Ascending offsets from a first id.
    Set(u64, RoaringBitmap),
    /// Ids in any order, and the lowest and highest of them.
    List(Vec<u64>, Range<u64>),
}

fn decode_list(list: &proto::List) -> Option<Vec<u64>> {
    let (offsets, width) = [(&list.of_u16, 2), (&list.of_u32, 4), (&list.of_u64, 8)]
        .into_iter()
        .find_map(|(offsets, width)| Some((offsets.as_ref()?, width)))?;
    offsets.bytes.chunks(width).map(|bytes| offsets.base.checked_add(little_endian(bytes))).collect()
}

fn encode_list(ids: &[u64]) -> Option<proto::List> {
    let least = *ids.iter().min()?;
    let most = *ids.iter().max()?;
    let offsets = |base: u64, width: usize| {
        let bytes = ids.iter().flat_map(|id| (id - base).to_le_bytes().into_iter().take(width)).collect();
        Some(proto::Offsets { base, bytes })
    };
    Some(match most - least {
        0..=0xffff => proto::List { of_u16: offsets(least, 2), ..Default::default() },
        0x1_0000..=0xffff_ffff => proto::List { of_u32: offsets(least, 4), ..Default::default() },
        _ => proto::List { of_u64: offsets(0, 8), ..Default::default() },
    })
}

impl Segment {
    fn decode(numbers: &proto::Numbers) -> Option<Self> {
        let length = |start: u64, end: u64| u32::try_from(end.checked_sub(start)?).ok();
        if let Some(span) = &numbers.range {
            return length(span.start, span.end).map(|_| Self::Range(span.start..span.end));
        }
        if let Some(span) = &numbers.with_holes {
            let holes = decode_list(span.holes.as_ref()?)?.into_iter().map(|hole| length(span.start, hole));
            let mut offsets = RoaringBitmap::new();
            offsets.insert_range(0..length(span.start, span.end)?);
            return Some(Self::Set(span.start, offsets - holes.collect::<Option<RoaringBitmap>>()?));
        }
        if let Some(span) = numbers.with_bitmap.as_ref().filter(|span| span.bitmap.len() < 1 << 29) {
            let mut offsets = RoaringBitmap::from_lsb0_bytes(0, &span.bitmap);
            offsets.remove_range(length(span.start, span.end)?..);
            return Some(Self::Set(span.start, offsets));
        }
        Self::list(decode_list(numbers.sorted.as_ref().or(numbers.unsorted.as_ref())?)?)
    }

    pub(super) fn list(ids: Vec<u64>) -> Option<Self> {
        let bounds = ids.iter().min().map_or(0, |id| *id)..ids.iter().max().map_or(Some(0), |id| id.checked_add(1))?;
        Some(Self::List(ids, bounds))
    }

    pub(super) fn len(&self) -> u64 {
        match self {
            Self::Range(range) => range.end - range.start,
            Self::Set(_, offsets) => offsets.len(),
            Self::List(ids, _) => ids.len() as u64,
        }
    }

    pub(super) fn bounds(&self) -> Range<u64> {
        match self {
            Self::Range(bounds) | Self::List(_, bounds) => bounds.clone(),
            Self::Set(start, offsets) => *start..start + offsets.max().map_or(0, |last| u64::from(last) + 1),
        }
    }

    /// The ids after the first `skipped`.
    fn ids_after(&self, skipped: usize) -> Box<dyn Iterator<Item = u64> + Send + '_> {
        match self {
            Self::Range(range) => Box::new(range.clone().skip(skipped)),
            Self::Set(start, set) => Box::new(set.iter().skip(skipped).map(move |offset| start + u64::from(offset))),
            Self::List(ids, _) => Box::new(ids.iter().skip(skipped).copied()),
        }
    }
}

/// The id of each physical row of a fragment. Ascending ids take little memory, however many rows there are.
#[derive(Debug)]
pub struct RowIds(pub(super) Vec<Segment>);

impl RowIds {
    pub(crate) fn decode(bytes: &[u8], rows: u32) -> Option<Self> {
        Self::decode_up_to(bytes, rows).filter(|ids| ids.0.iter().map(Segment::len).sum::<u64>() == u64::from(rows))
    }

    /// In a transaction, only the first rows of a new fragment may have ids.
    pub(crate) fn decode_up_to(bytes: &[u8], rows: u32) -> Option<Self> {
        let mut left = u64::from(rows);
        let decode =
            |numbers| Segment::decode(numbers).filter(|s| left.checked_sub(s.len()).map(|rest| left = rest).is_some());
        proto::RowIds::decode(bytes).ok()?.segments.iter().map(decode).collect::<Option<_>>().map(Self)
    }

    pub(crate) fn numbers(&self) -> impl Iterator<Item = u64> + '_ {
        self.0.iter().flat_map(|segment| segment.ids_after(0))
    }

    /// The ids, in the order of their rows.
    pub fn iter(&self) -> impl Iterator<Item = RowId> + '_ {
        self.numbers().map(RowId)
    }

    /// The offset and the id of each row that is not `deleted`.
    pub fn live<'a>(&'a self, deleted: &'a DeletionVector) -> impl Iterator<Item = (u32, RowId)> + 'a {
        let mut deleted = deleted.offsets().iter().peekable();
        (0..).zip(self.iter()).filter(move |(offset, _)| deleted.next_if_eq(offset).is_none())
    }

    /// The ids of the rows in some ascending ranges.
    pub fn of_rows(&self, rows: &[Range<u32>]) -> Vec<RowId> {
        let mut reached = rows.first().map_or(0, |first| first.start);
        let mut skipped = u64::from(reached);
        let mut ids = self.0.iter().flat_map(|segment| {
            let here = skipped.min(segment.len());
            skipped -= here;
            segment.ids_after(here as usize)
        });
        let mut chosen = Vec::new();
        for rows in rows {
            let gap = rows.start - std::mem::replace(&mut reached, rows.end);
            ids.by_ref().take(gap as usize).for_each(drop);
            chosen.extend(ids.by_ref().take(rows.len()).map(RowId));
        }
        chosen
    }

    pub(crate) fn encode(ids: &[u64]) -> Bytes {
        let mut segments = Vec::new();
        let mut scattered = Vec::new();
        let list = |ids: &mut Vec<u64>| {
            let is_sorted = ids.is_sorted();
            let list = Some(encode_list(&std::mem::take(ids))?);
            let (sorted, unsorted) = if is_sorted { (list, None) } else { (None, list) };
            Some(proto::Numbers { sorted, unsorted, ..Default::default() })
        };
        for stretch in ids.chunk_by(|a, b| a < b && b - a <= WIDEST_GAP) {
            let start = stretch[0];
            let end = stretch[stretch.len() - 1] + 1;
            let holes = end - start - stretch.len() as u64;
            if (stretch.len() < SHORTEST_STRETCH && stretch.len() < ids.len()) || holes > 32 * stretch.len() as u64 {
                scattered.extend(stretch);
                continue;
            }
            segments.extend(list(&mut scattered));
            let mut numbers = proto::Numbers::default();
            if holes == 0 {
                numbers.range = Some(proto::Span { start, end });
            } else if holes * 32 < end - start {
                let holes: Vec<_> = stretch.windows(2).flat_map(|pair| pair[0] + 1..pair[1]).collect();
                numbers.with_holes = Some(proto::SpanWithHoles { start, end, holes: encode_list(&holes) });
            } else {
                let mut bitmap = vec![0; (end - start).div_ceil(8) as usize];
                stretch.iter().for_each(|id| bitmap[(id - start) as usize / 8] |= 1 << ((id - start) % 8));
                numbers.with_bitmap = Some(proto::SpanWithBitmap { start, end, bitmap });
            }
            segments.push(numbers);
        }
        segments.extend(list(&mut scattered));
        proto::RowIds { segments }.encode_to_vec().into()
    }
}

/// Runs of rows, each with its length and its version. After a sort nearly every row is a run, so only one at a time is
/// held as a message, which is large.
pub(crate) fn decode_versions(mut bytes: &[u8], rows: u32) -> Option<Vec<(u64, u64)>> {
    let mut runs = Vec::new();
    while !bytes.is_empty() {
        match decode_key(&mut bytes).ok()? {
            (RUNS_TAG, WireType::LengthDelimited) => {
                let length = usize::try_from(decode_varint(&mut bytes).ok()?).ok()?;
                let run = proto::VersionRun::decode(bytes.split_off(..length)?).ok()?;
                runs.push((Segment::decode(run.positions.as_ref()?)?.len(), run.version));
            }
            (tag, wire_type) => skip_field(wire_type, tag, &mut bytes, DecodeContext::default()).ok()?,
        }
    }
    (runs.iter().map(|(length, _)| length).sum::<u64>() == u64::from(rows)).then_some(runs)
}

pub(crate) fn encode_versions(versions: &[u64]) -> Bytes {
    let mut end = 0;
    let mut bytes = Vec::new();
    for run in versions.chunk_by(|a, b| a == b) {
        end += run.len() as u64;
        let range = Some(proto::Span { start: end - run.len() as u64, end });
        let run =
            proto::VersionRun { positions: Some(proto::Numbers { range, ..Default::default() }), version: run[0] };
        prost::encoding::message::encode(RUNS_TAG, &run, &mut bytes);
    }
    bytes.into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn row_ids_survive_every_encoding(stretches in prop::collection::vec((0..1u64 << 40, 1..200u64, 1..90u64), 0..6)) {
            let stretch = |&(start, length, step): &(u64, u64, u64)| match step % 3 {
                0 => (start..start + length).filter(|id| id % step != 0).collect(),
                1 => (start..start + length).collect(),
                _ => (0..length).map(|i| start + i * step).collect::<Vec<_>>(),
            };
            let ids: Vec<u64> = stretches.iter().flat_map(stretch).collect();
            let decoded = RowIds::decode(&RowIds::encode(&ids), ids.len() as u32).unwrap();
            let rows = Vec::from_iter((7..ids.len() as u32 / 8).map(|n| 8 * n..8 * n + n % 9));
            let chosen = rows.iter().cloned().flatten().map(|row| RowId(ids[row as usize]));
            prop_assert_eq!(decoded.of_rows(&rows), Vec::from_iter(chosen));
            prop_assert_eq!(decoded.numbers().collect::<Vec<_>>(), ids);
        }

        #[test]
        fn no_bytes_make_a_parser_panic(bytes in prop::collection::vec(0..40u8, 0..60)) {
            crate::fuzzing::parse_everything(&bytes);
        }
    }
}
