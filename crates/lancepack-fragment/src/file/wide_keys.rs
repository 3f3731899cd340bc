//! Reads version 2.0 dictionary pages whose keys are wider than the schema says.
//!
//! A null is stored as one more dictionary value. Where the declared keys could not number it, pylance 10 wrote the
//! page with 32-bit keys. pylance reads such a page, but the codec calls it corrupt. So the column is decoded as if it
//! were declared with 32-bit keys, and narrowed afterwards.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use lance_encoding::format::pb::array_encoding::ArrayEncoding as Encoding;
use lance_encoding::format::pb::nullable::Nullability;
use lance_encoding::format::pb::{ArrayEncoding, Bitpacked};

use super::dictionary::{self, has_narrow_keys};
use super::page::{Column, Layout, Page};
use super::stored_fields;
use crate::error::guarded;
use crate::store::Source;
use crate::{Error, Field, FileVersion, Result};

const WIDE_BITS: u64 = 32;

/// How a dictionary page stores its keys.
fn keys(page: &mut Page) -> Option<&mut Encoding> {
    let Layout::Array(ArrayEncoding { array_encoding: Some(Encoding::Dictionary(dictionary)) }) = &mut page.layout
    else {
        return None;
    };
    match dictionary.indices.as_mut()?.array_encoding.as_mut()? {
        Encoding::Nullable(nullable) => match nullable.nullability.as_mut()? {
            Nullability::NoNulls(present) => present.values.as_mut()?.array_encoding.as_mut(),
            _ => None,
        },
        keys => Some(keys),
    }
}

/// If some page has wide keys, makes all of them decode to wide keys, and returns the fields to decode them by.
///
/// `indices` says where in `columns` each stored field is.
pub(super) fn widen(fields: &[Field], (columns, indices): &mut (Vec<Column>, Vec<u32>)) -> Option<Vec<Field>> {
    let stored = stored_fields(fields, FileVersion::V2_0).into_iter().zip(indices);
    let narrow: Vec<_> = stored.filter(|(field, _)| has_narrow_keys(field)).map(|(_, at)| *at as usize).collect();
    let columns = columns.iter_mut().enumerate().filter(|(at, _)| narrow.contains(at));
    let all_keys: Vec<_> = columns.flat_map(|(_, column)| &mut column.pages).filter_map(keys).collect();
    if !all_keys.iter().any(|keys| matches!(keys, Encoding::Flat(flat) if flat.bits_per_value == WIDE_BITS)) {
        return None;
    }
    for keys in all_keys {
        // Plain 8-bit keys are the same bytes as 32-bit keys that were packed into 8 bits.
        if let Encoding::Flat(flat) = keys
            && flat.bits_per_value < WIDE_BITS
            && flat.compression.is_none()
        {
            *keys = Encoding::Bitpacked(Bitpacked {
                compressed_bits_per_value: flat.bits_per_value,
                uncompressed_bits_per_value: WIDE_BITS,
                buffer: flat.buffer,
                signed: false,
            });
        }
    }
    let mut wide = |leaf: &Field| match &leaf.data_type {
        DataType::Dictionary(_, values) if has_narrow_keys(leaf) => {
            leaf.retyped(DataType::Dictionary(Box::new(DataType::UInt32), values.clone()))
        }
        _ => leaf.clone(),
    };
    Some(fields.iter().map(|field| field.map_leaves(&mut wide)).collect())
}

/// Gives an array that was decoded by a [widened](widen) field the keys that `field` declares.
pub(super) fn narrow(source: &Source, field: &Field, array: ArrayRef) -> Result<ArrayRef> {
    if !field.descendants().any(has_narrow_keys) {
        return Ok(array);
    }
    let narrowed = guarded(|| dictionary::join(field, &[array])).map_err(|problem| source.damaged(problem))?;
    narrowed.ok_or_else(|| Error::DictionaryOverflow { column: field.name().to_owned() })
}
