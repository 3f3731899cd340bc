//! Turns Arrow arrays of one column into pages through Lance's codec, and refuses what a file could not give back.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;

use super::branch::NULL_STRUCTS;
use super::codec::{Encoded, Encoder};
use super::dictionary::{self, PageValueCount, is_dictionary};
use super::fixed_lists;
use crate::{Error, Field, FileVersion, Result, blob, nested};
use lancepack_core::catch_panics;

pub(super) struct ArrayEncoder {
    field: Field,
    version: FileVersion,
    encoder: Encoder,
    value_count: PageValueCount,
}

impl ArrayEncoder {
    /// Fails if files of this version cannot have such a field.
    pub(super) fn new(field: &Field, version: FileVersion) -> Result<Self> {
        let needs_2_2 = field.descendants().find_map(|field| match &field.data_type {
            _ if field.is_blob_v2() => Some("blob v2 columns"),
            DataType::Map(..) => Some("maps"),
            DataType::FixedSizeList(item, _) if item.data_type().is_nested() && !field.children.is_empty() => {
                Some("fixed-size lists of structs")
            }
            _ => None,
        });
        let encoder = match needs_2_2.filter(|_| version < FileVersion::V2_2) {
            Some(what) => Err(format!("{what} need version 2.2")),
            None => blob::encoded_field(field, version).and_then(|field| match fixed_lists::mixes_with_lists(&field) {
                true => Encoder::new(&fixed_lists::expanded_field(&field), version),
                false => Encoder::new(&field, version),
            }),
        };
        let encoder =
            encoder.map_err(|reason| Error::Unrepresentable { column: field.name().to_owned(), version, reason })?;
        Ok(Self { field: field.clone(), version, encoder, value_count: PageValueCount::default() })
    }

    pub(super) fn refusal(&self, reason: impl Into<String>) -> Error {
        Error::Unrepresentable { column: self.field.name().to_owned(), version: self.version, reason: reason.into() }
    }

    fn overflow(&self) -> Error {
        Error::DictionaryOverflow { column: self.field.name().to_owned() }
    }

    /// Fails if the array has nulls that a file of this version would drop.
    pub(super) fn check_nulls(&self, array: &ArrayRef) -> Result<()> {
        let is_struct = matches!(self.field.data_type, DataType::Struct(_)) && !self.field.is_blob();
        if self.version == FileVersion::V2_0 && is_struct && array.null_count() > 0 {
            return Err(self.refusal(NULL_STRUCTS));
        }
        if !self.field.descendants().any(Field::is_packed) {
            return Ok(());
        }
        let array = nested::without_inherited_nulls(&self.field, array).map_err(|e| self.refusal(e.to_string()))?;
        let (leaf, structs) = nested::leaves(&self.field, &array).remove(0);
        match !leaf.is_blob() && nested::children(&structs).iter().any(|member| member.null_count() > 0) {
            true => Err(self.refusal("a packed struct has no room for the nulls of its members")),
            false => Ok(()),
        }
    }

    pub(super) fn has_dictionaries(&self) -> bool {
        self.field.leaves().into_iter().any(is_dictionary)
    }

    pub(super) fn join_dictionaries(&self, arrays: &[ArrayRef]) -> Result<ArrayRef> {
        dictionary::join(&self.field, arrays, |reason| self.refusal(reason))
    }

    /// Encodes arrays whose first row is row `first_row` of the file.
    pub(super) fn encode(&mut self, mut arrays: Vec<ArrayRef>, first_row: u64) -> Result<Vec<Encoded>> {
        if self.has_dictionaries() {
            arrays = vec![self.join_dictionaries(&arrays)?];
        }
        let prepare = |array: &ArrayRef| {
            blob::encoded_array(&self.field, &nested::without_inherited_nulls(&self.field, array)?, self.version)
        };
        let prepared: Result<Vec<_>, _> = arrays.iter().map(prepare).collect();
        let prepared = prepared.map_err(|error| self.refusal(error.to_string()))?;
        let encoded = match fixed_lists::mixes_with_lists(&self.field) {
            true => self.encode_expanded(&prepared, first_row),
            false => self.encoder.encode(&prepared, first_row),
        };
        let encoded = encoded.map_err(|reason| self.refusal(reason))?;
        if self.field.contains_narrow_keys() {
            self.count_dictionary_values(&arrays[0], encoded.len())?;
        }
        Ok(encoded)
    }

    /// The codec does not know which of the expanded rows belong together, so where it cuts a page between them, the
    /// rows are encoded again in halves.
    fn encode_expanded(&mut self, arrays: &[ArrayRef], mut first_row: u64) -> Result<Vec<Encoded>, String> {
        let field = blob::encoded_field(&self.field, self.version)?;
        let repeats = fixed_lists::repeats(&field) as u64;
        let mut waiting = vec![catch_panics(|| nested::concat(&field.data_type, arrays))?];
        let mut pages = Vec::new();
        while let Some(array) = waiting.pop() {
            let encoded =
                self.encoder.encode(&[catch_panics(|| fixed_lists::expand(&field, &array))?], first_row * repeats)?;
            let half = array.len() / 2;
            if encoded.iter().all(|page| page.rows.is_multiple_of(repeats)) {
                pages.extend(encoded);
                first_row += array.len() as u64;
            } else if half > 0 {
                waiting.extend([array.slice(half, array.len() - half), array.slice(0, half)]);
            } else {
                return Err("one of its rows does not fit in a page".into());
            }
        }
        Ok(pages)
    }

    /// Fails once a reader might be unable to join the dictionaries of the file's pages.
    fn count_dictionary_values(&mut self, array: &ArrayRef, pages: usize) -> Result<()> {
        let (leaf, array) = nested::leaves(&self.field, array).remove(0);
        let fits = self.value_count.add(leaf, &array, pages).map_err(|error| self.refusal(error.to_string()))?;
        if fits { Ok(()) } else { Err(self.overflow()) }
    }

    /// The pages that the codec has held back.
    pub(super) fn finish(&mut self) -> Result<Vec<Encoded>> {
        self.encoder.finish().map_err(|reason| self.refusal(reason))
    }
}
