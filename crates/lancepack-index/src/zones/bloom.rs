//! The split-block Bloom filter of the Parquet specification.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use lancepack_fragment::FileReader;
use twox_hash::XxHash64;

use crate::Result;
use crate::files::required_metadata;

const DATA: &str = "bloom_filter_data";
const BLOCK_BYTES: usize = 32;
const SALTS: [u32; 8] =
    [0x47b6137b, 0x44974d91, 0x8824ad5b, 0xa2b7289d, 0x705495c7, 0x2df1424b, 0x9efc4947, 0x5c6bfb31];

/// The share of false positives of a filter with `bytes` and that many values.
///
/// The values in one block follow a Poisson distribution, and each sets one bit in each of the block's words.
fn false_positive_rate(values: u32, bytes: usize) -> f64 {
    let mean = f64::from(values) / (bytes / BLOCK_BYTES) as f64;
    if mean > 512.0 {
        return 1.0;
    }
    let mut chance = (-mean).exp();
    let term = |count: i32| {
        chance *= mean / f64::from(count);
        chance * (1.0 - (31.0f64 / 32.0).powi(count)).powi(SALTS.len() as i32)
    };
    (1..750).map(term).sum()
}

/// All filters of an index have one size. The first filter's size is the smallest power of two that is precise enough.
pub(super) async fn filter_bytes(file: &FileReader, zone_rows: u32) -> Result<usize> {
    if file.rows() == 0 {
        let rate: f64 = required_metadata(file, "bloomfilter_probability")?;
        let mut sizes = (5..27).map(|power| 1 << power);
        return Ok(sizes.find(|&bytes| false_positive_rate(zone_rows, bytes) <= rate).unwrap_or(1 << 27));
    }
    let first = file.read_column(DATA, 0..file.rows().min(1)).await?;
    let size = first.as_binary_opt::<i32>().and_then(|filters| filters.iter().next()?).map(<[u8]>::len);
    let size = size.filter(|size| *size > 0 && size.is_multiple_of(BLOCK_BYTES));
    Ok(size.ok_or_else(|| file.damaged("it has no filter"))?)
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
