//! Finds the segments that have entries for rows which another segment of their index covers, or is about to.
//!
//! When a column is rewritten in place, Lance takes the fragment out of a segment's coverage and leaves its entries in
//! the segment's files. Once another segment covers the fragment, a search may believe the old entries again. So the
//! old segment is written anew, without them, in the same commit.
//!
//! A row that moves to a newer fragment leaves an entry too. Lance ignores such an entry, even if the row keeps a
//! stable id.
//!
//! A zone map that misleads Lance is found and written anew in the same way.

use std::collections::HashSet;

use lancepack_core::ErrorKind;
use lancepack_index::{IndexKind, SegmentReader, has_misleading_zones};
use lancepack_plan::SegmentTask;
use lancepack_store::Workers;
use lancepack_table::{Error as TableError, Fragment, IndexSegment, Snapshot, Version};
use roaring::{RoaringBitmap, RoaringTreemap};

use crate::Result;
use crate::context::Context;

/// At most this many earlier manifests are read in the attempt to avoid reading a segment's entries.
const MOST_PROBES: usize = 8;

/// Adds a task for each segment that would have stale entries after `tasks`, in the indices that `is_wanted` accepts.
pub(crate) async fn add_tasks_for_stale_entries(
    context: &Context,
    snapshot: &Snapshot,
    tasks: &mut Vec<SegmentTask>,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<()> {
    let mut probes = Vec::new();
    for (name, segments) in snapshot.indices() {
        if !is_wanted(name) {
            continue;
        }
        let own_tasks = Vec::from_iter(tasks.iter().filter(|task| task.index == name));
        let doubtful = doubtful_fragments(&segments, &own_tasks);
        let replaced: HashSet<_> = own_tasks.iter().flat_map(|task| task.replaces.clone()).collect();
        for segment in segments {
            let others = &doubtful - segment.coverage();
            let others = Vec::from_iter(snapshot.fragments().iter().filter(|each| others.contains(each.id().0)));
            if replaced.contains(&segment.uuid()) || context.is_damaged(segment) {
                continue;
            }
            let mut is_wrong = has_misleading_zones(snapshot, segment).await?;
            if !is_wrong && !others.is_empty() {
                let kind = context.kind_of(snapshot, segment).await?;
                is_wrong = kind.is_remappable()
                    && !is_older_than(snapshot, segment, &others, &mut probes).await?
                    && has_entries_for(snapshot, segment, &kind, &others, &context.workers).await?;
            }
            if is_wrong && context.kind_of(snapshot, segment).await?.is_remappable() {
                tasks.push(SegmentTask::new(snapshot, segment, &[segment], &RoaringBitmap::new()));
            }
        }
    }
    Ok(())
}

/// The fragments that came, or will come, into an index since it was last known to have no stale entries in use.
fn doubtful_fragments(segments: &[&IndexSegment], tasks: &[&SegmentTask]) -> RoaringBitmap {
    let coverage =
        |segments: &[&IndexSegment]| segments.iter().fold(RoaringBitmap::new(), |all, each| all | each.coverage());
    let last_checked = segments.iter().rposition(|segment| segment.rules_out_stale_entries()).unwrap_or(0);
    let (checked, later) = segments.split_at(last_checked + 1);
    let read: RoaringBitmap = tasks.iter().flat_map(|task| &task.fragments).map(|id| id.0).collect();
    (coverage(later) | read) - coverage(checked)
}

/// The ids of the fragments whose addresses stand for rows of `fragments`.
fn source_ids(snapshot: &Snapshot, fragments: &[&Fragment]) -> RoaringBitmap {
    snapshot.with_deferred_sources(fragments.iter().map(|fragment| fragment.id().0).collect())
}

/// Whether a segment has an entry for a row of `fragments`. It reads the id of every entry.
pub(crate) async fn has_entries_for(
    snapshot: &Snapshot,
    segment: &IndexSegment,
    kind: &IndexKind,
    fragments: &[&Fragment],
    workers: &Workers,
) -> Result<bool> {
    let indexed: RoaringTreemap = SegmentReader::new(snapshot, segment, kind)?.indexed_ids(workers).await?;
    if kind.stores_addresses() {
        let ids = source_ids(snapshot, fragments);
        return Ok(indexed.bitmaps().any(|(fragment, _)| ids.contains(fragment)));
    }
    for &fragment in fragments {
        let ids = snapshot.row_ids(fragment).await?;
        if !ids.iter().any(|id| indexed.contains(id.0)) {
            continue;
        }
        if ids.live(&snapshot.deletions(fragment).await?).any(|(_, id)| indexed.contains(id.0)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// What an earlier version shows.
struct Probe {
    version: Version,
    next_fragment_id: u64,
    /// The version's index segments, or none if the version is gone.
    segments: HashSet<uuid::Uuid>,
}

/// Whether the segment is older than `fragments`: some version had the segment before their ids were given out.
///
/// Such a segment cannot have entries for `fragments`, so a run with a few new rows need not read a large segment.
/// `probes` are the versions that have been read so far.
async fn is_older_than(
    snapshot: &Snapshot,
    segment: &IndexSegment,
    fragments: &[&Fragment],
    probes: &mut Vec<Probe>,
) -> Result<bool> {
    let first_id = source_ids(snapshot, fragments).min().map_or(u64::MAX, u64::from);
    let has_rows = |probe: &Probe| first_id < probe.next_fragment_id;
    loop {
        // Such a version comes after those without the segment, and before those with the rows.
        let (mut after, mut before) = (0, snapshot.version().0);
        for probe in probes.iter() {
            match (probe.segments.contains(&segment.uuid()), has_rows(probe)) {
                (true, false) => return Ok(true),
                (false, true) => return Ok(false),
                (true, true) => before = before.min(probe.version.0),
                (false, false) => after = after.max(probe.version.0),
            }
        }
        if before <= after + 1 || probes.len() == MOST_PROBES {
            return Ok(false);
        }
        // Most commits add one fragment, which gives the first guess. Each later guess goes twice as far back.
        let distance = (fragments.len() as u64).max(snapshot.version().0 - before);
        let guess = before.checked_sub(distance).filter(|&guess| guess > after).unwrap_or(after.midpoint(before));
        probes.push(Probe::read(snapshot, Version(guess)).await?);
    }
}

impl Probe {
    async fn read(latest: &Snapshot, version: Version) -> Result<Self> {
        let earlier = match latest.table().at_like(version, Some(latest)).await {
            Err(error)
                if matches!(error, TableError::NoSuchVersion { .. })
                    || [ErrorKind::Damaged, ErrorKind::Unsupported].contains(&error.kind()) =>
            {
                return Ok(Self { version, next_fragment_id: 0, segments: HashSet::new() });
            }
            earlier => earlier?,
        };
        Ok(Self {
            version,
            next_fragment_id: earlier.max_fragment_id().map_or(0, |last| u64::from(last) + 1),
            segments: earlier.segments().iter().map(IndexSegment::uuid).collect(),
        })
    }
}
