//! MinHash LSH: a signature for each document, and bands that refer to documents by position.

mod extend;
mod layout;
mod signature;

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use arrow::datatypes::UInt32Type;
use async_trait::async_trait;
use futures::{TryStreamExt};
use lancepack_rows::Survivors;
use lancepack_store::{Store, Workers};
use lancepack_table::{IndexSegment, Snapshot};
use roaring::RoaringBitmap;

use self::layout::BandWriter;
pub(crate) use self::layout::{BANDS, SIGNATURES, id_column};
use self::signature::Signer;
pub(crate) use self::signature::hash_count;
use crate::build::{Family, SegmentBuild};
use crate::files::{filtered, numbers, rows_in};
use crate::{Assessment, Error, Result};

pub(crate) struct MinHash;

#[async_trait]
impl Family for MinHash {
    async fn rebuild(&self, build: &Arc<SegmentBuild>) -> Result<()> {
        let signatures = build.open(SIGNATURES).await?;
        let bands = build.open(BANDS).await?;
        if build.adds_rows() {
            return extend::extend(build, &signatures, &bands).await;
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
                let new: Vec<_> = numbers::<UInt32Type>(&file, &batch, "doc_id")?
                    .iter()
                    .map(|&old| survivors.position(old))
                    .collect();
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
