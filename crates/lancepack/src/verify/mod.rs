//! Checks a table's manifests, files, deletions, blobs and indices against each other.

mod checker;
mod findings;
mod references;

use lancepack_store::Workers;
use lancepack_table::{Error as TableError, Fragment, IndexSegment, Table, Version};
use serde::Serialize;

pub(crate) use self::checker::Checker;
pub(crate) use self::findings::Findings;
pub use self::findings::{Damage, Finding, TablePart};
pub(crate) use self::references::{check_references, readable_pins};
use crate::Result;
use crate::files::{listed_and_missing_versions, read_unless_removed};
use crate::memory::workers_for_reading;

/// Checks the latest version, and what tags and branches need. Damage is in the report, and is no error.
pub(crate) async fn verify(workers: &Workers, table: &Table, options: &VerifyOptions) -> Result<VerifyReport> {
    table.store().stop_sharing();
    let latest = table.at_or_latest(options.version).await?;
    latest.check_readable()?;
    let workers = &workers_for_reading(workers, &latest, 0)?;
    let checker = Checker { snapshot: latest.clone(), deep: options.deep, workers: workers.clone() };
    let mut findings = Findings::default();

    workers.start_stage("checking manifests", 0)?;
    let (listed, missing) = match options.version {
        Some(_) => Default::default(),
        None => listed_and_missing_versions(table).await?,
    };
    for version in missing {
        findings.add(TablePart::Manifest(version), Damage::Missing { file: table.manifest_name(version) });
    }
    for version in listed {
        workers.check()?;
        findings.note(TablePart::Manifest(version), read_unless_removed(table, version).await)?;
    }
    if let Err(TableError::OldWriterDefect { defect: problem, .. }) = latest.check_writable() {
        let file = table.manifest_name(latest.version());
        findings.add(TablePart::Manifest(latest.version()), Damage::Corrupt { file, problem });
    }
    findings.note(TablePart::Transaction(latest.version()), table.check_transaction(latest.version()).await)?;
    findings.note(TablePart::ReuseIndex, checker.check_reuse_index())?;

    findings.extend(check_fragments(workers, checker.clone()).await?.into_iter().flatten());
    let (sibling_fragments, of_sibling) = check_sibling(workers, &checker).await?;
    let fragments = latest.fragments().len() + sibling_fragments;
    findings.extend(of_sibling);
    findings.note(TablePart::RowIds, checker.check_row_ids().await)?;

    workers.start_stage("checking indices", 0)?;
    for segment in latest.segments() {
        findings.extend(checker.check_segment(segment).await?);
    }
    if options.version.is_none() {
        findings.extend(check_references(workers, &checker).await?);
    }
    let findings = Vec::from_iter(findings);
    Ok(VerifyReport {
        table: table.name(),
        version: latest.version(),
        deep: options.deep,
        fragments: fragments as u64,
        index_segments: latest.segments().len() as u64,
        problems: findings.iter().map(Finding::to_string).collect(),
        findings,
    })
}

/// Checks the sibling dataset, if the table is a balanced one. Also returns how many fragments it has.
pub(crate) async fn check_sibling(workers: &Workers, checker: &Checker) -> Result<(usize, Findings)> {
    let mut findings = Findings::default();
    let Some(sibling) = findings.note(TablePart::Sibling, checker.snapshot.sibling().await)?.flatten() else {
        return Ok((0, findings));
    };
    let of_fragments =
        check_fragments(workers, Checker { snapshot: sibling.snapshot().clone(), ..checker.clone() }).await?;
    of_fragments.into_iter().flatten().for_each(|finding| findings.add(TablePart::Sibling, finding.damage));
    Ok((sibling.snapshot().fragments().len(), findings))
}

/// Checks the files of some segments, the deletions of some fragments, and the data files of the fragments that are
/// paired with `true`.
pub(crate) async fn check_parts(
    workers: &Workers,
    checker: &Checker,
    fragments: Vec<(Fragment, bool)>,
    segments: Vec<&IndexSegment>,
) -> Result<Findings> {
    // The oldest writers recorded row counts that files need not agree with.
    let has_row_counts = checker.snapshot.check_readable().is_ok();
    let shared = checker.clone();
    let check = move |(fragment, has_new_files)| shared.clone().check_changes(fragment, has_new_files, has_row_counts);
    let mut findings = Findings::default();
    findings.extend(workers.map_reads(checker.snapshot.table().store(), fragments, check).await?.into_iter().flatten());
    for segment in segments {
        findings.extend(checker.check_index_files(segment).await?);
    }
    Ok(findings)
}

/// The findings for each fragment, in order.
pub(crate) async fn check_fragments(workers: &Workers, checker: Checker) -> Result<Vec<Findings>> {
    let snapshot = checker.snapshot.clone();
    let bytes = snapshot.fragments().iter().filter_map(Fragment::size_bytes).fold(0, u64::saturating_add);
    workers.start_stage("checking fragments", bytes)?;
    let check = move |fragment| checker.clone().check_fragment(fragment);
    workers.map_reads(snapshot.table().store(), snapshot.fragments().to_vec(), check).await
}

/// How closely to look.
#[derive(Debug, Clone, Default, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// Also decodes every page of every data and index file.
    pub deep: bool,
    /// Checks this version alone, in the place of the latest and of what tags and branches need.
    pub version: Option<Version>,
}

/// What a verification found.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct VerifyReport {
    /// The table's name in its catalogue, or else its path or URI.
    pub table: String,
    /// The version whose files were checked. Of older versions without a tag, only the manifests were checked.
    pub version: Version,
    /// Whether every page was decoded.
    pub deep: bool,
    /// How many fragments were checked.
    pub fragments: u64,
    /// How many index segments were checked.
    pub index_segments: u64,
    /// The message of each finding, which names its file. The list is empty if the table is whole.
    pub problems: Vec<String>,
    /// The findings behind `problems`, as values to match on.
    #[serde(skip)]
    pub findings: Vec<Finding>,
}
