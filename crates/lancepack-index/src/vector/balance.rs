//! When the partitions of a vector index have grown too uneven.

use lancepack_store::Workers;

use super::settings::Settings;
use crate::{Assessment, ModelChange};

/// A partition may be this many times larger or smaller than its target, as in Lance.
const TOLERANCE: u64 = 4;

pub(super) struct PartitionLimits {
    settings: Settings,
    /// The most rows of a partition that fit in memory, if a graph makes it necessary to hold one whole.
    fitting_rows: Option<u64>,
}

impl PartitionLimits {
    pub(super) fn new(settings: Settings, dimension: usize, workers: &Workers) -> Self {
        let fitting_rows = settings.graph.map(|_| workers.pool_bytes() / settings.held_row_bytes(dimension));
        Self { settings, fitting_rows }
    }

    /// The rows that a new partition of a segment of `rows` rows should have.
    pub(super) fn target_rows(&self, rows: u64) -> u64 {
        self.most_average_rows(rows).min(self.settings.target_rows()).max(1)
    }

    /// Partitions are uneven, so on average they must be well below what fits, unless all `rows` would fit in one.
    pub(super) fn most_average_rows(&self, rows: u64) -> u64 {
        self.fitting_rows.filter(|&fitting| rows > fitting).map_or(u64::MAX, |fitting| fitting / TOLERANCE)
    }

    fn largest_rows(&self) -> u64 {
        self.settings.target_rows().saturating_mul(TOLERANCE)
    }

    /// Whether a build of the whole index should move the centroids, given the rows of each partition.
    ///
    /// Moving them means encoding every row again, so a few small partitions do not justify it. Many small partitions
    /// do not either if the index records no target size, since the user may have asked for that many.
    pub(super) fn call_for_rebalancing(&self, sizes: &[u64]) -> bool {
        let largest = self.largest_rows().min(self.fitting_rows.unwrap_or(u64::MAX));
        let small = sizes.iter().filter(|&&rows| rows < self.settings.recorded_target.unwrap_or(0) / TOLERANCE).count();
        sizes.iter().any(|&rows| rows > largest) || 2 * small > sizes.len().max(2)
    }

    /// What the index needs, given the rows of each partition of each segment, and those of the fragments to add.
    pub(super) fn assess(&self, segments: &[Vec<u64>], new_fragments: &[u64]) -> Assessment {
        let total = |sizes: &&Vec<u64>| sizes.iter().sum::<u64>();
        let main = segments.iter().max_by_key(total).map_or(&[][..], Vec::as_slice);
        let partitions = main.len().max(1) as u64;
        let rows: u64 = segments.iter().flatten().chain(new_fragments).sum();
        // A partition that is already too large in the main segment may consist of equal vectors, which cannot be
        // split. Trying that on every run would rewrite the whole index each time.
        let has_outgrown = |(partition, &own): (usize, &u64)| {
            let same_model = segments.iter().filter(|sizes| sizes.len() == main.len());
            own <= self.largest_rows() && same_model.map(|sizes| sizes[partition]).sum::<u64>() > self.largest_rows()
        };
        let max_rows = self.fitting_rows.map(|rows| rows.saturating_mul(partitions) / 2);
        let is_unbalanced = rows / partitions > self.largest_rows()
            || main.iter().enumerate().any(has_outgrown)
            || max_rows.is_some_and(|most| new_fragments.iter().any(|&rows| rows > most));
        let model = if is_unbalanced { ModelChange::Rebalance } else { ModelChange::Keep };
        Assessment { model, least_rows: self.settings.least_vectors(), max_rows }
    }
}

#[cfg(test)]
mod tests {
    use super::super::settings::{Compression, Distance};
    use super::*;

    fn limits(recorded_target: Option<u64>) -> PartitionLimits {
        let settings =
            Settings { distance: Distance::L2, compression: Compression::Flat, graph: None, recorded_target };
        PartitionLimits::new(settings, 8, &Workers::default())
    }

    #[test]
    fn a_whole_build_rebalances_for_one_large_partition_or_mostly_small_ones() {
        assert!(!limits(Some(100)).call_for_rebalancing(&[400, 0, 90]));
        assert!(limits(Some(100)).call_for_rebalancing(&[401, 90]));
        assert!(limits(Some(100)).call_for_rebalancing(&[10, 10, 90]));
        assert!(!limits(Some(100)).call_for_rebalancing(&[3]));
        assert!(!limits(None).call_for_rebalancing(&[10, 10, 90]));
    }

    #[test]
    fn a_graph_is_cut_only_if_it_does_not_fit_whole() {
        let limits = PartitionLimits { fitting_rows: Some(400), ..limits(Some(1000)) };
        assert_eq!([400, 401].map(|rows| limits.target_rows(rows)), [1000, 100]);
    }

    #[test]
    fn growth_calls_for_a_whole_build_and_a_partition_that_could_not_be_split_does_not() {
        let model = |segments: &[Vec<u64>], new: u64| limits(Some(100)).assess(segments, &[new]).model;
        assert_eq!(model(&[vec![100, 100]], 100), ModelChange::Keep);
        assert_eq!(model(&[vec![100, 100]], 700), ModelChange::Rebalance);
        assert_eq!(model(&[vec![390, 100], vec![20, 0]], 1), ModelChange::Rebalance);
        assert_eq!(model(&[vec![500, 100], vec![20, 0]], 1), ModelChange::Keep);
    }
}
