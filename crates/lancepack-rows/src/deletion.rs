//! Which rows of a fragment are deleted.

use std::io::Cursor;
use std::ops::Range;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int32Type, UInt32Type};
use arrow::ipc;
use lancepack_core::catch_panics;
use lancepack_core::wire::little_endian;
use roaring::RoaringBitmap;

use crate::{Error, Result};

/// How a deletion vector is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeletionFormat {
    /// An Arrow IPC file with one column of offsets.
    Arrow,
    /// A portable Roaring bitmap, in a file or inside the manifest.
    Roaring,
}

/// The offsets of a fragment's deleted rows.
#[derive(Debug, Clone, Default, PartialEq, derive_more::From)]
pub struct DeletionVector(RoaringBitmap);

impl FromIterator<u32> for DeletionVector {
    fn from_iter<I: IntoIterator<Item = u32>>(offsets: I) -> Self {
        Self(offsets.into_iter().collect())
    }
}

impl DeletionVector {
    /// Parses the deletions of a fragment of `physical_rows` rows. `file` names the bytes in errors.
    pub fn decode(bytes: &[u8], format: DeletionFormat, physical_rows: u32, file: &str) -> Result<Self> {
        let offsets = match format {
            DeletionFormat::Roaring => catch_panics(|| RoaringBitmap::deserialize_from(bytes)),
            DeletionFormat::Arrow => catch_panics(|| from_arrow(bytes, physical_rows)),
        };
        let offsets = offsets.map_err(|problem| Error::damaged(file, problem))?;
        match offsets.max() {
            Some(last) if last >= physical_rows => {
                Err(Error::damaged(file, format!("it deletes row {last} of {physical_rows}")))
            }
            _ => Ok(Self(offsets)),
        }
    }

    /// The bytes of the [`Roaring`](DeletionFormat::Roaring) format.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.0.serialized_size());
        self.0.serialize_into(&mut bytes).expect("writing to memory cannot fail");
        bytes
    }

    /// The deleted offsets.
    pub fn offsets(&self) -> &RoaringBitmap {
        &self.0
    }

    /// How many rows are deleted.
    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// The offsets that are left of `physical_rows`.
    pub fn live_offsets(&self, physical_rows: u32) -> RoaringBitmap {
        complement(&self.0, physical_rows)
    }

    /// Deletes each of `physical_rows` that is not in `live`.
    pub fn keeping(live: &RoaringBitmap, physical_rows: u32) -> Self {
        Self(complement(live, physical_rows))
    }

    /// The runs of rows that are left of `physical_rows`.
    pub fn live_ranges(&self, physical_rows: u32) -> impl Iterator<Item = Range<u32>> + '_ {
        let mut deleted = self.0.iter();
        let mut start = 0;
        std::iter::from_fn(move || {
            while start < physical_rows {
                let run = deleted.next_range().unwrap_or(physical_rows..=physical_rows);
                let live = start..physical_rows.min(*run.start());
                start = run.end().saturating_add(1);
                if !live.is_empty() {
                    return Some(live);
                }
            }
            None
        })
    }
}

fn complement(offsets: &RoaringBitmap, rows: u32) -> RoaringBitmap {
    let mut others = RoaringBitmap::new();
    others.insert_range(0..rows);
    // These bitmaps get stored, and some of their readers do not know Roaring's run containers. Those are also slow to
    // take single rows out of.
    others.remove_run_compression();
    others -= offsets;
    others.remove_run_compression();
    others
}

type Problem = Box<dyn std::error::Error>;

fn from_arrow(bytes: &[u8], physical_rows: u32) -> Result<RoaringBitmap, Problem> {
    check_ipc_sizes(bytes, u64::from(physical_rows) * 8 + 4096).ok_or("its Arrow framing is broken")?;
    let mut offsets = Vec::new();
    for batch in ipc::reader::FileReader::try_new(Cursor::new(bytes), None)? {
        let batch = batch?;
        let column = batch.columns().first().filter(|column| column.null_count() == 0).ok_or("it has no offsets")?;
        match column.data_type() {
            DataType::UInt32 => offsets.extend(column.as_primitive::<UInt32Type>().values()),
            DataType::Int32 => offsets.extend(column.as_primitive::<Int32Type>().values().iter().map(|&o| o as u32)),
            other => return Err(format!("its offsets have type {other}").into()),
        }
    }
    offsets.sort_unstable();
    offsets.dedup();
    Ok(RoaringBitmap::from_sorted_iter(offsets)?)
}

/// Arrow's reader allocates whatever sizes a file claims, so we look at them first.
fn check_ipc_sizes(bytes: &[u8], most_bytes: u64) -> Option<()> {
    let (rest, trailer) = bytes.split_last_chunk::<10>()?;
    let footer =
        ipc::root_as_footer(rest.get(rest.len().checked_sub(little_endian(&trailer[..4]) as usize)?..)?).ok()?;
    footer.dictionaries().is_none_or(|blocks| blocks.is_empty()).then_some(())?;
    for block in footer.recordBatches()? {
        let rest = bytes.get(usize::try_from(block.offset()).ok()?..)?;
        let (header, rest) = rest.split_at_checked(usize::try_from(block.metaDataLength()).ok()?)?;
        let body = rest.get(..usize::try_from(block.bodyLength()).ok()?)?;
        let message = ipc::root_as_message(header.get(if header.starts_with(&[0xff; 4]) { 8 } else { 4 }..)?).ok()?;
        let batch = message.header_as_record_batch()?;
        for buffer in batch.buffers()?.iter().filter(|buffer| batch.compression().is_some() && buffer.length() > 0) {
            let claimed = little_endian(body.get(usize::try_from(buffer.offset()).ok()?..)?.get(..8)?);
            (claimed <= most_bytes || claimed == u64::MAX).then_some(())?;
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_view_of_the_live_rows_agrees(is_deleted in prop::collection::vec(any::<bool>(), 0..300)) {
            let rows = is_deleted.len() as u32;
            let (deleted, live): (Vec<u32>, Vec<u32>) = (0..rows).partition(|&row| is_deleted[row as usize]);
            let deleted = DeletionVector::from_iter(deleted);
            prop_assert_eq!(&deleted.live_ranges(rows).flatten().collect::<Vec<_>>(), &live);
            prop_assert_eq!(&deleted.live_offsets(rows).iter().collect::<Vec<_>>(), &live);
            prop_assert_eq!(&DeletionVector::keeping(&deleted.live_offsets(rows), rows), &deleted);
            let decoded = DeletionVector::decode(&deleted.encode(), DeletionFormat::Roaring, rows, "file");
            prop_assert_eq!(decoded.unwrap(), deleted);
        }
    }

    #[test]
    fn a_deletion_beyond_the_fragment_is_damage() {
        let bytes = DeletionVector::from_iter([10]).encode();
        assert!(matches!(
            DeletionVector::decode(&bytes, DeletionFormat::Roaring, 10, "file"),
            Err(Error::Damaged { .. })
        ));
    }
}
