//! Takes nodes out of one partition's HNSW graph, and links their neighbours to each other instead.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float32Builder, ListBuilder, RecordBatch, UInt32Array, UInt32Builder};
use arrow::datatypes::{Float32Type, UInt32Type};
use lancepack_fragment::{FileReader, Survivors};
use serde_json::Value;

use crate::Result;
use crate::files::{batch_of, column, numbers};

/// How many removed nodes the search for one node's new neighbours may pass through, for each edge that it wants.
const DETOURS_PER_EDGE: usize = 16;

type Edges = Vec<(u32, f32)>;

/// One level: its nodes in ascending order, and the edges of each.
#[derive(Default)]
struct Level {
    nodes: Vec<u32>,
    edges: Vec<Edges>,
}

impl Level {
    fn position(&self, node: u32) -> Option<usize> {
        // The lowest level has every node.
        if self.nodes.get(node as usize) == Some(&node) {
            Some(node as usize)
        } else {
            self.nodes.binary_search(&node).ok()
        }
    }

    /// The level without its dead nodes. Edges to one are replaced by edges to the nearest live nodes that it led to.
    fn without(&self, is_live: &[bool], most_edges: usize) -> Self {
        let mut visited_by = vec![u32::MAX; is_live.len()];
        let survivors = self.nodes.iter().zip(&self.edges).filter(|(node, _)| is_live[**node as usize]);
        let (nodes, edges) = survivors
            .map(|(&node, edges)| (node, self.relink(node, edges, is_live, most_edges, &mut visited_by)))
            .unzip();
        Self { nodes, edges }
    }

    fn relink(&self, node: u32, old: &Edges, is_live: &[bool], most_edges: usize, visited_by: &mut [u32]) -> Edges {
        let (mut new, lost): (Edges, Edges) = old.iter().partition(|(to, _)| is_live[*to as usize]);
        if lost.is_empty() {
            return new;
        }
        // Detours are ranked by their length, so we add more than were lost to make up for a poor guess.
        let wanted = (old.len() + lost.len()).min(most_edges.max(old.len()));
        visited_by[node as usize] = node;
        new.iter().for_each(|(to, _)| visited_by[*to as usize] = node);
        // The bits of floats that are not negative sort as the floats do.
        let entry = |to: u32, length: f32| Reverse((length.max(0.0).to_bits(), to));
        let mut frontier: BinaryHeap<_> = lost.iter().map(|&(to, length)| entry(to, length)).collect();
        let mut detours = DETOURS_PER_EDGE * wanted;
        while new.len() < wanted
            && let Some(Reverse((bits, next))) = frontier.pop()
        {
            if std::mem::replace(&mut visited_by[next as usize], node) == node {
                continue;
            }
            if is_live[next as usize] {
                new.push((next, f32::from_bits(bits)));
            } else if let Some(position) = self.position(next).filter(|_| detours > 0) {
                detours -= 1;
                let onward = self.edges[position].iter().filter(|(to, _)| visited_by[*to as usize] != node);
                frontier.extend(onward.map(|&(to, length)| entry(to, f32::from_bits(bits) + length.max(0.0))));
            }
        }
        new
    }

    /// Makes every node reachable from `entry`, by an edge from one of its own neighbours where possible.
    fn connect(&mut self, entry: u32) {
        let mut reached = vec![false; self.nodes.len()];
        let Some(mut last) = self.position(entry) else { return };
        for start in [last].into_iter().chain(0..self.nodes.len()) {
            if reached[start] {
                continue;
            }
            if start != last {
                let mut neighbours =
                    self.edges[start].iter().filter_map(|&(to, length)| Some((self.position(to)?, length)));
                let (from, length) = neighbours.find(|(position, _)| reached[*position]).unwrap_or((last, f32::MAX));
                self.edges[from].push((self.nodes[start], length));
                // A search that enters here from the level above must be able to leave.
                if self.edges[start].iter().all(|(to, _)| *to != self.nodes[from]) {
                    self.edges[start].push((self.nodes[from], length));
                }
            }
            let mut stack = vec![start];
            while let Some(position) = stack.pop() {
                if !std::mem::replace(&mut reached[position], true) {
                    stack.extend(self.edges[position].iter().filter_map(|(to, _)| self.position(*to)));
                }
            }
            last = start;
        }
    }
}

/// Reads a graph. Its levels follow each other, lowest first, so a node whose id does not ascend starts the next.
fn read_levels(file: &FileReader, batch: &RecordBatch, nodes: usize) -> Result<Vec<Level>> {
    let broken = || file.damaged("a graph does not match its vectors");
    let ids = numbers::<UInt32Type>(file, batch, "__vector_id")?;
    let neighbours = column(file, batch, "__neighbors")?.as_list_opt::<i32>().ok_or_else(broken)?;
    let lengths = column(file, batch, "_distance")?.as_list_opt::<i32>().ok_or_else(broken)?;
    let all_neighbours = neighbours.values().as_primitive_opt::<UInt32Type>().ok_or_else(broken)?.values();
    let all_lengths = lengths.values().as_primitive_opt::<Float32Type>().ok_or_else(broken)?.values();
    let span = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    let mut levels: Vec<Level> = Vec::new();
    for (row, &node) in ids.iter().enumerate() {
        if row == 0 || node <= ids[row - 1] {
            levels.push(Level::default());
        }
        let to = &all_neighbours[span(neighbours.offsets(), row)];
        let lengths = &all_lengths[span(lengths.offsets(), row)];
        if to.len() != lengths.len() || to.iter().chain([&node]).any(|&node| node as usize >= nodes) {
            return Err(broken().into());
        }
        let level = levels.last_mut().expect("the first row starts one");
        level.nodes.push(node);
        level.edges.push(to.iter().copied().zip(lengths.iter().copied()).collect());
    }
    if levels.first().map_or(0, |lowest| lowest.nodes.len()) == nodes { Ok(levels) } else { Err(broken().into()) }
}

/// The graph of the nodes that stay, renumbered, and its description.
pub(super) fn repair(
    file: &FileReader,
    batch: &RecordBatch,
    description: String,
    is_live: &[bool],
) -> Result<(RecordBatch, String)> {
    if is_live.iter().all(|is_live| *is_live) {
        return Ok((batch.clone(), description));
    }
    let mut description = Value::Object(serde_json::from_str(&description).map_err(|error| file.damaged(error))?);
    let most_edges = description["params"]["m"].as_u64().unwrap_or(20).min(1 << 16) as usize;
    let thin =
        |(height, level): (usize, Level)| level.without(is_live, if height == 0 { 2 * most_edges } else { most_edges });
    let mut levels: Vec<_> = read_levels(file, batch, is_live.len())?.into_iter().enumerate().map(thin).collect();
    levels.retain(|level| !level.nodes.is_empty());
    let old_entry = description["entry_point"].as_u64().unwrap_or(0) as u32;
    let top = levels.last();
    let entry = top.map_or(0, |top| top.nodes[top.position(old_entry).unwrap_or(0)]);
    levels.iter_mut().for_each(|level| level.connect(entry));

    let survivors =
        Survivors::without(&(0..).zip(is_live).filter(|(_, is_live)| !**is_live).map(|(node, _)| node).collect());
    // Only the entry point of a graph that has lost every node is not among the survivors.
    let renumber = |node: u32| survivors.position(node).unwrap_or(0);
    let mut neighbours = ListBuilder::new(UInt32Builder::new());
    let mut lengths = ListBuilder::new(Float32Builder::new());
    for edges in levels.iter().flat_map(|level| &level.edges) {
        neighbours.append_value(edges.iter().map(|(to, _)| Some(renumber(*to))));
        lengths.append_value(edges.iter().map(|(_, length)| Some(*length)));
    }
    let ids = UInt32Array::from_iter_values(levels.iter().flat_map(|level| &level.nodes).map(|&node| renumber(node)));
    let boundaries = description["level_offsets"].as_array().map_or(0, Vec::len).max(levels.len() + 1);
    let start = |height: usize| levels.iter().take(height).map(|level| level.nodes.len()).sum::<usize>();
    description["level_offsets"] = (0..boundaries).map(start).collect();
    description["entry_point"] = renumber(entry).into();
    let columns: [(_, ArrayRef); 3] = [
        ("__vector_id", Arc::new(ids)),
        ("__neighbors", Arc::new(neighbours.finish())),
        ("_distance", Arc::new(lengths.finish())),
    ];
    Ok((batch_of(file, &columns)?, in_lance_order(&description)))
}

/// A graph's description as JSON, with the keys in the order in which Lance writes them.
///
/// When Lance remaps a graph, it writes the description anew and fails unless the text comes out the same.
fn in_lance_order(description: &Value) -> String {
    const ORDER: [&str; 7] =
        ["entry_point", "params", "level_offsets", "max_level", "m", "ef_construction", "prefetch_distance"];
    let Value::Object(members) = description else { return description.to_string() };
    let mut members: Vec<_> = members.iter().collect();
    members.sort_by_key(|(key, _)| ORDER.iter().position(|known| known == key).unwrap_or(ORDER.len()));
    let text = |(key, value): (&String, &Value)| format!("{}:{}", Value::from(key.as_str()), in_lance_order(value));
    format!("{{{}}}", members.into_iter().map(text).collect::<Vec<_>>().join(","))
}
