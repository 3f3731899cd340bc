//! Computes the MinHash signature of a text, and the keys of its bands.

use lancepack_core::messages;
use lancepack_table::IndexSegment;
use prost::Message;
use twox_hash::XxHash64;

use crate::analyser::{AnalyserDetails, Analysers};
use crate::json::unwrapped;

const SEED: u64 = 42;
/// What stands between the terms of a shingle.
const SEPARATOR: &str = "\x1f";
pub(crate) const MOST_HASHES: usize = 4096;
pub(crate) const MOST_BANDS: usize = 256;

messages! {
    pub(crate) struct MinHashDetails {
        1 => hashes: u32 = [uint32],
        2 => bands: u32 = [uint32],
        3 => shingle_terms: u32 = [uint32],
        4 => analyser: Option<AnalyserDetails> = [message, optional],
    }
}

/// How many hashes the signatures of a segment have.
pub(crate) fn hash_count(segment: &IndexSegment) -> Result<usize, String> {
    Signer::of(segment, 0).map(|signer| signer.hashes())
}

/// One of the hash functions: it permutes the hashes of shingles, and shortens the smallest to 16 bits.
struct Permutation {
    multiplier: u64,
    increment: u64,
    shortener: u64,
}

pub(super) struct Signer {
    pub analysers: Analysers,
    permutations: Vec<Permutation>,
    bands: usize,
    shingle_terms: usize,
}

/// The number at `position` in the SplitMix64 sequence.
fn random(position: usize) -> u64 {
    let state = SEED.wrapping_add(0x9e37_79b9_7f4a_7c15u64.wrapping_mul(position as u64 + 1));
    let mixed = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ mixed >> 31
}

impl Signer {
    pub(super) fn of(segment: &IndexSegment, memory_bytes: u64) -> Result<Self, String> {
        let details = MinHashDetails::decode(&unwrapped(segment).0[..]).map_err(|error| error.to_string())?;
        let hashes = details.hashes as usize;
        let bands = details.bands as usize;
        if !(1..=MOST_HASHES).contains(&hashes) || bands > MOST_BANDS || !hashes.is_multiple_of(bands) {
            return Err(format!("it has {hashes} hashes in {bands} bands"));
        }
        let permutation = |n: usize| Permutation {
            multiplier: random(2 * n) | 1,
            increment: random(2 * n + 1),
            shortener: random(2 * hashes + n) | 1,
        };
        Ok(Self {
            analysers: Analysers::new(&details.analyser.unwrap_or_default().settings()?, memory_bytes)?,
            permutations: (0..hashes).map(permutation).collect(),
            bands,
            shingle_terms: details.shingle_terms.max(1) as usize,
        })
    }

    pub(super) fn hashes(&self) -> usize {
        self.permutations.len()
    }

    /// The signature of a text, unless it has no terms.
    pub(super) fn sign(&self, text: &str) -> Result<Option<Vec<u16>>, String> {
        let hash = |shingle: &[&str]| XxHash64::oneshot(SEED, shingle.join(SEPARATOR).as_bytes());
        let mut shingles = Vec::new();
        // The last terms of a piece of the text, which start the first shingles of the next piece.
        let mut last: Vec<String> = Vec::new();
        self.analysers.with(|analyser| {
            analyser.analyse(text, |all, found| {
                let new = found.iter().map(|&(term, _)| all.text(term));
                let terms = Vec::from_iter(last.iter().map(String::as_str).chain(new));
                shingles.extend(terms.windows(self.shingle_terms).map(hash));
                let kept = &terms[terms.len().saturating_sub(self.shingle_terms - 1)..];
                last = kept.iter().map(|&term| term.to_owned()).collect();
                if all.is_full() {
                    all.forget();
                }
            });
            Ok(())
        })?;
        // A short text is one shingle.
        if shingles.is_empty() && !last.is_empty() {
            shingles.push(hash(&Vec::from_iter(last.iter().map(String::as_str))));
        }
        let value = |permutation: &Permutation| {
            let permuted = shingles
                .iter()
                .map(|hash| hash.wrapping_mul(permutation.multiplier).wrapping_add(permutation.increment));
            Some((permuted.min()?.wrapping_mul(permutation.shortener) >> 48) as u16)
        };
        Ok(self.permutations.iter().map(value).collect())
    }

    /// For each band, its number above 56 bits of the hash of its values.
    pub(super) fn band_keys<'a>(&self, signature: &'a [u16]) -> impl Iterator<Item = u64> + 'a {
        (0u64..).zip(signature.chunks(self.hashes() / self.bands)).map(|(number, band)| {
            let bytes: Vec<u8> = band.iter().flat_map(|value| value.to_le_bytes()).collect();
            number << 56 | XxHash64::oneshot(SEED, &bytes) << 8 >> 8
        })
    }
}
