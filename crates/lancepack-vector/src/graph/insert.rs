//! Adds nodes to a graph.
//!
//! Nodes go in by batches. The nodes of a batch search the graph as it was before the batch, so threads need no locks,
//! and the result does not depend on the number of threads.

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::level::{Effort, Visited, choose_neighbours};
use super::{Graph, Points};
use crate::Threads;

/// The nodes of a batch cannot link to each other, so the graph is at least this many times larger than a batch.
const NODES_PER_NEW_NODE: usize = 64;
const LARGEST_BATCH: usize = 4096;
/// Starting a thread pays from this many searches on.
const SEARCHES_PER_THREAD: usize = 4;

/// A node that is not linked yet, and the highest level that it is on.
type NewNode = (u32, usize);

impl Graph {
    /// Adds the next `count` of `points`, which start with the nodes that the graph has.
    pub fn insert(&mut self, points: &dyn Points, count: usize, threads: Threads) {
        let mut linked = self.node_count();
        let mut random = SmallRng::seed_from_u64(linked as u64);
        let mut new: Vec<NewNode> = Vec::with_capacity(count);
        for node in (linked..linked + count).map(|node| node as u32) {
            let height = -random.random::<f64>().ln() / (self.options.neighbours.max(2) as f64).ln();
            let height = (height as usize).min(self.options.levels.saturating_sub(1));
            self.levels.resize_with(self.levels.len().max(height + 1), Default::default);
            self.levels[..=height].iter_mut().for_each(|level| level.push(node, Vec::new()));
            new.push((node, height));
        }
        // Rows often arrive topic by topic, and a batch of one topic would miss its own members.
        new.shuffle(&mut random);
        let mut waiting = &new[..];
        if linked == 0
            && let Some((first, _)) = waiting.split_off_first()
        {
            self.entry = *first;
        }
        while !waiting.is_empty() && !threads.should_stop() {
            // A batch would also miss its own members in a topic that is new to a large graph, so batches grow with the
            // nodes that this call has added.
            let size = (linked.min(8 * (count - waiting.len())) / NODES_PER_NEW_NODE).clamp(1, LARGEST_BATCH);
            let (batch, rest) = waiting.split_at(size.min(waiting.len()));
            self.link(points, batch, threads);
            threads.advance(batch.len() as f64 / count as f64);
            linked += batch.len();
            waiting = rest;
        }
        if count > 0 && !threads.should_stop() {
            self.connect(points);
        }
    }

    fn link(&mut self, points: &dyn Points, batch: &[NewNode], threads: Threads) {
        let options = self.options;
        let choose = |share: &[NewNode]| {
            let mut visited = Visited::new(self.node_count());
            let neighbours_of = |&(node, height): &NewNode| {
                let found = self.descend(points, node, height, Effort::for_linking(options), &mut visited);
                Vec::from_iter(
                    found.iter().map(|near| choose_neighbours(points, near, options.neighbours, options.neighbours)),
                )
            };
            share.iter().map(neighbours_of).collect()
        };
        let chosen = threads.map(batch, SEARCHES_PER_THREAD, choose);
        let mut overfull = Vec::new();
        for (&(node, height), levels) in batch.iter().zip(chosen) {
            for (level, neighbours) in levels.into_iter().enumerate() {
                let most = self.most_edges(level);
                for &neighbour in &neighbours {
                    let back = self.levels[level].edges_mut(neighbour);
                    back.push(node);
                    overfull.extend((back.len() > most).then_some((level, neighbour)));
                }
                *self.levels[level].edges_mut(node) = neighbours;
            }
            if self.levels[height].position(self.entry).is_none() {
                self.entry = node;
            }
        }
        overfull.sort_unstable();
        overfull.dedup();
        let prune = |&(level, node): &(usize, u32)| {
            let candidates = points.ranked(node, self.levels[level].edges_of(node));
            // Leaving some places free saves pruning again for each of the next edges.
            choose_neighbours(points, &candidates, self.most_edges(level) * 3 / 4, self.most_edges(level))
        };
        let pruned = threads.map(&overfull, 8 * SEARCHES_PER_THREAD, |share| share.iter().map(prune).collect());
        for ((level, node), edges) in overfull.into_iter().zip(pruned) {
            *self.levels[level].edges_mut(node) = edges;
        }
    }
}
