//! Reads which versions have expired, and which files they and the other versions name.

use std::collections::{BTreeSet, HashMap};

use lancepack_catalog::Registry;
use lancepack_core::ErrorKind;
use lancepack_plan::Retention;
use lancepack_store::{Entry, Workers};
use lancepack_table::{ManifestDirectory, PinKind, Sibling, Snapshot, Table, Version};

use super::checks::check_latest_is_whole;
use super::claims::Claims;
use super::expired::{Expired, read_expired};
use super::plan::{CleanupPlan, Evidence};
use super::{CleanupOptions, CleanupReport};
use crate::files::{FileSet, Listing, add_files_of_other_branches, add_needed_files, read_unless_removed};
use crate::{Error, Result};

pub(super) async fn plan_cleanup(
    workers: &Workers,
    latest: &Snapshot,
    listing: Listing,
    options: &CleanupOptions,
    retention: &Retention,
    erased: Option<&FileSet>,
) -> Result<CleanupPlan> {
    let (table, versions) = (latest.table(), &listing.versions);
    let now = table.clock().now();
    check_stands_alone(latest).await?;
    table.check_newest_is_there().await?;
    let mut claims = Claims::read(workers, table, &listing, !options.delete_unverified).await?;
    if erased.is_some() {
        claims.release_branches();
    }
    let pins = &claims.pins;
    for pin in pins.iter().filter(|pin| pin.kind == PinKind::Tag && versions.binary_search(&pin.version).is_err()) {
        // A version that was committed and tagged after the listing is not in it.
        if !table.has_version(pin.version).await? {
            let manifest = table.manifest_name(pin.version);
            return Err(Error::TaggedVersionMissing { tag: pin.name.clone(), version: pin.version, manifest });
        }
    }
    let mut kept_for_references = Vec::from_iter(pins.iter().map(|pin| pin.version));
    let Expired { versions: mut expired, files: named_by_expired, unchanged, mut copies, next_to_expire, .. } =
        read_expired(workers, latest, &listing, kept_for_references.clone(), retention, now).await?;
    let tagged = pins.iter().filter(|pin| pin.kind == PinKind::Tag && expired.contains(&pin.version));
    let tagged = BTreeSet::from_iter(tagged.map(|pin| pin.version.0));
    if options.error_if_tagged_old_versions && !tagged.is_empty() {
        return Err(Error::TaggedVersionsExpired { versions: Vec::from_iter(tagged) });
    }
    kept_for_references.retain(|version| expired.remove(version));
    kept_for_references.sort_unstable();
    let kept_for_sibling = match listing.has_sibling {
        true => retain_sibling_links(latest, versions, &kept_for_references, &mut expired).await?,
        false => Vec::new(),
    };
    if !expired.is_empty() {
        check_latest_is_whole(workers, unchanged).await?;
    }

    let mut needed = FileSet::default();
    let mut seen = expired.clone();
    needed.add(latest).await?;
    seen.insert(latest.version());
    add_needed_files(workers, &mut needed, table, &mut seen, |_| true).await?;
    let own = table.store().name_of("");
    let outside = needed.names().chain(named_by_expired.names()).filter(|name| !name.starts_with(&own));
    let outside = outside.map(str::to_owned).collect();
    add_files_of_other_branches(workers, &mut needed, table).await?;
    let is_named = |path: &str| needed.may_contain(path) || named_by_expired.may_contain(path);
    claims.add_listed_writes(&listing, is_named, now).await?;
    // A restore may have read its version's manifest just before an earlier cleanup removed the manifest.
    let needs_every_file =
        claims.writes.iter().any(|write| write.restores.is_some_and(|version| !seen.contains(&version)));
    let is_held = |version: &Version| needs_every_file || claims.writes.iter().any(|write| write.needs(*version));
    let kept_for_writes = Vec::from_iter(expired.extract_if(.., is_held));
    if !kept_for_writes.is_empty() {
        seen.retain(|version| kept_for_writes.binary_search(version).is_err());
        add_needed_files(workers, &mut needed, table, &mut seen, |_| true).await?;
    }
    copies.keep_needed(&needed);
    let (root, deletes_unverified) = (table.store().name(), options.delete_unverified);
    let evidence = Evidence { root, now, deletes_unverified, needs_every_file, named_by_expired, needed };
    let (mut garbage, mut in_flight) = evidence.sort_out(listing.files);
    let is_erased = |file: &mut Entry| !needs_every_file && erased.is_some_and(|erased| erased.may_contain(&file.path));
    garbage.extend(in_flight.extract_if(.., is_erased));
    let mut manifests = HashMap::<_, Vec<_>>::new();
    for file in listing.manifests {
        manifests
            .entry(ManifestDirectory::unstaged(&file.path).unwrap_or(&file.path).to_owned())
            .or_default()
            .push(file);
    }
    let with_manifest = |&version| Some((version, manifests.remove(&table.manifest_path(version))?));
    let report = CleanupReport { table: table.name(), dry_run: options.dry_run, ..Default::default() };
    Ok(CleanupPlan {
        expired: expired.iter().filter_map(with_manifest).collect(),
        garbage,
        in_flight,
        outside,
        seen,
        claims,
        copies: if expired.is_empty() { Default::default() } else { copies },
        nested_tables: listing.nested_tables,
        next_to_expire,
        version_count: versions.len(),
        report: CleanupReport { kept_for_references, kept_for_sibling, kept_for_writes, ..report },
    })
}

/// Whether this is the table in which a LanceDB database records its namespaces and their tables.
///
/// A connection looks for changes to it by asking for the version after its own, however old that is. If a cleanup has
/// removed that version, the connection takes itself to be up to date, and commits its next change outside the history.
pub(crate) fn is_catalogue(table: &Table) -> bool {
    table.store().parent().is_some_and(|(_, name)| name == Registry::NAME)
}

/// Refuses a catalogue, a sibling dataset, and a branch that is not where its table has it. Nothing says which of their
/// versions and files are needed.
pub(crate) async fn check_stands_alone(latest: &Snapshot) -> Result<()> {
    let table = latest.table().store().uri();
    if is_catalogue(latest.table()) {
        return Err(Error::Catalogue { table });
    }
    let is_sibling = table.ends_with(&format!("/{}", Sibling::DIRECTORY));
    let is_misplaced = latest.table().main_directory().await?.1.as_deref() != latest.branch();
    match is_sibling.then_some("the sibling").or(is_misplaced.then_some("a branch, or in the place of one,")) {
        Some(part) => Err(Error::PartOfAnother { table, part }),
        None => Ok(()),
    }
}

/// A balanced table finds its blobs by walking back to the last version that names its sibling. Takes the versions that
/// such a walk passes out of `expired`, and returns them.
async fn retain_sibling_links(
    latest: &Snapshot,
    versions: &[Version],
    referenced: &[Version],
    expired: &mut BTreeSet<Version>,
) -> Result<Vec<Version>> {
    let mut retained = Vec::new();
    // Every remaining version's walk passes one of these versions, so only their walks are needed.
    let after_gaps = versions.windows(2).filter(|pair| expired.contains(&pair[0]) && !expired.contains(&pair[1]));
    let starts: Vec<_> = after_gaps.map(|pair| &pair[1]).chain(referenced).copied().chain([latest.version()]).collect();
    for start in starts {
        let Some(snapshot) = read_unless_removed(latest.table(), start).await? else { continue };
        if !snapshot.is_balanced().await? {
            continue;
        }
        match snapshot.sibling_link().await {
            Ok(link) if link.version.is_some() => {
                retained.extend(link.walked.into_iter().filter(|version| expired.remove(version)));
            }
            Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error.into()),
            // There is no link, or it has been lost already.
            _ => {}
        }
    }
    retained.sort_unstable();
    Ok(retained)
}
