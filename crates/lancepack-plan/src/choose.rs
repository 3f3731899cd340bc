//! Which neighbours to merge, and where to cut them.
//!
//! Rows and bytes share one scale, called weight: the larger of a fragment's share of the row target and its share of
//! the byte limit. Each output of a merge is more than half full, unless it is the only one. So a second run finds
//! nothing to merge.

use std::ops::Range;

/// Below this, rewriting a fragment costs too little to matter.
const FLOOR_BYTES: u64 = 32 << 20;
/// Above the floor, a fragment is rewritten only for a neighbour of at least this fraction of its size.
const COMPARABLE: u64 = 3;
/// A group ends once it has this many outputs, so that tasks stay small and many.
const OUTPUTS_PER_GROUP: u128 = 2;
/// Keeps products of rows and bytes inside 128 bits.
const LARGEST_BYTES: u64 = 1 << 50;

/// A fragment that may be rewritten.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Candidate {
    pub live_rows: u32,
    pub live_bytes: u64,
    /// Whether the fragment must be rewritten, whatever its neighbours.
    pub must_rewrite: bool,
}

/// The rows and the bytes at which a fragment is full.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SizeLimits {
    target_rows: u128,
    max_bytes: u128,
}

/// Neighbouring fragments that are worth merging.
#[derive(Debug, Clone)]
struct Cluster {
    members: Range<usize>,
    weight: u128,
    bytes: u64,
    /// Whether the cluster will be rewritten.
    must_rewrite: bool,
}

impl SizeLimits {
    pub(crate) fn new(target_rows: u64, max_bytes: u64) -> Self {
        Self { target_rows: target_rows.min(u32::MAX.into()).into(), max_bytes: max_bytes.min(LARGEST_BYTES).into() }
    }

    /// The weight of a full fragment.
    fn full(&self) -> u128 {
        self.target_rows * self.max_bytes
    }

    fn weight(&self, fragment: &Candidate) -> u128 {
        let by_bytes = u128::from(fragment.live_bytes.min(LARGEST_BYTES)) * self.target_rows;
        // A row cannot be split, so a row that exceeds the limit counts as one full fragment.
        by_bytes.clamp(u128::from(fragment.live_rows) * self.max_bytes, u128::from(fragment.live_rows) * self.full())
    }

    pub(crate) fn is_half_full(&self, fragment: &Candidate) -> bool {
        2 * self.weight(fragment) >= self.full()
    }

    /// How many fragments this weight fills.
    fn outputs(&self, weight: u128) -> u128 {
        weight.div_ceil(self.full())
    }

    /// Whether two neighbours should merge: neither is far larger than the other, and either a fragment is saved or one
    /// of them is being rewritten anyway.
    fn should_merge(&self, a: &Cluster, b: &Cluster) -> bool {
        let affordable =
            |x: &Cluster, y: &Cluster| x.must_rewrite || x.bytes < FLOOR_BYTES || x.bytes / COMPARABLE <= y.bytes;
        let absorbs = |x: &Cluster, y: &Cluster| x.must_rewrite && (y.must_rewrite || 2 * y.weight < self.full());
        let saves = self.outputs(a.weight + b.weight) < self.outputs(a.weight) + self.outputs(b.weight);
        affordable(a, b) && affordable(b, a) && (saves || absorbs(a, b) || absorbs(b, a))
    }

    /// The groups to rewrite among a run of neighbours.
    pub(crate) fn groups(&self, run: &[Candidate]) -> Vec<Range<usize>> {
        let mut clusters: Vec<Cluster> = Vec::new();
        for (position, fragment) in run.iter().enumerate() {
            let weight = self.weight(fragment);
            let bytes = fragment.live_bytes;
            let mut next =
                Cluster { members: position..position + 1, weight, bytes, must_rewrite: fragment.must_rewrite };
            while let Some(last) = clusters.pop_if(|last| self.should_merge(last, &next)) {
                let weight = last.weight + next.weight;
                let bytes = last.bytes.saturating_add(next.bytes);
                next = Cluster { members: last.members.start..next.members.end, weight, bytes, must_rewrite: true };
            }
            clusters.push(next);
        }
        self.cut_all(run, &clusters)
    }

    /// The groups that rewrite all of `run` together.
    pub(crate) fn groups_of_all(&self, run: &[Candidate]) -> Vec<Range<usize>> {
        let weight = run.iter().map(|fragment| self.weight(fragment)).sum();
        self.cut_all(run, &[Cluster { members: 0..run.len(), weight, bytes: 0, must_rewrite: true }])
    }

    fn cut_all(&self, run: &[Candidate], clusters: &[Cluster]) -> Vec<Range<usize>> {
        let groups = clusters.iter().filter(|cluster| cluster.must_rewrite).flat_map(|cluster| self.cut(run, cluster));
        groups.filter(|group| group.len() > 1 || run[group.start].must_rewrite).collect()
    }

    /// Cuts a cluster into groups, each of which becomes a task.
    ///
    /// A cut falls where an output is as full as it gets. Each cut leaves more than half a fragment on both sides, and
    /// costs an extra output only if the group would otherwise grow too large.
    fn cut(&self, run: &[Candidate], cluster: &Cluster) -> Vec<Range<usize>> {
        let mut groups = Vec::new();
        let mut start = cluster.members.start;
        let mut taken = 0;
        let mut left = cluster.weight;
        for position in cluster.members.clone() {
            let weight = self.weight(&run[position]);
            let overflows = self.outputs(taken + weight) > self.outputs(taken);
            let is_free = self.outputs(taken) + self.outputs(left) == self.outputs(taken + left);
            if overflows && 2 * taken.min(left) > self.full() && (is_free || self.outputs(taken) >= OUTPUTS_PER_GROUP) {
                groups.push(start..position);
                start = position;
                taken = 0;
            }
            taken += weight;
            left -= weight;
        }
        groups.push(start..cluster.members.end);
        groups
    }

    /// The rows of each output of a group, chosen so that all outputs weigh the same.
    pub(crate) fn output_rows(&self, group: &[Candidate]) -> Vec<u32> {
        let total: u128 = group.iter().map(|fragment| self.weight(fragment)).sum();
        let count = self.outputs(total);
        let mut rows = Vec::new();
        let mut position = 0;
        let mut weight_before = 0;
        let mut rows_before = 0;
        let mut last_end = 0;
        for output in 1..=count {
            let boundary = total / count * output + (total % count * output).div_ceil(count);
            while weight_before + self.weight(&group[position]) < boundary {
                weight_before += self.weight(&group[position]);
                rows_before += u128::from(group[position].live_rows);
                position += 1;
            }
            let share = (boundary - weight_before) * u128::from(group[position].live_rows);
            let end = rows_before + share.div_ceil(self.weight(&group[position]));
            rows.extend(Some((end - last_end) as u32).filter(|&rows| rows > 0));
            last_end = end;
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn clean(live_rows: u32, row_bytes: u64) -> Candidate {
        Candidate { live_rows, live_bytes: u64::from(live_rows) * row_bytes, must_rewrite: false }
    }

    #[test]
    fn a_small_append_leaves_a_large_fragment_alone_until_it_is_comparable() {
        let limits = SizeLimits::new(1 << 20, 90 << 30);
        assert!(limits.groups(&[clean(2000, 50_000), clean(5, 50_000)]).is_empty());
        assert_eq!(limits.groups(&[clean(2000, 50_000), clean(5, 50_000), clean(5, 50_000)]), vec![1..3; 1]);
        assert_eq!(limits.groups(&[clean(2000, 50_000), clean(900, 50_000)]), vec![0..2; 1]);
    }

    #[test]
    fn bytes_cut_outputs_as_rows_do() {
        let rows = SizeLimits::new(1 << 20, 1000).output_rows(&[clean(100, 10), clean(10, 100), clean(1000, 1)]);
        assert_eq!(rows, [100, 10, 1000]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn outputs_keep_every_row_are_even_and_leave_nothing_to_do(
            fragments in prop::collection::vec((1..1000u32, prop::bool::weighted(0.2)), 0..40),
            row_bytes in prop::sample::select(vec![8u64, 100_000, 1_000_000]),
        ) {
            let limits = SizeLimits::new(1000, 90 << 30);
            let run: Vec<_> = fragments.iter().map(|&(rows, must_rewrite)| Candidate { must_rewrite, ..clean(rows, row_bytes) }).collect();
            let mut after = run.clone();
            for group in limits.groups(&run).into_iter().rev() {
                let rows = limits.output_rows(&run[group.clone()]);
                prop_assert_eq!(rows.iter().sum::<u32>(), run[group.clone()].iter().map(|f| f.live_rows).sum::<u32>());
                let least = *rows.iter().min().unwrap();
                let most = *rows.iter().max().unwrap();
                prop_assert!(most <= 1000 && most - least <= 1 && (rows.len() == 1 || least >= 500));
                after.splice(group, rows.into_iter().map(|rows| clean(rows, row_bytes)));
            }
            prop_assert!(after.iter().all(|fragment| !fragment.must_rewrite));
            for run in after.split(|fragment| fragment.live_rows >= 1000) {
                prop_assert!(limits.groups(run).is_empty());
            }
        }
    }
}
