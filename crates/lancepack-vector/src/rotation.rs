//! Random rotations, which spread a vector's length evenly over its dimensions.

use pulp::{Arch, Simd, WithSimd};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::distance::dot;

const ROUNDS: usize = 4;

/// A map that keeps lengths and angles.
#[derive(Debug, Clone, PartialEq)]
pub enum Rotation {
    /// Four rounds of flipping signs and a Hadamard transform. Each round has a bit for each dimension, in whole bytes.
    Fast(Vec<u8>),
    /// A square matrix, row by row.
    Matrix(Vec<f32>),
}

impl Rotation {
    /// A fast rotation for vectors of `dimension`.
    pub fn random(dimension: usize) -> Self {
        Self::Fast(SmallRng::seed_from_u64(3).random_iter().take(ROUNDS * dimension.div_ceil(8)).collect())
    }

    /// A matrix that rotates as randomly as [`random`](Self::random) does.
    pub fn random_matrix(dimension: usize) -> Self {
        let fast = Self::random(dimension);
        let axis = |axis| Vec::from_iter((0..dimension).map(|index| f32::from(index == axis)));
        Self::Matrix((0..dimension).flat_map(|index| fast.apply(&axis(index))).collect())
    }

    /// Whether the rotation is made for vectors of `dimension`.
    pub fn fits(&self, dimension: usize) -> bool {
        match self {
            Self::Fast(signs) => signs.len() == ROUNDS * dimension.div_ceil(8),
            Self::Matrix(matrix) => matrix.len() == dimension * dimension,
        }
    }

    /// Rotates a vector whose dimension the rotation [fits](Self::fits).
    pub fn apply(&self, vector: &[f32]) -> Vec<f32> {
        match self {
            Self::Matrix(matrix) => matrix.chunks(vector.len()).map(|row| dot(row, vector)).collect(),
            Self::Fast(signs) => {
                let mut values = vector.to_vec();
                Arch::new().dispatch(Rotate { values: &mut values, signs });
                values
            }
        }
    }
}

struct Rotate<'a> {
    values: &'a mut [f32],
    signs: &'a [u8],
}

impl WithSimd for Rotate<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        rotate(self.values, self.signs);
    }
}

#[inline(always)]
fn rotate(values: &mut [f32], signs: &[u8]) {
    // The transform needs a power of two. For any other dimension it takes the two ends in turn, and the halves are
    // mixed after it.
    let dimension = values.len();
    let span = 1 << dimension.ilog2();
    for (round, signs) in signs.chunks(dimension.div_ceil(8)).enumerate() {
        let (groups, rest) = values.as_chunks_mut::<8>();
        for (group, &byte) in groups.iter_mut().zip(signs) {
            flip(group, byte);
        }
        flip(rest, signs[signs.len() - 1]);
        hadamard(&mut values[round % 2 * (dimension - span)..][..span]);
        if span < dimension {
            butterfly(values);
        }
    }
    if span < dimension {
        // Each of the four mixes made the vector √2 times longer.
        scale(values, 0.25);
    }
}

/// Negates each of up to eight values whose bit is set in `byte`.
#[inline(always)]
fn flip(values: &mut [f32], byte: u8) {
    for (bit, value) in values.iter_mut().enumerate() {
        *value = f32::from_bits(value.to_bits() ^ (u32::from(byte) >> bit << 31));
    }
}

#[inline(always)]
fn scale(values: &mut [f32], factor: f32) {
    for value in values {
        *value *= factor;
    }
}

/// Replaces the two halves by their sum and their difference.
#[inline(always)]
fn butterfly(values: &mut [f32]) {
    let (low, high) = values.split_at_mut(values.len() / 2);
    for (a, b) in low.iter_mut().zip(high) {
        (*a, *b) = (*a + *b, *a - *b);
    }
}

#[inline(always)]
fn butterflies(values: &mut [f32], length: usize) {
    for block in values.chunks_exact_mut(length) {
        butterfly(block);
    }
}

#[inline(always)]
fn hadamard(values: &mut [f32]) {
    // Short blocks are fast only where the compiler knows their length.
    butterflies(values, 2);
    butterflies(values, 4);
    butterflies(values, 8);
    butterflies(values, 16);
    butterflies(values, 32);
    for step in 6..=values.len().ilog2() {
        butterflies(values, 1 << step);
    }
    scale(values, 1.0 / (values.len() as f32).sqrt());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random_vectors;

    #[test]
    fn rotations_keep_dot_products() {
        for dimension in [4, 8, 12, 24, 64, 200] {
            let a = random_vectors(1, dimension, 1);
            let b = random_vectors(1, dimension, 2);
            for rotation in [Rotation::random(dimension), Rotation::random_matrix(dimension)] {
                assert!(rotation.fits(dimension) && rotation.apply(&a) != a);
                assert!((dot(&rotation.apply(&a), &rotation.apply(&b)) - dot(&a, &b)).abs() < 1e-3);
            }
        }
    }
}
