//! Trains centroids by k-means, and evens out the sizes of their clusters.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{Centroids, Metric, Threads};

const MOST_ITERATIONS: usize = 25;
/// Centroids find their rough places as well with a few vectors each as with many. So training starts with these many
/// for each, and only the last iterations take the whole sample. That is four times as fast, for 1% more error.
const VECTORS_IN_STAGES: [usize; 2] = [16, 64];
const STAGE_ITERATIONS: usize = 8;
const LAST_ITERATIONS: usize = 4;
/// Training ends once fewer than one vector in this many changes its centroid.
const SETTLED: usize = 200;
/// With fewer sampled vectors than this for each centroid, moving trained centroids would fit them to noise.
const LEAST_SAMPLE_TO_REFINE: usize = 32;
/// How often clusters are split again when their parts are still too large.
const SPLIT_ROUNDS: usize = 4;

impl Centroids {
    /// Finds `count` centroids for `sample`, which must have a vector. With too few distinct vectors, some repeat.
    pub fn train(sample: &[f32], dimension: usize, count: usize, metric: Metric, threads: Threads) -> Self {
        Self::train_seeded(sample, dimension, count, metric, 1, threads)
    }

    /// Does what [`train`](Self::train) does. `seed` chooses the vectors that the centroids start from.
    pub(crate) fn train_seeded(
        sample: &[f32],
        dimension: usize,
        count: usize,
        metric: Metric,
        seed: u64,
        threads: Threads,
    ) -> Self {
        let rows = sample.len() / dimension;
        let mut random = SmallRng::seed_from_u64(seed);
        let mut draw = |wanted: usize| -> Vec<f32> {
            let chosen = rand::seq::index::sample(&mut random, rows, wanted.min(rows)).into_vec();
            let vectors = chosen.iter().cycle().take(wanted).map(|row| &sample[row * dimension..][..dimension]);
            Vec::from_iter(vectors).concat()
        };
        let mut centroids = Self::new(draw(count), dimension, metric);
        let mut iterations = MOST_ITERATIONS;
        for stage_rows in VECTORS_IN_STAGES.map(|each| each * count).into_iter().filter(|wanted| 3 * wanted <= rows) {
            centroids = centroids.refined(&draw(stage_rows), STAGE_ITERATIONS, threads.for_share(0.2));
            iterations = (iterations / 3).max(LAST_ITERATIONS);
        }
        centroids.refined(sample, iterations, threads.for_share(0.6))
    }

    /// Centroids that each have about `target` vectors of `sample`.
    ///
    /// A centroid with under a quarter of `target` goes, one with over twice `target` is split, and the others barely
    /// move.
    #[must_use]
    pub fn rebalanced(&self, sample: &[f32], target: f64, threads: Threads) -> Self {
        let dimension = self.dimension();
        let clusters = self.clusters(sample, threads);
        let largest = clusters.iter().map(Vec::len).max().unwrap_or(0);
        // In a thin sample, a cluster may look small by chance.
        let least = if target < LEAST_SAMPLE_TO_REFINE as f64 { 0 } else { largest.min((target / 4.0) as usize) };
        let kept = (0..self.count()).filter(|&index| clusters[index].len() >= least);
        let mut centroids =
            Self::new(kept.flat_map(|index| self.get(index)).copied().collect(), dimension, self.metric());
        let most_centroids = centroids.count() + 2 * ((sample.len() / dimension) as f64 / target).ceil() as usize;
        for round in 0..SPLIT_ROUNDS {
            let split = centroids.split(sample, target, threads);
            // Equal vectors cannot be told apart, so splitting them again and again would only add centroids.
            if split.count() == centroids.count() || (round > 0 && split.count() > most_centroids) {
                break;
            }
            let refines = round == 0 && target >= LEAST_SAMPLE_TO_REFINE as f64;
            centroids = if refines { split.refined(sample, MOST_ITERATIONS / 4, threads) } else { split };
        }
        centroids
    }

    fn split(&self, sample: &[f32], target: f64, threads: Threads) -> Self {
        let dimension = self.dimension();
        let mut values = Vec::new();
        for (index, rows) in self.clusters(sample, threads).into_iter().enumerate() {
            if rows.len() as f64 <= 2.0 * target.max(2.0) {
                values.extend(self.get(index));
                continue;
            }
            let members: Vec<f32> =
                rows.iter().flat_map(|row| &sample[row * dimension..][..dimension]).copied().collect();
            let parts = (rows.len() as f64 / target).ceil() as usize;
            values.extend(Self::train(&members, dimension, parts, self.metric(), threads).values());
        }
        Self::new(values, dimension, self.metric())
    }

    /// Does what [`nearest`](Self::nearest) does, on several threads.
    pub fn assign(&self, sample: &[f32], threads: Threads) -> Vec<u32> {
        threads.map(sample, 256 * self.dimension(), |vectors| self.nearest(vectors))
    }

    /// The rows of `sample` that belong to each centroid.
    fn clusters(&self, sample: &[f32], threads: Threads) -> Vec<Vec<usize>> {
        let mut clusters = vec![Vec::new(); self.count()];
        let assigned = self.assign(sample, threads);
        assigned.into_iter().enumerate().for_each(|(row, index)| clusters[index as usize].push(row));
        clusters
    }

    /// Lloyd's algorithm: moves each centroid to the mean of its vectors, again and again.
    fn refined(mut self, sample: &[f32], iterations: usize, threads: Threads) -> Self {
        let dimension = self.dimension();
        let mut random = SmallRng::seed_from_u64(2);
        let mut before = Vec::new();
        for _ in (0..iterations).take_while(|_| !threads.should_stop()) {
            let assigned = self.assign(sample, threads);
            threads.advance(1.0 / iterations as f64);
            let moved = assigned.iter().zip(&before).filter(|(now, before)| now != before).count();
            if !before.is_empty() && moved * SETTLED < assigned.len() {
                break;
            }
            let mut sums = vec![0f64; self.values().len()];
            let mut sizes = vec![0usize; self.count()];
            for (vector, &index) in sample.chunks(dimension).zip(&assigned) {
                sizes[index as usize] += 1;
                let sum = &mut sums[index as usize * dimension..][..dimension];
                sum.iter_mut().zip(vector).for_each(|(sum, &value)| *sum += f64::from(value));
            }
            let mut values = Vec::with_capacity(sums.len());
            for (sum, size) in sums.chunks(dimension).zip(sizes) {
                match size {
                    // A centroid that has lost all its vectors starts again, most likely inside a large cluster.
                    0 => values.extend(&sample[random.random_range(0..assigned.len()) * dimension..][..dimension]),
                    _ => values.extend(sum.iter().map(|sum| (sum / size as f64) as f32)),
                }
            }
            self = Self::new(values, dimension, self.metric());
            before = assigned;
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random_vectors;

    fn sizes(centroids: &Centroids, sample: &[f32]) -> Vec<usize> {
        centroids.clusters(sample, Threads::new(1)).iter().map(Vec::len).collect()
    }

    #[test]
    fn training_gives_even_clusters_and_the_same_ones_with_any_number_of_threads() {
        let sample = random_vectors(4000, 8, 1);
        let [one, three] = [1, 3].map(|count| Centroids::train(&sample, 8, 20, Metric::L2, Threads::new(count)));
        assert_eq!(one.values(), three.values());
        assert!(sizes(&one, &sample).iter().all(|size| (100..400).contains(size)));
    }

    #[test]
    fn centroids_follow_vectors_that_have_drifted() {
        let old = Centroids::train(&random_vectors(1000, 4, 1), 4, 10, Metric::L2, Threads::new(1));
        let drifted: Vec<f32> = random_vectors(3000, 4, 2).iter().map(|value| value + 9.0).collect();
        let sizes = sizes(&old.rebalanced(&drifted, 100.0, Threads::new(2)), &drifted);
        assert!(sizes.iter().all(|size| (25..=200).contains(size)), "{sizes:?}");
    }

    #[test]
    fn equal_vectors_do_not_make_centroids_multiply() {
        let sample = vec![1.0; 2000];
        let trained = Centroids::train(&sample, 2, 3, Metric::L2, Threads::new(1));
        assert!(trained.rebalanced(&sample, 100.0, Threads::new(1)).count() <= 21);
    }
}
