//! Checks the fragments, the row ids and the index segments of one version.

use std::ops::Range;

use lancepack_core::Error as FileError;
use lancepack_fragment::{Field, FileReader, FragmentFiles, FragmentReader};
use lancepack_index::{IndexKind, SegmentReader, file_names, has_misleading_zones};
use lancepack_store::{Store, Workers};
use lancepack_table::{DataFile, Fragment, IndexSegment, Snapshot};
use roaring::RoaringTreemap;

use super::{Damage, Findings, TablePart};
use crate::Result;
use crate::files::check_blobs;
use crate::planning::has_entries_for;

/// Decoding holds the stored bytes, the decoder's buffers, and the arrays that it makes of them.
const DECODED_COPIES: u64 = 4;

#[derive(Clone)]
pub(crate) struct Checker {
    pub snapshot: Snapshot,
    /// Whether every page is decoded.
    pub deep: bool,
    pub workers: Workers,
}

impl Checker {
    pub(crate) async fn check_fragment(self, fragment: Fragment) -> Result<Findings> {
        let mut findings = Findings::default();
        findings.note(TablePart::Deletions(fragment.id()), self.snapshot.deletions(&fragment).await)?;
        let part = TablePart::DataFile(fragment.id());
        for alone in
            findings.note(part, self.snapshot.files_of(&fragment))?.into_iter().flat_map(FragmentFiles::each_alone)
        {
            findings.note(part, self.check_data_file(&fragment, alone).await)?;
        }
        self.workers.advance(fragment.size_bytes().unwrap_or(0));
        Ok(findings)
    }

    /// Checks a fragment's deletions, and its data files if it `has_new_files`.
    pub(super) async fn check_changes(
        self,
        fragment: Fragment,
        has_new_files: bool,
        has_row_counts: bool,
    ) -> Result<Findings> {
        let snapshot = &self.snapshot;
        let mut findings = Findings::default();
        match (has_row_counts, has_new_files) {
            (true, true) => return self.check_fragment(fragment).await,
            (true, false) => {
                drop(findings.note(TablePart::Deletions(fragment.id()), snapshot.deletions(&fragment).await)?)
            }
            (false, true) => {
                for file in snapshot.files_of(&fragment)?.files {
                    findings.note(TablePart::DataFile(fragment.id()), file.directory.size(&file.path).await)?;
                }
            }
            (false, false) => {}
        }
        Ok(findings)
    }

    /// Checks one data file of a fragment. `file` is the fragment reduced to that data file.
    pub(crate) async fn check_file(self, fragment: Fragment, file: FragmentFiles) -> Result<Findings> {
        let mut findings = Findings::default();
        findings.note(TablePart::DataFile(fragment.id()), self.check_data_file(&fragment, file).await)?;
        Ok(findings)
    }

    /// The data files of a fragment that are missing or damaged, or whose blobs are.
    pub(crate) async fn damaged_files(&self, fragment: &Fragment) -> Result<Vec<DataFile>> {
        let mut damaged = Vec::new();
        for (file, alone) in fragment.files().zip(self.snapshot.files_of(fragment)?.each_alone()) {
            if !self.clone().check_file(fragment.clone(), alone).await?.is_empty() {
                damaged.push(file);
            }
        }
        Ok(damaged)
    }

    async fn check_data_file(&self, fragment: &Fragment, file: FragmentFiles) -> Result<()> {
        let fields = self.snapshot.stored_schema().fields();
        let reader = FragmentReader::open(file.clone()).await?;
        reader.check_layout()?;
        // This parses the metadata of every column.
        reader.unused_bytes(fields).await?;
        match self.deep {
            true => self.decode_rows(&reader, &file, 0..fragment.physical_rows()).await,
            false => check_blobs(&self.snapshot, fragment, &reader).await,
        }
    }

    /// Decodes some rows of the columns that `file` has, and finds their blobs.
    pub(crate) async fn decode_rows(
        &self,
        reader: &FragmentReader,
        file: &FragmentFiles,
        rows: Range<u32>,
    ) -> Result<()> {
        for field in Vec::from_iter(self.snapshot.stored_schema().fields().iter().filter(|field| file.has(field))) {
            let alone = std::slice::from_ref(field);
            for batch in reader.batches(alone, std::slice::from_ref(&rows), self.workers.page_bytes() / 2).await? {
                self.workers.check()?;
                let job = format!("decoding column {:?}", field.name());
                let _memory = self.workers.reserve(batch.memory_bytes(DECODED_COPIES), job).await?;
                reader.blob_files(field, &batch.rows, true).await?;
                decode(reader, alone, batch.rows).await?;
            }
        }
        Ok(())
    }

    /// Fails if two live rows have the same stable row id.
    pub(crate) async fn check_row_ids(&self) -> Result<()> {
        let snapshot = &self.snapshot;
        if !snapshot.has_stable_row_ids() {
            return Ok(());
        }
        let mut seen = RoaringTreemap::new();
        for fragment in snapshot.fragments() {
            let deleted = snapshot.deletions(fragment).await?;
            let ids = snapshot.row_ids(fragment).await?;
            let repeated = ids.live(&deleted).map(|(_, id)| id.0).find(|&id| !seen.insert(id));
            if let Some(id) = repeated {
                let manifest = snapshot.table().manifest_name(snapshot.version());
                return Err(FileError::damaged(manifest, format!("two rows have the id {id}")).into());
            }
        }
        Ok(())
    }

    /// Fails if the record of deferred remaps cannot be read, or cannot be decoded for some segment.
    pub(crate) fn check_reuse_index(&self) -> Result<()> {
        self.snapshot.check_reuse_index()?;
        let mut segments = self.snapshot.segments().iter();
        Ok(segments.try_for_each(|segment| self.snapshot.deferred_rewrites(segment).map(drop))?)
    }

    pub(crate) async fn check_segment(&self, segment: &IndexSegment) -> Result<Findings> {
        let snapshot = &self.snapshot;
        let part = TablePart::IndexSegment(segment.uuid());
        let mut findings = self.check_index_files(segment).await?;
        if findings.is_empty()
            && let Some(kind) = findings.note(part, IndexKind::of(snapshot, segment).await)?
        {
            findings.note(part, self.check_entry_count(segment, &kind).await)?;
            findings.note(part, self.check_zones(segment).await)?;
            if findings.is_empty() && kind.mixes_its_segments() {
                findings.note(part, self.check_no_stale_entries(segment, &kind).await)?;
            }
        }
        Ok(findings)
    }

    async fn check_zones(&self, segment: &IndexSegment) -> Result<()> {
        if has_misleading_zones(&self.snapshot, segment).await? {
            let problem =
                format!("index {:?} misses rows for LIKE; optimizing the table mends that too", segment.name());
            return Err(FileError::damaged(self.snapshot.directory_of(segment)?.name(), problem).into());
        }
        Ok(())
    }

    /// Fails if a segment has entries for rows that another segment of its index covers.
    async fn check_no_stale_entries(&self, segment: &IndexSegment, kind: &IndexKind) -> Result<()> {
        let snapshot = &self.snapshot;
        let is_of_another = |fragment: &&Fragment| {
            !segment.covers(fragment.id())
                && snapshot.segments().iter().any(|other| other.name() == segment.name() && other.covers(fragment.id()))
        };
        let others = Vec::from_iter(snapshot.fragments().iter().filter(is_of_another));
        if !others.is_empty() && has_entries_for(snapshot, segment, kind, &others, &self.workers).await? {
            let problem = format!(
                "it has stale entries for rows that another segment of index {:?} covers, so a search may find overwritten \
                 values, or a row twice; optimizing the table mends that too",
                segment.name()
            );
            return Err(FileError::damaged(snapshot.directory_of(segment)?.name(), problem).into());
        }
        Ok(())
    }

    async fn check_entry_count(&self, segment: &IndexSegment, kind: &IndexKind) -> Result<()> {
        if !kind.has_an_entry_for_each_row() {
            return Ok(());
        }
        let entries = SegmentReader::new(&self.snapshot, segment, kind)?.count_entries().await?;
        let rows = self.snapshot.live_rows_under(segment);
        if entries < rows {
            let problem = format!("index {:?} covers {rows} rows, and has entries for {entries}", segment.name());
            return Err(FileError::damaged(self.snapshot.directory_of(segment)?.name(), problem).into());
        }
        Ok(())
    }

    pub(crate) async fn check_index_files(&self, segment: &IndexSegment) -> Result<Findings> {
        let part = TablePart::IndexSegment(segment.uuid());
        let mut findings = Findings::default();
        let Some(directory) = findings.note(part, self.snapshot.directory_of(segment))? else { return Ok(findings) };
        let names = file_names(&self.snapshot, segment).await?;
        if names.is_empty() && !segment.is_system() && !segment.coverage().is_empty() {
            findings.add(part, Damage::Missing { file: directory.name() });
        }
        for name in &names {
            // The oldest vector indices are a single `.idx` file with a layout of its own, which `IndexKind` reads.
            let is_lance_file = name.ends_with(".lance") || (name.ends_with(".idx") && names.len() > 1);
            findings.note(part, self.check_index_file(segment, &directory, name, is_lance_file).await)?;
        }
        Ok(findings)
    }

    async fn check_index_file(
        &self,
        segment: &IndexSegment,
        directory: &Store,
        name: &str,
        is_lance_file: bool,
    ) -> Result<()> {
        let recorded = segment.files().find(|(path, size)| *path == name && *size > 0).map(|(_, size)| size);
        let opened = match is_lance_file {
            true => Some(FileReader::open(directory, name).await),
            false => None,
        };
        // A file that was cut off does not open, and its size says best what is wrong with it.
        let found = match &opened {
            Some(Ok(file)) => file.size_bytes(),
            _ => directory.size(name).await?,
        };
        if let Some(recorded) = recorded.filter(|&recorded| recorded != found) {
            let problem = format!("it has {found} bytes instead of {recorded}");
            return Err(FileError::damaged(directory.name_of(name), problem).into());
        }
        let Some(file) = opened.transpose()? else { return Ok(()) };
        for batch in if self.deep { file.batches(self.workers.page_bytes() / 2).await? } else { Vec::new() } {
            let job = format!("decoding index {:?}", segment.name());
            let _memory = self.workers.reserve(batch.memory_bytes(DECODED_COPIES), job).await?;
            file.read(batch.rows[0].clone()).await?;
        }
        Ok(())
    }
}

/// pylance 10 could write a page with more dictionary values than the column's keys can number. Such a page is whole,
/// and is read in parts.
async fn decode(reader: &FragmentReader, fields: &[Field], mut waiting: Vec<Range<u32>>) -> Result<()> {
    while let Some(rows) = waiting.pop() {
        match reader.read(fields, std::slice::from_ref(&rows)).await {
            Err(FileError::DictionaryOverflow { .. }) if rows.len() > 1 => {
                let middle = rows.start.midpoint(rows.end);
                waiting.extend([rows.start..middle, middle..rows.end]);
            }
            outcome => drop(outcome?),
        }
    }
    Ok(())
}
