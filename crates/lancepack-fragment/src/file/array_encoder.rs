//! Turns Arrow arrays of one field into pages through Lance's codec, and refuses what a file could not give back.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;

use super::codec::{Encoded, Encoder};
use super::dictionary::{self, PageValueCount, has_narrow_keys, is_dictionary};
use super::{empty_pages, fixed_lists};
use crate::{Error, Field, FileVersion, Result, blob, nested};
use lancepack_core::catch_panics;

pub(super) struct ArrayEncoder {
    field: Field,
    version: FileVersion,
    encoder: Encoder,
    /// One for each leaf with narrow dictionary keys.
    value_counts: Vec<PageValueCount>,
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
        let value_counts = field
            .leaves()
            .into_iter()
            .filter(|leaf| has_narrow_keys(leaf))
            .map(|_| PageValueCount::default())
            .collect();
        Ok(Self { field: field.clone(), version, encoder, value_counts })
    }

    /// How many of a file's columns the field takes.
    pub(super) fn columns(&self) -> usize {
        self.encoder.columns()
    }

    pub(super) fn refusal(&self, reason: impl Into<String>) -> Error {
        Error::Unrepresentable { column: self.field.name().to_owned(), version: self.version, reason: reason.into() }
    }

    fn overflow(&self) -> Error {
        Error::DictionaryOverflow { column: self.field.name().to_owned() }
    }

    /// Fails if the array has nulls that a file of this version would drop.
    pub(super) fn check_nulls(&self, array: &ArrayRef) -> Result<()> {
        if self.version == FileVersion::V2_0 && has_null_structs(&self.field, array) {
            return Err(self.refusal("it has null structs, which need version 2.1"));
        }
        Ok(())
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
            false if self.version == FileVersion::V2_0 => self.encode_2_0(prepared, first_row),
            false => self.encoder.encode(&prepared, first_row),
        };
        let encoded = encoded.map_err(|reason| self.refusal(reason))?;
        if !self.value_counts.is_empty() {
            self.count_dictionary_values(&arrays[0], &encoded)?;
        }
        Ok(encoded)
    }

    fn encode_2_0(&mut self, arrays: Vec<ArrayRef>, first_row: u64) -> Result<Vec<Encoded>, String> {
        let field = blob::encoded_field(&self.field, self.version)?;
        let arrays = catch_panics(|| empty_pages::replace_empty_leaves(&field, arrays))?;
        let mut pages = self.encoder.encode(&arrays, first_row)?;
        empty_pages::relabel(&field, &mut pages);
        Ok(pages)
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
    fn count_dictionary_values(&mut self, array: &ArrayRef, encoded: &[Encoded]) -> Result<()> {
        let stored = crate::schema::stored_fields(std::slice::from_ref(&self.field), self.version);
        let leaves = nested::leaves(&self.field, array).into_iter().filter(|(leaf, _)| has_narrow_keys(leaf));
        let mut fits = Ok(true);
        for ((leaf, array), count) in leaves.zip(&mut self.value_counts) {
            let pages = encoded.iter().filter(|page| std::ptr::eq(stored[page.column], leaf)).count();
            fits = fits.and_then(|fits| Ok(fits && count.add(leaf, &array, pages)?));
        }
        let fits = fits.map_err(|error: arrow::error::ArrowError| self.refusal(error.to_string()))?;
        if fits { Ok(()) } else { Err(self.overflow()) }
    }

    /// The pages that the codec has held back.
    pub(super) fn finish(&mut self) -> Result<Vec<Encoded>> {
        self.encoder.finish().map_err(|reason| self.refusal(reason))
    }
}

fn has_null_structs(field: &Field, array: &ArrayRef) -> bool {
    let is_struct = matches!(field.data_type, DataType::Struct(_));
    let mut children = field.children.iter().zip(nested::children(array));
    // A packed struct has no room for its children's nulls either.
    let lost = |(child, array): (&Field, ArrayRef)| {
        (field.is_packed() && array.null_count() > 0) || has_null_structs(child, &array)
    };
    !field.is_blob() && ((is_struct && array.null_count() > 0) || children.any(lost))
}
