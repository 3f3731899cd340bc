//! Takes nodes out of a graph, and links their neighbours to each other instead.

use super::level::{Visited, choose_neighbours};
use super::{Graph, Level, Points};
use crate::Threads;

/// The new number of a node that goes.
const GONE: u32 = u32::MAX;
/// How many candidates are gathered for each edge that a node has lost.
const CANDIDATES_PER_EDGE: usize = 16;

impl Graph {
    /// Keeps the nodes that `is_live` says, and numbers them anew in their order. `points` must start with the kept
    /// nodes.
    pub fn retain(&mut self, is_live: &[bool], points: &dyn Points, threads: Threads) {
        assert_eq!(is_live.len(), self.node_count());
        let mut live = 0;
        let number = |&is_live: &bool| {
            live += u32::from(is_live);
            if is_live { live - 1 } else { GONE }
        };
        let numbers: Vec<u32> = is_live.iter().map(number).collect();
        if live as usize == is_live.len() {
            return;
        }
        // Once most nodes are gone, the old edges say little about which of the rest are near.
        if 2 * (live as usize) < is_live.len() {
            *self = Self::new(self.options);
            return self.insert(points, live as usize, threads);
        }
        for height in 0..self.levels.len() {
            let repair =
                Repair { old: &self.levels[height], numbers: &numbers, points, width: self.options.search_width };
            let staying: Vec<u32> = repair.old.nodes.iter().copied().filter(|&node| is_live[node as usize]).collect();
            let relink = |share: &[u32]| {
                let mut visited = Visited::new(numbers.len());
                let edges_of =
                    |&node: &u32| if threads.should_stop() { Vec::new() } else { repair.edges_of(node, &mut visited) };
                share.iter().map(edges_of).collect()
            };
            let edges = threads.map(&staying, 64, relink);
            self.levels[height] = Level { nodes: staying.iter().map(|&node| numbers[node as usize]).collect(), edges };
        }
        self.levels.retain(|level| !level.nodes.is_empty());
        self.entry = numbers[self.entry as usize];
        self.keep_entry_on_top();
        if !threads.should_stop() {
            self.connect(points);
        }
    }
}

struct Repair<'a> {
    old: &'a Level,
    numbers: &'a [u32],
    points: &'a dyn Points,
    width: usize,
}

impl Repair<'_> {
    /// The new edges of a node that stays. An edge to a removed node is replaced by one to a neighbour of the removed
    /// node.
    fn edges_of(&self, node: u32, visited: &mut Visited) -> Vec<u32> {
        let old_edges = self.old.edges_of(node);
        let number = |node: u32| self.numbers[node as usize];
        let mut kept: Vec<u32> = old_edges.iter().map(|&to| number(to)).filter(|&to| to != GONE).collect();
        let mut detours: Vec<u32> = old_edges.iter().copied().filter(|&to| number(to) == GONE).collect();
        let lost = detours.len();
        if lost == 0 {
            return kept;
        }
        visited.clear();
        old_edges.iter().chain([&node]).for_each(|&seen| _ = visited.insert(seen));
        let mut candidates = Vec::new();
        let mut next = 0;
        while next < detours.len().min(self.width) && candidates.len() < (CANDIDATES_PER_EDGE * lost).min(self.width) {
            for &onward in self.old.edges_of(detours[next]).iter().filter(|&&onward| visited.insert(onward)) {
                if number(onward) == GONE { detours.push(onward) } else { candidates.push(number(onward)) }
            }
            next += 1;
        }
        let candidates = self.points.ranked(number(node), &candidates);
        kept.extend(choose_neighbours(self.points, &candidates, lost, lost));
        kept
    }
}
