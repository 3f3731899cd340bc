//! Trains a model, or rebalances its centroids, on a sample of the rows that a segment will cover.

use std::sync::Arc;

use futures::TryStreamExt;
use lancepack_store::Reserved;
use lancepack_vector::{Centroids, Metric, ProductQuantizer, Rotation, ScalarQuantizer, Threads};
use prost::Message;
use serde_json::{Value, json};
use twox_hash::XxHash64;

use super::balance::PartitionLimits;
use super::entries::subtract_centroids;
use super::model::{FIRST_MODEL_BUFFER, Model, StoredModel};
use super::settings::{Compression, Settings};
use super::tensor::{Tensor, floats_per_value};
use super::vectors::{VectorType, Vectors};
use crate::build::{SegmentBuild, live_rows, with_threads};
use crate::rows::Scan;
use crate::{Error, Result};

/// The sample has this many vectors for each centroid or codeword, if that takes little memory.
const IDEAL_SAMPLE: u64 = 256;
/// The sample has at least this many vectors for each centroid or codeword, if the memory limit allows.
const GOOD_SAMPLE: u64 = 64;

struct Sample {
    floats: Vec<f32>,
    /// How many of the sample's vectors make up a partition of the target size.
    target: f64,
    _memory: Reserved,
}

async fn draw_sample(build: &Arc<SegmentBuild>, settings: Settings, dimension: usize) -> Result<Sample> {
    let fragments = build.unindexed(false);
    let rows = live_rows(&fragments);
    let target_rows = PartitionLimits::new(settings, dimension, &build.workers).target_rows();
    let vector_bytes = 4 * dimension as u64;
    let centroids = rows.div_ceil(target_rows).max(IDEAL_SAMPLE);
    let allowed_bytes = (GOOD_SAMPLE * centroids * vector_bytes)
        .max(4 * build.workers.page_bytes())
        .min(build.workers.pool_bytes() / 2);
    let capacity = (IDEAL_SAMPLE * centroids).min(allowed_bytes / vector_bytes).max(2 * centroids);
    // Splitting a cluster copies its vectors.
    let memory = build
        .reserve(build.workers.page_bytes() / 2, (2 * capacity.min(IDEAL_SAMPLE * rows) + 5 * centroids) * vector_bytes)
        .await?;
    let mut share = (capacity as f64 / rows as f64).min(1.0);
    loop {
        let scan = Scan {
            share,
            ..Scan::of(
                fragments.clone(),
                build.step_bytes() / floats_per_value(&VectorType::of(&build.snapshot, &build.segment)?.element) as u64,
            )
        };
        let mut steps = build.scan(scan, move |build, rows| {
            Vectors::of(&rows, settings.distance).map_err(|error| build.cannot_extend(error))
        });
        let mut floats = Vec::new();
        let mut seen = 0u64;
        while let Some(vectors) = steps.try_next().await? {
            // Rows may have many vectors each. Once the sample is full, each further vector replaces a random one
            // (reservoir sampling).
            for vector in vectors.floats.chunks(dimension) {
                let place = if seen < capacity { seen } else { XxHash64::oneshot(0, &seen.to_le_bytes()) % (seen + 1) };
                match floats.chunks_mut(dimension).nth(place as usize) {
                    Some(old) => old.copy_from_slice(vector),
                    None if place < capacity => floats.extend_from_slice(vector),
                    None => {}
                }
                seen += 1;
            }
        }
        if seen >= settings.least_vectors() && (seen >= capacity / 8 || share == 1.0) {
            let target = target_rows as f64 * share * seen.min(capacity) as f64 / seen as f64;
            return Ok(Sample { floats, target: target.max(1.0), _memory: memory });
        }
        if share == 1.0 {
            return Err(Error::TooFewVectors {
                index: build.segment.name().to_owned(),
                needed: settings.least_vectors(),
                found: seen,
            });
        }
        // Most rows have no usable vector, so read a larger share of the rows.
        share = (16.0 * share).min(1.0);
    }
}

/// The model with centroids that suit the rows as they are now.
pub(super) async fn rebalance(build: &Arc<SegmentBuild>, model: &Model) -> Result<Model> {
    let sample = draw_sample(build, model.settings, model.dimension()).await?;
    let centroids = with_threads(build, |threads| model.centroids.rebalanced(&sample.floats, sample.target, threads))?;
    Ok(model.with_centroids(&centroids))
}

pub(super) async fn train(build: &Arc<SegmentBuild>, settings: Settings) -> Result<Model> {
    let vectors = VectorType::of(&build.snapshot, &build.segment)?;
    if let Compression::Product { subvectors, bits } = settings.compression
        && !ProductQuantizer::is_possible(vectors.dimension, subvectors, bits)
    {
        let dimension = vectors.dimension;
        return Err(build.cannot_extend(format_args!(
            "{dimension} dimensions cannot be cut into {subvectors} codes of {bits} bits"
        )));
    }
    let mut sample = draw_sample(build, settings, vectors.dimension).await?;
    let stored = with_threads(build, |threads| {
        let count = ((sample.floats.len() / vectors.dimension) as f64 / sample.target).round().max(1.0) as usize;
        let centroids = Centroids::train(&sample.floats, vectors.dimension, count, settings.distance.metric(), threads);
        let centroids = centroids.rebalanced(&sample.floats, sample.target, threads);
        let (storage, buffer) =
            train_quantizer(settings.compression, &vectors, &centroids, &mut sample.floats, threads);
        StoredModel {
            centroids: Tensor::new(centroids.values(), centroids.count(), &vectors.element),
            storage_text: json!([storage.to_string()]).to_string(),
            storage,
            buffers: buffer.into_iter().map(|tensor| tensor.encode_to_vec().into()).collect(),
            distance_name: settings.distance.name().to_owned(),
            flat_element: vectors.element.clone(),
        }
    })?;
    Model::new(settings, stored).ok_or_else(|| build.cannot_extend("its settings do not fit its column"))
}

/// The description of a new quantizer, and the matrix that it needs besides. It may overwrite `sample`.
fn train_quantizer(
    compression: Compression,
    vectors: &VectorType,
    centroids: &Centroids,
    sample: &mut [f32],
    threads: Threads,
) -> (Value, Option<Tensor>) {
    let dimension = vectors.dimension;
    match compression {
        Compression::Flat => (json!({ "dim": dimension / floats_per_value(&vectors.element) }), None),
        Compression::Scalar => {
            let bounds = ScalarQuantizer::train(sample).bounds();
            (json!({ "dim": dimension, "num_bits": 8, "bounds": { "start": bounds.start, "end": bounds.end } }), None)
        }
        Compression::Product { subvectors, bits } => {
            if centroids.metric() == Metric::L2 {
                subtract_centroids(centroids, sample, &centroids.nearest(sample));
            }
            let codebook = ProductQuantizer::train(sample, dimension, subvectors, bits, threads).codebook();
            let description = json!({
                "codebook_position": FIRST_MODEL_BUFFER, "nbits": bits, "num_sub_vectors": subvectors,
                "dimension": dimension, "codebook_tensor": [], "transposed": true,
            });
            (description, Some(Tensor::new(&codebook, 1 << bits, &vectors.element)))
        }
        Compression::Rabit { bits, has_matrix } => {
            let (signs, matrix) =
                match if has_matrix { Rotation::random_matrix(dimension) } else { Rotation::random(dimension) } {
                    Rotation::Fast(signs) => (Some(signs), None),
                    Rotation::Matrix(matrix) => (None, Some(Tensor::new(&matrix, dimension, &vectors.element))),
                };
            let description = json!({
                "rotate_mat_position": has_matrix.then_some(FIRST_MODEL_BUFFER), "fast_rotation_signs": signs,
                "rotation_type": if has_matrix { "matrix" } else { "fast" }, "code_dim": dimension, "num_bits": bits,
                "packed": true, "query_estimator": "raw_query",
            });
            (description, matrix)
        }
    }
}
