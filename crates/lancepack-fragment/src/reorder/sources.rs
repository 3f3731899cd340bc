//! The old files that a reordering copies from directly: those with blobs, and those with wide values.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray};
use arrow::datatypes::DataType;
use lancepack_core::FileVersion;
use lancepack_core::wire::little_endian;
use lancepack_store::{Source, Store, Workers};

use crate::blob::Locator;
use crate::file::page::Page;
use crate::ranges::ranges_within;
use crate::splice::SpliceLayout;
use crate::{Error, Field, FragmentFiles, FragmentReader, Result, RewriteOptions, Schema, Slice};

/// Each spliced value costs a read of its own, so shorter values are carried instead. On an object store all are.
const NARROWEST_SPLICED_BYTES: u64 = 1 << 10;

/// A spliced value is carried as its start and its end in its file.
pub(super) const SPAN_TYPE: DataType = DataType::FixedSizeBinary(SPAN_BYTES as i32);
const SPAN_BYTES: usize = 2 * size_of::<u64>();

#[derive(Default)]
pub(super) struct Sources {
    /// The layout of each top-level field that is spliced, by its id. All of its old pages have that layout.
    splices: HashMap<i32, SpliceLayout>,
    slices: Vec<OpenSlice>,
}

/// What stays in memory for one slice. Its files' metadata does not stay, since there may be thousands of slices.
struct OpenSlice {
    layout: Arc<FragmentFiles>,
    files: Vec<Source>,
    /// The position of the file that has each blob leaf and each field that could be spliced, by its id.
    file_of: HashMap<i32, usize>,
}

/// The one layout of a field's pages in a fragment, and their bytes.
type Spliceable = Option<(SpliceLayout, u64)>;

impl Sources {
    /// Finds the fields that can be spliced, and opens the files if there are any or if there are blobs.
    pub(super) async fn survey(
        directory: &Store,
        schema: &Schema,
        keys: &[Field],
        slices: &[Slice],
        options: &RewriteOptions,
        workers: &Workers,
    ) -> Result<Self> {
        let physical_rows: u64 = slices.iter().map(|slice| u64::from(slice.fragment.physical_rows)).sum();
        let is_wide = |bytes: u64| bytes >= NARROWEST_SPLICED_BYTES * physical_rows;
        let is_local = slices.iter().flat_map(|slice| &slice.fragment.files).all(|file| file.directory.is_local());
        let may_splice = is_local
            && !options.reencode_only
            && !options.recompresses
            && is_wide(slices.iter().map(Slice::file_bytes).sum());
        let is_candidate =
            |field: &&Field| may_splice && field.is_leaf() && keys.iter().all(|key| key.id() != field.id());
        let candidates: Arc<[Field]> = schema.fields().iter().filter(is_candidate).cloned().collect();
        let blobs: Arc<[Field]> = schema.all_fields().filter(|field| field.is_blob()).cloned().collect();
        if options.version == FileVersion::Legacy || candidates.len() + blobs.len() == 0 {
            return Ok(Self::default());
        }
        let fields = candidates.clone();
        let version = options.version;
        let open = move |slice: Slice| open(slice.fragment, fields.clone(), blobs.clone(), version);
        let opened = workers.map_reads(directory, slices.to_vec(), open).await?;
        let (slices, found): (_, Vec<_>) = opened.into_iter().unzip();
        let splice_of = |(position, field): (usize, &Field)| {
            let (layout, _) = found.first()?[position].as_ref()?;
            let bytes = found.iter().map(|found| Some(found[position].as_ref().filter(|own| own.0 == *layout)?.1));
            is_wide(bytes.sum::<Option<u64>>()?).then(|| (field.id(), layout.clone()))
        };
        Ok(Self { splices: candidates.iter().enumerate().filter_map(splice_of).collect(), slices })
    }

    pub(super) fn splice(&self, field: &Field) -> Option<&SpliceLayout> {
        self.splices.get(&field.id())
    }

    /// The file and the bytes of each of the values that [`spans`] described. `slices` says where each is from.
    pub(super) fn values<'a>(
        &'a self,
        field: &Field,
        spans: &'a ArrayRef,
        slices: &'a [u32],
    ) -> impl Iterator<Item = (&'a Source, Range<u64>)> + use<'a> {
        let id = field.id();
        let spans = spans.as_fixed_size_binary();
        slices.iter().enumerate().map(move |(row, &slice)| {
            let slice = &self.slices[slice as usize];
            let (start, end) = spans.value(row).split_at(SPAN_BYTES / 2);
            (&slice.files[slice.file_of[&id]], little_endian(start)..little_endian(end))
        })
    }

    /// Resolves the descriptors that a slice has for a blob leaf.
    pub(super) fn locator(&self, slice: u32, leaf: &Field) -> Locator<'_> {
        let slice = &self.slices[slice as usize];
        // A leaf that no file has is all null, so nothing will be looked up.
        Locator::in_file(&slice.layout, slice.file_of.get(&leaf.id()).copied().unwrap_or(0), &slice.files)
    }
}

async fn open(
    layout: Arc<FragmentFiles>,
    candidates: Arc<[Field]>,
    blobs: Arc<[Field]>,
    version: FileVersion,
) -> Result<(OpenSlice, Vec<Spliceable>)> {
    let reader = FragmentReader::open((*layout).clone()).await?;
    let mut found = Vec::new();
    for field in candidates.iter() {
        found.push(spliceable(&reader, field, version).await?);
    }
    let spliceable = candidates.iter().zip(&found).filter_map(|(field, found)| found.as_ref().and(Some(field)));
    let file_of = spliceable.chain(&*blobs).filter_map(|leaf| Some((leaf.id(), reader.file_of(leaf)?))).collect();
    let mut files = Vec::new();
    for (file, open) in layout.files.iter().zip(&reader.files) {
        files.push(Source::open(&file.directory, &file.path, Some(open.source.size_bytes()), 0).await?);
    }
    Ok((OpenSlice { layout, files, file_of }, found))
}

/// The file and the pages of a top-level leaf, if its rows are those of the fragment.
fn pages_of<'a>(reader: &'a FragmentReader, field: &Field) -> Result<Option<(&'a Source, Vec<Page>)>> {
    let file = reader.file_of(field).map(|index| &reader.files[index]);
    let Some(file) = file.filter(|file| file.version != FileVersion::Legacy) else { return Ok(None) };
    let column = file.column(field)?;
    Ok((column.rows() == file.rows()).then_some((&file.source, column.pages)))
}

async fn spliceable(reader: &FragmentReader, field: &Field, version: FileVersion) -> Result<Spliceable> {
    let Some((source, pages)) = pages_of(reader, field)? else { return Ok(None) };
    let Some(splice) = pages.first().and_then(|page| SpliceLayout::of_page(page, field, version)) else {
        return Ok(None);
    };
    if reader.has_outdated_pages(field).await? {
        return Ok(None);
    }
    for page in &pages {
        let is_same = SpliceLayout::of_page(page, field, version).as_ref() == Some(&splice);
        if !is_same || splice.row_starts(source, page, 0..0).await?.is_none() {
            return Ok(None);
        }
    }
    Ok(Some((splice, pages.iter().map(Page::size_bytes).sum())))
}

/// Where the values of a spliced field are in their file, for ascending `rows`.
pub(super) async fn spans(
    reader: &FragmentReader,
    field: &Field,
    splice: &SpliceLayout,
    rows: &[Range<u32>],
) -> Result<ArrayRef> {
    let broken = || -> Error { reader.damaged(format!("a page of {:?} has a broken index", field.name())) };
    let (source, pages) = pages_of(reader, field)?.ok_or_else(broken)?;
    let mut spans: Vec<u64> = Vec::new();
    let mut first_row = 0;
    for page in pages {
        let end = first_row + page.rows as u32;
        let rows: Vec<_> = ranges_within(rows, std::mem::replace(&mut first_row, end)..end).collect();
        let Some((first, last)) = rows.first().zip(rows.last()) else { continue };
        let starts = splice.row_starts(source, &page, first.start.into()..last.end.into()).await?.ok_or_else(broken)?;
        for row in rows.iter().cloned().flatten() {
            spans.extend(starts[(row - first.start) as usize..][..2].iter().map(|position| position.to_le()));
        }
    }
    Ok(Arc::new(FixedSizeBinaryArray::new(SPAN_BYTES as i32, spans.into(), None)))
}
