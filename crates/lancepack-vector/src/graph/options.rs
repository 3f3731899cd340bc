//! The settings that a graph is built with.

/// The shape of a graph.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct GraphOptions {
    /// How many neighbours a new node chooses, known as M. On the lowest level a node may gather twice as many.
    pub neighbours: usize,
    /// How many candidates the search for a new node's neighbours keeps, known as `ef_construction`.
    pub search_width: usize,
    /// The most levels.
    pub levels: usize,
}

impl Default for GraphOptions {
    fn default() -> Self {
        Self { neighbours: 20, search_width: 150, levels: 7 }
    }
}
