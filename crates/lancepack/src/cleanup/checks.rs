//! Makes sure that the latest version is whole, before a cleanup removes the older versions that could stand in for it.

use std::collections::{BTreeMap, HashMap, HashSet};

use lancepack_rows::FragmentId;
use lancepack_store::Workers;
use lancepack_table::{Fragment, IndexSegment, Snapshot, Version};
use uuid::Uuid;

use crate::files::{FileSet, read_unless_removed};
use crate::verify::{Checker, Findings, check_parts};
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

/// The data files that were written in the place of others, each with the first version that has it. A compaction
/// copies pages without decoding them, and so passes damage on unseen. Each copy is therefore decoded once, by the
/// cleanup that removes the version before it.
#[derive(Default)]
pub(super) struct Copies(HashMap<String, Version>);

impl Copies {
    /// Notes the files that `next` has and `expired` lacks, unless `next` only added rows.
    pub(super) fn add_between(&mut self, expired: &Snapshot, next: &Snapshot) {
        let changed = expired.fragments_unlike(next);
        if changed.is_empty() {
            return;
        }
        let old: HashSet<_> = changed.into_iter().flat_map(Fragment::files).map(|file| file.stored_name()).collect();
        let names = next.fragments_unlike(expired).into_iter().flat_map(Fragment::files).map(|file| file.stored_name());
        self.0.extend(names.filter(|name| !old.contains(name)).map(|name| (name, next.version())));
    }

    pub(super) fn absorb(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    /// Forgets the copies that no remaining version needs.
    pub(super) fn keep_needed(&mut self, needed: &FileSet) {
        self.0.retain(|name, _| needed.may_contain(&format!("data/{name}")));
    }
}

/// Fails unless the rows of `copies` decode from those files, or else from the files that `latest` has for them.
pub(super) async fn check_copies_decode(
    workers: &Workers,
    latest: &Snapshot,
    Copies(mut copies): Copies,
) -> Result<()> {
    if copies.is_empty() {
        return Ok(());
    }
    workers.start_stage("decoding copied rows", 0)?;
    let names = || latest.fragments().iter().flat_map(Fragment::files).map(|file| file.stored_name());
    let mut current: HashSet<_> = names().filter(|name| copies.remove(name).is_some()).collect();
    let mut replaced = BTreeMap::<Version, HashSet<String>>::new();
    copies.into_iter().for_each(|(name, version)| _ = replaced.entry(version).or_default().insert(name));
    for (version, copies) in replaced {
        let Some(snapshot) = read_unless_removed(latest.table(), version).await? else { continue };
        // These rows were copied again later, perhaps before the damage arose, so check the newer files instead.
        if !decode_files(workers, &snapshot, &copies).await?.is_empty() {
            let then: HashSet<_> =
                snapshot.fragments().iter().flat_map(Fragment::files).map(|file| file.stored_name()).collect();
            current.extend(names().filter(|name| !then.contains(name)));
        }
    }
    match decode_files(workers, latest, &current).await?.into_iter().next() {
        Some(finding) => Err(Error::LatestDamaged { version: latest.version(), source: finding.into() }),
        None => Ok(()),
    }
}

async fn decode_files(workers: &Workers, snapshot: &Snapshot, names: &HashSet<String>) -> Result<Findings> {
    let mut findings = Findings::default();
    // The oldest writers recorded row counts that files need not agree with.
    if snapshot.check_readable().is_err() {
        return Ok(findings);
    }
    let checker = Checker { snapshot: snapshot.clone(), deep: true, workers: workers.clone() };
    let mut files = Vec::new();
    for fragment in
        snapshot.fragments().iter().filter(|each| each.files().any(|file| names.contains(&file.stored_name())))
    {
        let wanted =
            snapshot.files_of(fragment)?.each_alone().into_iter().filter(|alone| names.contains(&alone.files[0].path));
        files.extend(wanted.map(|alone| (fragment.clone(), alone)));
    }
    let check = move |(fragment, file)| checker.clone().check_file(fragment, file);
    findings.extend(workers.map_reads(snapshot.table().store(), files, check).await?.into_iter().flatten());
    Ok(findings)
}
