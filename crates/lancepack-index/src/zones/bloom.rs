//! The split-block Bloom filter of the Parquet specification.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use lancepack_fragment::FileReader;
use twox_hash::XxHash64;

use crate::Result;

const DATA: &str = "bloom_filter_data";
const BLOCK_BYTES: usize = 32;
const SALTS: [u32; 8] =
    [0x47b6137b, 0x44974d91, 0x8824ad5b, 0xa2b7289d, 0x705495c7, 0x2df1424b, 0x9efc4947, 0x5c6bfb31];

/// All filters of an index have one size.
pub(super) async fn filter_bytes(file: &FileReader) -> Result<usize> {
    let first = file.read_column(DATA, 0..file.rows().min(1)).await?;
    let size = first.as_binary_opt::<i32>().and_then(|filters| filters.iter().next()?).map(<[u8]>::len);
    Ok(size
        .filter(|size| *size > 0 && size.is_multiple_of(BLOCK_BYTES))
        .ok_or_else(|| file.damaged("it has no filter"))?)
}

pub(super) struct Filter {
    blocks: Vec<[u32; 8]>,
    has_null: bool,
}

impl Filter {
    pub(super) fn new(bytes: usize) -> Self {
        Self { blocks: vec![[0; 8]; bytes / BLOCK_BYTES], has_null: false }
    }

    fn insert(&mut self, value: &[u8]) {
        let hash = XxHash64::oneshot(0, value);
        let block = (((hash >> 32) * self.blocks.len() as u64) >> 32) as usize;
        for (word, salt) in self.blocks[block].iter_mut().zip(SALTS) {
            *word |= 1 << ((hash as u32).wrapping_mul(salt) >> 27);
        }
    }

    pub(super) fn add(&mut self, values: &ArrayRef) -> Result<(), ArrowError> {
        self.has_null |= values.null_count() > 0;
        match values.data_type().primitive_width() {
            Some(width) => {
                let data = values.to_data();
                let bytes = data.buffers()[0][data.offset() * width..].chunks(width).take(values.len());
                bytes.enumerate().filter(|(row, _)| values.is_valid(*row)).for_each(|(_, value)| self.insert(value));
            }
            None => cast(values, &DataType::LargeBinary)?
                .as_binary::<i64>()
                .iter()
                .flatten()
                .for_each(|value| self.insert(value)),
        }
        Ok(())
    }

    pub(super) fn columns(&self) -> Vec<(&'static str, ArrayRef)> {
        let bytes: Vec<u8> = self.blocks.iter().flatten().flat_map(|word| word.to_le_bytes()).collect();
        vec![
            ("has_null", Arc::new(BooleanArray::from(vec![self.has_null]))),
            (DATA, Arc::new(BinaryArray::from_iter_values([bytes]))),
        ]
    }
}
