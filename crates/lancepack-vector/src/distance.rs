//! Distances between two vectors.

use pulp::{Arch, Simd, WithSimd};

/// What makes two vectors near.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Metric {
    /// The square of the Euclidean distance.
    L2,
    /// One minus the dot product.
    Dot,
}

impl Metric {
    /// The distance between two vectors of one dimension.
    pub fn distance(self, a: &[f32], b: &[f32]) -> f32 {
        match self {
            Self::L2 => Arch::new().dispatch(Sum::<true>(a, b)),
            Self::Dot => 1.0 - dot(a, b),
        }
    }
}

pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    Arch::new().dispatch(Sum::<false>(a, b))
}

/// Scales a vector to length one. A vector of zeros becomes NaN, since it has no direction.
pub fn normalize(vector: &mut [f32]) {
    let length = dot(vector, vector).sqrt();
    if length.is_normal() {
        return vector.iter_mut().for_each(|value| *value /= length);
    }
    // The squares of very large or very small values need the wider range.
    let length = vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    vector.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
}

/// The sum of the squared differences, or else of the products.
struct Sum<'a, const OF_DIFFERENCES: bool>(&'a [f32], &'a [f32]);

impl<const OF_DIFFERENCES: bool> Sum<'_, OF_DIFFERENCES> {
    #[inline(always)]
    fn add<S: Simd>(simd: S, a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s {
        let difference = simd.sub_f32s(a, b);
        if OF_DIFFERENCES { simd.mul_add_e_f32s(difference, difference, sum) } else { simd.mul_add_e_f32s(a, b, sum) }
    }
}

impl<const OF_DIFFERENCES: bool> WithSimd for Sum<'_, OF_DIFFERENCES> {
    type Output = f32;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f32 {
        let (a, a_rest) = S::as_simd_f32s(self.0);
        let (b, b_rest) = S::as_simd_f32s(self.1);
        // Two sums take turns, so that an addition need not wait for the one before it.
        let mut sum = simd.splat_f32s(0.0);
        let mut other = sum;
        if !a_rest.is_empty() {
            other = Self::add(simd, simd.partial_load_f32s(a_rest), simd.partial_load_f32s(b_rest), sum);
        }
        for (&a, &b) in a.iter().zip(b) {
            (sum, other) = (other, Self::add(simd, a, b, sum));
        }
        simd.reduce_sum_f32s(simd.add_f32s(sum, other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random_vectors;

    #[test]
    fn distances_agree_with_their_definitions_at_every_length() {
        for dimension in 1..70 {
            let a = random_vectors(1, dimension, 1);
            let b = random_vectors(1, dimension, 2);
            let sum = |term: fn(f32, f32) -> f32| a.iter().zip(&b).map(|(&a, &b)| term(a, b)).sum::<f32>();
            assert!((Metric::L2.distance(&a, &b) - sum(|a, b| (a - b) * (a - b))).abs() < 1e-4);
            assert!((Metric::Dot.distance(&a, &b) - 1.0 + sum(|a, b| a * b)).abs() < 1e-4);
        }
    }

    #[test]
    fn huge_and_tiny_vectors_keep_their_direction_and_zero_has_none() {
        for scale in [1.0, 1e30, 1e-30] {
            let mut vector = [3.0 * scale, 4.0 * scale];
            normalize(&mut vector);
            assert!(Metric::L2.distance(&vector, &[0.6, 0.8]) < 1e-10);
        }
        let mut zero = [0.0; 2];
        normalize(&mut zero);
        assert!(zero[0].is_nan());
    }
}
