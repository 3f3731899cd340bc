//! The parameters of a new vector index.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use lancepack_vector::{GraphOptions, ProductQuantizer};

use super::settings::{Compression, Distance, Settings};
use super::vectors::VectorType;
use crate::column::IndexedColumn;
use crate::parameters::{Parameters, bad};
use crate::{Result, Training};

const MOST_PARTITIONS: u32 = 1 << 24;
/// By default a PQ code stands for this many dimensions, or for as many fewer as it takes to divide the vector.
const SUBVECTOR_DIMENSIONS: usize = 16;
const PYLANCE_TUNING: [&str; 10] = [
    "accelerator",
    "filter_nan",
    "index_cache_size",
    "kmeans_redos",
    "prefetch_distance",
    "shuffle_partition_batches",
    "shuffle_partition_concurrency",
    "streaming_coreset_rate",
    "streaming_refine_passes",
    "streaming_sample_rate",
];

/// The details, the version and the training of an index of the type `kind`, such as `IVF_PQ`, for `rows` rows.
pub(crate) fn declare(
    kind: &'static str,
    column: &IndexedColumn,
    rows: u64,
    parameters: &mut Parameters,
) -> Result<(Vec<u8>, i32, Training)> {
    let expected = "vectors: lists of a fixed size of floats or of bytes, or lists of those";
    let vectors = VectorType::in_column(&column.data_type()).ok_or_else(|| column.wrong_type(kind, expected))?;
    parameters.ignore(&PYLANCE_TUNING);
    let distance = distance(&vectors, parameters)?;
    let compression = compression(kind, vectors.dimension, parameters)?;
    column.check_type(kind, "vectors of floats", distance != Distance::Hamming || compression == Compression::Flat)?;
    let is_rabit = matches!(compression, Compression::Rabit { .. });
    column.check_type(kind, "vectors whose dimension is a multiple of 8", !is_rabit || vectors.dimension % 8 == 0)?;
    let graph = kind.contains("HNSW").then(|| graph(parameters)).transpose()?;
    let training = training(compression, vectors.dimension, parameters)?;
    let target = parameters.number("target_partition_size", 1..=u32::MAX)?.map(u64::from);
    let even_share = rows.checked_div(training.partitions.into()).filter(|_| rows > 0).map(|share| share.max(1));
    let settings = Settings { distance, compression, graph, recorded_target: target.or(even_share) };
    Ok((settings.to_details(hints(compression, parameters)?), settings.index_version(), training))
}

fn distance(vectors: &VectorType, parameters: &mut Parameters) -> Result<Distance> {
    parameters.alias("metric_type", "metric");
    parameters.alias("distance_type", "metric");
    let choices: &[_] = match vectors {
        VectorType { element: DataType::UInt8, .. } => &[("hamming", Distance::Hamming)],
        VectorType { is_multivector: true, .. } => &[("cosine", Distance::Cosine)],
        _ => &[("l2", Distance::L2), ("euclidean", Distance::L2), ("cosine", Distance::Cosine), ("dot", Distance::Dot)],
    };
    Ok(parameters.choice("metric", choices)?.unwrap_or(choices[0].1))
}

fn compression(kind: &str, dimension: usize, parameters: &mut Parameters) -> Result<Compression> {
    Ok(match kind.rsplit('_').next() {
        Some("SQ") => parameters.choice("num_bits", &[("8", ())]).map(|_| Compression::Scalar)?,
        Some("RQ") => Compression::Rabit {
            bits: parameters.number("num_bits", 1..=9)?.unwrap_or(5) as usize,
            has_matrix: parameters.choice("rotation_type", &[("fast", false), ("matrix", true)])?.unwrap_or(false),
        },
        Some("PQ") => {
            let bits = parameters.choice("num_bits", &[("4", 4), ("8", 8)])?.unwrap_or(8);
            let fits = |subvectors: &usize| ProductQuantizer::is_possible(dimension, *subvectors, bits);
            let default = || (dimension.div_ceil(SUBVECTOR_DIMENSIONS)..=dimension).find(fits).unwrap_or(dimension);
            let given = parameters.number("num_sub_vectors", 1..=u32::MAX)?;
            let subvectors = given.map_or_else(default, |given| given as usize);
            if !fits(&subvectors) {
                let article = if bits == 4 { "an even" } else { "a" };
                return Err(bad("num_sub_vectors", subvectors, format_args!("{article} divisor of {dimension}")));
            }
            Compression::Product { subvectors, bits }
        }
        _ => Compression::Flat,
    })
}

fn graph(parameters: &mut Parameters) -> Result<GraphOptions> {
    let mut options = GraphOptions::default();
    for (name, option, allowed) in [
        ("m", &mut options.neighbours, 4..=1024),
        ("ef_construction", &mut options.search_width, 1..=u16::MAX.into()),
        ("max_level", &mut options.levels, 1..=64),
    ] {
        *option = parameters.number(name, allowed)?.map_or(*option, |given| given as usize);
    }
    if options.search_width < options.neighbours {
        let expected = format_args!("at least m, which is {}", options.neighbours);
        return Err(bad("ef_construction", options.search_width, expected));
    }
    Ok(options)
}

fn training(compression: Compression, dimension: usize, parameters: &mut Parameters) -> Result<Training> {
    let is_whole = |vectors: &[Vec<f32>], width: usize| {
        !vectors.is_empty() && vectors.iter().all(|each| each.len() == width && each.iter().all(|x| x.is_finite()))
    };
    let mut training = Training::default();
    let partitions = parameters.number("num_partitions", 1..=MOST_PARTITIONS)?;
    training.partitions = partitions.unwrap_or(0);
    if let Some(centroids) = parameters.structured::<Vec<Vec<f32>>>("ivf_centroids", "a list of vectors")? {
        if !is_whole(&centroids, dimension) || partitions.is_some_and(|count| count as usize != centroids.len()) {
            let expected = format_args!("a finite vector of {dimension} dimensions for each partition");
            return Err(bad("ivf_centroids", format_args!("{} vectors", centroids.len()), expected));
        }
        (training.partitions, training.centroids) = (centroids.len() as u32, centroids.concat());
    }
    if let Compression::Product { subvectors, bits } = compression
        && let Some(books) = parameters.structured::<Vec<Vec<Vec<f32>>>>("pq_codebook", "lists of vectors")?
    {
        let (words, width) = (1 << bits, dimension / subvectors);
        let fits = books.len() == subvectors && books.iter().all(|book| book.len() == words && is_whole(book, width));
        if !fits || training.centroids.is_empty() {
            let expected = format_args!("{subvectors} × {words} × {width} finite numbers, given with ivf_centroids");
            return Err(bad("pq_codebook", format_args!("{} lists", books.len()), expected));
        }
        training.codebook = books.concat().concat();
    }
    Ok(training)
}

/// How pylance is to train the index if it does so again. Our own training ends once more work would not pay.
fn hints(compression: Compression, parameters: &mut Parameters) -> Result<BTreeMap<String, String>> {
    parameters.alias("max_iterations", "max_iters");
    let mut hints = BTreeMap::new();
    for name in ["max_iters", "sample_rate"] {
        let Some(value) = parameters.number(name, 1..=u32::MAX)? else { continue };
        let quantizer = match compression {
            Compression::Product { .. } => Some("pq"),
            Compression::Scalar => Some("sq").filter(|_| name == "sample_rate"),
            _ => None,
        };
        hints.extend(quantizer.into_iter().chain(["ivf"]).map(|of| (format!("lance.{of}.{name}"), value.to_string())));
    }
    Ok(hints)
}
