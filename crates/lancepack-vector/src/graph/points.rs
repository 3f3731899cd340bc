//! The vectors that a graph links, in the forms in which indices store them.

use pulp::Arch;

use crate::bytes::{dot_of_bytes, prefetch};
use crate::distance::dot;
use crate::{Metric, RabitCode, RabitQuantizer, ScalarQuantizer};

/// A node and its distance from whatever is being searched for.
#[derive(Debug, Clone, Copy)]
pub struct Candidate {
    /// The distance, as [`Points::distance`] gives it.
    pub distance: f32,
    /// The position of the node's vector.
    pub node: u32,
}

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

    /// `others` with their distances from one vector, nearest first.
    fn ranked(&self, from: u32, others: &[u32]) -> Vec<Candidate> {
        let mut distances = Vec::new();
        self.distances(from, others, &mut distances);
        let mut ranked =
            Vec::from_iter(distances.into_iter().zip(others).map(|(distance, &node)| Candidate { distance, node }));
        ranked.sort_by(|a, b| a.distance.total_cmp(&b.distance));
        ranked
    }
}

#[inline]
fn row<T>(values: &[T], width: usize, position: u32) -> &[T] {
    &values[position as usize * width..][..width]
}

/// Replaces `out` by the distance of each of `others`, and calls `fetch` for each a few places before its turn.
#[inline(always)]
fn map_ahead(others: &[u32], out: &mut Vec<f32>, fetch: impl Fn(u32), distance: impl Fn(u32) -> f32) {
    const AHEAD: usize = 12;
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

/// The codes of a [`RabitQuantizer`] for vectors around one centroid, as a byte for each dimension.
#[derive(Debug)]
pub struct RabitPoints {
    bytes: Vec<u8>,
    dimension: usize,
    middle: f64,
    terms: Vec<RabitTerms>,
    /// How often the dot product of two residuals is taken off the two vectors' own terms.
    weight: f64,
    arch: Arch,
}

/// A residual is about `scale` times its bytes less the middle of their range.
#[derive(Debug, Clone, Copy)]
struct RabitTerms {
    own: f32,
    scale: f32,
    sum: f32,
}

impl RabitPoints {
    /// Takes the codes of the vectors one after another.
    pub fn new(
        quantizer: &RabitQuantizer,
        rotated_centroid: &[f32],
        metric: Metric,
        codes: impl ExactSizeIterator<Item = RabitCode>,
    ) -> Self {
        let (dimension, extra_bits) = (rotated_centroid.len(), quantizer.extra_bits());
        let weight = if metric == Metric::L2 { 2.0 } else { 1.0 };
        // A ninth bit does not fit, and changes little.
        let dropped_bits = extra_bits / 8;
        let middle = f64::from(1u8 << (extra_bits - dropped_bits)) - 0.5;
        let mut bytes = Vec::with_capacity(codes.len() * dimension);
        let mut centred = Vec::new();
        let terms = codes.map(|RabitCode { signs, extra, full_factors: [add, scale], .. }| {
            let value = |axis: usize| {
                let sign = u16::from(signs[axis / 8] >> (axis % 8) & 1);
                sign << extra_bits | u16::from(extra.get(axis).copied().unwrap_or(0))
            };
            centred.clear();
            centred.extend((0..dimension).map(|axis| f32::from(value(axis)) - f32::from(1u16 << extra_bits) + 0.5));
            bytes.extend((0..dimension).map(|axis| (value(axis) >> dropped_bits) as u8));
            // This is the distance from the centroid, but for what the centroid alone adds in the dot metric.
            let from_centroid = add + scale * dot(rotated_centroid, &centred);
            let shared = if metric == Metric::L2 { 0.0 } else { 0.5 * (1.0 + dot(rotated_centroid, rotated_centroid)) };
            let sum = bytes[bytes.len() - dimension..].iter().copied().map(u32::from).sum::<u32>() as f32;
            RabitTerms { own: from_centroid - shared, scale: -scale / weight * f32::from(1 + dropped_bits), sum }
        });
        Self { terms: terms.collect(), bytes, dimension, middle, weight: weight.into(), arch: Arch::new() }
    }
}

impl Points for RabitPoints {
    fn distance(&self, a: u32, b: u32) -> f32 {
        let product = dot_of_bytes(self.arch, row(&self.bytes, self.dimension, a), row(&self.bytes, self.dimension, b));
        let (a, b) = (self.terms[a as usize], self.terms[b as usize]);
        let middle = self.middle;
        let centred = f64::from(product) - middle * (f64::from(a.sum + b.sum) - self.dimension as f64 * middle);
        a.own + b.own - (self.weight * centred) as f32 * (a.scale * b.scale)
    }

    fn distances(&self, from: u32, others: &[u32], out: &mut Vec<f32>) {
        let fetch = |other| {
            prefetch(row(&self.bytes, self.dimension, other));
            prefetch(row(&self.terms, 1, other));
        };
        map_ahead(others, out, fetch, |other| self.distance(from, other));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Rotation, random_vectors};

    #[test]
    fn rq_codes_are_about_as_far_apart_as_their_vectors() {
        let (centroid, residuals) = (random_vectors(1, 128, 1), random_vectors(20, 128, 2));
        let vectors = Vec::from_iter(residuals.iter().zip(centroid.iter().cycle()).map(|(a, b)| a + b));
        for (metric, (bits, tolerance)) in [Metric::L2, Metric::Dot]
            .into_iter()
            .flat_map(|metric| [(1, 30.0), (5, 2.0), (9, 0.3)].map(|case| (metric, case)))
        {
            let quantizer = RabitQuantizer::new(Rotation::random(128), bits).unwrap();
            let rotated = quantizer.rotation().apply(&centroid);
            let codes = residuals.chunks(128).map(|residual| quantizer.encode(residual, &rotated, metric));
            let points = RabitPoints::new(&quantizer, &rotated, metric, codes);
            let exact = FloatPoints::new(vectors.clone(), 128, metric);
            assert!((1..20).all(|other| (points.distance(0, other) - exact.distance(0, other)).abs() < tolerance));
        }
    }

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
