//! Adds rows to a MinHash index. The new signatures follow the old signatures, and all bands are sorted anew.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeListArray, RecordBatch, UInt16Array, UInt32Array, UInt64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, UInt16Type};
use futures::{StreamExt, TryStreamExt};
use lancepack_core::wire::little_endian;
use lancepack_fragment::FileReader;

use super::layout::{BandWriter, SIGNATURES, id_column};
use super::signature::Signer;
use crate::Result;
use crate::build::SegmentBuild;
use crate::files::{batch_of, column};
use crate::rows::{Rows, Scan};

const SIGNATURE: &str = "signature";

pub(super) async fn extend(build: &Arc<SegmentBuild>, signatures: &FileReader, bands: &FileReader) -> Result<()> {
    let signer =
        Signer::of(&build.segment, build.workers.page_bytes()).map_err(|problem| build.cannot_extend(problem))?;
    let signer = Arc::new(signer);
    let carries = build.carries(signatures);
    let (steps, largest_bytes) = if carries { build.steps(signatures).await? } else { Default::default() };
    let _memory = build.reserve(largest_bytes.max(build.workers.page_bytes()), build.sort_bytes()).await?;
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
        for signature in values
            .ok_or_else(|| signatures.damaged("its signatures have another length"))?
            .values()
            .chunks(signer.hashes())
        {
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
    let signed =
        texts.as_string::<i64>().iter().zip(&rows.ids).filter_map(|(text, &id)| Some((id, signer.sign(text?)?)));
    let (ids, signatures): (Vec<u64>, Vec<Vec<u16>>) = signed.unzip();
    let item = Arc::new(Field::new_list_field(DataType::UInt16, true));
    let signatures =
        FixedSizeListArray::new(item, signer.hashes() as i32, Arc::new(UInt16Array::from(signatures.concat())), None);
    batch_of(template, &[(id_column(template), Arc::new(UInt64Array::from(ids))), (SIGNATURE, Arc::new(signatures))])
}
