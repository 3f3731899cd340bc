//! Stable row ids, and the versions that created and last updated each row.

use std::ops::Range;

use bytes::Bytes;
use lancepack_fragment::wire::little_endian;
use lancepack_fragment::{DeletionVector, RowAddress, RowId};
use prost::Message;
use roaring::RoaringBitmap;

use crate::reuse::all_but;
use crate::{Error, Fragment, IndexSegment, Result, Snapshot, proto};

/// Fewer ascending ids than this are not worth a segment.
const SHORTEST_STRETCH: usize = 16;
/// A wider gap costs more in a bitmap than a new segment does.
const WIDEST_GAP: u64 = 1024;

#[derive(Debug)]
enum Segment {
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
    let (least, most) = (*ids.iter().min()?, *ids.iter().max()?);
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
        let ids = decode_list(numbers.sorted.as_ref().or(numbers.unsorted.as_ref())?)?;
        let bounds = ids.iter().min().map_or(0, |id| *id)..ids.iter().max().map_or(Some(0), |id| id.checked_add(1))?;
        Some(Self::List(ids, bounds))
    }

    fn len(&self) -> u64 {
        match self {
            Self::Range(range) => range.end - range.start,
            Self::Set(_, offsets) => offsets.len(),
            Self::List(ids, _) => ids.len() as u64,
        }
    }

    fn bounds(&self) -> Range<u64> {
        match self {
            Self::Range(bounds) | Self::List(_, bounds) => bounds.clone(),
            Self::Set(start, offsets) => *start..start + offsets.max().map_or(0, |last| u64::from(last) + 1),
        }
    }

    fn iter(&self) -> Box<dyn Iterator<Item = u64> + Send + '_> {
        match self {
            Self::Range(range) => Box::new(range.clone()),
            Self::Set(start, offsets) => Box::new(offsets.iter().map(move |offset| start + u64::from(offset))),
            Self::List(ids, _) => Box::new(ids.iter().copied()),
        }
    }
}

/// The id of each physical row of a fragment.
#[derive(Debug)]
pub(crate) struct RowIds(Vec<Segment>);

impl RowIds {
    pub(crate) fn decode(bytes: &[u8], rows: u32) -> Option<Self> {
        let mut left = u64::from(rows);
        let decode =
            |numbers| Segment::decode(numbers).filter(|s| left.checked_sub(s.len()).map(|rest| left = rest).is_some());
        let segments = proto::RowIds::decode(bytes).ok()?.segments.iter().map(decode).collect::<Option<_>>()?;
        (left == 0).then_some(Self(segments))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = u64> + '_ {
        self.0.iter().flat_map(Segment::iter)
    }

    pub(crate) fn encode(ids: &[u64]) -> Bytes {
        let (mut segments, mut strays) = (Vec::new(), Vec::new());
        let list = |ids: &mut Vec<u64>| {
            let (is_sorted, list) = (ids.is_sorted(), Some(encode_list(&std::mem::take(ids))?));
            let (sorted, unsorted) = if is_sorted { (list, None) } else { (None, list) };
            Some(proto::Numbers { sorted, unsorted, ..Default::default() })
        };
        for stretch in ids.chunk_by(|a, b| a < b && b - a <= WIDEST_GAP) {
            let (start, end) = (stretch[0], stretch[stretch.len() - 1] + 1);
            let holes = end - start - stretch.len() as u64;
            if (stretch.len() < SHORTEST_STRETCH && stretch.len() < ids.len()) || holes > 32 * stretch.len() as u64 {
                strays.extend(stretch);
                continue;
            }
            segments.extend(list(&mut strays));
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
        segments.extend(list(&mut strays));
        proto::RowIds { segments }.encode_to_vec().into()
    }
}

/// Runs of rows, each with its length and its version.
pub(crate) fn decode_versions(bytes: &[u8], rows: u32) -> Option<Vec<(u64, u64)>> {
    let run = |run: &proto::VersionRun| Some((Segment::decode(run.positions.as_ref()?)?.len(), run.version));
    let runs: Vec<_> = proto::VersionRuns::decode(bytes).ok()?.runs.iter().map(run).collect::<Option<_>>()?;
    (runs.iter().map(|(length, _)| length).sum::<u64>() == u64::from(rows)).then_some(runs)
}

pub(crate) fn encode_versions(versions: &[u64]) -> Bytes {
    let mut end = 0;
    let run = |run: &[u64]| {
        end += run.len() as u64;
        let range = Some(proto::Span { start: end - run.len() as u64, end });
        proto::VersionRun { positions: Some(proto::Numbers { range, ..Default::default() }), version: run[0] }
    };
    proto::VersionRuns { runs: versions.chunk_by(|a, b| a == b).map(run).collect() }.encode_to_vec().into()
}

fn survivors<'a>(
    values: impl Iterator<Item = u64> + 'a,
    dropped: &'a DeletionVector,
) -> impl Iterator<Item = u64> + 'a {
    (0..).zip(values).filter(|(offset, _)| !dropped.offsets().contains(*offset)).map(|(_, value)| value)
}

impl Snapshot {
    fn broken(&self, fragment: &Fragment, what: &str) -> Error {
        Error::damaged(self.manifest_name(), format_args!("the {what} of fragment {} are broken", fragment.id()))
    }

    fn decode_row_ids(&self, fragment: &Fragment) -> Result<RowIds> {
        match &fragment.0.row_ids {
            _ if !self.has_stable_row_ids() => {
                let first = RowAddress::new(fragment.id(), 0).0;
                Ok(RowIds(vec![Segment::Range(first..first + u64::from(fragment.physical_rows()))]))
            }
            Some(bytes) => {
                RowIds::decode(bytes, fragment.physical_rows()).ok_or_else(|| self.broken(fragment, "row ids"))
            }
            None => Err(Error::UnsupportedFeature {
                file: self.manifest_name(),
                feature: format!("row ids that the manifest does not hold, in fragment {}", fragment.id()),
            }),
        }
    }

    /// The id of each physical row of a fragment. Without stable row ids, that is its address.
    pub fn row_ids(&self, fragment: &Fragment) -> Result<Vec<RowId>> {
        Ok(self.decode_row_ids(fragment)?.iter().map(RowId).collect())
    }

    /// Gives `new` the row ids and the lineage of the rows of `old` that survive.
    pub(crate) fn carry_sequences(&self, old: &[(&Fragment, &DeletionVector)], new: &mut [Fragment]) -> Result<()> {
        self.recut(
            old,
            new,
            |fragment| Ok(self.decode_row_ids(fragment)?.iter().collect()),
            |record, ids| {
                record.row_ids = Some(RowIds::encode(ids));
            },
        )?;
        if old.iter().all(|(fragment, _)| fragment.0.created_at.is_none() && fragment.0.updated_at.is_none()) {
            return Ok(());
        }
        let created = |fragment: &Fragment| Ok(self.created_at(fragment)?.collect());
        self.recut(old, new, created, |record, versions| record.created_at = Some(encode_versions(versions)))?;
        let updated = |fragment: &Fragment| Ok(self.updated_at(fragment)?.collect());
        self.recut(old, new, updated, |record, versions| record.updated_at = Some(encode_versions(versions)))
    }

    fn created_at(&self, fragment: &Fragment) -> Result<impl Iterator<Item = u64>> {
        self.row_versions(fragment, fragment.0.created_at.as_ref())
    }

    fn updated_at(&self, fragment: &Fragment) -> Result<impl Iterator<Item = u64>> {
        self.row_versions(fragment, fragment.0.updated_at.as_ref().or(fragment.0.created_at.as_ref()))
    }

    fn row_versions(&self, fragment: &Fragment, bytes: Option<&Bytes>) -> Result<impl Iterator<Item = u64> + use<>> {
        let rows = fragment.physical_rows();
        let runs = bytes.map_or(Some(vec![(rows.into(), 1)]), |bytes| decode_versions(bytes, rows));
        let runs = runs.ok_or_else(|| self.broken(fragment, "row versions"))?;
        Ok(runs.into_iter().flat_map(|(length, version)| std::iter::repeat_n(version, length as usize)))
    }

    /// Whether a segment may cover a fragment only because updates have moved its rows there since it was built.
    #[doc(hidden)]
    pub fn holds_only_later_updates(&self, fragment: &Fragment, segment: &IndexSegment) -> Result<bool> {
        let mut rows = self.created_at(fragment)?.zip(self.updated_at(fragment)?);
        Ok(rows.all(|(created, updated)| updated > created.max(segment.record.table_version)))
    }

    /// Holds the values of about one old and one new fragment at a time.
    fn recut(
        &self,
        old: &[(&Fragment, &DeletionVector)],
        new: &mut [Fragment],
        read: impl Fn(&Fragment) -> Result<Vec<u64>>,
        write: impl Fn(&mut proto::Fragment, &[u64]),
    ) -> Result<()> {
        let (mut old, mut pending) = (old.iter(), Vec::new());
        for fragment in new {
            let rows = fragment.physical_rows() as usize;
            while pending.len() < rows {
                let (source, dropped) = old.next().expect("the row counts were checked");
                pending.extend(survivors(read(source)?.into_iter(), dropped));
            }
            write(fragment.edit(), &pending[..rows]);
            pending.drain(..rows);
        }
        Ok(())
    }

    /// The rows of a fragment that are not deleted.
    #[doc(hidden)]
    pub async fn live_offsets(&self, fragment: &Fragment) -> Result<RoaringBitmap> {
        Ok(all_but(fragment.physical_rows(), self.deletions(fragment).await?.offsets()))
    }
}

/// Finds the rows that have an id. An updated row keeps its id, so all but one of them are deleted.
#[derive(Debug)]
pub struct RowIdIndex {
    /// Sorted by their lowest id.
    pieces: Vec<Piece>,
}

#[derive(Debug)]
struct Piece {
    bounds: Range<u64>,
    /// The highest end of this piece and all before it.
    reach: u64,
    first: RowAddress,
    segment: Segment,
}

impl RowIdIndex {
    /// Indexes every fragment of a snapshot.
    pub fn new(snapshot: &Snapshot) -> Result<Self> {
        let mut pieces = Vec::new();
        for fragment in snapshot.fragments() {
            let mut first = RowAddress::new(fragment.id(), 0).0;
            let mut add = |segment: Segment| {
                let piece = Piece { bounds: segment.bounds(), reach: 0, first: RowAddress(first), segment };
                first += piece.segment.len();
                pieces.push(piece);
            };
            for segment in snapshot.decode_row_ids(fragment)?.0 {
                match segment {
                    Segment::List(ids, _) => ids.into_iter().for_each(|id| add(Segment::Range(id..id + 1))),
                    other => add(other),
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
    pub fn candidates(&self, RowId(id): RowId) -> impl Iterator<Item = RowAddress> + '_ {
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
            prop_assert_eq!(decoded.iter().collect::<Vec<_>>(), ids);
        }

        #[test]
        fn no_bytes_make_a_parser_panic(bytes in prop::collection::vec(0..40u8, 0..60)) {
            crate::internal::parse_everything(&bytes);
        }
    }
}
