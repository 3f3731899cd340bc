//! One partition of an FM index, as its file holds it.
//!
//! The texts are joined, and the suffixes of the result are sorted. The byte before each suffix, in that order, makes up
//! the Burrows-Wheeler transform. The file has that as a wavelet tree, and the position of every 32nd suffix.

use std::sync::Arc;

use arrow::array::{ArrayRef, LargeBinaryArray, RecordBatch, UInt32Array, UInt64Array};
use lancepack_core::wire::little_endian;
use lancepack_fragment::FileReader;

use super::wavelet::WaveletTree;
use crate::Result;
use crate::files::{batch_from, required_metadata};

pub(super) const ROW_IDS: &str = "row_ids";
const END_OF_TEXT: u8 = 0xff;
const END_OF_ALL: u8 = 0;
const SAMPLE_RATE: usize = 32;
/// Each row of the file has this many 64-bit words.
const BLOCK_WORDS: usize = 4096;
/// The rows of the suffixes' positions have this in the place of a node's number.
const SAMPLES: u32 = u32::MAX;

/// The texts of one partition, joined.
#[derive(Default)]
pub(crate) struct Texts {
    ids: Vec<u64>,
    starts: Vec<u64>,
    joined: Vec<u8>,
}

/// Up to [`BLOCK_WORDS`] words of one node's bits, or of the samples.
struct Block<'a> {
    node: u32,
    number: u32,
    words: &'a [u64],
    /// How many of the node's bits before the block are set, and how many bits the node has.
    ones_before: u64,
    length: u64,
}

impl Texts {
    /// Adds a row. The two bytes that mark ends become spaces.
    pub(super) fn push(&mut self, id: u64, text: &[u8]) {
        self.ids.push(id);
        self.starts.push(self.bytes());
        self.joined
            .extend(text.iter().map(|&byte| if byte == END_OF_TEXT || byte == END_OF_ALL { b' ' } else { byte }));
        self.joined.push(END_OF_TEXT);
    }

    pub(super) fn rows(&self) -> usize {
        self.ids.len()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.joined.len() as u64
    }

    /// The transform, and the sampled positions.
    fn transformed(mut joined: Vec<u8>) -> (Vec<u8>, Vec<u64>) {
        if joined.is_empty() {
            return Default::default();
        }
        joined.push(END_OF_ALL);
        let mut suffixes = vec![0; joined.len()];
        assert_eq!(libsais_rs::libsais(&joined, &mut suffixes, 0, None), 0, "the texts take less than 2 GiB");
        let before = |&start: &i32| if start == 0 { END_OF_ALL } else { joined[start as usize - 1] };
        (suffixes.iter().map(before).collect(), suffixes.iter().step_by(SAMPLE_RATE).map(|&at| at as u64).collect())
    }

    /// The rows and the metadata of the partition's file.
    pub(crate) fn into_partition(self) -> (RecordBatch, Vec<(&'static str, String)>) {
        let (transform, samples) = Self::transformed(self.joined);
        let tree = WaveletTree::of(&transform);
        let mut blocks = Vec::new();
        for (node, bits) in (0..).zip(&tree.nodes) {
            let mut ones_before = 0;
            for (number, words) in (0..).zip(bits.words.chunks(BLOCK_WORDS)) {
                blocks.push(Block { node, number, words, ones_before, length: bits.length as u64 });
                ones_before += words.iter().map(|word| u64::from(word.count_ones())).sum::<u64>();
            }
        }
        let (tree_rows, length) = (blocks.len(), samples.len() as u64);
        let of_samples = |(number, words)| Block { node: SAMPLES, number, words, ones_before: 0, length };
        blocks.extend((0..).zip(samples.chunks(BLOCK_WORDS)).map(of_samples));
        let counts = [
            ("num_bwt_nodes", tree.nodes.len()),
            ("bwt_len", transform.len()),
            ("num_sa_blocks", blocks.len() - tree_rows),
            ("sa_samples_len", samples.len()),
            ("total_wavelet_rows", tree_rows),
            ("sa_sample_rate", SAMPLE_RATE),
            ("alphabet_size", 256),
        ];
        let smaller_bytes = (0..=256).map(|byte| tree.counts[..byte].iter().sum());
        let tables = [
            ("c_table", to_hex(smaller_bytes)),
            ("huffman_codes", hex::encode(tree.encode_codes())),
            ("tree_topology", hex::encode(tree.encode_shape())),
            (ROW_IDS, to_hex(self.ids.into_iter())),
            ("doc_start_positions", to_hex(self.starts.into_iter())),
        ];
        (rows_of(&blocks), counts.into_iter().map(|(key, count)| (key, count.to_string())).chain(tables).collect())
    }
}

fn rows_of(blocks: &[Block]) -> RecordBatch {
    let words = blocks.iter().map(|block| to_bytes(block.words.iter().copied()));
    let columns: [(_, ArrayRef); 5] = [
        ("node_id", Arc::new(UInt32Array::from_iter_values(blocks.iter().map(|block| block.node)))),
        ("block_id", Arc::new(UInt32Array::from_iter_values(blocks.iter().map(|block| block.number)))),
        ("words", Arc::new(LargeBinaryArray::from_iter_values(words))),
        ("prefix_rank", Arc::new(UInt64Array::from_iter_values(blocks.iter().map(|block| block.ones_before)))),
        ("bit_len", Arc::new(UInt64Array::from_iter_values(blocks.iter().map(|block| block.length)))),
    ];
    batch_from(columns.into())
}

fn to_bytes(numbers: impl Iterator<Item = u64>) -> Vec<u8> {
    numbers.flat_map(u64::to_le_bytes).collect()
}

pub(super) fn to_hex(numbers: impl Iterator<Item = u64>) -> String {
    hex::encode(to_bytes(numbers))
}

/// The address of each of a partition's rows.
pub(super) fn row_ids(file: &FileReader) -> Result<Vec<u64>> {
    let bytes = hex::decode(required_metadata::<String>(file, ROW_IDS)?).map_err(|error| file.damaged(error))?;
    Ok(bytes.chunks(size_of::<u64>()).map(little_endian).collect())
}
