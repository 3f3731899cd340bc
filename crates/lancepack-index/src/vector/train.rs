//! Trains a model on a sample of the rows that a segment will cover.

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
use super::vectors::VectorType;
use crate::build::{SegmentBuild, live_rows, with_threads};
use crate::{Error, Result};

/// The sample has this many vectors for each centroid or codeword, if that takes little memory.
const IDEAL_SAMPLE: u64 = 256;
/// The sample has at least this many vectors for each centroid or codeword, if the memory limit allows.
const GOOD_SAMPLE: u64 = 64;

struct Sample {
    floats: Vec<f32>,
    /// How many of the sample's vectors make up a partition of the target size.
    target: f64,
    /// How much of the progress each step of the training is worth.
    progress_bytes: u64,
    _memory: Reserved,
}

/// `partitions` is how many centroids the sample is for, unless it is zero.
async fn draw_sample(
    build: &Arc<SegmentBuild>,
    settings: Settings,
    vectors: &VectorType,
    partitions: u64,
) -> Result<Sample> {
    let (fragments, dimension) = (build.unindexed(false), vectors.dimension);
    let rows = live_rows(&fragments);
    let target_rows = PartitionLimits::new(settings, dimension, &build.workers).target_rows(vectors.most_in(rows));
    let vector_bytes = 4 * dimension as u64;
    let centroids = if partitions > 0 { partitions.min(rows) } else { rows.div_ceil(target_rows) }.max(IDEAL_SAMPLE);
    let allowed_bytes = (GOOD_SAMPLE * centroids * vector_bytes)
        .max(8 * build.workers.page_bytes())
        .min(build.workers.pool_bytes() / 2);
    let capacity = (IDEAL_SAMPLE * centroids).min(allowed_bytes / vector_bytes).max(2 * centroids);
    // Splitting a cluster copies its vectors.
    let memory = build
        .reserve(build.workers.page_bytes() / 2, (2 * capacity.min(IDEAL_SAMPLE * rows) + 5 * centroids) * vector_bytes)
        .await?;
    // The progress counts the sample once as it is read, once for the centroids and once for the quantizer.
    let progress_bytes = capacity.min(rows) * vector_bytes;
    build.workers.start_stage("training", 3 * progress_bytes)?;
    let mut unreported_bytes = progress_bytes;
    let mut share = (capacity as f64 / rows as f64).min(1.0);
    loop {
        let mut steps = vectors.read(build, settings.distance, fragments.clone(), Some(share), |_, step| step.floats);
        let mut floats = Vec::with_capacity(progress_bytes as usize / size_of::<f32>());
        let mut seen = 0u64;
        while let Some(step) = steps.try_next().await? {
            let bytes = unreported_bytes.min(size_of_val(&step[..]) as u64);
            build.workers.advance(bytes);
            unreported_bytes -= bytes;
            // Rows may have many vectors each. Once the sample is full, each further vector replaces a random one
            // (reservoir sampling).
            for vector in step.chunks(dimension) {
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
            build.workers.advance(unreported_bytes);
            let target = target_rows as f64 * share * seen.min(capacity) as f64 / seen as f64;
            return Ok(Sample { floats, target: target.max(1.0), progress_bytes, _memory: memory });
        }
        if share == 1.0 {
            build.workers.advance(unreported_bytes + 2 * progress_bytes);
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

/// Trains centroids and a quantizer on the rows of the build, as far as the build does not bring them.
pub(super) async fn train(build: &Arc<SegmentBuild>, settings: Settings) -> Result<Model> {
    let vectors = VectorType::of(&build.snapshot, &build.segment)?;
    let (dimension, metric, given) = (vectors.dimension, settings.distance.metric(), &build.additions.training);
    if let Compression::Product { subvectors, bits } = settings.compression
        && !ProductQuantizer::is_possible(dimension, subvectors, bits)
    {
        return Err(build.cannot_extend(format_args!(
            "{dimension} dimensions cannot be cut into {subvectors} codes of {bits} bits"
        )));
    }
    let limits = PartitionLimits::new(settings, dimension, &build.workers);
    let rows = live_rows(&build.unindexed(false));
    let fit = |&count: &u64| count > 0 && rows / count <= limits.most_average_rows(vectors.most_in(rows));
    let partitions = Some(u64::from(given.partitions)).filter(fit);
    let mut sample = draw_sample(build, settings, &vectors, partitions.unwrap_or(0)).await?;
    let sampled = sample.floats.len() / dimension;
    let centroids = with_threads(build, sample.progress_bytes, |threads| match partitions {
        _ if !given.centroids.is_empty() => Centroids::new(given.centroids.clone(), dimension, metric),
        Some(count) => Centroids::train(&sample.floats, dimension, sampled.min(count as usize), metric, threads),
        None => {
            let count = (sampled as f64 / sample.target).round().max(1.0) as usize;
            let centroids = Centroids::train(&sample.floats, dimension, count, metric, threads);
            centroids.rebalanced(&sample.floats, sample.target, threads.for_share(0.0))
        }
    })?;
    let (storage, buffer) = with_threads(build, sample.progress_bytes, |threads| {
        train_quantizer(settings.compression, &vectors, &centroids, &given.codebook, &mut sample.floats, threads)
    })?;
    let stored = StoredModel {
        centroids: Tensor::new(centroids.values(), centroids.count(), &vectors.element),
        storage_text: json!([storage.to_string()]).to_string(),
        storage,
        buffers: buffer.into_iter().map(|tensor| tensor.encode_to_vec().into()).collect(),
        distance_name: settings.distance.name().to_owned(),
        flat_element: vectors.element,
    };
    build.workers.start_stage("indexing", 0)?;
    Model::new(settings, stored).ok_or_else(|| build.cannot_extend("its settings do not fit its column"))
}

/// The description of a new quantizer, and the matrix that it needs besides. It may overwrite `sample`.
fn train_quantizer(
    compression: Compression,
    vectors: &VectorType,
    centroids: &Centroids,
    given_codebook: &[f32],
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
            let mut codebook = given_codebook.to_vec();
            if codebook.is_empty() {
                if centroids.metric() == Metric::L2 {
                    subtract_centroids(centroids, sample, &centroids.assign(sample, threads));
                }
                codebook = ProductQuantizer::train(sample, dimension, subvectors, bits, threads).codebook();
            }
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
