//! Checks the files of tags and branches, and the files that those need and the latest version does not.

use std::collections::HashSet;

use lancepack_core::ErrorKind;
use lancepack_store::Workers;
use lancepack_table::{Error as TableError, Fragment, IndexSegment, Pin, PinKind, Snapshot, Table};
use uuid::Uuid;

use super::{Checker, Damage, Findings, TablePart, check_parts};
use crate::Result;

/// The pins whose files can be read, and the damage of the others.
pub(crate) async fn readable_pins(table: &Table) -> Result<(Vec<Pin>, Findings)> {
    let (mut pins, mut findings) = (Vec::new(), Findings::default());
    for file in table.reference_files().await? {
        pins.extend(findings.note(TablePart::Reference, table.pins_in(&[file]).await)?.into_iter().flatten());
    }
    Ok((pins, findings))
}

/// The parts that have been checked. Tags share most of theirs.
struct Checked {
    last: Snapshot,
    data_files: HashSet<String>,
    segments: HashSet<Uuid>,
}

/// Checks each tagged version, and the latest version of each branch that starts from this branch. `checker` holds the
/// latest version, whose own files are skipped.
pub(crate) async fn check_references(workers: &Workers, checker: &Checker) -> Result<Findings> {
    let latest = &checker.snapshot;
    let table = latest.table();
    let (mut pins, mut findings) = readable_pins(table).await?;
    pins.sort_by_key(|pin| std::cmp::Reverse(pin.version));
    let mut checked = Checked {
        last: latest.clone(),
        data_files: latest.fragments().iter().flat_map(Fragment::files).map(|file| file.path).collect(),
        segments: latest.segments().iter().map(IndexSegment::uuid).collect(),
    };
    for pin in pins {
        workers.start_stage("checking tags and branches", 0)?;
        let mut own = Findings::default();
        let opened = match pin.kind {
            PinKind::Tag => table.at_like(pin.version, Some(&checked.last)).await,
            _ => async { table.branch(&pin.name).await?.latest().await }.await,
        };
        match opened {
            Err(TableError::NoSuchVersion { .. }) => {
                own.add(TablePart::Reference, Damage::Missing { file: table.manifest_name(pin.version) });
            }
            Err(TableError::NotATable { uri }) => own.add(TablePart::Reference, Damage::Missing { file: uri }),
            // A tagged version's damaged manifest is reported by the check of all manifests.
            Err(error) if error.kind() == ErrorKind::Damaged && pin.kind == PinKind::Tag => {}
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            opened => {
                if let Some(snapshot) = own.note(TablePart::Reference, opened)? {
                    own =
                        check_new_parts(workers, Checker { snapshot, ..checker.clone() }, latest, &mut checked).await?;
                }
            }
        }
        for finding in own {
            findings
                .add(TablePart::Reference, Damage::Needed { by: pin.to_string(), damage: Box::new(finding.damage) });
        }
    }
    Ok(findings)
}

async fn check_new_parts(
    workers: &Workers,
    checker: Checker,
    latest: &Snapshot,
    checked: &mut Checked,
) -> Result<Findings> {
    let snapshot = &checker.snapshot;
    let unlike_latest: HashSet<_> = snapshot.fragments_unlike(latest).into_iter().map(Fragment::id).collect();
    let mut fragments = Vec::new();
    for fragment in
        snapshot.fragments_unlike(&checked.last).into_iter().filter(|each| unlike_latest.contains(&each.id()))
    {
        let new_files = fragment.files().filter(|file| checked.data_files.insert(file.path.clone())).count();
        fragments.push((fragment.clone(), new_files > 0));
    }
    let segments = snapshot.segments().iter().filter(|segment| checked.segments.insert(segment.uuid())).collect();
    checked.last = snapshot.clone();
    check_parts(workers, &checker, fragments, segments).await
}
