//! Where a token stands in its documents: for each block of postings, one stream of differences.

use lance_bitpacking::BitPacker4x;
use lancepack_fragment::FileReader;

use super::blocks::{ByteListBuilder, pack, pack_ascending, put_varint, unpack, unpack_ascending, varint};
use crate::Result;

const GROUP: usize = 128;

/// How positions are encoded. The differences start again in each document, so those of a live document can be
/// copied without being recomputed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum PositionCodec {
    Varints,
    /// Bit-packed groups, and varints for what is left.
    Packed,
}

impl PositionCodec {
    pub(super) fn of(file: &FileReader) -> Result<Self> {
        match file.schema().metadata("positions_codec") {
            None | Some("varint_doc_delta_v2") => Ok(Self::Varints),
            Some("packed_delta_v1") => Ok(Self::Packed),
            Some(other) => Err(lancepack_core::Error::UnsupportedFile {
                file: file.name(),
                feature: format!("positions in {other}"),
            }
            .into()),
        }
    }

    fn packed_count(self, count: usize) -> usize {
        if self == Self::Packed { count / GROUP * GROUP } else { 0 }
    }

    pub(super) fn decode(self, mut bytes: &[u8], count: usize, values: &mut Vec<u32>) -> Option<()> {
        // One byte encodes a group at most, so a larger count is damage and must not be allocated.
        (count <= bytes.len().saturating_mul(GROUP)).then_some(())?;
        values.resize(count, 0);
        let (packed, rest) = values.split_at_mut(self.packed_count(count));
        packed.chunks_mut(GROUP).try_for_each(|group| unpack(&mut bytes, group))?;
        rest.iter_mut().try_for_each(|value| varint(&mut bytes).map(|read| *value = read))?;
        bytes.is_empty().then_some(())
    }

    pub(super) fn encode(self, out: &mut Vec<u8>, values: &[u32]) {
        let (packed, rest) = values.split_at(self.packed_count(values.len()));
        packed.chunks(GROUP).for_each(|group| pack(out, group));
        rest.iter().for_each(|&value| put_varint(out, value.into()));
    }
}

/// Appends the differences between the `count` positions of which [`put_position_list`] made `items`.
pub(super) fn read_position_list<'a>(
    items: impl Iterator<Item = &'a [u8]>,
    count: usize,
    gaps: &mut Vec<u32>,
) -> Option<()> {
    let start = gaps.len();
    for mut bytes in items.skip(1) {
        if count.checked_sub(gaps.len() - start)? >= GROUP {
            let mut group = [0; GROUP];
            unpack_ascending::<BitPacker4x>(&mut bytes, &mut group)?;
            gaps.extend(group);
        } else {
            gaps.extend(bytes.as_chunks().0.iter().map(|&position| u32::from_le_bytes(position)));
        }
    }
    let mut last = 0;
    gaps[start..]
        .iter_mut()
        .for_each(|position| *position = position.wrapping_sub(std::mem::replace(&mut last, *position)));
    (gaps.len() - start == count).then_some(())
}

/// Appends one posting's positions in the first layout: their count, each full group packed, and the rest as they are.
pub(super) fn put_position_list(lists: &mut ByteListBuilder, gaps: &[u32]) {
    let add = |position: &mut u32, gap: &u32| {
        *position = position.wrapping_add(*gap);
        Some(*position)
    };
    let positions: Vec<u32> = gaps.iter().scan(0, add).collect();
    lists.bytes.extend((positions.len() as u32).to_le_bytes());
    lists.end_item();
    for group in positions.chunks(GROUP) {
        match group.len() {
            GROUP => pack_ascending::<BitPacker4x>(&mut lists.bytes, group),
            _ => lists.bytes.extend(group.iter().flat_map(|position| position.to_le_bytes())),
        }
        lists.end_item();
    }
    lists.end_list();
}
