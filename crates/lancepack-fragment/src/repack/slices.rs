//! Loops over slices that the repack path spends its time in, written so that the compiler vectorises them.

use std::hash::Hash;
use std::ops::{BitOr, Range};

use arrow::datatypes::ArrowNativeType;
use lance_bitpacking::BitPacking;

/// Appends `ranges` of `source` to `out`.
pub(super) fn append_ranges<T: Copy>(out: &mut Vec<T>, source: &[T], ranges: &[Range<usize>]) {
    const SHORT: usize = 16;
    for range in ranges {
        match source[range.start..].first_chunk::<SHORT>() {
            // Scattered deletions leave short ranges. Copying a fixed length needs no call and no guess at a branch.
            Some(block) if range.len() <= SHORT => {
                let end = out.len() + range.len();
                out.extend_from_slice(block);
                out.truncate(end);
            }
            _ => out.extend_from_slice(&source[range.clone()]),
        }
    }
}

/// Counts in a byte can be added sixteen at a time, and this many cannot overflow one.
const COUNTED_IN_A_BYTE: usize = 224;

pub(super) fn count_where(levels: &[u8], matches: impl Fn(u8) -> bool) -> usize {
    let count = |block: &[u8]| block.iter().fold(0u8, |count, &level| count.wrapping_add(matches(level).into()));
    levels.chunks(COUNTED_IN_A_BYTE).map(|block| usize::from(count(block))).sum()
}

/// The number of runs of equal neighbours.
pub(super) fn count_runs<T: PartialEq>(values: &[T]) -> usize {
    let Some(following) = values.get(1..) else { return 0 };
    let count = |(before, after): (&[T], &[T])| {
        usize::from(before.iter().zip(after).fold(0u8, |count, (a, b)| count.wrapping_add((a != b).into())))
    };
    1 + values.chunks(COUNTED_IN_A_BYTE).zip(following.chunks(COUNTED_IN_A_BYTE)).map(count).sum::<usize>()
}

/// How many of the leading `levels` equal the first.
pub(super) fn leading_run(levels: &[u8]) -> usize {
    let repeated = u128::from_le_bytes([levels[0]; 16]);
    let (words, rest) = levels.as_chunks::<16>();
    for (index, word) in words.iter().enumerate() {
        let difference = u128::from_le_bytes(*word) ^ repeated;
        if difference != 0 {
            return 16 * index + difference.trailing_zeros() as usize / 8;
        }
    }
    16 * words.len() + rest.iter().take_while(|&&level| level == levels[0]).count()
}

/// Appends the position of each of `levels` that equals `wanted`, of which there are about `expected`.
pub(super) fn append_positions(out: &mut Vec<usize>, levels: &[u8], wanted: u8, expected: usize) {
    const BLOCK: usize = 128;
    if expected < levels.len() / 16 {
        return out.extend(memchr::memchr_iter(wanted, levels));
    }
    // Where matches are close together, writing every position down is faster than a branch for each.
    let mut found = [0u8; 256];
    for (index, block) in levels.chunks(BLOCK).enumerate() {
        let mut count = 0u8;
        for (position, &level) in block.iter().enumerate() {
            found[usize::from(count)] = position as u8;
            count = count.wrapping_add((level == wanted).into());
        }
        out.extend(found[..count.into()].iter().map(|&position| index * BLOCK + usize::from(position)));
    }
}

/// The bitwise OR of all values, computed in 16 independent lanes.
pub(super) fn any_bits<T: Copy + Default + BitOr<Output = T>>(values: &[T]) -> T {
    let (rows, rest) = values.as_chunks::<16>();
    let lanes = rows.iter().fold([T::default(); 16], |lanes, row| std::array::from_fn(|lane| lanes[lane] | row[lane]));
    lanes.iter().chain(rest).fold(T::default(), |all, &value| all | value)
}

/// Values are bit-packed this many at a time.
pub(super) const BLOCK: usize = 1024;

/// An unsigned integer that stands for any type of its width.
pub(super) trait Word: ArrowNativeType + BitPacking + BitOr<Output = Self> + Into<u64> + Hash + Eq {}
impl<T: ArrowNativeType + BitPacking + BitOr<Output = T> + Into<u64> + Hash + Eq> Word for T {}

/// Appends a block of values at `bits` bits each.
pub(super) fn pack_block<T: Word>(bits: usize, block: &[T; BLOCK], out: &mut Vec<T>) {
    assert!(bits <= 8 * size_of::<T>());
    let start = out.len();
    out.resize(start + BLOCK * bits / (8 * size_of::<T>()), T::default());
    // SAFETY: the kernel wants 1,024 values, a width no larger than the type's, and room for exactly 1,024 times
    // that many bits, which the type and the lines above ensure. docs/performance.md has the gain.
    unsafe { T::unchecked_pack(bits, block, &mut out[start..]) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_loop_agrees_with_its_plain_form(
            runs in prop::collection::vec((0..3u8, prop_oneof![1..3usize, 1..600usize]), 1..40),
            edges in prop::collection::btree_set(0..400usize, 0..80),
        ) {
            let levels: Vec<u8> = runs.iter().flat_map(|&(level, length)| vec![level; length]).collect();
            let equal: Vec<_> = levels.chunk_by(|a, b| a == b).collect();
            prop_assert_eq!(count_runs(&levels), equal.len());
            prop_assert_eq!(leading_run(&levels), equal[0].len());
            prop_assert_eq!(any_bits(&levels), levels.iter().fold(0, BitOr::bitor));

            let expected: Vec<_> = (0..levels.len()).filter(|&at| levels[at] == 1).collect();
            let mut positions = Vec::new();
            append_positions(&mut positions, &levels, 1, expected.len());
            prop_assert_eq!(count_where(&levels, |level| level == 1), expected.len());
            prop_assert_eq!(positions, expected);

            let source: Vec<_> = (0..400).collect();
            let ranges: Vec<_> = Vec::from_iter(edges).chunks_exact(2).map(|pair| pair[0]..pair[1]).collect();
            let mut appended = Vec::new();
            append_ranges(&mut appended, &source, &ranges);
            prop_assert_eq!(appended, Vec::from_iter(ranges.into_iter().flatten()));
        }
    }
}
