//! Seeded columns whose leaf lies inside structs, lists and maps.

use std::collections::HashMap;
use std::sync::Arc;

use lancepack_fragment::arrow::array::*;
use lancepack_fragment::arrow::buffer::{NullBuffer, OffsetBuffer};
use lancepack_fragment::arrow::datatypes::Field;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::columns::column;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Lengths {
    Short,
    NeverEmpty,
    /// Short, and a null list spans items too.
    UnderNulls,
    /// Longer than a chunk, at times.
    Long,
    /// One list in this many has items.
    Sparse(u32),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Layer {
    Struct,
    /// The only kind of struct that version 2.0 has.
    NeverNullStruct,
    List(Lengths),
    LargeList,
    /// Three structs in each row, which is stored as three rows.
    FixedSizeList,
    Map,
}

#[derive(Debug, Clone)]
pub(crate) struct Nesting {
    /// The [kind](column) of the leaf.
    pub kind: usize,
    /// The outermost comes first.
    pub layers: Vec<Layer>,
    /// The compression that the leaf's metadata asks for.
    pub compression: Option<&'static str>,
}

impl Nesting {
    pub(crate) fn new(kind: usize, layers: &[Layer]) -> Self {
        Self { kind, layers: layers.to_vec(), compression: None }
    }

    /// Each layer has nulls or not by the seed, so that the pages of one column differ in their levels.
    pub(crate) fn array(&self, rows: usize, null_share: f64, seed: u64) -> ArrayRef {
        self.build(&self.layers, rows, null_share, &mut StdRng::seed_from_u64(seed))
    }

    fn build(&self, layers: &[Layer], rows: usize, null_share: f64, rng: &mut StdRng) -> ArrayRef {
        let own_share = if rng.random() && layers.first() != Some(&Layer::NeverNullStruct) { null_share } else { 0.0 };
        let Some((&layer, inner)) = layers.split_first() else {
            return column(self.kind, rows, own_share, rng.random_range(0..1 << 32));
        };
        let valid = NullBuffer::from_iter((0..rows).map(|_| !rng.random_bool(own_share)));
        let length = |is_valid: bool| match layer {
            Layer::Struct | Layer::NeverNullStruct => 1,
            Layer::FixedSizeList => 3,
            Layer::List(Lengths::UnderNulls) => rng.random_range(0..4),
            _ if !is_valid => 0,
            Layer::List(Lengths::NeverEmpty) => rng.random_range(1..3),
            Layer::List(Lengths::Long) if rng.random_ratio(1, 1 + rows as u32 / 12) => rng.random_range(0..5000),
            Layer::List(Lengths::Sparse(rarity)) if !rng.random_ratio(1, rarity) => 0,
            _ => rng.random_range(0..4),
        };
        let lengths: Vec<usize> = valid.iter().map(length).collect();
        let items = self.build(inner, lengths.iter().sum(), null_share, rng);
        let hint = self.compression.filter(|_| inner.is_empty());
        let metadata = HashMap::from_iter(hint.map(|hint| ("lance-encoding:compression".into(), hint.into())));
        let name = if layer == Layer::Map { "value" } else { "item" };
        let item = Arc::new(Field::new(name, items.data_type().clone(), true).with_metadata(metadata));
        let nulls = Some(valid).filter(|nulls| nulls.null_count() > 0);
        match layer {
            Layer::Struct | Layer::NeverNullStruct => Arc::new(StructArray::new(vec![item].into(), vec![items], nulls)),
            Layer::List(_) => Arc::new(ListArray::new(item, OffsetBuffer::from_lengths(lengths), items, nulls)),
            Layer::LargeList => Arc::new(LargeListArray::new(item, OffsetBuffer::from_lengths(lengths), items, nulls)),
            Layer::FixedSizeList => {
                let structs = StructArray::new(vec![item].into(), vec![items], None);
                let item = Field::new_list_field(structs.data_type().clone(), true);
                Arc::new(FixedSizeListArray::new(Arc::new(item), 3, Arc::new(structs), nulls))
            }
            Layer::Map => {
                let keys = column(10, items.len(), 0.0, 1);
                let key = Arc::new(Field::new("key", keys.data_type().clone(), false));
                let entries = StructArray::from(vec![(key, keys), (item, items)]);
                let entry = Arc::new(Field::new("entries", entries.data_type().clone(), false));
                Arc::new(MapArray::new(entry, OffsetBuffer::from_lengths(lengths), entries, nulls, false))
            }
        }
    }
}
