//! Makes sure that the latest version is whole before the versions that could stand in for it are removed.

use std::collections::HashSet;

use lancepack_rows::FragmentId;
use lancepack_store::Workers;
use lancepack_table::{Fragment, IndexSegment, Snapshot};
use uuid::Uuid;

use crate::verify::{Checker, check_parts};
use crate::{Error, Result};

/// The parts of the latest version that every expired version has too.
///
/// Damage to such a part is in every expired version too, so removing those versions loses nothing. So only the other
/// parts are checked, and the cost follows what has changed.
pub(super) struct UnchangedParts {
    latest: Snapshot,
    fragments: HashSet<FragmentId>,
    segments: HashSet<Uuid>,
}

impl UnchangedParts {
    pub(super) fn all_of(latest: &Snapshot) -> Self {
        Self {
            latest: latest.clone(),
            fragments: latest.fragments().iter().map(Fragment::id).collect(),
            segments: latest.segments().iter().map(IndexSegment::uuid).collect(),
        }
    }

    pub(super) fn intersect(&mut self, other: &Self) {
        self.fragments.retain(|id| other.fragments.contains(id));
        self.segments.retain(|uuid| other.segments.contains(uuid));
    }

    /// Keeps only the parts that `expired` has too.
    pub(super) fn narrow_to(&mut self, expired: &Snapshot) {
        let has_same_files = |(old, new): (&Fragment, &Fragment)| old == new || old.files().eq(new.files());
        self.fragments.retain(|&id| expired.fragment(id).zip(self.latest.fragment(id)).is_some_and(has_same_files));
        self.segments.retain(|&uuid| expired.segments().iter().any(|segment| segment.uuid() == uuid));
    }
}

/// Fails if a file is missing or damaged which the latest version has and some expired version lacks.
pub(super) async fn check_latest_is_whole(workers: &Workers, unchanged: UnchangedParts) -> Result<()> {
    workers.start_stage("checking the latest version", 0)?;
    let latest = &unchanged.latest;
    let checker = Checker { snapshot: latest.clone(), deep: false, workers: workers.clone() };
    let fragments = latest.fragments().iter().map(|each| (each.clone(), !unchanged.fragments.contains(&each.id())));
    let segments = latest.segments().iter().filter(|segment| !unchanged.segments.contains(&segment.uuid()));
    match check_parts(workers, &checker, fragments.collect(), segments.collect()).await?.into_iter().next() {
        Some(finding) => Err(Error::LatestDamaged { version: latest.version(), source: finding.into() }),
        None => Ok(()),
    }
}
