//! Finds and reads the bytes that descriptors stand for.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, LargeBinaryArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use lancepack_core::catch_panics;
use lancepack_store::{Part, Source, Store};

use crate::descriptor::{DEDICATED, Descriptor, EXTERNAL, INLINE, MANAGED, MANAGED_WITH_BASE, PACKED, descriptors};
use crate::file::blobs::loaded_field;
use crate::{Error, Field, FragmentFiles, FragmentReader, Result, nested};

/// How many sidecars stay open.
const OPEN_FILES: usize = 16;

/// The path of a sidecar, from the directory of data files.
pub(super) fn sidecar_path(data_file: &str, id: u32) -> String {
    format!("{}/{:032b}.blob", data_file.strip_suffix(".lance").unwrap_or(data_file), id.reverse_bits())
}

/// Resolves the descriptors of one leaf of one fragment.
pub(crate) struct Locator<'a> {
    layout: &'a FragmentFiles,
    /// The position of the data file that has the leaf, and that file, if the fragment has any.
    file: usize,
    source: Option<&'a Source>,
    open: HashMap<String, Source>,
}

impl<'a> Locator<'a> {
    pub(crate) fn new(reader: &'a FragmentReader, leaf: &Field) -> Self {
        // A leaf that no file has is all null, so nothing will be looked up.
        let file = reader.file_of(leaf).unwrap_or(0);
        Self {
            layout: &reader.layout,
            file,
            source: reader.files.get(file).map(|file| &file.source),
            open: HashMap::new(),
        }
    }

    /// A locator for a leaf that is stored in `sources[file]`, one of a fragment's data files.
    pub(crate) fn in_file(layout: &'a FragmentFiles, file: usize, sources: &'a [Source]) -> Self {
        Self { layout, file, source: sources.get(file), open: HashMap::new() }
    }

    fn data_file(&self) -> &'a Source {
        self.source.expect("a blob that is not null has a data file")
    }

    /// The base path of the data file, which applies to every managed blob that names no base path.
    pub(super) fn base_id(&self) -> Option<u32> {
        self.layout.files[self.file].base_id
    }

    /// The file that holds a blob, unless that is the data file.
    pub(crate) fn file_of(&self, blob: &Descriptor) -> Result<Option<(Store, String)>> {
        let data_file = &self.layout.files[self.file];
        let source = self.data_file();
        let base = |id: Option<u32>| {
            let store = self.layout.bases.get(&id).ok_or_else(|| source.damaged("a blob's base path is unknown"));
            store.map(|store| Some((store.clone(), blob.uri.clone())))
        };
        match blob.kind {
            INLINE => Ok(None),
            PACKED | DEDICATED => Ok(Some((data_file.directory.clone(), sidecar_path(&data_file.path, blob.id)))),
            EXTERNAL if blob.id == 0 => Ok(Some((data_file.directory.open_other(&blob.uri)?, String::new()))),
            EXTERNAL | MANAGED_WITH_BASE => base(Some(blob.id)),
            MANAGED => base(data_file.base_id),
            kind => Err(Error::UnsupportedFile { file: source.name(), feature: format!("blobs of kind {kind}") }),
        }
    }

    pub(crate) async fn locate(&mut self, blob: &Descriptor) -> Result<(Source, Range<u64>)> {
        let source = match self.file_of(blob)? {
            None => self.data_file().clone(),
            Some((store, path)) => match self.open.get(&store.name_of(&path)) {
                Some(source) => source.clone(),
                None => {
                    let source = Source::open(&store, &path, None, 0).await?;
                    if self.open.len() == OPEN_FILES {
                        self.open.clear();
                    }
                    self.open.insert(store.name_of(&path), source.clone());
                    source
                }
            },
        };
        let range = match (blob.kind, blob.size) {
            (EXTERNAL, 0) => source.span(blob.position, source.size_bytes().saturating_sub(blob.position))?,
            (_, 0) => 0..0,
            (_, size) => source.span(blob.position, size)?,
        };
        Ok((source, range))
    }
}

/// Replaces the descriptors in `array` by their bytes.
pub(crate) async fn load(reader: &FragmentReader, field: &Field, array: &ArrayRef) -> Result<ArrayRef> {
    let mut leaves = Vec::new();
    for (leaf, array) in nested::leaves(field, array) {
        if !leaf.is_blob() {
            leaves.push(array);
            continue;
        }
        let mut locator = Locator::new(reader, leaf);
        let mut parts = Vec::new();
        let mut lengths = Vec::new();
        for blob in descriptors(&array).collect::<Vec<_>>() {
            lengths.push(match blob {
                Some(blob) => {
                    let (source, range) = locator.locate(&blob).await?;
                    Part::push_range(&mut parts, &source, range.clone());
                    Some((range.end - range.start) as usize)
                }
                None => None,
            });
        }
        let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
        let nulls = NullBuffer::from_iter(lengths.iter().map(Option::is_some));
        leaves.push(Arc::new(LargeBinaryArray::new(offsets, Part::load(parts).await?.into(), Some(nulls))));
    }
    nested::with_leaves(&loaded_field(field), array, &mut leaves.into_iter()).map_err(|error| reader.damaged(error))
}

/// The names of the sidecars and managed files that `array` refers to. External files are not the table's.
async fn referenced_files(
    reader: &FragmentReader,
    field: &Field,
    array: &ArrayRef,
    check: bool,
) -> Result<Vec<String>> {
    let mut names = BTreeSet::new();
    for (leaf, array) in nested::leaves(field, array).into_iter().filter(|(leaf, _)| leaf.is_blob()) {
        let mut locator = Locator::new(reader, leaf);
        for blob in descriptors(&array).flatten().filter(|blob| blob.kind != EXTERNAL).collect::<Vec<_>>() {
            names.extend(locator.file_of(&blob)?.map(|(store, path)| store.name_of(&path)));
            if check {
                locator.locate(&blob).await?;
            }
        }
    }
    Ok(names.into_iter().collect())
}

impl FragmentReader {
    /// Reads rows as a user expects them: blobs as bytes, and JSON as text.
    pub async fn read_values(&self, fields: &[Field], rows: &[Range<u32>]) -> Result<RecordBatch> {
        let mut arrays = self.read(fields, rows).await?;
        for (field, array) in fields.iter().zip(&mut arrays).filter(|(field, _)| field.has_blobs()) {
            *array = load(self, field, array).await?;
        }
        // A column that has no file reads as null even if it is declared otherwise.
        let describe = |(field, array): (&Field, &ArrayRef)| {
            loaded_field(field).to_arrow().with_nullable(field.record.nullable || array.null_count() > 0)
        };
        let schema =
            Arc::new(arrow::datatypes::Schema::new(fields.iter().zip(&arrays).map(describe).collect::<Vec<_>>()));
        let count = rows.iter().map(ExactSizeIterator::len).sum();
        let options = RecordBatchOptions::new().with_row_count(Some(count)).with_match_field_names(false);
        let convert = || {
            let batch = RecordBatch::try_new_with_options(schema, arrays, &options)?;
            match batch.schema().fields().iter().any(|field| lance_arrow::json::has_json_fields(field)) {
                true => lance_arrow::json::convert_lance_json_to_arrow(&batch),
                false => Ok(batch),
            }
        };
        catch_panics(convert).map_err(|problem| self.damaged(problem))
    }

    /// The files outside the data files that the blobs in `rows` of `field` refer to, each checked to be long enough
    /// if `check` is set.
    pub async fn blob_files(&self, field: &Field, rows: &[Range<u32>], check: bool) -> Result<Vec<String>> {
        match field.pruned(&Field::is_blob) {
            Some(blobs) => {
                let descriptors = self.read(std::slice::from_ref(&blobs), rows).await?.remove(0);
                referenced_files(self, &blobs, &descriptors, check).await
            }
            None => Ok(Vec::new()),
        }
    }
}
