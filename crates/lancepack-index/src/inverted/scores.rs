//! The upper bounds that let a search skip blocks. They depend on the documents that are left.

use super::blocks::put_varint;

/// The two parameters of BM25, as Lance sets them.
const K1: f32 = 1.2;
const B: f32 = 0.75;
/// Frequencies below this are looked up directly.
const COMMON: usize = 32;

/// BM25 for one token in one partition.
#[derive(Clone, Copy)]
pub(super) struct Scorer {
    weight: f32,
    average_length: f32,
}

impl Scorer {
    pub(super) fn new(with_token: usize, documents: u32, total_tokens: u64) -> Self {
        let with_token = with_token as f32;
        let documents = documents as f32;
        let rarity = ((documents - with_token + 0.5) / (with_token + 0.5) + 1.0).ln();
        Self { weight: rarity * (K1 + 1.0), average_length: total_tokens as f32 / documents }
    }

    pub(super) fn best(self, frontier: &[(u32, u32)]) -> f32 {
        let score = |&(frequency, length): &(u32, u32)| {
            frequency as f32 / (frequency as f32 + K1 * (1.0 - B + B * length as f32 / self.average_length))
        };
        frontier.iter().map(score).fold(f32::MIN, f32::max) * self.weight
    }
}

/// The pairs of a frequency and a document length that no other pair beats in both, by ascending frequency.
pub(super) fn frontier(pairs: impl Iterator<Item = (u32, u32)>, out: &mut Vec<(u32, u32)>) {
    let mut shortest = [u32::MAX; COMMON];
    let mut seen = 0u32;
    out.clear();
    for (frequency, length) in pairs {
        match shortest.get_mut(frequency as usize) {
            Some(shortest) => {
                *shortest = length.min(*shortest);
                seen |= 1 << frequency;
            }
            None => out.push((frequency, length)),
        }
    }
    out.sort_unstable_by_key(|&(frequency, length)| (std::cmp::Reverse(frequency), length));
    out.extend((0..32 - seen.leading_zeros()).rev().map(|frequency| (frequency, shortest[frequency as usize])));
    let mut best = u32::MAX;
    out.retain(|&(_, length)| {
        let beats = length < best;
        best = best.min(length);
        beats
    });
    out.reverse();
}

/// A length as a float of one byte, with three bits after the leading one.
fn quantise(length: u32) -> u8 {
    match (32 - length.leading_zeros()).checked_sub(4) {
        None => length as u8,
        Some(shift) => (length >> shift) as u8 & 7 | (shift as u8 + 1) << 3,
    }
}

/// Appends an impact: a block's last document, and then its frontier with the lengths quantised, as differences.
pub(super) fn put_impact(out: &mut Vec<u8>, last_document: u32, frontier: &[(u32, u32)]) {
    let steps = || frontier.chunk_by(|a, b| quantise(a.1) == quantise(b.1)).map(|same| same[same.len() - 1]);
    put_varint(out, last_document.into());
    put_varint(out, steps().count() as u64);
    let mut before = (0, 0);
    for (frequency, length) in steps() {
        let rise = quantise(length) - before.1;
        put_varint(out, u64::from(frequency.saturating_sub(before.0 + 1)) << 1 | u64::from(rise != 1));
        out.extend((rise != 1).then_some(rise));
        before = (frequency, quantise(length));
    }
}
