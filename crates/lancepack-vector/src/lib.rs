#![doc = include_str!("../README.md")]

mod bytes;
mod centroids;
mod distance;
mod graph;
mod kmeans;
mod product;
mod rabit;
mod rotation;
mod scalar;
mod threads;

pub use centroids::Centroids;
pub use distance::{Metric, normalize};
pub use graph::{BitPoints, Candidate, FloatPoints, Graph, GraphOptions, Level, Points, RabitPoints, ScalarPoints};
pub use product::ProductQuantizer;
pub use rabit::{RabitCode, RabitQuantizer};
pub use rotation::Rotation;
pub use scalar::ScalarQuantizer;
pub use threads::Threads;

#[cfg(test)]
fn random_vectors(count: usize, dimension: usize, seed: u64) -> Vec<f32> {
    use rand::{Rng, SeedableRng};
    let mut random = rand::rngs::SmallRng::seed_from_u64(seed);
    (0..count * dimension).map(|_| random.random_range(-1.0..1.0)).collect()
}

/// The sets of instructions that this machine can run kernels with.
#[cfg(test)]
fn kernels() -> Vec<pulp::Arch> {
    #[cfg(target_arch = "x86_64")]
    let narrower = pulp::x86::V3::try_new().map(pulp::Arch::V3);
    #[cfg(not(target_arch = "x86_64"))]
    let narrower = None;
    [pulp::Arch::Scalar, pulp::Arch::new()].into_iter().chain(narrower).collect()
}
