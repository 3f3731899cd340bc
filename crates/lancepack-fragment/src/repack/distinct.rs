//! Finds out whether a page has few enough distinct values for a dictionary, and makes one.

use std::hash::Hash;

pub(super) const MOST_DICTIONARY_ENTRIES: usize = 100_000;

/// Guesses the number of distinct values from how often a sample of them repeats itself.
pub(super) fn estimate_distinct<T: Hash + Eq>(count: usize, value: impl Fn(usize) -> T) -> usize {
    const SAMPLE: usize = 2048;
    let sample = SAMPLE.min(count);
    let distinct = (0..sample).map(|at| value(at * count / sample)).collect::<foldhash::HashSet<_>>().len();
    match sample - distinct {
        _ if sample == count => distinct,
        0 => count,
        // Drawing n times from d values repeats about n² / 2d times.
        repeats if repeats < sample / 2 => (sample * sample / (2 * repeats)).min(count),
        _ => distinct,
    }
}

/// The distinct values and each value's index among them, if that is clearly smaller than `plain_bytes`.
pub(super) fn dictionary<T: Copy + Hash + Eq>(
    values: &[T],
    plain_bytes: impl FnOnce() -> usize,
) -> Option<(Vec<T>, Vec<u32>)> {
    let estimate = estimate_distinct(values.len(), |at| values[at]);
    let plain_bytes = (estimate <= MOST_DICTIONARY_ENTRIES).then(plain_bytes)?;
    let is_worthwhile = |distinct: usize| {
        let index_bits = distinct.next_power_of_two().ilog2() as usize;
        distinct <= MOST_DICTIONARY_ENTRIES
            && values.len() * index_bits / 8 + distinct * size_of::<T>() < plain_bytes / 10 * 9
    };
    is_worthwhile(estimate).then_some(())?;
    let mut index_of = foldhash::HashMap::default();
    let mut entries = Vec::new();
    let mut indices = Vec::with_capacity(values.len());
    for block in values.chunks(1024) {
        indices.extend(block.iter().map(|&value| {
            *index_of.entry(value).or_insert_with(|| {
                entries.push(value);
                entries.len() as u32 - 1
            })
        }));
        is_worthwhile(entries.len()).then_some(())?;
    }
    Some((entries, indices))
}

/// The value under a null is arbitrary. Repeating the one before it keeps runs long and bit widths small.
pub(super) fn repeat_over_nulls<T: Copy + Default>(values: &mut [T], definition: &[u8]) {
    let mut previous = T::default();
    for (value, &level) in values.iter_mut().zip(definition) {
        previous = std::hint::select_unpredictable(level == 0, *value, previous);
        *value = previous;
    }
}
