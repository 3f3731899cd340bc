//! Checks the fragments, the row ids and the index segments of one version.

use std::ops::Range;

use lancepack_fragment::{Error as FileError, Field, FileReader, FragmentFiles, FragmentReader, Store, Workers};
use lancepack_index::{IndexKind, SegmentReader, file_names};
use lancepack_table::{DataFile, Fragment, IndexSegment, Snapshot};
use roaring::RoaringTreemap;

use super::{Damage, Findings, TablePart};
use crate::Result;
use crate::files::check_blobs;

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
        for alone in findings.note(part, self.each_file_alone(&fragment))?.unwrap_or_default() {
            findings.note(part, self.check_data_file(&fragment, alone).await)?;
        }
        self.workers.advance(fragment.size_bytes().unwrap_or(0));
        Ok(findings)
    }

    /// The data files of a fragment that are missing or damaged, or whose blobs are.
    pub(crate) async fn damaged_files(&self, fragment: &Fragment) -> Result<Vec<DataFile>> {
        let mut damaged = Vec::new();
        for (file, alone) in fragment.files().zip(self.each_file_alone(fragment)?) {
            let outcome = self.check_data_file(fragment, alone).await;
            if Findings::default().note(TablePart::DataFile(fragment.id()), outcome)?.is_none() {
                damaged.push(file);
            }
        }
        Ok(damaged)
    }

    /// Each file is checked by itself, so that damage to one does not hide damage to another.
    fn each_file_alone(&self, fragment: &Fragment) -> Result<Vec<FragmentFiles>> {
        let mut all = self.snapshot.files_of(fragment)?;
        let files = std::mem::take(&mut all.files);
        let alone = |file| {
            let mut alone = all.clone();
            alone.files.push(file);
            alone
        };
        Ok(files.into_iter().map(alone).collect())
    }

    async fn check_data_file(&self, fragment: &Fragment, file: FragmentFiles) -> Result<()> {
        let fields = self.snapshot.schema().fields();
        let reader = FragmentReader::open(file.clone()).await?;
        reader.check_layout()?;
        // This parses the metadata of every column.
        reader.unused_bytes(fields).await?;
        check_blobs(&self.snapshot, fragment, &reader).await?;
        let rows = [0..fragment.physical_rows(); 1];
        for field in fields {
            if !self.deep || !file.has(field) {
                continue;
            }
            let alone = std::slice::from_ref(field);
            for batch in reader.batches(alone, &rows, self.workers.page_bytes() / 2).await? {
                let job = format!("decoding column {:?}", field.name());
                let _memory = self.workers.reserve(batch.memory_bytes(DECODED_COPIES), job).await?;
                decode(&reader, alone, batch.rows).await?;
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
            let live = snapshot.live_offsets(fragment).await?;
            let ids = snapshot.row_ids(fragment)?;
            if let Some(id) = live.iter().map(|offset| ids[offset as usize].0).find(|&id| !seen.insert(id)) {
                let manifest = snapshot.table().manifest_name(snapshot.version());
                return Err(FileError::damaged(manifest, format_args!("two rows have the id {id}")).into());
            }
        }
        Ok(())
    }

    pub(crate) async fn check_segment(&self, segment: &IndexSegment) -> Result<Findings> {
        let snapshot = &self.snapshot;
        let part = TablePart::IndexSegment(segment.uuid());
        let mut findings = self.check_index_files(segment).await?;
        if findings.is_empty()
            && let Some(kind) = findings.note(part, IndexKind::of(snapshot, segment).await)?
        {
            findings.note(TablePart::ReuseIndex, snapshot.deferred_rewrites(segment))?;
            findings.note(part, self.check_entry_count(segment, &kind).await)?;
        }
        Ok(findings)
    }

    async fn check_entry_count(&self, segment: &IndexSegment, kind: &IndexKind) -> Result<()> {
        if !kind.has_an_entry_for_each_row() {
            return Ok(());
        }
        let entries = SegmentReader::new(&self.snapshot, segment, kind)?.count_entries().await?;
        let rows = self.snapshot.live_rows_under(segment);
        if entries < rows {
            let problem = format!("index {:?} covers {rows} rows, and has entries for {entries}", segment.name());
            return Err(FileError::damaged(self.snapshot.directory_of(segment)?.uri(), problem).into());
        }
        Ok(())
    }

    pub(crate) async fn check_index_files(&self, segment: &IndexSegment) -> Result<Findings> {
        let part = TablePart::IndexSegment(segment.uuid());
        let mut findings = Findings::default();
        let Some(directory) = findings.note(part, self.snapshot.directory_of(segment))? else { return Ok(findings) };
        let names = file_names(&self.snapshot, segment).await?;
        if names.is_empty() && !segment.is_system() && !segment.coverage().is_empty() {
            findings.add(part, Damage::Missing { file: directory.uri() });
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
