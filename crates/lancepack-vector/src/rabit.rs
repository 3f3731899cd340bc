//! RaBitQ (RQ): a rotated vector is stored as its signs and a few more bits, with factors that correct the estimate.
//!
//! The method is that of Gao and Long, "RaBitQ" (SIGMOD 2024), and of its extension to several bits (SIGMOD 2025).

use pulp::{Arch, Simd, WithSimd};

use crate::distance::dot;
use crate::{Metric, Rotation};

/// How many standard deviations the bound on an estimate's error allows.
const CONFIDENCE: f32 = 1.9;
/// So many scales are tried for a vector's extra bits, and then as many around the best of those.
const SCALES: usize = 6;
/// Adding this to a small whole number leaves the number in the float's low bits, which is far faster than a cast.
const WHOLE_IN_LOW_BITS: f32 = (1 << 23) as f32;

/// Encodes vectors by their difference from a centroid.
#[derive(Debug, Clone)]
pub struct RabitQuantizer {
    rotation: Rotation,
    extra_bits: u8,
}

/// One encoded vector. Its distance from a rotated query `q` is about `add + scale × (q · code)`, plus the query's
/// own distance from the centroid.
#[derive(Debug, Clone, PartialEq)]
pub struct RabitCode {
    /// A bit for each dimension, lowest first, that is set where the value is positive. As a code, each is ±½.
    pub signs: Vec<u8>,
    /// The `add` and the `scale` for the signs alone.
    pub sign_factors: [f32; 2],
    /// Bounds the error of the estimate from the signs.
    pub error: f32,
    /// The extra bits of each dimension. With the sign bit above them, they count up from the most negative value.
    pub extra: Vec<u8>,
    /// The `add` and the `scale` for the signs and the extra bits together.
    pub full_factors: [f32; 2],
}

impl RabitQuantizer {
    /// `bits` for each dimension include the sign. Returns `None` unless they are 1 to 9.
    pub fn new(rotation: Rotation, bits: usize) -> Option<Self> {
        (1..=9).contains(&bits).then(|| Self { rotation, extra_bits: bits as u8 - 1 })
    }

    /// The rotation, which centroids and queries go through too.
    pub fn rotation(&self) -> &Rotation {
        &self.rotation
    }

    /// The bits of each dimension besides its sign.
    pub fn extra_bits(&self) -> u8 {
        self.extra_bits
    }

    /// Encodes `residual`, a vector less its centroid.
    pub fn encode(&self, residual: &[f32], rotated_centroid: &[f32], metric: Metric) -> RabitCode {
        let rotated = self.rotation.apply(residual);
        let dimension = rotated.len() as f32;
        let square = dot(residual, residual);
        let (weight, base) = match metric {
            Metric::L2 => (2.0, square),
            Metric::Dot => (1.0, 1.0 - dot(&rotated, rotated_centroid)),
        };
        let factors = |code: &[f32]| {
            let along = dot(&rotated, code);
            let scale = if along == 0.0 { 0.0 } else { -weight * square / along };
            [base - scale * dot(rotated_centroid, code), scale]
        };
        let halves: Vec<f32> = rotated.iter().map(|&value| 0.5f32.copysign(value)).collect();
        let along = dot(&rotated, &halves);
        let tangent_square =
            if along == 0.0 { 0.0 } else { (square * dimension / (4.0 * along * along) - 1.0).max(0.0) };
        let full = self.best_code(&rotated);
        let levels = 1u32 << self.extra_bits;
        let extra_of = |value: &f32| ((value + levels as f32 - 0.5 + WHOLE_IN_LOW_BITS).to_bits() & (levels - 1)) as u8;
        let sign_byte =
            |values: &[f32]| values.iter().rev().fold(0, |byte, value| byte << 1 | u8::from(value.is_sign_positive()));
        RabitCode {
            signs: rotated.chunks(8).map(sign_byte).collect(),
            sign_factors: factors(&halves),
            error: weight * CONFIDENCE * (square * tangent_square / (dimension - 1.0).max(1.0)).sqrt(),
            extra: full.iter().map(extra_of).collect(),
            full_factors: factors(&full),
        }
    }

    /// The rotated vector that the code of `residual` stands for, and what a search adds to that vector's distance.
    pub fn approximate(&self, residual: &[f32], rotated_centroid: &[f32], metric: Metric) -> (Vec<f32>, f32) {
        let [add, scale] = self.encode(residual, rotated_centroid, metric).full_factors;
        let scale = if metric == Metric::L2 { -scale / 2.0 } else { -scale };
        let vector = Vec::from_iter(self.best_code(&self.rotation.apply(residual)).iter().map(|value| scale * value));
        let correction = match metric {
            Metric::L2 => dot(residual, residual) - dot(&vector, &vector),
            Metric::Dot => add - 1.0,
        };
        (vector, correction)
    }

    /// The code, of values such as ±½ and ±1½, that points most nearly where `rotated` does among the scales tried.
    fn best_code(&self, rotated: &[f32]) -> Vec<f32> {
        let mut values = rotated.to_vec();
        Arch::new().dispatch(BestCode { values: &mut values, levels: f32::from(1u16 << self.extra_bits) });
        values
    }
}

/// Replaces `values` by their code, which has so many `levels` on each side of zero. A closure would not be compiled
/// for the processor's widest instructions.
struct BestCode<'a> {
    values: &'a mut [f32],
    levels: f32,
}

impl WithSimd for BestCode<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let Self { values, levels } = self;
        // Positive floats compare as their bits do, and integers can be compared side by side.
        let mut largest = f32::MIN_POSITIVE.to_bits();
        for value in &*values {
            largest = largest.max(value.abs().to_bits());
        }
        for value in &mut *values {
            *value /= f32::from_bits(largest);
        }
        // A larger scale cuts the largest values off, and in return tells the many small ones apart.
        let (mut first, mut span) = (0.9 * levels, 0.2 * levels + 4.0);
        let mut best = (f32::MIN, first);
        for _ in 0..if levels > 1.0 { 2 } else { 0 } {
            let step = span / SCALES as f32;
            for number in 0..SCALES {
                let scale = first + step * (number as f32 + 0.5);
                let cosine = cosine_with_code(values, scale, levels);
                best = if cosine > best.0 { (cosine, scale) } else { best };
            }
            (first, span) = (best.1 - step, 2.0 * step);
        }
        for value in values {
            *value = magnitude(*value, best.1, levels).copysign(*value);
        }
    }
}

/// The size of a value's code, if there are so many `levels` on each side of zero.
#[inline(always)]
fn magnitude(value: f32, scale: f32, levels: f32) -> f32 {
    let level = (value.abs() * scale).floor();
    if level < levels { level + 0.5 } else { levels - 0.5 }
}

/// The cosine between `values` and their code, but for the length of `values`.
#[inline(always)]
fn cosine_with_code(values: &[f32], scale: f32, levels: f32) -> f32 {
    const LANES: usize = 16;
    let (mut along, mut square) = ([0.0; LANES], [0.0; LANES]);
    let (groups, rest) = values.as_chunks::<LANES>();
    for group in groups {
        add_products(group, scale, levels, &mut along, &mut square);
    }
    add_products(rest, scale, levels, &mut along, &mut square);
    along.iter().sum::<f32>() / square.iter().sum::<f32>().sqrt()
}

#[inline(always)]
fn add_products(values: &[f32], scale: f32, levels: f32, along: &mut [f32], square: &mut [f32]) {
    for ((&value, along), square) in values.iter().zip(along).zip(square) {
        let code = magnitude(value, scale, levels);
        *along += code * value.abs();
        *square += code * code;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random_vectors;

    #[test]
    fn estimates_come_nearer_to_the_distance_with_each_bit() {
        let centroid = random_vectors(1, 128, 1);
        let query = random_vectors(1, 128, 2);
        let rotation = Rotation::random(128);
        for metric in [Metric::L2, Metric::Dot] {
            let mean_error = |bits: usize| {
                let quantizer = RabitQuantizer::new(rotation.clone(), bits).unwrap();
                let error = |residual: &[f32]| {
                    let code = quantizer.encode(residual, &rotation.apply(&centroid), metric);
                    let value = |index: usize| {
                        let sign = u16::from(code.signs[index / 8] >> (index % 8) & 1);
                        f32::from(sign << (bits - 1) | u16::from(code.extra[index])) - f32::from(1u16 << (bits - 1))
                            + 0.5
                    };
                    let along = dot(&rotation.apply(&query), &Vec::from_iter((0..128).map(value)));
                    let from_centroid = metric.distance(&query, &centroid) - f32::from(metric == Metric::Dot);
                    let vector: Vec<f32> = residual.iter().zip(&centroid).map(|(a, b)| a + b).collect();
                    (code.full_factors[0] + code.full_factors[1] * along + from_centroid
                        - metric.distance(&query, &vector))
                    .abs()
                };
                random_vectors(50, 128, 3).chunks(128).map(error).sum::<f32>() / 50.0
            };
            let errors = [1, 3, 5, 9].map(mean_error);
            assert!(errors.is_sorted_by(|more, less| *more > 2.0 * less) && errors[3] < 0.1, "{errors:?}");
        }
    }
}
