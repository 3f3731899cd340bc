//! Adds rows to the sets: their keys are sorted together with the old keys, and the sets of equal keys are joined.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeBinaryArray, UInt32Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use foldhash::HashMap;
use futures::TryStreamExt;
use lance_tokenizer::{AsciiFoldingFilter, LowerCaser, RawTokenizer, TextAnalyzer};
use lancepack_fragment::{FileReader, FileWriter};
use lancepack_rows::bitmaps_by_fragment;
use lancepack_store::Sorted;
use roaring::RoaringBitmap;

use super::{KeysOfRow, RowSets};
use crate::Result;
use crate::build::SegmentBuild;
use crate::files::{batch_of, column};
use crate::keys::Keys;
use crate::rows::{Rows, Scan, as_lists, item_type, items_of};
use crate::translation::unite;

/// A trigram is a number in this base, whose digits 1 to 36 are the ASCII digits and letters.
const TRIGRAM_BASE: usize = 37;

/// Each key of some rows, with the encoded set of the rows that have it.
type Entries = Vec<(Vec<u8>, Vec<u8>)>;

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
        for rows in steps {
            build.workers.check()?;
            let batch = self.translate(build, file, &file.read(rows).await?)?;
            let old_keys = keys.encode(batch.column(0)).map_err(|error| file.damaged(error))?;
            let sets = cast(column(file, &batch, self.column)?, &DataType::LargeBinary)
                .map_err(|error| file.damaged(error))?;
            for (key, set) in old_keys.iter().zip(sets.as_binary::<i64>().iter().flatten()) {
                sorter.push(key.data(), set)?;
            }
        }
        let codec = keys.clone();
        // An entry takes many times the room of the small value or the letter that it comes from.
        let copies = if self.keys == KeysOfRow::Items { 40 } else { 14 };
        let scan = Scan { copies, ..Scan::of(build.unindexed(carries), build.step_bytes() / 8) };
        let mut steps = build
            .scan(scan, move |build, rows| self.entries(&codec, &rows).map_err(|error| build.cannot_extend(error)));
        let mut nulls = BTreeMap::<u32, RoaringBitmap>::new();
        while let Some((entries, null_lists)) = steps.try_next().await? {
            entries.iter().try_for_each(|(key, set)| sorter.push(key, set))?;

            unite(&mut nulls, bitmaps_by_fragment(null_lists.into_iter(), |_| {}));
        }
        Ok((self.write_sorted(build, file, writer, &keys, sorter.finish()?).await?, nulls))
    }

    fn entries(self, keys: &Keys, rows: &Rows) -> Result<(Entries, Vec<u64>), ArrowError> {
        let mut null_lists = Vec::new();
        let encode = |ids: &[u64]| (self.encode)(bitmaps_by_fragment(ids.iter().copied(), |_| {}));
        let (values, pairs): (ArrayRef, Vec<(usize, u64)>) = match self.keys {
            KeysOfRow::Value => (rows.values.clone(), rows.ids.iter().copied().enumerate().collect()),
            KeysOfRow::Items => {
                let lists = as_lists(&rows.values, item_type(rows.values.data_type()).unwrap_or(&DataType::Null))?;
                null_lists.extend((0..lists.len()).filter(|&row| lists.is_null(row)).map(|row| rows.ids[row]));
                let pairs =
                    (0..).zip(&rows.ids).flat_map(|(row, &id)| items_of(&lists, row).map(move |item| (item, id)));
                (lists.values().clone(), pairs.collect())
            }
            KeysOfRow::Trigrams => {
                let (trigrams, sets): (Vec<u32>, Vec<_>) = rows_by_trigram(rows)?.into_iter().unzip();
                let trigrams = keys.encode(&(Arc::new(UInt32Array::from(trigrams)) as ArrayRef))?;
                let entries = trigrams.iter().zip(sets).map(|(key, ids)| (key.data().to_vec(), encode(&ids)));
                return Ok((entries.collect(), null_lists));
            }
        };
        let encoded = keys.encode(&values)?;
        let mut sets = HashMap::<&[u8], Vec<u64>>::default();
        pairs.into_iter().for_each(|(value, id)| sets.entry(encoded.row(value).data()).or_default().push(id));
        Ok((sets.into_iter().map(|(key, ids)| (key.to_vec(), encode(&ids))).collect(), null_lists))
    }

    async fn write_sorted(
        self,
        build: &SegmentBuild,
        file: &FileReader,
        writer: &mut FileWriter,
        codec: &Keys,
        mut sorted: Sorted,
    ) -> Result<usize> {
        let mut key_count = 0;
        let mut entry_count = 0;
        while sorted.peek().is_some() {
            build.workers.check()?;
            let mut keys = codec.none();
            let mut sets = Vec::new();
            let mut bytes = 0;
            while let Some((key, _)) = sorted.peek().filter(|_| bytes < build.step_bytes()) {
                let key = key.to_vec();
                let mut set = BTreeMap::new();
                while let Some((_, part)) = sorted.peek().filter(|(next, _)| *next == key) {
                    let part = (self.decode)(part).expect("we encoded it");
                    unite(&mut set, part.into_iter().filter_map(|(upper, lower)| Some((upper, lower?))));
                    sorted.advance()?;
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

/// The rows that have each trigram of letters and digits, once the text is in lower case and folded to ASCII. Null
/// rows are listed under 0.
fn rows_by_trigram(rows: &Rows) -> Result<HashMap<u32, Vec<u64>>, ArrowError> {
    let mut folding =
        TextAnalyzer::builder(RawTokenizer::default()).filter(LowerCaser).filter(AsciiFoldingFilter).build();
    let mut sets = HashMap::<u32, Vec<u64>>::default();
    for (text, &id) in cast(&rows.values, &DataType::LargeUtf8)?.as_string::<i64>().iter().zip(&rows.ids) {
        let mut add = |trigram: usize| {
            let ids = sets.entry(trigram as u32).or_default();
            if ids.last() != Some(&id) {
                ids.push(id);
            }
        };
        let Some(text) = text else {
            add(0);
            continue;
        };
        let mut folded = folding.token_stream(text);
        let mut trigram = 0;
        for byte in folded.next().map_or("", |token| &token.text).bytes() {
            let digit = char::from(byte).to_digit(36);
            trigram = digit.map_or(0, |digit| (trigram * TRIGRAM_BASE + digit as usize + 1) % TRIGRAM_BASE.pow(3));
            if trigram >= TRIGRAM_BASE.pow(2) {
                add(trigram);
            }
        }
    }
    Ok(sets)
}
