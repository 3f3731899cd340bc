//! The vectors that a graph links, in the forms in which indices store them.

use pulp::Arch;

use crate::bytes::{dot_of_bytes, prefetch};
use crate::{Metric, ScalarQuantizer};

/// Vectors that are known by their positions.
pub trait Points: Sync {
    /// The distance between two vectors.
    fn distance(&self, a: u32, b: u32) -> f32;

    /// Replaces `out` by the distances from one vector to several others. A search jumps about in memory, so it pays to
    /// ask for the next vectors while the present one is compared.
    fn distances(&self, from: u32, others: &[u32], out: &mut Vec<f32>) {
        out.clear();
        out.extend(others.iter().map(|&other| self.distance(from, other)));
    }
}

#[inline]
fn row<T>(values: &[T], width: usize, position: u32) -> &[T] {
    &values[position as usize * width..][..width]
}

/// Replaces `out` by the distance of each of `others`, and calls `fetch` for each a few places before its turn.
#[inline(always)]
fn map_ahead(others: &[u32], out: &mut Vec<f32>, fetch: impl Fn(u32), distance: impl Fn(u32) -> f32) {
    const AHEAD: usize = 6;
    others.iter().take(AHEAD).for_each(|&other| fetch(other));
    out.clear();
    out.extend(others.iter().enumerate().map(|(place, &other)| {
        others.get(place + AHEAD).inspect(|&&later| fetch(later));
        distance(other)
    }));
}

/// Vectors of floats.
#[derive(Debug)]
pub struct FloatPoints {
    values: Vec<f32>,
    dimension: usize,
    metric: Metric,
}

impl FloatPoints {
    /// Takes the vectors one after another.
    pub fn new(values: Vec<f32>, dimension: usize, metric: Metric) -> Self {
        Self { values, dimension, metric }
    }
}

impl Points for FloatPoints {
    fn distance(&self, a: u32, b: u32) -> f32 {
        self.metric.distance(row(&self.values, self.dimension, a), row(&self.values, self.dimension, b))
    }

    fn distances(&self, from: u32, others: &[u32], out: &mut Vec<f32>) {
        let fetch = |other| prefetch(row(&self.values, self.dimension, other));
        map_ahead(others, out, fetch, |other| self.distance(from, other));
    }
}

/// Strings of bits, whose distance is the number of bits in which they differ.
#[derive(Debug)]
pub struct BitPoints<'a> {
    bytes: &'a [u8],
    width: usize,
}

impl<'a> BitPoints<'a> {
    /// Takes strings of `width` bytes, one after another.
    pub fn new(bytes: &'a [u8], width: usize) -> Self {
        Self { bytes, width }
    }
}

impl Points for BitPoints<'_> {
    fn distance(&self, a: u32, b: u32) -> f32 {
        let pairs = row(self.bytes, self.width, a).iter().zip(row(self.bytes, self.width, b));
        pairs.map(|(a, b)| (a ^ b).count_ones()).sum::<u32>() as f32
    }
}

/// The codes of a [`ScalarQuantizer`], compared without being decoded.
#[derive(Debug)]
pub struct ScalarPoints<'a> {
    codes: &'a [u8],
    dimension: usize,
    /// In either metric, a distance is the two vectors' own terms plus `weight` times the dot product of their codes.
    own_terms: Vec<f64>,
    weight: f64,
    arch: Arch,
}

impl<'a> ScalarPoints<'a> {
    /// Takes the codes of the vectors one after another.
    pub fn new(codes: &'a [u8], dimension: usize, quantizer: &ScalarQuantizer, metric: Metric) -> Self {
        let arch = Arch::new();
        let low = quantizer.bounds().start;
        let step = (quantizer.bounds().end - low) / 255.0;
        let own_term = |code: &[u8]| match metric {
            Metric::L2 => step * step * f64::from(dot_of_bytes(arch, code, code)),
            Metric::Dot => {
                let sum: u32 = code.iter().copied().map(u32::from).sum();
                0.5 * (1.0 - dimension as f64 * low * low) - low * step * f64::from(sum)
            }
        };
        let weight = -step * step * if metric == Metric::L2 { 2.0 } else { 1.0 };
        Self { codes, dimension, own_terms: codes.chunks(dimension).map(own_term).collect(), weight, arch }
    }
}

impl Points for ScalarPoints<'_> {
    fn distance(&self, a: u32, b: u32) -> f32 {
        let product = dot_of_bytes(self.arch, row(self.codes, self.dimension, a), row(self.codes, self.dimension, b));
        (self.own_terms[a as usize] + self.own_terms[b as usize] + self.weight * f64::from(product)) as f32
    }

    fn distances(&self, from: u32, others: &[u32], out: &mut Vec<f32>) {
        let fetch = |other| {
            prefetch(row(self.codes, self.dimension, other));
            prefetch(row(&self.own_terms, 1, other));
        };
        map_ahead(others, out, fetch, |other| self.distance(from, other));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_are_as_far_apart_as_the_vectors_that_they_stand_for() {
        let quantizer = ScalarQuantizer::new(-55.0..200.0);
        let values = vec![-55.0, 3.0, 200.0, 7.0, -2.0, 100.0];
        let codes = quantizer.encode(&values);
        for metric in [Metric::L2, Metric::Dot] {
            let expected = FloatPoints::new(values.clone(), 3, metric).distance(0, 1);
            assert_eq!(ScalarPoints::new(&codes, 3, &quantizer, metric).distance(0, 1), expected);
        }
        assert_eq!(BitPoints::new(&[0b101, 0, 0b110, 255], 2).distance(0, 1), 10.0);
    }
}
