//! MinHash LSH: a signature for each document, and bands that refer to documents by position.

mod signature;

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, FixedSizeListArray, RecordBatch, UInt16Array, UInt32Array, UInt64Array,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, UInt16Type, UInt32Type, UInt64Type};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use lancepack_core::wire::little_endian;
use lancepack_fragment::{FileReader, FileWriter};
use lancepack_rows::Survivors;
use lancepack_store::{Store, Workers};
use lancepack_table::{IndexSegment, Snapshot};
use roaring::RoaringBitmap;

use self::signature::Signer;
pub(crate) use self::signature::{MOST_BANDS, MOST_HASHES, MinHashDetails, hash_count};
use crate::build::{Family, SegmentBuild};
use crate::files::{batch_of, column, filtered, numbers, required_metadata, rows_in};
use crate::rows::{Rows, Scan};
use crate::{Assessment, Error, Result};

pub(crate) struct MinHash;

#[async_trait]
impl Family for MinHash {
    async fn rebuild(&self, build: &Arc<SegmentBuild>) -> Result<()> {
        let signatures = build.open(SIGNATURES).await?;
        let bands = build.open(BANDS).await?;
        if build.adds_rows() {
            return extend(build, &signatures, &bands).await;
        }
        let (signature_steps, largest_signatures) = build.steps(&signatures).await?;
        let (band_steps, largest_bands) = build.steps(&bands).await?;
        let _memory = build.reserve(largest_signatures.max(largest_bands), u64::from(signatures.rows()) / 2).await?;

        let mut writer = build.create(SIGNATURES, &signatures)?;
        let mut batches = build.translated(&signatures, signature_steps, id_column(&signatures));
        let mut dead = RoaringBitmap::new();
        let mut first = 0;
        while let Some((batch, is_live)) = batches.try_next().await? {
            dead.extend((!is_live.values()).set_indices().map(|row| first + row as u32));
            first += is_live.len() as u32;
            writer.write(&batch).await?;
        }
        build.finish(writer, &signatures, None).await?;
        if dead.is_empty() {
            return build.copy(BANDS).await;
        }

        let documents = u64::from(first) - dead.len();
        let survivors = Arc::new(Survivors::without(&dead));
        let mut writer = BandWriter::create(build, &bands)?;
        let reader = bands.clone();
        let mut batches = build.pipeline(band_steps, move |_, rows| {
            let file = reader.clone();
            let survivors = survivors.clone();
            async move {
                let batch = file.read(rows).await?;
                let old = numbers::<UInt32Type>(&file, &batch, "doc_id")?;
                let new: Vec<_> = old.iter().map(|&old| survivors.position(old)).collect();
                let is_live: BooleanArray = new.iter().map(|new| Some(new.is_some())).collect();
                let new: ArrayRef = Arc::new(UInt32Array::from_iter_values(new.into_iter().flatten()));
                filtered(&file, &batch, &is_live, &[("doc_id", new)])
            }
        });
        while let Some(batch) = batches.try_next().await? {
            writer.write(&batch).await?;
        }
        writer.finish(build, documents).await
    }

    async fn entries(&self, directory: &Store, names: &[String]) -> Result<u64> {
        rows_in(directory, names, SIGNATURES).await
    }

    async fn assess(&self, _: &Snapshot, segments: &[IndexSegment], _: &Workers) -> Result<Assessment> {
        let signer = Signer::of(&segments[0], 0).map_err(|problem| Error::cannot_extend(&segments[0], problem));
        signer.map(|_| Assessment::default())
    }
}

pub(crate) const SIGNATURES: &str = "signatures.lance";
pub(crate) const BANDS: &str = "bands.lance";

pub(crate) fn id_column(signatures: &FileReader) -> &'static str {
    if signatures.schema().field("_rowaddr").is_some() { "_rowaddr" } else { "_rowid" }
}

/// Writes the sorted bands, and their page table, which has the last key of each page.
struct BandWriter<'a> {
    writer: FileWriter,
    template: &'a FileReader,
    page_rows: u64,
    rows: u64,
    last_keys: Vec<u64>,
}

impl<'a> BandWriter<'a> {
    fn create(build: &SegmentBuild, template: &'a FileReader) -> Result<Self> {
        let page_rows = required_metadata::<std::num::NonZeroU64>(template, "minhash_lsh_page_rows")?.get();
        Ok(Self { writer: build.create(BANDS, template)?, template, page_rows, rows: 0, last_keys: Vec::new() })
    }

    async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for &key in numbers::<UInt64Type>(self.template, batch, "band_key")? {
            self.last_keys.truncate((self.rows / self.page_rows) as usize);
            self.last_keys.push(key);
            self.rows += 1;
        }
        Ok(self.writer.write(batch).await?)
    }

    async fn finish(mut self, build: &SegmentBuild, documents: u64) -> Result<()> {
        self.writer.set_metadata("minhash_lsh_num_docs", documents.to_string());
        let table = self.last_keys.into_iter().flat_map(u64::to_le_bytes).collect();
        let buffer = required_metadata(self.template, "minhash_lsh_page_table_buffer")?;
        build.finish(self.writer, self.template, Some((buffer, table))).await
    }
}

const SIGNATURE: &str = "signature";

async fn extend(build: &Arc<SegmentBuild>, signatures: &FileReader, bands: &FileReader) -> Result<()> {
    let signer =
        Signer::of(&build.segment, build.workers.page_bytes()).map_err(|problem| build.cannot_extend(problem))?;
    let signer = Arc::new(signer);
    let carries = build.carries(signatures);
    let (steps, largest_bytes) = if carries { build.steps(signatures).await? } else { Default::default() };
    let held_bytes = build.sort_bytes() + signer.analysers.dictionary_bytes(build.workers.threads());
    let _memory = build.reserve(largest_bytes.max(build.workers.page_bytes()), held_bytes).await?;
    let old = build.translated(signatures, steps, id_column(signatures)).map_ok(|(batch, _)| batch);
    // Even a text of a few bytes gets a whole signature.
    let scan = Scan::of(build.unindexed(carries), 4 * build.step_bytes() / (signer.hashes() as u64).max(4));
    let shared = (signer.clone(), signatures.clone());
    let mut batches = old.chain(build.scan(scan, move |build, rows| sign(build, &shared.0, &shared.1, &rows)));

    let mut writer = build.create(SIGNATURES, signatures)?;
    let mut sorter = build.workers.sorter();
    let mut documents = 0u32;
    while let Some(batch) = batches.try_next().await? {
        let lists = column(signatures, &batch, SIGNATURE)?.as_fixed_size_list_opt();
        let values = lists.and_then(|lists| lists.values().as_primitive_opt::<UInt16Type>());
        let values = values.filter(|values| values.len() == batch.num_rows() * signer.hashes());
        let values = values.ok_or_else(|| signatures.damaged("its signatures have another length"))?;
        for signature in values.values().chunks(signer.hashes()) {
            signer
                .band_keys(signature)
                .try_for_each(|key| sorter.push(&key.to_be_bytes(), &documents.to_le_bytes()))?;
            documents += 1;
        }
        writer.write(&batch).await?;
    }
    build.finish(writer, signatures, None).await?;

    let mut writer = BandWriter::create(build, bands)?;
    let mut sorted = sorter.finish()?;
    while sorted.peek().is_some() {
        build.workers.check()?;
        let mut keys = Vec::new();
        let mut numbers = Vec::new();
        while let Some((key, document)) = sorted.peek().filter(|_| (keys.len() as u64) < build.step_bytes() / 12) {
            keys.push(little_endian(key).swap_bytes());
            numbers.push(little_endian(document) as u32);
            sorted.advance()?;
        }
        let columns: [(_, ArrayRef); 2] =
            [("band_key", Arc::new(UInt64Array::from(keys))), ("doc_id", Arc::new(UInt32Array::from(numbers)))];
        writer.write(&batch_of(bands, &columns)?).await?;
    }
    writer.finish(build, documents.into()).await
}

fn sign(build: &SegmentBuild, signer: &Signer, template: &FileReader, rows: &Rows) -> Result<RecordBatch> {
    let texts = cast(&rows.values, &DataType::LargeUtf8).map_err(|error| build.cannot_extend(error))?;
    let (mut ids, mut signatures) = (Vec::new(), Vec::new());
    for (text, &id) in texts.as_string::<i64>().iter().zip(&rows.ids).filter_map(|(text, id)| Some((text?, id))) {
        if let Some(signature) = signer.sign(text).map_err(|problem| build.cannot_extend(problem))? {
            ids.push(id);
            signatures.extend(signature);
        }
    }
    let item = Arc::new(Field::new_list_field(DataType::UInt16, true));
    let signatures =
        FixedSizeListArray::new(item, signer.hashes() as i32, Arc::new(UInt16Array::from(signatures)), None);
    batch_of(template, &[(id_column(template), Arc::new(UInt64Array::from(ids))), (SIGNATURE, Arc::new(signatures))])
}
