//! Finds the columns of one Lance file, and their pages.

use std::collections::HashMap;
use std::ops::Range;

use lancepack_core::FileVersion;
use lancepack_store::Source;

use super::footer::{Footer, Tail};
use super::legacy_layout::LegacyFile;
use super::page::Column;
use crate::{Field, Result};

/// The columns of a file, addressed by the field ids of a schema that comes from elsewhere.
#[derive(Debug)]
pub(crate) struct FileColumns {
    pub source: Source,
    pub version: FileVersion,
    pub body: Body,
    column_of: HashMap<i32, usize>,
    /// What each column was written under, which is read when it is first needed.
    pub(super) settings: tokio::sync::OnceCell<Vec<Settings>>,
}

/// The keys and values of a column's `lance-encoding:*` settings, after those of the fields around it.
pub(super) type Settings = Vec<(String, Vec<u8>)>;

#[derive(Debug)]
pub(crate) enum Body {
    Legacy(LegacyFile),
    Paged(Footer),
}

impl FileColumns {
    /// Opens a file whose `columns` hold the fields `field_ids`. Old writers leave `columns` empty, for fields in
    /// order.
    pub(crate) async fn open(source: Source, field_ids: &[i32], columns: &[i32]) -> Result<Self> {
        let (tail, version) = Tail::read(&source).await?;
        let body = match version {
            FileVersion::Legacy => Body::Legacy(LegacyFile::open(&source, tail).await?),
            _ => Body::Paged(Footer::read(tail).await?),
        };
        let mut file = Self { source, version, body, column_of: HashMap::new(), settings: Default::default() };
        file.assign(field_ids, columns);
        Ok(file)
    }

    pub(crate) fn assign(&mut self, field_ids: &[i32], columns: &[i32]) {
        // A legacy page table has a row for every id from the file's first on, whether or not the file has it.
        let first_id =
            field_ids.iter().copied().enumerate().find(|(_, id)| *id >= 0).map_or(0, |(at, id)| id - at as i32);
        let column = |(position, &id): (usize, &i32)| {
            let column = match (&self.body, columns.get(position)) {
                (Body::Legacy(_), _) => id.checked_sub(first_id)?,
                (_, Some(&column)) => column,
                (_, None) => position as i32,
            };
            // The id -2 marks a column that was replaced. Lower ids are those of hidden columns, such as the row ids.
            Some((id, usize::try_from(column).ok()?)).filter(|_| !(-2..0).contains(&id))
        };
        self.column_of = field_ids.iter().enumerate().filter_map(column).collect();
    }

    pub(crate) fn rows(&self) -> u64 {
        match &self.body {
            Body::Legacy(file) => file.rows(),
            Body::Paged(footer) => footer.rows,
        }
    }

    /// About how much of a remote file is in memory once it is open.
    pub(crate) fn footer_bytes(&self) -> u64 {
        let columns = if let Body::Paged(footer) = &self.body { &footer.columns[..] } else { &[] };
        let columns_bytes = columns.iter().map(|column| column.len() as u64 + 64).sum::<u64>();
        columns_bytes + self.source.size_bytes().min(super::REMOTE_TAIL_BYTES)
    }

    pub(crate) fn has(&self, field: &Field) -> bool {
        self.column_of.contains_key(&field.id())
    }

    pub(crate) fn index_of(&self, field: &Field) -> Result<usize> {
        let missing = || self.source.damaged(format!("it has no column for {:?}", field.name()));
        self.column_of.get(&field.id()).copied().ok_or_else(missing)
    }

    pub(super) fn column_at(&self, index: usize) -> Result<Column> {
        let Body::Paged(footer) = &self.body else { return Ok(Column::default()) };
        let bytes =
            footer.columns.get(index).ok_or_else(|| self.source.damaged(format!("it has no column {index}")))?;
        Column::parse(bytes, self.version, &self.source)
    }

    /// The pages of a stored field. A legacy file has none.
    pub(crate) fn column(&self, field: &Field) -> Result<Column> {
        let column = self.column_at(self.index_of(field)?)?;
        let has_wrong_length = match field.record.parent_id < 0 {
            true => self.version != FileVersion::Legacy && column.rows() != self.rows(),
            // Under a fixed-size list of structs, a column has several rows for each of the file's.
            false if self.version.is_structural() => {
                column.rows() < self.rows() || !column.rows().is_multiple_of(self.rows())
            }
            false => false,
        };
        match has_wrong_length {
            true => Err(self.source.damaged(format!("column {:?} has the wrong length", field.name()))),
            false => Ok(column),
        }
    }

    /// The column of `field` as a file of its own, whose rows are the column's.
    pub(crate) fn only(&self, field: &Field) -> Result<Self> {
        let index = self.index_of(field)?;
        let rows = self.column(field)?.rows();
        let all = if let Body::Paged(footer) = &self.body { &footer.columns[..] } else { &[] };
        // The first 2.0 writers kept the bytes of strings in the next column.
        let columns = all.iter().skip(index).take(2).cloned().collect();
        let body = Body::Paged(Footer { rows, kept_schema: Some(Default::default()), columns, buffers: Vec::new() });
        let (source, settings) = (self.source.clone(), Default::default());
        Ok(Self { source, version: self.version, body, column_of: [(field.id(), 0)].into(), settings })
    }

    /// The bytes of each column.
    pub(crate) async fn column_sizes(&self) -> Result<Vec<u64>> {
        match &self.body {
            Body::Legacy(file) => {
                file.column_sizes(&self.source, self.column_of.values().max().map_or(0, |last| last + 1)).await
            }
            Body::Paged(footer) => {
                (0..footer.columns.len()).map(|index| Ok(self.column_at(index)?.size_bytes())).collect()
            }
        }
    }

    /// Checks every column's metadata, and returns the bytes of the columns that none of `fields` uses.
    pub(crate) async fn unused_bytes(&self, fields: &[Field]) -> Result<u64> {
        let stored = || fields.iter().flat_map(Field::descendants).filter(|field| self.has(field));
        let used: std::collections::HashSet<_> = stored().map(|field| self.index_of(field)).collect::<Result<_>>()?;
        let mut paged_bytes = 0;
        let mut unused_bytes = 0;
        for (index, bytes) in self.column_sizes().await?.into_iter().enumerate() {
            paged_bytes += bytes;
            unused_bytes += if used.contains(&index) { 0 } else { bytes };
        }
        // The bytes between pages are blobs. If the schema has no blob column left, those blobs belong to a dropped
        // column.
        let between_bytes = self.source.size_bytes().saturating_sub(paged_bytes);
        let dropped_blobs = self.version != FileVersion::Legacy
            && unused_bytes > 0
            && between_bytes > paged_bytes.max(1 << 20)
            && !stored().any(Field::is_blob);
        Ok(unused_bytes + if dropped_blobs { between_bytes } else { 0 })
    }

    /// Ascending spans of at most `most_bytes` together, which hold pages that are not worth a request each.
    pub(crate) fn spans_of_small_pages(&self, most_bytes: u64) -> Vec<Range<u64>> {
        const SMALL_BYTES: u64 = 1 << 20;
        const WIDEST_GAP_BYTES: u64 = 64 << 10;
        let Body::Paged(footer) = &self.body else { return Vec::new() };
        // A column that cannot be parsed fails, with its reason, when it is read.
        let pages =
            (0..footer.columns.len()).filter_map(|index| self.column_at(index).ok()).flat_map(|column| column.pages);
        let mut buffers: Vec<_> =
            pages.filter(|page| page.size_bytes() < SMALL_BYTES).flat_map(|page| page.buffers).collect();
        buffers.sort_unstable_by_key(|buffer| buffer.start);
        let mut spans: Vec<Range<u64>> = Vec::new();
        let mut bytes = 0;
        for buffer in buffers {
            let near = spans.last_mut().filter(|last| buffer.start <= last.end + WIDEST_GAP_BYTES);
            bytes += buffer.end.saturating_sub(near.as_ref().map_or(buffer.start, |last| last.end));
            match near {
                _ if bytes > most_bytes => break,
                Some(last) => last.end = last.end.max(buffer.end),
                None => spans.push(buffer),
            }
        }
        spans
    }

    /// Fails if Lance would misplace the rows of a legacy file.
    pub(crate) fn check_batches(&self) -> Result<()> {
        let problem = "its batches differ in length, so Lance would delete the wrong rows from it; a compaction with the \
                       option force_rewrite mends that";
        match &self.body {
            Body::Legacy(file) if !file.has_even_batches() => Err(self.source.damaged(problem)),
            _ => Ok(()),
        }
    }
}
