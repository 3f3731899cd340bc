//! The HNSW graph of Malkov and Yashunin: levels of ever fewer nodes, each linked to near ones, that a search descends.

mod insert;
mod level;
mod options;
mod points;
mod remove;

pub use self::level::Level;
use self::level::{Effort, Visited};
pub use self::options::GraphOptions;
pub use self::points::{BitPoints, Candidate, FloatPoints, Points, RabitPoints, ScalarPoints};

/// A graph whose nodes are the positions of [`Points`].
#[derive(Debug, Clone, PartialEq)]
pub struct Graph {
    options: GraphOptions,
    /// The levels, lowest first. No level is empty.
    levels: Vec<Level>,
    entry: u32,
}

impl Graph {
    /// A graph without nodes.
    pub fn new(options: GraphOptions) -> Self {
        Self { options, levels: Vec::new(), entry: 0 }
    }

    /// Takes a stored graph. It returns `None` unless the lowest level has every node, and each higher level has a
    /// subset of the level below. Edges that leave their level are dropped.
    pub fn from_levels(options: GraphOptions, mut levels: Vec<Level>, entry: u32) -> Option<Self> {
        levels.retain(|level| !level.nodes.is_empty());
        let Some(lowest) = levels.first() else { return Some(Self::new(options)) };
        let is_nested = |pair: &[Level]| {
            pair[1].nodes.is_sorted_by(|a, b| a < b)
                && pair[1].nodes.iter().all(|&node| pair[0].position(node).is_some())
        };
        (lowest.nodes.iter().copied().eq(0..lowest.nodes.len() as u32) && levels.windows(2).all(is_nested))
            .then_some(())?;
        for level in &mut levels {
            let mut edges = std::mem::take(&mut level.edges);
            edges.iter_mut().for_each(|edges| edges.retain(|&to| level.position(to).is_some()));
            level.edges = edges;
        }
        let mut graph = Self { options, levels, entry };
        graph.keep_entry_on_top();
        Some(graph)
    }

    /// The levels, lowest first.
    pub fn levels(&self) -> &[Level] {
        &self.levels
    }

    /// The node of the highest level at which every search starts.
    pub fn entry(&self) -> u32 {
        self.entry
    }

    /// How many nodes the graph has.
    pub fn node_count(&self) -> usize {
        self.levels.first().map_or(0, |lowest| lowest.nodes.len())
    }

    /// The `width` nodes that a search finds nearest to the point `target`, nearest first.
    pub fn search(&self, points: &dyn Points, target: u32, width: usize) -> Vec<u32> {
        let found = self.descend(points, target, 0, Effort::full(width), &mut Visited::new(self.node_count()));
        found.into_iter().next().unwrap_or_default().iter().map(|candidate| candidate.node).collect()
    }

    /// The candidates for `target` on each level up to `height`, lowest first.
    fn descend(
        &self,
        points: &dyn Points,
        target: u32,
        height: usize,
        effort: Effort,
        visited: &mut Visited,
    ) -> Vec<Vec<Candidate>> {
        let mut found = Vec::new();
        let mut start = self.entry;
        for (number, level) in
            self.levels.iter().enumerate().rev().filter(|(_, level)| level.position(self.entry).is_some())
        {
            let candidates =
                level.search(points, target, start, if number > height { Effort::full(1) } else { effort }, visited);
            start = candidates[0].node;
            if number <= height {
                found.insert(0, candidates);
            }
        }
        found
    }

    fn most_edges(&self, level: usize) -> usize {
        self.options.neighbours * if level == 0 { 2 } else { 1 }
    }

    fn keep_entry_on_top(&mut self) {
        self.entry = self.levels.last().map_or(0, |top| top.nodes[top.position(self.entry).unwrap_or(0)]);
    }

    /// Makes every node of the lowest level reachable from the entry, by adding an edge from a near node that is
    /// reachable.
    fn connect(&mut self, points: &dyn Points) {
        let mut reached = vec![false; self.node_count()];
        let mut visited = Visited::new(self.node_count());
        let Self { levels, entry, options } = self;
        let Some(lowest) = levels.first_mut() else { return };
        let mut last_linked = *entry;
        for start in std::iter::once(*entry).chain(0..reached.len() as u32) {
            if reached[start as usize] {
                continue;
            }
            if start != *entry {
                let linked = Vec::from_iter(lowest.edges_of(start).iter().copied().filter(|&to| reached[to as usize]));
                let mut near = points.ranked(start, &linked);
                if near.is_empty() {
                    near = lowest.search(points, start, *entry, Effort::full(options.search_width), &mut visited);
                }
                // Among equal vectors the same few nodes are everyone's nearest, and must not get all the edges.
                let has_room = |node: &u32| lowest.edges_of(*node).len() <= 2 * options.neighbours;
                let from = near.iter().map(|candidate| candidate.node).find(has_room).unwrap_or(last_linked);
                lowest.edges_mut(from).push(start);
                // A search that enters here from the level above must be able to leave.
                if !lowest.edges_of(start).contains(&from) {
                    lowest.edges_mut(start).push(from);
                }
                last_linked = start;
            }
            let mut stack = vec![start];
            while let Some(node) = stack.pop() {
                if !std::mem::replace(&mut reached[node as usize], true) {
                    stack.extend(lowest.edges_of(node).iter().filter(|&&to| !reached[to as usize]));
                }
            }
        }
        // A search that enters elsewhere must be able to reach the entry too.
        let around = lowest.edges_of(*entry);
        if let Some(&first) = around.first()
            && around.iter().all(|&node| !lowest.edges_of(node).contains(entry))
        {
            lowest.edges_mut(first).push(*entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{FloatPoints, Metric, Threads, random_vectors};

    const OPTIONS: GraphOptions = GraphOptions { neighbours: 8, search_width: 40, levels: 4 };

    fn built(points: &dyn Points, counts: &[usize], threads: usize) -> Graph {
        let mut graph = Graph::new(OPTIONS);
        counts.iter().for_each(|&count| graph.insert(points, count, Threads::new(threads)));
        graph
    }

    /// The share of the ten nearest nodes that searches find.
    fn recall(graph: &Graph, points: &dyn Points) -> f64 {
        let hits = |target: u32| {
            let found = graph.search(points, target, 30);
            points.ranked(target, &Vec::from_iter(0..graph.node_count() as u32))[..10]
                .iter()
                .filter(|near| found.contains(&near.node))
                .count()
        };
        (0..100).map(hits).sum::<usize>() as f64 / 1000.0
    }

    #[test]
    fn a_graph_that_grew_in_steps_finds_the_nearest_nodes_whatever_the_threads() {
        let points = FloatPoints::new(random_vectors(3000, 12, 1), 12, Metric::L2);
        let graph = built(&points, &[1, 999, 2000], 3);
        assert!(recall(&graph, &points) > 0.97);
        assert_eq!(graph, built(&points, &[1, 999, 2000], 1));
        assert_eq!(Graph::from_levels(OPTIONS, graph.levels().to_vec(), graph.entry()), Some(graph));
    }

    #[test]
    fn a_graph_that_lost_nodes_finds_the_rest() {
        let values = random_vectors(4000, 12, 1);
        let whole = built(&FloatPoints::new(values.clone(), 12, Metric::L2), &[4000], 2);
        for percent_kept in [90, 55, 5] {
            let is_live: Vec<bool> = (0..4000).map(|node| node % 100 < percent_kept).collect();
            let kept = values.chunks(12).zip(&is_live).filter(|(_, is_live)| **is_live).flat_map(|(vector, _)| vector);
            let points = FloatPoints::new(kept.copied().collect(), 12, Metric::L2);
            let mut graph = whole.clone();
            graph.retain(&is_live, &points, Threads::new(2));
            assert_eq!(graph.node_count(), 40 * percent_kept);
            assert!(recall(&graph, &points) > 0.97, "{percent_kept}");
        }
    }

    #[test]
    fn equal_vectors_are_all_reachable_and_no_node_has_all_the_edges() {
        let points = FloatPoints::new(vec![1.0; 1000], 2, Metric::L2);
        let graph = built(&points, &[500], 1);
        assert_eq!(graph.search(&points, 0, 500).len(), 500);
        assert!(graph.levels()[0].iter().all(|(_, edges)| edges.len() < 20));
    }

    #[test]
    fn a_stored_graph_with_a_node_missing_below_is_refused() {
        let level = |nodes: &[u32]| Level { nodes: nodes.to_vec(), edges: vec![Vec::new(); nodes.len()] };
        assert_eq!(Graph::from_levels(OPTIONS, vec![level(&[0, 2])], 0), None);
        assert_eq!(Graph::from_levels(OPTIONS, vec![level(&[0, 1]), level(&[2])], 0), None);
    }
}
