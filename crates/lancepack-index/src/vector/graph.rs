//! One partition's HNSW graph as `index.idx` holds it: a row for each node of each level, and a description in JSON.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float32Builder, ListBuilder, RecordBatch, UInt32Array, UInt32Builder};
use arrow::datatypes::{DataType, UInt32Type};
use lancepack_fragment::FileReader;
use lancepack_vector::{BitPoints, FloatPoints, Graph, GraphOptions, Level, Points, RabitPoints, ScalarPoints};
use serde_json::Value;

use super::entries::Entries;
use super::model::{Model, Quantizer};
use super::tensor::{array_of, to_floats};
use crate::Result;
use crate::build::split_range;
use crate::files::{column, numbers};

/// How many nodes of a graph are read at a time.
const NODES_PER_READ: u32 = 16_384;
const NODES: &str = "__vector_id";
const EDGES: &str = "__neighbors";

/// The vectors that the entries of one partition stand for.
pub(super) fn points<'a>(model: &Model, partition: usize, entries: &'a Entries) -> Box<dyn Points + Send + 'a> {
    let codes = entries.codes();
    let dimension = model.dimension();
    let metric = model.centroids.metric();
    let floats = match &model.quantizer {
        Quantizer::Scalar(quantizer) => return Box::new(ScalarPoints::new(codes, dimension, quantizer, metric)),
        Quantizer::Flat if model.stored.flat_element == DataType::UInt8 => {
            return Box::new(BitPoints::new(codes, dimension / 8));
        }
        Quantizer::Product(quantizer) => quantizer.decode(codes),
        Quantizer::Flat => array_of(codes.to_vec(), &model.stored.flat_element)
            .and_then(|values| to_floats(&values))
            .expect("they are floats"),
        Quantizer::Rabit(quantizer) => {
            let centroid = quantizer.rotation().apply(model.centroids.get(partition));
            return Box::new(RabitPoints::new(quantizer, &centroid, metric, entries.rabit_codes(quantizer)));
        }
    };
    Box::new(FloatPoints::new(floats, dimension, metric))
}

/// Reads a graph, unless it does not have exactly `nodes` nodes in nested levels.
///
/// Its levels follow each other, lowest first, so a node whose id does not ascend starts the next.
pub(super) async fn read(
    file: &FileReader,
    rows: Range<u32>,
    description: &str,
    options: GraphOptions,
    nodes: usize,
) -> Result<Option<Graph>> {
    let broken = || file.damaged("the edges of a graph are no lists of numbers");
    let mut levels: Vec<Level> = Vec::new();
    let mut last_node = u32::MAX;
    for rows in split_range(rows, NODES_PER_READ) {
        let batch = file.read(rows).await?;
        let lists = column(file, &batch, EDGES)?.as_list_opt::<i32>().ok_or_else(broken)?;
        let edges = lists.values().as_primitive_opt::<UInt32Type>().ok_or_else(broken)?.values();
        for (&node, span) in numbers::<UInt32Type>(file, &batch, NODES)?.iter().zip(lists.offsets().windows(2)) {
            if node <= std::mem::replace(&mut last_node, node) {
                levels.push(Level::default());
            }
            let level = levels.last_mut().expect("the first row starts one");
            level.push(node, edges[span[0] as usize..span[1] as usize].to_vec());
        }
    }
    let entry = serde_json::from_str::<Value>(description).unwrap_or_default()["entry_point"].as_u64().unwrap_or(0);
    Ok(Graph::from_levels(options, levels, entry as u32).filter(|graph| graph.node_count() == nodes))
}

/// The rows of some nodes, each with its edges and their lengths, shortest first.
pub(super) fn rows(nodes: &[(u32, &[u32])], points: Option<&dyn Points>) -> RecordBatch {
    let mut edges = ListBuilder::new(UInt32Builder::new());
    let mut lengths = ListBuilder::new(Float32Builder::new());
    for (&(node, neighbours), points) in nodes.iter().zip(points.into_iter().cycle()) {
        let ranked = points.ranked(node, neighbours);
        edges.append_value(ranked.iter().map(|neighbour| Some(neighbour.node)));
        lengths.append_value(ranked.iter().map(|neighbour| Some(neighbour.distance)));
    }
    let ids = UInt32Array::from_iter_values(nodes.iter().map(|(node, _)| *node));
    let columns: [(_, ArrayRef); 3] =
        [(NODES, Arc::new(ids)), (EDGES, Arc::new(edges.finish())), ("_distance", Arc::new(lengths.finish()))];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true)))
        .expect("the columns have one length")
}

/// A graph's description.
///
/// When Lance remaps a graph, it writes the description anew and fails unless the text comes out the same. So the keys
/// are in its order, and there are no spaces.
pub(super) fn describe(graph: &Graph, options: GraphOptions) -> String {
    let GraphOptions { neighbours, search_width, levels, .. } = options;
    let start = |height: usize| graph.levels().iter().take(height).map(|level| level.iter().len()).sum::<usize>();
    let offsets: Value = (0..=levels.max(graph.levels().len())).map(start).collect();
    let params =
        format!(r#"{{"max_level":{levels},"m":{neighbours},"ef_construction":{search_width},"prefetch_distance":2}}"#);
    format!(r#"{{"entry_point":{},"params":{params},"level_offsets":{offsets}}}"#, graph.entry())
}
