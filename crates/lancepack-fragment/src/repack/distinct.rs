//! Tells cheaply whether a page has few enough distinct values for a dictionary.

pub(super) const MOST_DICTIONARY_ENTRIES: usize = 100_000;

/// Guesses the number of distinct values from how often a sample of them repeats itself.
pub(super) fn estimate_distinct<T: std::hash::Hash + Eq>(count: usize, value: impl Fn(usize) -> T) -> usize {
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
