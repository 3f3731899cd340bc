//! What to merge in a table with frequent appends: which fragments, and which index segments or sorted runs.
//!
//! Fragments merge in size tiers: only several of about one size merge. So a row is rewritten only a few times on its
//! way into a full fragment, however small the writes are.

use crate::choose::{Candidate, SizeLimits};

/// Below this size, what a fragment costs is the opening of its file, whatever its rows.
const TINY_BYTES: u64 = 128 << 10;
/// This many fragments merge, if they are all within a factor of `TIER_WIDTH` in rows.
const PEERS: usize = 8;
const TIER_WIDTH: u64 = 3;
/// This many are enough if they are tiny, or hold a quarter of the table. Either way they slow every scan noticeably.
const FEW_PEERS: usize = 4;

/// The rows of the largest fragment whose tier is ready to merge. `sizes` are rows, in ascending order.
fn top_of_full_tier(sizes: &[u64], table_rows: u64) -> Option<u64> {
    let is_full = |last: &usize| {
        let tier = &sizes[sizes.partition_point(|&rows| TIER_WIDTH * rows < sizes[*last])..=*last];
        tier.len() >= PEERS || (tier.len() >= FEW_PEERS && 4 * tier.iter().sum::<u64>() >= table_rows)
    };
    (0..sizes.len()).rfind(is_full).map(|last| sizes[last])
}

/// Which of `candidates` to rewrite together. Planning again afterwards finds nothing more to merge.
pub(crate) fn choose_by_tier(candidates: &[Candidate], limits: &SizeLimits, table_rows: u64) -> Vec<bool> {
    let mut chosen: Vec<bool> = candidates.iter().map(|candidate| candidate.must_rewrite).collect();
    let rows = |position: &usize| u64::from(candidates[*position].live_rows);
    let is_tiny = |position: &usize| candidates[*position].live_bytes < TINY_BYTES;
    let mut waiting: Vec<usize> = (0..chosen.len())
        .filter(|&position| !chosen[position] && !limits.is_half_full(&candidates[position]))
        .collect();
    waiting.sort_by_key(rows);
    loop {
        let output_rows: u64 =
            (0..chosen.len()).filter(|&position| chosen[position]).map(|position| rows(&position)).sum();
        let mut sizes: Vec<u64> = waiting.iter().map(rows).chain((output_rows > 0).then_some(output_rows)).collect();
        sizes.sort_unstable();
        // A merge that happens anyway takes along whatever is well below its own size.
        let most_rows = top_of_full_tier(&sizes, table_rows).unwrap_or(0).max(output_rows * 2 / 3);
        let takes_tiny = output_rows > 0 || waiting.iter().copied().filter(is_tiny).count() >= FEW_PEERS;
        let before = waiting.len();
        for position in
            waiting.extract_if(.., |position| rows(position) <= most_rows || (takes_tiny && is_tiny(position)))
        {
            chosen[position] = true;
        }
        if waiting.len() == before {
            return chosen;
        }
    }
}

/// An index segment or a sorted run: queries are faster with fewer of them, but a merge rewrites all that it merges.
pub(crate) trait Tiered: Sized {
    fn rows(&self) -> u64;

    /// Whether rewriting this part costs next to nothing.
    fn is_small(&self) -> bool {
        false
    }

    fn merged(parts: Vec<Self>) -> Self;
}

/// Merges the smallest parts while one has at most `ratio` times the rows of all smaller ones, and `fits` allows.
pub(crate) fn merge_in_tiers<T: Tiered>(mut parts: Vec<T>, ratio: f64, fits: impl Fn(&[T]) -> bool) -> Vec<T> {
    loop {
        parts.sort_by_key(T::rows);
        let mut smaller = 0;
        let mut count = 0;
        for (position, part) in parts.iter().enumerate().take_while(|(position, _)| fits(&parts[..=*position])) {
            if part.is_small() || part.rows() as f64 <= ratio * smaller as f64 {
                count = position + 1;
            }
            smaller += part.rows();
        }
        if count < 2 {
            return parts;
        }
        let merged = T::merged(parts.drain(..count).collect());
        parts.push(merged);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn candidate(live_rows: u32) -> Candidate {
        Candidate { live_rows, live_bytes: 1000 * u64::from(live_rows), must_rewrite: false }
    }

    /// Carries one merge out, and returns the rows that it wrote.
    fn merge(fragments: &mut Vec<Candidate>) -> u32 {
        let table_rows = fragments.iter().map(|fragment| u64::from(fragment.live_rows)).sum();
        let mut chosen = choose_by_tier(fragments, &SizeLimits::new(1 << 30, u64::MAX), table_rows).into_iter();
        let rows: u32 = fragments.extract_if(.., |_| chosen.next().unwrap()).map(|old| old.live_rows).sum();
        fragments.extend((rows > 0).then(|| candidate(rows)));
        rows
    }

    #[test]
    fn a_long_trickle_keeps_few_fragments_and_rewrites_each_row_a_few_times() {
        let mut fragments = vec![candidate(5_000_000)];
        let mut written = 0;
        for _ in 0..5000 {
            fragments.push(candidate(100));
            written += merge(&mut fragments);
            assert!(fragments.len() <= 28);
        }
        assert!(written <= 5 * 500_000, "{written}");
    }

    #[test]
    fn a_few_peers_merge_only_if_they_hold_much_of_the_table() {
        let merged = |base_rows, peers| merge(&mut [vec![candidate(base_rows)], vec![candidate(5000); peers]].concat());
        assert_eq!([merged(60_000, 4), merged(61_000, 4), merged(20_000, 3)], [20_000, 0, 0]);
        assert_eq!([merged(900_000, 7), merged(900_000, 8)], [0, 40_000]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_second_merge_finds_nothing(sizes in prop::collection::vec((1..40u32, 0..4u32), 0..40)) {
            let mut fragments = sizes.into_iter().map(|(rows, scale)| candidate(rows * 10u32.pow(scale))).collect();
            merge(&mut fragments);
            prop_assert_eq!(merge(&mut fragments), 0);
        }
    }
}
