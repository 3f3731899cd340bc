//! Measures how many of the true nearest neighbours a vector index finds, and how many it would find if retrained.
//!
//! Each row is encoded again with the model of its segment, which gives the partition and the code that the index has
//! for that row. The search within a partition counts as exhaustive, which an HNSW graph's nearly is.

use std::sync::Arc;

use futures::TryStreamExt;
use lancepack_store::Workers;
use lancepack_table::{Fragment, IndexSegment, Snapshot};

use super::model::{Model, is_outdated};
use super::old::{AUXILIARY, OldSegment};
use super::settings::Settings;
use super::train::train;
use super::vectors::{VectorType, Vectors};
use crate::build::{SegmentBuild, live_rows};
use crate::{Additions, Error, Result, file_names};

const QUERIES: usize = 400;
/// Of a larger table, about this many rows are searched.
const MOST_ROWS: f64 = 250_000.0;

/// The share of the true nearest neighbours that searches find without refining.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Recall {
    /// The share with the index as it is.
    pub now: f64,
    /// The share with centroids and a quantizer that are trained on today's rows.
    pub retrained: f64,
    /// Whether retraining would gain more than chance explains.
    pub retraining_helps: bool,
}

impl Recall {
    /// How many neighbours each search asks for.
    pub const NEIGHBOURS: usize = 10;
    /// How many partitions each search reads, which is LanceDB's default.
    pub const PROBES: usize = 20;
    const LEAST_GAIN: f64 = 0.015;
}

/// The nearest rows so far for each query, by their estimated distance, each with its true distance.
#[derive(Clone)]
struct Nearest(Vec<Vec<(f32, f32)>>);

impl Nearest {
    fn new() -> Self {
        Self(vec![Vec::new(); QUERIES])
    }

    fn add(&mut self, query: usize, estimated: f32, distance: f32) {
        let best = &mut self.0[query];
        if best.get(Recall::NEIGHBOURS - 1).is_none_or(|last| estimated < last.0) {
            best.insert(best.partition_point(|other| other.0 <= estimated), (estimated, distance));
            best.truncate(Recall::NEIGHBOURS);
        }
    }

    fn merge(&mut self, other: Self) {
        for (query, found) in other.0.into_iter().enumerate() {
            found.into_iter().for_each(|(estimated, distance)| self.add(query, estimated, distance));
        }
    }

    /// A row that is as near as the last true neighbour counts as found, since either may be the answer.
    fn recall(&self, exact: &Self) -> f64 {
        let hits = |query: usize| {
            let (found, wanted) = (&self.0[query], &exact.0[query]);
            found.iter().filter(|row| wanted.last().is_some_and(|last| row.1 <= last.1)).count()
        };
        let wanted = exact.0.iter().map(Vec::len).sum::<usize>();
        if wanted == 0 { 1.0 } else { (0..QUERIES).map(hits).sum::<usize>() as f64 / wanted as f64 }
    }
}

/// A vector of the table, and the id of its row, which is left out of its own neighbours.
type Query = (u64, Vec<f32>);

/// The queries as one model sees them.
struct Searcher {
    model: Model,
    /// Each query as the model's codes are compared with it, and the partitions that it reads, in ascending order.
    queries: Vec<(Vec<f32>, Vec<usize>)>,
}

impl Searcher {
    fn new(model: Model, queries: &[Query]) -> Arc<Self> {
        let prepare = |(_, query): &Query| {
            let distance = |partition| model.centroids.metric().distance(query, model.centroids.get(partition));
            let mut ranked = Vec::from_iter((0..model.centroids.count()).map(|each| (distance(each), each)));
            ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
            let mut probed = Vec::from_iter(ranked.iter().take(Recall::PROBES).map(|(_, partition)| *partition));
            probed.sort_unstable();
            (model.in_space_of_codes(query), probed)
        };
        Arc::new(Self { queries: queries.iter().map(prepare).collect(), model })
    }
}

/// What an exact search and each of two searchers find among `vectors`.
fn search(vectors: &Vectors, queries: &[Query], searchers: &[Arc<Searcher>; 2]) -> [Nearest; 3] {
    let (dimension, metric) = (searchers[0].model.dimension(), searchers[0].model.centroids.metric());
    let decoded = searchers.each_ref().map(|searcher| searcher.model.approximate(&vectors.floats));
    let [mut exact, mut now, mut retrained] = [(); 3].map(|()| Nearest::new());
    for (row, (id, vector)) in vectors.ids.iter().zip(vectors.floats.chunks(dimension)).enumerate() {
        for (number, (_, query)) in queries.iter().enumerate().filter(|(_, (own, _))| own != id) {
            let distance = metric.distance(query, vector);
            exact.add(number, distance, distance);
            for ((searcher, rows), found) in searchers.iter().zip(&decoded).zip([&mut now, &mut retrained]) {
                let ((query, probed), stored) = (&searcher.queries[number], &rows[row]);
                if probed.binary_search(&stored.partition).is_ok() {
                    found.add(number, metric.distance(query, &stored.vector) + stored.correction, distance);
                }
            }
        }
    }
    [exact, now, retrained]
}

/// The recall of the vector index whose segments are `segments`, over the rows that it covers. It is `None` if the index
/// has too few rows, or has codes that no current release writes.
pub async fn measure_recall(
    snapshot: &Snapshot,
    segments: &[&IndexSegment],
    workers: &Workers,
) -> Result<Option<Recall>> {
    let mut measured: Vec<(&IndexSegment, OldSegment, Vec<Fragment>)> = Vec::new();
    for &segment in segments {
        let fragments = Vec::from_iter(snapshot.fragments().iter().filter(|each| segment.covers(each.id())).cloned());
        if fragments.is_empty() {
            continue;
        }
        if !file_names(snapshot, segment).await?.iter().any(|name| name == AUXILIARY) {
            return Ok(None);
        }
        let old = OldSegment::open(&snapshot.directory_of(segment)?).await?;
        if is_outdated(&Settings::stored(segment, &old.index, &old.auxiliary)?, &old.auxiliary)? {
            return Ok(None);
        }
        measured.push((segment, old, fragments));
    }
    let Some((first, old, _)) = measured.first() else { return Ok(None) };
    let settings = Settings::stored(first, &old.index, &old.auxiliary)?;
    let all = Vec::from_iter(measured.iter().flat_map(|(.., fragments)| fragments).cloned());
    let additions = Additions { fragments: all.clone(), keeps_entries: false, ..Additions::default() };
    let build = Arc::new(SegmentBuild { additions, ..SegmentBuild::new(snapshot, first, workers)? });
    let rows = live_rows(&all) as f64;
    let fresh = match train(&build, settings).await {
        Err(Error::TooFewVectors { .. }) => return Ok(None),
        fresh => fresh?,
    };

    let query_bytes = (3 * QUERIES * size_of::<f32>() * fresh.dimension()) as u64;
    let _memory = build.reserve(workers.page_bytes(), query_bytes + 2 * fresh.size_bytes()).await?;
    let queries = Arc::new(draw_queries(&build, settings, all).await?);
    let (fresh, share) = (Searcher::new(fresh, &queries), (MOST_ROWS / rows).min(1.0));
    let mut found = [(); 3].map(|()| Nearest::new());
    let scan = VectorType::of(snapshot, first)?;
    let row_bytes = (size_of::<f32>() * scan.dimension) as f64;
    workers.start_stage("measuring recall", (rows * share * row_bytes) as u64)?;
    for (segment, old, fragments) in measured {
        let model = Model::read(segment, &old.index, &old.auxiliary).await?;
        if model.dimension() != scan.dimension {
            return Err(old.index.damaged("its centroids have another dimension than its column").into());
        }
        let (searchers, queries) = ([Searcher::new(model, &queries), fresh.clone()], queries.clone());
        let mut steps = scan.read(&build, settings.distance, fragments, Some(share), move |build, vectors| {
            build.workers.advance(size_of_val(&vectors.floats[..]) as u64);
            search(&vectors, &queries, &searchers)
        });
        while let Some(step) = steps.try_next().await? {
            found.iter_mut().zip(step).for_each(|(all, more)| all.merge(more));
        }
    }
    let (now, retrained) = (found[1].recall(&found[0]), found[2].recall(&found[0]));
    Ok(Some(Recall { now, retrained, retraining_helps: retrained - now >= Recall::LEAST_GAIN }))
}

async fn draw_queries(build: &Arc<SegmentBuild>, settings: Settings, fragments: Vec<Fragment>) -> Result<Vec<Query>> {
    let vectors = VectorType::of(&build.snapshot, &build.segment)?;
    let (share, dimension) = (QUERIES as f64 / live_rows(&fragments) as f64, vectors.dimension);
    let mut steps = vectors.read(build, settings.distance, fragments, Some(share), move |_, vectors| {
        let mut queries = Vec::from_iter(vectors.ids.into_iter().zip(vectors.floats.chunks(dimension).map(Vec::from)));
        queries.dedup_by_key(|(id, _)| *id);
        queries
    });
    let mut queries = Vec::new();
    while let Some(more) = steps.try_next().await? {
        queries.extend(more.into_iter().take(QUERIES - queries.len()));
    }
    Ok(queries)
}
