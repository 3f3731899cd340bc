//! Turns Arrow arrays of one column into pages through Lance's codec, and refuses what a file could not give back.

use arrow::array::{Array, ArrayRef, UInt64Array};
use arrow::datatypes::DataType;
use lancepack_core::{FileVersion, catch_panics};

use crate::file::branch::{Branch, NULL_STRUCTS};
use crate::file::codec::{Encoded, Encoder};
use crate::file::dictionary::{PageValueCount, is_dictionary};
use crate::file::levels::are_miscounted;
use crate::file::{blobs, dictionary};
use crate::{Error, Field, Result, nested};

pub(super) struct ArrayEncoder {
    field: Field,
    version: FileVersion,
    repeats: u64,
    encoder: Encoder,
    value_count: PageValueCount,
}

impl ArrayEncoder {
    /// An encoder for `branch`. Fails if files of this version cannot hold its field.
    pub(super) fn new(branch: &Branch, version: FileVersion) -> Result<Self> {
        let field = &branch.stored;
        let needs_2_2 = branch.path.descendants().find_map(|field| match &field.data_type {
            _ if field.is_blob_v2() => Some("blob v2 columns"),
            DataType::Map(..) => Some("maps"),
            DataType::FixedSizeList(item, _) if item.data_type().is_nested() && !field.children.is_empty() => {
                Some("fixed-size lists of structs")
            }
            _ => None,
        });
        let encoder = match needs_2_2.filter(|_| version < FileVersion::V2_2) {
            Some(what) => Err(format!("{what} need version 2.2")),
            None if !(1..1 << 32).contains(&branch.repeats) => Err("a fixed-size list has an impossible size".into()),
            None => blobs::encoded_field(&branch.path, version)
                .and_then(|_| blobs::encoded_field(field, version))
                .and_then(|field| Encoder::new(&field, version)),
        };
        let encoder =
            encoder.map_err(|reason| Error::Unrepresentable { column: field.name().to_owned(), version, reason })?;
        Ok(Self {
            field: field.clone(),
            version,
            repeats: branch.repeats,
            encoder,
            value_count: PageValueCount::default(),
        })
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

    /// Encodes arrays whose first row is row `first_row` of the column.
    pub(super) fn encode(&mut self, mut arrays: Vec<ArrayRef>, first_row: u64) -> Result<Vec<Encoded>> {
        if self.has_dictionaries() {
            arrays = vec![self.join_dictionaries(&arrays)?];
        }
        let prepare = |array: &ArrayRef| {
            blobs::encoded_array(&self.field, &nested::without_inherited_nulls(&self.field, array)?, self.version)
        };
        let prepared: Result<Vec<_>, _> = arrays.iter().map(prepare).collect();
        let prepared = prepared.map_err(|error| self.refusal(error.to_string()))?;
        let encoded = self.encode_readably(prepared, first_row).map_err(|reason| self.refusal(reason))?;
        if self.field.contains_narrow_keys() {
            self.count_dictionary_values(&arrays[0], encoded.len())?;
        }
        Ok(encoded)
    }

    /// Where the codec makes a page that Lance cannot read, the rows are encoded again in halves. The codec may cut a
    /// page between the repeats of one row, or record layers that readers miscount.
    fn encode_readably(&mut self, arrays: Vec<ArrayRef>, mut first_row: u64) -> Result<Vec<Encoded>, String> {
        let repeats = self.repeats;
        let mut waiting = vec![arrays];
        let mut pages = Vec::new();
        while let Some(arrays) = waiting.pop() {
            let encoded = self.encoder.encode(&arrays, first_row)?;
            let rows: u64 = arrays.iter().map(|array| array.len() as u64).sum();
            if encoded.iter().all(|page| page.rows.is_multiple_of(repeats) && !are_miscounted(page.layout.layers())) {
                pages.extend(encoded);
                first_row += rows;
                continue;
            }
            let half = rows / repeats / 2 * repeats;
            if half == 0 {
                return Err("one of its rows cannot be put in a page that Lance reads".into());
            }
            let array = catch_panics(|| nested::concat(arrays[0].data_type(), &arrays))?;
            // The halves are copied, since the codec fails on a slice of booleans under a null struct.
            for rows in [half..rows, 0..half].map(UInt64Array::from_iter_values) {
                waiting.push(vec![catch_panics(|| arrow::compute::take(&array, &rows, None))?]);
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
