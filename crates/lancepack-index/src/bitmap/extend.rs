//! Adds rows to the sets: their keys are sorted together with the old keys, and the sets of equal keys are joined.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use lancepack_fragment::{FileReader, FileWriter};
use lancepack_rows::bitmaps_by_fragment;
use lancepack_store::Sorted;
use roaring::RoaringBitmap;

use super::lists::{IdList, Lists};
use super::{KeysOfRow, RowSets};
use crate::Result;
use crate::build::SegmentBuild;
use crate::files::{batch_of, column};
use crate::keys::Keys;
use crate::rows::Scan;
use crate::translation::unite;

/// The first byte of a sorted record's value says what follows: a set as the old file has it, or an [`IdList`].
const OLD_SET: u8 = 0;
const NEW_IDS: u8 = 1;
/// The new ids of one key join its set this many at a time.
const IDS_AT_ONCE: usize = 1 << 16;

impl RowSets {
    /// Writes the old sets with the new rows added. Returns how many keys there are, and the rows whose list is null.
    pub(super) async fn write_extended(
        self,
        build: &Arc<SegmentBuild>,
        file: &FileReader,
        writer: &mut FileWriter,
    ) -> Result<(usize, BTreeMap<u32, RoaringBitmap>)> {
        let key_type = file.schema().to_arrow().field(0).data_type().clone();
        let keys = Arc::new(Keys::new(&key_type).map_err(|error| build.cannot_extend(error))?);
        build.json_type.get_or_init(|| if self.keys == KeysOfRow::Trigrams { DataType::Utf8 } else { key_type });
        let carries = build.carries(file);
        let (steps, largest_bytes) = if carries { build.steps(file).await? } else { Default::default() };
        let _memory = build.reserve(largest_bytes.max(build.workers.page_bytes()), build.sort_bytes()).await?;
        let mut sorter = build.workers.sorter();
        let mut value = Vec::new();
        let mut push = |key: &[u8], kind: u8, bytes: &[u8]| {
            value.clear();
            value.push(kind);
            value.extend_from_slice(bytes);
            sorter.push(key, &value)
        };
        for rows in steps {
            build.workers.check()?;
            let batch = file.read(rows).await?;
            let old_keys = keys.encode(batch.column(0)).map_err(|error| file.damaged(error))?;
            let sets = cast(column(file, &batch, self.column)?, &DataType::LargeBinary)
                .map_err(|error| file.damaged(error))?;
            for (key, set) in old_keys.iter().zip(sets.as_binary::<i64>()) {
                push(key.data(), OLD_SET, set.unwrap_or_default())?;
            }
        }
        let codec = keys.clone();
        // A key and its list take many times the room of the small value that they come from. Trigrams are few, and
        // the longer a step is, the fewer lists each has.
        let (copies, step_bytes) = match self.keys {
            KeysOfRow::Value => (14, build.step_bytes() / 8),
            KeysOfRow::Items => (40, build.step_bytes() / 8),
            KeysOfRow::Trigrams => (14, build.step_bytes() / 2),
        };
        let mut steps = build
            .scan(Scan { copies, ..Scan::of(build.unindexed(carries), step_bytes) }, move |build, rows| {
                Lists::of(&rows, self.keys, &codec).map_err(|error| build.cannot_extend(error))
            });
        let mut nulls = BTreeMap::<u32, RoaringBitmap>::new();
        while let Some(Lists { keys, rows, null_lists }) = steps.try_next().await? {
            rows.iter().try_for_each(|(key, ids)| push(keys.row(*key).data(), NEW_IDS, &ids.bytes))?;
            unite(&mut nulls, bitmaps_by_fragment(null_lists.into_iter(), |_| {}));
        }
        Ok((self.write_sorted(build, file, writer, &keys, sorter.finish()?).await?, nulls))
    }

    /// Takes the records of `key`, and returns its live rows. `ids` is scratch space.
    fn next_set(
        self,
        build: &SegmentBuild,
        file: &FileReader,
        sorted: &mut Sorted,
        key: &[u8],
        ids: &mut Vec<u64>,
    ) -> Result<BTreeMap<u32, RoaringBitmap>> {
        let mut set = BTreeMap::new();
        while let Some((_, value)) = sorted.peek().filter(|(next, _)| *next == key) {
            if value[0] == OLD_SET {
                let old = (self.decode)(&value[1..]).ok_or_else(|| file.damaged("a set of rows is broken"))?;
                unite(&mut set, build.translation.apply_to_set(old.into_iter()));
            } else {
                IdList::decode(&value[1..], ids);
            }
            sorted.advance()?;
            if ids.len() >= IDS_AT_ONCE || (!ids.is_empty() && sorted.peek().is_none_or(|(next, _)| next != key)) {
                unite(&mut set, bitmaps_by_fragment(ids.drain(..), |_| {}));
            }
        }
        Ok(set)
    }

    async fn write_sorted(
        self,
        build: &SegmentBuild,
        file: &FileReader,
        writer: &mut FileWriter,
        codec: &Keys,
        mut sorted: Sorted,
    ) -> Result<usize> {
        let (mut key, mut ids) = (Vec::new(), Vec::new());
        let mut key_count = 0;
        let mut entry_count = 0;
        while sorted.peek().is_some() {
            build.workers.check()?;
            let mut keys = codec.none();
            let mut sets = Vec::new();
            let mut bytes = 0;
            while let Some((next, _)) = sorted.peek().filter(|_| bytes < build.step_bytes()) {
                next.clone_into(&mut key);
                let set = self.next_set(build, file, &mut sorted, &key, &mut ids)?;
                if set.is_empty() {
                    continue;
                }
                entry_count += set.values().map(RoaringBitmap::len).sum::<u64>();
                codec.push(&mut keys, &key);
                sets.push((self.encode)(set));
                bytes += (key.len() + sets[sets.len() - 1].len() + size_of::<Vec<u8>>()) as u64;
            }
            key_count += sets.len();
            let keys = codec.decode(&keys).map_err(|error| build.cannot_extend(error))?;
            let sets: ArrayRef = Arc::new(LargeBinaryArray::from_iter_values(sets));
            writer.write(&batch_of(file, &[(file.schema().fields()[0].name(), keys), (self.column, sets)])?).await?;
        }
        if self.keys == KeysOfRow::Value {
            build.check_entry_count(entry_count)?;
        }
        Ok(key_count)
    }
}
