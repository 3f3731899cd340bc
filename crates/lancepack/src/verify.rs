//! Checks a table's manifests, files, deletions, blobs and indices against each other.

use std::collections::BTreeSet;

use lancepack_fragment::{ErrorKind, FileReader, FragmentReader, Workers};
use lancepack_remap::IndexKind;
use lancepack_remap::internal::{file_names, indexed_entries};
use lancepack_table::{Fragment, IndexSegment, Snapshot, Table, Version};
use roaring::RoaringTreemap;
use serde::Serialize;

use crate::references::{blob_files, read_unless_removed};
use crate::{Engine, Error, Result};

/// The stored bytes, the decoder's buffers, and the arrays that it makes of them.
const DECODED_COPIES: u64 = 4;

/// How closely to look.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// Also decodes every page of every data and index file.
    pub deep: bool,
}

/// What a verification found.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct VerifyReport {
    /// The table's path or URI.
    pub table: String,
    /// The version whose files were checked. Of the others, only the manifests were.
    pub version: Version,
    /// Whether every page was decoded.
    pub deep: bool,
    /// How many fragments were checked.
    pub fragments: u64,
    /// How many index segments were.
    pub index_segments: u64,
    /// Each piece of damage, naming its file. None means that the table is whole.
    pub problems: Vec<String>,
}

/// Damage is a finding. Any other failure ends the verification.
#[derive(Default)]
pub(crate) struct Findings(BTreeSet<String>);

impl FromIterator<Self> for Findings {
    fn from_iter<I: IntoIterator<Item = Self>>(all: I) -> Self {
        Self(all.into_iter().flat_map(|findings| findings.0).collect())
    }
}

impl Findings {
    pub(crate) fn into_problems(self) -> Vec<String> {
        self.0.into_iter().collect()
    }

    pub(crate) fn note<T>(&mut self, outcome: Result<T, impl Into<Error>>) -> Result<Option<T>> {
        match outcome.map_err(Into::into) {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                self.0.insert(error.to_string());
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}

impl Engine {
    /// Checks the latest version. Damage is in the report; an error means that the check itself failed.
    pub async fn verify(&self, table: &Table, options: &VerifyOptions) -> Result<VerifyReport> {
        let (latest, mut findings, store) = (table.latest().await?, Findings::default(), table.store());
        latest.check_readable()?;
        self.enter("checking manifests", 0)?;
        for version in table.versions().await? {
            self.workers.check()?;
            findings.note(read_unless_removed(table, version).await)?;
        }
        findings.note(table.check_transaction(latest.version()).await)?;
        let sibling = findings.note(latest.sibling().await)?.flatten().map(|sibling| sibling.snapshot);
        let (mut fragments, deep) = (0, options.deep);
        for snapshot in [Some(latest.clone()), sibling].into_iter().flatten() {
            let bytes = snapshot.fragments().iter().filter_map(Fragment::size_bytes).fold(0, u64::saturating_add);
            self.enter("checking fragments", bytes)?;
            fragments += snapshot.fragments().len() as u64;
            let (workers, read) = (self.workers.clone(), snapshot.clone());
            let check = move |fragment| check_fragment(read.clone(), fragment, deep, workers.clone());
            findings.0.extend(
                self.for_each(store, snapshot.fragments().to_vec(), check).await?.into_iter().flat_map(|found| found.0),
            );
        }
        findings.note(check_row_ids(&latest).await)?;
        self.enter("checking indices", 0)?;
        for segment in latest.segments() {
            check_segment(&latest, segment, deep, &self.workers, &mut findings).await?;
        }
        let (index_segments, problems) = (latest.segments().len() as u64, findings.into_problems());
        Ok(VerifyReport { table: store.uri(), version: latest.version(), deep, fragments, index_segments, problems })
    }
}

pub(crate) async fn check_blobs(snapshot: &Snapshot, fragment: &Fragment, reader: &FragmentReader) -> Result<()> {
    blob_files(snapshot, fragment, reader, true).await.map(drop)
}

pub(crate) async fn check_fragment(
    snapshot: Snapshot,
    fragment: Fragment,
    deep: bool,
    workers: Workers,
) -> Result<Findings> {
    let (mut findings, fields) = (Findings::default(), snapshot.schema().fields());
    findings.note(snapshot.deletions(&fragment).await)?;
    let Some(files) = findings.note(snapshot.files_of(&fragment))? else { return Ok(findings) };
    // Each file by itself, so that one's damage does not hide another's.
    for file in &files.files {
        let mut alone = files.clone();
        alone.files = vec![file.clone()];
        let checked = async {
            let reader = FragmentReader::open(alone.clone()).await?;
            reader.check_layout()?;
            reader.unused_bytes(fields).await?;
            check_blobs(&snapshot, &fragment, &reader).await?;
            for field in fields.chunks(1) {
                if deep && alone.has(&field[0]) {
                    let rows = [0..fragment.physical_rows(); 1];
                    for batch in reader.batches(field, &rows, workers.page_bytes() / 2).await? {
                        let job = format!("decoding column {:?}", field[0].name());
                        let _memory = workers.reserve(batch.memory_bytes(DECODED_COPIES), job).await?;
                        reader.read(field, &batch.rows).await?;
                    }
                }
            }
            Ok::<_, Error>(())
        };
        findings.note(checked.await)?;
    }
    workers.advance(fragment.size_bytes().unwrap_or(0));
    Ok(findings)
}

fn damaged_manifest(snapshot: &Snapshot, problem: String) -> Error {
    let table = snapshot.table();
    lancepack_fragment::Error::damaged(table.store().name_of(&table.manifest_path(snapshot.version())), problem).into()
}

async fn check_row_ids(snapshot: &Snapshot) -> Result<()> {
    let mut seen = RoaringTreemap::new();
    for fragment in if snapshot.has_stable_row_ids() { snapshot.fragments() } else { &[] } {
        let (live, ids) = (snapshot.live_offsets(fragment).await?, snapshot.row_ids(fragment)?);
        if let Some(id) = live.iter().map(|offset| ids[offset as usize].0).find(|&id| !seen.insert(id)) {
            return Err(damaged_manifest(snapshot, format!("two rows have the id {id}")));
        }
    }
    Ok(())
}

pub(crate) async fn check_index_files(
    snapshot: &Snapshot,
    segment: &IndexSegment,
    deep: bool,
    workers: &Workers,
    findings: &mut Findings,
) -> Result<()> {
    let Some(directory) = findings.note(snapshot.directory_of(segment))? else { return Ok(()) };
    let names = file_names(snapshot, segment).await?;
    if names.is_empty() && !segment.is_system() && !segment.coverage().is_empty() {
        findings.note(Err::<(), _>(lancepack_fragment::Error::Missing { file: directory.uri() }))?;
    }
    for name in &names {
        let checked = async {
            let recorded = segment.files().find(|(path, size)| path == name && *size > 0).map(|(_, size)| size);
            let found = directory.size(name).await?;
            if let Some(recorded) = recorded.filter(|&recorded| recorded != found) {
                let problem = format!("it has {found} bytes instead of {recorded}");
                return Err(lancepack_fragment::Error::damaged(directory.name_of(name), problem).into());
            }
            // The first vector indices are one file of a layout of their own, which `IndexKind` reads.
            if name.ends_with(".lance") || (name.ends_with(".idx") && names.len() > 1) {
                let file = FileReader::open(&directory, name).await?;
                for batch in if deep { file.batches(workers.page_bytes() / 2).await? } else { Vec::new() } {
                    let job = format!("decoding index {:?}", segment.name());
                    let _memory = workers.reserve(batch.memory_bytes(DECODED_COPIES), job).await?;
                    file.read(batch.rows[0].clone()).await?;
                }
            }
            Ok::<_, Error>(())
        };
        findings.note(checked.await)?;
    }
    Ok(())
}

async fn check_segment(
    snapshot: &Snapshot,
    segment: &IndexSegment,
    deep: bool,
    workers: &Workers,
    findings: &mut Findings,
) -> Result<()> {
    let before = findings.0.len();
    check_index_files(snapshot, segment, deep, workers, findings).await?;
    if findings.0.len() > before || findings.note(IndexKind::of(snapshot, segment).await)?.is_none() {
        return Ok(());
    }
    findings.note(snapshot.deferred_rewrites(segment))?;
    let covered = snapshot.fragments().iter().filter(|fragment| segment.covers(fragment.id()));
    let rows: u64 = covered.map(|fragment| u64::from(fragment.live_rows())).sum();
    if let Some(entries) =
        findings.note(indexed_entries(snapshot, segment).await)?.flatten().filter(|&entries| entries < rows)
    {
        let problem = format!("index {:?} covers {rows} rows, and has entries for {entries}", segment.name());
        findings
            .note(Err::<(), _>(lancepack_fragment::Error::damaged(snapshot.directory_of(segment)?.uri(), problem)))?;
    }
    Ok(())
}
