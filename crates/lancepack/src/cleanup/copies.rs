//! Checks that rewritten rows decode, before a cleanup removes the older files that they were copied from.
//!
//! A compaction copies pages without decoding them, so it passes damage on unseen. Each copy is decoded once, by the cleanup
//! that removes the version before it.

use std::collections::{BTreeMap, HashMap, HashSet};

use lancepack_store::Workers;
use lancepack_table::{Fragment, Snapshot, Version};

use crate::files::{FileSet, read_unless_removed};
use crate::verify::{Checker, Findings};
use crate::{Error, Result};

/// The data files that were written in the place of others, each with the first version that has it.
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
