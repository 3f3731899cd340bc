//! Writes both files of a vector index, partition by partition, from old entries and new ones.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use futures::{StreamExt, TryStreamExt, stream};
use lancepack_core::FileVersion;
use lancepack_fragment::FileWriter;
use lancepack_store::Sorted;
use lancepack_vector::{Graph, GraphOptions};
use prost::Message;
use serde_json::{Value, json};

use super::entries::Entries;
use super::graph;
use super::model::Model;
use super::old::{AUXILIARY, OldSegment};
use super::partitions::{INDEX, IVF_KEY, Layout, Partitions};
use super::settings::{GRAPHS_KEY, INDEX_KEY, STORAGE_KEY};
use crate::build::{SegmentBuild, with_threads};
use crate::files::{batch_from, required_metadata};
use crate::{Error, Result};

/// How many nodes of a graph are written at a time.
const NODES_PER_BATCH: usize = 2048;

/// How much of the progress it is worth to link one new vector into a graph.
const LINKING_BYTES: u64 = 8 << 10;

/// The entries of the new rows, sorted by partition, and how many each partition has.
pub(super) struct NewEntries {
    pub sorted: Sorted,
    pub sizes: Vec<u64>,
}

/// Writes the live entries of `old`, which must have this model, and after them in each partition the new ones.
pub(super) async fn write_segment(
    build: &Arc<SegmentBuild>,
    model: &Model,
    old: Option<&OldSegment>,
    mut new: NewEntries,
    version: FileVersion,
) -> Result<()> {
    let old_rows = |partition: usize| old.map_or(0, |old| old.layout.rows[partition].len() as u64);
    let largest = new.sizes.iter().enumerate().map(|(partition, rows)| rows + old_rows(partition)).max().unwrap_or(0);
    let row_bytes = model.settings.held_row_bytes(model.dimension());
    let sort_bytes = if build.adds_rows() { build.sort_bytes() } else { 0 };
    let _memory = build.reserve(0, largest * row_bytes + model.size_bytes() + sort_bytes).await?;
    if model.settings.graph.is_some() && build.adds_rows() {
        build.workers.start_stage("linking vectors", new.sizes.iter().sum::<u64>() * LINKING_BYTES)?;
    }
    let mut codes = build.create_for(AUXILIARY, version, &model.schema())?;
    let mut graphs = GraphWriter::create(build, model, old, version).await?;
    let mut pieces = match old {
        Some(old) => old.translated(build, model.layout),
        None => stream::empty().boxed(),
    };
    let mut next_piece = pieces.try_next().await?;
    let is_full = |entries: &Entries| row_bytes == 0 && entries.size_bytes() >= build.step_bytes();
    let mut entries = Entries::new(model.schema());
    let mut lengths = Vec::new();
    for (partition, &new_rows) in new.sizes.iter().enumerate() {
        build.workers.check()?;
        let mut is_live = Vec::new();
        let mut length = new_rows as usize;
        while let Some((piece, old)) = next_piece.take_if(|piece| piece.partition == partition).zip(old) {
            entries.push_batch(model, &old.auxiliary, &piece.batch)?;
            length += piece.batch.num_rows();
            is_live.extend(piece.is_live.values().iter().filter(|_| model.settings.graph.is_some()));
            if is_full(&entries) {
                codes.write(&entries.take_batch(model)).await?;
            }
            next_piece = pieces.try_next().await?;
        }
        for _ in 0..new_rows {
            entries.push_row(new.sorted.peek().expect("the entries were counted").1);
            new.sorted.advance()?;
            if is_full(&entries) {
                codes.write(&entries.take_batch(model)).await?;
            }
        }
        graphs.add(partition, &entries, &is_live).await?;
        if row_bytes > 0 {
            codes.write(&entries.take_batch(model)).await?;
        }
        lengths.push(length as u32);
    }
    codes.write(&entries.take_batch(model)).await?;
    let partitions = codes.add_buffer(Partitions::consecutive(lengths).encode_to_vec()).await?;
    codes.set_metadata(IVF_KEY, partitions.to_string());
    for buffer in &model.stored.buffers {
        codes.add_buffer(buffer.clone()).await?;
    }
    codes.set_metadata("distance_type", &model.stored.distance_name);
    codes.set_metadata(STORAGE_KEY, &model.stored.storage_text);
    build.close(codes).await?;
    graphs.finish().await
}

/// Writes `index.idx`: the centroids, and a graph for each partition if the index has graphs.
struct GraphWriter<'a> {
    build: &'a SegmentBuild,
    model: &'a Model,
    /// The old segment, with the rows and the description of each of its graphs.
    old: Option<(&'a OldSegment, Layout, Vec<String>)>,
    writer: FileWriter,
    lengths: Vec<u32>,
    descriptions: Vec<String>,
}

impl<'a> GraphWriter<'a> {
    async fn create(
        build: &'a SegmentBuild,
        model: &'a Model,
        old: Option<&'a OldSegment>,
        version: FileVersion,
    ) -> Result<Self> {
        let no_rows = match model.settings.graph {
            Some(_) => graph::rows(&[], None),
            None => batch_from(vec![("__flat_marker", Arc::new(UInt64Array::new_null(0)) as ArrayRef)]),
        };
        let mut old_graphs = None;
        if let Some(old) = old.filter(|_| model.settings.graph.is_some()) {
            let layout = Layout::read(&old.index).await?;
            let descriptions = serde_json::from_value::<Vec<String>>(required_metadata(&old.index, GRAPHS_KEY)?);
            let descriptions = descriptions.map_err(|error| old.index.damaged(error))?;
            if [descriptions.len(), layout.rows.len()] != [model.centroids.count(); 2] {
                return Err(old.index.damaged("it has other partitions than its vectors").into());
            }
            old_graphs = Some((old, layout, descriptions));
        }
        let writer = build.create_for(INDEX, version, &no_rows.schema())?;
        Ok(Self { build, model, old: old_graphs, writer, lengths: Vec::new(), descriptions: Vec::new() })
    }

    /// Adds a partition. Its `entries` are the old ones that `is_live` keeps, and then the new ones.
    async fn add(&mut self, partition: usize, entries: &Entries, is_live: &[bool]) -> Result<()> {
        let Some(options) = self.model.settings.graph else {
            self.lengths.push(0);
            self.descriptions.push(String::new());
            return Ok(());
        };
        let old = self.read_old(partition, options, is_live.len()).await?;
        let kept = is_live.iter().filter(|is_live| **is_live).count();
        let points = graph::points(self.model, partition, entries);
        let graph = with_threads(self.build, (entries.rows() - kept) as u64 * LINKING_BYTES, |threads| {
            // A graph that does not fit its vectors is built again from them.
            let mut graph = old.map_or(Graph::new(options), |mut graph| {
                graph.retain(is_live, &*points, threads.for_share(0.0));
                graph
            });
            graph.insert(&*points, entries.rows() - graph.node_count(), threads);
            graph
        })?;
        let nodes: Vec<_> = graph.levels().iter().flat_map(|level| level.iter()).collect();
        for nodes in nodes.chunks(NODES_PER_BATCH) {
            let rows = graph::rows(nodes, Some(&*points));
            self.writer.write(&rows).await?;
        }
        self.lengths.push(nodes.len() as u32);
        self.descriptions.push(graph::describe(&graph, options));
        Ok(())
    }

    fn read_old(
        &self,
        partition: usize,
        options: GraphOptions,
        nodes: usize,
    ) -> impl Future<Output = Result<Option<Graph>>> + Send + use<> {
        let old = self.old.as_ref().map(|(old, layout, descriptions)| {
            (old.index.clone(), layout.rows[partition].clone(), descriptions[partition].clone())
        });
        async move {
            let Some((index, rows, description)) = old else { return Ok::<_, Error>(None) };
            graph::read(&index, rows, &description, options, nodes).await
        }
    }

    async fn finish(mut self) -> Result<()> {
        let settings = self.model.settings;
        let partitions = Partitions {
            centroids: Some(self.model.stored.centroids.clone()),
            ..Partitions::consecutive(self.lengths)
        };
        let buffer = self.writer.add_buffer(partitions.encode_to_vec()).await?;
        self.writer.set_metadata(IVF_KEY, buffer.to_string());
        let description = json!({ "type": settings.name(), "distance_type": settings.distance.name() });
        self.writer.set_metadata(INDEX_KEY, description.to_string());
        let key = if settings.graph.is_some() { GRAPHS_KEY } else { "lance:flat" };
        self.writer.set_metadata(key, Value::from(self.descriptions).to_string());
        self.build.close(self.writer).await
    }
}
