//! Which segments of an index to merge, and which of them takes the new rows.
//!
//! Each segment costs every query something, and each merge costs the size of what it merges. So a segment is left
//! alone until the smaller ones together are a good part of its size. Then an index has a few segments of very
//! different sizes, and the work for a new row does not grow with the table.

use lancepack_table::{Fragment, IndexSegment, Metadata};
use roaring::RoaringBitmap;

use crate::tiers::{Tiered, merge_in_tiers};
use crate::{Error, ModelWork, Result, SegmentTask};

/// A segment merges once it has at most this many times the rows of all smaller ones.
const TIER_RATIO: f64 = 8.0;
/// Linking a row into a graph costs far more than carrying it over, and more in a larger graph. So a graph segment
/// merges only with segments of nearly its own size.
const GRAPH_TIER_RATIO: f64 = 1.5;
/// A segment below both of these always merges, since writing it again costs next to nothing.
const SMALL_ROWS: u64 = 16_384;
const SMALL_BYTES: u64 = 2 << 20;
/// Full text has a list to encode for each distinct word, which takes about eight times as long for each byte.
const SMALL_TEXT_BYTES: u64 = SMALL_BYTES / 8;

/// Which indices to bring up to date, and how.
#[derive(Debug, Clone, Default, PartialEq, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct IndexOptions {
    /// The names of the indices. `None` stands for all of them, and an empty list for none.
    pub names: Option<Vec<String>>,
    /// Trains vector indices afresh.
    pub retrain: bool,
    /// Packs new rows into segments of at most this many, which can be built side by side, and merges none beyond it.
    /// A fragment is never split.
    pub max_rows_per_segment: Option<u64>,
    /// Merges the new rows with this many of the newest segments, instead of merging in tiers. With 0 the new rows get
    /// their own segment.
    pub num_indices_to_merge: Option<u64>,
    /// Only merges the newest segments of each vector index, as many as have at most this many rows together, deleted
    /// ones included. New rows stay unindexed.
    pub max_rows_to_consolidate: Option<u64>,
}

impl IndexOptions {
    /// Whether the options ask for the index `name`.
    pub fn includes(&self, name: &str) -> bool {
        self.names.as_ref().is_none_or(|names| names.iter().any(|named| named == name))
    }

    /// Fails if the options are impossible.
    pub fn check(&self) -> Result<()> {
        let limits = [
            ("max_rows_per_segment", self.max_rows_per_segment),
            ("max_rows_to_consolidate", self.max_rows_to_consolidate),
        ];
        if let Some((option, _)) = limits.iter().find(|(_, limit)| *limit == Some(0)) {
            return Err(Error::BadOption { option: (*option).into(), value: "0".into(), expected: "above zero" });
        }
        let others = [
            ("retrain", self.retrain),
            ("num_indices_to_merge", self.num_indices_to_merge.is_some()),
            ("max_rows_per_segment", self.max_rows_per_segment.is_some()),
        ];
        match others.into_iter().find(|(_, is_given)| *is_given && self.max_rows_to_consolidate.is_some()) {
            Some((second, _)) => Err(Error::ConflictingOptions { first: "max_rows_to_consolidate", second }),
            None => Ok(()),
        }
    }
}

/// What the files of an index say, and its manifest does not. The default suits any scalar index.
#[derive(Debug, Clone, Copy, Default)]
pub struct IndexSurvey {
    /// Whether the index links its vectors in HNSW graphs.
    pub is_graph: bool,
    /// Whether the index is a full-text index.
    pub is_text: bool,
    /// The work that a vector index's model needs. It is done only together with other work on the index.
    pub model: ModelWork,
    /// The most rows that a segment can have.
    pub max_rows: Option<u64>,
}

/// Segments and new fragments that will be one segment.
#[derive(Debug, Default)]
struct Part {
    rows: u64,
    is_small: bool,
    /// Positions among the index's segments.
    segments: Vec<usize>,
    added: RoaringBitmap,
}

impl Part {
    fn joined(parts: impl Iterator<Item = Self>) -> Self {
        parts.fold(Self::default(), |all, part| Self {
            rows: all.rows + part.rows,
            is_small: false,
            segments: [all.segments, part.segments].concat(),
            added: all.added | part.added,
        })
    }

    fn is_work(&self) -> bool {
        self.segments.len() > 1 || !self.added.is_empty()
    }
}

impl Tiered for Part {
    fn rows(&self) -> u64 {
        self.rows
    }

    fn is_small(&self) -> bool {
        self.is_small
    }

    fn merged(parts: Vec<Self>) -> Self {
        let merged = Self::joined(parts.into_iter());
        // The merged size is unknown until it is written. Assume small, so that a second run finds nothing to merge.
        Self { is_small: merged.rows < SMALL_ROWS, ..merged }
    }
}

fn merge_up_to(max_rows: u64, parts: Vec<Part>, ratio: f64) -> Vec<Part> {
    merge_in_tiers(parts, ratio, |parts| parts.iter().map(|part| part.rows).sum::<u64>() <= max_rows)
}

/// Merges the new rows and the segments from position `first` on, as far as `max_rows` allows.
fn merge_newest(max_rows: u64, parts: Vec<Part>, first: usize) -> Vec<Part> {
    let is_new = |part: &Part| part.segments.iter().all(|&position| position >= first);
    let (newest, older): (Vec<_>, Vec<_>) = parts.into_iter().partition(is_new);
    let newest = newest.into_iter().map(|part| Part { is_small: true, ..part }).collect();
    merge_up_to(max_rows, newest, 0.0).into_iter().chain(older).collect()
}

/// The task that merges the newest segments within `max_rows`, if that is two or more.
fn consolidate(table: &Metadata, segments: &[&IndexSegment], max_rows: u64) -> Option<SegmentTask> {
    let mut total = 0;
    let fits = |segment: &&&IndexSegment| {
        let covered = table.fragments().iter().filter(|fragment| segment.covers(fragment.id()));
        total += covered.map(|fragment| u64::from(fragment.physical_rows())).sum::<u64>();
        total <= max_rows
    };
    let newest = Vec::from_iter(segments.iter().rev().take_while(fits).copied());
    (newest.len() > 1).then(|| SegmentTask::new(table, newest[0], &newest, &RoaringBitmap::new()))
}

/// Packs whole fragments, in their order, into parts of at most `max_rows`.
fn pack<'a>(fragments: impl Iterator<Item = &'a Fragment>, max_rows: u64) -> Vec<Part> {
    let mut parts: Vec<Part> = Vec::new();
    for fragment in fragments {
        let rows = u64::from(fragment.live_rows());
        if parts.last().is_none_or(|last| last.rows + rows > max_rows) {
            parts.push(Part::default());
        }
        let last = parts.last_mut().expect("one was pushed");
        last.rows += rows;
        last.is_small = last.rows < SMALL_ROWS;
        last.added.insert(fragment.id().0);
    }
    parts.retain(|part| part.rows > 0);
    parts
}

/// The ids of the fragments that each segment of a new index covers. A segment has at most `max_rows`, or else enough
/// rows to give each of `machines` one segment.
pub fn plan_new_index(table: &Metadata, max_rows: Option<u64>, machines: usize) -> Vec<RoaringBitmap> {
    let largest = table.fragments().iter().map(|fragment| u64::from(fragment.live_rows())).max().unwrap_or(0);
    let share = table.live_rows().div_ceil(machines.max(1) as u64).max(SMALL_ROWS);
    let max_rows = max_rows.unwrap_or(share + largest.saturating_sub(1));
    pack(table.fragments().iter(), max_rows).into_iter().map(|part| part.added).collect()
}

/// The tasks that bring one index up to date. Reads nothing, and the same arguments give the same tasks.
///
/// With `retrain`, the one task trains the whole index afresh, even if it has no new rows.
pub fn plan_segments(table: &Metadata, name: &str, survey: &IndexSurvey, options: &IndexOptions) -> Vec<SegmentTask> {
    let segments: Vec<&IndexSegment> = table.segments().iter().filter(|segment| segment.name() == name).collect();
    if let Some(max_rows) = options.max_rows_to_consolidate {
        return Vec::from_iter(consolidate(table, &segments, max_rows));
    }
    let rows: Vec<u64> = segments.iter().map(|segment| table.live_rows_under(segment)).collect();
    let max_rows = [survey.max_rows, options.max_rows_per_segment].into_iter().flatten().min().unwrap_or(u64::MAX);
    let is_new = |fragment: &&Fragment| !segments.iter().any(|segment| segment.covers(fragment.id()));
    let mut parts = pack(table.fragments().iter().filter(is_new), max_rows);
    for (position, (segment, &rows)) in segments.iter().zip(&rows).enumerate() {
        let bytes = segment.files().map(|(_, size)| size).fold(0, u64::saturating_add);
        parts.push(Part {
            rows,
            is_small: rows < SMALL_ROWS && bytes < if survey.is_text { SMALL_TEXT_BYTES } else { SMALL_BYTES },
            segments: vec![position],
            ..Default::default()
        });
    }
    let mut parts = match options.num_indices_to_merge {
        Some(count) => merge_newest(max_rows, parts, segments.len().saturating_sub(count as usize)),
        None => merge_up_to(max_rows, parts, if survey.is_graph { GRAPH_TIER_RATIO } else { TIER_RATIO }),
    };
    let model = match survey.model {
        _ if options.retrain => ModelWork::Retrain,
        // Rebalancing would merge every segment.
        ModelWork::Rebalance if options.num_indices_to_merge.is_some() => ModelWork::Keep,
        model => model,
    };
    if segments.is_empty() || !(options.retrain || parts.iter().any(Part::is_work)) {
        return Vec::new();
    }
    if model != ModelWork::Keep {
        parts = vec![Part::joined(parts.into_iter())];
    }
    let is_whole = parts.len() == 1;
    let task = |part: &Part| {
        let largest = part.segments.iter().copied().max_by_key(|&position| rows[position]);
        let template =
            largest.or((0..segments.len()).max_by_key(|&position| rows[position])).expect("there is a segment");
        let replaced: Vec<_> = part.segments.iter().map(|&position| segments[position]).collect();
        let mut task = SegmentTask::new(table, segments[template], &replaced, &part.added);
        task.model = if is_whole && model == ModelWork::Keep { ModelWork::Rebalance } else { model };
        task
    };
    parts.iter().filter(|part| is_whole || part.is_work()).map(task).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn merged(sizes: &[u64], max_rows: u64) -> Vec<Part> {
        let part = |(position, &rows): (usize, &u64)| Part {
            rows,
            is_small: rows < SMALL_ROWS,
            segments: vec![position],
            ..Default::default()
        };
        merge_up_to(max_rows, sizes.iter().enumerate().map(part).collect(), TIER_RATIO)
    }

    #[test]
    fn a_long_trickle_keeps_few_segments_and_never_rewrites_the_large_one() {
        let mut sizes = vec![100_000_000];
        let mut written = 0;
        for _ in 0..5000 {
            sizes.push(1000);
            let parts = merged(&sizes, u64::MAX);
            written += parts.iter().filter(|part| part.is_work()).map(|part| part.rows).sum::<u64>();
            sizes = parts.iter().map(|part| part.rows).collect();
            assert!(sizes.len() <= 5);
        }
        assert!(written < 40 * 5_000_000 && sizes.contains(&100_000_000), "{written}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_merge_passes_the_limit_and_a_second_finds_nothing(
            sizes in prop::collection::vec((0..50u64, 1..6u32).prop_map(|(rows, scale)| rows * 10u64.pow(scale)), 1..12),
            max_rows in prop::sample::select(vec![30_000, 1_000_000, u64::MAX]),
        ) {
            let parts = merged(&sizes, max_rows);
            prop_assert_eq!(parts.iter().map(|part| part.segments.len()).sum::<usize>(), sizes.len());
            prop_assert!(parts.iter().all(|part| !part.is_work() || part.rows <= max_rows));
            prop_assert!(!merged(&Vec::from_iter(parts.iter().map(|part| part.rows)), max_rows).iter().any(Part::is_work));
        }
    }
}
