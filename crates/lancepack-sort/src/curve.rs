//! Places rows on a Hilbert curve over the ranks of their keys.
//!
//! A rank is the share of the rows that have a smaller value. Ranks are spread evenly however skewed the values are, so
//! each key gets the same part in the curve.

use std::sync::{Arc, Mutex};

use arrow::row::Rows;
use lancepack_core::Result;
use lancepack_fragment::{Slice, scan};
use lancepack_store::{Store, Workers};
use twox_hash::XxHash64;

use crate::Order;

/// How many values are sampled, over all keys together. The more keys there are, the fewer ranks each one needs.
const SAMPLED_VALUES: u64 = 1 << 15;
/// Values may differ only at their ends, so they are sampled whole. Long values make the sample smaller, so that all
/// keys' samples stay within about this size.
const SAMPLED_BYTES: usize = 10 << 20;
const FEWEST_SAMPLED_VALUES: usize = 16;

type Rank = u16;

pub(crate) struct Curve(Vec<Ranks>);

/// The distinct values in the sample of one key.
struct Ranks {
    values: Vec<Box<[u8]>>,
    /// How many sampled values come before each, and how many there are in all.
    starts: Vec<u32>,
}

/// The sample of one key. The final sample is the same whatever the order in which they were added.
#[derive(Clone)]
struct Sample {
    /// Each value, after the hash of its row's position.
    values: Vec<(u64, Box<[u8]>)>,
    /// A row is sampled if its hash is a multiple of this.
    one_in: u64,
    size_bytes: usize,
    most_bytes: usize,
}

impl Sample {
    fn add(&mut self, hash: u64, value: &[u8]) {
        if !hash.is_multiple_of(self.one_in) {
            return;
        }
        self.values.push((hash, value.into()));
        self.size_bytes += value.len();
        while self.size_bytes > self.most_bytes && self.values.len() > FEWEST_SAMPLED_VALUES {
            self.one_in *= 2;
            self.values.retain(|(hash, _)| hash.is_multiple_of(self.one_in));
            self.size_bytes = self.values.iter().map(|(_, value)| value.len()).sum();
        }
    }

    fn into_ranks(self) -> Ranks {
        Ranks::of_sample(self.values.into_iter().map(|(_, value)| value).collect())
    }
}

impl Ranks {
    fn of_sample(mut values: Vec<Box<[u8]>>) -> Self {
        values.sort_unstable();
        let mut starts = vec![0];
        values.chunk_by(|a, b| a == b).for_each(|equal| starts.push(starts[starts.len() - 1] + equal.len() as u32));
        values.dedup();
        Self { values, starts }
    }

    /// A frequent value gets the middle of the ranks that it spans.
    fn of(&self, value: &[u8]) -> Rank {
        let doubled = match self.values.binary_search_by(|sampled| (**sampled).cmp(value)) {
            Ok(position) => self.starts[position] + self.starts[position + 1],
            Err(position) => 2 * self.starts[position],
        };
        let total = self.starts[self.values.len()].max(1);
        (u64::from(doubled) * u64::from(Rank::MAX) / u64::from(2 * total)) as Rank
    }
}

impl Curve {
    /// Reads the keys once. Whether a row is sampled depends only on its position, so the same rows always give the
    /// same curve. A repair relies on that.
    pub(crate) async fn sample(directory: &Store, order: &Order, slices: &[Slice], workers: &Workers) -> Result<Self> {
        let rows: u64 = slices.iter().map(Slice::row_count).sum();
        let one_in = (rows * order.keys.len() as u64).div_ceil(SAMPLED_VALUES).max(1);
        let empty = Sample { values: Vec::new(), one_in, size_bytes: 0, most_bytes: SAMPLED_BYTES / order.keys.len() };
        let samples = Arc::new(Mutex::new(vec![empty; order.keys.len()]));
        let shared = (order.keys.clone(), samples.clone());
        let add = move |first_row: u64, columns: Vec<_>| {
            let (keys, samples) = &shared;
            for (position, (key, column)) in keys.iter().zip(&columns).enumerate() {
                let values = key.encode(column)?;
                let hashes = (first_row..).map(|row| XxHash64::oneshot(0, &row.to_le_bytes()));
                let sampled = Vec::from_iter(hashes.zip(&values).filter(|(hash, _)| hash.is_multiple_of(one_in)));
                let sample = &mut samples.lock().expect("extending cannot panic")[position];
                sampled.into_iter().for_each(|(hash, value)| sample.add(hash, value.data()));
            }
            Ok(())
        };
        scan(directory, &order.columns(), slices, workers, add).await?;
        Ok(Self(samples.lock().expect("extending cannot panic").drain(..).map(Sample::into_ranks).collect()))
    }

    /// Appends the distance along the curve of a row of `keys`. `point` is room for the work.
    pub(crate) fn push_distance(&self, keys: &[Rows], row: usize, point: &mut Vec<Rank>, out: &mut Vec<u8>) {
        point.clear();
        point.extend(self.0.iter().zip(keys).map(|(ranks, values)| ranks.of(values.row(row).data())));
        push_hilbert_distance(point, out);
    }
}

/// Appends a point's distance along a Hilbert curve, with its highest byte first. It overwrites the point.
///
/// This is the method of J. Skilling, "Programming the Hilbert curve" (2004). Its branches are written as masks, since
/// they cannot be predicted.
#[inline]
pub fn push_hilbert_distance(point: &mut [u16], out: &mut Vec<u8>) {
    let mask_of = |coordinate: Rank, bit: u32| (coordinate >> bit & 1).wrapping_neg();
    // At each level, mirror or swap the axes below it, so that the curve enters each cell where it left the one before.
    for bit in (1..Rank::BITS).rev() {
        let lower = (1 << bit) - 1;
        for axis in 0..point.len() {
            let is_set = mask_of(point[axis], bit);
            let swapped = (point[0] ^ point[axis]) & lower & !is_set;
            point[0] ^= swapped | (lower & is_set);
            point[axis] ^= swapped;
        }
    }
    // The bits of the axes, interleaved, are now the Gray code of the distance.
    let mut byte = 0u8;
    let mut written = 0u32;
    for bit in (0..Rank::BITS).rev() {
        for coordinate in &*point {
            byte = byte << 1 | ((byte ^ (coordinate >> bit) as u8) & 1);
            written += 1;
            if written.is_multiple_of(u8::BITS) {
                out.push(byte);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_curve_visits_every_cell_of_a_grid_and_steps_only_to_neighbours() {
        for (axes, bits) in [(2, 5), (3, 3), (5, 2)] {
            let coordinates =
                |cell: u32| Vec::from_iter((0..axes).map(|axis| (cell >> (axis * bits) & ((1 << bits) - 1)) as Rank));
            let mut cells: Vec<_> = (0..1 << (axes * bits)).map(coordinates).collect();
            cells.sort_by_cached_key(|cell| {
                let mut distance = Vec::new();
                push_hilbert_distance(
                    &mut Vec::from_iter(cell.iter().map(|place| place << (Rank::BITS - bits))),
                    &mut distance,
                );
                distance
            });
            let step = |pair: &[Vec<Rank>]| pair[0].iter().zip(&pair[1]).map(|(a, b)| a.abs_diff(*b)).sum::<Rank>();
            assert!(cells.windows(2).all(|pair| step(pair) == 1));
        }
    }

    #[test]
    fn a_sample_of_long_values_stays_small_and_tells_them_apart_in_any_order() {
        let value = |row: u64| [&[7; 1000][..], &row.to_be_bytes()].concat();
        let sampled = |rows: &mut dyn Iterator<Item = u64>| {
            let mut sample = Sample { values: Vec::new(), one_in: 1, size_bytes: 0, most_bytes: 200_000 };
            rows.for_each(|row| sample.add(XxHash64::oneshot(0, &row.to_le_bytes()), &value(row)));
            sample.into_ranks()
        };
        let ranks = sampled(&mut (0..5000));
        assert!((50..200).contains(&ranks.values.len()));
        assert_eq!(ranks.values, sampled(&mut (0..5000).rev()).values);
        assert!([500, 2500, 4500].map(|row| ranks.of(&value(row))).is_sorted_by(|a, b| b - a > Rank::MAX / 4));
    }

    #[test]
    fn ranks_follow_how_often_values_occur_and_not_how_large_they_are() {
        let ranks = Ranks::of_sample([1, 1, 2, 250].map(|value| [value].into()).to_vec());
        assert_eq!([0, 1, 2, 100, 250, 251].map(|value| ranks.of(&[value]).div_ceil(1 << 13)), [0, 2, 5, 6, 7, 8]);
    }
}
