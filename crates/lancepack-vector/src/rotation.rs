//! Random rotations, which spread a vector's length evenly over its dimensions.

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
        let dimension = vector.len();
        let signs = match self {
            Self::Matrix(matrix) => return matrix.chunks(dimension).map(|row| dot(row, vector)).collect(),
            Self::Fast(signs) => signs,
        };
        // The transform needs a power of two. For any other dimension it takes the two ends in turn, and the halves are
        // mixed after it.
        let span = 1 << dimension.ilog2();
        let mut values = vector.to_vec();
        for (round, signs) in signs.chunks(dimension.div_ceil(8)).enumerate() {
            for (index, value) in values.iter_mut().enumerate() {
                *value = if signs[index / 8] >> (index % 8) & 1 == 1 { -*value } else { *value };
            }
            hadamard(&mut values[round % 2 * (dimension - span)..][..span]);
            if span < dimension {
                butterfly(&mut values);
            }
        }
        if span < dimension {
            // Each of the four mixes made the vector √2 times longer.
            values.iter_mut().for_each(|value| *value *= 0.25);
        }
        values
    }
}

/// Replaces the two halves by their sum and their difference.
fn butterfly(values: &mut [f32]) {
    let (low, high) = values.split_at_mut(values.len() / 2);
    low.iter_mut().zip(high).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
}

fn hadamard(values: &mut [f32]) {
    for step in 1..=values.len().ilog2() {
        values.chunks_exact_mut(1 << step).for_each(butterfly);
    }
    let scale = 1.0 / (values.len() as f32).sqrt();
    values.iter_mut().for_each(|value| *value *= scale);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random_vectors;

    #[test]
    fn rotations_keep_dot_products() {
        for dimension in [8, 24, 64, 200] {
            let a = random_vectors(1, dimension, 1);
            let b = random_vectors(1, dimension, 2);
            for rotation in [Rotation::random(dimension), Rotation::random_matrix(dimension)] {
                assert!(rotation.fits(dimension) && rotation.apply(&a) != a);
                assert!((dot(&rotation.apply(&a), &rotation.apply(&b)) - dot(&a, &b)).abs() < 1e-3);
            }
        }
    }
}
