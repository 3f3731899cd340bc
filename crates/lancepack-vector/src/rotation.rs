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
    fn with_simd<S: Simd>(self, simd: S) {
        rotate(simd, self.values, self.signs);
    }
}

#[inline(always)]
fn rotate<S: Simd>(simd: S, values: &mut [f32], signs: &[u8]) {
    // The transform needs a power of two. For any other dimension it takes the two ends in turn, and the halves are
    // mixed after it.
    let dimension = values.len();
    let span = 1 << dimension.ilog2();
    let mut spare = vec![0.0; span];
    for (round, signs) in signs.chunks(dimension.div_ceil(8)).enumerate() {
        flip(simd, values, signs);
        hadamard(&mut values[round % 2 * (dimension - span)..][..span], &mut spare);
        if span < dimension {
            let (low, high) = values.split_at_mut(dimension / 2);
            for (a, b) in low.iter_mut().zip(high) {
                (*a, *b) = (*a + *b, *a - *b);
            }
        }
    }
    if span < dimension {
        // Each of the four mixes made the vector √2 times longer.
        scale(values, 0.25);
    }
}

/// Negates each value whose bit is set in `signs`. From a plain loop the compiler makes gathers, which are far slower.
#[inline(always)]
fn flip<S: Simd>(simd: S, values: &mut [f32], signs: &[u8]) {
    let bits_from = |first: usize| {
        u32::from(u16::from_le_bytes([signs[first / 8], signs.get(first / 8 + 1).copied().unwrap_or(0)]) >> (first % 8))
    };
    let lane_bits = S::as_simd_u32s(&std::array::from_fn::<_, 16, _>(|lane| 1 << lane)).0[0];
    let (registers, rest) = S::as_mut_simd_f32s(values);
    for (number, register) in registers.iter_mut().enumerate() {
        let bits = simd.and_u32s(simd.splat_u32s(bits_from(number * S::F32_LANES)), lane_bits);
        *register = simd.select_f32s(simd.equal_u32s(bits, lane_bits), simd.neg_f32s(*register), *register);
    }
    for (value, place) in rest.iter_mut().zip(registers.len() * S::F32_LANES..) {
        *value = f32::from_bits(value.to_bits() ^ bits_from(place) << 31);
    }
}

#[inline(always)]
fn scale(values: &mut [f32], factor: f32) {
    for value in values {
        *value *= factor;
    }
}

/// The Hadamard transform in Pease's form, whose steps are all alike and so all fill the widest registers. `spare` is
/// scratch space of the same length.
#[inline(always)]
fn hadamard(values: &mut [f32], spare: &mut [f32]) {
    let steps = values.len().ilog2();
    for _ in 0..steps / 2 {
        add_and_subtract_pairs(values, spare);
        add_and_subtract_pairs(spare, values);
    }
    if steps % 2 == 1 {
        add_and_subtract_pairs(values, spare);
        values.copy_from_slice(spare);
    }
    scale(values, 1.0 / (values.len() as f32).sqrt());
}

/// Puts the sum of each pair of `values` in the first half of `out`, and its difference in the second.
#[inline(always)]
fn add_and_subtract_pairs(values: &[f32], out: &mut [f32]) {
    let (sums, differences) = out.split_at_mut(values.len() / 2);
    for (([a, b], sum), difference) in values.as_chunks().0.iter().zip(sums).zip(differences) {
        (*sum, *difference) = (a + b, a - b);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random_vectors;

    #[test]
    fn every_kernel_of_this_machine_rotates_as_the_definition_does() {
        let kernels = crate::kernels();
        for dimension in [1usize, 2, 6, 8, 20, 32, 44, 64, 200] {
            let Rotation::Fast(signs) = Rotation::random(dimension) else { unreachable!() };
            let vector = random_vectors(1, dimension, 1);
            let expected = rotated_by_definition(vector.clone(), &signs);
            for arch in &kernels {
                let mut values = vector.clone();
                arch.dispatch(Rotate { values: &mut values, signs: &signs });
                assert!(crate::Metric::L2.distance(&values, &expected) < 1e-8, "{dimension}");
            }
        }
    }

    fn rotated_by_definition(mut values: Vec<f32>, signs: &[u8]) -> Vec<f32> {
        let signed = |value: f32, bit: u32| if bit % 2 == 1 { -value } else { value };
        let (dimension, half, span) = (values.len(), values.len() / 2, 1usize << values.len().ilog2());
        for (round, signs) in signs.chunks(dimension.div_ceil(8)).enumerate() {
            values = Vec::from_iter((0..dimension).map(|at| signed(values[at], u32::from(signs[at / 8] >> (at % 8)))));
            let end = &mut values[round % 2 * (dimension - span)..][..span];
            let product = |row: usize| (0..span).map(|at| signed(end[at], (row & at).count_ones())).sum::<f32>();
            let transformed = Vec::from_iter((0..span).map(|row| product(row) / (span as f32).sqrt()));
            end.copy_from_slice(&transformed);
            if span < dimension {
                let mixed = |at: usize| values[at % half] + signed(values[half + at % half], (at / half) as u32);
                values = Vec::from_iter((0..dimension).map(|at| mixed(at) / 2f32.sqrt()));
            }
        }
        values
    }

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
