//! What a user chose for a vector index: its distance, its compression, its graphs and the size of its partitions.

use std::collections::BTreeMap;

use lancepack_core::messages;
use lancepack_fragment::FileReader;
use lancepack_table::IndexSegment;
use lancepack_vector::{GraphOptions, Metric};
use prost::Message;
use serde_json::Value;

use crate::Result;
use crate::files::metadata_value;

pub(super) const GRAPHS_KEY: &str = "lance:hnsw";
pub(super) const INDEX_KEY: &str = "lance:index";
pub(super) const STORAGE_KEY: &str = "storage_metadata";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Distance {
    L2,
    Cosine,
    Dot,
    Hamming,
}

impl Distance {
    /// Every distance, in the order of its number in protobuf.
    const ALL: [(Self, &'static str); 4] =
        [(Self::L2, "l2"), (Self::Cosine, "cosine"), (Self::Dot, "dot"), (Self::Hamming, "hamming")];

    pub(super) fn from_number(number: i32) -> Option<Self> {
        Some(Self::ALL.get(usize::try_from(number).ok()?)?.0)
    }

    pub(super) fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// How vectors are compared once they have been prepared: normalised for cosine, and taken apart for Hamming.
    pub(super) fn metric(self) -> Metric {
        if self == Self::Dot { Metric::Dot } else { Metric::L2 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Compression {
    Flat,
    Product { subvectors: usize, bits: usize },
    Scalar,
    Rabit { bits: usize, has_matrix: bool },
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Settings {
    pub distance: Distance,
    pub compression: Compression,
    pub graph: Option<GraphOptions>,
    /// The rows that a partition should have, if the index records that.
    pub recorded_target: Option<u64>,
}

messages! {
    struct Details {
        1 => distance: i32 = [int32],
        2 => target_rows: u64 = [uint64],
        3 => graph: Option<Numbers> = [message, optional],
        4 => product: Option<Numbers> = [message, optional],
        5 => scalar: Option<Numbers> = [message, optional],
        6 => rabit: Option<Numbers> = [message, optional],
        8 => flat: Option<Numbers> = [message, optional],
        9 => hints: BTreeMap<String, String> = [btree_map = "string, string"],
    }
    /// The details of a graph or of a quantizer. Each of these messages is up to three numbers.
    struct Numbers {
        1 => first: u32 = [uint32],
        2 => second: u32 = [uint32],
        3 => third: u32 = [uint32],
    }
}

/// A number that is missing, or too large to be meant, gets the default.
fn graph_options(neighbours: Option<u64>, search_width: Option<u64>, levels: Option<u64>) -> GraphOptions {
    let mut options = GraphOptions::default();
    for (option, given) in [
        (&mut options.neighbours, neighbours),
        (&mut options.search_width, search_width),
        (&mut options.levels, levels),
    ] {
        *option = given.filter(|given| (1..1 << 16).contains(given)).map_or(*option, |given| given as usize);
    }
    options
}

/// The first entry of a key whose value is a JSON list of JSON texts, of which some may be empty.
pub(super) fn first_description(file: &FileReader, key: &str) -> Result<Value> {
    let list = metadata_value::<Value>(file, key)?.unwrap_or_default();
    let first = list.as_array().into_iter().flatten().filter_map(Value::as_str).find(|text| !text.is_empty());
    Ok(serde_json::from_str(first.unwrap_or("{}")).map_err(|error| file.damaged(error))?)
}

impl Settings {
    /// The settings in a segment's details, which only newer releases fill in.
    pub(super) fn declared(segment: &IndexSegment) -> Self {
        let details = Details::decode(segment.details()).unwrap_or_default();
        let compression = match (details.product, details.scalar, details.rabit) {
            (Some(pq), ..) => Compression::Product { bits: pq.first as usize, subvectors: pq.second as usize },
            (_, Some(_), _) => Compression::Scalar,
            (.., Some(rq)) => Compression::Rabit { bits: rq.first as usize, has_matrix: rq.second == 1 },
            _ => Compression::Flat,
        };
        let graph =
            |hnsw: Numbers| graph_options(Some(hnsw.first.into()), Some(hnsw.second.into()), Some(hnsw.third.into()));
        Self {
            distance: Distance::from_number(details.distance).unwrap_or(Distance::L2),
            compression,
            graph: details.graph.map(graph),
            recorded_target: Some(details.target_rows).filter(|&rows| rows > 0),
        }
    }

    /// The details that [declare](Self::declared) these settings, with `hints` on how to train.
    pub(super) fn to_details(self, hints: BTreeMap<String, String>) -> Vec<u8> {
        let numbers = |first: usize, second: usize, third: usize| {
            Some(Numbers { first: first as u32, second: second as u32, third: third as u32 })
        };
        let mut details = Details {
            distance: self.distance as i32,
            target_rows: self.recorded_target.unwrap_or(0),
            graph: self.graph.and_then(|graph| numbers(graph.neighbours, graph.search_width, graph.levels)),
            hints,
            ..Default::default()
        };
        match self.compression {
            Compression::Flat => details.flat = numbers(0, 0, 0),
            Compression::Product { subvectors, bits } => details.product = numbers(bits, subvectors, 0),
            Compression::Scalar => details.scalar = numbers(8, 0, 0),
            Compression::Rabit { bits, has_matrix } => details.rabit = numbers(bits, has_matrix.into(), 0),
        }
        details.encode_to_vec()
    }

    /// The settings that a segment's two files show.
    pub(super) fn stored(segment: &IndexSegment, index: &FileReader, auxiliary: &FileReader) -> Result<Self> {
        let about = metadata_value::<Value>(index, INDEX_KEY)?.unwrap_or_default();
        let distance = Distance::ALL.into_iter().find(|(_, name)| about["distance_type"] == *name);
        let storage = first_description(auxiliary, STORAGE_KEY)?;
        let number = |key: &str| storage[key].as_u64().unwrap_or(0) as usize;
        let compression = match about["type"].as_str().and_then(|name| name.rsplit('_').next()) {
            Some("PQ") => Compression::Product { subvectors: number("num_sub_vectors"), bits: number("nbits") },
            Some("SQ") => Compression::Scalar,
            Some("RQ") => {
                Compression::Rabit { bits: number("num_bits"), has_matrix: storage["rotation_type"] != "fast" }
            }
            _ => Compression::Flat,
        };
        let params = &first_description(index, GRAPHS_KEY)?["params"];
        let graph =
            graph_options(params["m"].as_u64(), params["ef_construction"].as_u64(), params["max_level"].as_u64());
        Ok(Self {
            distance: distance.ok_or_else(|| index.damaged("it names no distance"))?.0,
            compression,
            graph: index.schema().metadata(GRAPHS_KEY).map(|_| graph),
            ..Self::declared(segment)
        })
    }

    /// The version of the layout that we write.
    pub(super) fn index_version(&self) -> i32 {
        match self.compression {
            Compression::Rabit { .. } if self.graph.is_some() => 3,
            Compression::Rabit { .. } => 2,
            _ => 1,
        }
    }

    /// The type, as pylance spells it.
    pub(super) fn name(&self) -> String {
        let compression = match self.compression {
            Compression::Flat => "FLAT",
            Compression::Product { .. } => "PQ",
            Compression::Scalar => "SQ",
            Compression::Rabit { .. } => "RQ",
        };
        format!("IVF_{}{compression}", if self.graph.is_some() { "HNSW_" } else { "" })
    }

    /// The rows that a partition should have. The defaults are Lance's.
    pub(super) fn target_rows(&self) -> u64 {
        self.recorded_target.unwrap_or(match self.compression {
            _ if self.graph.is_some() => 1 << 20,
            Compression::Flat | Compression::Rabit { .. } => 4096,
            Compression::Product { .. } | Compression::Scalar => 8192,
        })
    }

    /// How many vectors training needs: one for each codeword.
    pub(super) fn least_vectors(&self) -> u64 {
        if let Compression::Product { bits, .. } = self.compression { 1 << bits.min(8) } else { 1 }
    }

    /// About the memory for each row of a partition that has to be held whole, or zero if it need not be.
    pub(super) fn held_row_bytes(&self, dimension: usize) -> u64 {
        let (code_bytes, decoded_bytes) = match self.compression {
            Compression::Flat | Compression::Scalar if self.graph.is_none() => return 0,
            Compression::Flat => (4 * dimension, 8 * dimension),
            Compression::Scalar => (dimension, 0),
            Compression::Product { subvectors, .. } => (subvectors.min(dimension), 4 * dimension),
            Compression::Rabit { bits, .. } => (dimension * bits.min(9) / 8 + 20, dimension + 24),
        };
        // Lists of edges grow by doubling, and a graph that loses nodes has its old lists beside its new ones.
        let graph_bytes = self.graph.map_or(0, |graph| decoded_bytes + 2 * graph.neighbours * 10 + 100);
        // The entries are copied as they are written, by when the graph is gone.
        let entry_bytes = 8 + code_bytes;
        (entry_bytes + entry_bytes.max(graph_bytes)) as u64
    }
}
