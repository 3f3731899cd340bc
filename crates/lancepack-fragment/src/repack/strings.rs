//! Strings in one buffer, and their compression with FSST, which replaces common substrings by one-byte codes.

use std::ops::Range;

use bytes::Bytes;
use fsst::fsst::{FSST_LEAST_INPUT_SIZE, FSST_SYMBOL_TABLE_SIZE};
use lancepack_core::catch_panics;

use super::symbols::Symbols;

/// Strings end to end.
pub(super) struct Strings {
    pub offsets: Vec<i64>,
    pub bytes: Vec<u8>,
}

impl Default for Strings {
    fn default() -> Self {
        Self { offsets: vec![0], bytes: Vec::new() }
    }
}

impl Strings {
    pub(super) fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub(super) fn span(&self, rows: Range<usize>) -> &[u8] {
        &self.bytes[self.offsets[rows.start] as usize..self.offsets[rows.end] as usize]
    }

    pub(super) fn get(&self, row: usize) -> &[u8] {
        self.span(row..row + 1)
    }

    pub(super) fn longest(&self) -> usize {
        self.offsets.windows(2).map(|pair| (pair[1] - pair[0]) as usize).max().unwrap_or(0)
    }

    pub(super) fn push(&mut self, value: &[u8]) {
        self.bytes.extend_from_slice(value);
        self.offsets.push(self.bytes.len() as i64);
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.offsets.truncate(len + 1);
        self.bytes.truncate(self.offsets[self.len()] as usize);
    }

    /// Appends the values that `offsets` delimit in `bytes`.
    pub(super) fn extend<O: Copy>(&mut self, offsets: &[O], bytes: &[u8], position: impl Fn(O) -> usize) {
        let start = position(offsets[0]);
        let end = position(offsets[offsets.len() - 1]);
        let shift = self.bytes.len() as i64 - start as i64;
        self.offsets.extend(offsets[1..].iter().map(|&offset| position(offset) as i64 + shift));
        self.bytes.extend_from_slice(&bytes[start..end]);
    }

    /// The offsets of `rows`, `width` bytes each, with the first at `base`.
    pub(super) fn put_offsets(&self, rows: Range<usize>, base: usize, width: usize, out: &mut Vec<u8>) {
        let shift = base as i64 - self.offsets[rows.start];
        let shifted = self.offsets[rows.start..=rows.end].iter().map(|offset| offset + shift);
        match width {
            4 => out.extend(shifted.flat_map(|offset| (offset as u32).to_le_bytes())),
            _ => out.extend(shifted.flat_map(i64::to_le_bytes)),
        }
    }

    /// The strings compressed, and their table of symbols. There must be at least the bytes that FSST asks for.
    pub(super) fn compressed(&self) -> Result<(Self, Bytes), String> {
        assert!(
            self.bytes.len() >= FSST_LEAST_INPUT_SIZE,
            "the table for fewer bytes says that they are not compressed"
        );
        let (_, table) = self.sample().compressed_by_codec()?;
        let (offsets, bytes) = Symbols::parse(&table).compress(&self.offsets, &self.bytes);
        Ok((Self { offsets, bytes }, table))
    }

    /// The codec chooses symbols only for what it also compresses, so it is given a small part: the strings at evenly
    /// spaced bytes, so that each counts by its length.
    fn sample(&self) -> Self {
        /// This is the golden ratio, whose multiples fall evenly however many are taken.
        const STEP: u64 = 0x9e37_79b9_7f4a_7c15;
        const LONGEST_SAMPLED_BYTES: usize = 512;
        let sample_bytes = (self.bytes.len() / 16).clamp(FSST_LEAST_INPUT_SIZE, 4 * FSST_LEAST_INPUT_SIZE);
        let mut sample = Self::default();
        let mut share = 0u64;
        while sample.bytes.len() < sample_bytes {
            share = share.wrapping_add(STEP);
            let position = ((u128::from(share) * self.bytes.len() as u128) >> u64::BITS) as usize;
            let row = self.offsets.partition_point(|&offset| offset as usize <= position) - 1;
            let piece = (position - self.offsets[row] as usize) / LONGEST_SAMPLED_BYTES;
            sample.push(self.get(row).chunks(LONGEST_SAMPLED_BYTES).nth(piece).expect("the byte is in this string"));
        }
        sample
    }

    fn compressed_by_codec(&self) -> Result<(Self, Bytes), String> {
        let mut symbols = vec![0; FSST_SYMBOL_TABLE_SIZE];
        let mut out = Self { offsets: vec![0; 2 * self.offsets.len()], bytes: vec![0; 2 * self.bytes.len()] };
        catch_panics(|| {
            fsst::fsst::compress(&mut symbols, &self.bytes, &self.offsets, &mut out.bytes, &mut out.offsets)
        })?;
        out.offsets.truncate(self.offsets.len());
        Ok((out, symbols.into()))
    }

    pub(super) fn decompressed(&self, symbols: &[u8]) -> Result<Self, String> {
        let mut out = Self { offsets: vec![0; self.offsets.len()], bytes: vec![0; 8 * self.bytes.len()] };
        catch_panics(|| fsst::fsst::decompress(symbols, &self.bytes, &self.offsets, &mut out.bytes, &mut out.offsets))?;
        out.truncate(self.len());
        Ok(out)
    }
}

/// Compares strings that are mostly a few bytes long, for which a call of `memcmp` costs more than the comparison.
pub(super) fn are_equal(a: &[u8], b: &[u8]) -> bool {
    fn by_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
    }
    match a.len() {
        length if length != b.len() => false,
        0 => true,
        1 => a[0] == b[0],
        2..4 => by_ends::<2>(a, b),
        4..8 => by_ends::<4>(a, b),
        8..=16 => by_ends::<8>(a, b),
        _ => a == b,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rand::{Rng, SeedableRng};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 40, ..Default::default() })]

        #[test]
        fn the_codec_reads_what_we_compress_and_would_not_have_made_it_much_smaller(
            words in prop::collection::vec(prop::collection::vec(prop::sample::select(vec![0u8, 1, 97, 98, 255]), 1..12), 1..60),
            most_words in prop::sample::select(vec![2, 9, 300, 40_000]),
            noise in prop::sample::select(vec![0.0, 0.1, 1.0]),
            seed: u64,
        ) {
            let mut rng = rand::rngs::StdRng::seed_from_u64(seed);
            let mut strings = Strings::default();
            while strings.bytes.len() < 2 * FSST_LEAST_INPUT_SIZE {
                let count = rng.random_range(0..most_words);
                let word = |_| if rng.random_bool(noise) { vec![rng.random()] } else { words[rng.random_range(0..words.len())].clone() };
                strings.push(&Vec::from_iter((0..count).flat_map(word)));
            }
            strings.push(&[]);
            let (compressed, table) = strings.compressed().unwrap();
            let back = compressed.decompressed(&table).unwrap();
            prop_assert!(back.offsets == strings.offsets && back.bytes == strings.bytes);
            let (by_codec, table) = strings.compressed_by_codec().unwrap();
            let (_, ours) = Symbols::parse(&table).compress(&strings.offsets, &strings.bytes);
            prop_assert!(ours.len() <= by_codec.bytes.len() * 102 / 100, "{} > {}", ours.len(), by_codec.bytes.len());
        }
    }

    #[test]
    fn strings_that_differ_in_any_byte_or_in_length_are_not_equal() {
        for length in 0..20 {
            let string = vec![7; length];
            assert!(are_equal(&string, &string.clone()) && !are_equal(&string, &vec![7; length + 1]));
            for position in 0..length {
                let mut other = string.clone();
                other[position] = 8;
                assert!(!are_equal(&string, &other));
            }
        }
    }
}
