//! Makes sure that the latest version is whole before the versions that could stand in for it are removed.

use std::collections::HashSet;

use lancepack_fragment::FragmentId;
use lancepack_table::{Fragment, IndexSegment, Snapshot};
use uuid::Uuid;

use crate::verify::{Findings, check_fragment, check_index_files};
use crate::{Engine, Error, Result};

/// The parts of the latest version that every expired version has too.
///
/// If one of these is damaged, so is every expired version, and removing those loses nothing. So only the other parts
/// are checked, and the cost follows what has changed.
pub(super) struct Shared {
    latest: Snapshot,
    fragments: HashSet<FragmentId>,
    segments: HashSet<Uuid>,
}

impl Shared {
    pub(super) fn all_of(latest: &Snapshot) -> Self {
        Self {
            latest: latest.clone(),
            fragments: latest.fragments().iter().map(Fragment::id).collect(),
            segments: latest.segments().iter().map(IndexSegment::uuid).collect(),
        }
    }

    pub(super) fn narrow_to(&mut self, expired: &Snapshot) {
        let has_same_files = |(old, new): (&Fragment, &Fragment)| old == new || old.files().eq(new.files());
        self.fragments.retain(|&id| expired.fragment(id).zip(self.latest.fragment(id)).is_some_and(has_same_files));
        self.segments.retain(|&uuid| expired.segments().iter().any(|segment| segment.uuid() == uuid));
    }
}

impl Engine {
    /// Fails if a file is missing or damaged that the latest version has, and some expired version does without.
    pub(super) async fn check_latest_is_whole(&self, shared: Shared) -> Result<()> {
        self.enter("checking the latest version", 0)?;
        let latest = &shared.latest;
        let fragments =
            latest.fragments().iter().map(|fragment| (fragment.clone(), shared.fragments.contains(&fragment.id())));
        // The oldest writers recorded row counts that files need not agree with.
        let has_row_counts = latest.check_readable().is_ok();
        let (read, workers) = (latest.clone(), self.workers.clone());
        let check = move |(fragment, is_shared): (Fragment, bool)| {
            let (snapshot, workers) = (read.clone(), workers.clone());
            async move {
                let mut findings = Findings::default();
                match (has_row_counts, is_shared) {
                    (true, false) => return check_fragment(snapshot, fragment, false, workers).await,
                    (true, true) => drop(findings.note(snapshot.deletions(&fragment).await)?),
                    (false, false) => {
                        for file in snapshot.files_of(&fragment)?.files {
                            findings.note(file.directory.size(&file.path).await)?;
                        }
                    }
                    (false, true) => {}
                }
                Ok(findings)
            }
        };
        let mut findings: Findings =
            self.for_each(latest.table().store(), fragments.collect(), check).await?.into_iter().collect();
        for segment in latest.segments() {
            if !shared.segments.contains(&segment.uuid()) {
                check_index_files(latest, segment, false, &self.workers, &mut findings).await?;
            }
        }
        match findings.into_problems().into_iter().next() {
            Some(cause) => Err(Error::LatestDamaged { version: latest.version(), cause }),
            None => Ok(()),
        }
    }
}
