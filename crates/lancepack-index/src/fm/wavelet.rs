//! A wavelet tree in the shape of a Huffman code. Each byte of a string leaves one bit in each node on its code's path.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Child {
    Leaf(u8),
    Node(u32),
}

pub(super) struct Node {
    /// Where the bytes with a 0 and those with a 1 go on.
    children: [Child; 2],
    pub words: Vec<u64>,
    pub length: usize,
}

pub(super) struct WaveletTree {
    /// How often each byte occurs.
    pub counts: [u64; 256],
    /// The root comes first.
    pub nodes: Vec<Node>,
    /// For each byte, the nodes that it passes, and its bit in each.
    paths: Vec<Vec<(u32, bool)>>,
}

impl WaveletTree {
    /// `string` must be empty, or have at least two different bytes.
    pub(super) fn of(string: &[u8]) -> Self {
        let mut counts = [0; 256];
        string.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
        let mut nodes = shape(&counts);
        let mut paths = vec![Vec::new(); 256];
        let mut unvisited = Vec::from_iter((!nodes.is_empty()).then_some((Child::Node(0), Vec::new())));
        while let Some((child, path)) = unvisited.pop() {
            match child {
                Child::Leaf(byte) => paths[usize::from(byte)] = path,
                Child::Node(node) => {
                    let step = |(child, bit)| (child, [&path[..], &[(node, bit)]].concat());
                    unvisited.extend(nodes[node as usize].children.into_iter().zip([false, true]).map(step));
                }
            }
        }
        for &byte in string {
            for &(node, bit) in &paths[usize::from(byte)] {
                let Node { words, length, .. } = &mut nodes[node as usize];
                words[*length / 64] |= u64::from(bit) << (*length % 64);
                *length += 1;
            }
        }
        Self { counts, nodes, paths }
    }

    /// For each byte: its code's bits with the root's highest, the code's length as one byte and as two, and its nodes.
    pub(super) fn encode_codes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for path in &self.paths {
            out.extend(path.iter().fold(0u32, |bits, &(_, bit)| bits << 1 | u32::from(bit)).to_le_bytes());
            out.push(path.len() as u8);
            out.extend((path.len() as u16).to_le_bytes());
            out.extend(path.iter().flat_map(|(node, _)| node.to_le_bytes()));
        }
        out
    }

    /// The number of nodes, and then for each child of each node whether it is a leaf, and its byte or its number.
    pub(super) fn encode_shape(&self) -> Vec<u8> {
        let mut out = (self.nodes.len() as u32).to_le_bytes().to_vec();
        for child in self.nodes.iter().flat_map(|node| node.children) {
            let (is_leaf, number) = match child {
                Child::Leaf(byte) => (1, byte.into()),
                Child::Node(number) => (0, number),
            };
            out.push(is_leaf);
            out.extend(number.to_le_bytes());
        }
        out
    }
}

/// Joins the two rarest subtrees again and again. The root is made last, so the nodes are numbered backwards.
fn shape(counts: &[u64; 256]) -> Vec<Node> {
    // A code must fit in 32 bits, and it does if no byte weighs less than a millionth of all.
    let least = counts.iter().sum::<u64>() >> 20;
    let present = (0..=u8::MAX).zip(counts).filter(|(_, count)| **count > 0);
    let mut subtrees = BinaryHeap::from_iter(present.map(|(byte, &n)| Reverse((n.max(least), n, Child::Leaf(byte)))));
    let mut nodes = Vec::new();
    while let (Some(Reverse(left)), Some(Reverse(right))) = (subtrees.pop(), subtrees.pop()) {
        let bits = left.1 + right.1;
        nodes.push(Node { children: [left.2, right.2], words: vec![0; bits.div_ceil(64) as usize], length: 0 });
        subtrees.push(Reverse((left.0 + right.0, bits, Child::Node(subtrees.len() as u32))));
    }
    nodes.reverse();
    nodes
}
