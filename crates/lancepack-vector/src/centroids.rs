//! Finds the nearest centroid of many vectors at once, as a matrix multiplication that keeps only each row's best.

use pulp::{Arch, Simd, WithSimd};

use crate::Metric;
use crate::distance::dot;

/// How many vectors meet a panel of centroids at once. Their twelve sums fit in the sixteen registers of AVX2.
const TILE_ROWS: usize = 6;
/// A panel is this many registers wide.
const PANEL_REGISTERS: usize = 2;

/// Points that each stand for the vectors that are nearest to them.
#[derive(Debug, Clone)]
pub struct Centroids {
    values: Vec<f32>,
    dimension: usize,
    metric: Metric,
    /// Each panel has a line with the score that its centroids start from, and then a line for each dimension.
    panels: Vec<f32>,
}

impl Centroids {
    /// Takes the centroids one after another. Panics unless there is at least one.
    pub fn new(values: Vec<f32>, dimension: usize, metric: Metric) -> Self {
        assert!(!values.is_empty() && values.len().is_multiple_of(dimension), "centroids are whole vectors");
        let width = PANEL_REGISTERS * Arch::new().dispatch(Lanes);
        let mut panels = Vec::new();
        for centroids in values.chunks(width * dimension) {
            let start = panels.len();
            // The places that a last panel has to spare start from a score that can never win.
            panels.resize(start + width, f32::NEG_INFINITY);
            panels.resize(start + width * (1 + dimension), 0.0);
            for (place, centroid) in centroids.chunks(dimension).enumerate() {
                // The smallest |x - c|² belongs to the largest x·c - |c|²/2.
                let first_score = if metric == Metric::L2 { -0.5 * dot(centroid, centroid) } else { 0.0 };
                for (line, &value) in [first_score].iter().chain(centroid).enumerate() {
                    panels[start + line * width + place] = value;
                }
            }
        }
        Self { values, dimension, metric, panels }
    }

    /// How many centroids there are.
    pub fn count(&self) -> usize {
        self.values.len() / self.dimension
    }

    /// The dimension of each centroid.
    pub fn dimension(&self) -> usize {
        self.dimension
    }

    /// The metric by which a vector is near to a centroid.
    pub fn metric(&self) -> Metric {
        self.metric
    }

    /// The values of all centroids, one centroid after another.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// The centroid at `index`.
    pub fn get(&self, index: usize) -> &[f32] {
        &self.values[index * self.dimension..][..self.dimension]
    }

    /// The index of the nearest centroid for each vector. A vector whose distances overflow gets an arbitrary centroid.
    pub fn nearest(&self, vectors: &[f32]) -> Vec<u32> {
        self.nearest_strided(vectors, self.dimension)
    }

    /// The index of the nearest centroid, for vectors that start `stride` values apart.
    pub(crate) fn nearest_strided(&self, vectors: &[f32], stride: usize) -> Vec<u32> {
        Arch::new().dispatch(Nearest { centroids: self, vectors, stride })
    }
}

struct Lanes;

impl WithSimd for Lanes {
    type Output = usize;

    fn with_simd<S: Simd>(self, _: S) -> usize {
        S::F32_LANES
    }
}

struct Nearest<'a> {
    centroids: &'a Centroids,
    vectors: &'a [f32],
    stride: usize,
}

impl WithSimd for Nearest<'_> {
    type Output = Vec<u32>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Vec<u32> {
        let dimension = self.centroids.dimension;
        let count = self.vectors.len().div_ceil(self.stride);
        let lines = S::as_simd_f32s(&self.centroids.panels).0.as_chunks::<PANEL_REGISTERS>().0;
        let lane_numbers: [f32; 64] = std::array::from_fn(|lane| lane as f32);
        let mut nearest = Vec::with_capacity(count + TILE_ROWS);
        for first in (0..count).step_by(TILE_ROWS) {
            // A last tile that is not full repeats the last vector.
            let mut rows = [&self.vectors[..dimension]; TILE_ROWS];
            for (offset, row) in rows.iter_mut().enumerate() {
                *row = &self.vectors[(first + offset).min(count - 1) * self.stride..][..dimension];
            }
            let mut best_scores = [simd.splat_f32s(f32::NEG_INFINITY); TILE_ROWS];
            let mut best_indices = [simd.splat_f32s(0.0); TILE_ROWS];
            let mut indices = S::as_simd_f32s(&lane_numbers).0[0];
            for panel in lines.chunks_exact(1 + dimension) {
                let scores = score_tile(simd, &rows, panel[0], &panel[1..]);
                for register in 0..PANEL_REGISTERS {
                    for (row, scores) in scores.iter().enumerate() {
                        let is_better = simd.greater_than_f32s(scores[register], best_scores[row]);
                        best_scores[row] = simd.select_f32s(is_better, scores[register], best_scores[row]);
                        best_indices[row] = simd.select_f32s(is_better, indices, best_indices[row]);
                    }
                    indices = simd.add_f32s(indices, simd.splat_f32s(S::F32_LANES as f32));
                }
            }
            for (scores, indices) in best_scores.into_iter().zip(best_indices) {
                let is_best = simd.equal_f32s(scores, simd.splat_f32s(simd.reduce_max_f32s(scores)));
                nearest
                    .push(simd.reduce_min_f32s(simd.select_f32s(is_best, indices, simd.splat_f32s(f32::MAX))) as u32);
            }
        }
        nearest.truncate(count);
        nearest
    }
}

/// The score of each of `rows` with each centroid of one panel.
#[inline(always)]
fn score_tile<S: Simd>(
    simd: S,
    rows: &[&[f32]; TILE_ROWS],
    first_scores: [S::f32s; PANEL_REGISTERS],
    lines: &[[S::f32s; PANEL_REGISTERS]],
) -> [[S::f32s; PANEL_REGISTERS]; TILE_ROWS] {
    let mut scores = [first_scores; TILE_ROWS];
    // Checking the lengths here spares the loop its bounds checks.
    assert!(rows.iter().all(|row| row.len() == lines.len()));
    for (dimension, line) in lines.iter().enumerate() {
        for row in 0..TILE_ROWS {
            let value = simd.splat_f32s(rows[row][dimension]);
            for register in 0..PANEL_REGISTERS {
                scores[row][register] = simd.mul_add_e_f32s(value, line[register], scores[row][register]);
            }
        }
    }
    scores
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random_vectors;

    #[test]
    fn the_nearest_centroid_is_the_one_that_a_plain_search_finds() {
        for (count, dimension) in [(1, 1), (3, 5), (32, 16), (33, 17), (200, 40)] {
            for metric in [Metric::L2, Metric::Dot] {
                let centroids = Centroids::new(random_vectors(count, dimension, 1), dimension, metric);
                let vectors = random_vectors(101, dimension, 2);
                let nearest = centroids.nearest(&vectors);
                assert_eq!(nearest.len(), 101);
                for (vector, found) in vectors.chunks(dimension).zip(nearest) {
                    let distance = |index| metric.distance(vector, centroids.get(index));
                    assert!(distance(found as usize) <= (0..count).map(distance).fold(f32::MAX, f32::min) + 1e-4);
                }
            }
        }
    }

    #[test]
    fn a_vector_whose_distances_overflow_still_gets_a_centroid() {
        let centroids = Centroids::new(vec![1e20, -1e20, -1e20, 1e20, 1.0, 1.0], 2, Metric::L2);
        assert!(centroids.nearest(&[3e38, 3e38, -3e38, -3e38]).iter().all(|&index| index < 3));
    }
}
