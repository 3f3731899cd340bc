//! Carries the values of dictionary columns apart from their dictionaries.
//!
//! Often every page has the same dictionary, whose order may mean something, as pandas' categories do. A row of such a
//! page is carried as its key, and gets that dictionary back. Any other row is carried as its value.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, LargeBinaryArray, LargeBinaryBuilder, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use lancepack_core::catch_panics;

use crate::file::dictionary::{capacity, is_dictionary, stored_values, with_values};
use crate::{Error, Field, Result, Schema, nested};

/// A carried row's first byte, which says whether a key or a value follows.
const KEY: u8 = 0;
const VALUE: u8 = 1;

/// The first dictionary that was seen for each leaf, by its id.
pub(super) struct Dictionaries(HashMap<i32, OnceLock<ArrayRef>>);

pub(super) fn carried_field(field: &Field) -> Field {
    field.map_leaves(&mut |leaf| if is_dictionary(leaf) { leaf.retyped(DataType::LargeBinary) } else { leaf.clone() })
}

fn converter(leaf: &Field) -> Result<RowConverter, ArrowError> {
    let DataType::Dictionary(_, values) = &leaf.data_type else { unreachable!("the caller checked") };
    RowConverter::new(vec![SortField::new((**values).clone())])
}

/// The dictionary key in a carried row, unless the row carries a value.
fn key_in(bytes: &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(bytes.strip_prefix(&[KEY])?.try_into().ok()?))
}

impl Dictionaries {
    pub(super) fn of(schema: &Schema) -> Self {
        Self(schema.all_fields().filter(|leaf| is_dictionary(leaf)).map(|leaf| (leaf.id(), OnceLock::new())).collect())
    }

    /// Converts an array of `field` to an array of its [`carried_field`].
    pub(super) fn pack(&self, field: &Field, array: &ArrayRef) -> Result<ArrayRef, String> {
        if !field.leaves().into_iter().any(is_dictionary) {
            return Ok(array.clone());
        }
        let pack = |(leaf, array)| if is_dictionary(leaf) { self.pack_leaf(leaf, &array) } else { Ok(array) };
        catch_panics(|| {
            let leaves = nested::leaves(field, array).into_iter().map(pack).collect::<Result<Vec<_>, _>>()?;
            nested::with_leaves(&carried_field(field), array, &mut leaves.into_iter())
        })
    }

    fn pack_leaf(&self, leaf: &Field, array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        let dictionary = array.as_any_dictionary();
        let own = stored_values(array);
        let shared = (!own.is_empty()).then(|| self.0[&leaf.id()].get_or_init(|| array.slice(0, 0)));
        let mut packed = LargeBinaryBuilder::new();
        if let Some(shared) = shared.filter(|shared| stored_values(shared) == own.clone()) {
            // A key beyond the shared values stands for a null, which Lance appends to a page's dictionary.
            let count = shared.as_any_dictionary().values().len();
            for (row, key) in dictionary.normalized_keys().into_iter().enumerate() {
                let [a, b, c, d] = (key as u32).to_le_bytes();
                packed.append_option((array.is_valid(row) && key < count).then_some([KEY, a, b, c, d]));
            }
        } else {
            let values = take(dictionary.values(), dictionary.keys(), None)?;
            for (row, value) in converter(leaf)?.convert_columns(std::slice::from_ref(&values))?.iter().enumerate() {
                packed.append_option(values.is_valid(row).then(|| [&[VALUE], value.data()].concat()));
            }
        }
        Ok(Arc::new(packed.finish()))
    }

    /// The reverse of [`pack`](Self::pack). It fails if the rows have more values than the keys can number.
    pub(super) fn unpack(&self, field: &Field, array: &ArrayRef) -> Result<ArrayRef> {
        if !field.leaves().into_iter().any(is_dictionary) {
            return Ok(array.clone());
        }
        let column = || field.name().to_owned();
        let bad = |error: ArrowError| Error::BadColumn { column: column(), problem: error.to_string() };
        let mut leaves = Vec::new();
        for (leaf, array) in nested::leaves(field, array) {
            let DataType::Dictionary(key_type, _) = &leaf.data_type else {
                leaves.push(array);
                continue;
            };
            let (keys, values) = self.keys_and_values(leaf, array.as_binary()).map_err(bad)?;
            if Some(values.len() - values.null_count()) > capacity(leaf) {
                return Err(Error::DictionaryOverflow { column: column() });
            }
            leaves.push(cast(&keys, key_type).and_then(|keys| with_values(leaf, &keys, &values)).map_err(bad)?);
        }
        nested::with_leaves(field, array, &mut leaves.into_iter()).map_err(bad)
    }

    fn keys_and_values(&self, leaf: &Field, packed: &LargeBinaryArray) -> Result<(UInt32Array, ArrayRef), ArrowError> {
        let shared = self.0[&leaf.id()].get().map(|shared| shared.as_any_dictionary().values());
        if let Some(shared) = shared.filter(|_| packed.iter().flatten().all(|bytes| bytes[0] == KEY)) {
            return Ok((packed.iter().map(|bytes| key_in(bytes?)).collect(), shared.clone()));
        }
        let converter = converter(leaf)?;
        let shared_rows = shared.map(|shared| converter.convert_columns(std::slice::from_ref(shared))).transpose()?;
        let mut distinct = Vec::new();
        let mut key_of = foldhash::HashMap::default();
        let mut intern = |value| {
            *key_of.entry(value).or_insert_with(|| {
                distinct.push(value);
                distinct.len() as u32 - 1
            })
        };
        let keys = packed.iter().map(|bytes| match (key_in(bytes?), shared.zip(shared_rows.as_ref())) {
            (Some(key), Some((shared, rows))) => {
                shared.is_valid(key as usize).then(|| intern(rows.row(key as usize).data()))
            }
            _ => Some(intern(&bytes?[1..])),
        });
        let keys = keys.collect();
        let parser = converter.parser();
        Ok((keys, converter.convert_rows(distinct.into_iter().map(|value| parser.parse(value)))?.remove(0)))
    }
}
