//! Plans what becomes of each version whose manifest cannot be read, and carries that out.

use std::collections::BTreeMap;

use lancepack_core::ErrorKind;
use lancepack_store::{Entry, Workers};
use lancepack_table::{LostManifest, RebuiltManifest, Snapshot, Surroundings, Table, Version};

use super::report::Notes;
use crate::files::{FileSet, list_table, listed_and_missing_versions, unless_removed};
use crate::verify::{Findings, readable_pins};
use crate::{Damage, Error, Finding, Result, TablePart};

pub(super) struct HistoryRepair {
    table: Table,
    /// The versions whose manifests are whole, oldest first and without the detached ones.
    pub whole: Vec<Version>,
    /// The latest version as it will be.
    pub latest: Snapshot,
    lost: Vec<(LostManifest, Option<RebuiltManifest>)>,
    pub notes: Notes,
}

/// What reading every manifest showed.
#[derive(Default)]
struct Versions {
    whole: Vec<Version>,
    lost: BTreeMap<Version, Finding>,
    /// The detached versions whose manifests are whole.
    detached: Vec<Version>,
}

pub(super) async fn plan_history_repair(workers: &Workers, table: &Table) -> Result<HistoryRepair> {
    workers.start_stage("checking manifests", 0)?;
    let mut notes = Notes::default();
    let Versions { whole, lost: findings, detached } = read_every_manifest(workers, table, &mut notes).await?;
    notes.found(findings.values());
    let (mut files, mut unnamed, mut pins) = Default::default();
    if !findings.is_empty() {
        (files, unnamed) = list_unnamed(workers, table, [&whole[..], &detached].concat()).await?;
        pins = readable_pins(table).await?.0;
    }
    let pin_of = |version| pins.iter().find(|pin| pin.version == version);
    let mut lost: Vec<(LostManifest, Option<RebuiltManifest>)> = Vec::new();
    let mut reasons = Vec::new();
    for &version in findings.keys() {
        let modified = files.iter().find(|file| file.path == table.manifest_path(version)).map(|file| file.modified);
        let followers = (version.0..).skip(1).take_while(|&later| findings.contains_key(&Version(later))).count();
        let manifest = LostManifest::read(table, version, modified, followers).await?;
        let is_needed = whole.last().is_none_or(|&newest| newest < version) || pin_of(version).is_some();
        if version.is_detached() || !is_needed {
            reasons.push("it is outside the table's history".to_owned());
            lost.push((manifest, None));
            continue;
        }
        let before = Version(version.0.saturating_sub(1));
        let rebuilt_before =
            lost.last().filter(|(last, _)| last.version == before).and_then(|(_, rebuilt)| rebuilt.as_ref());
        let previous = match rebuilt_before {
            Some(rebuilt) => Some(rebuilt.snapshot.clone()),
            None if whole.contains(&before) => Some(table.at(before).await?),
            None => None,
        };
        let after_undone_rewrite = rebuilt_before.is_some_and(|rebuilt| rebuilt.undoes_rewrite);
        let around =
            Surroundings { previous: previous.as_ref(), after_undone_rewrite, manifests: &files, unnamed: &unnamed };
        let mut outcome = manifest.rebuild(table, &around).await?;
        if let (Ok(rebuilt), Some(&newest)) = (&outcome, whole.last())
            && rebuilt.may_lack_row_ids
            && table.at(newest).await?.has_stable_row_ids()
        {
            outcome = Err("only its manifest had its stable row ids".to_owned());
        }
        if let Ok(rebuilt) = &outcome {
            let mut named = FileSet::default();
            named.add_files(&rebuilt.snapshot)?;
            unnamed.retain(|file| !named.may_contain(&file.path));
        }
        reasons.push(outcome.as_ref().err().cloned().unwrap_or_default());
        lost.push((manifest, outcome.ok()));
    }

    let newest_rebuilt = lost.iter().filter_map(|(_, rebuilt)| Some(&rebuilt.as_ref()?.snapshot)).next_back();
    let latest = match (newest_rebuilt, whole.last()) {
        (Some(rebuilt), newest) if newest.is_none_or(|&newest| newest < rebuilt.version()) => rebuilt.clone(),
        (_, Some(&newest)) => table.at(newest).await?,
        _ => {
            return Err(Error::NoWholeVersion {
                table: table.store().uri(),
                reason: reasons.pop().unwrap_or_default(),
            });
        }
    };
    for ((LostManifest { version, .. }, rebuilt), reason) in lost.iter().zip(reasons) {
        // The catalogue would go on sending readers to the version, and would refuse its number to the next writer.
        if table.protocol().keeps_record() && !version.is_detached() && *version > latest.version() {
            return Err(Error::RecordedVersionLost {
                version: *version,
                manifest: table.manifest_name(*version),
                reason,
            });
        }
        notes.actions.push(match rebuilt {
            Some(rebuilt) if rebuilt.undoes_rewrite => {
                format!(
                    "Rebuild the manifest of version {version}, with the same rows but without the lost compaction."
                )
            }
            Some(_) => format!("Rebuild the manifest of version {version}."),
            None => format!("Take version {version} out of the history."),
        });
        if let Some(rebuilt) = rebuilt {
            notes.losses.extend(unknown_settings(rebuilt, whole.is_empty()));
            continue;
        }
        notes.losses.extend(match pin_of(*version) {
            Some(pin) => Some(format!("Version {version}, which the {pin} keeps, is lost, since {reason}.")),
            None if version.is_detached() => Some(format!("The detached version {version} is lost.")),
            None if *version > latest.version() => Some(format!(
                "Whatever version {version} added, changed or deleted is undone, since {reason}. The table goes back to \
                 the {} rows of version {}.",
                latest.live_rows(),
                latest.version()
            )),
            None => None,
        });
    }
    Ok(HistoryRepair { table: table.clone(), whole, latest, lost, notes })
}

/// The files under `_versions`, and the other files that none of the `whole` versions names.
async fn list_unnamed(workers: &Workers, table: &Table, whole: Vec<Version>) -> Result<(Vec<Entry>, Vec<Entry>)> {
    let mut listing = list_table(table).await?;
    let mut named = FileSet::default();
    let mut reader = table.read_versions(whole);
    while let Some((version, outcome)) = reader.next().await {
        workers.check()?;
        if let Some(snapshot) = unless_removed(table, version, outcome).await? {
            named.add_files(&snapshot)?;
        }
    }
    listing.files.retain(|file| !named.may_contain(&file.path));
    Ok((listing.manifests, listing.files))
}

async fn read_every_manifest(workers: &Workers, table: &Table, notes: &mut Notes) -> Result<Versions> {
    let mut versions = Versions::default();
    let (listed, missing) = listed_and_missing_versions(table).await?;
    for version in missing {
        let damage = Damage::Missing { file: table.manifest_name(version) };
        versions.lost.insert(version, Finding { part: TablePart::Manifest(version), damage });
    }
    let newest = listed.iter().copied().rfind(|version| !version.is_detached());
    let mut reader = table.read_versions(listed);
    while let Some((version, outcome)) = reader.next().await {
        workers.check()?;
        versions.lost.remove(&version);
        let error = match unless_removed(table, version, outcome).await {
            Ok(snapshot) => {
                let list = if version.is_detached() { &mut versions.detached } else { &mut versions.whole };
                list.extend(snapshot.map(|_| version));
                continue;
            }
            Err(error) if error.kind() == ErrorKind::Damaged => error,
            Err(error) => return Err(error),
        };
        let is_manifest =
            matches!(Damage::of(&error), Some(Damage::Corrupt { file, .. }) if file == table.manifest_name(version));
        // A manifest that is whole must never be given up for the sake of another file that it names.
        if !is_manifest && Some(version) == newest {
            return Err(error);
        }
        let mut findings = Findings::default();
        findings.note(TablePart::Manifest(version), Err::<(), _>(error))?;
        for finding in findings {
            match is_manifest {
                true => drop(versions.lost.insert(version, finding)),
                false => notes.cannot_mend([&finding]),
            }
        }
    }
    Ok(versions)
}

/// Says what a rebuilt version may lack, which only its manifest had. If it `is_alone`, no other manifest is whole.
fn unknown_settings(rebuilt: &RebuiltManifest, is_alone: bool) -> impl Iterator<Item = String> {
    let version = rebuilt.snapshot.version();
    let settings = [
        (rebuilt.may_lack_row_ids && is_alone, "its stable row ids, if it had those"),
        (rebuilt.may_lack_metadata, "any metadata of its schema, such as LanceDB's embedding functions"),
        (rebuilt.lacks_indices, "any indices that it had"),
    ];
    let lost = settings.into_iter().filter(|(is_lost, _)| *is_lost);
    lost.map(move |(_, setting)| format!("Version {version} keeps its rows, and loses {setting}."))
}

impl HistoryRepair {
    pub(super) fn has_work(&self) -> bool {
        !self.lost.is_empty()
    }

    /// The rebuilt manifests go in first and the oldest first, so that a later repair can go on from any point.
    pub(super) async fn execute(&self) -> Result<()> {
        self.table.check_store().await?;
        for (manifest, rebuilt) in self.lost.iter().filter(|(_, rebuilt)| rebuilt.is_some()) {
            manifest.replace(&self.table, rebuilt.as_ref()).await?;
        }
        self.table.refresh_hint(self.latest.version()).await?;
        for (manifest, _) in self.lost.iter().filter(|(_, rebuilt)| rebuilt.is_none()) {
            manifest.replace(&self.table, None).await?;
        }
        Ok(())
    }
}
