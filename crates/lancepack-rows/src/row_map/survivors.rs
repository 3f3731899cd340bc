//! Renumbers a sequence that some items are dropped from.

use std::ops::Range;

use roaring::RoaringBitmap;

/// Gives each item that survives its new position, in constant time or nearly.
///
/// The items are usually the rows of a fragment, but an index numbers its documents and tokens in the same way.
#[derive(Debug)]
pub struct Survivors(Dropped);

#[derive(Debug)]
enum Dropped {
    /// The dropped offsets, where that takes less room than a bit for each item.
    Sparse(Vec<u32>),
    /// A bit for each item, and for each word the number of bits that are set before it.
    Dense { words: Vec<u64>, ranks: Vec<u32> },
}

impl Survivors {
    /// Every item survives, except those at the offsets `dropped`.
    pub fn without(dropped: &RoaringBitmap) -> Self {
        let span = dropped.max().map_or(0, |last| last as usize + 1);
        if dropped.len() as usize * 256 <= span {
            return Self(Dropped::Sparse(dropped.iter().collect()));
        }
        let mut words = vec![0u64; span.div_ceil(64)];
        dropped.iter().for_each(|offset| words[offset as usize / 64] |= 1 << (offset % 64));
        let mut ranks = Vec::with_capacity(words.len() + 1);
        ranks.push(0);
        words.iter().for_each(|word| ranks.push(ranks[ranks.len() - 1] + word.count_ones()));
        Self(Dropped::Dense { words, ranks })
    }

    /// How many survivors come before the item at `offset`, unless that item is dropped.
    #[inline]
    pub fn position(&self, offset: u32) -> Option<u32> {
        let (position, is_dropped) = self.locate(offset);
        (!is_dropped).then_some(position)
    }

    /// How many survivors come before the item at `offset`, and whether it is dropped. With many dropped items a branch
    /// would be unpredictable, so there is none.
    #[inline]
    pub(super) fn locate(&self, offset: u32) -> (u32, bool) {
        let (dropped_before, is_dropped) = match &self.0 {
            Dropped::Sparse(offsets) => {
                let found = offsets.binary_search(&offset);
                (found.unwrap_or_else(|before| before) as u32, found.is_ok())
            }
            Dropped::Dense { words, ranks } => {
                let index = words.len().min(offset as usize / 64);
                let word = words.get(index).copied().unwrap_or(0);
                let bit = 1 << (offset % 64);
                (ranks[index] + (word & (bit - 1)).count_ones(), word & bit != 0)
            }
        };
        (offset - dropped_before, is_dropped)
    }

    /// The runs of dropped offsets, in ascending order.
    pub(super) fn dropped_runs(&self) -> Box<dyn Iterator<Item = Range<u64>> + '_> {
        let words = match &self.0 {
            Dropped::Sparse(offsets) => {
                let runs = offsets.chunk_by(|a, b| a + 1 == *b);
                return Box::new(runs.map(|run| run[0].into()..u64::from(run[0]) + run.len() as u64));
            }
            Dropped::Dense { words, .. } => words,
        };
        // Finds the first bit from `from` on that is set once the words are flipped by `flip`.
        let find = |from: u64, flip: u64| {
            let first = (words.get(from as usize / 64)? ^ flip) & (u64::MAX << (from % 64));
            let rest = words[from as usize / 64 + 1..].iter().map(|word| word ^ flip);
            let (skipped, word) = [first].into_iter().chain(rest).enumerate().find(|(_, word)| *word != 0)?;
            Some((from / 64 + skipped as u64) * 64 + u64::from(word.trailing_zeros()))
        };
        let mut end = 0;
        Box::new(std::iter::from_fn(move || {
            let start = find(end, 0)?;
            end = find(start, u64::MAX).unwrap_or(words.len() as u64 * 64);
            Some(start..end)
        }))
    }

    pub(super) fn size_bytes(&self) -> u64 {
        match &self.0 {
            Dropped::Sparse(offsets) => 4 * offsets.len() as u64,
            Dropped::Dense { words, .. } => 12 * words.len() as u64,
        }
    }
}
