//! One level of a graph, and the search in it.

use super::{Candidate, GraphOptions, Points};
use crate::bytes::prefetch;

/// Nodes, each with the nodes that its edges lead to.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Level {
    /// The nodes, in ascending order.
    pub(super) nodes: Vec<u32>,
    pub(super) edges: Vec<Vec<u32>>,
}

/// How hard a search tries.
#[derive(Debug, Clone, Copy)]
pub(super) struct Effort {
    /// How many candidates the search keeps.
    width: usize,
    /// The search stops once it has followed the edges of `patience` candidates in a row without a change to the
    /// nearest `wanted`.
    wanted: usize,
    patience: usize,
}

impl Effort {
    /// Follows the edges of every candidate.
    pub(super) fn full(width: usize) -> Self {
        Self { width: width.max(1), wanted: 0, patience: usize::MAX }
    }

    /// A new node links to the nearest candidates, and where vectors form clusters, the nearest candidates are known
    /// long before the search would end. The stopping rule is that of Teofili and Lin, "Patience in Proximity" (2025).
    pub(super) fn for_linking(GraphOptions { neighbours, search_width, .. }: GraphOptions) -> Self {
        Self { wanted: neighbours, patience: (2 * neighbours).max(search_width / 4), ..Self::full(search_width) }
    }
}

/// A set of nodes that is emptied in constant time.
pub(super) struct Visited {
    marks: Vec<u8>,
    mark: u8,
}

impl Visited {
    pub(super) fn new(nodes: usize) -> Self {
        Self { marks: vec![0; nodes], mark: 0 }
    }

    pub(super) fn clear(&mut self) {
        if self.mark == u8::MAX {
            self.marks.fill(0);
        }
        self.mark = self.mark % u8::MAX + 1;
    }

    /// Adds a node, and returns whether it was new.
    #[inline]
    pub(super) fn insert(&mut self, node: u32) -> bool {
        std::mem::replace(&mut self.marks[node as usize], self.mark) != self.mark
    }
}

impl Level {
    /// Adds a node, whose number must be higher than all before it.
    pub fn push(&mut self, node: u32, edges: Vec<u32>) {
        self.nodes.push(node);
        self.edges.push(edges);
    }

    /// Each node with its edges, in ascending order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (u32, &[u32])> {
        self.nodes.iter().copied().zip(self.edges.iter().map(Vec::as_slice))
    }

    #[inline]
    pub(super) fn position(&self, node: u32) -> Option<usize> {
        // The lowest level has every node, so there a node is its own position.
        let is_full = self.nodes.last().is_some_and(|&last| last as usize + 1 == self.nodes.len() && node <= last);
        if is_full { Some(node as usize) } else { self.nodes.binary_search(&node).ok() }
    }

    #[inline]
    pub(super) fn edges_of(&self, node: u32) -> &[u32] {
        self.position(node).map_or(&[], |position| &self.edges[position])
    }

    pub(super) fn edges_mut(&mut self, node: u32) -> &mut Vec<u32> {
        let position = self.position(node).expect("edges stay within their level");
        &mut self.edges[position]
    }

    /// Walks from `start` towards `target`, and returns the nearest nodes that it met, nearest first.
    pub(super) fn search(
        &self,
        points: &dyn Points,
        target: u32,
        start: u32,
        Effort { width, wanted, patience }: Effort,
        visited: &mut Visited,
    ) -> Vec<Candidate> {
        visited.clear();
        visited.insert(start);
        let mut best = Vec::with_capacity(width + 1);
        best.push(Rank::new(points.distance(target, start), start));
        let (mut unseen, mut distances, mut nearer) = (Vec::new(), Vec::new(), Vec::new());
        let mut next = 0;
        let mut fruitless_steps = 0;
        let unexpanded = |best: &[Rank], from: usize| (from..best.len()).find(|&place| !best[place].is_expanded());
        while let Some(place) = unexpanded(&best, next).filter(|_| fruitless_steps < patience) {
            best[place].expand();
            next = place + 1;
            fruitless_steps += 1;
            let edges = self.edges_of(best[place].node()).iter();
            let unseen = gather(&mut unseen, edges.map(|&node| (node, visited.insert(node))));
            // The edges of the next candidate arrive while these nodes are compared.
            if let Some(upcoming) = unexpanded(&best, next) {
                prefetch(self.edges_of(best[upcoming].node()));
            }
            points.distances(target, unseen, &mut distances);
            let worst = best.get(width - 1).copied().unwrap_or(Rank(u64::MAX));
            let ranks = unseen.iter().zip(&distances).map(|(&node, &distance)| Rank::new(distance, node));
            for &rank in gather(&mut nearer, ranks.map(|rank| (rank, rank < worst))) {
                let place = best.partition_point(|&other| other < rank);
                best.insert(place, rank);
                best.truncate(width);
                next = next.min(place);
                fruitless_steps *= usize::from(place >= wanted);
                // On the lowest level, this is where the node's list of edges says where they are.
                prefetch(self.edges.get(rank.node() as usize).map_or(&[], std::slice::from_ref));
            }
        }
        best.into_iter().map(|rank| Candidate { distance: rank.distance(), node: rank.node() }).collect()
    }
}

/// The items that are wanted, in `room`. Which ones those are cannot be predicted, so it gathers them without branching.
#[inline(always)]
fn gather<T: Copy + Default>(room: &mut Vec<T>, items: impl ExactSizeIterator<Item = (T, bool)>) -> &[T] {
    room.resize(room.len().max(items.len()), T::default());
    let mut count = 0;
    for (item, is_wanted) in items {
        room[count] = item;
        count += usize::from(is_wanted);
    }
    &room[..count]
}

/// A candidate as one number that sorts by distance: the distance, the node, and whether its edges have been followed.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Rank(u64);

impl Rank {
    const SIGN: u32 = 1 << 31;

    fn new(distance: f32, node: u32) -> Self {
        let bits = distance.to_bits();
        let ordered = bits ^ ((bits as i32 >> 31) as u32 | Self::SIGN);
        Self(u64::from(ordered) << 32 | u64::from(node) << 1)
    }

    fn distance(self) -> f32 {
        let ordered = (self.0 >> 32) as u32;
        f32::from_bits(ordered ^ ((!ordered as i32 >> 31) as u32 | Self::SIGN))
    }

    fn node(self) -> u32 {
        self.0 as u32 >> 1
    }

    fn is_expanded(self) -> bool {
        self.0 & 1 == 1
    }

    fn expand(&mut self) {
        self.0 |= 1;
    }
}

/// Chooses up to `most` neighbours that lie in different directions, from candidates that are sorted nearest first.
///
/// A candidate is passed over if a chosen neighbour is nearer to it than the node is, since a search gets there through
/// that neighbour. If fewer than `least` are chosen, the nearest passed-over candidates fill the gap.
pub(super) fn choose_neighbours(points: &dyn Points, candidates: &[Candidate], least: usize, most: usize) -> Vec<u32> {
    let mut chosen = Vec::with_capacity(most.min(candidates.len()));
    let mut passed_over = Vec::new();
    for candidate in candidates {
        if chosen.len() == most {
            break;
        }
        match chosen.iter().any(|&other| points.distance(other, candidate.node) < candidate.distance) {
            true => passed_over.push(candidate.node),
            false => chosen.push(candidate.node),
        }
    }
    chosen.extend(passed_over.into_iter().take(least.saturating_sub(chosen.len())));
    chosen
}
